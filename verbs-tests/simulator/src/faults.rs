//! Calls that the `fail` setting makes fail.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::io::{Errno, Result};

use crate::settings::SETTINGS;

/// The functions and ops that have a way to report failure.
const FALLIBLE: &str = "ibv_get_device_list ibv_get_device_name ibv_open_device ibv_close_device \
    ibv_query_device ibv_query_port _ibv_query_gid_ex ibv_alloc_pd ibv_dealloc_pd ibv_reg_mr \
    ibv_dereg_mr ibv_create_comp_channel ibv_destroy_comp_channel ibv_create_cq ibv_destroy_cq \
    ibv_get_cq_event ibv_create_srq ibv_destroy_srq ibv_create_qp ibv_modify_qp ibv_destroy_qp \
    ibv_fork_init poll_cq req_notify_cq post_srq_recv post_send";

pub struct Fault {
    function: &'static str,
    /// Zero stands for every call.
    failing_call: u64,
    errno: Errno,
    calls: AtomicU64,
}

impl Fault {
    /// Parses `FUNCTION:N[:ERRNO]`.
    pub fn parse(text: &str) -> Option<Self> {
        let (name, rest) = text.split_once(':')?;
        let (call, errno) = rest.split_once(':').unwrap_or((rest, "ENOMEM"));
        Some(Self {
            function: FALLIBLE.split(' ').find(|function| *function == name)?,
            failing_call: call.parse().ok()?,
            errno: parse_errno(errno)?,
            calls: AtomicU64::new(0),
        })
    }
}

fn parse_errno(text: &str) -> Option<Errno> {
    macro_rules! by_name {
        ($($name:ident)+) => {
            match text {
                $(stringify!($name) => libc::$name,)+
                number => number.parse().ok().filter(|number| (1..4096).contains(number))?,
            }
        };
    }
    Some(Errno::from_raw_os_error(by_name!(
        EACCES EAGAIN EBUSY EFAULT EINTR EINVAL EIO EMFILE ENETUNREACH ENODATA ENODEV ENOENT ENOMEM
        ENOSPC ENOSYS EOPNOTSUPP EPERM ETIMEDOUT
    )))
}

/// Counts a call of `function`, and fails if that call is meant to.
pub fn inject(function: &str) -> Result<()> {
    let mut outcome = Ok(());
    for fault in SETTINGS.faults.iter().filter(|fault| fault.function == function) {
        let call = fault.calls.fetch_add(1, Relaxed) + 1;
        if fault.failing_call == 0 || fault.failing_call == call {
            outcome = Err(fault.errno);
        }
    }
    outcome
}
