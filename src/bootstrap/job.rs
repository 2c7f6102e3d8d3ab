//! Starts an endpoint as one rank of a job.
//!
//! The ranks first meet those on their own node. Only if that is not all of them do they listen on
//! the network, so a job on one node opens no port.

use std::sync::atomic::{AtomicBool, Ordering};

use super::exchange::Exchange;
use super::launcher::Launcher;
use super::network::{Network, Record};
use super::node::Meeting;
use super::pmi::Pmi;
use super::pmix::Pmix;
use super::root;
use crate::config::Secret;
use crate::engine::Engine;
use crate::sys::{check_file_limit, random};
use crate::transport::shm::{Card, MAX_LINKS, Shm};
use crate::{Config, Deadline, Error, Peer, Result};

const MOST_RANKS: usize = 1 << 18;
/// Leaves room in a socket's name for the numbers of tickets.
const LONGEST_NAME: usize = 56;

#[derive(Clone)]
pub struct Job {
    /// The same for all its ranks, and for no other job on the node.
    pub name: String,
    pub rank: usize,
    pub size: usize,
    /// The ranks that share memory with this one, itself among them.
    pub local: Vec<usize>,
    /// As [`Card::are_crowded`], of those.
    pub is_crowded: bool,
    /// As [`Network::nodes`]. Empty if there are no others.
    pub nodes: Vec<usize>,
    /// Set if there are others.
    pub secret: Option<Secret>,
}

impl Job {
    pub fn new(rank: usize, size: usize) -> Result<Self> {
        if size > MOST_RANKS {
            let (value, needed) = (MOST_RANKS as u64, size as u64);
            return Err(Error::Limit { action: "start", limit: "ranks in a job", value, needed });
        }
        if rank >= size {
            return Err(Error::InvalidArgument(format!(
                "there is no rank {rank} in a job of {size}"
            )));
        }
        Ok(Self {
            name: String::new(),
            rank,
            size,
            local: vec![rank],
            is_crowded: false,
            nodes: Vec::new(),
            secret: None,
        })
    }
}

/// Joins the job that the environment describes.
pub fn start(config: &Config, deadline: Deadline) -> Result<(Job, Engine)> {
    let launcher = Launcher::detect()?;
    static HAS_JOINED: AtomicBool = AtomicBool::new(false);
    if !matches!(launcher, Launcher::None) && HAS_JOINED.swap(true, Ordering::Relaxed) {
        let reason = "init can join the launcher's job only once; share the world that it gave, or use a ticket";
        return Err(Error::Startup(reason.into()));
    }
    match launcher {
        Launcher::None | Launcher::Root { size: 1, .. } => {
            let job = Job::new(0, 1)?;
            rejoin(&job, None, config, deadline).map(|engine| (job, engine))
        }
        Launcher::Pmi { descriptor, rank, size } => {
            let mut job = Job::new(rank, size)?;
            let mut pmi = Pmi::open(descriptor, rank, deadline)?;
            job.name = pmi.job[..pmi.job.floor_char_boundary(LONGEST_NAME)].into();
            let is_one_node = pmi.is_one_node()?;
            join(job, &mut pmi, is_one_node, config, deadline)
        }
        Launcher::Pmix => {
            let (mut pmix, rank, size) = Pmix::open(deadline)?;
            start_with(rank, size, &mut pmix, config, deadline)
        }
        Launcher::Root { address, rank, size } => {
            let secret = config.secret("NEARWIRE_ROOT")?;
            let job = Job { secret: Some(secret.clone()), ..Job::new(rank, size)? };
            let mut exchange = root::open(&address, secret, rank, size, config, deadline)?;
            join(named(job, &mut *exchange)?, &mut *exchange, false, config, deadline)
        }
    }
}

pub fn start_with(
    rank: usize,
    size: usize,
    exchange: &mut dyn Exchange,
    config: &Config,
    deadline: Deadline,
) -> Result<(Job, Engine)> {
    join(named(Job::new(rank, size)?, exchange)?, exchange, false, config, deadline)
}

