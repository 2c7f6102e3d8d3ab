//! Pairs messages with receives: each takes the oldest of the other kind that fits.
//!
//! A pattern has one of four shapes: exact, any source, any tag, or both. A receive is queued under
//! its pattern, and a message under each pattern that it fits, so both searches are a few look-ups
//! however long the queues. Shapes that the program never uses cost nothing.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash, Hasher};

use rustc_hash::FxBuildHasher;
use slotmap::SecondaryMap;

use super::RequestId;
use super::queues::Queues;
use crate::transport::Label;
use crate::{ANY_TAG, Status, Tag};

pub const ANY_SOURCE: usize = u32::MAX as usize;
const SHAPES: usize = 4;
/// Enough for the 26 neighbours of a three-dimensional halo.
const LONGEST_SEARCH: usize = 32;

/// A message's context, source and tag; or a receive's, where the last two may be wildcards.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Envelope {
    pub context: u32,
    source: u32,
    pub tag: Tag,
}

/// Eight tags in a row get places in a row, so that a long queue of them seldom misses the cache.
impl Hash for Envelope {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        let origin = self.source ^ self.context.rotate_left(20);
        let row = FxBuildHasher.hash_one(u64::from(origin) << 32 | u64::from(self.tag / 8));
        // The table takes the place from the low bits, and tells neighbours apart by the top ones.
        state.write_u64(row.wrapping_add(u64::from(self.tag % 8) * (1 | 1 << 57)));
    }
}

impl nohash_hasher::IsEnabled for Envelope {}

impl Envelope {
    #[inline]
    pub fn new(source: usize, label: Label) -> Self {
        Self { context: label.context, source: source as u32, tag: label.tag }
    }

    #[inline]
    pub fn source(self) -> usize {
        self.source as usize
    }

    #[inline]
    pub fn label(self) -> Label {
        Label { context: self.context, tag: self.tag }
    }

    #[inline]
    pub fn status(self, len: usize) -> Status {
        self.label().status(self.source(), len)
    }

    /// Whether this pattern takes a message that is known to come from a source it allows.
    #[inline]
    pub fn admits(self, label: Label) -> bool {
        self.context == label.context && (self.tag == label.tag || self.tag == ANY_TAG)
    }

    #[inline]
    fn shape(self) -> usize {
        usize::from(self.source() == ANY_SOURCE) | usize::from(self.tag == ANY_TAG) << 1
    }

    /// The pattern of the given shape that this message fits.
    #[inline]
    fn widened(self, shape: usize) -> Self {
        let source = if shape & 1 == 0 { self.source } else { ANY_SOURCE as u32 };
        Self { source, tag: if shape & 2 == 0 { self.tag } else { ANY_TAG }, ..self }
    }
}

/// Receives that wait for a message.
///
/// Most are matched in about the order that they were posted, so they start in a plain list. They
/// move to the index, each at most once, when a search would go far down it.
#[derive(Default)]
pub struct Posted {
    /// All are younger than those in the index.
    recent: VecDeque<Entry>,
    index: Queues<Envelope, (Envelope, RequestId), 1>,
    /// Where each of those is in the index.
    indices: SecondaryMap<RequestId, usize>,
    by_shape: [usize; SHAPES],
    newest: u64,
}

#[derive(Clone, Copy)]
struct Entry {
    pattern: Envelope,
    order: u64,
    receive: RequestId,
}

enum Position {
    Recent(usize),
    Indexed(usize),
}

