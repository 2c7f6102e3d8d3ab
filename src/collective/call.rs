//! One collective call, from start to end.
//!
//! Its messages go in a context of their own, and carry a [`Stamp`] as their tag. Each pair of ranks
//! receives them in the order sent, so a wrong stamp or length shows that the two did not make the
//! same call. If they differ only in lengths, and that does not change who sends to whom, the call
//! is only *spoilt*: it runs to its end, and is an error wherever the mistake has reached. So no
//! message is left over, and the group goes on.
//!
//! A rank whose call fails sends every other a notice of which rank is to blame. So a rank that waits
//! for a dead one only indirectly gets its error too, while one that dies after doing its part fails
//! nobody.

use std::cell::OnceCell;
use std::hash::{BuildHasher, Hash};

use rustc_hash::FxBuildHasher;

use super::team::Team;
use crate::engine::groups::{GroupId, MOST_GROUPS};
use crate::{Error, Group, Max, Peer, Result, Status, Tag};

/// What is done, and with which root or among which peers.
#[derive(Hash)]
pub enum Kind<'a> {
    Barrier,
    Broadcast(usize),
    Reduce(usize),
    Allreduce,
    Scan,
    ExclusiveScan,
    Gather(usize),
    Gatherv(usize),
    Scatter(usize),
    Scatterv(usize),
    Allgather,
    Alltoall,
    Alltoallv,
    ReduceScatter,
    NewGroup(&'a [usize]),
}

/// Digests of a call's kind and of the lengths that all its ranks know, and two flags.
#[derive(Clone, Copy)]
pub struct Stamp(pub Tag);

impl Stamp {
    const KIND: Tag = 0x7fff_0000;
    const LENGTHS: Tag = 0xfffc;
    /// The sender's algorithm sends other messages for other lengths.
    pub const STRICT: Tag = 2;
    pub const SPOILT: Tag = 1;

    #[inline(always)]
    fn new(kind: Kind, lengths: usize) -> Self {
        let [kind, lengths] = [FxBuildHasher.hash_one(kind), FxBuildHasher.hash_one(lengths)];
        Self(kind as Tag & Self::KIND | lengths as Tag & Self::LENGTHS)
    }
}

pub struct Call<'a> {
    pub group: &'a Group,
    /// Counts the group's calls, from 0.
    pub number: u64,
    /// Why it is spoilt.
    pub flaw: OnceCell<Box<Error>>,
}

impl Call<'_> {
    /// Deals with a message whose stamp or length is not ours.
    #[cold]
    pub fn judge(&self, ours: Stamp, message: Status, expected: usize) -> Result<()> {
        let (Status { tag, bytes: len, .. }, peer) = (message, Peer::Rank(message.source));
        let (differences, is_strict) = (ours.0 ^ tag, (ours.0 | tag) & Stamp::STRICT != 0);
        let is_mismatch = differences & !Stamp::SPOILT != 0 || len != expected;
        let error = if is_mismatch {
            Error::Mismatch { peer, len, expected }
        } else {
            Error::Abandoned { peer }
        };
        if differences & Stamp::KIND != 0 || is_mismatch && is_strict {
            return Err(error);
        }
        self.flaw.get_or_init(|| error.into());
        Ok(())
    }

    #[cold]
    fn fail(&self, error: Error) -> Error {
        let state = &self.group.state;
        let Ok(mut engine) = self.group.endpoint.engine() else { return error };
        let error = engine.abandon(state.id, self.number, &state.roster.peers, error);
        state.collectives.failure.get_or_init(|| error).clone()
    }
}

/// Dropped only if the program's operator panics.
struct Unwinding<'a>(&'a Call<'a>);

impl Drop for Unwinding<'_> {
    fn drop(&mut self) {
        self.0.fail(self.0.group.abandoned_here());
    }
}

impl Group {
    fn abandoned_here(&self) -> Error {
        Error::Abandoned { peer: Peer::Rank(self.world_rank()) }
    }

    pub(crate) fn spoil_next_call(&self) {
        self.state.collectives.is_next_spoilt.set(true);
    }

    /// Makes the group's next call. All ranks must have the same `lengths`.
    #[inline(always)]
    pub(super) fn call<R>(
        &self,
        kind: Kind,
        lengths: usize,
        algorithm: impl FnOnce(Team) -> Result<R>,
    ) -> Result<R> {
        let calls = &self.state.collectives.calls;
        let result = self.call_uncounted(kind, lengths, algorithm);
        calls.set(calls.get() + 1);
        result
    }

    #[inline(always)]
    fn call_uncounted<R>(
        &self,
        kind: Kind,
        lengths: usize,
        algorithm: impl FnOnce(Team) -> Result<R>,
    ) -> Result<R> {
        self.endpoint.check_not_forked()?;
        let state = &*self.state;
        if let Some(error) = state.collectives.failure.get() {
            return Err(error.clone());
        }
        let call =
            Call { group: self, number: state.collectives.calls.get(), flaw: OnceCell::new() };
        if state.collectives.is_next_spoilt.take() {
            call.flaw.get_or_init(|| self.abandoned_here().into());
        }
        let (peers, stamp) = (&state.roster.peers, Stamp::new(kind, lengths));
        let unwinding = Unwinding(&call);
        let result = algorithm(Team { call: &call, stamp, peers, rank: state.rank, turn: None });
        std::mem::forget(unwinding);
        let value = result.map_err(|error| call.fail(error))?;
        call.flaw.into_inner().map_or(Ok(value), |flaw| Err(*flaw))
    }

    /// A number that no group has at any of the callers. Those are all ranks; or the given peers,
    /// with this one's place among them.
    pub(crate) fn agree_on_id(&self, callers: Option<(&[usize], usize)>) -> Result<GroupId> {
        let agree = |team: Team| {
            let (mut least, mut has_wrapped) = (0, false);
            loop {
                let own = self.endpoint.engine()?.vacant_group(least);
                let mut bounds = [own, !own];
                super::api::typed::<GroupId, _>(&Max, size_of_val(&bounds), |reduction| {
                    team.allreduce(None, bytemuck::bytes_of_mut(&mut bounds), reduction)
                })
                .inspect_err(|_| self.endpoint.engine_even_if_forked().pass_over_group(own))?;
                least = match bounds {
                    [MOST_GROUPS, _] if has_wrapped => return Ok(None),
                    [MOST_GROUPS, _] => {
                        self.endpoint.engine()?.reuse_groups();
                        has_wrapped = true;
                        0
                    }
                    [highest, not_lowest] if highest == !not_lowest => return Ok(Some(highest)),
                    [highest, _] => highest,
                };
            }
        };
        let id = match callers {
            None => self.call(Kind::NewGroup(&[]), 0, agree),
            Some((peers, rank)) => self
                .call_uncounted(Kind::NewGroup(peers), 0, |all| agree(Team { peers, rank, ..all })),
        };
        let (action, limit, value) = ("make a group", "groups at once", u64::from(MOST_GROUPS));
        id?.ok_or(Error::Limit { action, limit, value, needed: value + 1 })
    }
}