/// Names the job by a number that rank 0 draws.
fn named(job: Job, exchange: &mut dyn Exchange) -> Result<Job> {
    let (own, mut all) = (random::<[u8; 16]>()?, vec![[0; 16]; job.size]);
    exchange.allgather(&own, all.as_flattened_mut())?;
    if all[job.rank] != own {
        return Err(Error::Startup(format!(
            "the allgather did not put this rank's bytes in place {}",
            job.rank
        )));
    }
    Ok(Job { name: hex::encode(all[0]), ..job })
}

fn join(
    mut job: Job,
    exchange: &mut dyn Exchange,
    is_one_node: bool,
    config: &Config,
    deadline: Deadline,
) -> Result<(Job, Engine)> {
    let all: Vec<_> = (0..job.size).collect();
    let is_sharing = config.transports.shm && job.size > 1;
    let shm = new_shm(&job, if is_one_node && is_sharing { job.size } else { 1 }, config)?;
    let cards = if is_sharing {
        let meeting =
            Meeting { name: &job.name, invited: &all, are_all_near: is_one_node, deadline };
        meeting.gather(shm.card(), Some(exchange))?
    } else {
        exchange.enter_barrier(job.size).and_then(|()| exchange.leave_barrier())?;
        vec![shm.card().try_clone()?]
    };
    job.local = cards.iter().map(|card| card.details.number as usize).collect();
    job.is_crowded = Card::are_crowded(&cards);
    let allgather = |own: Record| {
        let mut all = vec![[0; _]; job.size];
        exchange.allgather(&own, all.as_flattened_mut()).map(|()| all)
    };
    let network = (cards.len() < job.size)
        .then(|| Network::open(config, job.secret.clone(), job.local[0], allgather))
        .transpose()?;
    job.secret = network.as_ref().map(|network| network.secret.clone());
    job.nodes = network.as_ref().map(Network::nodes).unwrap_or_default();
    exchange.finish()?;
    link(&job, shm, cards, network, config, deadline).map(|engine| (job, engine))
}

/// Makes another endpoint of a job that has started, linked to those made under the same name.
pub fn rejoin(
    job: &Job,
    network: Option<Network>,
    config: &Config,
    deadline: Deadline,
) -> Result<Engine> {
    let shm = new_shm(job, job.local.len(), config)?;
    let cards = match job.local.len() {
        1 => vec![shm.card().try_clone()?],
        _ => Meeting { name: &job.name, invited: &job.local, are_all_near: true, deadline }
            .gather(shm.card(), None)?,
    };
    link(job, shm, cards, network, config, deadline)
}

/// Fails on every rank at once, and with the whole need rather than the next descriptor's, as far as
/// it is known how many ranks are local.
fn new_shm(job: &Job, local: usize, config: &Config) -> Result<Shm> {
    // The hub holds a socket for each rank too.
    check_file_limit("start", (local * (Card::DESCRIPTORS + 1) + 12) as u64)?;
    let links = job.size.min(MAX_LINKS);
    Shm::new(Card::create(job.rank, links)?, links, false, config)
}

/// `cards` are those of the job's local ranks.
fn link(
    job: &Job,
    shm: Shm,
    cards: Vec<Card>,
    network: Option<Network>,
    config: &Config,
    deadline: Deadline,
) -> Result<Engine> {
    if cards.len() > MAX_LINKS {
        let (value, needed) = (MAX_LINKS as u64, cards.len() as u64);
        return Err(Error::Limit { action: "start", limit: "ranks on one node", value, needed });
    }
    let mut engine = Engine::new(shm, Some(job.rank), config.clone());
    if job.is_crowded {
        engine.expect_crowd();
    }
    let remote = (0..job.size).filter(|rank| job.local.binary_search(rank).is_err());
    engine.links.net =
        network.map(|network| network.start(job.rank, remote, config)).transpose()?.map(Box::new);
    let own_link = job
        .local
        .binary_search(&job.rank)
        .map_err(|_| Error::MissingRanks { ranks: vec![job.rank] })?;
    let mut cards = cards.into_iter().enumerate().peekable();
    for rank in 0..job.size {
        match cards.next_if(|(_, card)| card.details.number as usize == rank) {
            Some((link, card)) => {
                engine.add_local_peer(rank, Peer::Rank(rank), link, card, own_link)?
            }
            None => engine.add_remote_peer(rank, Peer::Rank(rank)),
        }
    }
    if job.size <= config.preconnect {
        engine.connect_all(deadline)?;
    }
    Ok(engine)
}
