//! Ordered queues found by key, in which an item can stand in several at once and leave in O(1).

use std::collections::hash_map::Entry;
use std::hash::Hash;

use nohash_hasher::{IntMap, IsEnabled};
use slab::Slab;

const NONE: u32 = u32::MAX;

/// An item's neighbours in one queue; or a queue's two ends.
#[derive(Clone, Copy)]
struct Pair {
    first: u32,
    last: u32,
}

struct Node<T, const LANES: usize> {
    item: T,
    order: u64,
    /// For each lane: `first` is the next item, and `last` the one before.
    neighbours: [Pair; LANES],
}

/// An item has `LANES` sets of links, and so can be in as many queues. A key keeps to one lane.
pub struct Queues<K, T, const LANES: usize> {
    nodes: Slab<Node<T, LANES>>,
    ends: IntMap<K, Pair>,
}

impl<K, T, const LANES: usize> Default for Queues<K, T, LANES> {
    fn default() -> Self {
        Self { nodes: Slab::new(), ends: IntMap::default() }
    }
}

impl<K: Hash + Eq + IsEnabled, T, const LANES: usize> Queues<K, T, LANES> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// Gives back the memory that a flood has left behind.
    pub fn shrink(&mut self) {
        const MOST_KEPT: usize = 1024;
        if self.is_empty() && self.nodes.capacity() > MOST_KEPT {
            *self = Self::default();
        }
    }

    /// Adds an item that is in no queue yet.
    #[inline]
    pub fn insert(&mut self, item: T, order: u64) -> usize {
        let neighbours = [Pair { first: NONE, last: NONE }; LANES];
        self.nodes.insert(Node { item, order, neighbours })
    }

    /// Removes an item that is in no queue any more.
    #[inline]
    pub fn remove(&mut self, index: usize) -> T {
        self.nodes.remove(index).item
    }

    /// Puts an item into a queue, behind those of lower order.
    #[inline]
    pub fn link(&mut self, index: usize, lane: usize, key: K) {
        let ends = self.ends.entry(key).or_insert(Pair { first: NONE, last: NONE });
        let (mut next, mut before) = (NONE, ends.last);
        while before != NONE && self.nodes[before as usize].order > self.nodes[index].order {
            (next, before) = (before, self.nodes[before as usize].neighbours[lane].last);
        }
        self.nodes[index].neighbours[lane] = Pair { first: next, last: before };
        Self::beside(&mut self.nodes, ends, lane, before).first = index as u32;
        Self::beside(&mut self.nodes, ends, lane, next).last = index as u32;
    }

    #[inline]
    pub fn unlink(&mut self, index: usize, lane: usize, key: K) {
        let Pair { first: next, last: before } = self.nodes[index].neighbours[lane];
        let Entry::Occupied(mut ends) = self.ends.entry(key) else { unreachable!("not linked") };
        if next == NONE && before == NONE {
            ends.remove();
            return;
        }
        Self::beside(&mut self.nodes, ends.get_mut(), lane, before).first = next;
        Self::beside(&mut self.nodes, ends.get_mut(), lane, next).last = before;
    }

    /// The links of a neighbour. The queue's ends stand in for a missing one, closing the ring.
    #[inline]
    fn beside<'a>(
        nodes: &'a mut Slab<Node<T, LANES>>,
        ends: &'a mut Pair,
        lane: usize,
        index: u32,
    ) -> &'a mut Pair {
        nodes.get_mut(index as usize).map_or(ends, |node| &mut node.neighbours[lane])
    }

    #[inline]
    pub fn first(&self, key: &K) -> Option<usize> {
        self.ends.get(key).map(|ends| ends.first as usize)
    }

    #[inline]
    pub fn get(&self, index: usize) -> &T {
        &self.nodes[index].item
    }

    pub fn get_mut(&mut self, index: usize) -> &mut T {
        &mut self.nodes[index].item
    }

    #[inline]
    pub fn order(&self, index: usize) -> u64 {
        self.nodes[index].order
    }

    /// Every item's index, by order.
    pub fn in_order(&self) -> Vec<usize> {
        let mut indices: Vec<_> = self.nodes.iter().map(|(index, _)| index).collect();
        indices.sort_unstable_by_key(|&index| self.order(index));
        indices
    }
}
