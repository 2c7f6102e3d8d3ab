//! Checks nearwire's binding of libibverbs against `ibverbs-sys`, which is generated at build time
//! from another release of rdma-core.
#![cfg(test)]

mod discovery;
mod every_item;
#[allow(unsafe_code, warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
#[rustfmt::skip]
#[path = "../../../src/sys/verbs/ffi.rs"]
mod ffi;
mod special_cases;
