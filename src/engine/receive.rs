//! A receive and a message, from their start to their match.

use super::incoming::TransferKey;
use super::progress::Look;
use super::requests::State;
use super::send::LOCAL_EAGER_LIMIT;
use super::{ANY_SOURCE, Engine, Envelope, RequestId, ScopeId};
use crate::bytes::Bytes;
use crate::sys::region::{Lease, Region};
use crate::sys::{coarse_millis, copy};
use crate::transport::shm::LIFE_CHECK_PERIOD;
use crate::transport::{Content, Label, TransferId};
use crate::{Deadline, Error, Result, Status};

/// What an unmatched message is charged for its place in the queues.
pub(super) const MESSAGE_OVERHEAD: usize = 192;
/// This many of a peer's small unmatched messages may wait in its heap. More are copied out.
const HELD_IN_PLACE: usize = 16;
/// As that, for the small messages that the program keeps.
const KEPT_IN_PLACE: usize = 128;

/// Copies a small message out of its sender's heap: many should tie up our memory, not its blocks.
#[cold]
fn free_sender(payload: Content) -> Content {
    let is_small = matches!(payload, Content::Shared(_)) && payload.len() <= LOCAL_EAGER_LIMIT;
    let copy = is_small.then(|| Bytes::copy_of(&payload).ok()).flatten();
    copy.map_or(payload, Content::Private)
}

/// What a receive does with its message.
#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    /// Copies it to the buffer, if it fits.
    Buffer,
    /// Copies what fits, and drops the rest.
    Truncating,
    /// Hands it over where it lies, if it is made of elements of this size.
    InPlace(usize),
}

pub(super) struct Receive {
    pub pattern: Envelope,
    order: u64,
    pub target: Target,
    /// Decides what may touch the buffer before the message is complete.
    pub deadline: Deadline,
    pub stage: Stage,
}

#[derive(Clone, Copy)]
pub(super) enum Stage {
    Posted,
    Matched(TransferKey),
}

impl Receive {
    pub fn is_matched(&self) -> bool {
        matches!(self.stage, Stage::Matched(_))
    }
}

pub(super) struct Arrival {
    pub body: Body,
    /// Its share of the limit on unmatched messages.
    pub charge: usize,
}

pub(super) enum Body {
    Whole(Content),
    Offered(TransferId),
}

impl Engine {
    /// A receive that is complete or cancelled when this returns.
    #[inline(always)]
    pub fn receive_into(
        &mut self,
        pattern: Envelope,
        buffer: &mut [u8],
        deadline: Deadline,
    ) -> Result<Status> {
        match self.copy_soon(pattern, buffer, deadline) {
            Some(status) => Ok(status),
            None => self.receive_by_request(pattern, Some(buffer), Target::Buffer, deadline),
        }
    }

    #[inline(always)]
    pub fn receive_in_place(
        &mut self,
        pattern: Envelope,
        element: usize,
        deadline: Deadline,
    ) -> Result<(Status, Content)> {
        let keep = |(status, payload): (Status, Content)| match &payload {
            Content::Shared(view) if view.held() > KEPT_IN_PLACE => (status, free_sender(payload)),
            _ => (status, payload),
        };
        if let Some(received) = self.view_soon(pattern, element, deadline) {
            return Ok(keep(received));
        }
        let status = self.receive_by_request(pattern, None, Target::InPlace(element), deadline)?;
        Ok(keep((status, self.delivered.take().expect("a finished receive has its message"))))
    }

    #[inline(never)]
    fn receive_by_request(
        &mut self,
        pattern: Envelope,
        buffer: Option<&mut [u8]>,
        target: Target,
        deadline: Deadline,
    ) -> Result<Status> {
        Lease::run(|lease| {
            let region = buffer.map(|buffer| lease.write(buffer));
            let id = self.start_receive(pattern, region, target, deadline, None);
            self.complete(id, deadline)
        })
    }

    pub fn probe(&mut self, pattern: Envelope, deadline: Deadline) -> Result<Status> {
        // An offer that is already here may have its withdrawal waiting in the ring.
        self.progress();
        let found = self.wait(deadline, |engine, look| match engine.unmatched.find(pattern) {
            Some(index) => {
                let (envelope, arrival) = engine.unmatched.get(index);
                Some(Ok(envelope.status(engine.len_of(envelope, &arrival.body))))
            }
            None if look == Look::Quick => None,
            None => engine.why_nothing_comes(pattern, look).map(Err),
        });
        found.unwrap_or_else(|| Err(self.timeout(pattern.source())))
    }

