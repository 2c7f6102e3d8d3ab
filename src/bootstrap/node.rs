//! Gives every rank on a node the cards of all the others.
//!
//! The first rank to bind the job's address is the hub. The others connect and show their cards,
//! and the hub hands each the whole set. That takes one connection per rank rather than per pair,
//! and a rank that can reach the hub is thereby known to be on the node. Each shows its card before it
//! enters the launcher's barrier, so once that is over, the hub has all that there are.

use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use super::address::Address;
use super::exchange::Exchange;
use super::greeter::{Greeter, Guest, refuse};
use super::packet::{self, CARDS_PER_PACKET, Packet, Received};
use super::{pause, wait_readable};
use crate::error::RankList;
use crate::sys::unix::peer_of;
use crate::transport::shm::Card;
use crate::{Deadline, Error, Result};

/// How long a rank that is out of time waits to hear who is missing.
pub const VERDICT_TIME: Duration = Duration::from_secs(1);

type MaybeExchange<'a, 'b> = Option<&'a mut (dyn Exchange + 'b)>;

pub struct Meeting<'a> {
    pub name: &'a str,
    /// The ranks that may come, in order.
    pub invited: &'a [usize],
    /// Whether they are known to have been started on this node.
    pub are_all_near: bool,
    pub deadline: Deadline,
}

impl Meeting<'_> {
    /// The cards of those who came, by rank. With no launcher, that is all who were invited.
    pub fn gather(&self, own: &Card, launcher: MaybeExchange) -> Result<Vec<Card>> {
        let address = Address::nameless("job", self.name)?;
        loop {
            if let Some((listener, _)) = address.listen()? {
                let mut hub = Hub {
                    meeting: self,
                    greeter: Greeter::new(listener),
                    cards: Vec::new(),
                    guests: Vec::new(),
                };
                return match hub.collect(own, launcher) {
                    Ok(()) => hub.deal(),
                    Err(error) => {
                        hub.guests.iter().for_each(|guest| refuse(guest, &error));
                        Err(error)
                    }
                };
            }
            if let Some(hub) = address.connect()? {
                return self.join(own, &hub, launcher);
            }
            if !pause(self.deadline) {
                return Err(address.error("it is taken by something that accepts no connection"));
            }
        }
    }

    fn join(&self, own: &Card, hub: &OwnedFd, mut launcher: MaybeExchange) -> Result<Vec<Card>> {
        let (size, deadline) = (self.invited.len(), self.deadline);
        packet::send(hub, Packet::Cards(&[own]), deadline)?;
        launcher.as_mut().map(|launcher| launcher.enter_barrier(size)).transpose()?;
        let (mut cards, mut hub_rank) = (Vec::new(), None);
        while cards.len() < size {
            let mut received = packet::receive(hub, deadline)?;
            if let Received::Pending = received {
                packet::send(hub, Packet::OutOfTime, Deadline::Now)?;
                received = packet::receive(hub, VERDICT_TIME.into())?;
            }
            match received {
                Received::Packet(Packet::Cards(more)) => cards.extend(more),
                Received::Packet(Packet::AllDealt) => break,
                Received::Packet(Packet::Welcome(rank)) => {
                    hub_rank = Some(rank);
                    continue;
                }
                Received::Packet(Packet::Refused(refusal)) => return Err(refusal.into()),
                _ => return Err(hub_is_lost(hub, hub_rank)),
            }
            packet::send(hub, Packet::Received, deadline)?;
        }
        if !cards.iter().all(|card| self.has_invited(card))
            || !cards.is_sorted_by(|a, b| a.details.number < b.details.number)
        {
            return Err(Error::Startup(format!(
                "the ranks disagree on the job's size, {size} here; see NEARWIRE_SIZE, or the launcher"
            )));
        }
        launcher.map(Exchange::leave_barrier).transpose()?;
        Ok(cards)
    }

    fn has_invited(&self, card: &Card) -> bool {
        self.invited.binary_search(&(card.details.number as usize)).is_ok()
    }
}

/// Until the hub has said a word, only its process is known.
fn hub_is_lost(hub: &OwnedFd, rank: Option<u32>) -> Error {
    let name = match (rank, peer_of(hub)) {
        (Some(rank), _) => format!("rank {rank}"),
        (None, Some(process)) if process.pid != 0 => format!("the rank with pid {}", process.pid),
        _ => "a rank in another pid namespace".into(),
    };
    Error::Startup(format!(
        "{name}, which gathers this node's ranks, has ended or stopped; see its output"
    ))
}

