//! The MPI 5.0 standard ABI, as a translation onto nearwire's Rust API. `include/mpi.h` is generated
//! from `abi.rs` and from the functions marked `#[apply(export)]`.
//!
//! Wherever a `SAFETY` comment cites the caller's promise, that is the standard's: an array has as
//! many entries, and a buffer as many items of its datatype, as the other arguments say.
//!
//! | Where | Job |
//! |---|---|
//! | `calls/` | the MPI functions |
//! | `comm`, `operator`, `transfer`, `datatype/` | what their handles stand for |
//! | `data` | a buffer, count and datatype, as bytes |
//! | `library`, `handles`, `orphans` | the state of the process |
//! | `abi`, `pointers`, `export`, `error`, `codes` | the boundary |

#![allow(unsafe_code, reason = "a binding")]
#![allow(non_camel_case_types, non_snake_case, reason = "these are the standard's names")]
#![allow(clippy::too_many_arguments, reason = "these are the standard's functions")]

mod abi;
mod calls;
mod codes;
mod comm;
mod data;
mod datatype;
mod error;
mod export;
mod handler;
mod handles;
mod library;
mod operator;
mod orphans;
mod pointers;
mod staging;
mod transfer;
