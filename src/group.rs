//! The ranks of a job.

use std::cell::{Cell, OnceCell};
use std::fmt;
use std::rc::Rc;

use bytemuck::Pod;

use crate::bootstrap::exchange::Callback;
use crate::bootstrap::job::{self, Job};
use crate::bootstrap::network::Network;
use crate::endpoint::Endpoint;
use crate::engine::{ANY_SOURCE, Engine};
use crate::{Buffer, Channel, Config, Deadline, Error, Receiver, Result, Scope};

const POINT_TO_POINT: u32 = 0;
const COLLECTIVE: u32 = 1;
pub(crate) const GATHERING: u32 = 2;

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
    /// Each rank that dies makes one such receive fail, with [`Error::Closed`] or
    /// [`Error::PeerLost`]; later ones go on with the rest. Ranks that close are passed over, until none is left.
    #[inline]
    pub fn any(&self) -> Receiver {
        self.receiver(POINT_TO_POINT, ANY_SOURCE)
    }

    #[inline]
    pub(crate) fn receiver(&self, context: u32, source: usize) -> Receiver {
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
    /// All ranks call this together, as they do a barrier. Their tickets lead to one new world.
    pub fn ticket(&self) -> Result<WorldTicket> {
        let Shared { job, config, tickets, .. } = &*self.shared;
        self.endpoint.check_not_forked()?;
        let name = format!("{}/{}", job.name, tickets.replace(tickets.get() + 1));
        let open = |secret| Network::open(config, Some(secret), |own| self.allgather(own));
        let network = job.secret.clone().map(open).transpose()?;
        Ok(WorldTicket { job: Job { name, ..job.clone() }, network, config: config.clone() })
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
