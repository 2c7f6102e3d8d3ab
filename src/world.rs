//! The ranks of a job.

use std::cell::Cell;
use std::fmt;
use std::ops::Deref;
use std::rc::Rc;

use crate::bootstrap::exchange::Callback;
use crate::bootstrap::job::{self, Job};
use crate::bootstrap::network::{Network, Record};
use crate::endpoint::Endpoint;
use crate::engine::Engine;
use crate::{Config, Deadline, Group, Result};

/// Joins the job that this process was started in. With no launcher, it is rank 0 of 1.
///
/// Returns once every rank has called it, or fails after `NEARWIRE_START_TIMEOUT`.
///
/// ```
/// let world = nearwire::init()?;
/// println!("rank {} of {}", world.rank(), world.size());
/// # Ok::<(), nearwire::Error>(())
/// ```
pub fn init() -> Result<World> {
    Config::from_env()?.init()
}

impl Config {
    /// As [`init`], with these settings.
    pub fn init(&self) -> Result<World> {
        self.init_deadline(self.start_timeout)
    }

    /// As [`Self::init`], with a deadline in place of the start timeout. At that it gives
    /// [`Error::MissingRanks`](crate::Error::MissingRanks) or [`Error::Startup`](crate::Error::Startup).
    pub fn init_deadline(&self, deadline: impl Into<Deadline>) -> Result<World> {
        let (job, engine) = job::start(self, deadline.into())?;
        Ok(World::new(job, engine, self.clone()))
    }

    /// Starts a job of `size` ranks that already have a way to talk, as under MPI.
    ///
    /// `allgather` is called a few times. It must fill its second argument with every rank's first,
    /// by rank, as `MPI_Allgather` does. It carries the job's secret, and must itself end in time.
    ///
    /// ```
    /// let world = nearwire::Config::from_env()?.init_with(0, 1, |own, all| {
    ///     all.copy_from_slice(own);
    ///     Ok::<_, String>(())
    /// })?;
    /// # Ok::<(), nearwire::Error>(())
    /// ```
    pub fn init_with<E: fmt::Display>(
        &self,
        rank: usize,
        size: usize,
        mut allgather: impl FnMut(&[u8], &mut [u8]) -> Result<(), E>,
    ) -> Result<World> {
        let mut exchange = Callback(|own: &[u8], all: &mut [u8]| {
            allgather(own, all).map_err(|error| error.to_string())
        });
        let (job, engine) =
            job::start_with(rank, size, &mut exchange, self, self.start_timeout.into())?;
        Ok(World::new(job, engine, self.clone()))
    }
}

/// All the ranks of a job, and this rank's endpoint. It derefs to their [`Group`]. Clones share it.
///
/// The endpoint closes when its last handle is dropped: a group, channel, request, loan or buffer.
#[derive(Clone)]
pub struct World {
    group: Group,
    shared: Rc<Shared>,
}

struct Shared {
    job: Job,
    config: Config,
    tickets: Cell<u32>,
}

impl Deref for World {
    type Target = Group;

    #[inline]
    fn deref(&self) -> &Group {
        &self.group
    }
}

impl World {
    pub(crate) fn new(job: Job, engine: Engine, config: Config) -> Self {
        let group = Group::of_job(Endpoint::new(engine), &job);
        Self { group, shared: Rc::new(Shared { job, config, tickets: Cell::new(0) }) }
    }

    /// A ticket from which another thread can open a world of its own.
    ///
    /// All ranks call this together, as they do a barrier. Their tickets lead to one new world.
    pub fn ticket(&self) -> Result<WorldTicket> {
        let Shared { job, config, tickets } = &*self.shared;
        self.endpoint.check_not_forked()?;
        let name = format!("{}/{}", job.name, tickets.replace(tickets.get() + 1));
        let allgather = |own: Record| {
            let mut all: Vec<Record> = vec![[0; _]; job.size];
            self.allgather(&own, &mut all).map(|()| all)
        };
        let open = |secret| Network::open(config, Some(secret), job.local[0], allgather);
        let network = job.secret.clone().map(open).transpose()?;
        Ok(WorldTicket { job: Job { name, ..job.clone() }, network, config: config.clone() })
    }

    /// Closes the endpoint now, for all its handles, rather than when the last is dropped.
    ///
    /// It waits up to `NEARWIRE_CLOSE_TIMEOUT` for sends that are still under way, and drops messages
    /// that were never received. An error means that a send may not have been delivered.
    pub fn close(self) -> Result<()> {
        self.endpoint.engine()?.close()
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("World").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}

/// Lets another thread communicate, since a [`World`] cannot leave its own.
///
/// ```
/// let world = nearwire::init()?;
/// let ticket = world.ticket()?;
/// std::thread::spawn(move || ticket.open()?.barrier()).join().unwrap()?;
/// # Ok::<(), nearwire::Error>(())
/// ```
#[must_use = "the other ranks wait until this ticket is opened"]
pub struct WorldTicket {
    job: Job,
    network: Option<Network>,
    config: Config,
}

impl WorldTicket {
    /// Returns once every rank has opened its ticket, or fails after `NEARWIRE_START_TIMEOUT`.
    pub fn open(self) -> Result<World> {
        let engine =
            job::rejoin(&self.job, self.network, &self.config, self.config.start_timeout.into())?;
        Ok(World::new(self.job, engine, self.config))
    }
}

impl fmt::Debug for WorldTicket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorldTicket").finish_non_exhaustive()
    }
}
