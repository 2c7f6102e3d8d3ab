//! Failures, and what the program has asked to be done about them.

use std::ffi::c_int;
use std::fmt::Display;
use std::io::Write;
use std::rc::Rc;

use nearwire::Error;

use crate::abi::*;
use crate::codes::{class_name, codes};
use crate::comm::Comm;
use crate::library::library;

pub type Result<T = ()> = std::result::Result<T, Failure>;

pub struct Failure(Box<Details>);

struct Details {
    class: c_int,
    reason: String,
    /// Set if no argument of the call names it.
    comm: Option<Rc<Comm>>,
}

impl Failure {
    #[cold]
    pub fn new(class: c_int, reason: impl Display) -> Self {
        Self(Box::new(Details { class, reason: reason.to_string(), comm: None }))
    }

    pub fn class(&self) -> c_int {
        self.0.class
    }

    #[cold]
    pub fn on(mut self, comm: &Rc<Comm>) -> Self {
        self.0.comm = Some(comm.clone());
        self
    }

    /// As a call that completes several requests reports it.
    pub fn in_status(mut self) -> Self {
        self.0.reason =
            format!("{}: {}", class_name(self.0.class).unwrap_or_default(), self.0.reason);
        self.0.class = MPI_ERR_IN_STATUS;
        self
    }
}

/// Fails with an error class and a formatted reason, unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $class:expr, $($reason:tt)*) => {
        if !$condition {
            return Err($crate::error::Failure::new($class, format_args!($($reason)*)));
        }
    };
}
pub(crate) use ensure;

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        let class = match error {
            Error::OnlyReceived { send, .. } => return (*send).into(),
            Error::Closed { clean: false, .. } | Error::PeerLost { .. } => MPI_ERR_PROC_ABORTED,
            Error::Mismatch { len, expected, .. } if len > expected => MPI_ERR_TRUNCATE,
            Error::Mismatch { .. } => MPI_ERR_NOT_SAME,
            Error::InvalidArgument(_) => MPI_ERR_ARG,
            Error::UnmatchedLimit { .. } => MPI_ERR_NO_MEM,
            _ => MPI_ERR_OTHER,
        };
        Self::new(class, error)
    }
}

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
