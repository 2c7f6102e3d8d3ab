//! Working memory that is kept from call to call, since fresh pages cost more than the transfer.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

use crate::Result;
use crate::bytes::Bytes;

const LARGEST_KEPT: usize = 16 << 20;

/// Holds as many buffers as a call has ever used at once, which is at most four.
#[derive(Default)]
pub struct Pool(RefCell<Vec<Bytes>>);

impl Pool {
    /// `len` bytes with arbitrary contents.
    #[inline]
    pub fn take(&self, len: usize) -> Result<Scratch<'_>> {
        let kept = self.0.borrow_mut().pop().filter(|bytes| bytes.len() >= len);
        Ok(Scratch { pool: self, bytes: Some(kept.map_or_else(|| Bytes::zeroed(len), Ok)?), len })
    }
}

pub struct Scratch<'a> {
    pool: &'a Pool,
    /// `None` only while it is dropped.
    bytes: Option<Bytes>,
    len: usize,
}

impl Deref for Scratch<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.bytes.as_ref().map_or(&[], |bytes| &bytes[..self.len])
    }
}

impl DerefMut for Scratch<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        self.bytes.as_mut().map_or(&mut [], |bytes| &mut bytes[..self.len])
    }
}

impl Drop for Scratch<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(bytes) = self.bytes.take_if(|_| self.len <= LARGEST_KEPT) {
            self.pool.0.borrow_mut().push(bytes);
        }
    }
}
