//! Lets the lock-free parts lie in shared memory. It is apart from them because loom has no mappings.

use crate::sys::mapping::Overlay;

// SAFETY: atomic integers, and cells of integers.
unsafe impl Overlay for crate::ring::Ring {}
// SAFETY: atomic integers.
unsafe impl Overlay for crate::wake::Bell {}
// SAFETY: an atomic integer.
unsafe impl Overlay for crate::claims::Claims {}
