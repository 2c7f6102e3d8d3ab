//! The inner parts that the fuzz targets need. None of this is for programs.

use std::os::fd::OwnedFd;

pub use crate::bootstrap::exchange::Exchange;
use crate::bootstrap::job::Job;
pub use crate::bootstrap::{Address, HostPort, Pmi};
pub use crate::config::SETTINGS;
use crate::engine::Engine;
use crate::sys::poller;
pub use crate::transport::codec::{decode, encode};
pub use crate::transport::net::Inbound;
use crate::transport::shm::{Card, Shm};
pub use crate::transport::verbs::Stream;
pub use crate::transport::{Content, Fault, Frame, Front, Preamble};
use crate::{Config, Peer, Result, World};

/// A rank of a job that lives in one thread.
pub struct Rank {
    pub world: World,
    /// Its shared memory.
    pub segment: OwnedFd,
    life: OwnedFd,
}

impl Rank {
    pub fn job(size: usize, config: &Config) -> Result<Vec<Self>> {
        let card = |rank| {
            let card = Card::create(rank, size)?;
            let [file, waker, _] =
                card.descriptors().map(|part| part.try_clone_to_owned().unwrap());
            // An eventfd stands in for the pidfd.
            Ok(Card::assemble(card.details, &mut [file, waker, poller::waker()?].into_iter())
                .unwrap())
        };
        let cards: Vec<_> = (0..size).map(card).collect::<Result<_>>()?;
        let start = |(rank, own): (usize, &Card)| {
            let shm = Shm::new(own.try_clone()?, size, false, config)?;
            let mut engine = Engine::new(shm, Some(rank), config.clone());
            for (peer, card) in cards.iter().enumerate() {
                engine.add_local_peer(peer, Peer::Rank(peer), peer, card.try_clone()?, rank)?;
            }
            let [segment, _, life] =
                own.descriptors().map(|part| part.try_clone_to_owned().unwrap());
            let world = World::new(Job::new(rank, size)?, engine, config.clone());
            Ok(Self { world, segment, life })
        };
        cards.iter().enumerate().map(start).collect()
    }

    /// Makes the others see it as dead.
    pub fn feign_death(&self) {
        poller::wake(&self.life);
    }

    /// Sends a frame that its engine knows nothing of, if there is room.
    pub fn forge(&self, peer: usize, frame: Frame) {
        let links = &mut self.world.endpoint.engine_even_if_forked().links;
        if let Ok(true) = links.has_room(peer, 0) {
            let _ = links.send_bare(peer, frame);
        }
    }

    /// Does all that a wait would before it gives up.
    pub fn progress(&self) {
        self.world.endpoint.engine_even_if_forked().wait(crate::Deadline::Now, |_, _| None::<()>);
    }
}
