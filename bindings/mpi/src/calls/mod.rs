//! The MPI functions, about one file to a chapter of the standard.

mod attributes;
mod collectives;
mod communicators;
mod completion;
mod datatypes;
mod environment;
mod errors;
mod groups;
mod info;
mod packing;
mod point_to_point;
mod probes;
mod reductions;
mod topologies;

/// What nearly all of them need.
mod prelude {
    pub use std::ffi::{c_char, c_int};
    pub use std::rc::Rc;

    pub use macro_rules_attribute::apply;

    pub use crate::abi::*;
    pub use crate::comm::Comm;
    pub use crate::data::Data;
    pub(crate) use crate::error::{Failure, Result, ensure};
    pub(crate) use crate::export::export;
    pub use crate::library::{comm_of, library};
    pub(crate) use crate::pointers::{self, Address, In, Out, Slot, Source};
}
