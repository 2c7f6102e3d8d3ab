//! The collectives that combine data.

use std::ffi::{c_int, c_void};

use crate::arguments::{bytes, index, source_and_target};
use crate::collective::per_rank;
use crate::error::guard;
use crate::group::{nw_group, ranks_of};
use crate::operator::Chosen;

/// Combines the `count` items of all ranks' `data` into the root's `result`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_reduce(
    group: Option<&nw_group>,
    root: c_int,
    data: *const c_void,
    result: *mut c_void,
    count: usize,
    datatype: c_int,
    op: c_int,
) -> c_int {
    guard(|| {
        let (group, root, op) =
            (ranks_of(group)?, index("root", root)?, &Chosen::new(datatype, op)?);
        let kept = if group.rank() == root { op.len(count) } else { 0 };
        // SAFETY: the caller's promise.
        let (data, result) =
            unsafe { source_and_target(("data", data, op.len(count)), ("result", result, kept)) }?;
        group.reduce(root, data, result, op)
    })
}

/// As nw_reduce, but every rank gets the result, with the same bits. `data` may be `result`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_allreduce(
    group: Option<&nw_group>,
    data: *const c_void,
    result: *mut c_void,
    count: usize,
    datatype: c_int,
    op: c_int,
) -> c_int {
    guard(|| {
        let (group, op) = (ranks_of(group)?, &Chosen::new(datatype, op)?);
        let len = op.len(count);
        let apart = if data == result { 0 } else { len };
        // SAFETY: the caller's promise.
        match unsafe { source_and_target(("data", data, apart), ("result", result, len)) }? {
            ([], result) => group.allreduce(result, op),
            (data, result) => group.allreduce_into(data, result, op),
        }
    })
}

/// Replaces each rank's `data` by the combination of those from rank 0 up to its own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_scan(
    group: Option<&nw_group>,
    data: *mut c_void,
    count: usize,
    datatype: c_int,
    op: c_int,
) -> c_int {
    guard(|| {
        let op = &Chosen::new(datatype, op)?;
        // SAFETY: the caller's promise.
        ranks_of(group)?.scan(unsafe { bytes("data", data, op.len(count))?.as_mut() }, op)
    })
}

/// Gives each rank the combination of the `data` of those before it. Rank 0's `result` stays.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_exclusive_scan(
    group: Option<&nw_group>,
    data: *const c_void,
    result: *mut c_void,
    count: usize,
    datatype: c_int,
    op: c_int,
) -> c_int {
    guard(|| {
        let op = &Chosen::new(datatype, op)?;
        // SAFETY: the caller's promise.
        let (data, result) = unsafe {
            source_and_target(("data", data, op.len(count)), ("result", result, op.len(count)))
        }?;
        ranks_of(group)?.exclusive_scan(data, result, op)
    })
}

/// Combines all ranks' `data`, which has `counts[r]` items for rank r, and gives each rank its `part`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_reduce_scatter(
    group: Option<&nw_group>,
    data: *const c_void,
    part: *mut c_void,
    counts: *const usize,
    datatype: c_int,
    op: c_int,
) -> c_int {
    guard(|| {
        let (group, op) = (ranks_of(group)?, &Chosen::new(datatype, op)?);
        // SAFETY: the caller's promise.
        unsafe {
            let (counts, total) = per_rank("counts", counts, group, true)?;
            let lens: Vec<_> = counts.iter().map(|&count| op.len(count)).collect();
            let (data, part) = source_and_target(
                ("data", data, op.len(total)),
                ("part", part, lens[group.rank()]),
            )?;
            group.reduce_scatterv(data, &lens, part, op)
        }
    })
}
