//! The way by which a steady stream of small messages bypasses the engine.
//!
//! A link shares its two ring ends with the program's handles. The engine opens a run at an end
//! while nothing else has a claim on that ring, and closes it as soon as something may.

use std::cell::Cell;

use super::wire;
use crate::bytes::Bytes;
use crate::ring::{BODY, Consumer, Head, LONG_BODY, Producer, Replier};
use crate::sys::mapping::Flag;
use crate::sys::{coarse_millis, yield_briefly};
use crate::transport::{Content, INLINE, Inline, Label, Traffic, Whole, codec};
use crate::wake;

/// A reply that has not come after this many polls is from a distant core. Each poll then contends
/// with the write that it waits for, and polling less often brings the reply sooner.
const EAGER_POLLS: u32 = 8;
const NUMBER: usize = size_of::<f64>();
const BLIND_RECEIVES: u64 = 4;

/// The default leads nowhere.
#[derive(Default)]
pub struct Lane {
    pub(super) outbound: Producer,
    pub(super) inbound: Consumer,
    pub(super) replier: Replier,
    /// Our byte among those that the peer's bell keeps for its watched links.
    pub(super) is_watched: Flag,
    /// Sends need not ask after the peer before this time.
    pub(super) trusted_until: Cell<u64>,
    pub(super) polls: Cell<Polls>,
    /// Those made since the run was opened.
    pub(super) yields: Cell<u32>,
    pub(super) sent: Cell<Traffic>,
    /// The length of the last message that was taken from the ring with no buffer for it.
    pub(super) viewed_len: Cell<usize>,
    /// How far the outbound ring had got, and the nonblocking receives since it last moved.
    receives_since_send: Cell<(usize, u64)>,
}

/// How many times a receive may look before it goes to the engine.
#[derive(Clone, Copy, Default)]
pub struct Polls {
    pub spins: u32,
    pub yields: u32,
}

impl Lane {
    #[inline(never)]
    pub(super) fn is_trusted(&self) -> bool {
        coarse_millis() < self.trusted_until.get()
    }

    /// Only a blocking receive looks for replies, so only a send that `is_blocking` is worth one.
    /// `notify` must call [`Links::notify`](crate::transport::Links::notify).
    #[inline(always)]
    pub fn send(
        &self,
        label: Label,
        bytes: &[u8],
        is_blocking: bool,
        notify: impl FnOnce(),
    ) -> bool {
        // A peer that watches us has not closed. If it is killed, only time ends the trust; reading
        // the clock for each entry of a slot would halve the message rate.
        if bytes.len() > LONG_BODY || !self.is_watched.is_set() {
            return false;
        }
        // A length that the compiler can see halves the work, and most short messages are one number.
        let is_sent = match bytes.len() {
            NUMBER => self.send_inline(label, &bytes[..NUMBER], is_blocking),
            ..=INLINE => self.send_inline(label, bytes, is_blocking),
            len => self.send_long(wire::ring_head(label, len), bytes),
        };
        if !is_sent {
            return false;
        }
        let mut sent = self.sent.get();
        sent.count(bytes.len());
        self.sent.set(sent);
        if wake::must_ring(|| self.is_watched.is_set()) {
            notify();
        }
        true
    }

    #[inline(always)]
    fn send_inline(&self, label: Label, bytes: &[u8], is_blocking: bool) -> bool {
        let (head, is_trusted) = (wire::ring_head(label, bytes.len()), || self.is_trusted());
        match is_blocking {
            true => self.replier.push_in_run(self.ends(), head, bytes, is_trusted),
            false => self.outbound.push_in_run(head, bytes, is_trusted),
        }
    }

    #[inline(never)]
    fn send_long(&self, head: Head, bytes: &[u8]) -> bool {
        self.outbound.is_in_run() && self.is_trusted() && self.outbound.push_long(head, bytes)
    }

