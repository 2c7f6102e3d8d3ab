//! Connects the ranks of a job to each other, each pair when one of the two first needs it.

use std::net::SocketAddr;
use std::time::Instant;

use super::{Connection, Dial, Net, NoAnswer, Reception, State, tokens};
use crate::sys::socket::Socket;
use crate::sys::warn;
use crate::transport::Ending;
use crate::{Peer, Result};

impl Net {
    /// Takes calls from the other ranks.
    pub fn listen(&mut self, listeners: Vec<Socket>) -> Result<()> {
        self.reception = Some(Reception::new(listeners, &self.shared.poller)?);
        Ok(())
    }

    pub fn stop_listening(&mut self) {
        self.reception = None;
    }

    /// Adds a rank, to be called on first use.
    pub fn add_rank(&mut self, rank: usize, addresses: Vec<SocketAddr>) {
        self.set(rank, State::Unconnected(addresses.into()));
    }

    fn add_session(&mut self, rank: usize, connection: Connection) {
        if let Err(error) = self.add_connection(rank, Peer::Rank(rank), connection) {
            self.end(rank, Ending::Unreachable(error.to_string().into()));
        }
    }

    fn end(&mut self, peer: usize, ending: Ending) {
        self.set(peer, State::Ended(ending));
        self.revisit(peer);
    }

    /// Calls the peer, unless that has been done.
    pub fn reach(&mut self, peer: usize) {
        if let State::Unconnected(addresses) = &self.links[peer].state {
            self.set(peer, State::Dialing(Dial::new(peer, addresses).into()));
            self.dialing.push(peer);
            self.advance_dial(peer);
        }
    }

    /// Calls one of the peers, or of all, if none of them is connected. A wait for any of them then
    /// ends when all have gone.
    pub fn reach_anyone(&mut self, among: Option<&[usize]>) {
        if among.is_none() && (self.sessions > 0 || !self.dialing.is_empty()) {
            return;
        }
        let mut unconnected = None;
        for index in 0..among.map_or(self.links.len(), <[_]>::len) {
            let peer = among.map_or(index, |peers| peers[index]);
            match self.links.get(peer).map(|link| &link.state) {
                Some(State::Connected(_) | State::Dialing(_)) => return,
                Some(State::Unconnected(_)) => unconnected = unconnected.or(Some(peer)),
                _ => {}
            }
        }
        unconnected.inspect(|&peer| self.reach(peer));
    }

    /// True until the first call to or from the peer is over.
    pub fn awaits_call(&self, peer: usize) -> bool {
        matches!(self.links[peer].state, State::Unconnected(_) | State::Dialing(_))
    }

    /// Why nothing more can be sent to the peer, if that is so.
    pub(super) fn refusal(&self, peer: usize) -> Option<Ending> {
        match &self.links[peer].state {
            State::Connected(session) => session.refusal(),
            State::Ended(ending) => Some(ending.clone()),
            State::Unconnected(_) | State::Dialing(_) | State::Vacant => None,
        }
    }

    pub(super) fn advance_dial(&mut self, peer: usize) {
        let State::Dialing(dial) = &mut self.links[peer].state else { return };
        match dial.advance(&self.shared.credentials, &self.shared.poller, tokens(peer)[0]) {
            Ok(None) => {}
            Ok(Some(connection)) => self.add_session(peer, connection),
            // It has sent us nothing, so however it went, nothing is lost.
            Err(NoAnswer::Absent) if !self.is_starting => self.end(peer, Ending::Closed),
            Err(NoAnswer::Absent) => {
                let reason = format!(
                    "it is not at {}: it has ended, a firewall is in the way, or \
                     NEARWIRE_INTERFACES leaves out the network between us",
                    dial.tried()
                );
                self.end(peer, Ending::Unreachable(reason.into()));
            }
            Err(NoAnswer::Refused(reason)) => self.end(peer, Ending::Unreachable(reason.into())),
            Err(NoAnswer::NotReached(reason)) => {
                let reason = format!("{reason}; see firewalls and routes, and NEARWIRE_INTERFACES");
                self.end(peer, Ending::Unreachable(reason.into()));
            }
            Err(NoAnswer::Failed(error)) => {
                self.end(peer, Ending::Unreachable(error.to_string().into()))
            }
        }
    }

    pub(super) fn answer_calls(&mut self) {
        let Some(reception) = &mut self.reception else { return };
        let (visitors, result) = reception.visitors(&self.shared.credentials, &self.shared.poller);
        if let (Err(error), false) = (&result, self.is_reception_failing) {
            warn(format_args!("a rank that is calling this one has to wait: {error}"));
        }
        self.is_reception_failing = result.is_err();
        for visitor in visitors {
            let rank = visitor.rank();
            match self.links.get(rank).map(|link| &link.state) {
                // Of two calls that cross, the lower rank's is kept.
                Some(State::Dialing(_)) if rank > self.shared.credentials.rank as usize => {
                    visitor.cross()
                }
                Some(State::Unconnected(_) | State::Dialing(_)) => {
                    self.add_session(rank, visitor.welcome())
                }
                Some(State::Connected(_)) => visitor.cross(),
                _ => visitor.refuse("it has given up on this rank".into()),
            }
        }
    }

    pub(super) fn dial_due(&self, peer: usize) -> Option<Instant> {
        if let State::Dialing(dial) = &self.links[peer].state { dial.due() } else { None }
    }
}
