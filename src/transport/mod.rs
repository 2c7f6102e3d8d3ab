//! Moves frames and bytes between endpoints, in order. What they mean is the engine's business.

pub mod shm;

use std::fmt;
use std::ops::Deref;

use crate::bytes::Bytes;
use crate::ring::BODY;
use crate::{Error, Tag};

/// The most that a frame carries in its own cache line.
pub const INLINE: usize = BODY;

/// What a message is matched by, besides its source.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Label {
    /// Keeps the traffic of different groups, and of collectives, apart. Below 2^21.
    pub context: u32,
    pub tag: Tag,
}

/// The sender's name for a message that takes several frames.
pub type TransferId = u64;

/// Memory that the peer may copy from or to, in a form that only the transport understands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place(u64);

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
    /// To the sender: help with the direct copy, to this place.
    Share(TransferId, Place),
    /// To the sender: the receiver has it all.
    Taken(TransferId),
    /// To the receiver: the bytes from this offset.
    Data(TransferId, usize),
    /// To the receiver: the sender copied the last piece.
    Given(TransferId),
    /// To the receiver: forget the offer.
    Withdraw(TransferId),
}

/// Aligned for any element that fits.
#[repr(align(32))]
pub struct Inline(pub [u8; INLINE]);

/// The bytes that came with a frame.
pub enum Payload {
    Inline(Inline, u8),
    Shared(shm::View),
    Private(Bytes),
}

impl Deref for Payload {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Inline(bytes, len) => &bytes.0[..usize::from(*len)],
            Self::Shared(view) => view.bytes(),
            Self::Private(bytes) => bytes,
        }
    }
}

/// Why nothing more will come from a peer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Closed,
    Died,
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
    pub fn broken(reason: &'static str) -> Self {
        Self::Ended(Ending::Broken(reason))
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Local(error.into())
    }
}

/// What carries a channel's messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Transport {
    /// Rings and heaps in shared memory.
    SharedMemory,
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::SharedMemory => "shm",
        })
    }
}

/// Bytes of large messages that this end has copied to or from a peer, by way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// As one of two overlapped copies.
    pub pipelined: u64,
    /// By the kernel, straight between private buffers.
    pub kernel_copied: u64,
    /// In user space, straight from or to an [`alloc`](crate::World::alloc) buffer.
    pub heap_copied: u64,
}
