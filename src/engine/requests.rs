//! The life of a request: its result, its handle, and cancelling it.

use super::receive::Receive;
use super::send::Send;
use super::{Engine, ScopeId};
use crate::sys::region::{Ended, Region};
use crate::{Deadline, Error, Result, Status};

slotmap::new_key_type! {
    /// Never reused, so a stale one in a queue or from a peer finds nothing.
    pub struct RequestId;
}

impl RequestId {
    #[inline(always)]
    pub fn to_word(self) -> u64 {
        slotmap::Key::data(&self).as_ffi()
    }

    #[inline(always)]
    pub fn from_word(word: u64) -> Self {
        slotmap::KeyData::from_ffi(word).into()
    }
}

pub type Outcome = Result<Status, Box<Error>>;

pub(super) struct Request {
    /// For a receive, its source once it has matched.
    pub peer: usize,
    pub buffer: Buffer,
    pub state: State,
    pub scope: Option<ScopeId>,
    has_handle: bool,
}

pub(super) enum Buffer {
    None,
    Lent(Region),
    Returned(Ended),
}

impl Buffer {
    #[inline]
    pub fn region(&mut self) -> Option<&mut Region> {
        if let Self::Lent(region) = self { Some(region) } else { None }
    }

    #[inline(always)]
    fn take_ended(&mut self) -> Option<Ended> {
        let Self::Returned(_) = self else { return None };
        let Self::Returned(ended) = std::mem::replace(self, Self::None) else { unreachable!() };
        Some(ended)
    }

    #[inline(always)]
    pub fn give_back(&mut self) {
        if let Self::Lent(_) = self
            && let Self::Lent(region) = std::mem::replace(self, Self::None)
        {
            *self = Self::Returned(region.end());
        }
    }
}

pub(super) enum State {
    Send(Send),
    Receive(Receive),
    /// Done but for the frame that tells the peer, which a caller that left now might never send.
    Confirming(Status),
    Done(Outcome),
}

/// An assignment to what owns nothing. With no drop between, the value is made in its place.
#[inline(always)]
fn overwrite<T>(place: &mut T, value: T) {
    std::mem::forget(std::mem::replace(place, value));
}

impl Engine {
    /// Fills the request in where it lies, since a move would stall on the fields just stored.
    #[inline(always)]
    pub(super) fn add_request(
        &mut self,
        peer: usize,
        region: Option<Region>,
        scope: Option<ScopeId>,
        state: impl FnOnce() -> State,
    ) -> RequestId {
        if let Some(scope) = scope {
            self.scopes[scope].pending += 1;
            self.scopes[scope].handles += 1;
        }
        let id = self.add_blank_request();
        let request = &mut self.requests[id];
        (request.peer, request.scope) = (peer, scope);
        overwrite(&mut request.buffer, region.map_or(Buffer::None, Buffer::Lent));
        overwrite(&mut request.state, state());
        id
    }

    /// For a transfer that took a shortcut, and whose status has no other place.
    pub fn add_done_request(&mut self, status: Status) -> RequestId {
        let state = State::Done(Ok(status));
        let (peer, buffer) = (status.source, Buffer::None);
        self.requests.insert(Request { peer, buffer, state, scope: None, has_handle: true })
    }

    #[inline(never)]
    fn add_blank_request(&mut self) -> RequestId {
        self.links.shm.close_inbound_lanes();
        self.unfinished += 1;
        self.requests.insert_with_key(|_| {
            const {
                Request {
                    peer: 0,
                    buffer: Buffer::None,
                    state: State::Confirming(Status { source: 0, tag: 0, bytes: 0 }),
                    scope: None,
                    has_handle: true,
                }
            }
        })
    }

    #[inline(always)]
    pub(super) fn finish(&mut self, id: RequestId, outcome: Outcome) {
        let request = &mut self.requests[id];
        request.buffer.give_back();
        self.failures += u64::from(outcome.is_err());
        match request.state {
            State::Receive(_) => overwrite(&mut request.state, State::Done(outcome)),
            _ => request.state = State::Done(outcome),
        }
        self.unfinished -= 1;
        self.completions += 1;
        if let Some(scope) = request.scope {
            self.scopes[scope].pending -= 1;
        }
        if !request.has_handle {
            self.forget(id);
        }
    }

