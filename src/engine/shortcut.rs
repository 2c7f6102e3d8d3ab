//! Whole messages that go straight from a ring to their receive, and never become engine state.
//!
//! Each shortcut either gives the result that the long way would, or changes nothing.

use super::{ANY_SOURCE, Engine, Envelope};
use crate::transport::{Content, Front, Whole};
use crate::{Deadline, Status};

/// With more links than this to poll, a full pass is due, which forgets the idle ones.
const MOST_POLLED: usize = 16;

impl Engine {
    /// Whether nothing else would move if we made progress, so that a wait can poll just one thing.
    #[inline(always)]
    fn is_quiet(&self) -> bool {
        self.unfinished == 0
            && self.incoming.is_empty()
            && self.backlog.is_empty()
            && self.stalled.is_empty()
            && !self.links.needs_pass()
    }

    /// The frame that comes next from the pattern's source, and who that is.
    #[inline(always)]
    fn next_in_line(&mut self, pattern: Envelope) -> (usize, Front) {
        if pattern.source() != ANY_SOURCE {
            return (pattern.source(), self.links.front(pattern.source(), true));
        }
        let count = self.links.shm.list_active();
        // With no network, a link's number is its peer's.
        if count > MOST_POLLED || self.links.net.is_some() {
            return (0, Front::Other);
        }
        for _ in 0..count {
            // In turn, so that a flood from one peer starves no other.
            self.turn = if self.turn + 1 < count { self.turn + 1 } else { 0 };
            let peer = self.links.shm.active(self.turn);
            match self.links.shm.front(peer) {
                Front::Empty => {}
                front => return (peer, front),
            }
        }
        (0, Front::Empty)
    }

    /// The message that a new receive would get, if it is whole and is there, or if `may_wait` comes soon.
    #[inline(always)]
    fn find_in_rings(&mut self, pattern: Envelope, may_wait: bool) -> Option<(usize, Whole)> {
        if !self.is_quiet() || self.is_review_due(pattern) || self.unmatched.find(pattern).is_some()
        {
            return None;
        }
        let mut poll = 0;
        loop {
            match self.next_in_line(pattern) {
                (peer, Front::Message(message)) if pattern.admits(message.label) => {
                    return Some((peer, message));
                }
                (_, Front::Empty) if !may_wait => return None,
                // Asking a socket is pause enough, and its answer takes many more looks.
                (peer, Front::Empty)
                    if self.links.is_on_socket(peer) && poll < self.pace.spins() * 8 => {}
                (_, Front::Empty) if self.pace.linger(poll) => {}
                _ => return None,
            }
            poll += 1;
        }
    }

    #[inline(always)]
    fn await_in_rings(&mut self, pattern: Envelope, deadline: Deadline) -> Option<(usize, Whole)> {
        self.find_in_rings(pattern, !matches!(deadline, Deadline::Now))
    }

    #[inline(always)]
    fn copy_found(&mut self, (peer, message): (usize, Whole), buffer: &mut [u8]) -> Option<Status> {
        self.links.copy_front(peer, message, buffer.get_mut(..message.len)?)?;
        if message.len == buffer.len() {
            self.open_lane_if_quiet(peer);
        }
        Some(message.label.status(peer, message.len))
    }

    /// A pass or a new request closes the lane again, and only those can end the quiet.
    #[inline(always)]
    fn open_lane_if_quiet(&mut self, peer: usize) {
        if self.is_quiet() && self.peers[peer].unmatched == 0 {
            self.links.open_inbound_lane(peer, |yields| self.pace.for_lane(yields));
        }
    }

    /// For a blocking receive.
    #[inline(always)]
    pub fn copy_soon(
        &mut self,
        pattern: Envelope,
        buffer: &mut [u8],
        deadline: Deadline,
    ) -> Option<Status> {
        let found = self.await_in_rings(pattern, deadline)?;
        self.copy_found(found, buffer)
    }

    /// For a blocking receive in place, of elements of the given size.
    #[inline(always)]
    pub(super) fn view_soon(
        &mut self,
        pattern: Envelope,
        element: usize,
        deadline: Deadline,
    ) -> Option<(Status, Content)> {
        let (peer, message) = self.await_in_rings(pattern, deadline)?;
        if !message.len.is_multiple_of(element) {
            return None;
        }
        let status = message.label.status(peer, message.len);
        let payload = self.links.view_front(peer, message).ok()?;
        if !matches!(payload, Content::Shared(_)) {
            self.open_lane_if_quiet(peer);
        }
        Some((status, payload))
    }

    /// For a nonblocking receive whose message is already there.
    #[inline(always)]
    pub fn copy_now(&mut self, pattern: Envelope, buffer: &mut [u8]) -> Option<Status> {
        // Earlier receives of a stream would otherwise send all later ones the long way too.
        let peer = pattern.source();
        while !self.posted.is_empty() {
            if peer == ANY_SOURCE || !self.links.is_local(peer) || self.peers[peer].parked.is_some()
            {
                return None;
            }
            let Front::Message(message) = self.links.front(peer, false) else { return None };
            self.copy_to_posted(peer, message)?;
        }
        let found = self.find_in_rings(pattern, false)?;
        self.copy_found(found, buffer)
    }

    /// For a message at the front of the peer's ring that fits a posted receive's buffer.
    #[inline(always)]
    pub(super) fn copy_to_posted(&mut self, peer: usize, message: Whole) -> Option<()> {
        let envelope = Envelope::new(peer, message.label);
        let (place, id) = self.posted.find_recent(envelope)?;
        let request = &mut self.requests[id];
        let region = request.buffer.region().filter(|region| region.len() >= message.len)?;
        self.links.copy_front(peer, message, region.get_mut(0..message.len))?;
        self.posted.remove_recent(place);
        self.finish(id, Ok(envelope.status(message.len)));
        Some(())
    }
}
