//! Peers coming and going.

use std::collections::VecDeque;
use std::time::Duration;

use super::requests::State;
use super::send::Queued;
use super::{ANY_SOURCE, Engine, RequestId};
use crate::transport::shm::{Card, MAX_LINKS};
use crate::transport::{Ending, Fault, Frame, Payload};
use crate::{Deadline, Error, Peer, Result};

pub(super) struct PeerState {
    pub name: Peer,
    pub outbox: VecDeque<Queued>,
    /// Sends with data to go, once the outbox is empty.
    pub streams: VecDeque<RequestId>,
    /// Requests whose last frame a socket has not taken all of yet.
    pub unflushed: Vec<RequestId>,
    pub is_in_backlog: bool,
    /// How many of the unmatched messages are its.
    pub unmatched: usize,
    /// The receive that last matched one of its offers.
    pub latest_match: RequestId,
    /// A frame that we have no memory for, and that holds up those behind it.
    pub parked: Option<Box<(Frame, Payload)>>,
    pub stall: Option<Error>,
    /// Set once its last frame has been taken.
    pub end: Option<Error>,
    /// The first failure of a send that nobody was waiting for.
    pub lost_send: Option<Error>,
    /// False once the program has let go of the connection, and its number is free.
    pub is_held: bool,
}

impl PeerState {
    pub fn has_backlog(&self) -> bool {
        !(self.outbox.is_empty() && self.streams.is_empty() && self.unflushed.is_empty())
    }
}

impl Engine {
    /// The lowest number that a new connection can have.
    pub fn vacant_peer(&mut self) -> Result<usize> {
        self.links.shm.check_lives();
        self.links.shm.evict_departed();
        let is_free = |&peer: &usize| {
            self.peers.get(peer).is_none_or(|state| !state.is_held)
                && self.links.shm.is_vacant(peer)
        };
        let (action, limit, value) = ("accept", "connections of one listener", MAX_LINKS as u64);
        (0..MAX_LINKS).find(is_free).ok_or(Error::Limit { action, limit, value, needed: value + 1 })
    }

    /// Adds the card's owner as `peer`, on vacant link number `link`. It knows us as `our_number`.
    pub fn add_local_peer(
        &mut self,
        peer: usize,
        name: Peer,
        link: usize,
        card: Card,
        our_number: usize,
    ) -> Result<()> {
        if our_number >= MAX_LINKS {
            return Err(Error::Protocol { peer: name, reason: "a link that cannot exist" });
        }
        self.links.add_local(peer, link, card, our_number).map(|()| self.add_peer(peer, name))
    }

    /// Adds a peer that the network already has.
    pub fn add_remote_peer(&mut self, peer: usize, name: Peer) {
        self.links.add_route(peer, None);
        self.add_peer(peer, name);
    }

    /// `peer` is vacant, or the next number.
    fn add_peer(&mut self, peer: usize, name: Peer) {
        let state = PeerState {
            name,
            outbox: VecDeque::new(),
            streams: VecDeque::new(),
            unflushed: Vec::new(),
            is_in_backlog: self.backlog.contains(&peer),
            unmatched: 0,
            latest_match: RequestId::default(),
            parked: None,
            stall: None,
            end: None,
            lost_send: None,
            is_held: true,
        };
        match self.peers.get_mut(peer) {
            Some(old) => *old = state,
            None => self.peers.push(state),
        }
        self.groups.everyone.open += usize::from(Some(peer) != self.rank);
    }

    /// Connects to every remote rank, all of which do the same.
    pub fn connect_all(&mut self, deadline: Deadline) -> Result<()> {
        /// The lower rank of a pair calls. After this long the higher does too, to learn if it lives.
        const PATIENCE: Duration = Duration::from_millis(500);
        let remote: Vec<_> =
            (0..self.peers.len()).filter(|&peer| !self.links.is_local(peer)).collect();
        let (mut pending, rank) = (remote.clone(), self.rank);
        let soon = Deadline::from(deadline.remaining().map_or(PATIENCE, |time| time.min(PATIENCE)));
        for (called, deadline) in [(rank, soon), (None, deadline)] {
            let Some(net) = &mut self.links.net else { return Ok(()) };
            net.is_starting = true;
            pending.iter().filter(|&&peer| Some(peer) > called).for_each(|&peer| net.reach(peer));
            self.wait(deadline, |engine, _| {
                let net = engine.links.net.as_ref()?;
                pending.retain(|&peer| net.awaits_call(peer));
                pending.is_empty().then_some(())
            });
        }
        self.links.net.iter_mut().for_each(|net| net.is_starting = false);
        self.progress();
        let mut ends = remote.iter().filter_map(|&peer| self.peers[peer].end.clone());
        let failure = ends.find(|end| matches!(end, Error::Unreachable { .. }));
        let reason = "it did not answer within NEARWIRE_START_TIMEOUT; see firewalls and routes, and NEARWIRE_INTERFACES";
        let silent = pending
            .first()
            .map(|&peer| Error::Unreachable { peer: self.name(peer), reason: reason.into() });
        failure.or(silent).map_or(Ok(()), Err)
    }

    pub(super) fn error_for(&self, peer: usize, fault: Fault) -> Error {
        match fault {
            Fault::Ended(ending) => {
                self.peers[peer].end.clone().unwrap_or_else(|| self.error_for_ending(peer, ending))
            }
            Fault::Local(error) => *error,
        }
    }