    #[inline(always)]
    pub fn start_receive(
        &mut self,
        pattern: Envelope,
        region: Option<Region>,
        target: Target,
        deadline: Deadline,
        scope: Option<ScopeId>,
    ) -> RequestId {
        let order = self.take_order();
        let id = self.add_request(pattern.source(), region, scope, || {
            State::Receive(Receive { pattern, order, target, deadline, stage: Stage::Posted })
        });
        self.post(id, pattern.source(), pattern.label(), order);
        id
    }

    /// Takes the pattern in parts, which fit registers.
    #[inline(never)]
    fn post(&mut self, id: RequestId, source: usize, label: Label, order: u64) {
        let pattern = Envelope::new(source, label);
        if self.is_review_due(pattern)
            && let Some(death) = self.review(pattern)
        {
            return self.fail(id, death);
        }
        self.match_or_queue(id, pattern, order);
    }

    /// An any-source receive that always finds a message must still hear of a death.
    #[inline(always)]
    pub(super) fn is_review_due(&mut self, pattern: Envelope) -> bool {
        pattern.source() == ANY_SOURCE
            && (!self.groups.audience(pattern.context).unreported.is_empty()
                || coarse_millis() >= self.next_review)
    }

    /// The death that the receive must report, once the dead peer has no message left for it.
    #[cold]
    fn review(&mut self, pattern: Envelope) -> Option<Error> {
        if self.groups.audience(pattern.context).unreported.is_empty() {
            self.next_review = coarse_millis() + LIFE_CHECK_PERIOD;
            self.links.shm.check_lives();
            self.progress();
        }
        let label = pattern.label();
        let is_drained =
            |peer: &mut usize| self.unmatched.find(Envelope::new(*peer, label)).is_none();
        let dead = self.groups.audience(pattern.context).unreported.pop_front_if(is_drained)?;
        self.peers[dead].end.clone()
    }

    #[inline]
    pub(super) fn receive_state(&mut self, id: RequestId) -> &mut Receive {
        let State::Receive(receive) = &mut self.requests[id].state else {
            unreachable!("not a receive");
        };
        receive
    }

    /// Puts a receive whose message was withdrawn back in its place.
    pub(super) fn repost(&mut self, id: RequestId) {
        let receive = self.receive_state(id);
        let Receive { pattern, order, .. } = *receive;
        receive.stage = Stage::Posted;
        self.requests[id].peer = pattern.source();
        self.match_or_queue(id, pattern, order);
    }

    /// Gives a receive the oldest message that it takes, or queues it.
    #[inline(always)]
    fn match_or_queue(&mut self, id: RequestId, pattern: Envelope, order: u64) {
        match self.unmatched.find(pattern) {
            Some(index) => self.take_unmatched(id, index),
            None if pattern.source() != ANY_SOURCE && self.end_of(pattern.source()).is_some() => {
                self.peers[pattern.source()]
                    .end
                    .clone()
                    .into_iter()
                    .for_each(|end| self.fail(id, end))
            }
            None => self.posted.insert(pattern, order, id),
        }
    }

    /// How the peer has ended, if it has. Only a connection would tell us that of a remote one.
    #[inline(always)]
    pub(super) fn end_of(&mut self, peer: usize) -> Option<&Error> {
        self.links.remote(peer).into_iter().for_each(|net| net.reach(peer));
        self.peers[peer].end.as_ref()
    }

    /// How the pattern's source has ended, if it has, and has left no message that fits.
    pub fn end_with_nothing_for(&mut self, pattern: Envelope) -> Option<Error> {
        let end = self.end_of(pattern.source()).cloned();
        end.filter(|_| self.unmatched.find(pattern).is_none())
    }

    fn take_unmatched(&mut self, id: RequestId, index: usize) {
        let (envelope, arrival) = self.unmatched.get(index);
        let (len, transfer) = (self.len_of(envelope, &arrival.body), arrival.body.transfer());
        if self.suits(id, envelope, len, transfer) {
            let body = self.remove_unmatched(index);
            self.bind(id, envelope, body);
        }
    }

