//! Private memory for a message that has no buffer yet.

use std::io::ErrorKind;
use std::ops::{Deref, DerefMut};

use crate::Result;
use crate::sys::During;

/// The alignment of every buffer that nearwire hands out.
pub const ALIGNMENT: usize = 64;

/// Up to this size glibc's `malloc` has a cache for each thread, which its `calloc` passes by.
const LARGEST_CACHED: usize = 1024;

fn filled(len: usize) -> Result<Box<[u8]>, ()> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len).map_err(drop)?;
    bytes.resize(len, 0);
    Ok(bytes.into())
}

pub struct Bytes {
    storage: Box<[u8]>,
}

impl Bytes {
    /// An error rather than an abort if there is no memory.
    pub fn zeroed(len: usize) -> Result<Self> {
        // Padding by hand keeps `calloc`, which does not touch the pages of a large buffer.
        let padded = len.saturating_add(ALIGNMENT);
        let storage = if padded > LARGEST_CACHED {
            bytemuck::try_zeroed_slice_box(padded)
        } else {
            filled(padded)
        };
        let storage = storage.map_err(|()| ErrorKind::OutOfMemory).during("buffer a message")?;
        Ok(Self { storage })
    }

    pub fn copy_of(source: &[u8]) -> Result<Self> {
        let mut bytes = Self::zeroed(source.len())?;
        bytes.copy_from_slice(source);
        Ok(bytes)
    }

    fn range(&self) -> std::ops::Range<usize> {
        let start = self.storage.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        start..start + self.storage.len() - ALIGNMENT
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.storage[self.range()]
    }
}

impl DerefMut for Bytes {
    fn deref_mut(&mut self) -> &mut [u8] {
        let range = self.range();
        &mut self.storage[range]
    }
}