    pub(super) fn error_for_ending(&self, peer: usize, ending: Ending) -> Error {
        let peer = self.name(peer);
        match ending {
            Ending::Closed => Error::Closed { peer, clean: true },
            Ending::Died => Error::Closed { peer, clean: false },
            Ending::Lost => Error::PeerLost { peer },
            Ending::Unreachable(reason) => Error::Unreachable { peer, reason: reason.into() },
            Ending::Broken(reason) => Error::Protocol { peer, reason },
        }
    }

    /// Fails all that still needs the peer, and closes the link. Its whole messages stay.
    pub(super) fn end_peer(&mut self, peer: usize, error: Error) {
        if self.peers[peer].end.is_some() {
            return;
        }
        // The adapter must be done with every buffer first. A local peer's claims need its link.
        let is_local = self.links.is_local(peer);
        let is_flushed = matches!(self.links.is_flushed(peer), Ok(true));
        if !is_local && !self.links.disconnect(peer) {
            let lost = if error.is_orderly_end() {
                Error::PeerLost { peer: self.name(peer) }
            } else {
                error.clone()
            };
            self.peers[peer].lost_send.get_or_insert(lost);
        }
        self.settle_unflushed(peer, (!is_flushed).then(|| error.clone()));
        let transfers: Vec<_> = self.incoming.keys().filter(|key| key.0 == peer).copied().collect();
        for key in transfers {
            if let Some(id) = self.drop_transfer(key) {
                let lost = Error::PeerLost { peer: self.name(peer) };
                self.fail(
                    id,
                    if matches!(error, Error::Closed { .. }) { lost } else { error.clone() },
                );
            }
        }
        // Nothing may be launched from here on, since it would only be withdrawn again.
        self.peers[peer].outbox.clear();
        self.peers[peer].streams.clear();
        for id in self.requests_where(|request| request.peer == peer) {
            self.cancel(id, error.clone());
        }
        if is_local {
            self.links.disconnect(peer);
        }
        if Some(peer) != self.rank {
            self.groups.lose(peer, &error);
        }
        let state = &mut self.peers[peer];
        state.outbox.clear();
        (state.parked, state.stall, state.end) = (None, None, Some(error));
        self.stalled.retain(|&stalled| stalled != peer);
    }

    /// Waits for the sends to `peer`, or to all for [`ANY_SOURCE`], that are still under way.
    fn linger(&mut self, peer: usize) -> Result<()> {
        let mut sends = self.requests_where(|request| {
            matches!(request.state, State::Send(_)) && (peer == request.peer || peer == ANY_SOURCE)
        });
        let is_panicking = std::thread::panicking();
        let deadline = if is_panicking { Deadline::Now } else { self.config.close_timeout.into() };
        let mut first_unfinished = |engine: &mut Self| {
            let is_over = |id: &mut RequestId| {
                engine.requests.get(*id).is_none_or(|request| request.outgoing().is_none())
            };
            while sends.pop_if(is_over).is_some() {}
            sends.last().map(|&id| engine.requests[id].peer)
        };
        self.wait(deadline, |engine, _| first_unfinished(engine).is_none().then_some(()));
        let unfinished = first_unfinished(self);
        let undelivered = if is_panicking { None } else { self.close_remote(peer, deadline) };
        unfinished.or(undelivered).map_or(Ok(()), |peer| Err(self.timeout(peer)))
    }

    /// Waits until the hosts of remote peers have all that was sent. Returns one that has not.
    fn close_remote(&mut self, peer: usize, deadline: Deadline) -> Option<usize> {
        let is_closed = |engine: &mut Self, peer: usize| {
            let is_owed = |item: &Queued| matches!(item, Queued::Control(Frame::Given(_), _));
            let owes = engine.peers[peer].outbox.iter().any(is_owed);
            engine.links.remote(peer).is_none_or(|net| !owes && net.close(peer))
        };
        let peers = if peer == ANY_SOURCE { 0..self.peers.len() } else { peer..peer + 1 };
        let mut open: Vec<_> = peers.filter(|&peer| !is_closed(self, peer)).collect();
        self.wait(deadline, |engine, _| {
            while open.pop_if(|&mut peer| is_closed(engine, peer)).is_some() {}
            open.is_empty().then_some(())
        });
        open.pop()
    }

    /// Closes one connection, and drops the messages from it that were never received.
    pub fn close_peer(&mut self, peer: usize) -> Result<()> {
        self.linger(peer).and(self.shut_out(peer))
    }

    fn shut_out(&mut self, peer: usize) -> Result<()> {
        self.end_peer(peer, Error::ClosedHere);
        self.peers[peer].end = Some(Error::ClosedHere);
        self.groups.everyone.unreported.retain(|&unreported| unreported != peer);
        for id in self.requests_where(|request| request.peer == peer) {
            self.cancel(id, Error::ClosedHere);
        }
        if self.peers[peer].unmatched > 0 {
            self.unmatched
                .all_from(peer)
                .into_iter()
                .for_each(|index| drop(self.remove_unmatched(index)));
        }
        self.peers[peer].lost_send.take().map_or(Ok(()), Err)
    }

    /// Frees a closed connection's number.
    pub fn release_peer(&mut self, peer: usize) {
        self.peers[peer].is_held = false;
        self.links.shm.evict_departed();
    }

    /// Closes every link. An error means that a send was not delivered.
    pub fn close(&mut self) -> Result<()> {
        if self.is_closed {
            return Ok(());
        }
        let mut result = self.linger(ANY_SOURCE);
        for peer in 0..self.peers.len() {
            result = result.and(self.shut_out(peer));
        }
        self.links.net.iter_mut().for_each(|net| net.stop_listening());
        self.is_closed = true;
        result
    }
}
