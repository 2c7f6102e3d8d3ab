//! Loom's stand-in for `src/sync.rs`.

use std::ops::Range;

pub use loom::cell::UnsafeCell;
pub use loom::sync::atomic::{AtomicU8, AtomicU16, AtomicU64, Ordering, fence};

pub const fn capacity(_shipped: usize, modelled: usize) -> usize {
    modelled
}

/// The words lie in a row, as the ring needs. Loom's cells beside them take note of each access.
pub struct WordCells<const N: usize> {
    words: std::cell::UnsafeCell<[u64; N]>,
    accesses: [UnsafeCell<()>; N],
}

impl<const N: usize> Default for WordCells<N> {
    fn default() -> Self {
        Self { words: [0; N].into(), accesses: std::array::from_fn(|_| UnsafeCell::new(())) }
    }
}

impl<const N: usize> WordCells<N> {
    pub fn to_read(&self, words: Range<usize>) -> *const u64 {
        self.accesses[words.clone()].iter().for_each(|word| word.with(drop));
        self.words.get().cast::<u64>().wrapping_add(words.start)
    }

    pub fn to_write(&self, words: Range<usize>) -> *mut u64 {
        self.accesses[words.clone()].iter().for_each(|word| word.with_mut(drop));
        self.words.get().cast::<u64>().wrapping_add(words.start)
    }
}

/// That `membarrier` turns the light fence into a full one is assumed here, not checked.
pub fn light_fence() {
    fence(Ordering::SeqCst);
}

pub fn heavy_fence() -> bool {
    fence(Ordering::SeqCst);
    true
}
