//! The way by which a steady stream of small messages bypasses the engine.
//!
//! A link shares its two ring ends with the program's handles. The engine opens a run at an end
//! while nothing else has a claim on that ring, and closes it as soon as something may.

use std::cell::Cell;

use super::wire;
use crate::ring::{Consumer, Producer};
use crate::sys::mapping::Flag;
use crate::sys::{coarse_millis, pause};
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
    /// How many times a receive may look before it goes to the engine.
    pub(super) spins: Cell<u32>,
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
    #[inline(never)]
    pub(super) fn is_trusted(&self) -> bool {
        coarse_millis() < self.trusted_until.get()
    }

    #[inline(always)]
    pub fn send(&self, label: Label, bytes: &[u8]) -> Sent {
        // A peer that watches us has not closed. If it is killed, only time ends the trust; reading
        // the clock for each entry of a slot would halve the message rate.
        if bytes.len() > INLINE
            || !self.is_watched.is_set()
            || !self
                .outbound
                .push_in_run(wire::inline_head(label, bytes.len()), bytes, || self.is_trusted())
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

    /// Spins for as long as the engine would. True if the next message is one for [`Self::receive`].
    #[inline(never)]
    pub fn await_message(&self, label: Label, len: usize) -> bool {
        if len > INLINE || !self.inbound.is_in_run() {
            return false;
        }
        let head = wire::inline_head(label, len);
        for poll in 0..self.spins.get() {
            match self.inbound.front() {
                Some(found) => return found == head && self.inbound.is_in_run(),
                None => pause(poll),
            }
        }
        false
    }

    /// Lets go of the peer's memory, which a handle must not keep alive.
    pub(super) fn detach_outbound(&self) {
        self.outbound.detach();
        self.is_watched.detach();
    }
}
