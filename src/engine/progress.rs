//! The loop that every wait runs, and that moves every transfer of the endpoint.

use std::ops::ControlFlow;
use std::time::Duration;

use super::notices::NOTICES;
use super::pace::{Lull, Rest};
use super::receive::Body;
use super::requests::State;
use super::{Engine, Envelope};
use crate::sys::{coarse_millis, copy};
use crate::transport::shm::LIFE_CHECK_PERIOD;
use crate::transport::{Content, Fault, Frame, Front, Label, TransferId};
use crate::{ANY_TAG, Deadline, Error, Result};

/// A whole ring, so that one pass sees everything that was sent before it began.
const FRAMES_PER_PASS: usize = crate::ring::MOST_ENTRIES;
/// A call that is out of time still makes this many passes, as long as each gets somewhere.
const LAST_PASSES: u32 = 4;

/// How hard a wait should look for reasons that it cannot succeed.
#[derive(Clone, Copy, PartialEq)]
pub enum Look {
    /// Not at all: this is the polling loop.
    Quick,
    Thorough,
    /// Nothing is moving, and the next step is a sleep with no deadline.
    Stuck,
}

impl Engine {
    /// Makes progress until `check` has an answer. `None` at the deadline.
    #[inline]
    pub fn wait<T>(
        &mut self,
        deadline: Deadline,
        mut check: impl FnMut(&mut Self, Look) -> Option<T>,
    ) -> Option<T> {
        if let Some(answer) = check(self, Look::Quick) {
            return Some(answer);
        }
        // Short waits in a row must not hide a death, however busy the other peers keep them.
        self.links.shm.check_lives();
        let mut rest = if deadline == Deadline::Now { Rest::Waited } else { Rest::Spun };
        let (mut lull, mut next_review, mut last_passes) = (Lull::default(), None, LAST_PASSES);
        loop {
            let (mut is_late, mut is_review) = (false, false);
            if rest != Rest::Spun {
                let now = coarse_millis();
                is_late = deadline.has_passed();
                is_review = is_late || now >= *next_review.get_or_insert(now + LIFE_CHECK_PERIOD);
                if is_review {
                    next_review = Some(now + LIFE_CHECK_PERIOD);
                    self.links.shm.check_lives();
                }
            }
            let has_moved = self.progress();
            let will_sleep = rest == Rest::Sleep && !has_moved;
            let look = match deadline {
                Deadline::Never if will_sleep => Look::Stuck,
                _ if will_sleep || is_review => Look::Thorough,
                _ => Look::Quick,
            };
            let completions = self.completions;
            if let Some(answer) = check(self, look) {
                return Some(answer);
            }
            last_passes -= u32::from(is_late);
            if is_late && (!has_moved || last_passes == 0) {
                return None;
            }
            if has_moved || completions != self.completions {
                (rest, lull) = (Rest::Waited, Lull::default());
            } else if will_sleep {
                self.sleep(deadline);
            } else {
                rest = self.pace.rest(&mut lull);
            }
        }
    }

    fn sleep(&mut self, deadline: Deadline) {
        self.unmatched.shrink();
        // Nothing announces that memory has become available.
        let retry = (!self.stalled.is_empty()).then_some(Duration::from_millis(LIFE_CHECK_PERIOD));
        self.links.sleep(deadline.remaining().into_iter().chain(retry).min());
    }

    /// One pass over all that may have work. True if anything moved.
    #[inline]
    pub(super) fn progress(&mut self) -> bool {
        self.links.shm.close_inbound_lanes();
        let mut has_moved = !self.stalled.is_empty() && self.retry_stalled();
        self.links.take_active(&mut self.active);
        for index in 0..self.active.len() {
            has_moved |= self.drain(self.active[index]);
        }
        if !(self.backlog.is_empty() && self.pulling.is_empty() && self.pushing.is_empty()) {
            has_moved |= self.advance_transfers();
        }
        has_moved
    }

    fn advance_transfers(&mut self) -> bool {
        let mut has_moved = false;
        let mut index = 0;
        while let Some(&peer) = self.backlog.get(index) {
            has_moved |= self.flush(peer);
            if self.peers[peer].has_backlog() {
                index += 1;
            } else {
                self.peers[peer].is_in_backlog = false;
                self.backlog.swap_remove(index);
            }
        }
        // Our own receives come first: their senders can help with them, and nobody with these.
        if let Some(key) = self.pulling.pop_front() {
            self.pull_piece(key);
        } else if let Some(id) = self.pushing.pop_front() {
            self.push_piece(id);
        } else {
            return has_moved;
        }
        true
    }

