//! The way by which a steady stream of small messages bypasses the engine.
//!
//! A link shares its two ring ends with the program's handles. The engine opens a run at an end
//! while nothing else has a claim on that ring, and closes it as soon as something may.

use std::cell::Cell;

use super::wire;
use crate::ring::{Consumer, Producer};
use crate::sys::coarse_millis;
use crate::sys::mapping::Flag;
use crate::transport::{INLINE, Label, Traffic};
use crate::wake;

/// The default leads nowhere.
#[derive(Default)]
pub struct Lane {
    pub(super) outbound: Producer,
    pub(super) inbound: Consumer,
    /// Our byte among those that the peer's bell keeps for its watched links.
    pub(super) is_watched: Flag,
    /// Sends need not ask after the peer before this time.
    pub(super) trusted_until: Cell<u64>,
    pub(super) sent: Cell<Traffic>,
}

#[derive(PartialEq)]
pub enum Sent {
    No,
    Yes,
    /// The peer has just stopped watching. Call [`Links::notify`](crate::transport::Links::notify).
    Unannounced,
}

impl Lane {
    #[inline(always)]
    pub(super) fn is_trusted(&self) -> bool {
        coarse_millis() < self.trusted_until.get()
    }

    #[inline(always)]
    pub fn send(&self, label: Label, bytes: &[u8]) -> Sent {
        // A peer that watches us has not closed. If it is killed, only time ends the trust.
        if bytes.len() > INLINE
            || !self.is_watched.is_set()
            || !self.is_trusted()
            || !self.outbound.push_in_run(wire::inline_head(label, bytes.len()), bytes)
        {
            return Sent::No;
        }
        let mut sent = self.sent.get();
        sent.count(bytes.len());
        self.sent.set(sent);
        if wake::must_ring(|| self.is_watched.is_set()) { Sent::Unannounced } else { Sent::Yes }
    }

    /// Takes the next message, if it has exactly this label and the buffer's length.
    #[inline(always)]
    pub fn receive(&self, label: Label, buffer: &mut [u8]) -> bool {
        buffer.len() <= INLINE
            && self.inbound.pop_in_run(wire::inline_head(label, buffer.len()), buffer)
    }

    /// Lets go of the peer's memory, which a handle must not keep alive.
    pub(super) fn detach_outbound(&self) {
        self.outbound.detach();
        self.is_watched.detach();
    }
}
