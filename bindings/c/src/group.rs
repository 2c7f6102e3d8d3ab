//! Groups.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use nearwire::{Group, Result, World};
use nearwire_bindings_common::sort_key;

use crate::arguments::{array, create, given, index};
use crate::error::guard;

/// The ranks of a job, or some of them.
pub struct nw_group {
    pub(crate) group: Group,
    pub(crate) world: Option<World>,
}

impl nw_group {
    pub fn of_world(world: World) -> Box<Self> {
        Box::new(Self { group: Group::clone(&world), world: Some(world) })
    }
}

#[inline(always)]
pub fn ranks_of(group: Option<&nw_group>) -> Result<&Group> {
    given("group", group).map(|handle| &handle.group)
}

fn derive(
    group: Option<&nw_group>,
    made: Option<&mut MaybeUninit<Option<Box<nw_group>>>>,
    make: impl FnOnce(&Group) -> Result<Group>,
) -> c_int {
    guard(|| {
        create("made", made, || {
            Ok(Box::new(nw_group { group: make(ranks_of(group)?)?, world: None }))
        })
    })
}

/// This process's rank in the group, from 0.
#[unsafe(no_mangle)]
pub extern "C" fn nw_rank(
    group: Option<&nw_group>,
    rank: Option<&mut MaybeUninit<c_int>>,
) -> c_int {
    guard(|| {
        given("rank", rank)?.write(ranks_of(group)?.rank() as c_int);
        Ok(())
    })
}

/// The number of ranks.
#[unsafe(no_mangle)]
pub extern "C" fn nw_size(
    group: Option<&nw_group>,
    size: Option<&mut MaybeUninit<c_int>>,
) -> c_int {
    guard(|| {
        given("size", size)?.write(ranks_of(group)?.size() as c_int);
        Ok(())
    })
}

/// A group of the same ranks, whose messages meet no other's. All ranks call this.
#[unsafe(no_mangle)]
pub extern "C" fn nw_duplicate(
    group: Option<&nw_group>,
    made: Option<&mut MaybeUninit<Option<Box<nw_group>>>>,
) -> c_int {
    derive(group, made, Group::duplicate)
}

/// The ranks that pass the same `color`, in the order of their `key`. All ranks call this.
#[unsafe(no_mangle)]
pub extern "C" fn nw_split(
    group: Option<&nw_group>,
    color: c_int,
    key: c_int,
    made: Option<&mut MaybeUninit<Option<Box<nw_group>>>>,
) -> c_int {
    derive(group, made, |group| group.split(color as usize, sort_key(key)))
}

/// As nw_split, into the ranks that share memory.
#[unsafe(no_mangle)]
pub extern "C" fn nw_split_by_node(
    group: Option<&nw_group>,
    key: c_int,
    made: Option<&mut MaybeUninit<Option<Box<nw_group>>>>,
) -> c_int {
    derive(group, made, |group| group.split_by_node(sort_key(key)))
}

/// The group of these ranks, in this order. Only they call this, all with the same list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_subgroup(
    group: Option<&nw_group>,
    ranks: *const c_int,
    count: usize,
    made: Option<&mut MaybeUninit<Option<Box<nw_group>>>>,
) -> c_int {
    derive(group, made, |group| {
        // SAFETY: the caller's promise.
        let ranks = unsafe { array("ranks", ranks, count)?.as_ref() };
        group.subgroup(&ranks.iter().map(|&rank| index("ranks", rank)).collect::<Result<Vec<_>>>()?)
    })
}

/// Ends the handle. The group's channels and requests go on.
#[unsafe(no_mangle)]
pub extern "C" fn nw_group_free(group: Option<&mut Option<Box<nw_group>>>) -> c_int {
    guard(|| given("group", group).map(|group| *group = None))
}
