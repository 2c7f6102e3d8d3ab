//! Peers coming and going.

use std::collections::VecDeque;

use super::send::Queued;
use super::{Engine, RequestId};
use crate::transport::shm::{Card, MAX_LINKS};
use crate::transport::{Content, Ending, Fault, Frame};
use crate::{Error, Peer, Result};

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
    pub has_invited_us: bool,
    /// A frame that we have no memory for, and that holds up those behind it.
    pub parked: Option<Box<(Frame, Content)>>,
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
            has_invited_us: false,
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
        self.forget_invitation(peer);
    }
}
