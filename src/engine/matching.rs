//! Pairs messages with receives: each takes the oldest of the other kind that fits.
//!
//! A pattern has one of four shapes: exact, any source, any tag, or both. A receive is queued under
//! its pattern, and a message under each pattern that it fits, so both searches are a few look-ups
//! however long the queues. Shapes that the program never uses cost nothing.

use std::hash::{Hash, Hasher};

use super::queues::Queues;
use crate::transport::Label;
use crate::{ANY_TAG, Tag};

pub const ANY_SOURCE: usize = u32::MAX as usize;
const SHAPES: usize = 4;

/// A message's context, source and tag; or a receive's, where the last two may be wildcards.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Envelope {
    pub context: u32,
    source: u32,
    pub tag: Tag,
}

impl Hash for Envelope {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        let origin = self.source ^ self.context.rotate_left(20);
        state.write_u64(u64::from(origin) << 32 | u64::from(self.tag));
    }
}

impl Envelope {
    #[inline]
    pub fn new(source: usize, label: Label) -> Self {
        Self { context: label.context, source: source as u32, tag: label.tag }
    }

    #[inline]
    pub fn source(self) -> usize {
        self.source as usize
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
pub struct Posted<R> {
    queues: Queues<Envelope, (Envelope, R), 1>,
    by_shape: [usize; SHAPES],
}

impl<R> Default for Posted<R> {
    fn default() -> Self {
        Self { queues: Queues::default(), by_shape: [0; SHAPES] }
    }
}

impl<R: Copy> Posted<R> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    #[inline]
    pub fn insert(&mut self, pattern: Envelope, order: u64, receive: R) -> usize {
        let index = self.queues.insert((pattern, receive), order);
        self.queues.link(index, 0, pattern);
        self.by_shape[pattern.shape()] += 1;
        index
    }

    #[inline]
    pub fn remove(&mut self, index: usize) -> R {
        let (pattern, receive) = *self.queues.get(index);
        self.queues.unlink(index, 0, pattern);
        self.queues.remove(index);
        self.by_shape[pattern.shape()] -= 1;
        receive
    }

    /// Removes the oldest receive that takes this message.
    #[inline]
    pub fn take(&mut self, message: Envelope) -> Option<R> {
        self.find(message).map(|index| self.remove(index))
    }

    pub fn wants(&self, message: Envelope) -> bool {
        self.find(message).is_some()
    }

    #[inline]
    fn find(&self, message: Envelope) -> Option<usize> {
        (0..SHAPES)
            .filter(|&shape| self.by_shape[shape] > 0)
            .filter_map(|shape| self.queues.first(&message.widened(shape)))
            .min_by_key(|&index| self.queues.order(index))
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
    #[inline]
    pub fn find(&mut self, pattern: Envelope) -> Option<usize> {
        if self.queues.is_empty() {
            return None;
        }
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

    pub fn get_mut(&mut self, index: usize) -> &mut M {
        &mut self.queues.get_mut(index).1
    }

    pub fn all_from(&self, source: usize) -> Vec<usize> {
        let mut indices = self.queues.in_order();
        indices.retain(|&index| self.queues.get(index).0.source() == source);
        indices
    }
}
