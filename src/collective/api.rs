//! The collectives as programs call them.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::call::Kind;
use super::parts::Parts;
use super::reduction::Reduction;
use crate::message::element_size;
use crate::sys::copy;
use crate::{Error, Group, Operator, Payload, PayloadMut, Result};

/// Collectives. All ranks of the group make the same ones in the same order, with the same root and
/// operator, and with lengths that agree.
///
/// A call whose own arguments are wrong fails before it has done anything. After any other failure,
/// the buffers hold arbitrary values, and the group's later collectives may fail too.
impl Group {
    /// Returns once every rank has called it.
    pub fn barrier(&self) -> Result<()> {
        self.call(Kind::Barrier, 0, |all| match all.tiers() {
            Some(tiers) => tiers.barrier(),
            None => all.barrier(),
        })
    }

    /// Gives every rank the root's `data`, which is only read.
    ///
    /// ```
    /// # let world = nearwire::init()?;
    /// let mut steps = if world.rank() == 0 { 100u64 } else { 0 };
    /// world.broadcast(0, &mut steps)?;
    /// assert_eq!(steps, 100);
    /// # Ok::<(), nearwire::Error>(())
    /// ```
    pub fn broadcast<K>(
        &self,
        root: usize,
        data: &mut (impl PayloadMut<K> + ?Sized),
    ) -> Result<()> {
        let data = data.payload_mut();
        self.peer(root)?;
        self.call(Kind::Broadcast(root), data.len(), |all| match all.tiers() {
            Some(tiers) => tiers.broadcast(root, data),
            None => all.broadcast(root, data),
        })
    }

    /// Combines all ranks' `data`, item by item, into the root's `result`. No other rank's is used.
    pub fn reduce<K, L, T: Pod>(
        &self,
        root: usize,
        data: &(impl Payload<K, Element = T> + ?Sized),
        result: &mut (impl PayloadMut<L, Element = T> + ?Sized),
        operator: impl Operator<T>,
    ) -> Result<()> {
        let (data, result) = (data.payload(), result.payload_mut());
        if self.is_root(root)? {
            check_len("the result", result.len(), data.len())?;
        }
        typed(&operator, data.len(), |reduction| {
            self.call(Kind::Reduce(root), data.len(), |all| match all.tiers_for(reduction) {
                Some(tiers) => tiers.reduce(root, data, result, reduction),
                None => all.reduce(root, data, result, reduction),
            })
        })
    }

    /// Replaces every rank's `data` by the combination of them all, item by item.
    ///
    /// The result has the same bits on every rank, and in every run with the same ranks on the same
    /// nodes.
    ///
    /// ```
    /// # let world = nearwire::init()?;
    /// let (mut norm, mut peaks) = (0.5f64, vec![3u32; 100]);
    /// world.allreduce(&mut norm, nearwire::Sum)?;
    /// world.allreduce(&mut peaks, nearwire::Max)?;
    /// # Ok::<(), nearwire::Error>(())
    /// ```
    pub fn allreduce<K, T: Pod>(
        &self,
        data: &mut (impl PayloadMut<K, Element = T> + ?Sized),
        operator: impl Operator<T>,
    ) -> Result<()> {
        let data = data.payload_mut();
        typed(&operator, data.len(), |reduction| self.allreduce_bytes(None, data, reduction))
    }

    /// As [`Self::allreduce`], but leaves `data` as it is.
    pub fn allreduce_into<K, L, T: Pod>(
        &self,
        data: &(impl Payload<K, Element = T> + ?Sized),
        result: &mut (impl PayloadMut<L, Element = T> + ?Sized),
        operator: impl Operator<T>,
    ) -> Result<()> {
        let (data, result) = (data.payload(), result.payload_mut());
        check_len("the result", result.len(), data.len())?;
        typed(&operator, data.len(), |reduction| {
            self.allreduce_bytes(Some(data), result, reduction)
        })
    }

    fn allreduce_bytes(
        &self,
        data: Option<&[u8]>,
        result: &mut [u8],
        reduction: Reduction,
    ) -> Result<()> {
        self.call(Kind::Allreduce, result.len(), |all| match all.tiers_for(reduction) {
            Some(tiers) => tiers.allreduce(data, result, reduction),
            None => all.allreduce(data, result, reduction),
        })
    }

    /// Replaces each rank's `data` by the combination of those from rank 0 up to its own.
    pub fn scan<K, T: Pod>(
        &self,
        data: &mut (impl PayloadMut<K, Element = T> + ?Sized),
        operator: impl Operator<T>,
    ) -> Result<()> {
        let data = data.payload_mut();
        typed(&operator, data.len(), |reduction| {
            self.call(Kind::Scan, data.len(), |all| all.scan(data, reduction))
        })
    }

