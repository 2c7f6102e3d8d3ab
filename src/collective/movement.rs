//! The collectives that only move data.
//!
//! Where the length picks the algorithm, both start with the same pairs of ranks, and one is strict.
//! Ranks that disagree on the length then get an error, rather than wait for each other.

use std::ops::Range;

use super::parts::Parts;
use super::team::Team;
use super::tree::Tree;
use crate::Result;
use crate::sys::copy;

/// From this length on, a broadcast is scattered and then gathered by all.
const LARGE_BROADCAST: usize = 256 << 10;
/// From this length on, a rank's part is not worth passing through other ranks.
const LARGE_PART: usize = 2 << 10;
/// As that for an all-to-all, where each part passes through more of them.
const LARGE_ALLTOALL_PART: usize = 256;
/// Up to this length of all parts together, none is worth a request.
const SHORT: usize = 2 << 10;
/// Up to this many ranks, passing parts on saves too few messages.
const FEW_RANKS: usize = 8;

impl Team<'_> {
    /// After round k, a rank has heard from the 2^k before it, directly or not.
    #[inline]
    pub fn barrier(&self) -> Result<()> {
        if self.is_crowded() {
            return self.through_first(&mut [], |_| {
                self.others().try_for_each(|rank| self.receive_in_turn(rank, &mut []))
            });
        }
        self.doublings().try_for_each(|distance| {
            self.step(Some((self.ahead(distance), &[])), Some((self.behind(distance), &mut [])))
        })
    }

    /// Two rounds for any number of ranks: all send their `data` to rank 0, whose `collect` takes
    /// that, and all get back what it leaves in its own.
    #[inline(never)]
    pub fn through_first(
        &self,
        data: &mut [u8],
        collect: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<()> {
        if self.rank > 0 {
            return self.send(0, data).and_then(|()| self.receive(0, data));
        }
        collect(data)?;
        self.exchange(self.others().map(|rank| (rank, &*data)), [])
    }

    #[inline]
    pub fn broadcast(&self, root: usize, data: &mut [u8]) -> Result<()> {
        let tree = Tree::new(self, root);
        if data.len() < LARGE_BROADCAST || self.size() <= 2 || self.is_crowded() {
            tree.parent.map_or(Ok(()), |parent| self.receive(parent, data))?;
            return tree.children().try_for_each(|(child, _)| self.send(child, data));
        }
        let parts = Parts::dividing(data.len(), 1, self.size());
        self.strict().descend(&tree, &mut data[parts.of_all(tree.ranks.clone())], &parts)?;
        // The root has every part, and its buffer is not written to.
        self.circulate(data, &parts, Some(root))
    }

    /// Fills `subtree` from the parent, and passes on each child's share.
    fn descend(&self, tree: &Tree, subtree: &mut [u8], parts: &Parts) -> Result<()> {
        tree.parent.map_or(Ok(()), |parent| self.receive(parent, subtree))?;
        let mut children = tree.children();
        children
            .try_for_each(|(child, ranks)| self.send(child, &subtree[within(tree, parts, ranks)]))
    }

    /// The reverse of [`Self::descend`].
    pub fn ascend(&self, tree: &Tree, subtree: &mut [u8], parts: &Parts) -> Result<()> {
        for (child, ranks) in tree.children().rev() {
            self.receive(child, &mut subtree[within(tree, parts, ranks)])?;
        }
        tree.parent.map_or(Ok(()), |parent| self.send(parent, subtree))
    }

    #[inline]
    pub fn gather(&self, root: usize, part: &[u8], all: &mut [u8]) -> Result<()> {
        let parts = Parts::each(part.len());
        if self.size() <= FEW_RANKS {
            return self.gather_directly(root, part, all, &parts);
        }
        let tree = Tree::new(self, root);
        if part.len() >= LARGE_PART {
            self.strict().ascend(&tree, &mut [], &Parts::each(0))?;
            return self.gather_directly(root, part, all, &parts);
        }
        let mut scratch =
            self.scratch(if self.rank == root { 0 } else { parts.start(tree.ranks.len()) })?;
        let subtree = if self.rank == root { all } else { &mut scratch };
        subtree[within(&tree, &parts, self.rank..self.rank + 1)].copy_from_slice(part);
        self.ascend(&tree, subtree, &parts)
    }

    /// Only the root's `all` and `parts` are used.
    #[inline]
    pub fn gather_directly(
        &self,
        root: usize,
        part: &[u8],
        all: &mut [u8],
        parts: &Parts,
    ) -> Result<()> {
        if self.rank != root {
            return self.hand_in(root, part);
        }
        copy(&mut all[parts.of(root)], part);
        if all.len() <= SHORT {
            return self
                .others()
                .try_for_each(|rank| self.receive_in_turn(rank, &mut all[parts.of(rank)]));
        }
        self.exchange([], parts.split(all, root, self.size()).1)
    }

    #[inline]
    pub fn scatter(&self, root: usize, all: &[u8], part: &mut [u8]) -> Result<()> {
        let parts = Parts::each(part.len());
        if self.size() <= FEW_RANKS {
            return self.scatter_directly(root, all, part, &parts);
        }
        let tree = Tree::new(self, root);
        if part.len() >= LARGE_PART {
            self.strict().descend(&tree, &mut [], &Parts::each(0))?;
            return self.scatter_directly(root, all, part, &parts);
        }
        let mut subtree = self.scratch(parts.start(tree.ranks.len()))?;
        if self.rank == root {
            subtree.copy_from_slice(all);
        }
        self.descend(&tree, &mut subtree, &parts)?;
        part.copy_from_slice(&subtree[within(&tree, &parts, self.rank..self.rank + 1)]);
        Ok(())
    }

    /// Only the root's `all` and `parts` are used.
    #[inline]
    pub fn scatter_directly(
        &self,
        root: usize,
        all: &[u8],
        part: &mut [u8],
        parts: &Parts,
    ) -> Result<()> {
        if self.rank != root {
            return self.receive(root, part);
        }
        let sends = self.others().map(|rank| (rank, &all[parts.of(rank)]));
        match all.len() {
            // One that has died must not cost the rest their parts.
            ..=SHORT => sends.map(|(rank, part)| self.send(rank, part)).fold(Ok(()), Result::and),
            _ => self.exchange(sends, []),
        }?;
        copy(part, &all[parts.of(root)]);
        Ok(())
    }

    /// Starts with this rank's part in its place. After round k, a rank has the parts of the 2^k from
    /// itself on. So there are log n rounds, and yet each byte comes only once, for any n.
    pub fn allgather(&self, all: &mut [u8], parts: &Parts) -> Result<()> {
        self.circulate(all, parts, None)
    }

    /// As [`Self::allgather`], where the `sated` rank receives nothing.
    fn circulate(&self, all: &mut [u8], parts: &Parts, sated: Option<usize>) -> Result<()> {
        for distance in self.doublings() {
            let count = distance.min(self.size() - distance);
            let (to, from) = (self.behind(distance), self.ahead(distance));
            let ([a, b], [c, d]) = (
                parts.around(self.rank, count, self.size()),
                parts.around(from, count, self.size()),
            );
            let [a, b, c, d] = all.get_disjoint_mut([a, b, c, d]).expect("parts do not overlap");
            let (sends, receives) = (Some(to) != sated, Some(self.rank) != sated);
            self.step(sends.then_some((to, a)), receives.then_some((from, c)))?;
            let wraps = |first| first + count > self.size();
            let (sends, receives) = (sends && wraps(self.rank), receives && wraps(from));
            self.step(sends.then_some((to, b)), receives.then_some((from, d)))?;
        }
        Ok(())
    }

    pub fn alltoall(&self, outgoing: &[u8], incoming: &mut [u8]) -> Result<()> {
        let (size, len) = (self.size(), outgoing.len() / self.size());
        let parts = Parts::each(len);
        if size <= FEW_RANKS || !(1..LARGE_ALLTOALL_PART).contains(&len) {
            return self.alltoall_directly(outgoing, &parts, incoming, &parts);
        }
        // Bruck's: the part in slot i has to go i ranks back, and does so by the bits of i.
        let (mut slots, mut packets) = (self.scratch(size * len)?, self.scratch(size * len)?);
        for (distance, slot) in slots.chunks_mut(len).enumerate() {
            slot.copy_from_slice(&outgoing[parts.of(self.behind(distance))]);
        }
        for distance in self.doublings() {
            let moving = (0..size).filter(|slot| slot & distance != 0).map(|slot| parts.of(slot));
            let half = moving.clone().count() * len;
            let (sent, received) = packets[..2 * half].split_at_mut(half);
            let pairs = sent.chunks_mut(len).zip(moving.clone());
            pairs.for_each(|(packet, slot)| packet.copy_from_slice(&slots[slot]));
            self.strict().step(
                Some((self.behind(distance), sent)),
                Some((self.ahead(distance), received)),
            )?;
            received
                .chunks(len)
                .zip(moving)
                .for_each(|(packet, slot)| slots[slot].copy_from_slice(packet));
        }
        for (distance, slot) in slots.chunks(len).enumerate() {
            incoming[parts.of(self.ahead(distance))].copy_from_slice(slot);
        }
        Ok(())
    }

    pub fn alltoall_directly(
        &self,
        outgoing: &[u8],
        outgoing_parts: &Parts,
        incoming: &mut [u8],
        incoming_parts: &Parts,
    ) -> Result<()> {
        let (own, receives) = incoming_parts.split(incoming, self.rank, self.size());
        copy(own, &outgoing[outgoing_parts.of(self.rank)]);
        let others = (1..self.size()).map(|distance| self.behind(distance));
        self.exchange(others.map(|rank| (rank, &outgoing[outgoing_parts.of(rank)])), receives)
    }
}

/// Where the parts of these ranks lie in a buffer that starts with the subtree's first.
fn within(tree: &Tree, parts: &Parts, ranks: Range<usize>) -> Range<usize> {
    let (range, base) = (parts.of_all(ranks), parts.start(tree.ranks.start));
    range.start - base..range.end - base
}