    #[cold]
    pub(super) fn fail(&mut self, id: RequestId, error: Error) {
        self.finish(id, Err(error.into()));
    }

    /// Removes a finished request that nobody will collect, keeping its failure for whoever is next.
    #[inline(never)]
    fn forget(&mut self, id: RequestId) {
        let Request { scope, peer, .. } = self.requests[id];
        if let Err(error) = self.remove_request(id).0 {
            match scope {
                Some(scope) => self.scopes[scope].failure.get_or_insert(*error),
                None => self.peers[peer].lost_send.get_or_insert(*error),
            };
        }
    }

    #[inline(always)]
    fn remove_request(&mut self, id: RequestId) -> (Outcome, Option<Ended>) {
        let Request { state: State::Done(outcome), buffer, .. } = &mut self.requests[id] else {
            unreachable!("only finished requests are removed");
        };
        let outcome = match outcome {
            Ok(status) => Ok(*status),
            Err(_) => std::mem::replace(outcome, Ok(Status { source: 0, tag: 0, bytes: 0 })),
        };
        let ended = buffer.take_ended();
        // It owns nothing now.
        std::mem::forget(self.requests.remove(id));
        (outcome, ended)
    }

    #[inline]
    pub fn is_done(&self, id: RequestId) -> bool {
        matches!(self.requests[id].state, State::Done(_))
    }

    /// Removes a finished request.
    #[inline(always)]
    pub fn collect(&mut self, id: RequestId) -> (Outcome, Option<Ended>) {
        self.requests[id].scope.inspect(|&scope| self.scopes[scope].handles -= 1);
        self.remove_request(id)
    }

    /// Ends a request now: with `reason`, unless it turns out to be complete.
    pub fn stop(&mut self, id: RequestId, reason: Error) {
        self.cancel(id, reason);
        self.wait_any(std::iter::once(id), Deadline::Never);
    }

    /// Leaves the request unfinished only if there is no memory to set a half-received message aside.
    pub(super) fn cancel(&mut self, id: RequestId, reason: Error) {
        match self.requests[id].state {
            State::Send(_) => self.withdraw(id, reason),
            State::Receive(_) => self.cancel_receive(id, reason),
            State::Confirming(status) => self.finish(id, Ok(status)),
            State::Done(_) => {}
        }
    }

    pub fn is_matched(&self, id: RequestId) -> bool {
        match &self.requests[id].state {
            State::Send(send) => send.is_matched,
            State::Receive(receive) => receive.is_matched(),
            State::Confirming(_) | State::Done(_) => true,
        }
    }

    pub(super) fn timeout(&self, peer: usize) -> Error {
        Error::Timeout { peer: self.name(peer), withdrawn: true }
    }

    /// Called when a request's handle is dropped. Returns the proof that its buffer is free, unless
    /// its scope goes on using that.
    #[inline]
    pub fn release(&mut self, id: RequestId) -> Option<Ended> {
        let Some(scope) = self.requests[id].scope else { return self.release_unscoped(id) };
        self.scopes[scope].handles -= 1;
        self.requests[id].has_handle = false;
        if self.is_done(id) {
            self.forget(id);
        }
        None
    }

    /// A send goes on from a copy, since dropping it would lose a message. A receive is cancelled.
    fn release_unscoped(&mut self, id: RequestId) -> Option<Ended> {
        if !matches!(self.requests[id].state, State::Send(_)) {
            self.stop(id, Error::Cancelled);
        } else if self.detach(id) {
            let request = &mut self.requests[id];
            request.has_handle = false;
            return request.buffer.take_ended();
        }
        self.wait_any(std::iter::once(id), Deadline::Never);
        self.collect(id).1
    }

    /// Fails a request in a forked child, without touching anything that the parent shares.
    pub fn disown(&mut self, id: RequestId) {
        let request = &mut self.requests[id];
        request.buffer.give_back();
        request.state = State::Done(Err(Error::Forked.into()));
    }

    pub(super) fn requests_where(&self, wanted: impl Fn(&Request) -> bool) -> Vec<RequestId> {
        self.requests.iter().filter(|(_, request)| wanted(request)).map(|(id, _)| id).collect()
    }
}
