//! The collectives that only move data.

use std::ffi::{c_int, c_void};

use nearwire::{Group, Result};

use crate::arguments::{array, bytes, index, source_and_target};
use crate::error::guard;
use crate::group::{nw_group, ranks_of};

/// A number for each rank, and their sum. Where they are not used, there are none.
///
/// # Safety
/// If `is_used`, `start` must be null or hold as many as the group has ranks, during `'a`.
pub unsafe fn per_rank<'a>(
    name: &str,
    start: *const usize,
    group: &Group,
    is_used: bool,
) -> Result<(&'a [usize], usize)> {
    // SAFETY: the caller's promise.
    let numbers = unsafe { array(name, start, if is_used { group.size() } else { 0 })?.as_ref() };
    Ok((numbers, numbers.iter().copied().fold(0, usize::saturating_add)))
}

/// The length of a buffer that only the root uses, with a part for each rank.
fn at_root(group: &Group, root: usize, len: usize) -> usize {
    if group.rank() == root { len.saturating_mul(group.size()) } else { 0 }
}

/// Returns once every rank has called it.
#[unsafe(no_mangle)]
pub extern "C" fn nw_barrier(group: Option<&nw_group>) -> c_int {
    guard(|| ranks_of(group)?.barrier())
}

/// Gives every rank the root's `data`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_broadcast(
    group: Option<&nw_group>,
    root: c_int,
    data: *mut c_void,
    len: usize,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let data = unsafe { bytes("data", data, len)?.as_mut() };
        ranks_of(group)?.broadcast(index("root", root)?, data)
    })
}

/// Fills the root's `all` with the `len` bytes of every rank's `part`, by rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_gather(
    group: Option<&nw_group>,
    root: c_int,
    part: *const c_void,
    len: usize,
    all: *mut c_void,
) -> c_int {
    guard(|| {
        let (group, root) = (ranks_of(group)?, index("root", root)?);
        // SAFETY: the caller's promise.
        let (part, all) = unsafe {
            source_and_target(("part", part, len), ("all", all, at_root(group, root, len)))
        }?;
        group.gather(root, part, all)
    })
}

/// As nw_gather, with `lens[r]` bytes from rank r. Only the root's `all` and `lens` are used.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_gatherv(
    group: Option<&nw_group>,
    root: c_int,
    part: *const c_void,
    len: usize,
    all: *mut c_void,
    lens: *const usize,
) -> c_int {
    guard(|| {
        let (group, root) = (ranks_of(group)?, index("root", root)?);
        // SAFETY: the caller's promise.
        unsafe {
            let (lens, total) = per_rank("lens", lens, group, group.rank() == root)?;
            let (part, all) = source_and_target(("part", part, len), ("all", all, total))?;
            group.gatherv(root, part, all, lens)
        }
    })
}

/// Gives each rank its `len` bytes of the root's `all`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_scatter(
    group: Option<&nw_group>,
    root: c_int,
    all: *const c_void,
    part: *mut c_void,
    len: usize,
) -> c_int {
    guard(|| {
        let (group, root) = (ranks_of(group)?, index("root", root)?);
        // SAFETY: the caller's promise.
        let (all, part) = unsafe {
            source_and_target(("all", all, at_root(group, root, len)), ("part", part, len))
        }?;
        group.scatter(root, all, part)
    })
}

/// As nw_scatter, with `lens[r]` bytes for rank r. Only the root's `all` and `lens` are used.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_scatterv(
    group: Option<&nw_group>,
    root: c_int,
    all: *const c_void,
    lens: *const usize,
    part: *mut c_void,
    len: usize,
) -> c_int {
    guard(|| {
        let (group, root) = (ranks_of(group)?, index("root", root)?);
        // SAFETY: the caller's promise.
        unsafe {
            let (lens, total) = per_rank("lens", lens, group, group.rank() == root)?;
            let (all, part) = source_and_target(("all", all, total), ("part", part, len))?;
            group.scatterv(root, all, lens, part)
        }
    })
}

/// Fills every rank's `all` with the `len` bytes of every rank's `part`, by rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_allgather(
    group: Option<&nw_group>,
    part: *const c_void,
    len: usize,
    all: *mut c_void,
) -> c_int {
    guard(|| {
        let group = ranks_of(group)?;
        let total = len.saturating_mul(group.size());
        // SAFETY: the caller's promise.
        let (part, all) = unsafe { source_and_target(("part", part, len), ("all", all, total)) }?;
        group.allgather(part, all)
    })
}

/// As nw_allgather, with `lens[r]` bytes from rank r.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_allgatherv(
    group: Option<&nw_group>,
    part: *const c_void,
    len: usize,
    all: *mut c_void,
    lens: *const usize,
) -> c_int {
    guard(|| {
        let group = ranks_of(group)?;
        // SAFETY: the caller's promise.
        unsafe {
            let (lens, total) = per_rank("lens", lens, group, true)?;
            let (part, all) = source_and_target(("part", part, len), ("all", all, total))?;
            group.allgatherv(part, all, lens)
        }
    })
}

/// Sends part r of `outgoing` to rank r, and fills part r of `incoming` from it. A part has `len` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_alltoall(
    group: Option<&nw_group>,
    outgoing: *const c_void,
    incoming: *mut c_void,
    len: usize,
) -> c_int {
    guard(|| {
        let group = ranks_of(group)?;
        let total = len.saturating_mul(group.size());
        // SAFETY: the caller's promise.
        let (outgoing, incoming) = unsafe {
            source_and_target(("outgoing", outgoing, total), ("incoming", incoming, total))
        }?;
        group.alltoall(outgoing, incoming)
    })
}

/// As nw_alltoall, with the number of bytes to and from each rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_alltoallv(
    group: Option<&nw_group>,
    outgoing: *const c_void,
    outgoing_lens: *const usize,
    incoming: *mut c_void,
    incoming_lens: *const usize,
) -> c_int {
    guard(|| {
        let group = ranks_of(group)?;
        // SAFETY: the caller's promise.
        unsafe {
            let (outgoing_lens, sent) = per_rank("outgoing_lens", outgoing_lens, group, true)?;
            let (incoming_lens, received) = per_rank("incoming_lens", incoming_lens, group, true)?;
            let (outgoing, incoming) =
                source_and_target(("outgoing", outgoing, sent), ("incoming", incoming, received))?;
            group.alltoallv(outgoing, outgoing_lens, incoming, incoming_lens)
        }
    })
}
