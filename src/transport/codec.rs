//! Frames as words, for every transport.
//!
//! From the top, a head has a tag (32 bits), a context (21), a kind (7) and four zeroes. Three more
//! fields depend on the kind. Kinds below 64 are a transport's own.

use super::{Frame, Label, Place, Way};

pub type Head = u64;
pub type Fields = [u64; 3];

pub const MESSAGE: u8 = 64;
const OFFER_STREAMED: u8 = 65;
const OFFER_ON_ACCEPT: u8 = 66;
const OFFER_DIRECT: u8 = 67;
const ACCEPT: u8 = 68;
const SHARE: u8 = 69;
const TAKEN: u8 = 70;
const DATA: u8 = 71;
const GIVEN: u8 = 72;
const WITHDRAW: u8 = 73;
const INVITE: u8 = 74;

#[inline(always)]
pub fn head(kind: u8, label: Label) -> Head {
    u64::from(label.tag) << 32 | u64::from(label.context << 11) | u64::from(kind) << 4
}

#[inline(always)]
pub fn kind(head: Head) -> u8 {
    (head >> 4) as u8 % 128
}

#[inline(always)]
pub fn label(head: Head) -> Label {
    Label { context: head as u32 >> 11, tag: (head >> 32) as u32 }
}

#[inline(always)]
pub fn is_message(head: Head) -> bool {
    kind(head) == MESSAGE
}

#[inline(always)]
pub fn encode(frame: Frame) -> (Head, Fields) {
    let none = Label { context: 0, tag: 0 };
    let (kind, label, fields) = match frame {
        Frame::Message(label) => (MESSAGE, label, [0; 3]),
        Frame::Offer { label, id, len, way } => match way {
            Way::Streamed => (OFFER_STREAMED, label, [id, len as u64, 0]),
            Way::OnAccept => (OFFER_ON_ACCEPT, label, [id, len as u64, 0]),
            Way::Direct(place) => (OFFER_DIRECT, label, [id, len as u64, place.address]),
        },
        Frame::Accept(id) => (ACCEPT, none, [id, 0, 0]),
        Frame::Share(id, place) => (SHARE, none, [id, place.key, place.address]),
        Frame::Taken(id) => (TAKEN, none, [id, 0, 0]),
        Frame::Data(id, offset) => (DATA, none, [id, offset as u64, 0]),
        Frame::Given(id) => (GIVEN, none, [id, 0, 0]),
        Frame::Withdraw(id) => (WITHDRAW, none, [id, 0, 0]),
        Frame::Invite => (INVITE, none, [0; 3]),
    };
    (head(kind, label), fields)
}

/// `None` if the words are not a frame.
#[inline(always)]
pub fn decode(head: Head, [id, number, address]: Fields) -> Option<Frame> {
    let label = label(head);
    let offer = |way| Frame::Offer { label, id, len: number as usize, way };
    Some(match kind(head) {
        MESSAGE => Frame::Message(label),
        OFFER_STREAMED => offer(Way::Streamed),
        OFFER_ON_ACCEPT => offer(Way::OnAccept),
        OFFER_DIRECT => offer(Way::Direct(Place { address, key: 0 })),
        ACCEPT => Frame::Accept(id),
        SHARE => Frame::Share(id, Place { address, key: number }),
        TAKEN => Frame::Taken(id),
        DATA => Frame::Data(id, number as usize),
        GIVEN => Frame::Given(id),
        WITHDRAW => Frame::Withdraw(id),
        INVITE => Frame::Invite,
        _ => return None,
    })
}
