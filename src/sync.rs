//! All that the lock-free modules (`ring`, `reply`, `heap`, `wake`, `claims`) take from the platform.
//!
//! `loom-tests` compiles those modules unchanged against its own version of this one.

use std::cell::UnsafeCell;
use std::ops::Range;
use std::sync::atomic::compiler_fence;
pub use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU64, Ordering, fence};

use rustix::thread::{MembarrierCommand, membarrier};

/// A capacity, and the smaller one under which a model reaches its limits in a few steps.
pub const fn capacity(shipped: usize, _modelled: usize) -> usize {
    shipped
}

/// Words that two ends take turns with. Each access names its range, so that a model can see it.
#[repr(transparent)]
pub struct WordCells<const N: usize>(UnsafeCell<[u64; N]>);

impl<const N: usize> Default for WordCells<N> {
    fn default() -> Self {
        Self([0; N].into())
    }
}

impl<const N: usize> WordCells<N> {
    #[inline(always)]
    pub fn to_read(&self, words: Range<usize>) -> *const u64 {
        self.to_write(words)
    }

    #[inline(always)]
    pub fn to_write(&self, words: Range<usize>) -> *mut u64 {
        self.0.get().cast::<u64>().wrapping_add(words.start)
    }
}

/// Makes this process a target of [`heavy_fence`], and says whether it can issue one too.
pub fn enable_asymmetric_fences() -> bool {
    // An unregistered process is skipped without any error, so both halves must be known to work.
    membarrier(MembarrierCommand::RegisterGlobalExpedited).is_ok()
}

/// Costs nothing, and acts as `fence(SeqCst)` against a [`heavy_fence`].
#[inline]
pub fn light_fence() {
    compiler_fence(Ordering::SeqCst);
}

/// Runs a full fence on every core that is running a registered process. False if refused.
pub fn heavy_fence() -> bool {
    membarrier(MembarrierCommand::GlobalExpedited).is_ok()
}
