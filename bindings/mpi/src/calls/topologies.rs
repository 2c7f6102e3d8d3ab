//! Cartesian topologies. Ranks keep their order, and the last coordinate changes fastest.

use std::cmp::Reverse;

use super::prelude::*;
use crate::comm::Axis;

fn grid_of(comm: &Comm) -> Result<&[Axis]> {
    comm.grid
        .as_deref()
        .ok_or_else(|| Failure::new(MPI_ERR_TOPOLOGY, "the communicator has no Cartesian topology"))
}

fn dimensions(ndims: c_int) -> Result<usize> {
    ensure!(ndims >= 0, MPI_ERR_DIMS, "the number of dimensions, {ndims}, is negative");
    Ok(ndims as usize)
}

fn coordinates(grid: &[Axis], mut rank: usize) -> Vec<i64> {
    let mut place = vec![0; grid.len()];
    for (coordinate, axis) in place.iter_mut().zip(grid).rev() {
        (*coordinate, rank) = ((rank % axis.len as usize) as i64, rank / axis.len as usize);
    }
    place
}

/// `None` beyond the end of an axis that is not periodic.
fn rank_at(grid: &[Axis], place: impl IntoIterator<Item = i64>) -> Option<c_int> {
    grid.iter().zip(place).try_fold(0, |rank, (axis, coordinate)| {
        let wrapped = coordinate.rem_euclid(axis.len.into());
        (axis.is_periodic || wrapped == coordinate).then_some(rank * axis.len + wrapped as c_int)
    })
}

/// The grid, and whether this rank has a place in it.
///
/// # Safety
/// Unless they are null, both arrays must have `ndims` entries.
unsafe fn lay_out(
    comm: &Comm,
    ndims: c_int,
    dims: In<c_int>,
    periods: In<c_int>,
) -> Result<(Vec<Axis>, bool)> {
    // SAFETY: the caller's promise.
    let (dims, periods) =
        unsafe { (dims.slice(dimensions(ndims)?)?, periods.slice(ndims as usize)?) };
    ensure!(
        dims.iter().all(|&len| len > 0),
        MPI_ERR_DIMS,
        "a dimension of {dims:?} is not positive"
    );
    let (places, size) = (
        dims.iter().fold(1usize, |places, &len| places.saturating_mul(len as usize)),
        comm.group.size(),
    );
    ensure!(
        places <= size,
        MPI_ERR_ARG,
        "a grid of {dims:?} needs more than the communicator's {size} ranks"
    );
    let grid =
        dims.iter().zip(periods).map(|(&len, &period)| Axis { len, is_periodic: period != 0 });
    Ok((grid.collect(), comm.group.rank() < places))
}

/// # Safety
/// Unless it is null, `out` must have `maxdims` entries.
unsafe fn give(
    out: Out<c_int>,
    maxdims: c_int,
    values: impl ExactSizeIterator<Item = c_int>,
) -> Result {
    let needed = values.len();
    ensure!(
        maxdims >= needed as c_int,
        MPI_ERR_ARG,
        "there are {needed} dimensions, and room for {maxdims}"
    );
    // SAFETY: the caller's promise.
    unsafe { out.fill(values) }
}

#[apply(export)]
fn MPI_Cart_create(
    comm_old: MPI_Comm,
    ndims: c_int,
    dims: In<c_int>,
    periods: In<c_int>,
    _reorder: c_int,
    comm_cart: Out<MPI_Comm>,
) -> Result {
    let comm = comm_of(comm_old)?;
    comm_cart.set(MPI_COMM_NULL)?;
    // SAFETY: the caller's promise.
    let (grid, has_place) = unsafe { lay_out(&comm, ndims, dims, periods) }?;
    let group = comm.group.split(has_place.into(), 0)?;
    comm_cart.set(comm.child(has_place.then_some(group), Some(grid))?)
}

#[apply(export)]
fn MPI_Cart_map(
    comm: MPI_Comm,
    ndims: c_int,
    dims: In<c_int>,
    periods: In<c_int>,
    newrank: Out<c_int>,
) -> Result {
    let comm = comm_of(comm)?;
    // SAFETY: the caller's promise.
    let (_, has_place) = unsafe { lay_out(&comm, ndims, dims, periods) }?;
    newrank.set(if has_place { comm.group.rank() as c_int } else { MPI_UNDEFINED })
}

#[apply(export)]
fn MPI_Cart_sub(comm: MPI_Comm, remain_dims: In<c_int>, newcomm: Out<MPI_Comm>) -> Result {
    let comm = comm_of(comm)?;
    let grid = grid_of(&comm)?;
    // SAFETY: the caller's promise.
    let remains = unsafe { remain_dims.slice(grid.len()) }?;
    newcomm.check()?;
    let place = coordinates(grid, comm.group.rank()).into_iter().zip(remains);
    let corner = rank_at(
        grid,
        place.map(|(coordinate, &remains)| if remains != 0 { 0 } else { coordinate }),
    );
    let kept = grid
        .iter()
        .zip(remains)
        .filter(|(_, remains)| **remains != 0)
        .map(|(axis, _)| *axis)
        .collect();
    newcomm.set(comm.child(Some(comm.group.split(corner.unwrap_or(0) as usize, 0)?), Some(kept))?)
}

#[apply(export)]
fn MPI_Topo_test(comm: MPI_Comm, status: Out<c_int>) -> Result {
    status.set(if comm_of(comm)?.grid.is_some() { MPI_CART } else { MPI_UNDEFINED })
}

