//! What the program has asked to be done about failures.

use std::ffi::c_int;
use std::io::Write;

use crate::abi::*;
use crate::codes::{class_name, codes};
use crate::error::{Details, Failure};
use crate::library::library;

#[derive(Clone, Copy)]
pub enum Handler {
    Predefined(MPI_Errhandler),
    /// With the handle that it was made under.
    Custom(MPI_Errhandler, MPI_Comm_errhandler_function),
}

impl Handler {
    pub const FATAL: Self = Self::Predefined(MPI_ERRORS_ARE_FATAL);

    pub fn invoke(self, mut comm: MPI_Comm, mut code: c_int, text: &str) {
        match self {
            Self::Predefined(MPI_ERRORS_RETURN) => {}
            // A launcher takes 1 for a rank that merely saw another fail.
            Self::Predefined(_) => abort(if code == MPI_ERR_PROC_ABORTED { 1 } else { code }, text),
            // SAFETY: the promise of whoever made the handler.
            Self::Custom(_, function) => unsafe { function(&raw mut comm, &raw mut code) },
        }
    }
}

/// Gives a failure to its handler, and returns its code if that does.
#[cold]
pub fn raise(call: &str, comm: Option<MPI_Comm>, failure: Failure) -> c_int {
    let Details { class, reason, comm: known } = *failure.0;
    let text = format!("{} in {call}: {reason}", class_name(class).unwrap_or("an error"));
    codes().latest = (class, text.clone());
    let comm = known.or_else(|| {
        let library = library().ok()?;
        Some(
            comm.and_then(|comm| library.comm(comm).ok()).unwrap_or_else(|| library.default_comm()),
        )
    });
    let handler = comm.as_ref().and_then(|comm| comm.handler.get()).unwrap_or(Handler::FATAL);
    handler.invoke(comm.map_or(MPI_COMM_NULL, |comm| comm.handle), class, &text);
    class
}

/// Ends this process. The launcher ends the other ranks, or else their next call on it fails.
pub fn abort(code: c_int, reason: &str) -> ! {
    let rank =
        library().map(|library| format!("rank {}: ", library.world.rank())).unwrap_or_default();
    // SAFETY: a null stream flushes them all.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    let _ = std::io::stderr().write_all(format!("nearwire: {rank}{reason}\n").as_bytes());
    // SAFETY: it has no precondition. `exit` would run handlers that may call MPI and wait.
    unsafe { libc::_exit(if code % 256 == 0 { 1 } else { code }) }
}
