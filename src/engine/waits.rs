//! Waiting for requests, and finding out when that is in vain.

use super::progress::Look;
use super::receive::Receive;
use super::requests::{Request, RequestId, State};
use super::{ANY_SOURCE, Engine, Envelope};
use crate::{Deadline, Error, Result, Status};

impl Engine {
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

    /// Cancels a request that waits for something that cannot happen.
    pub(super) fn cancel_if_hopeless(&mut self, id: RequestId, look: Look) -> bool {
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
