//! Gives every rank on a node the cards of all the others.
//!
//! The first rank to bind the job's address is the hub. The others connect and show their cards,
//! and the hub hands each the whole set. That takes one connection per rank rather than per pair,
//! and a rank that can reach the hub is thereby known to be on the node.

use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use super::address::Address;
use super::greeter::{Greeter, Guest, refuse};
use super::job::Job;
use super::packet::{self, CARDS_PER_PACKET, Packet, Received};
use super::pmi::Pmi;
use super::{pause, wait_readable};
use crate::transport::shm::Card;
use crate::{Deadline, Error, Result};

/// How long a rank that is out of time waits to hear who is missing.
const VERDICT_TIME: Duration = Duration::from_secs(1);

/// Every rank's card, by rank.
pub fn gather(job: &Job, own: &Card, pmi: Option<&Pmi>, deadline: Deadline) -> Result<Vec<Card>> {
    let address = Address::nameless("job", &job.name)?;
    loop {
        if let Some((listener, _)) = address.listen()? {
            let mut hub =
                Hub { job, greeter: Greeter::new(listener), cards: Vec::new(), guests: Vec::new() };
            return match hub.collect(own, pmi, deadline) {
                Ok(()) => hub.deal(deadline),
                Err(error) => {
                    hub.guests.iter().for_each(|guest| refuse(guest, &error));
                    Err(error)
                }
            };
        }
        if let Some(hub) = address.connect()? {
            return join(job, own, &hub, pmi, deadline);
        }
        if !pause(deadline) {
            return Err(address.error("it is taken by something that accepts no connection"));
        }
    }
}

fn join(
    job: &Job,
    own: &Card,
    hub: &OwnedFd,
    pmi: Option<&Pmi>,
    deadline: Deadline,
) -> Result<Vec<Card>> {
    packet::send(hub, Packet::Cards(&[own]), deadline)?;
    pmi.map(Pmi::enter_barrier).transpose()?;
    let mut cards = Vec::new();
    while cards.len() < job.size {
        let mut received = packet::receive(hub, deadline)?;
        if let Received::Pending = received {
            packet::send(hub, Packet::OutOfTime, Deadline::Now)?;
            received = packet::receive(hub, VERDICT_TIME.into())?;
        }
        match received {
            Received::Packet(Packet::Cards(more)) => cards.extend(more),
            Received::Packet(Packet::Missing(ranks)) => return Err(Error::MissingRanks { ranks }),
            Received::Packet(Packet::Refused(reason)) => return Err(Error::Startup(reason)),
            _ => {
                let reason =
                    "the rank that gathers this node's ranks has ended or stopped; see its output";
                return Err(Error::Startup(reason.into()));
            }
        }
        packet::send(hub, Packet::Received, deadline)?;
    }
    if cards.len() > job.size {
        return Err(Error::Startup(format!(
            "the ranks disagree on the job's size, {} here",
            job.size
        )));
    }
    pmi.map(Pmi::leave_barrier).transpose()?;
    Ok(cards)
}

struct Hub<'a> {
    job: &'a Job,
    greeter: Greeter,
    cards: Vec<Card>,
    guests: Vec<OwnedFd>,
}

impl Hub<'_> {
    fn missing(&self) -> Vec<usize> {
        let mut has_come = vec![false; self.job.size];
        self.cards.iter().for_each(|card| has_come[card.details.number as usize] = true);
        (0..self.job.size).filter(|&rank| !has_come[rank]).collect()
    }

    fn admit(&mut self, Guest { socket, card }: Guest) {
        let rank = card.details.number;
        if rank as usize >= self.job.size
            || self.cards.iter().any(|card| card.details.number == rank)
        {
            let reason = format!("rank {rank} is taken, or not in this job of {}", self.job.size);
            return refuse(&socket, &Error::Startup(reason));
        }
        self.cards.push(card);
        self.guests.push(socket);
    }

    fn collect(&mut self, own: &Card, pmi: Option<&Pmi>, deadline: Deadline) -> Result<()> {
        self.cards.push(own.try_clone()?);
        pmi.map(Pmi::enter_barrier).transpose()?;
        loop {
            // A rank shows its card before it enters the barrier, so look at the barrier first.
            let is_barrier_over = wait_readable(pmi.map(AsFd::as_fd), Deadline::Now)?;
            while let Some(guest) = self.greeter.next(|_| Ok(()))? {
                self.admit(guest);
            }
            if self.cards.len() == self.job.size {
                return pmi.map_or(Ok(()), Pmi::leave_barrier);
            }
            if is_barrier_over && pmi.is_some_and(|pmi| pmi.leave_barrier().is_ok()) {
                let first = self.missing()[0];
                return Err(Error::Startup(format!(
                    "rank {first} is on another node, or under another user or network namespace, \
                     and this version links only ranks that can share memory"
                )));
            }
            if is_barrier_over || self.has_guest_run_out_of_time()? || deadline.has_passed() {
                return Err(Error::MissingRanks { ranks: self.missing() });
            }
            let guests = self.guests.iter().map(AsFd::as_fd);
            wait_readable(
                self.greeter.sockets().chain(guests).chain(pmi.map(AsFd::as_fd)),
                deadline,
            )?;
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
    fn deal(mut self, deadline: Deadline) -> Result<Vec<Card>> {
        self.cards.sort_by_key(|card| card.details.number);
        let cards: Vec<_> = self.cards.iter().collect();
        for guest in self.guests.drain(..) {
            for cards in cards.chunks(CARDS_PER_PACKET) {
                if packet::send(&guest, Packet::Cards(cards), deadline)? {
                    // A guest that is stopped gets its cards all the same, and holds nobody up.
                    packet::receive(&guest, VERDICT_TIME.into())?;
                }
            }
        }
        Ok(self.cards)
    }
}
