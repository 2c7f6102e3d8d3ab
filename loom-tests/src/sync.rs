//! Loom's stand-in for `src/sync.rs`.

pub use loom::cell::UnsafeCell;
pub use loom::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering, fence};

pub const fn capacity(_shipped: usize, modelled: usize) -> usize {
    modelled
}

/// That `membarrier` turns the light fence into a full one is assumed here, not checked.
pub fn light_fence() {
    fence(Ordering::SeqCst);
}

pub fn heavy_fence() -> bool {
    fence(Ordering::SeqCst);
    true
}
