//! The collectives that combine data.
//!
//! Which operands meet, and on which side, depends only on the ranks and the length. Each result is
//! either computed once, or by several ranks from the same operands. So it has the same bits on every
//! rank, and in every run.

use std::ops::Range;

use super::parts::Parts;
use super::team::Team;
use super::tree::Tree;
use crate::Result;
use crate::sys::copy;

/// From this length on, each rank reduces only a part.
const LARGE: usize = 16 << 10;
/// As that where only a root wants the result, and so the parts must be gathered too.
const LARGE_FOR_ROOT: usize = 256 << 10;
/// What is received and combined at a time, so that it is still in the cache.
const PIECE: usize = 128 << 10;

/// Room on the stack for the few numbers that most reductions are of.
#[repr(align(64))]
struct Line([u8; 64]);

/// An operator on bytes.
#[derive(Clone, Copy)]
pub struct Reduction<'a> {
    /// As [`Operator::combine`](crate::Operator::combine).
    pub combine: &'a dyn Fn(&[u8], &mut [u8]),
    /// The length of an operand.
    pub unit: usize,
    pub is_commutative: bool,
}

impl Reduction<'_> {
    fn is_divided(&self, len: usize) -> bool {
        self.is_commutative && len >= LARGE
    }

    fn piece(&self) -> usize {
        PIECE.next_multiple_of(self.unit)
    }

    fn pieces(&self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
        let (piece, end) = (self.piece(), range.end);
        range.step_by(piece).map(move |start| start..end.min(start + piece))
    }
}

