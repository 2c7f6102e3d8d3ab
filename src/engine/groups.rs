//! What the engine knows of groups: whom an any-source receive can hear from, which numbers are
//! free, and whose collectives have failed.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;

use super::requests::{Request, State};
use super::{ANY_SOURCE, Engine, Envelope, Mode};
use crate::sys::region::Lease;
use crate::transport::{Fault, Label};
use crate::{ANY_TAG, Error, Peer};

/// The same at all members of a group, and for no other group of theirs. The world's is 0.
pub type GroupId = u32;
pub const MOST_GROUPS: GroupId = (1 << 20) - 1;
/// The context of [`Notice`]s. Their tag is the group's number.
pub(super) const NOTICES: u32 = point_to_point(MOST_GROUPS);

pub const fn point_to_point(group: GroupId) -> u32 {
    2 * group
}

pub const fn collective(group: GroupId) -> u32 {
    2 * group + 1
}

/// A group's members.
pub struct Roster {
    /// By rank.
    pub peers: Vec<usize>,
    /// Of those whose rank is not their number as a peer.
    ranks: FxHashMap<usize, usize>,
}

impl Roster {
    pub fn new(peers: Vec<usize>) -> Self {
        let ranks = peers.iter().copied().zip(0..).filter(|(peer, rank)| peer != rank).collect();
        Self { peers, ranks }
    }

    #[inline]
    pub fn rank_of(&self, peer: usize) -> Option<usize> {
        if self.peers.get(peer) == Some(&peer) {
            Some(peer)
        } else {
            self.ranks.get(&peer).copied()
        }
    }
}

/// The peers that an any-source receive can hear from.
#[derive(Default)]
pub(super) struct Audience {
    /// `None` for all peers.
    pub roster: Option<Rc<Roster>>,
    /// How many, other than ourselves, may still send.
    pub open: usize,
    /// Those that ended badly, and that no any-source receive has reported yet.
    pub unreported: VecDeque<usize>,
}

impl Audience {
    pub fn includes(&self, peer: usize) -> bool {
        self.roster.as_ref().is_none_or(|roster| roster.rank_of(peer).is_some())
    }

    /// Notes the end of a peer other than ourselves.
    fn lose(&mut self, peer: usize, end: &Error) {
        if self.includes(peer) {
            self.open -= 1;
            self.unreported.extend((!end.is_orderly_end()).then_some(peer));
        }
    }
}

#[derive(Default)]
pub(super) struct Groups {
    pub everyone: Audience,
    audiences: FxHashMap<GroupId, Audience>,
    /// Those that have no handle left, and wait for a scope to end.
    closing: Vec<GroupId>,
    /// The earliest failure of each group that has had one.
    notices: FxHashMap<GroupId, Notice>,
    /// Numbers are taken in turn, so that nothing is on its way to one when it is taken again.
    next: GroupId,
    has_wrapped: bool,
}

impl Groups {
    /// Only a handle or a receive of the group can ask, and those keep it open.
    #[inline(always)]
    pub fn audience(&mut self, context: u32) -> &mut Audience {
        match context / 2 {
            0 => &mut self.everyone,
            group => self.audiences.get_mut(&group).expect("the group is open"),
        }
    }

    pub fn lose(&mut self, peer: usize, end: &Error) {
        let all = self.audiences.values_mut().chain([&mut self.everyone]);
        all.for_each(|audience| audience.lose(peer, end));
    }
}

/// Says that a group's collectives fail from a certain call on, and which rank is to blame.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Notice {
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
    /// The first number from `least` on that a new group could have here, or [`MOST_GROUPS`].
    pub fn vacant_group(&mut self, least: GroupId) -> GroupId {
        let first = least.max(self.groups.next).max(1);
        let is_vacant = |group: &GroupId| {
            let has_messages = |context| {
                self.unmatched.find(Envelope::new(ANY_SOURCE, Label { context, tag: ANY_TAG }))
            };
            !(self.groups.audiences.contains_key(group)
                || self.groups.notices.contains_key(group)
                || self.groups.has_wrapped
                    && [point_to_point(*group), collective(*group)]
                        .into_iter()
                        .find_map(has_messages)
                        .is_some())
        };
        (first..MOST_GROUPS).find(is_vacant).unwrap_or(MOST_GROUPS)
    }

    /// Lets [`Self::vacant_group`] find the numbers of groups that have been closed.
    pub fn reuse_groups(&mut self) {
        (self.groups.next, self.groups.has_wrapped) = (0, true);
    }

    pub fn open_group(&mut self, group: GroupId, roster: Rc<Roster>) {
        let open = roster.peers.len() - 1;
        let mut audience = Audience { roster: Some(roster.clone()), open, ..Audience::default() };
        for &peer in roster.peers.iter().filter(|&&peer| Some(peer) != self.rank) {
            self.peers[peer].end.iter().for_each(|end| audience.lose(peer, end));
        }
        self.groups.audiences.insert(group, audience);
        self.pass_over_group(group);
    }

    /// Puts it off while a scope has a receive in the group.
    pub fn close_group(&mut self, group: GroupId) {
        let is_in_group = |request: &Request| matches!(&request.state, State::Receive(receive) if receive.pattern.context / 2 == group);
        if self.scopes.is_empty() || !self.requests.values().any(is_in_group) {
            self.groups.audiences.remove(&group);
        } else {
            self.groups.closing.push(group);
        }
    }

    #[inline]
    pub(super) fn close_groups_put_off(&mut self) {
        if !self.groups.closing.is_empty() {
            std::mem::take(&mut self.groups.closing)
                .into_iter()
                .for_each(|id| self.close_group(id));
        }
    }

    /// Makes sure that no later group takes this number, which others may have opened.
    pub fn pass_over_group(&mut self, group: GroupId) {
        self.groups.next = group + 1;
    }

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
