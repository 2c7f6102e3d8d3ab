//! The heap's large blocks, and their registrations with RDMA devices.
//!
//! The heap says when a block's pages change, so a registration can never be of stale ones.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use crate::sys::verbs::Registration;

/// A smaller block is only ever copied.
pub const SMALLEST_PINNED: usize = 32 << 10;

pub struct Pinnable {
    /// The addresses that are backed by memory.
    pub range: Range<usize>,
    /// Each with its access flags.
    pub registrations: Vec<(u32, Rc<Registration>)>,
}

#[derive(Default)]
pub struct Pins(BTreeMap<usize, Pinnable>);

impl Pins {
    /// Notes that the block at `start` now has `backed` bytes.
    pub fn set(&mut self, start: usize, backed: usize) {
        self.0.remove(&start);
        if backed >= SMALLEST_PINNED {
            self.0.insert(start, Pinnable { range: start..start + backed, registrations: vec![] });
        }
    }

    /// The block that holds all of `range`.
    pub fn find(&mut self, range: &Range<usize>) -> Option<&mut Pinnable> {
        let (_, block) = self.0.range_mut(..=range.start).next_back()?;
        (range.end <= block.range.end).then_some(block)
    }

    /// Ends the registrations that no transfer is using, to make room for others.
    pub fn unpin_all(&mut self) {
        self.0.values_mut().for_each(|block| block.registrations.clear());
    }
}
