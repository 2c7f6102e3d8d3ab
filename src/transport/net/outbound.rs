//! What is left of a frame that its carrier did not take whole.
//!
//! No new frame starts until that has gone, so this never holds more than one, and a replay.

use std::io::{ErrorKind, IoSlice};
use std::ops::Range;

use crate::Result;
use crate::sys::During;
use crate::transport::Block;

/// A shorter payload is joined to its header, since one part is cheaper to write than two.
const SMALLEST_VECTORED: usize = 2 << 10;
const MOST_KEPT: usize = 512 << 10;

/// Each call that takes a `write` gives that bytes, as to a socket that never waits.
#[derive(Default)]
pub struct Outbound {
    spill: Vec<u8>,
    /// How much of `spill` has gone.
    start: usize,
    /// A loan, and the part of it that follows `spill`.
    block: Option<(Block, Range<usize>)>,
    /// The length of the stream, counting what is still here.
    pub total: u64,
    /// Set while what is here waits to share a write with the next frame.
    pub is_corked: bool,
}

impl Outbound {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.spill.is_empty() && self.block.as_ref().is_none_or(|(_, rest)| rest.is_empty())
    }

    /// Commits to a frame, unless there would be no memory for the rest of it.
    #[inline]
    pub fn push(
        &mut self,
        header: &[u8],
        payload: &[u8],
        mut write: impl FnMut(&[IoSlice]) -> usize,
    ) -> Result<()> {
        let len = header.len() + payload.len();
        self.spill
            .try_reserve(len)
            .map_err(|_| ErrorKind::OutOfMemory)
            .during("buffer a message")?;
        self.total += len as u64;
        self.is_corked = false;
        let spill = &self.spill[self.start..];
        let is_vectored = payload.len() >= SMALLEST_VECTORED && self.block.is_none();
        let sent = if is_vectored { write(&[spill, header, payload].map(IoSlice::new)) } else { 0 };
        let from_spill = sent.min(spill.len());
        self.advance(from_spill);
        let sent = sent - from_spill;
        self.spill.extend_from_slice(&header[sent.min(header.len())..]);
        self.spill.extend_from_slice(&payload[sent.saturating_sub(header.len())..]);
        Ok(())
    }

    pub fn push_block(&mut self, header: &[u8], block: Block, len: usize) {
        self.total += (header.len() + len) as u64;
        self.is_corked = false;
        self.spill.extend_from_slice(header);
        self.block = Some((block, 0..len));
    }

    /// Puts bytes that were written, but may not have arrived, ahead of the rest.
    pub fn replay(&mut self, bytes: Vec<u8>) {
        self.spill.splice(..std::mem::take(&mut self.start), bytes);
    }

    /// Writes once. True if that took anything.
    #[inline]
    pub fn flush(&mut self, write: impl FnOnce(&[IoSlice]) -> usize) -> bool {
        let spill = &self.spill[self.start..];
        let sent = match &self.block {
            _ if self.is_empty() || self.is_corked => 0,
            None => write(&[IoSlice::new(spill)]),
            Some((block, rest)) => write(&[spill, &block.bytes()[rest.clone()]].map(IoSlice::new)),
        };
        let from_block = sent.saturating_sub(spill.len());
        self.block.iter_mut().for_each(|(_, rest)| rest.start += from_block);
        self.advance(sent - from_block);
        sent > 0
    }

    #[inline]
    fn advance(&mut self, sent: usize) {
        self.start += sent;
        if self.start == self.spill.len() {
            self.spill.clear();
            // Room that has only been reserved takes no memory, and `push` counts on it.
            if std::mem::take(&mut self.start) > MOST_KEPT {
                self.spill.shrink_to(MOST_KEPT);
            }
        }
    }

    /// The loan, once it has gone, or if `even_unsent`.
    #[inline]
    pub fn take_block(&mut self, even_unsent: bool) -> Option<Block> {
        self.block.take_if(|(_, rest)| even_unsent || Range::is_empty(rest)).map(|(block, _)| block)
    }
}
