//! How the members of a group learn that its collectives have failed.

use std::time::Duration;

use bytemuck::{Pod, Zeroable};

use super::groups::{GroupId, MOST_GROUPS, point_to_point};
use super::{Engine, Mode};
use crate::sys::region::Lease;
use crate::transport::{Fault, Label};
use crate::{Error, Peer};

/// The context of [`Notice`]s. Their tag is the group's number.
pub(super) const NOTICES: u32 = point_to_point(MOST_GROUPS);

/// Says that a group's collectives fail from a certain call on, and which rank is to blame.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Notice {
    call: u64,
    culprit: u32,
    cause: u32,
}

impl Notice {
    const DIED: u32 = 0;
    const CLOSED: u32 = 1;
    const LOST: u32 = 2;
    const GAVE_UP: u32 = 3;

    fn new(call: u64, error: &Error, own_rank: usize) -> Self {
        let (culprit, cause) = match *error {
            Error::Closed { peer: Peer::Rank(rank), clean: false } => (rank, Self::DIED),
            Error::Closed { peer: Peer::Rank(rank), clean: true } => (rank, Self::CLOSED),
            Error::PeerLost { peer: Peer::Rank(rank) }
            | Error::Unreachable { peer: Peer::Rank(rank), .. } => (rank, Self::LOST),
            Error::Abandoned { peer: Peer::Rank(rank) } => (rank, Self::GAVE_UP),
            _ => (own_rank, Self::GAVE_UP),
        };
        Self { call, culprit: culprit as u32, cause }
    }

    fn error(self) -> Error {
        let peer = Peer::Rank(self.culprit as usize);
        match self.cause {
            Self::DIED | Self::CLOSED => Error::Closed { peer, clean: self.cause == Self::CLOSED },
            Self::LOST => Error::PeerLost { peer },
            _ => Error::Abandoned { peer },
        }
    }
}

impl Engine {
    /// The error of a member whose collective failed at this call or before.
    #[inline]
    pub fn notice_for(&self, group: GroupId, call: u64) -> Option<Error> {
        self.groups.notices.get(&group).filter(|notice| notice.call <= call).map(|&n| n.error())
    }

    #[cold]
    pub(super) fn on_notice(&mut self, group: GroupId, bytes: &[u8]) -> Result<(), Fault> {
        let notice: Notice = bytemuck::try_pod_read_unaligned(bytes)
            .ok()
            .filter(|_| group < MOST_GROUPS)
            .ok_or(Fault::broken("a malformed notice"))?;
        let kept = self.groups.notices.entry(group).or_insert(notice);
        kept.call = kept.call.min(notice.call);
        Ok(())
    }

    /// Tells the other members that this rank has left a collective, and returns the root cause.
    #[cold]
    pub fn abandon(&mut self, group: GroupId, call: u64, members: &[usize], error: Error) -> Error {
        // A member that has gone may have said, before it did, that another was to blame.
        self.progress();
        let is_gone = matches!(error, Error::Closed { .. } | Error::PeerLost { .. });
        let error = self.notice_for(group, u64::MAX).filter(|_| is_gone).unwrap_or(error);
        let rank = self.rank.expect("a group's endpoint has a rank");
        let notice = Notice::new(call, &error, rank);
        let label = Label { context: NOTICES, tag: group };
        let start = |&peer: &usize| {
            Lease::run(|lease| {
                let bytes = lease.read(bytemuck::bytes_of(&notice));
                let id = self.start_send(peer, label, bytes, Mode::Nonblocking, None);
                self.release(id);
                id
            })
        };
        let mut sends: Vec<_> = members.iter().filter(|&&peer| peer != rank).map(start).collect();
        // What is still queued on return moves only in the program's next call. A member that is
        // waiting makes room at once, but a remote one may need a new connection first.
        let patience = Duration::from_millis(if self.links.net.is_some() { 2000 } else { 30 });
        self.wait(patience.into(), |engine, _| {
            while sends.pop_if(|id| !engine.requests.contains_key(*id)).is_some() {}
            sends.is_empty().then_some(())
        });
        error
    }
}
