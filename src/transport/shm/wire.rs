//! Frames as ring entries.
//!
//! From the top, a head has a tag (32 bits), a context (21), a kind (7) and the ring's four. A
//! message of up to [`INLINE`] bytes has its length for a kind and its bytes in the body. Any other
//! body is the frame's cost; the address, length and receipt of a heap block, or zeroes; and three
//! fields that depend on the kind.

use super::Block;
use super::segment::Address;
use crate::heap::Receipt;
use crate::ring::{Head, Words};
use crate::transport::{Frame, INLINE, Label, Place, Way};

const MESSAGE: u8 = 64;
const OFFER_STREAMED: u8 = 65;
const OFFER_ON_ACCEPT: u8 = 66;
const OFFER_DIRECT: u8 = 67;
const ACCEPT: u8 = 68;
const SHARE: u8 = 69;
const TAKEN: u8 = 70;
const DATA: u8 = 71;
const GIVEN: u8 = 72;
const WITHDRAW: u8 = 73;
const _: () = assert!(INLINE < MESSAGE as usize);

#[inline(always)]
fn head(kind: u8, label: Label) -> Head {
    u64::from(label.tag) << 32 | u64::from(label.context << 11) | u64::from(kind) << 4
}

#[inline(always)]
fn kind(head: Head) -> u8 {
    (head >> 4) as u8 % 128
}

#[inline(always)]
pub fn label(head: Head) -> Label {
    Label { context: head as u32 >> 11, tag: (head >> 32) as u32 }
}

#[inline(always)]
pub fn inline_head(label: Label, len: usize) -> Head {
    head(len as u8, label)
}

/// The length of an inline message. `None` for any other entry.
#[inline(always)]
pub fn inline_len(head: Head) -> Option<usize> {
    Some(kind(head).into()).filter(|&len| len <= INLINE)
}

/// Whether the entry is a whole message in a block.
#[inline(always)]
pub fn is_block_message(head: Head) -> bool {
    kind(head) == MESSAGE
}

/// What any frame but an inline message has, whatever its kind.
#[derive(Clone, Copy)]
pub struct Freight {
    pub cost: u16,
    /// Zero if no block goes with the frame.
    pub address: Address,
    pub len: usize,
    pub receipt: Receipt,
}

impl Freight {
    #[inline(always)]
    pub fn of([cost, address, len, receipt, ..]: Words) -> Self {
        let receipt = Receipt { id: receipt as u32, generation: (receipt >> 32) as u8 };
        Self { cost: cost as u16, address: Address(address), len: len as usize, receipt }
    }
}

#[inline(always)]
pub fn encode(frame: Frame, cost: u16, block: Option<(&Block, usize)>) -> (Head, Words) {
    let none = Label { context: 0, tag: 0 };
    let (kind, label, [a, b, c]) = match frame {
        Frame::Message(label) => (MESSAGE, label, [0; 3]),
        Frame::Offer { label, id, len, way } => match way {
            Way::Streamed => (OFFER_STREAMED, label, [id, len as u64, 0]),
            Way::OnAccept => (OFFER_ON_ACCEPT, label, [id, len as u64, 0]),
            Way::Direct(place) => (OFFER_DIRECT, label, [id, len as u64, place.0]),
        },
        Frame::Accept(id) => (ACCEPT, none, [id, 0, 0]),
        Frame::Share(id, place) => (SHARE, none, [id, 0, place.0]),
        Frame::Taken(id) => (TAKEN, none, [id, 0, 0]),
        Frame::Data(id, offset) => (DATA, none, [id, offset as u64, 0]),
        Frame::Given(id) => (GIVEN, none, [id, 0, 0]),
        Frame::Withdraw(id) => (WITHDRAW, none, [id, 0, 0]),
    };
    let [address, len, receipt] = block.map_or([0; 3], |(block, len)| {
        let Receipt { id, generation } = block.receipt();
        [block.memory.address.0, len as u64, u64::from(generation) << 32 | u64::from(id)]
    });
    (head(kind, label), [cost.into(), address, len, receipt, a, b, c])
}

/// `None` if the entry is not a frame.
#[inline(always)]
pub fn decode(head: Head, [.., id, size, place]: Words) -> Option<Frame> {
    let (label, size, place) = (label(head), size as usize, Place(place));
    let offer = |way| Frame::Offer { label, id, len: size, way };
    Some(match kind(head) {
        MESSAGE => Frame::Message(label),
        OFFER_STREAMED => offer(Way::Streamed),
        OFFER_ON_ACCEPT => offer(Way::OnAccept),
        OFFER_DIRECT => offer(Way::Direct(place)),
        ACCEPT => Frame::Accept(id),
        SHARE => Frame::Share(id, place),
        TAKEN => Frame::Taken(id),
        DATA => Frame::Data(id, size),
        GIVEN => Frame::Given(id),
        WITHDRAW => Frame::Withdraw(id),
        _ => return None,
    })
}
