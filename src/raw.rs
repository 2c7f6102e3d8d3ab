//! Requests on raw memory, and what else only bindings to other languages need.
//!
//! It is no part of the API, and changes with the bindings.

use std::ptr::NonNull;

pub use crate::engine::STREAM_LIMIT;
use crate::engine::{Mode, Target};
use crate::request::Kept;
pub use crate::request::{Immediate, Operation};
use crate::sys::region::Region;
use crate::{Channel, Deadline, Group, Loan, Pod, Receiver, Result, Tag};

/// Starts to send `bytes`. If `synchronous`, the request completes only once a receive has matched.
///
/// # Safety
/// `bytes` must stay readable and unchanged until the request has been waited for, cancelled or
/// dropped.
#[inline(always)]
pub unsafe fn isend(
    channel: &Channel,
    tag: Tag,
    bytes: NonNull<[u8]>,
    synchronous: bool,
) -> Result<Operation> {
    #[inline(never)]
    fn start(channel: &Channel, tag: Tag, bytes: NonNull<[u8]>, mode: Mode) -> Result<Operation> {
        // SAFETY: the promise of `isend`'s caller, which covers the region's whole life.
        let (view, lend) = unsafe { (bytes.as_ref(), |()| lend(bytes, false)) };
        Ok(channel.start_send((tag, mode, None), (), |()| view, lend)?.0)
    }
    if synchronous {
        return start(channel, tag, bytes, Mode::Synchronous);
    }
    // SAFETY: the caller's promise.
    match channel.isend_by_lane(tag, unsafe { bytes.as_ref() }) {
        Some(done) => Ok(done),
        None => start(channel, tag, bytes, Mode::Nonblocking),
    }
}

/// Starts to receive into `bytes`. If `truncate`, a longer message is consumed all the same: what
/// fits is stored, and the status gives the length that was sent.
///
/// # Safety
/// `bytes` must stay writable, and otherwise unused, until the request has been waited for,
/// cancelled or dropped.
#[inline(always)]
pub unsafe fn irecv(
    source: &Receiver,
    tag: Tag,
    bytes: NonNull<[u8]>,
    truncate: bool,
) -> Result<Operation> {
    #[inline(never)]
    fn start(
        source: &Receiver,
        tag: Tag,
        bytes: NonNull<[u8]>,
        truncate: bool,
    ) -> Result<Operation> {
        let target = if truncate { Target::Truncating } else { Target::Buffer };
        // SAFETY: the promise of `irecv`'s caller. `view` has ended by the time the region is made.
        let (view, lend) = unsafe { (&mut *bytes.as_ptr(), |()| lend(bytes, true)) };
        Ok(source.irecv_by_engine((tag, target, None), (), |()| view, lend)?.0)
    }
    // SAFETY: the caller's promise.
    match source.irecv_by_lane(tag, unsafe { &mut *bytes.as_ptr() }) {
        Some(done) => Ok(done),
        None => start(source, tag, bytes, truncate),
    }
}

/// # Safety
/// As for [`Region::from_raw`].
#[inline(always)]
unsafe fn lend(bytes: NonNull<[u8]>, writable: bool) -> (Region, Kept<()>) {
    // SAFETY: the caller's promise.
    let (region, held) = unsafe { Region::from_raw(bytes, writable) };
    (region, Kept::Borrowed(held))
}

/// As [`Loan::send_deadline`], for a loan that would be costly to move. It is empty once sent.
#[inline]
pub fn send_loan<T: Pod>(loan: &mut Loan<T>, tag: Tag, deadline: Deadline) -> Result<()> {
    loan.publish(tag, deadline)
}

/// Makes the group's next collective whose arguments are right fail here, and at each rank that gets anything from here.
///
/// A rank that has found its own data unfit can so still take part, and keep no other waiting.
pub fn spoil_next_collective(group: &Group) {
    group.spoil_next_call();
}