struct Hub<'a> {
    meeting: &'a Meeting<'a>,
    greeter: Greeter,
    cards: Vec<Card>,
    guests: Vec<OwnedFd>,
}

impl Hub<'_> {
    fn has_come(&self, rank: usize) -> bool {
        self.cards.iter().any(|card| card.details.number as usize == rank)
    }

    fn missing(&self) -> Error {
        if self.meeting.are_all_near {
            let ranks = self.meeting.invited.iter().copied().filter(|&rank| !self.has_come(rank));
            return Error::MissingRanks { ranks: ranks.collect() };
        }
        let mut ranks: Vec<_> =
            self.cards.iter().map(|card| card.details.number as usize).collect();
        ranks.sort();
        Error::Startup(format!(
            "not every rank joined, though on this node {} did; see whether the others started and \
             called init, or raise NEARWIRE_START_TIMEOUT",
            RankList(&ranks)
        ))
    }

    fn admit(&mut self, Guest { socket, card }: Guest) {
        let (rank, size) = (card.details.number as usize, self.meeting.invited.len());
        if !self.meeting.has_invited(&card) || self.has_come(rank) {
            let reason = format!("rank {rank} is taken, or not in this job of {size}");
            return refuse(&socket, &Error::Startup(reason));
        }
        let _ = packet::send(&socket, Packet::Welcome(self.cards[0].details.number), Deadline::Now);
        self.cards.push(card);
        self.guests.push(socket);
    }

    fn collect(&mut self, own: &Card, mut launcher: MaybeExchange) -> Result<()> {
        let Meeting { invited, deadline, .. } = *self.meeting;
        self.cards.push(own.try_clone()?);
        launcher.as_mut().map(|launcher| launcher.enter_barrier(invited.len())).transpose()?;
        loop {
            // First, since whoever has entered it has shown a card already.
            let barrier = launcher.as_ref().and_then(|launcher| launcher.barrier_socket());
            let is_barrier_over =
                launcher.is_some() && (barrier.is_none() || wait_readable(barrier, Deadline::Now)?);
            while let Some(guest) = self.greeter.next(|_| Ok(()))? {
                self.admit(guest);
            }
            if self.cards.len() == invited.len() {
                return launcher.map_or(Ok(()), Exchange::leave_barrier);
            }
            if is_barrier_over {
                return launcher
                    .map_or(Ok(()), Exchange::leave_barrier)
                    .map_err(|_| self.missing());
            }
            if self.has_guest_run_out_of_time()? || deadline.has_passed() {
                return Err(self.missing());
            }
            let guests = self.guests.iter().map(AsFd::as_fd);
            wait_readable(self.greeter.sockets().chain(guests).chain(barrier), deadline)?;
        }
    }

    /// Also forgets guests that have gone. Their cards stay, and will show that they died.
    fn has_guest_run_out_of_time(&mut self) -> Result<bool> {
        let mut is_out_of_time = false;
        if wait_readable(self.guests.iter().map(AsFd::as_fd), Deadline::Now)? {
            self.guests.retain(|guest| {
                let received = packet::try_receive(guest);
                is_out_of_time |= matches!(received, Ok(Received::Packet(Packet::OutOfTime)));
                matches!(received, Ok(Received::Packet(_) | Received::Pending))
            });
        }
        Ok(is_out_of_time)
    }

    /// One packet at a time, because descriptors in flight count against the user's file limit.
    fn deal(mut self) -> Result<Vec<Card>> {
        let Meeting { invited, deadline, .. } = *self.meeting;
        self.cards.sort_by_key(|card| card.details.number);
        let cards: Vec<_> = self.cards.iter().collect();
        for guest in self.guests.drain(..) {
            let mut patience = VERDICT_TIME;
            for cards in cards.chunks(CARDS_PER_PACKET) {
                // A guest that is stopped gets its cards all the same, and is waited for only once.
                if packet::send(&guest, Packet::Cards(cards), deadline)?
                    && let Received::Pending = packet::receive(&guest, patience.into())?
                {
                    patience = Duration::ZERO;
                }
            }
            if cards.len() < invited.len() {
                packet::send(&guest, Packet::AllDealt, deadline)?;
            }
        }
        Ok(self.cards)
    }
}