impl Team<'_> {
    /// Only the root's `result` is used.
    pub fn reduce(
        &self,
        root: usize,
        data: &[u8],
        result: &mut [u8],
        reduction: Reduction,
    ) -> Result<()> {
        let tree = Tree::new(self, root);
        if reduction.is_commutative && data.len() >= LARGE_FOR_ROOT && self.size() > 2 {
            // As in `movement`, ranks that disagree on the length must meet.
            self.strict().ascend(&tree, &mut [], &Parts::each(0))?;
            let parts = Parts::dividing(data.len(), reduction.unit, self.size());
            let mut work = self.scratch(if self.rank == root { 0 } else { data.len() })?;
            let work = if self.rank == root { result } else { &mut work };
            self.reduce_parts(Some(data), work, &parts, reduction)?;
            let (own, others) = parts.split(work, self.rank, self.size());
            return if self.rank == root {
                self.exchange([], others)
            } else {
                self.send(root, own)
            };
        }
        if let (Some(parent), 1) = (tree.parent, tree.ranks.len()) {
            return self.hand_in(parent, data);
        }
        let mut own = self.scratch(if self.rank == root { 0 } else { data.len() })?;
        let sum = if self.rank == root { result } else { &mut own };
        let mut children = tree.children().rev().map(|(child, _)| child).peekable();
        match children.next_if(|&child| child > self.rank || reduction.is_commutative) {
            Some(child) => self.receive(child, sum).map(|()| (reduction.combine)(data, sum))?,
            None => copy(sum, data),
        }
        for child in children {
            let mut theirs = self.scratch(data.len())?;
            self.receive(child, &mut theirs)?;
            if child < self.rank || reduction.is_commutative {
                (reduction.combine)(&theirs, sum);
            } else {
                (reduction.combine)(sum, &mut theirs);
                copy(sum, &theirs);
            }
        }
        tree.parent.map_or(Ok(()), |parent| self.hand_in(parent, sum))
    }

    /// With no `data`, that is in `result`.
    #[inline]
    pub fn allreduce(
        &self,
        data: Option<&[u8]>,
        result: &mut [u8],
        reduction: Reduction,
    ) -> Result<()> {
        if !reduction.is_divided(result.len()) || self.size() == 1 {
            data.inspect(|data| copy(result, data));
            return self.allreduce_whole(result, reduction);
        }
        self.strict().allreduce_whole(&mut [], reduction)?;
        let parts = Parts::dividing(result.len(), reduction.unit, self.size());
        self.reduce_parts(data, result, &parts, reduction)?;
        self.allgather(result, &parts)
    }

    /// Recursive doubling. Neighbours pair up first, until the number of ranks is a power of two.
    fn allreduce_whole(&self, data: &mut [u8], reduction: Reduction) -> Result<()> {
        let players = 1 << self.size().ilog2();
        let pairs = self.size() - players;
        if self.is_crowded() {
            return self.through_first(data, |data| {
                let mut work = self.scratch(data.len() * (self.doublings().count() + 1))?;
                let (sum, spare) = work.split_at_mut(data.len());
                self.fold(0..self.size(), pairs, data, sum, spare, reduction)?;
                copy(data, sum);
                Ok(())
            });
        }
        let is_paired = self.rank < 2 * pairs;
        if is_paired && self.rank.is_multiple_of(2) {
            return self.send(self.rank + 1, data).and_then(|()| self.receive(self.rank + 1, data));
        }
        let (mut line, mut scratch) = (Line([0; _]), None);
        let theirs = match line.0.get_mut(..data.len()) {
            Some(theirs) => theirs,
            None => scratch.insert(self.scratch(data.len())?),
        };
        if is_paired {
            self.receive(self.rank - 1, theirs)?;
            (reduction.combine)(theirs, data);
        }
        let player = if is_paired { self.rank / 2 } else { self.rank - pairs };
        for other in (0..players.ilog2()).map(|round| player ^ (1 << round)) {
            let partner = if other < pairs { 2 * other + 1 } else { other + pairs };
            self.step(Some((partner, data)), Some((partner, theirs)))?;
            if partner < self.rank {
                (reduction.combine)(theirs, data);
            } else {
                (reduction.combine)(data, theirs);
                copy(data, theirs);
            }
        }
        if is_paired { self.send(self.rank - 1, data) } else { Ok(()) }
    }

    /// At rank 0: the `sum` of these ranks' data, with the operands meeting as in recursive doubling.
    /// The first `pairs` of its players are two ranks each.
    fn fold(
        &self,
        ranks: Range<usize>,
        pairs: usize,
        own: &[u8],
        sum: &mut [u8],
        spare: &mut [u8],
        reduction: Reduction,
    ) -> Result<()> {
        match (ranks.start, ranks.len()) {
            (0, 1) => copy(sum, own),
            (rank, 1) => self.receive_in_turn(rank, sum)?,
            (first, count) => {
                let half = (count - pairs) / 2;
                let low_pairs = pairs.min(half);
                let middle = first + (half + low_pairs).max(1);
                let (lower, spare) = spare.split_at_mut(sum.len());
                let high_pairs = if count == 2 { 0 } else { pairs - low_pairs };
                self.fold(first..middle, low_pairs, own, lower, spare, reduction)?;
                self.fold(middle..ranks.end, high_pairs, own, sum, spare, reduction)?;
                (reduction.combine)(lower, sum);
            }
        }
        Ok(())
    }

    /// Leaves this rank's part of the result in its place in `work`, which starts as `data` if there
    /// is none. Needs two ranks or more, and a commutative operator.
    ///
    /// A rank keeps the parts from its own on, and in each round hands the further half of them to
    /// the rank whose own is the first of those. That takes log n rounds and sends each byte once, for
    /// any n (J. L. Träff's circulant reduce-scatter).
    fn reduce_parts(
        &self,
        mut data: Option<&[u8]>,
        work: &mut [u8],
        parts: &Parts,
        reduction: Reduction,
    ) -> Result<()> {
        let mut scratch = self.scratch(reduction.piece().min(work.len()))?;
        // There is always one, so that ranks that disagree on the lengths meet.
        let pieces = |first, count| {
            let ranges = parts.around(first, count, self.size());
            let none = ranges.iter().all(Range::is_empty).then_some(0..0);
            ranges.into_iter().flat_map(|range| reduction.pieces(range)).chain(none)
        };
        let mut held = self.size();
        while held > 1 {
            let (kept, given) = (held.div_ceil(2), held / 2);
            let (to, from) = (self.ahead(kept), self.behind(kept));
            let (mut sends, mut receives) = (pieces(to, given), pieces(self.rank, given));
            loop {
                let (send, receive) = (sends.next(), receives.next());
                if send.is_none() && receive.is_none() {
                    break;
                }
                let (is_sending, is_receiving) = (send.is_some(), receive.is_some());
                let [send, receive] = [send, receive].map(Option::unwrap_or_default);
                let [sent, sum] = work
                    .get_disjoint_mut([send.clone(), receive.clone()])
                    .expect("parts do not overlap");
                let outgoing = is_sending.then_some((to, data.map_or(&*sent, |data| &data[send])));
                let theirs = &mut scratch[..sum.len()];
                // Operands may change places, so the first round needs no copy of `data`.
                let incoming = if data.is_some() { &mut *sum } else { &mut *theirs };
                self.strict().step(outgoing, is_receiving.then_some((from, incoming)))?;
                (reduction.combine)(data.map_or(theirs, |data| &data[receive]), sum);
            }
            if let Some(data) = data.take().filter(|_| kept > given) {
                let untouched = parts.of(self.ahead(given));
                copy(&mut work[untouched.clone()], &data[untouched]);
            }
            held = kept;
        }
        Ok(())
    }

    pub fn reduce_scatter(
        &self,
        data: &[u8],
        part: &mut [u8],
        parts: &Parts,
        reduction: Reduction,
    ) -> Result<()> {
        let mut work = self.scratch(data.len())?;
        if !reduction.is_commutative || self.size() == 1 {
            self.reduce(0, data, &mut work, reduction)?;
            return self.scatter_directly(0, &work, part, parts);
        }
        self.reduce_parts(Some(data), &mut work, parts, reduction)?;
        copy(part, &work[parts.of(self.rank)]);
        Ok(())
    }

    pub fn scan(&self, data: &mut [u8], reduction: Reduction) -> Result<()> {
        // A piece takes one step for each rank, but all of them work at once on different pieces.
        let piece = (PIECE / 4).next_multiple_of(reduction.unit);
        let is_pipelined = data.len() / piece * self.doublings().count() > self.size();
        let mut theirs = self.scratch(if is_pipelined { piece } else { data.len() })?;
        let after = |distance| Some(self.rank + distance).filter(|&rank| rank < self.size());
        if is_pipelined {
            return data.chunks_mut(piece).try_for_each(|data| {
                if let Some(previous) = self.rank.checked_sub(1) {
                    self.strict().receive(previous, &mut theirs[..data.len()])?;
                    (reduction.combine)(&theirs[..data.len()], data);
                }
                after(1).map_or(Ok(()), |next| self.strict().send(next, data))
            });
        }
        for distance in self.doublings() {
            let before = self.rank.checked_sub(distance);
            self.step(
                after(distance).map(|to| (to, &*data)),
                before.map(|from| (from, &mut *theirs)),
            )?;
            before.inspect(|_| (reduction.combine)(&theirs, data));
        }
        Ok(())
    }

    /// Moves each rank's data to the next, and scans that.
    pub fn exclusive_scan(
        &self,
        data: &[u8],
        result: &mut [u8],
        reduction: Reduction,
    ) -> Result<()> {
        let (previous, next) = (self.rank.checked_sub(1), self.rank + 1);
        let send = (next < self.size()).then_some((next, data));
        self.step(send, previous.map(|from| (from, &mut *result)))?;
        previous.map_or(Ok(()), |rank| {
            Team { peers: &self.peers[1..], rank, ..*self }.scan(result, reduction)
        })
    }
}