impl Posted {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.index.is_empty()
    }

    #[inline(always)]
    pub fn insert(&mut self, pattern: Envelope, order: u64, receive: RequestId) {
        self.recent.push_back(Entry { pattern, order, receive });
        if order < self.newest {
            self.index_all();
        }
        self.newest = self.newest.max(order);
    }

    #[cold]
    fn index_all(&mut self) {
        for Entry { pattern, order, receive } in self.recent.drain(..) {
            let index = self.index.insert((pattern, receive), order);
            self.index.link(index, 0, pattern);
            self.indices.insert(receive, index);
            self.by_shape[pattern.shape()] += 1;
        }
    }

    pub fn remove(&mut self, receive: RequestId) {
        if self.recent.pop_back_if(|entry| entry.receive == receive).is_none() {
            self.index_all();
            self.remove_at(Position::Indexed(self.indices[receive]));
        }
    }

    #[inline]
    fn remove_at(&mut self, position: Position) -> Option<RequestId> {
        let index = match position {
            Position::Recent(place) => return self.recent.remove(place).map(|entry| entry.receive),
            Position::Indexed(index) => index,
        };
        let (pattern, receive) = *self.index.get(index);
        self.indices.remove(receive);
        self.index.unlink(index, 0, pattern);
        self.index.remove(index);
        self.by_shape[pattern.shape()] -= 1;
        Some(receive)
    }

    /// Removes the oldest receive that takes this message.
    #[inline]
    pub fn take(&mut self, message: Envelope) -> Option<RequestId> {
        let position = self.find(message)?;
        self.remove_at(position)
    }

    pub fn wants(&mut self, message: Envelope) -> bool {
        self.find(message).is_some()
    }

    /// The oldest receive that takes this message, and its place, if that is quickly found.
    #[inline(always)]
    pub fn find_recent(&self, message: Envelope) -> Option<(usize, RequestId)> {
        if !self.index.is_empty() {
            return None;
        }
        let place = self.search_recent(message)?;
        Some((place, self.recent[place].receive))
    }

    #[inline(always)]
    pub fn remove_recent(&mut self, place: usize) {
        if place == 0 {
            self.recent.pop_front()
        } else {
            self.recent.remove(place)
        };
    }

    #[inline(always)]
    fn search_recent(&self, message: Envelope) -> Option<usize> {
        let takes = |&Entry { pattern, .. }: &Entry| {
            pattern.admits(message.label())
                && (pattern.source == message.source || pattern.source() == ANY_SOURCE)
        };
        if takes(self.recent.front()?) {
            return Some(0);
        }
        self.recent.iter().take(LONGEST_SEARCH).position(takes)
    }

    #[inline]
    fn find(&mut self, message: Envelope) -> Option<Position> {
        let recent = self.search_recent(message);
        if recent.is_none() && self.recent.len() > LONGEST_SEARCH {
            self.index_all();
        }
        (0..SHAPES)
            .filter(|&shape| self.by_shape[shape] > 0)
            .filter_map(|shape| self.index.first(&message.widened(shape)))
            .min_by_key(|&index| self.index.order(index))
            .map(Position::Indexed)
            .or(recent.map(Position::Recent))
    }
}

/// Messages that wait for a receive.
pub struct Unmatched<M> {
    queues: Queues<Envelope, (Envelope, M), SHAPES>,
    /// The shapes that a receive has searched by.
    indexed: [bool; SHAPES],
}

impl<M> Default for Unmatched<M> {
    fn default() -> Self {
        Self { queues: Queues::default(), indexed: [false; SHAPES] }
    }
}

impl<M> Unmatched<M> {
    pub fn insert(&mut self, envelope: Envelope, order: u64, message: M) -> usize {
        let index = self.queues.insert((envelope, message), order);
        for shape in (0..SHAPES).filter(|&shape| self.indexed[shape]) {
            self.queues.link(index, shape, envelope.widened(shape));
        }
        index
    }

    pub fn remove(&mut self, index: usize) -> M {
        let envelope = self.queues.get(index).0;
        for shape in (0..SHAPES).filter(|&shape| self.indexed[shape]) {
            self.queues.unlink(index, shape, envelope.widened(shape));
        }
        self.queues.remove(index).1
    }

    /// The oldest message that fits the pattern.
    #[inline(always)]
    pub fn find(&mut self, pattern: Envelope) -> Option<usize> {
        if self.queues.is_empty() { None } else { self.search(pattern) }
    }

    fn search(&mut self, pattern: Envelope) -> Option<usize> {
        let shape = pattern.shape();
        if !std::mem::replace(&mut self.indexed[shape], true) {
            for index in self.queues.in_order() {
                self.queues.link(index, shape, self.queues.get(index).0.widened(shape));
            }
        }
        self.queues.first(&pattern)
    }

    pub fn get(&self, index: usize) -> (Envelope, &M) {
        let (envelope, message) = self.queues.get(index);
        (*envelope, message)
    }

    pub fn shrink(&mut self) {
        self.queues.shrink();
    }

    pub fn get_mut(&mut self, index: usize) -> &mut M {
        &mut self.queues.get_mut(index).1
    }

    pub fn all_from(&self, source: usize) -> Vec<usize> {
        let mut indices = self.queues.in_order();
        indices.retain(|&index| self.queues.get(index).0.source() == source);
        indices
    }
}
