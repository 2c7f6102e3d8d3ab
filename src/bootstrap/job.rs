//! Starts an endpoint as one rank of a job.

use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{Resource, getrlimit};

use super::node;
use super::pmi::Pmi;
use crate::engine::Engine;
use crate::sys::process::inherited_descriptor;
use crate::transport::shm::{Card, MAX_LINKS, Shm};
use crate::{Config, Deadline, Error, Peer, Result};

/// Variables in which launchers give the job's size. Seeing one, we must not run alone.
const SIZE_VARIABLES: [&str; 4] =
    ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "NEARWIRE_SIZE"];
/// Leaves room in a socket's name for the numbers of tickets.
const LONGEST_NAME: usize = 56;

#[derive(Clone)]
pub struct Job {
    /// The same for all its ranks, and for no other job on the node.
    pub name: String,
    pub rank: usize,
    pub size: usize,
}

/// Joins the job that the environment describes.
pub fn start(config: &Config, deadline: Deadline) -> Result<(Job, Engine)> {
    let Some(descriptor) = number("PMI_FD")? else {
        for variable in SIZE_VARIABLES {
            if let Some(size @ 2..) = number(variable)? {
                return Err(Error::Startup(format!(
                    "{variable} says that this is one of {size} ranks, but there is no PMI_FD to \
                     find them by; use `nearwire run`, MPICH's `mpiexec` or `srun --mpi=pmi2`"
                )));
            }
        }
        let job = Job { name: String::new(), rank: 0, size: 1 };
        return join(&job, None, config, deadline).map(|engine| (job, engine));
    };
    let required = |name| {
        number(name)?.ok_or_else(|| Error::Startup(format!("PMI_FD is set, but {name} is not")))
    };
    let (rank, size) = (required("PMI_RANK")?, required("PMI_SIZE")?);
    if rank >= size {
        return Err(Error::Startup(format!("PMI_RANK={rank} is not below PMI_SIZE={size}")));
    }
    if size > MAX_LINKS {
        let (value, needed) = (MAX_LINKS as u64, size as u64);
        return Err(Error::Limit { action: "start", limit: "ranks on one node", value, needed });
    }
    static IS_PMI_TAKEN: AtomicBool = AtomicBool::new(false);
    if IS_PMI_TAKEN.swap(true, Ordering::Relaxed) {
        let reason = "init can join the launcher's job only once; clone the World, or use a ticket";
        return Err(Error::Startup(reason.into()));
    }
    let socket = inherited_descriptor(descriptor.try_into().unwrap_or(-1)).map_err(|error| {
        Error::Startup(format!(
            "PMI_FD={descriptor} is unusable: {error}; if a rank started this program, unset the \
             PMI_ variables for it"
        ))
    })?;
    let (pmi, mut name) = Pmi::open(socket, deadline)?;
    name.truncate(name.floor_char_boundary(LONGEST_NAME));
    let job = Job { name, rank, size };
    let engine = join(&job, Some(&pmi), config, deadline)?;
    pmi.finalize()?;
    Ok((job, engine))
}

/// Makes a new endpoint, and links it to those that the other ranks make under the same name.
pub fn join(job: &Job, pmi: Option<&Pmi>, config: &Config, deadline: Deadline) -> Result<Engine> {
    check_file_limit(job.size)?;
    let shm = Shm::new(Card::create(job.rank, job.size)?, job.size, false, config)?;
    let cards = match job.size {
        1 => vec![shm.card().try_clone()?],
        _ => node::gather(job, shm.card(), pmi, deadline)?,
    };
    let mut engine = Engine::new(shm, Some(job.rank), config.clone());
    for (rank, card) in cards.into_iter().enumerate() {
        engine.add_peer(rank, Peer::Rank(rank), card, job.rank)?;
    }
    Ok(engine)
}

/// Fails on every rank at once, and with the whole need rather than the next descriptor's.
fn check_file_limit(ranks: usize) -> Result<()> {
    // The hub holds a socket for each rank too.
    let needed = (ranks * (Card::DESCRIPTORS + 1) + 12) as u64;
    match getrlimit(Resource::Nofile).current {
        Some(value) if value < needed => {
            Err(Error::Limit { action: "start", limit: "open files (ulimit -n)", value, needed })
        }
        _ => Ok(()),
    }
}

fn number(name: &str) -> Result<Option<usize>> {
    let value = std::env::var_os(name).unwrap_or_default();
    let value = value.to_string_lossy();
    let invalid = |_| Error::Setting {
        name: name.into(),
        value: value.to_string(),
        reason: "expected a whole number".into(),
    };
    (!value.trim().is_empty()).then(|| value.trim().parse().map_err(invalid)).transpose()
}
