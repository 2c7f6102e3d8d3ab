//! How a buffer is divided among ranks: one part after another, in the order of their ranks.

use std::hash::BuildHasher;
use std::ops::Range;

use rustc_hash::FxBuildHasher;

pub enum Parts {
    /// The first `longer` ranks have `unit` bytes more than `len`.
    Even { len: usize, unit: usize, longer: usize },
    /// Where each part starts, and where the last ends.
    Listed(Vec<usize>),
}

impl Parts {
    pub fn each(len: usize) -> Self {
        Self::Even { len, unit: 0, longer: 0 }
    }

    /// As evenly as whole units allow.
    pub fn dividing(total: usize, unit: usize, ranks: usize) -> Self {
        Self::Even { len: total / unit / ranks * unit, unit, longer: total / unit % ranks }
    }

    pub fn of_lengths(lengths: impl IntoIterator<Item = usize>) -> Self {
        let ends = lengths.into_iter().scan(0usize, |end, len| {
            *end = end.saturating_add(len);
            Some(*end)
        });
        Self::Listed(std::iter::once(0).chain(ends).collect())
    }

    #[inline]
    pub fn start(&self, rank: usize) -> usize {
        match self {
            Self::Even { len, unit, longer } => len.saturating_mul(rank) + unit * rank.min(*longer),
            Self::Listed(starts) => starts[rank],
        }
    }

    #[inline]
    pub fn of(&self, rank: usize) -> Range<usize> {
        self.of_all(rank..rank + 1)
    }

    #[inline]
    pub fn of_all(&self, ranks: Range<usize>) -> Range<usize> {
        self.start(ranks.start)..self.start(ranks.end)
    }

    /// Differs between two ways of dividing a buffer, all but certainly.
    pub fn digest(&self, size: usize) -> usize {
        match self {
            Self::Even { .. } => self.start(size),
            Self::Listed(starts) => FxBuildHasher.hash_one(starts) as usize,
        }
    }

    /// The parts of `count` ranks from `first` on, around a ring of `size`. The second range is what
    /// lies past the ring's end.
    #[inline]
    pub fn around(&self, first: usize, count: usize, size: usize) -> [Range<usize>; 2] {
        let end = first + count;
        [self.of_all(first..end.min(size)), self.of_all(0..end.saturating_sub(size))]
    }

    /// The part of `rank`; and the others with their ranks, from the next on around the ring.
    pub fn split<'a>(
        &self,
        buffer: &'a mut [u8],
        rank: usize,
        size: usize,
    ) -> (&'a mut [u8], impl Iterator<Item = (usize, &'a mut [u8])>) {
        let cut = |ranks: Range<usize>, mut rest: &'a mut [u8]| {
            ranks.map_while(move |rank| Some((rank, rest.split_off_mut(..self.of(rank).len())?)))
        };
        let (before, rest) = buffer.split_at_mut(self.start(rank));
        let (own, after) = rest.split_at_mut(self.of(rank).len());
        (own, cut(rank + 1..size, after).chain(cut(0..rank, before)))
    }
}
