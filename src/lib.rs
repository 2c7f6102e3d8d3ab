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

#![warn(missing_debug_implementations)]
#![cfg_attr(
    feature = "fuzzing",
    allow(missing_docs, missing_debug_implementations, reason = "that opens inner parts")
)]

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
compile_error!("nearwire needs 64-bit Linux");

// By layer, from the top. Each uses only those below it.
mod buffer;
mod channel;
mod collective;
mod diagnosis;
mod endpoint;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod group;
mod listener;
mod message;
mod operator;
mod payload;
#[allow(unsafe_code, reason = "the form that bindings use")]
#[doc(hidden)]
pub mod raw;
mod receiver;
mod request;
mod scope;
mod world;

mod bootstrap;

mod engine;

mod transport;

mod bytes;
mod claims;
mod config;
mod heap;
#[allow(unsafe_code, reason = "the lowest layer")]
mod overlay;
mod reply;
#[allow(unsafe_code, reason = "the lowest layer")]
mod ring;
mod wake;

mod sync;
#[allow(unsafe_code, reason = "the lowest layer")]
mod sys;

mod deadline;
mod error;
mod status;

pub use buffer::{Buffer, Loan};
pub use bytemuck::{self, Pod, Zeroable};
pub use channel::Channel;
pub use config::Config;
pub use deadline::Deadline;
pub use error::{Error, Failed, Peer, Result};
pub use group::Group;
pub use listener::{ChannelTicket, Listener, connect, connect_deadline, listen};
pub use message::Message;
pub use operator::{
    And, BitAnd, BitOr, BitXor, Commutative, Located, Max, MaxLoc, Min, MinLoc, Operator, Or,
    Product, Sum, Xor,
};
pub use payload::{Payload, PayloadMut};
pub use receiver::Receiver;
pub use request::{Request, wait_all, wait_all_deadline, wait_any, wait_any_deadline};
pub use scope::Scope;
pub use status::{ANY_TAG, Status, Tag};
pub use transport::{Counters, Traffic, Transport};
pub use world::{World, WorldTicket, init};

/// What the `nearwire` program needs besides. It is no part of the API.
#[doc(hidden)]
pub mod cli {
    pub use crate::config::{parse_duration, parse_size};
    pub use crate::diagnosis::{Diagnosis, diagnose};
}

/// Threads pass these to each other.
const _: fn() = || {
    fn shared<T: Send + Sync>() {}
    fn moved<T: Send>() {}
    let _ = [shared::<Error>, shared::<Config>, moved::<WorldTicket>, moved::<ChannelTicket>];
};

#[cfg(doctest)]
mod misuse;

/// Has `cargo test` run the manual's examples.
#[cfg(doctest)]
#[doc = concat!(include_str!("../README.md"), include_str!("../docs/guide.md"), include_str!("../docs/collectives.md"))]
struct Manual;
