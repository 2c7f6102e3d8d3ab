//! Moves frames and bytes between endpoints, in order. What they mean is the engine's business.

pub mod codec;
mod counters;
mod links;
pub mod net;
mod pins;
mod preamble;
pub mod shm;
pub mod verbs;

use std::fmt;
use std::ops::Deref;

pub use counters::{Counters, Traffic};
pub use links::Links;
pub use preamble::Preamble;
pub use shm::Block;

use crate::bytes::Bytes;
use crate::ring::BODY;
use crate::{Error, Result, Status, Tag};

/// The most that a frame carries in its own cache line.
pub const INLINE: usize = BODY;

/// Every transport sends a message up to this size whole, and without waiting for its receive.
pub const EAGER_LIMIT: usize = 8 << 10;

/// What carries a channel's messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Transport {
    /// Rings and heaps in shared memory.
    SharedMemory,
    /// A reliable connection on InfiniBand or RoCE.
    Verbs,
    /// A TCP connection.
    Tcp,
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::SharedMemory => "shm",
            Self::Verbs => "verbs",
            Self::Tcp => "tcp",
        })
    }
}

/// What a message is matched by, besides its source.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Label {
    /// Keeps the traffic of different groups, and of collectives, apart. Below 2^21.
    pub context: u32,
    pub tag: Tag,
}

impl Label {
    #[inline(always)]
    pub fn status(self, peer: usize, len: usize) -> Status {
        Status { source: peer, tag: self.tag, bytes: len }
    }
}

/// The sender's name for a message that takes several frames.
pub type TransferId = u64;

/// Memory that the peer may copy from or to, in a form that only the transport understands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place {
    address: u64,
    key: u64,
}

/// How an offered message will travel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    /// `Data` follows at once.
    Streamed,
    /// `Data` follows an `Accept`.
    OnAccept,
    /// The receiver copies from this place, or falls back on `Accept`.
    Direct(Place),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Frame {
    /// A whole message.
    Message(Label),
    /// Takes a message's place in the order. Its bytes come later.
    Offer { label: Label, id: TransferId, len: usize, way: Way },
    /// To the sender: send it all as `Data`.
    Accept(TransferId),
    /// To the sender: help with the direct copy, or write it all by RDMA, to this place.
    Share(TransferId, Place),
    /// To the sender: the receiver has it all.
    Taken(TransferId),
    /// To the receiver: the bytes from this offset.
    Data(TransferId, usize),
    /// To the receiver: the sender copied the last piece.
    Given(TransferId),
    /// To the receiver: forget the offer.
    Withdraw(TransferId),
    /// To a sender: one long stream may start without asking.
    Invite,
}

/// Aligned for any element that fits.
#[repr(align(32))]
pub struct Inline(pub [u8; INLINE]);

/// The bytes that came with a frame. All its fields are whole words, which makes it cheap to move.
#[repr(usize)]
pub enum Content {
    Inline(usize, Inline),
    Shared(shm::View),
    Private(Bytes),
}

impl Content {
    pub fn copy_of(bytes: &[u8]) -> Result<Self> {
        let mut inline = Inline([0; INLINE]);
        let Some(start) = inline.0.get_mut(..bytes.len()) else {
            return Bytes::copy_of(bytes).map(Self::Private);
        };
        start.copy_from_slice(bytes);
        Ok(Self::Inline(bytes.len(), inline))
    }
}

impl Deref for Content {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Inline(len, bytes) => &bytes.0[..*len],
            Self::Shared(view) => view.bytes(),
            Self::Private(bytes) => bytes,
        }
    }
}

/// What comes next from a peer.
pub enum Front {
    Empty,
    Message(Whole),
    /// The rest of a `Data` frame, which can be read straight to where it belongs.
    Data {
        id: TransferId,
        offset: usize,
        len: usize,
    },
    /// Something that only [`Links::receive`] can deal with.
    Other,
}

/// A whole message that its transport still holds.
#[derive(Clone, Copy)]
pub struct Whole {
    pub label: Label,
    pub len: usize,
    /// Set if it lies in a local peer's heap.
    block: Option<shm::Freight>,
}

impl Whole {
    #[inline(always)]
    fn buffered(label: Label, len: usize) -> Self {
        Self { label, len, block: None }
    }
}

/// Why nothing more will come from a peer.
#[derive(Clone)]
pub enum Ending {
    Closed,
    /// A local peer did not close, but all that it sent is here.
    Died,
    /// A remote peer did not close.
    Lost,
    Unreachable(Box<str>),
    /// It sent something impossible.
    Broken(&'static str),
}

/// Why a link gave or took no frame.
pub enum Fault {
    Ended(Ending),
    /// Something is lacking at this end. Nothing was lost, and a later try may work.
    Local(Box<Error>),
}

impl Fault {
    pub const fn broken(reason: &'static str) -> Self {
        Self::Ended(Ending::Broken(reason))
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Local(error.into())
    }
}
