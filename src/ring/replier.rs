//! Lets one side of a link send, and take, short entries of cost one by way of a [`Reply`] too.
//!
//! Such an entry has a slot to itself. Its key is the position after the entry before it, inverted.

use std::cell::Cell;

use super::{Consumer, Head, Position, Producer, copy_short};
use crate::reply::Reply;

/// The most bytes in an entry that is copied to a [`Reply`].
const REPLY_BODY: usize = 16;
/// Differs from every head, so that the next entry begins a slot.
const NO_HEAD: Head = 1;

#[derive(Default)]
pub struct Replier {
    /// Whether the replies lie in the ring that this side writes. `None` if there are none.
    pub is_host: Cell<Option<bool>>,
    /// How far the inbound ring had been read at the last reply.
    answered: Cell<Position>,
}

impl Replier {
    /// This side's half of the line, and the other's.
    #[inline(always)]
    fn halves<'a>(&self, outbound: &'a Producer, inbound: &'a Consumer) -> Option<[&'a Reply; 2]> {
        let is_host = self.is_host.get()?;
        let host = if is_host { &outbound.cursor } else { &inbound.cursor };
        let halves = &host.is_attached().then(|| host.ring())?.replies;
        Some([&halves[usize::from(is_host)], &halves[usize::from(!is_host)]])
    }

    /// As [`Producer::push_in_run`]. If an entry has been read since the last, this one is a reply.
    #[inline(always)]
    pub fn push_in_run(
        &self,
        (outbound, inbound): (&Producer, &Consumer),
        head: Head,
        body: &[u8],
        may_begin: impl FnOnce() -> bool,
    ) -> bool {
        let read = inbound.cursor.next.get();
        if read == self.answered.get() || body.len() > REPLY_BODY {
            return outbound.push_in_run(head, body, may_begin);
        }
        self.answered.set(read);
        may_begin() && self.push_reply((outbound, inbound), head, body)
    }

    #[inline(never)]
    fn push_reply(
        &self,
        (outbound, inbound): (&Producer, &Consumer),
        head: Head,
        body: &[u8],
    ) -> bool {
        let Some([ours, _]) = self.halves(outbound, inbound) else {
            return outbound.push_in_run(head, body, || true);
        };
        let after_last = outbound.cursor.next.get();
        let position = after_last.rounded_up();
        let Some(ring) = outbound.cursor.ring_if_in_run(position) else { return false };
        let [first, second] = words_of(body);
        ours.write(!after_last.0 as u64, [head, first, second]);
        outbound.cursor.next.set(ring.write(position, head, body));
        outbound.last_head.set(NO_HEAD);
        true
    }

    /// As [`Consumer::pop_in_run`], for an entry that came as a reply, and may not be in its slot yet.
    #[inline(always)]
    pub fn pop_in_run(
        &self,
        (outbound, inbound): (&Producer, &Consumer),
        head: Head,
        body: &mut [u8],
    ) -> bool {
        let next = inbound.cursor.next.get();
        let is_next = |key: u64| {
            let after_last = Position(!key as usize);
            after_last == next || after_last.rounded_up() == next
        };
        let found = self.halves(outbound, inbound).and_then(|[_, theirs]| theirs.read(is_next));
        let Some([found, words @ ..]) = found else { return false };
        if found != head || body.len() > REPLY_BODY || next.rounded_up() >= inbound.cursor.end.get()
        {
            return false;
        }
        // SAFETY: the two words are as long as the longest `body`.
        unsafe { copy_short(words.as_ptr().cast(), body.as_mut_ptr(), body.len()) };
        inbound.cursor.next.set(next.rounded_up().slots_on(1));
        true
    }
}

#[inline(always)]
fn words_of(body: &[u8]) -> [u64; REPLY_BODY / 8] {
    assert!(body.len() <= REPLY_BODY);
    let mut words = [0; _];
    // SAFETY: `body` fits, as just checked.
    unsafe { copy_short(body.as_ptr(), words.as_mut_ptr().cast(), body.len()) };
    words
}