    /// Takes the next message, if it has exactly this label and the buffer's length.
    #[inline(always)]
    pub fn receive(&self, label: Label, buffer: &mut [u8]) -> bool {
        let head = |len| wire::ring_head(label, len);
        match buffer.len() {
            NUMBER => self.inbound.pop_in_run(head(NUMBER), &mut buffer[..NUMBER]),
            len @ ..=INLINE => self.inbound.pop_in_run(head(len), buffer),
            len => len <= LONG_BODY && self.receive_long(head(len), buffer),
        }
    }

    #[inline(never)]
    fn receive_long(&self, head: Head, buffer: &mut [u8]) -> bool {
        let Self { inbound, .. } = self;
        // Looking may take the ring past the end of its run.
        let is_next = inbound.is_in_run() && inbound.front() == Some(head) && inbound.is_in_run();
        is_next && inbound.long_len() == Some(buffer.len()) && {
            inbound.read_long(buffer);
            inbound.pop_in_run(head, &mut [0; BODY])
        }
    }

    /// As [`Self::receive`], but waits for as long as the engine would.
    #[inline(never)]
    pub fn await_message(&self, label: Label, buffer: &mut [u8]) -> bool {
        if buffer.len() > LONG_BODY || !self.inbound.is_in_run() {
            return false;
        }
        let (head, mut poll) = (wire::ring_head(label, buffer.len()), 0);
        while !self.replier.pop_in_run(self.ends(), head, buffer) {
            if self.inbound.front().is_some() {
                return self.receive(label, buffer);
            }
            let Polls { spins, yields } = self.polls.get();
            if poll < spins {
                (0..if poll < EAGER_POLLS { 1 } else { 3 }).for_each(|_| std::hint::spin_loop());
            } else if poll >= spins + yields || !self.give_way() {
                return false;
            }
            poll += 1;
        }
        true
    }

    fn give_way(&self) -> bool {
        self.yields.set(self.yields.get() + 1);
        yield_briefly()
    }

    /// As [`Self::await_message`], in place. It guesses that the length is as it was last time.
    #[inline(always)]
    pub fn await_view(&self, label: Label, element: usize) -> Option<Content> {
        let len = self.viewed_len.get();
        if !len.is_multiple_of(element) || !self.inbound.is_in_run() {
            return None;
        }
        if len > INLINE {
            let mut bytes = Bytes::zeroed(len).ok()?;
            return self.await_message(label, &mut bytes).then_some(Content::Private(bytes));
        }
        let mut inline = Inline([0; INLINE]);
        self.await_message(label, &mut inline.0[..len]).then_some(Content::Inline(len, inline))
    }

    /// Whether a nonblocking receive should look for its message before it is posted.
    ///
    /// The first few after a send are likely those of an exchange. Waiting for a slot's line there
    /// would hold up our own sends, which the peer is waiting for.
    #[inline(always)]
    pub fn is_worth_a_look(&self) -> bool {
        let (sent, (sent_before, receives)) =
            (self.outbound.position(), self.receives_since_send.get());
        let receives = if sent == sent_before { receives + 1 } else { 1 };
        self.receives_since_send.set((sent, receives));
        !self.inbound.is_attached() || receives > BLIND_RECEIVES && self.inbound.front().is_some()
    }

    /// The message at the front of the inbound ring, which has this head, if its bytes are there too.
    #[inline(always)]
    pub(super) fn message_in_ring(&self, head: Head) -> Option<Whole> {
        let long_len =
            || self.inbound.long_len().filter(|&len| wire::is_long(head) && len > INLINE);
        Some(Whole::buffered(codec::label(head), wire::inline_len(head).or_else(long_len)?))
    }

    #[inline(always)]
    fn ends(&self) -> (&Producer, &Consumer) {
        (&self.outbound, &self.inbound)
    }

    /// Lets go of the peer's memory, which a handle must not keep alive.
    pub(super) fn detach_outbound(&self) {
        self.outbound.detach();
        self.is_watched.detach();
    }
}