    pub(super) fn remove_unmatched(&mut self, index: usize) -> Body {
        self.peers[self.unmatched.get(index).0.source()].unmatched -= 1;
        let Arrival { body, charge } = self.unmatched.remove(index);
        self.unmatched_bytes -= charge;
        body
    }

    #[inline]
    fn len_of(&self, envelope: Envelope, body: &Body) -> usize {
        match body {
            Body::Whole(payload) => payload.len(),
            Body::Offered(transfer) => self.incoming[&(envelope.source(), *transfer)].len,
        }
    }

    /// Gives a message to the oldest receive that takes it, or queues it.
    #[inline]
    pub(super) fn arrive(&mut self, envelope: Envelope, order: u64, body: Body) {
        let len = self.len_of(envelope, &body);
        while let Some(id) = self.posted.take(envelope) {
            if self.suits(id, envelope, len, body.transfer()) {
                return self.bind(id, envelope, body);
            }
        }
        self.keep_unmatched(envelope, order, body);
    }

    fn keep_unmatched(&mut self, envelope: Envelope, order: u64, body: Body) {
        let peer = &mut self.peers[envelope.source()];
        peer.unmatched += 1;
        let body = match body {
            Body::Whole(payload) if peer.unmatched > HELD_IN_PLACE => {
                Body::Whole(free_sender(payload))
            }
            body => body,
        };
        let key = body.transfer().map(|transfer| (envelope.source(), transfer));
        let charge = MESSAGE_OVERHEAD
            + match &body {
                Body::Whole(Content::Inline(..)) => 0,
                Body::Whole(payload) => payload.len(),
                Body::Offered(transfer) => {
                    self.incoming[&(envelope.source(), *transfer)].footprint()
                }
            };
        self.unmatched_bytes += charge;
        let index = self.unmatched.insert(envelope, order, Arrival { body, charge });
        key.inspect(|&key| self.leave_unmatched(key, index));
    }

    /// Whether the receive can take the message. If not, it fails, and the message is untouched.
    #[inline]
    fn suits(
        &mut self,
        id: RequestId,
        envelope: Envelope,
        len: usize,
        transfer: Option<TransferId>,
    ) -> bool {
        let capacity = self.requests[id].buffer.region().map_or(0, |region| region.len());
        let (source, tag) = (envelope.source(), envelope.tag);
        let error = match self.receive_state(id).target {
            Target::Buffer if len > capacity => {
                Error::TooLong { peer: self.name(source), tag, len, capacity }
            }
            Target::InPlace(element) if !len.is_multiple_of(element) => {
                Error::WrongType { peer: self.name(source), tag, len, element_size: element }
            }
            _ => match transfer.map(|transfer| self.prepare(id, (source, transfer), capacity)) {
                Some(Err(error)) => error,
                _ => return true,
            },
        };
        self.fail(id, error);
        false
    }

    #[inline]
    fn bind(&mut self, id: RequestId, envelope: Envelope, body: Body) {
        match body {
            Body::Whole(payload) => {
                let status = envelope.status(payload.len());
                self.deliver(id, payload);
                self.finish(id, Ok(status));
            }
            Body::Offered(transfer) => {
                let len = self.len_of(envelope, &body);
                self.begin(id, (envelope.source(), transfer));
                self.invite_if_due(envelope.source(), len);
            }
        }
    }

    #[inline]
    pub(super) fn deliver(&mut self, id: RequestId, payload: Content) {
        match self.requests[id].buffer.region() {
            Some(region) => {
                let len = payload.len().min(region.len());
                copy(region.get_mut(0..len), &payload[..len]);
            }
            None => self.delivered = Some(payload),
        }
    }

    /// Fails a receive with `reason`, leaving its message, if it has one, for another.
    pub(super) fn cancel_receive(&mut self, id: RequestId, reason: Error) {
        match self.receive_state(id).stage {
            Stage::Matched(key) => self.set_aside(id, key, reason),
            Stage::Posted => {
                self.posted.remove(id);
                self.fail(id, reason);
            }
        }
    }

    pub(super) fn name(&self, peer: usize) -> crate::Peer {
        if peer == ANY_SOURCE { crate::Peer::Any } else { self.peers[peer].name }
    }
}

impl Body {
    #[inline]
    fn transfer(&self) -> Option<TransferId> {
        if let Self::Offered(transfer) = self { Some(*transfer) } else { None }
    }
}
