//! A request that was complete from the start needs no memory: one word holds its status.

use crate::Status;

const SOURCE_BITS: u32 = 18;
const TAG_BITS: u32 = 31;
/// Leaves numbers over, so that a wild handle such as -1 is none of these.
const LONGEST: usize = 8 << 10;
/// No address, and no other handle of a binding, has this bit. The length comes next, so that one
/// comparison tells a handle of this kind.
const FLAG: usize = 1 << 63;

/// A status as one word, which a binding can give out as a handle.
#[derive(Clone, Copy, Debug)]
pub struct Immediate(pub(super) usize);

impl Immediate {
    /// `None` if the status does not fit.
    #[inline(always)]
    pub(super) fn pack(Status { source, tag, bytes: len }: Status) -> Option<Self> {
        (len <= LONGEST && source >> SOURCE_BITS == 0 && tag >> TAG_BITS == 0)
            .then_some(Self(FLAG | (len << SOURCE_BITS | source) << TAG_BITS | tag as usize))
    }

    /// `None` for any other kind of handle.
    #[inline(always)]
    pub fn from_handle(handle: usize) -> Option<Self> {
        (handle ^ FLAG < (LONGEST + 1) << (SOURCE_BITS + TAG_BITS)).then_some(Self(handle))
    }

    /// The word.
    #[inline(always)]
    pub fn handle(self) -> usize {
        self.0
    }

    /// What the word holds.
    #[inline(always)]
    pub fn status(self) -> Status {
        let (tag, rest) = (self.0 % (1 << TAG_BITS), (self.0 & !FLAG) >> TAG_BITS);
        Status { source: rest % (1 << SOURCE_BITS), tag: tag as u32, bytes: rest >> SOURCE_BITS }
    }
}
