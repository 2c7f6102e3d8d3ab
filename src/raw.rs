//! Requests on raw memory, and what else only bindings to other languages need.

use std::ptr::NonNull;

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
    let mode = if synchronous { Mode::Synchronous } else { Mode::Nonblocking };
    // SAFETY: the caller's promise.
    let now = unsafe { bytes.as_ref() };
    channel
        .start_send(
            (tag, mode, None),
            (),
            |()| now,
            |()| {
                // SAFETY: the caller's promise covers the region's whole life.
                let (region, held) = unsafe { Region::from_raw(bytes, false) };
                (region, Kept::Borrowed(held))
            },
        )
        .map(|(operation, _)| operation)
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
    let target = if truncate { Target::Truncating } else { Target::Buffer };
    // SAFETY: the caller's promise.
    let now = unsafe { &mut *bytes.as_ptr() };
    source
        .start_receive(
            (tag, target, None),
            (),
            |()| now,
            |()| {
                // SAFETY: the caller's promise covers the region's whole life, and `now` has ended.
                let (region, held) = unsafe { Region::from_raw(bytes, true) };
                (region, Kept::Borrowed(held))
            },
        )
        .map(|(operation, _)| operation)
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
