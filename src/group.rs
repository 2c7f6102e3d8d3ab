//! Sets of ranks that talk among themselves.

use std::fmt;
use std::rc::Rc;

use bytemuck::Pod;

use crate::bootstrap::job::Job;
use crate::collective::Collectives;
use crate::endpoint::Endpoint;
use crate::engine::ANY_SOURCE;
use crate::engine::groups::{GroupId, Roster, point_to_point};
use crate::{Buffer, Channel, Error, Receiver, Result, Scope};

/// Some ranks of a job, numbered from 0. Its messages and collectives meet no other group's.
///
/// A [`World`](crate::World) derefs to the group of all ranks, from which the others are made.
/// Clones are cheap. Errors name a peer by its rank in the world.
///
/// ```
/// let world = nearwire::init()?;
/// let row = world.split(world.rank() / 4, world.rank())?;
/// let mut members = 1;
/// row.allreduce(&mut members, nearwire::Sum)?;
/// assert_eq!(members, row.size());
/// # Ok::<(), nearwire::Error>(())
/// ```
#[derive(Clone)]
pub struct Group {
    pub(crate) endpoint: Endpoint,
    pub(crate) state: Rc<State>,
}

pub(crate) struct State {
    pub id: GroupId,
    pub rank: usize,
    pub roster: Rc<Roster>,
    pub collectives: Collectives,
}

impl Group {
    pub(crate) fn of_job(endpoint: Endpoint, job: &Job) -> Self {
        let roster = Rc::new(Roster::new((0..job.size).collect()));
        let collectives = Collectives::of_job(job, &roster.peers);
        Self { endpoint, state: Rc::new(State { id: 0, rank: job.rank, roster, collectives }) }
    }

    fn child(&self, id: GroupId, roster: Rc<Roster>) -> Result<Self> {
        let rank = roster.rank_of(self.world_rank()).expect("we are a member");
        let collectives = self.state.collectives.for_child(&roster.peers);
        let endpoint = self.endpoint.for_group(id, roster.clone())?;
        Ok(Self { endpoint, state: Rc::new(State { id, rank, roster, collectives }) })
    }

    /// This process's rank in the group, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.state.rank
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.state.roster.peers.len()
    }

    /// What rank each member has in the world.
    #[inline]
    pub fn world_ranks(&self) -> &[usize] {
        &self.state.roster.peers
    }

    pub(crate) fn world_rank(&self) -> usize {
        self.world_ranks()[self.rank()]
    }

    /// The channel to a rank, which may be this one. It costs nothing until it is used.
    #[inline]
    pub fn channel(&self, rank: usize) -> Result<Channel> {
        self.endpoint.check_not_forked()?;
        Ok(Channel(Receiver { rank, ..self.receiver(self.peer(rank)?) }))
    }

    /// Receives from whichever rank of the group sends first.
    ///
    /// Each rank that dies makes one such receive fail, with [`Error::Closed`] or
    /// [`Error::PeerLost`]; later ones go on with the rest. Ranks that close are passed over, until
    /// none is left.
    ///
    /// ```
    /// # let world = nearwire::init()?;
    /// # let channel = world.channel(0)?;
    /// channel.send(1, &42u64)?;
    /// let message = world.any().recv::<u64>(1)?;
    /// assert_eq!((message.status().source, message[0]), (0, 42));
    /// # Ok::<(), nearwire::Error>(())
    /// ```
    #[inline]
    pub fn any(&self) -> Receiver {
        self.receiver(ANY_SOURCE)
    }

    #[inline]
    fn receiver(&self, source: usize) -> Receiver {
        Receiver::new(self.endpoint.clone(), point_to_point(self.state.id), source)
    }

    #[inline]
    pub(crate) fn peer(&self, rank: usize) -> Result<usize> {
        #[cold]
        fn no_such_rank(rank: usize, group: &Group) -> Error {
            let (whole, last) =
                (if group.state.id == 0 { "job" } else { "group" }, group.size() - 1);
            Error::InvalidArgument(format!("there is no rank {rank}: the {whole} has 0 to {last}"))
        }
        self.world_ranks().get(rank).copied().ok_or_else(|| no_such_rank(rank, self))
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
    ///
    /// ```
    /// # let world = nearwire::init()?;
    /// # let channel = world.channel(0)?;
    /// let (edge, mut ghost) = (vec![0.5; 1000], vec![0.0; 1000]);
    /// world.scope(|scope| {
    ///     scope.irecv(&channel, 1, &mut ghost)?;
    ///     scope.isend(&channel, 1, &edge)?;
    ///     Ok(()) // compute here
    /// })?;
    /// assert_eq!(ghost, edge);
    /// # Ok::<(), nearwire::Error>(())
    /// ```
    #[inline]
    pub fn scope<'env, R>(&self, body: impl FnOnce(&Scope<'_, 'env>) -> Result<R>) -> Result<R> {
        Scope::run(&self.endpoint, body)
    }

    /// A group of the same ranks, as a library wants for its own messages. All ranks call this.
    pub fn duplicate(&self) -> Result<Self> {
        self.child(self.agree_on_id(None)?, self.state.roster.clone())
    }

    /// The group of the ranks that pass the same `color`, in the order of their `key`, and then of
    /// their rank. All ranks call this.
    pub fn split(&self, color: usize, key: usize) -> Result<Self> {
        let mut choices = vec![[0; 2]; self.size()];
        self.allgather(&[color, key], &mut choices)?;
        let mut ranks: Vec<_> =
            (0..self.size()).filter(|&rank| choices[rank][0] == color).collect();
        ranks.sort_by_key(|&rank| choices[rank][1]);
        let peers = ranks.into_iter().map(|rank| self.world_ranks()[rank]).collect();
        self.child(self.agree_on_id(None)?, Rc::new(Roster::new(peers)))
    }

    /// As [`Self::split`], into the ranks that share memory.
    pub fn split_by_node(&self, key: usize) -> Result<Self> {
        self.split(self.state.collectives.node_of(self.world_rank()), key)
    }

    /// The group of these ranks, in this order. Only they call this, all with the same list.
    pub fn subgroup(&self, ranks: &[usize]) -> Result<Self> {
        let peers = ranks.iter().map(|&rank| self.peer(rank)).collect::<Result<_>>()?;
        let mut is_listed = vec![false; self.size()];
        let refuse = |reason| Err(Error::InvalidArgument(reason));
        if let Some(rank) = ranks.iter().find(|&&r| std::mem::replace(&mut is_listed[r], true)) {
            return refuse(format!("rank {rank} is listed twice"));
        }
        let Some(rank) = ranks.iter().position(|&rank| rank == self.rank()) else {
            return refuse(format!(
                "only the listed ranks call subgroup, and {} is not one",
                self.rank()
            ));
        };
        let roster = Rc::new(Roster::new(peers));
        self.child(self.agree_on_id(Some((&roster.peers, rank)))?, roster)
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}
