//! The life of a request: its result, its scope, waiting for it and cancelling it.

use super::progress::Look;
use super::receive::Receive;
use super::send::Send;
use super::{ANY_SOURCE, Engine, Envelope};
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

pub type ScopeId = usize;
pub type Outcome = Result<Status, Box<Error>>;

pub(super) struct Request {
    /// For a receive, its source once it has matched.
    pub peer: usize,
    pub buffer: Buffer,
    pub state: State,
    scope: Option<ScopeId>,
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

#[derive(Default)]
pub(super) struct ScopeState {
    pending: usize,
    handles: usize,
    /// The first failure of a request that has no handle to report it.
    failure: Option<Error>,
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
                    state: State::Confirming(Status { source: 0, tag: 0, len: 0 }),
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
            Err(_) => std::mem::replace(outcome, Ok(Status { source: 0, tag: 0, len: 0 })),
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

    /// Waits until one of the requests is done, and returns its position.
    #[inline]
    pub fn wait_any(
        &mut self,
        ids: impl Iterator<Item = RequestId> + Clone,
        deadline: Deadline,
    ) -> Option<usize> {
        let mut seen = None;
        self.wait(deadline, |engine, look| engine.first_done(ids.clone(), look, &mut seen))
    }

    /// Waits until all the requests are done, or one has failed, and gives the position of that one.
    /// `None` at the deadline.
    #[inline]
    pub fn wait_all(&mut self, ids: &[RequestId], deadline: Deadline) -> Option<Option<usize>> {
        let (mut rest, mut seen) = (ids, 0);
        self.wait(
            deadline,
            #[inline(always)]
            |engine, look| {
                if look != Look::Quick {
                    rest.iter().any(|&id| engine.cancel_if_hopeless(id, look));
                }
                while let [first, later @ ..] = rest
                    && engine.is_done(*first)
                {
                    rest = later;
                }
                let is_news = std::mem::replace(&mut seen, engine.failures) != engine.failures;
                let failed = || ids.iter().position(|&id| engine.failure(id).is_some());
                let failed = is_news.then(failed).flatten();
                (rest.is_empty() || failed.is_some()).then_some(failed)
            },
        )
    }

    #[inline]
    pub fn failure(&self, id: RequestId) -> Option<&Error> {
        if let State::Done(Err(error)) = &self.requests[id].state { Some(error) } else { None }
    }

    /// One look of a wait for any of the requests. `seen` starts as `None`, and is kept for the next.
    #[inline]
    pub fn first_done(
        &mut self,
        mut ids: impl Iterator<Item = RequestId> + Clone,
        look: Look,
        seen: &mut Option<u64>,
    ) -> Option<usize> {
        if look != Look::Quick {
            // While a peer can end the wait, the program may yet match those that need itself.
            let look =
                if ids.clone().any(|id| self.needs_peer(id)) { Look::Thorough } else { look };
            ids.clone().any(|id| self.cancel_if_hopeless(id, look));
        }
        let is_news = seen.replace(self.completions) != Some(self.completions);
        is_news.then(|| ids.position(|id| self.is_done(id))).flatten()
    }

    fn needs_peer(&mut self, id: RequestId) -> bool {
        match &self.requests[id] {
            Request { peer: ANY_SOURCE, state: State::Receive(receive), .. } => {
                self.groups.audience(receive.pattern.context).open > 0
            }
            request => Some(request.peer) != self.rank,
        }
    }

    /// Waits for a request. At the deadline it is cancelled, with `Timeout`.
    #[inline(never)]
    pub fn conclude_by(&mut self, id: RequestId, deadline: Deadline) {
        if self.wait_any(std::iter::once(id), deadline).is_none() {
            let timeout = self.timeout(self.requests[id].peer);
            self.stop(id, timeout);
        }
    }

