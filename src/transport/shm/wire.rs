//! Frames as ring entries.
//!
//! A message of up to [`INLINE`] bytes has its length for a kind and its bytes in the body. One of up
//! to 256 may be a long entry. Any other body is the frame's cost; the address, length and
//! receipt of a heap block, or zeroes; and the frame's three fields.

use super::Block;
use super::segment::Address;
use crate::heap::Receipt;
use crate::ring::{Head, Words};
use crate::transport::codec::{self, MESSAGE, head, kind};
use crate::transport::{Frame, INLINE, Label};

const LONG: u8 = INLINE as u8 + 1;
const _: () = assert!(LONG < MESSAGE);

/// The head of a message that lies in the ring: inline, or as a long entry.
#[inline(always)]
pub fn ring_head(label: Label, len: usize) -> Head {
    head(len.min(LONG.into()) as u8, label)
}

#[inline(always)]
pub fn is_long(head: Head) -> bool {
    kind(head) == LONG
}

/// The length of an inline message. `None` for any other entry.
#[inline(always)]
pub fn inline_len(head: Head) -> Option<usize> {
    Some(kind(head).into()).filter(|&len| len <= INLINE)
}

/// What any frame but an inline message has, whatever its kind.
#[derive(Clone, Copy)]
pub struct Freight {
    pub cost: u16,
    /// Zero if no block goes with the frame; [`RETURNED`] if that is one of the receiver's own.
    pub address: Address,
    pub len: usize,
    pub receipt: Receipt,
    /// Whether the receiver may answer in the block.
    pub is_returnable: bool,
}

/// Bounds the memory that an idle pair ties up.
const LARGEST_RETURNED: usize = 32 << 10;
/// No block's address, since those are aligned.
pub const RETURNED: Address = Address(1);

impl Freight {
    #[inline(always)]
    pub fn of([cost, address, len, receipt, ..]: Words) -> Self {
        let is_returnable = receipt >> 40 != 0;
        let receipt = Receipt { id: receipt as u32, generation: (receipt >> 32) as u8 };
        Self {
            cost: cost as u16,
            address: Address(address),
            len: len as usize,
            receipt,
            is_returnable,
        }
    }

    #[inline(always)]
    pub fn bare() -> Self {
        Self { cost: 1, ..Self::of(Words::default()) }
    }

    #[inline(always)]
    pub fn in_block(block: &Block, len: usize, cost: u16) -> Self {
        let is_returnable = len <= LARGEST_RETURNED && block.is_sized_for(len);
        Self { cost, address: block.memory.address, len, receipt: block.receipt(), is_returnable }
    }
}

#[inline(always)]
pub fn encode(frame: Frame, freight: Freight) -> (Head, Words) {
    let Freight { cost, address, len, receipt, is_returnable } = freight;
    let (head, [a, b, c]) = codec::encode(frame);
    let receipt = u64::from(is_returnable) << 40
        | u64::from(receipt.generation) << 32
        | u64::from(receipt.id);
    (head, [cost.into(), address.0, len as u64, receipt, a, b, c])
}

/// `None` if the entry is not a frame.
#[inline(always)]
pub fn decode(head: Head, [.., a, b, c]: Words) -> Option<Frame> {
    codec::decode(head, [a, b, c])
}
