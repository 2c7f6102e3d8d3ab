//! From C's arguments to Rust's, and back.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::time::Duration;

use nearwire::{Deadline, Error, Result, Status, Tag};
use nearwire_bindings_common::overlap;

/// As a timeout: no limit.
pub const NW_FOREVER: f64 = 1e30;
/// In a receive or a probe, matches every tag. Any other tag is 0 or more.
pub const NW_ANY_TAG: c_int = -1;
/// As the rank of a channel that only receives, from whichever peer sends first.
pub const NW_ANY_SOURCE: c_int = -1;

/// Describes a message.
#[repr(C)]
pub struct nw_status {
    /// The sender's rank, or its connection's number. For a send, the receiver's.
    pub source: c_int,
    /// The tag that it was sent with.
    pub tag: c_int,
    /// Its length.
    pub len: usize,
}

impl nw_status {
    #[inline(always)]
    pub fn store(
        place: Option<&mut MaybeUninit<Self>>,
        Status { source, tag, bytes: len, .. }: Status,
    ) {
        if let Some(place) = place {
            place.write(Self { source: source as c_int, tag: tag as c_int, len });
        }
    }
}

#[cold]
pub fn invalid(name: &str, problem: &str) -> Error {
    Error::InvalidArgument(format!("the argument `{name}` {problem}"))
}

#[inline(always)]
pub fn given<T>(name: &str, pointer: Option<T>) -> Result<T> {
    pointer.ok_or_else(|| invalid(name, "is NULL"))
}

/// Stores a new handle, or null if there is none.
#[inline(always)]
pub fn create<T>(
    name: &str,
    place: Option<&mut MaybeUninit<Option<Box<T>>>>,
    make: impl FnOnce() -> Result<Box<T>>,
) -> Result<()> {
    let place = given(name, place)?.write(None);
    make().map(|handle| *place = Some(handle))
}

#[inline(always)]
pub fn index(name: &str, number: c_int) -> Result<usize> {
    usize::try_from(number).map_err(|_| invalid(name, "is negative"))
}

#[inline(always)]
pub fn tag(tag: c_int) -> Result<Tag> {
    if tag >= NW_ANY_TAG { Ok(tag as Tag) } else { Err(invalid("tag", "is negative")) }
}

/// A time that has already run out counts as 0.
#[inline(always)]
pub fn deadline(timeout: f64) -> Result<Deadline> {
    match timeout {
        NW_FOREVER.. => Ok(Deadline::Never),
        ..=0.0 => Ok(Deadline::Now),
        _ if timeout.is_nan() => Err(invalid("timeout", "is not a number")),
        _ => Ok(Duration::try_from_secs_f64(timeout).map_or(Deadline::Never, Deadline::from)),
    }
}

/// A buffer, as far as that can be checked.
#[inline(always)]
pub fn array<T>(name: &str, start: *const T, len: usize) -> Result<NonNull<[T]>> {
    let start = match NonNull::new(start.cast_mut()) {
        _ if len > isize::MAX as usize / size_of::<T>() => {
            return Err(invalid(name, "is impossibly long"));
        }
        Some(start) => start,
        None if len == 0 => NonNull::dangling(),
        None => return Err(invalid(name, "is NULL")),
    };
    Ok(NonNull::slice_from_raw_parts(start, len))
}

#[inline(always)]
pub fn bytes(name: &str, start: *const c_void, len: usize) -> Result<NonNull<[u8]>> {
    array(name, start.cast(), len)
}

/// A buffer to read and one to write.
///
/// # Safety
/// Each must be valid for its length, during `'a`.
#[inline(always)]
pub unsafe fn source_and_target<'a>(
    (source_name, source, source_len): (&str, *const c_void, usize),
    (target_name, target, target_len): (&str, *mut c_void, usize),
) -> Result<(&'a [u8], &'a mut [u8])> {
    let (source, mut target) =
        (bytes(source_name, source, source_len)?, bytes(target_name, target, target_len)?);
    if overlap(source.as_ptr(), target.as_ptr()) {
        return Err(invalid(source_name, &format!("overlaps `{target_name}`")));
    }
    // SAFETY: the caller's promise, and they are apart.
    Ok(unsafe { (source.as_ref(), target.as_mut()) })
}

/// # Safety
/// `start` must be null or a string that lasts for `'a`.
pub unsafe fn text<'a>(name: &str, start: *const c_char) -> Result<&'a str> {
    // SAFETY: the caller's promise.
    let text = unsafe { CStr::from_ptr(array(name, start, 1)?.as_ptr().cast()) };
    text.to_str().map_err(|_| invalid(name, "is not UTF-8"))
}
