//! A request that was complete from the start needs no memory: one word holds its status.

use crate::Status;

const LEN_BITS: u32 = 14;
const SOURCE_BITS: u32 = 18;
const TAG_BITS: u32 = 31;
/// Leaves numbers over, so that a wild handle such as -1 is none of these.
const LONGEST: usize = 8 << 10;
/// No address, and no other handle of a binding, has this bit.
const FLAG: usize = 1 << (LEN_BITS + SOURCE_BITS + TAG_BITS);

/// A status as one word, which a binding can give out as a handle.
#[derive(Clone, Copy, Debug)]
pub struct Immediate(pub(super) usize);

impl Immediate {
    /// `None` if the status does not fit.
    #[inline(always)]
    pub(super) fn pack(Status { source, tag, bytes: len }: Status) -> Option<Self> {
        (len <= LONGEST && source >> SOURCE_BITS == 0 && tag >> TAG_BITS == 0)
            .then_some(Self(FLAG | ((tag as usize) << SOURCE_BITS | source) << LEN_BITS | len))
    }

    /// `None` for any other kind of handle.
    #[inline(always)]
    pub fn from_handle(handle: usize) -> Option<Self> {
        (handle & FLAG != 0 && Self(handle).status().bytes <= LONGEST).then_some(Self(handle))
    }

    /// The word.
    #[inline(always)]
    pub fn handle(self) -> usize {
        self.0
    }

    /// What the word holds.
    #[inline(always)]
    pub fn status(self) -> Status {
        let field = |shift: u32, bits: u32| (self.0 >> shift) % (1 << bits);
        let tag = field(LEN_BITS + SOURCE_BITS, TAG_BITS) as u32;
        Status { source: field(LEN_BITS, SOURCE_BITS), tag, bytes: field(0, LEN_BITS) }
    }
}
