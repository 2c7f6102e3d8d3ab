//! Why a call failed.

use std::ffi::c_int;
use std::fmt::Display;
use std::rc::Rc;

use nearwire::Error;

use crate::abi::*;
use crate::codes::class_name;
use crate::comm::Comm;

pub type Result<T = ()> = std::result::Result<T, Failure>;

pub struct Failure(pub Box<Details>);

pub struct Details {
    pub class: c_int,
    pub reason: String,
    /// Set if no argument of the call names it.
    pub comm: Option<Rc<Comm>>,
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
            Error::Closed { clean: false, .. }
            | Error::PeerLost { .. }
            | Error::Unreachable { .. } => MPI_ERR_PROC_ABORTED,
            Error::Mismatch { len, expected, .. } if len > expected => MPI_ERR_TRUNCATE,
            Error::Mismatch { .. } => MPI_ERR_NOT_SAME,
            Error::InvalidArgument(_) => MPI_ERR_ARG,
            Error::UnmatchedLimit { .. } => MPI_ERR_NO_MEM,
            _ => MPI_ERR_OTHER,
        };
        Self::new(class, error)
    }
}
