//! A request that was complete from the start needs no memory: its handle holds its status.

use nearwire::Status;

const LEN_BITS: u32 = 14;
const SOURCE_BITS: u32 = 18;
const TAG_BITS: u32 = 31;
/// Leaves numbers over, so that a wild handle such as -1 is none of these.
const LONGEST: usize = 8 << 10;
/// No address, and no other handle, has this bit.
const FLAG: usize = 1 << (LEN_BITS + SOURCE_BITS + TAG_BITS);

/// A status that fits a handle.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "as in a `Status`")]
pub struct Immediate {
    pub source: usize,
    pub tag: u32,
    pub len: usize,
}

impl Immediate {
    /// The handle, if the status fits one.
    #[inline(always)]
    pub fn pack(Status { source, tag, len, .. }: Status) -> Option<usize> {
        (len <= LONGEST && source >> SOURCE_BITS == 0 && tag >> TAG_BITS == 0)
            .then_some(FLAG | ((tag as usize) << SOURCE_BITS | source) << LEN_BITS | len)
    }

    /// `None` for any other kind of handle.
    #[inline(always)]
    pub fn unpack(handle: usize) -> Option<Self> {
        let field = |shift: u32, bits: u32| (handle >> shift) % (1 << bits);
        let (len, source) = (field(0, LEN_BITS), field(LEN_BITS, SOURCE_BITS));
        let tag = field(LEN_BITS + SOURCE_BITS, TAG_BITS) as u32;
        (handle & FLAG != 0 && len <= LONGEST).then_some(Self { source, tag, len })
    }
}
