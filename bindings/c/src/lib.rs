//! The C API: a thin layer over the Rust API, from which `include/nearwire.h` is generated.
//!
//! A pointer to a handle or a result arrives as an `Option` of a reference, so null is an error, and
//! needs no `unsafe`. A function is `unsafe` if it takes a buffer, a string or a callback. Its caller
//! promises what the header says: that those are valid, and a buffer as long as stated.

#![allow(unsafe_code, reason = "a binding")]
#![allow(non_camel_case_types, reason = "these are the header's names")]
#![allow(clippy::missing_safety_doc, reason = "it is the same for all, and given above")]

mod arguments;
mod error;

mod channel;
mod collective;
mod group;
mod listener;
mod memory;
mod operator;
mod reduction;
mod request;
mod start;

mod pool;
