//! The C interface. Each function asks of its caller what its man page does.

pub mod completions;
pub mod devices;
pub mod memory;
pub mod queue_pairs;
pub mod receive_queues;

use std::ffi::{CStr, c_char, c_int};

use rustix::io::Result;

use crate::ffi::ibv_sge;
use crate::simulator::{self, Simulator};
use crate::{counters, faults};

/// Reads a counter that the crate's header lists.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn simulated_verbs_count(name: *const c_char) -> u64 {
    // SAFETY: the caller passes a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    let Some(counter) = counters::named(&name) else {
        crate::violation::report(format_args!("there is no counter `{name}`"));
        std::process::abort();
    };
    counter.get()
}

/// Runs the body of `function` under the lock, unless a fault is injected, and sets `errno`.
fn call<T>(function: &str, body: impl FnOnce(&mut Simulator) -> Result<T>) -> Result<T> {
    set_errno(faults::inject(function).and_then(|()| body(&mut simulator::lock())))
}

fn set_errno<T>(outcome: Result<T>) -> Result<T> {
    // SAFETY: the location is this thread's own.
    outcome.inspect_err(|error| unsafe { *libc::__errno_location() = error.raw_os_error() })
}

/// For a function that returns null on failure.
fn pointer_or_null<T>(
    function: &str,
    body: impl FnOnce(&mut Simulator) -> Result<*mut T>,
) -> *mut T {
    call(function, body).unwrap_or_default()
}

/// For a function that returns the error number on failure.
fn zero_or_errno(function: &str, body: impl FnOnce(&mut Simulator) -> Result<()>) -> c_int {
    call(function, body).map_or_else(|error| error.raw_os_error(), |()| 0)
}

/// # Safety
///
/// If `count` is positive, `list` must point to that many entries.
unsafe fn spans<'a>(list: *const ibv_sge, count: c_int) -> Result<&'a [ibv_sge]> {
    if count == 0 {
        return Ok(&[]);
    }
    require!(count > 0 && !list.is_null(), "a list of {count} entries at {list:p}");
    // SAFETY: the caller vouches for the entries.
    Ok(unsafe { std::slice::from_raw_parts(list, count as usize) })
}
