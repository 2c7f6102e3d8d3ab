//! Message passing for HPC codes: one channel API over shared memory, RDMA verbs and TCP.
//!
//! Start a program with `nearwire run -n N -- PROGRAM`. Each rank calls [`init`], and gets a
//! [`Channel`] to any other from the [`World`]. Unrelated processes use [`listen`] and [`connect`].
//!
//! ```
//! const HALO: nearwire::Tag = 1;
//!
//! let world = nearwire::init()?;
//! let right = world.channel((world.rank() + 1) % world.size())?;
//! let left = world.channel((world.rank() + world.size() - 1) % world.size())?;
//!
//! let edge = vec![world.rank() as f64; 1000];
//! let mut ghost = vec![0.0; 1000];
//! world.scope(|scope| {
//!     scope.irecv(&left, HALO, &mut ghost)?;
//!     scope.isend(&right, HALO, &edge)?;
//!     Ok(()) // compute here: both are complete when the scope ends
//! })?;
//! assert_eq!(ghost[0], left.peer() as f64);
//! # Ok::<(), nearwire::Error>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | send and receive any memory | [`Channel::send`], [`Receiver::recv_into`] |
//! | copy nothing | [`Channel::loan`], [`Receiver::recv`] |
//! | copy a large buffer once | [`Group::alloc`] |
//! | overlap with computing | [`Group::scope`], [`Channel::isend`], [`wait_any`], [`wait_all`] |
//! | receive from anyone | [`Group::any`], [`ANY_TAG`] |
//! | combine or spread data over all ranks | [`Group::allreduce`], [`Group::broadcast`] and their kin |
//! | work among some of the ranks | [`Group::split`], [`Group::subgroup`] |
//! | communicate from several threads | [`World::ticket`], [`Listener::accept_ticket`] |

#![cfg_attr(feature = "fuzzing", allow(missing_docs, reason = "that opens inner parts"))]

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
compile_error!("nearwire needs 64-bit Linux");

mod buffer;
mod channel;
mod collective;
mod config;
mod deadline;
mod diagnosis;
mod endpoint;
mod error;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod group;
mod listener;
mod message;
mod operator;
mod payload;
#[allow(unsafe_code, reason = "the form that bindings use")]
pub mod raw;
mod receiver;
mod reply;
mod request;
mod scope;
mod world;

mod bootstrap;
mod bytes;
mod engine;
mod transport;

mod claims;
mod heap;
#[allow(unsafe_code, reason = "the lowest layer")]
mod ring;
mod sync;
#[allow(unsafe_code, reason = "the lowest layer")]
mod sys;
mod wake;

pub use buffer::{Buffer, Loan};
pub use bytemuck::{self, Pod};
pub use channel::Channel;
pub use config::{Config, SETTINGS, Setting, parse_size};
pub use deadline::Deadline;
pub use diagnosis::{Diagnosis, Port};
pub use error::{Error, Failed, Peer, Result};
pub use group::Group;
pub use listener::{ChannelTicket, Listener, connect, connect_deadline, listen};
pub use message::{ANY_TAG, Message, Status, Tag};
pub use operator::*;
pub use payload::{Payload, PayloadMut};
pub use receiver::Receiver;
pub use request::{Request, wait_all, wait_all_deadline, wait_any, wait_any_deadline};
pub use scope::Scope;
pub use transport::{Counters, Traffic, Transport};
pub use world::{World, WorldTicket, init};

#[cfg(doctest)]
mod misuse;

/// Has `cargo test` run the manual's examples.
#[cfg(doctest)]
#[doc = concat!(include_str!("../README.md"), include_str!("../docs/guide.md"), include_str!("../docs/collectives.md"))]
struct Manual;