    /// As [`Self::conclude_by`], and collects it.
    #[inline]
    pub fn complete(&mut self, id: RequestId, deadline: Deadline) -> Result<Status> {
        self.conclude_by(id, deadline);
        self.collect(id).0.map_err(|error| *error)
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

    /// Cancels a request that waits for something that cannot happen.
    fn cancel_if_hopeless(&mut self, id: RequestId, look: Look) -> bool {
        let Some(request) = self.requests.get(id) else { return false };
        let trouble = match request.state {
            State::Done(_) | State::Confirming(_) => None,
            State::Receive(Receive { pattern, .. }) if !self.is_matched(id) => {
                self.why_nothing_comes(pattern, look)
            }
            _ if look == Look::Stuck && Some(request.peer) == self.rank => Some(Error::Deadlock),
            _ => self.peers[request.peer].stall.clone(),
        };
        trouble.map(|reason| self.cancel(id, reason)).is_some()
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

    pub fn open_scope(&mut self) -> ScopeId {
        self.scopes.insert(ScopeState::default())
    }

    fn members(&self, scope: ScopeId) -> Vec<RequestId> {
        self.requests_where(|request| request.scope == Some(scope))
    }

    /// Finishes a scope's requests. From the first failure on, those not yet matched are cancelled.
    pub fn close_scope(&mut self, scope: ScopeId, has_failed: bool) -> Result<()> {
        let mut has_cancelled = false;
        self.wait(Deadline::Never, |engine, look| {
            if look != Look::Quick {
                engine.note_failures_of_handles(scope);
            }
            let ScopeState { pending, failure, .. } = &engine.scopes[scope];
            let has_failed = has_failed || failure.is_some();
            if *pending > 0 && (look != Look::Quick || has_failed && !has_cancelled) {
                has_cancelled = has_failed;
                engine.prune_scope(scope, has_failed, look);
            }
            (engine.scopes[scope].pending == 0).then_some(())
        });
        self.note_failures_of_handles(scope)
            .into_iter()
            .for_each(|id| self.requests[id].scope = None);
        let failure = self.scopes.remove(scope).failure;
        self.close_groups_put_off();
        failure.map_or(Ok(()), Err)
    }

    /// Handles that outlive a scope's body keep their results, but the scope reports them too.
    /// Returns the scope's members, if it has such handles.
    fn note_failures_of_handles(&mut self, scope: ScopeId) -> Vec<RequestId> {
        let members = if self.scopes[scope].handles > 0 { self.members(scope) } else { Vec::new() };
        for &id in &members {
            if let State::Done(Err(error)) = &self.requests[id].state {
                self.scopes[scope].failure.get_or_insert_with(|| (**error).clone());
            }
        }
        members
    }

    fn prune_scope(&mut self, scope: ScopeId, has_failed: bool, look: Look) {
        for id in self.members(scope) {
            match self.requests.get(id) {
                Some(_) if has_failed && !self.is_matched(id) => {
                    self.cancel(id, Error::Cancelled);
                }
                _ => drop(self.cancel_if_hopeless(id, look)),
            }
        }
    }

    pub fn disown_scope(&mut self, scope: ScopeId) {
        self.members(scope).into_iter().for_each(|id| self.disown(id));
    }

    /// A send and a receive at once. If either fails, the other is cancelled.
    pub fn complete_both(
        &mut self,
        send: RequestId,
        receive: RequestId,
        pattern: Envelope,
        deadline: Deadline,
    ) -> Result<Status> {
        let both = [send, receive];
        let first = self.wait_any(both.into_iter(), deadline).map(|index| both[index]);
        let failure = first.and_then(|id| self.failure(id).cloned());
        let failure = match failure {
            // That must not take our send down with it, nor leave the peer's waiting as ours does.
            Some(Error::TooLong { .. }) => self.fetch_unmatched(pattern).err(),
            other => other,
        };
        if let Some(failure) = failure {
            both.into_iter().for_each(|id| self.stop(id, failure.clone()));
        }
        let sent = self.complete(send, deadline);
        if let Err(error) = &sent {
            self.stop(receive, error.clone());
        }
        match (sent, self.complete(receive, deadline)) {
            (Ok(_), received) => received.map_err(Error::after_sending),
            (Err(send), Ok(received)) => Err(Error::OnlyReceived { received, send: send.into() }),
            (Err(error), Err(_)) => Err(error),
        }
    }

    /// Why no message can come from the pattern's source, if that is so.
    pub(super) fn why_nothing_comes(&mut self, pattern: Envelope, look: Look) -> Option<Error> {
        let only_ourselves = (look == Look::Stuck).then_some(Error::Deadlock);
        let source = pattern.source();
        if self.is_closed {
            return Some(Error::ClosedHere);
        }
        if source != ANY_SOURCE {
            let trouble = self.end_of(source).cloned().or(self.peers[source].stall.clone());
            return trouble.or(only_ourselves.filter(|_| Some(source) == self.rank));
        }
        let audience = self.groups.audience(pattern.context);
        if let Some(net) = &mut self.links.net {
            net.reach_anyone(audience.roster.as_ref().map(|roster| &roster.peers[..]));
        }
        if let Some(peer) = audience.unreported.pop_front() {
            return self.peers[peer].end.clone();
        }
        if let Some(&peer) = self.stalled.iter().find(|&&peer| audience.includes(peer)) {
            return self.peers[peer].stall.clone();
        }
        if audience.open > 0 || self.backlog.iter().any(|&peer| audience.includes(peer)) {
            return None;
        }
        let peers = self.peers.iter().enumerate();
        let mut held = peers.filter(|(peer, state)| state.is_held && audience.includes(*peer));
        held.find_map(|(_, state)| state.end.clone()).or(only_ourselves)
    }
}
