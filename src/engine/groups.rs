//! What the engine knows of groups: whom an any-source receive can hear from, and which numbers
//! are free.

use std::collections::VecDeque;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::notices::Notice;
use super::requests::{Request, State};
use super::{ANY_SOURCE, Engine, Envelope};
use crate::transport::Label;
use crate::{ANY_TAG, Error};

/// The same at all members of a group, and for no other group of theirs. The world's is 0.
pub type GroupId = u32;
pub const MOST_GROUPS: GroupId = (1 << 20) - 1;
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
    pub notices: FxHashMap<GroupId, Notice>,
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
}
