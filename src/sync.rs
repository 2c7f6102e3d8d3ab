//! All that the lock-free modules (`ring`, `heap`, `wake`, `claims`) take from the platform.
//!
//! `loom-tests` compiles those modules unchanged against its own version of this one.

use std::sync::atomic::compiler_fence;
pub use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering, fence};

use rustix::thread::{MembarrierCommand, membarrier};

/// A capacity, and the smaller one under which a model reaches its limits in a few steps.
pub const fn capacity(shipped: usize, _modelled: usize) -> usize {
    shipped
}

/// [`std::cell::UnsafeCell`] with loom's interface, which lets a model see each access.
#[derive(Default)]
#[repr(transparent)]
pub struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    #[inline]
    pub fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        read(self.0.get())
    }

    #[inline]
    pub fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        write(self.0.get())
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