    /// Gives each rank the combination of the `data` of those before it. Rank 0's `result` stays.
    ///
    /// ```
    /// # let world = nearwire::init()?;
    /// let (cells, mut first_cell) = (1000u64, 0);
    /// world.exclusive_scan(&cells, &mut first_cell, nearwire::Sum)?;
    /// # Ok::<(), nearwire::Error>(())
    /// ```
    pub fn exclusive_scan<K, L, T: Pod>(
        &self,
        data: &(impl Payload<K, Element = T> + ?Sized),
        result: &mut (impl PayloadMut<L, Element = T> + ?Sized),
        operator: impl Operator<T>,
    ) -> Result<()> {
        let (data, result) = (data.payload(), result.payload_mut());
        if self.rank() > 0 {
            check_len("the result", result.len(), data.len())?;
        }
        typed(&operator, data.len(), |reduction| {
            self.call(Kind::ExclusiveScan, data.len(), |all| {
                all.exclusive_scan(data, result, reduction)
            })
        })
    }

    /// Combines all ranks' `data`, which has a part for each rank, and gives each its part.
    pub fn reduce_scatter<K, L, T: Pod>(
        &self,
        data: &(impl Payload<K, Element = T> + ?Sized),
        part: &mut (impl PayloadMut<L, Element = T> + ?Sized),
        operator: impl Operator<T>,
    ) -> Result<()> {
        let (data, part) = (data.payload(), part.payload_mut());
        let parts = self.equal_parts(data.len(), part.len())?;
        typed(&operator, part.len(), |reduction| {
            self.reduce_scatter_bytes(data, part, &parts, reduction)
        })
    }

    /// As [`Self::reduce_scatter`], with `counts[r]` items in rank r's part.
    pub fn reduce_scatterv<T: Pod>(
        &self,
        data: &[T],
        counts: &[usize],
        part: &mut [T],
        operator: impl Operator<T>,
    ) -> Result<()> {
        let parts = self.counted_parts(data, counts, Some(part))?;
        for count in counts {
            operand_len(&operator, count * size_of::<T>())?;
        }
        typed(&operator, size_of_val(data), |reduction| {
            self.reduce_scatter_bytes(cast_slice(data), cast_slice_mut(part), &parts, reduction)
        })
    }

    fn reduce_scatter_bytes(
        &self,
        data: &[u8],
        part: &mut [u8],
        parts: &Parts,
        reduction: Reduction,
    ) -> Result<()> {
        self.call(Kind::ReduceScatter, parts.digest(self.size()), |all| {
            match all.tiers_for(reduction) {
                Some(tiers) => tiers.reduce_scatter(data, part, parts, reduction),
                None => all.reduce_scatter(data, part, parts, reduction),
            }
        })
    }

    /// Fills the root's `all` with every rank's `part`, by rank. No other rank's `all` is used.
    pub fn gather<K, T: Pod>(
        &self,
        root: usize,
        part: &(impl Payload<K, Element = T> + ?Sized),
        all: &mut [T],
    ) -> Result<()> {
        let (part, all) = (part.payload(), cast_slice_mut(all));
        if self.is_root(root)? {
            self.equal_parts(all.len(), part.len())?;
        }
        self.call(Kind::Gather(root), part.len(), |team| team.gather(root, part, all))
    }

    /// As [`Self::gather`], with `counts[r]` items from rank r. Only the root's `counts` is used.
    pub fn gatherv<T: Pod>(
        &self,
        root: usize,
        part: &[T],
        all: &mut [T],
        counts: &[usize],
    ) -> Result<()> {
        let parts = self.parts_at_root(root, all, counts, part)?;
        self.call(Kind::Gatherv(root), 0, |team| {
            team.gather_directly(root, cast_slice(part), cast_slice_mut(all), &parts)
        })
    }

    /// Gives each rank its `part` of the root's `all`. No other rank's `all` is used.
    pub fn scatter<K, T: Pod>(
        &self,
        root: usize,
        all: &[T],
        part: &mut (impl PayloadMut<K, Element = T> + ?Sized),
    ) -> Result<()> {
        let (all, part) = (cast_slice(all), part.payload_mut());
        if self.is_root(root)? {
            self.equal_parts(all.len(), part.len())?;
        }
        self.call(Kind::Scatter(root), part.len(), |team| team.scatter(root, all, part))
    }

    /// As [`Self::scatter`], with `counts[r]` items for rank r. Only the root's `counts` is used.
    pub fn scatterv<T: Pod>(
        &self,
        root: usize,
        all: &[T],
        counts: &[usize],
        part: &mut [T],
    ) -> Result<()> {
        let parts = self.parts_at_root(root, all, counts, part)?;
        self.call(Kind::Scatterv(root), 0, |team| {
            team.scatter_directly(root, cast_slice(all), cast_slice_mut(part), &parts)
        })
    }

    /// Fills every rank's `all` with every rank's `part`, by rank.
    ///
    /// ```
    /// # let world = nearwire::init()?;
    /// let mut loads = vec![0.0; world.size()];
    /// world.allgather(&0.75, &mut loads)?;
    /// # Ok::<(), nearwire::Error>(())
    /// ```
    pub fn allgather<K, T: Pod>(
        &self,
        part: &(impl Payload<K, Element = T> + ?Sized),
        all: &mut [T],
    ) -> Result<()> {
        let (part, all) = (part.payload(), cast_slice_mut(all));
        let parts = self.equal_parts(all.len(), part.len())?;
        self.allgather_bytes(part, all, &parts)
    }