    #[inline]
    fn drain(&mut self, peer: usize) -> bool {
        if self.peers[peer].parked.is_some() {
            return false;
        }
        let completions = self.completions;
        for taken in 0..FRAMES_PER_PASS {
            let is_copied = match self.links.front(peer, false) {
                Front::Empty if !self.links.has_ended(peer) => return taken > 0,
                Front::Message(message) => self.copy_to_posted(peer, message).is_some(),
                Front::Data { id, offset, len } => match self.read_data(peer, id, offset, len) {
                    Ok(0) if !self.links.has_ended(peer) => return taken > 0,
                    Ok(count) => count > 0,
                    Err(fault) => return self.on_fault(peer, fault) || taken > 0,
                },
                _ => false,
            };
            if !is_copied && let ControlFlow::Break(has_moved) = self.take_frame(peer) {
                return has_moved || taken > 0;
            }
            // What follows the last wanted message is best left in the ring for its own receive.
            if self.completions != completions && self.posted.is_empty() {
                break;
            }
        }
        self.links.revisit(peer);
        true
    }

    #[inline(never)]
    fn read_data(
        &mut self,
        peer: usize,
        id: TransferId,
        offset: usize,
        len: usize,
    ) -> Result<usize, Fault> {
        self.admit(peer, Frame::Data(id, offset))?;
        self.on_data((peer, id), offset, len, |links, target| links.read_data(peer, target))
    }

    /// Breaks if no frame was dealt with, saying whether the peer has ended.
    #[inline(never)]
    fn take_frame(&mut self, peer: usize) -> ControlFlow<bool> {
        let handled = match self.links.receive(peer) {
            Ok(None) => return ControlFlow::Break(false),
            Ok(Some((frame, payload))) => self.handle(peer, frame, payload),
            Err(fault) => Err(fault),
        };
        match handled {
            Ok(()) => ControlFlow::Continue(()),
            Err(fault) => ControlFlow::Break(self.on_fault(peer, fault)),
        }
    }

    /// True if the peer has ended.
    #[cold]
    fn on_fault(&mut self, peer: usize, fault: Fault) -> bool {
        match fault {
            Fault::Ended(ending) => self.end_peer(peer, self.error_for_ending(peer, ending)),
            Fault::Local(error) => {
                self.stall(peer, *error);
                return false;
            }
        }
        true
    }

    #[inline]
    fn handle(&mut self, peer: usize, frame: Frame, payload: Content) -> Result<(), Fault> {
        if let Err(error) = self.admit(peer, frame) {
            self.peers[peer].parked = Some((frame, payload).into());
            return Err(error.into());
        }
        match frame {
            Frame::Message(label) | Frame::Offer { label, .. } if label.tag == ANY_TAG => {
                return Err(Fault::broken("a tag that cannot be sent"));
            }
            Frame::Message(Label { context: NOTICES, tag }) => self.on_notice(tag, &payload)?,
            Frame::Message(label) => {
                let order = self.take_order();
                self.arrive(Envelope::new(peer, label), order, Body::Whole(payload));
            }
            Frame::Offer { label, id, len, way } => {
                self.on_offer((peer, id), Envelope::new(peer, label), len, way, payload)?;
            }
            Frame::Accept(id) => self.on_accept(peer, id),
            Frame::Share(id, place) => self.on_share(peer, id, place),
            Frame::Taken(id) => self.on_taken(peer, id),
            Frame::Data(id, offset) => {
                self.on_data((peer, id), offset, payload.len(), |_, target| {
                    copy(target, &payload);
                    Ok(target.len())
                })?;
            }
            Frame::Given(id) => self.on_given((peer, id))?,
            Frame::Invite => self.peers[peer].has_invited_us = true,
            Frame::Withdraw(id) => {
                self.drop_transfer((peer, id)).into_iter().for_each(|id| self.repost(id))
            }
        }
        Ok(())
    }

    /// Whether there is memory for what the frame brings.
    #[inline]
    fn admit(&mut self, peer: usize, frame: Frame) -> Result<()> {
        let limit = self.config.unmatched_limit;
        match frame {
            Frame::Message(label) | Frame::Offer { label, .. }
                if self.unmatched_bytes > limit
                    && label.context != NOTICES
                    && !self.posted.wants(Envelope::new(peer, label))
                    && !self.awaits_data(peer) =>
            {
                Err(Error::UnmatchedLimit { peer: self.name(peer), limit })
            }
            Frame::Data(id, 0) => self.prepare_for_data((peer, id)),
            _ => Ok(()),
        }
    }

    /// Receiving is the way out of the unmatched limit, so the limit must not hold up a receive's data.
    fn awaits_data(&self, peer: usize) -> bool {
        let request = self.requests.get(self.peers[peer].latest_match);
        request.is_some_and(|request| matches!(request.state, State::Receive(_)))
    }

    /// Notes why a peer's traffic is held up at this end, for the waits that depend on it.
    pub(super) fn stall(&mut self, peer: usize, error: Error) {
        if self.peers[peer].stall.replace(error).is_none() {
            self.stalled.push(peer);
        }
    }

    #[cold]
    fn retry_stalled(&mut self) -> bool {
        let mut has_moved = false;
        for peer in std::mem::take(&mut self.stalled) {
            self.peers[peer].stall = None;
            if let Some(parked) = self.peers[peer].parked.take() {
                match self.handle(peer, parked.0, parked.1) {
                    Ok(()) => has_moved = true,
                    Err(fault) => has_moved |= self.on_fault(peer, fault),
                }
            }
            self.links.revisit(peer);
        }
        has_moved
    }
}
