//! Closing at this end.

use super::requests::State;
use super::send::Queued;
use super::{ANY_SOURCE, Engine, RequestId};
use crate::transport::Frame;
use crate::{Deadline, Error, Result};

impl Engine {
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
        unfinished
            .or(undelivered)
            .map_or(Ok(()), |peer| Err(Error::Undelivered { peer: self.name(peer) }))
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