    /// As [`Self::allgather`], with `counts[r]` items from rank r.
    pub fn allgatherv<T: Pod>(&self, part: &[T], all: &mut [T], counts: &[usize]) -> Result<()> {
        let parts = self.counted_parts(all, counts, Some(part))?;
        self.allgather_bytes(cast_slice(part), cast_slice_mut(all), &parts)
    }

    fn allgather_bytes(&self, part: &[u8], all: &mut [u8], parts: &Parts) -> Result<()> {
        self.call(Kind::Allgather, parts.digest(self.size()), |team| match team.tiers() {
            Some(tiers) => tiers.allgather(part, all, parts),
            None => {
                copy(&mut all[parts.of(self.rank())], part);
                team.allgather(all, parts)
            }
        })
    }

    /// Sends part r of `outgoing` to rank r, and fills part r of `incoming` from it. All parts are
    /// equally long.
    pub fn alltoall<T: Pod>(&self, outgoing: &[T], incoming: &mut [T]) -> Result<()> {
        let part = outgoing.len().div_ceil(self.size()) * size_of::<T>();
        self.equal_parts(size_of_val(outgoing), part)?;
        self.equal_parts(size_of_val(incoming), part)?;
        self.call(Kind::Alltoall, part, |all| {
            all.alltoall(cast_slice(outgoing), cast_slice_mut(incoming))
        })
    }

    /// As [`Self::alltoall`], with the number of items to and from each rank.
    pub fn alltoallv<T: Pod>(
        &self,
        outgoing: &[T],
        outgoing_counts: &[usize],
        incoming: &mut [T],
        incoming_counts: &[usize],
    ) -> Result<()> {
        let sent = self.counted_parts(outgoing, outgoing_counts, None)?;
        let own = &outgoing[..outgoing_counts[self.rank()]];
        let received = self.counted_parts(incoming, incoming_counts, Some(own))?;
        self.call(Kind::Alltoallv, 0, |all| {
            all.alltoall_directly(cast_slice(outgoing), &sent, cast_slice_mut(incoming), &received)
        })
    }
}

impl Group {
    fn is_root(&self, root: usize) -> Result<bool> {
        self.peer(root).map(|_| root == self.rank())
    }

    fn equal_parts(&self, all: usize, part: usize) -> Result<Parts> {
        let parts = Parts::each(part);
        check_len("the buffer with a part for each rank", all, parts.start(self.size()))?;
        Ok(parts)
    }

    fn counted_parts<T>(&self, all: &[T], counts: &[usize], own: Option<&[T]>) -> Result<Parts> {
        let (given, size) = (counts.len(), self.size());
        if given != size {
            return Err(Error::InvalidArgument(format!(
                "there are {given} counts for {size} ranks"
            )));
        }
        let parts =
            Parts::of_lengths(counts.iter().map(|count| count.saturating_mul(size_of::<T>())));
        check_len("the buffer with a part for each rank", size_of_val(all), parts.start(size))?;
        let check_own =
            |own| check_len("this rank's part", size_of_val(own), parts.of(self.rank()).len());
        own.map_or(Ok(()), check_own).map(|()| parts)
    }

    fn parts_at_root<T>(
        &self,
        root: usize,
        all: &[T],
        counts: &[usize],
        own: &[T],
    ) -> Result<Parts> {
        if self.is_root(root)? {
            self.counted_parts(all, counts, Some(own))
        } else {
            Ok(Parts::each(0))
        }
    }
}

#[inline]
fn check_len(what: &str, len: usize, needed: usize) -> Result<()> {
    #[cold]
    fn refuse(what: &str, len: usize, needed: usize) -> Error {
        Error::InvalidArgument(format!(
            "{what} has {len} bytes, but the other arguments call for {needed}"
        ))
    }
    if len == needed { Ok(()) } else { Err(refuse(what, len, needed)) }
}

/// The length of the operator's operands, of which `len` bytes must be a whole number.
#[inline]
fn operand_len<T: Pod>(operator: &impl Operator<T>, len: usize) -> Result<usize> {
    let unit = element_size::<T>()?.saturating_mul(operator.width());
    if unit == 0 || !len.is_multiple_of(unit) {
        let reason =
            format!("{len} bytes are not a whole number of the operator's {unit}-byte operands");
        return Err(Error::InvalidArgument(reason));
    }
    Ok(unit)
}

/// Runs `body` with the operator as one on bytes, of which there are `len`.
#[inline]
pub(super) fn typed<T: Pod, R>(
    operator: &impl Operator<T>,
    len: usize,
    body: impl FnOnce(Reduction) -> Result<R>,
) -> Result<R> {
    let unit = operand_len(operator, len)?;
    // An empty slice need not be aligned.
    let combine = |lower: &[u8], higher: &mut [u8]| {
        if !lower.is_empty() {
            operator.combine(cast_slice(lower), cast_slice_mut(higher));
        }
    };
    body(Reduction { combine: &combine, unit, is_commutative: operator.is_commutative() })
}
