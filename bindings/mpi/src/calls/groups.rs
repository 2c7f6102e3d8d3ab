//! MPI's groups, which are only lists of ranks in the world.

use rustc_hash::FxHashMap;

use super::prelude::*;

pub fn members(group: MPI_Group) -> Result<Rc<[usize]>> {
    let library = library()?;
    if group == MPI_GROUP_EMPTY {
        Ok(Rc::default())
    } else {
        library.groups.get(group).map(|members| members.clone())
    }
}

/// Each member's rank among them.
pub fn ranks_in(members: &[usize]) -> FxHashMap<usize, usize> {
    members.iter().copied().zip(0..).collect()
}

pub fn store(newgroup: Out<MPI_Group>, members: impl IntoIterator<Item = usize>) -> Result {
    newgroup.check()?;
    let members: Rc<[usize]> = members.into_iter().collect();
    newgroup.set(if members.is_empty() {
        MPI_GROUP_EMPTY
    } else {
        library()?.groups.insert(members)
    })
}

pub fn compare(a: &[usize], b: &[usize]) -> c_int {
    let in_b = ranks_in(b);
    let is_similar = a.len() == b.len() && a.iter().all(|member| in_b.contains_key(member));
    if a == b {
        MPI_IDENT
    } else if is_similar {
        MPI_SIMILAR
    } else {
        MPI_UNEQUAL
    }
}

/// The members of `a` that are in `b`, or those that are not.
fn filtered(a: &[usize], b: &[usize], is_in_b: bool) -> Vec<usize> {
    let in_b = ranks_in(b);
    a.iter().copied().filter(|member| in_b.contains_key(member) == is_in_b).collect()
}

fn member(members: &[usize], rank: i64) -> Result<usize> {
    let size = members.len();
    let failure = || {
        Failure::new(MPI_ERR_RANK, format_args!("there is no rank {rank}: the group has {size}"))
    };
    members.get(rank as usize).copied().ok_or_else(failure)
}

/// Stores the group of the listed ranks, or of the others.
fn select(
    group: MPI_Group,
    ranks: impl Iterator<Item = i64>,
    is_included: bool,
    newgroup: Out<MPI_Group>,
) -> Result {
    let all = members(group)?;
    let (mut is_listed, mut listed) = (vec![false; all.len()], Vec::new());
    for rank in ranks {
        listed.push(member(&all, rank)?);
        ensure!(
            !std::mem::replace(&mut is_listed[rank as usize], true),
            MPI_ERR_RANK,
            "rank {rank} is listed twice"
        );
    }
    store(newgroup, if is_included { listed } else { filtered(&all, &listed, false) })
}

/// # Safety
/// Unless it is null, `list` must have `n` entries, during `'a`.
unsafe fn listed<'a, T: Copy>(n: c_int, list: In<T>) -> Result<&'a [T]> {
    ensure!(n >= 0, MPI_ERR_ARG, "the length {n} of a list is negative");
    // SAFETY: the caller's promise.
    unsafe { list.slice(n as usize) }
}

fn expand(ranges: &[[c_int; 3]]) -> Result<impl Iterator<Item = i64>> {
    for &[first, last, stride] in ranges {
        let is_valid = stride != 0 && (first == last || (first < last) == (stride > 0));
        ensure!(is_valid, MPI_ERR_ARG, "a stride of {stride} does not lead from {first} to {last}");
    }
    Ok(ranges.iter().flat_map(|range| {
        let [first, last, stride] = range.map(i64::from);
        (0..=(last - first) / stride).map(move |step| first + step * stride)
    }))
}

#[apply(export)]
fn MPI_Group_size(group: MPI_Group, size: Out<c_int>) -> Result {
    size.set(members(group)?.len() as c_int)
}

#[apply(export)]
fn MPI_Group_rank(group: MPI_Group, rank: Out<c_int>) -> Result {
    let own = library()?.world.rank();
    rank.set(
        members(group)?
            .iter()
            .position(|&member| member == own)
            .map_or(MPI_UNDEFINED, |rank| rank as c_int),
    )
}

#[apply(export)]
fn MPI_Group_translate_ranks(
    group1: MPI_Group,
    n: c_int,
    ranks1: In<c_int>,
    group2: MPI_Group,
    ranks2: Out<c_int>,
) -> Result {
    let (from, to) = (members(group1)?, ranks_in(&members(group2)?));
    let translate = |&rank: &c_int| match rank {
        MPI_PROC_NULL => Ok(rank),
        _ => Ok(to.get(&member(&from, rank.into())?).map_or(MPI_UNDEFINED, |&rank| rank as c_int)),
    };
    // SAFETY: the caller's promise.
    unsafe { ranks2.fill(listed(n, ranks1)?.iter().map(translate).collect::<Result<Vec<_>>>()?) }
}

#[apply(export)]
fn MPI_Group_compare(group1: MPI_Group, group2: MPI_Group, result: Out<c_int>) -> Result {
    result.set(compare(&members(group1)?, &members(group2)?))
}

#[apply(export)]
fn MPI_Group_union(group1: MPI_Group, group2: MPI_Group, newgroup: Out<MPI_Group>) -> Result {
    let first = members(group1)?;
    store(newgroup, first.iter().copied().chain(filtered(&members(group2)?, &first, false)))
}

#[apply(export)]
fn MPI_Group_intersection(
    group1: MPI_Group,
    group2: MPI_Group,
    newgroup: Out<MPI_Group>,
) -> Result {
    store(newgroup, filtered(&members(group1)?, &members(group2)?, true))
}

#[apply(export)]
fn MPI_Group_difference(group1: MPI_Group, group2: MPI_Group, newgroup: Out<MPI_Group>) -> Result {
    store(newgroup, filtered(&members(group1)?, &members(group2)?, false))
}

#[apply(export)]
fn MPI_Group_incl(
    group: MPI_Group,
    n: c_int,
    ranks: In<c_int>,
    newgroup: Out<MPI_Group>,
) -> Result {
    // SAFETY: the caller's promise.
    select(group, unsafe { listed(n, ranks) }?.iter().map(|&rank| rank.into()), true, newgroup)
}

#[apply(export)]
fn MPI_Group_excl(
    group: MPI_Group,
    n: c_int,
    ranks: In<c_int>,
    newgroup: Out<MPI_Group>,
) -> Result {
    // SAFETY: the caller's promise.
    select(group, unsafe { listed(n, ranks) }?.iter().map(|&rank| rank.into()), false, newgroup)
}

#[apply(export)]
fn MPI_Group_range_incl(
    group: MPI_Group,
    n: c_int,
    ranges: Out<[c_int; 3]>,
    newgroup: Out<MPI_Group>,
) -> Result {
    // SAFETY: the caller's promise.
    select(group, expand(unsafe { listed(n, ranges.as_input()) }?)?, true, newgroup)
}

#[apply(export)]
fn MPI_Group_range_excl(
    group: MPI_Group,
    n: c_int,
    ranges: Out<[c_int; 3]>,
    newgroup: Out<MPI_Group>,
) -> Result {
    // SAFETY: the caller's promise.
    select(group, expand(unsafe { listed(n, ranges.as_input()) }?)?, false, newgroup)
}

#[apply(export)]
fn MPI_Group_free(group: Out<MPI_Group>) -> Result {
    if group.get()? != MPI_GROUP_EMPTY {
        library()?.groups.remove(group.get()?)?;
    }
    group.set(MPI_GROUP_NULL)
}
