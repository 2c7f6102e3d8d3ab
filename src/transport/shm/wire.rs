//! Frames as ring entries.
//!
//! The head is `[kind, context, tag]`. A message of up to [`INLINE`] bytes has its length above its
//! kind and its bytes in the body. Any other body is three fields, then the address, length and
//! receipt of a heap block if one goes with the frame.

use super::Block;
use super::segment::Address;
use crate::heap::Receipt;
use crate::ring::{Head, Words};
use crate::transport::{Frame, INLINE, Label, Place, Way};

const INLINE_MESSAGE: u32 = 0;
const MESSAGE: u32 = 1;
const OFFER_STREAMED: u32 = 2;
const OFFER_ON_ACCEPT: u32 = 3;
const OFFER_DIRECT: u32 = 4;
const ACCEPT: u32 = 5;
const SHARE: u32 = 6;
const TAKEN: u32 = 7;
const DATA: u32 = 8;
const GIVEN: u32 = 9;
const WITHDRAW: u32 = 10;

#[inline]
pub fn inline_head(label: Label, len: usize) -> Head {
    [INLINE_MESSAGE | (len as u32) << 8, label.context, label.tag]
}

/// The label and length of an inline message. `None` for any other entry.
#[inline]
pub fn inline_message([kind, context, tag]: Head) -> Option<(Label, usize)> {
    // Any other kind lands in the top byte, and so fails the comparison too.
    let len = (kind ^ INLINE_MESSAGE).rotate_right(8) as usize;
    (len <= INLINE).then_some((Label { context, tag }, len))
}

#[inline]
pub fn encode(frame: Frame, block: Option<(&Block, usize)>) -> (Head, Words) {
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
    ([kind, label.context, label.tag], [a, b, c, address, len, receipt])
}

pub type BlockReference = (Address, usize, Receipt);

/// `None` if the entry is not a frame.
#[inline]
pub fn decode(head: Head, words: Words) -> Option<(Frame, Option<BlockReference>)> {
    let [kind, context, tag] = head;
    let [id, size, place, address, len, receipt] = words;
    let (label, size, place) = (Label { context, tag }, size as usize, Place(place));
    let offer = |way| Frame::Offer { label, id, len: size, way };
    let frame = match kind {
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
    };
    let receipt = Receipt { id: receipt as u32, generation: (receipt >> 32) as u8 };
    Some((frame, (address != 0).then_some((Address(address), len as usize, receipt))))
}
