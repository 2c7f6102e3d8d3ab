//! The ranks of a job.

use std::cell::{Cell, OnceCell};
use std::fmt;
use std::rc::Rc;

use bytemuck::Pod;

use crate::bootstrap::job::{self, Job};
use crate::endpoint::Endpoint;
use crate::engine::{ANY_SOURCE, Engine};
use crate::{Buffer, Channel, Config, Deadline, Error, Receiver, Result, Scope};

const POINT_TO_POINT: u32 = 0;
const COLLECTIVE: u32 = 1;

/// Joins the job that this process was started in. With no launcher, it is rank 0 of 1.
///
/// Returns once every rank has called it, or fails after `NEARWIRE_START_TIMEOUT`.
pub fn init() -> Result<World> {
    Config::from_env()?.init()
}

impl Config {
    /// As [`init`], with these settings.
    pub fn init(&self) -> Result<World> {
        self.init_deadline(self.start_timeout)
    }

    /// As [`Self::init`], with a deadline in place of the start timeout.
    pub fn init_deadline(&self, deadline: impl Into<Deadline>) -> Result<World> {
        let (job, engine) = job::start(self, deadline.into())?;
        Ok(World::new(job, engine, self.clone()))
    }
}

/// All the ranks of a job, and this rank's endpoint. Clones share it.
///
/// The endpoint closes when its last handle is dropped: a world, channel, request, loan or buffer.
#[derive(Clone)]
pub struct World {
    endpoint: Endpoint,
    shared: Rc<Shared>,
}

struct Shared {
    job: Job,
    config: Config,
    tickets: Cell<u32>,
    collective_failure: OnceCell<Error>,
}

impl World {
    fn new(job: Job, engine: Engine, config: Config) -> Self {
        let shared =
            Shared { job, config, tickets: Cell::new(0), collective_failure: OnceCell::new() };
        Self { endpoint: Endpoint::new(engine), shared: Rc::new(shared) }
    }

    /// This process's rank, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shared.job.rank
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.shared.job.size
    }

    /// The channel to a rank, which may be this one. It costs nothing until it is used.
    #[inline]
    pub fn channel(&self, rank: usize) -> Result<Channel> {
        self.endpoint.check_not_forked()?;
        if rank >= self.size() {
            let last = self.size() - 1;
            return Err(Error::InvalidArgument(format!(
                "there is no rank {rank}: the job has 0 to {last}"
            )));
        }
        Ok(Channel(self.receiver(POINT_TO_POINT, rank)))
    }

    /// Receives from whichever rank sends first.
    ///
    /// Each rank that dies makes one such receive fail, with [`Error::Closed`]; later ones go on
    /// with the rest. Ranks that close are passed over, until none is left.
    #[inline]
    pub fn any(&self) -> Receiver {
        self.receiver(POINT_TO_POINT, ANY_SOURCE)
    }

    #[inline]
    fn receiver(&self, context: u32, source: usize) -> Receiver {
        Receiver::new(self.endpoint.clone(), context, source)
    }

    /// A channel whose messages no receive of the program can match.
    #[inline]
    pub(crate) fn collective_channel(&self, rank: usize) -> Channel {
        Channel(self.receiver(COLLECTIVE, rank))
    }

    pub(crate) fn collective_failure(&self) -> &OnceCell<Error> {
        &self.shared.collective_failure
    }

    /// A zeroed buffer of `len` elements that peers can reach.
    ///
    /// ```
    /// # let world = nearwire::init()?;
    /// # let channel = world.channel(0)?;
    /// let mut field = world.alloc::<f64>(1 << 20)?;
    /// field[0] = 1.0;
    /// channel.send(1, &field[..1 << 16])?;
    /// # Ok::<(), nearwire::Error>(())
    /// ```
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        Buffer::zeroed(&self.endpoint, len)
    }

    /// Runs `body`, and then waits for every request that it started in the scope.
    ///
    /// If `body` fails or panics, or a request fails that was not waited for, the requests not yet
    /// matched are cancelled, and the rest finished. The first error is returned.
    #[inline]
    pub fn scope<'env, R>(&self, body: impl FnOnce(&Scope<'_, 'env>) -> Result<R>) -> Result<R> {
        Scope::run(&self.endpoint, body)
    }

    /// A ticket from which another thread can open a world of its own.
    ///
    /// The nth ticket of each rank leads to the same new world, with the same ranks.
    pub fn ticket(&self) -> WorldTicket {
        let Shared { job, config, tickets, .. } = &*self.shared;
        let name = format!("{}/{}", job.name, tickets.replace(tickets.get() + 1));
        WorldTicket { job: Job { name, ..*job }, config: config.clone() }
    }

    /// Closes the endpoint now, for all its handles, rather than when the last is dropped.
    ///
    /// An error means that a send was still under way, and could not be delivered.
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
/// let ticket = world.ticket();
/// std::thread::spawn(move || ticket.open()?.barrier()).join().unwrap()?;
/// # Ok::<(), nearwire::Error>(())
/// ```
#[must_use = "the other ranks wait until this ticket is opened"]
pub struct WorldTicket {
    job: Job,
    config: Config,
}

impl WorldTicket {
    /// Returns once every rank has opened its ticket, or fails after `NEARWIRE_START_TIMEOUT`.
    pub fn open(self) -> Result<World> {
        let engine = job::join(&self.job, None, &self.config, self.config.start_timeout.into())?;
        Ok(World::new(self.job, engine, self.config))
    }
}
