//! Error codes and their texts, and the guard that every call runs in.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use nearwire::{Error, Result};

/// Success.
pub const NW_OK: c_int = 0;
/// An argument is null or out of range. The call has done nothing.
pub const NW_ERR_ARGUMENT: c_int = 1;
/// The peer has closed its end.
pub const NW_ERR_CLOSED: c_int = 2;
/// The peer crashed, was killed or cannot be reached.
pub const NW_ERR_PEER_LOST: c_int = 3;
/// The time ran out, and nothing was sent or received.
pub const NW_ERR_TIMEOUT: c_int = 4;
/// The send of an exchange is complete, and the time ran out for its receive.
pub const NW_ERR_ONLY_SENT: c_int = 5;
/// The receive of an exchange is complete, and its send failed.
pub const NW_ERR_ONLY_RECEIVED: c_int = 6;
/// There is no room until the peer receives, and nothing was sent.
pub const NW_ERR_FULL: c_int = 7;
/// The request was cancelled.
pub const NW_ERR_CANCELLED: c_int = 8;
/// The message is longer than the buffer, and stays receivable.
pub const NW_ERR_TOO_LONG: c_int = 9;
/// The ranks made different collective calls, or one failed in its own.
pub const NW_ERR_COLLECTIVE: c_int = 10;
/// Only the waiting thread itself could end the wait.
pub const NW_ERR_DEADLOCK: c_int = 11;
/// This end has been closed, or belongs to the process that this one was forked from.
pub const NW_ERR_UNUSABLE: c_int = 12;
/// A setting or an address is not valid.
pub const NW_ERR_SETTING: c_int = 13;
/// The job or the connection could not start.
pub const NW_ERR_STARTUP: c_int = 14;
/// A limit of the system or of nearwire stands in the way.
pub const NW_ERR_LIMIT: c_int = 15;
/// A system call failed, or the peer broke the protocol.
pub const NW_ERR_SYSTEM: c_int = 16;
/// A close gave up on a send that was still under way.
pub const NW_ERR_UNDELIVERED: c_int = 17;
/// A fault in nearwire itself, which has printed the details.
pub const NW_ERR_INTERNAL: c_int = 18;

thread_local! {
    /// Put into words only on request, since a program that polls fails often.
    static LAST_ERROR: RefCell<Option<Error>> = const { RefCell::new(None) };
    static LAST_TEXT: RefCell<CString> = RefCell::default();
}

/// Runs the body of a call.
#[inline(always)]
pub fn guard(body: impl FnOnce() -> Result<()>) -> c_int {
    let call = AssertUnwindSafe(|| body().map_or_else(report, |()| NW_OK));
    catch_unwind(call).unwrap_or_else(|_| remember(None, NW_ERR_INTERNAL))
}

#[cold]
fn report(error: Error) -> c_int {
    let code = match error {
        Error::InvalidArgument(_) | Error::WrongType { .. } => NW_ERR_ARGUMENT,
        Error::Closed { clean: true, .. } => NW_ERR_CLOSED,
        Error::Closed { .. } | Error::PeerLost { .. } | Error::Unreachable { .. } => {
            NW_ERR_PEER_LOST
        }
        Error::Timeout { withdrawn: true, .. } => NW_ERR_TIMEOUT,
        Error::Timeout { .. } => NW_ERR_ONLY_SENT,
        Error::OnlyReceived { .. } => NW_ERR_ONLY_RECEIVED,
        Error::Full { .. } => NW_ERR_FULL,
        Error::Cancelled => NW_ERR_CANCELLED,
        Error::TooLong { .. } => NW_ERR_TOO_LONG,
        Error::Mismatch { .. } | Error::Abandoned { .. } => NW_ERR_COLLECTIVE,
        Error::Undelivered { .. } => NW_ERR_UNDELIVERED,
        Error::Deadlock => NW_ERR_DEADLOCK,
        Error::ClosedHere | Error::Forked => NW_ERR_UNUSABLE,
        Error::Setting { .. } | Error::Address { .. } => NW_ERR_SETTING,
        Error::Startup(_) | Error::MissingRanks { .. } | Error::Version { .. } => NW_ERR_STARTUP,
        Error::Limit { .. } | Error::UnmatchedLimit { .. } => NW_ERR_LIMIT,
        _ => NW_ERR_SYSTEM,
    };
    remember(Some(error), code)
}

#[cold]
fn remember(error: Option<Error>, code: c_int) -> c_int {
    // An `atexit` handler runs after the thread's variables have gone.
    let _ = LAST_ERROR.try_with(|last| last.replace(error));
    code
}

/// What failed in this thread's last failed call, with which peer, and what to do about it.
/// The text lasts until this is called again.
#[unsafe(no_mangle)]
pub extern "C" fn nw_last_error() -> *const c_char {
    let error = LAST_ERROR.try_with(|last| last.borrow().as_ref().map(Error::to_string));
    let text = error.ok().flatten().and_then(|text| CString::new(text).ok()).and_then(|text| {
        LAST_TEXT.try_with(|kept| (kept.replace(text), kept.borrow().as_ptr()).1).ok()
    });
    text.unwrap_or(c"no details of an error are known".as_ptr())
}

/// For wrappers in other languages: returns NW_ERR_ARGUMENT, with this as the text of the last error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_refuse(reason: *const c_char) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let reason = unsafe { crate::arguments::text("reason", reason) }?;
        Err(Error::InvalidArgument(reason.into()))
    })
}

/// A few words on an error code.
#[unsafe(no_mangle)]
pub extern "C" fn nw_strerror(code: c_int) -> *const c_char {
    let text: &CStr = match code {
        NW_OK => c"success",
        NW_ERR_ARGUMENT => c"invalid argument",
        NW_ERR_CLOSED => c"the peer has closed its end",
        NW_ERR_PEER_LOST => c"the peer was lost",
        NW_ERR_TIMEOUT => c"timed out",
        NW_ERR_ONLY_SENT => c"sent, but the receive timed out",
        NW_ERR_ONLY_RECEIVED => c"received, but the send failed",
        NW_ERR_FULL => c"no room to send",
        NW_ERR_CANCELLED => c"cancelled",
        NW_ERR_TOO_LONG => c"the message is longer than the buffer",
        NW_ERR_COLLECTIVE => c"the ranks made different collective calls, or one failed in its own",
        NW_ERR_DEADLOCK => c"the wait would never end",
        NW_ERR_UNUSABLE => c"the handle can no longer be used",
        NW_ERR_SETTING => c"invalid setting or address",
        NW_ERR_STARTUP => c"cannot start",
        NW_ERR_LIMIT => c"a limit was reached",
        NW_ERR_SYSTEM => c"system or protocol error",
        NW_ERR_UNDELIVERED => c"closed with a send undelivered",
        NW_ERR_INTERNAL => c"internal error",
        _ => c"not an error code of nearwire",
    };
    text.as_ptr()
}