#[apply(export)]
fn MPI_Cartdim_get(comm: MPI_Comm, ndims: Out<c_int>) -> Result {
    ndims.set(grid_of(&*comm_of(comm)?)?.len() as c_int)
}

#[apply(export)]
fn MPI_Cart_get(
    comm: MPI_Comm,
    maxdims: c_int,
    dims: Out<c_int>,
    periods: Out<c_int>,
    coords: Out<c_int>,
) -> Result {
    let comm = comm_of(comm)?;
    let grid = grid_of(&comm)?;
    // SAFETY: the caller's promise.
    unsafe {
        give(dims, maxdims, grid.iter().map(|axis| axis.len))?;
        give(periods, maxdims, grid.iter().map(|axis| axis.is_periodic.into()))?;
        give(
            coords,
            maxdims,
            coordinates(grid, comm.group.rank()).into_iter().map(|at| at as c_int),
        )
    }
}

#[apply(export)]
fn MPI_Cart_coords(comm: MPI_Comm, rank: c_int, maxdims: c_int, coords: Out<c_int>) -> Result {
    let comm = comm_of(comm)?;
    let place = coordinates(grid_of(&comm)?, comm.rank(rank, MPI_ERR_RANK)?);
    // SAFETY: the caller's promise.
    unsafe { give(coords, maxdims, place.into_iter().map(|at| at as c_int)) }
}

#[apply(export)]
fn MPI_Cart_rank(comm: MPI_Comm, coords: In<c_int>, rank: Out<c_int>) -> Result {
    let comm = comm_of(comm)?;
    let grid = grid_of(&comm)?;
    // SAFETY: the caller's promise.
    let place = unsafe { coords.slice(grid.len()) }?;
    let found = rank_at(grid, place.iter().map(|&at| at.into()));
    rank.set(found.ok_or_else(|| {
        Failure::new(MPI_ERR_ARG, format_args!("{place:?} lies outside the grid"))
    })?)
}

#[apply(export)]
fn MPI_Cart_shift(
    comm: MPI_Comm,
    direction: c_int,
    disp: c_int,
    rank_source: Out<c_int>,
    rank_dest: Out<c_int>,
) -> Result {
    let comm = comm_of(comm)?;
    let grid = grid_of(&comm)?;
    ensure!(
        (direction as usize) < grid.len(),
        MPI_ERR_DIMS,
        "the grid has no dimension {direction}"
    );
    let shifted = |by: i64| {
        let mut place = coordinates(grid, comm.group.rank());
        place[direction as usize] += by;
        rank_at(grid, place).unwrap_or(MPI_PROC_NULL)
    };
    rank_source.set(shifted(-i64::from(disp))).and(rank_dest.set(shifted(disp.into())))
}

/// Looks for the factors of a number, largest first, that lie closest together.
struct Search {
    divisors: Vec<u64>,
    count: usize,
    best: Option<Vec<u64>>,
}

impl Search {
    /// Tries each way to make up `rest` after the `chosen` factors, with small ones first.
    fn extend(&mut self, chosen: &mut Vec<u64>, rest: u64) {
        let spread =
            |factors: &[u64]| factors.first().zip(factors.last()).map_or(0, |(a, z)| a - z);
        let left = self.count - chosen.len();
        if rest == 1 {
            let found = [&chosen[..], &vec![1; left]].concat();
            let rank = |factors: &[u64]| (spread(factors), Reverse(factors.last().copied()));
            if self.best.as_ref().is_none_or(|best| rank(&found) < rank(best)) {
                self.best = Some(found);
            }
            return;
        }
        for index in 0..self.divisors.len() {
            let factor = self.divisors[index];
            let largest = chosen.first().copied().unwrap_or(factor);
            // To do as well, each factor that is left must be at least this.
            let least = self.best.as_ref().map_or(0, |best| largest.saturating_sub(spread(best)));
            if chosen.last().is_some_and(|&last| factor > last)
                || least.saturating_pow(left as u32) > rest
            {
                break;
            }
            if rest.is_multiple_of(factor) && factor.saturating_pow(left as u32) >= rest {
                chosen.push(factor);
                self.extend(chosen, rest / factor);
                chosen.pop();
            }
        }
    }
}

#[apply(export)]
fn MPI_Dims_create(nnodes: c_int, ndims: c_int, dims: Out<c_int>) -> Result {
    // SAFETY: the caller's promise.
    let given = unsafe { dims.as_input().slice(dimensions(ndims)?) }?.to_vec();
    ensure!(nnodes > 0, MPI_ERR_ARG, "the number of ranks, {nnodes}, is not positive");
    let impossible = || {
        Failure::new(MPI_ERR_DIMS, format_args!("{nnodes} ranks cannot fill a grid of {given:?}"))
    };
    let divide = |rest: c_int, &len: &c_int| (len > 0 && rest % len == 0).then(|| rest / len);
    let rest =
        given.iter().filter(|&&len| len != 0).try_fold(nnodes, divide).ok_or_else(impossible)?
            as u64;
    let small = (1..=rest.isqrt()).filter(|&divisor| rest.is_multiple_of(divisor));
    let mut divisors: Vec<_> = small.flat_map(|divisor| [divisor, rest / divisor]).collect();
    divisors.sort_unstable();
    divisors.dedup();
    let count = given.iter().filter(|&&len| len == 0).count();
    let mut search = Search { divisors, count, best: None };
    search.extend(&mut Vec::new(), rest);
    let mut found = search.best.ok_or_else(impossible)?.into_iter();
    let filled =
        given.iter().map(|&len| if len == 0 { found.next().unwrap_or(1) as c_int } else { len });
    // SAFETY: the caller's promise.
    unsafe { dims.fill(filled) }
}
