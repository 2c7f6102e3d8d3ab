//! Makes a Rust function an MPI function.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::abi::{MPI_Comm, MPI_ERR_INTERN, MPI_SUCCESS};
use crate::error::{Failure, Result};
use crate::handler::raise;
use crate::library::running;

/// Exports a function under its name, and for profilers under that with a `P` in front. If it returns
/// a `Result`, a failure goes to the error handler of its first communicator.
macro_rules! export {
    ($(#[$meta:meta])* fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> Result $body:block) => {
        $crate::export::export! {
            $(#[$meta])*
            fn $name($($argument: $type),*) -> std::ffi::c_int {
                let comm = None$(.or((&$argument as &dyn std::any::Any).downcast_ref().copied()))*;
                $crate::export::guard(stringify!($name), comm, #[inline(always)] move || $body)
            }
        }
    };
    ($(#[$meta:meta])* fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $result:ty $body:block) => {
        const _: () = {
            $(#[$meta])*
            extern "C" fn call($($argument: $type),*) -> $result $body

            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name($($argument: $type),*) -> $result {
                call($($argument),*)
            }

            #[unsafe(export_name = concat!("P", stringify!($name)))]
            unsafe extern "C" fn profiled($($argument: $type),*) -> $result {
                call($($argument),*)
            }
        };
    };
}
pub(crate) use export;

#[inline(always)]
pub fn guard(call: &'static str, comm: Option<MPI_Comm>, body: impl FnOnce() -> Result) -> c_int {
    let body = || {
        let result = body();
        if let Some(library) = comm.and_then(|_| running()) {
            library.orphans.catch_up();
        }
        result
    };
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => MPI_SUCCESS,
        Ok(Err(failure)) => raise(call, comm, failure),
        Err(_) => raise(call, comm, Failure::new(MPI_ERR_INTERN, "a fault in nearwire itself")),
    }
}
