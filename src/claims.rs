//! Divides one large copy between its sender and its receiver.
//!
//! The receiver pulls pieces from the front and the sender pushes them from the back, each as many
//! as it gets to, so either can finish alone. Either can also abandon the copy, after which no
//! piece is given out; it may reuse its buffer once the other side holds none.
//!
//! The whole state is one word, changed only by read-modify-write. One pair, *piece*, orders a
//! piece's bytes before whoever sees it finished.

use crate::sync::{AtomicU64, Ordering};

const ABANDONED: u64 = 1;
const COUNT_BITS: u32 = 28;
/// The most pieces that a copy can have.
pub const MAX_PIECES: u64 = (1 << COUNT_BITS) - 1;

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Side {
    Receiver,
    Sender,
}

impl Side {
    pub fn other(self) -> Self {
        match self {
            Self::Receiver => Self::Sender,
            Self::Sender => Self::Receiver,
        }
    }

    fn busy(self) -> u64 {
        2 << self as u32
    }

    fn count_shift(self) -> u32 {
        4 + self as u32 * COUNT_BITS
    }

    fn count(self, state: u64) -> u64 {
        (state >> self.count_shift()) & MAX_PIECES
    }
}

#[derive(PartialEq, Debug)]
pub enum Claim {
    /// Copy the piece with this index, then call [`Claims::finish`] or [`Claims::fail`].
    Piece(u64),
    NoneLeft,
    Abandoned,
}

/// How far a copy came.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Reach {
    Untouched,
    Partial,
    Complete,
}

/// The shared state of one copy. Zero is the initial state.
#[derive(Default)]
#[repr(transparent)]
pub struct Claims(AtomicU64);

fn claimed(state: u64) -> u64 {
    Side::Receiver.count(state) + Side::Sender.count(state)
}

fn reach(state: u64, pieces: u64) -> Reach {
    let unsettled = ABANDONED | Side::Receiver.busy() | Side::Sender.busy();
    match claimed(state) {
        0 => Reach::Untouched,
        count if count == pieces && state & unsettled == 0 => Reach::Complete,
        _ => Reach::Partial,
    }
}

impl Claims {
    pub fn claim(&self, side: Side, pieces: u64) -> Claim {
        let take = |state: u64| {
            (state & ABANDONED == 0 && claimed(state) < pieces)
                .then(|| state.wrapping_add(1 << side.count_shift()) | side.busy())
        };
        match (self.0.try_update(Ordering::Relaxed, Ordering::Relaxed, take), side) {
            (Ok(state), Side::Receiver) => Claim::Piece(side.count(state)),
            (Ok(state), Side::Sender) => Claim::Piece(pieces - 1 - side.count(state)),
            (Err(state), _) if state & ABANDONED == 0 => Claim::NoneLeft,
            (Err(_), _) => Claim::Abandoned,
        }
    }

    /// Ends a claim. True for the one call that completes the copy.
    pub fn finish(&self, side: Side, pieces: u64) -> bool {
        let before = self.0.fetch_and(!side.busy(), Ordering::AcqRel); // piece
        reach(before & !side.busy(), pieces) == Reach::Complete
    }

    /// Ends a claim whose piece could not be copied, and abandons the copy.
    pub fn fail(&self, side: Side, pieces: u64) {
        self.abandon(pieces);
        self.finish(side, pieces);
    }

    /// Stops further claims. A copy that was not complete by now never will be.
    pub fn abandon(&self, pieces: u64) -> Reach {
        let mark = |state| (reach(state, pieces) != Reach::Complete).then_some(state | ABANDONED);
        let before = self.0.try_update(Ordering::Relaxed, Ordering::Acquire, mark); // piece
        reach(before.unwrap_or_else(|complete| complete), pieces)
    }

    /// Whether `side` may still be touching the buffers.
    pub fn is_busy(&self, side: Side) -> bool {
        self.0.load(Ordering::Acquire) & side.busy() != 0 // piece
    }
}
