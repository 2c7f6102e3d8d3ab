//! One collective call, from start to end.
//!
//! Its messages go in a context of their own, and carry a digest of its arguments as their tag. Each
//! pair of ranks receives them in the order sent, so a wrong tag or length shows that the two did not
//! make the same call.
//!
//! A rank whose call fails sends every other a notice of which rank is to blame. So a rank that waits
//! for a dead one only indirectly gets its error too, while one that dies after doing its part fails
//! nobody.

use std::hash::{BuildHasher, Hash};

use rustc_hash::FxBuildHasher;

use super::team::Team;
use crate::engine::groups::{GroupId, MOST_GROUPS, collective};
use crate::transport::Label;
use crate::{Error, Group, Max, Peer, Result};

/// What is done, with the root if there is one, and with the lengths if all ranks know them.
#[derive(Hash)]
pub enum Signature<'a> {
    Barrier,
    Broadcast(usize, usize),
    Reduce(usize, usize),
    Allreduce(usize),
    Scan(usize),
    ExclusiveScan(usize),
    Gather(usize, Option<usize>),
    Scatter(usize, Option<usize>),
    Allgather(usize),
    Alltoall(Option<usize>),
    ReduceScatter(usize),
    NewGroup(&'a [usize]),
}

pub struct Call<'a> {
    pub group: &'a Group,
    pub label: Label,
    /// Counts the group's calls, from 0.
    pub number: u64,
}

impl Call<'_> {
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
        let group = self.0.group;
        self.0.fail(Error::Abandoned { peer: Peer::Rank(group.world_ranks()[group.rank()]) });
    }
}

impl Group {
    /// Makes the group's next call.
    #[inline(always)]
    pub(super) fn call<R>(
        &self,
        signature: Signature,
        algorithm: impl FnOnce(Team) -> Result<R>,
    ) -> Result<R> {
        let calls = &self.state.collectives.calls;
        let result = self.call_uncounted(signature, algorithm);
        calls.set(calls.get() + 1);
        result
    }

    #[inline(always)]
    fn call_uncounted<R>(
        &self,
        signature: Signature,
        algorithm: impl FnOnce(Team) -> Result<R>,
    ) -> Result<R> {
        self.endpoint.check_not_forked()?;
        let state = &*self.state;
        if let Some(error) = state.collectives.failure.get() {
            return Err(error.clone());
        }
        // With its top bit clear, it is not `ANY_TAG`.
        let tag = FxBuildHasher.hash_one(signature) as u32 >> 1;
        let label = Label { context: collective(state.id), tag };
        let call = Call { group: self, label, number: state.collectives.calls.get() };
        let unwinding = Unwinding(&call);
        let result = algorithm(Team { call: &call, peers: &state.roster.peers, rank: state.rank });
        std::mem::forget(unwinding);
        result.map_err(|error| call.fail(error))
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
                })?;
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
            None => self.call(Signature::NewGroup(&[]), agree),
            Some((peers, rank)) => self.call_uncounted(Signature::NewGroup(peers), |all| {
                agree(Team { peers, rank, ..all })
            }),
        };
        let (action, limit, value) = ("make a group", "groups at once", u64::from(MOST_GROUPS));
        id?.ok_or(Error::Limit { action, limit, value, needed: value + 1 })
    }
}
