//! Collectives in a group that has several nodes, and several ranks on one.
//!
//! The first rank of each node leads it. A collective runs within each node and among the leaders, so
//! its data crosses the network once for each node. Those whose every byte has to cross once anyway
//! are not here.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::parts::Parts;
use super::reduction::Reduction;
use super::team::Team;
use super::tree::Tree;
use crate::Result;
use crate::sys::copy;

pub struct Nodes {
    /// The group's ranks, node by node.
    ranks: Vec<usize>,
    /// The same, as peers.
    peers: Vec<usize>,
    /// Each node's part of those two.
    extents: Parts,
    leaders: Vec<usize>,
    /// Each rank's node, and its place in that.
    places: Vec<(usize, usize)>,
    is_in_rank_order: bool,
}

impl Nodes {
    /// `names` tells each peer's node.
    pub fn new(names: &[usize], peers: &[usize]) -> Option<Self> {
        let (mut numbers, mut nodes) = (FxHashMap::default(), Vec::<Vec<usize>>::new());
        let mut places = Vec::new();
        for (rank, &peer) in peers.iter().enumerate() {
            let node = *numbers.entry(names.get(peer)?).or_insert(nodes.len());
            nodes.resize(numbers.len(), Vec::new());
            places.push((node, nodes[node].len()));
            nodes[node].push(rank);
        }
        let ranks = nodes.concat();
        (nodes.len() > 1 && nodes.len() < peers.len()).then(|| Self {
            peers: ranks.iter().map(|&rank| peers[rank]).collect(),
            extents: Parts::of_lengths(nodes.iter().map(Vec::len)),
            leaders: nodes.iter().map(|ranks| peers[ranks[0]]).collect(),
            is_in_rank_order: ranks.is_sorted(),
            ranks,
            places,
        })
    }
}

/// A group, as this rank takes part in it node by node.
pub struct Tiers<'a> {
    nodes: &'a Nodes,
    node: usize,
    local: Team<'a>,
    /// Set if this rank is one.
    leaders: Option<Team<'a>>,
}

impl<'a> Team<'a> {
    /// For the team of the whole group.
    #[inline]
    pub fn tiers(&self) -> Option<Tiers<'a>> {
        let nodes = self.call.group.state.collectives.nodes.as_ref()?;
        let (node, rank) = nodes.places[self.rank];
        let local = Team { peers: &nodes.peers[nodes.extents.of(node)], rank, ..*self };
        let leaders = (rank == 0).then_some(Team { peers: &nodes.leaders, rank: node, ..*self });
        Some(Tiers { nodes, node, local, leaders })
    }

    /// As [`Self::tiers`], unless that would combine operands in an order that matters.
    #[inline]
    pub fn tiers_for(&self, reduction: Reduction) -> Option<Tiers<'a>> {
        self.tiers().filter(|tiers| reduction.is_commutative || tiers.nodes.is_in_rank_order)
    }
}

impl Tiers<'_> {
    fn among_leaders(&self, algorithm: impl FnOnce(Team) -> Result<()>) -> Result<()> {
        self.leaders.map_or(Ok(()), algorithm)
    }

    /// The length of a buffer that only leaders need.
    fn if_leader(&self, len: usize) -> usize {
        if self.leaders.is_some() { len } else { 0 }
    }

    pub fn barrier(&self) -> Result<()> {
        self.local.ascend(&Tree::new(&self.local, 0), &mut [], &Parts::each(0))?;
        self.among_leaders(|leaders| leaders.barrier())?;
        self.local.broadcast(0, &mut [])
    }

    pub fn broadcast(&self, root: usize, data: &mut [u8]) -> Result<()> {
        let (home, place) = self.nodes.places[root];
        if self.node == home {
            self.local.broadcast(place, data)?;
        }
        self.among_leaders(|leaders| leaders.broadcast(home, data))?;
        if self.node == home { Ok(()) } else { self.local.broadcast(0, data) }
    }

    pub fn reduce(
        &self,
        root: usize,
        data: &[u8],
        result: &mut [u8],
        reduction: Reduction,
    ) -> Result<()> {
        let (home, place) = self.nodes.places[root];
        let mut sum = self.local.scratch(self.if_leader(data.len()))?;
        self.local.reduce(0, data, &mut sum, reduction)?;
        if self.node != home || place == 0 {
            return self.among_leaders(|leaders| leaders.reduce(home, &sum, result, reduction));
        }
        let Some(leaders) = self.leaders else {
            return if self.local.rank == place { self.local.receive(0, result) } else { Ok(()) };
        };
        let mut total = self.local.scratch(data.len())?;
        leaders.reduce(home, &sum, &mut total, reduction)?;
        self.local.send(place, &total)
    }

    pub fn allreduce(
        &self,
        data: Option<&[u8]>,
        result: &mut [u8],
        reduction: Reduction,
    ) -> Result<()> {
        let mut sum = self.local.scratch(self.if_leader(result.len()))?;
        self.local.reduce(0, data.unwrap_or(result), &mut sum, reduction)?;
        self.among_leaders(|leaders| leaders.allreduce(Some(&sum), result, reduction))?;
        self.local.broadcast(0, result)
    }

    pub fn allgather(&self, part: &[u8], all: &mut [u8], parts: &Parts) -> Result<()> {
        let (by_node, in_node) = self.regroup(parts);
        let mut regrouped = self.local.scratch(self.if_leader(all.len()))?;
        let ours = regrouped.get_mut(by_node.of(self.node)).unwrap_or_default();
        self.local.gather_directly(0, part, ours, &in_node)?;
        if let Some(leaders) = self.leaders {
            leaders.allgather(&mut regrouped, &by_node)?;
            self.places(parts).for_each(|(plain, moved)| copy(&mut all[plain], &regrouped[moved]));
        }
        self.local.broadcast(0, all)
    }

    pub fn reduce_scatter(
        &self,
        data: &[u8],
        part: &mut [u8],
        parts: &Parts,
        reduction: Reduction,
    ) -> Result<()> {
        let (by_node, in_node) = self.regroup(parts);
        let mut sum = self.local.scratch(self.if_leader(data.len()))?;
        self.local.reduce(0, data, &mut sum, reduction)?;
        if let Some(leaders) = self.leaders {
            let mut regrouped = self.local.scratch(data.len())?;
            self.places(parts).for_each(|(plain, moved)| copy(&mut regrouped[moved], &sum[plain]));
            let len = by_node.of(self.node).len();
            leaders.reduce_scatter(&regrouped, &mut sum[..len], &by_node, reduction)?;
        }
        self.local.scatter_directly(0, &sum, part, &in_node)
    }

    /// With the parts sorted by node: each node's share of them, and each rank's share of ours.
    fn regroup(&self, parts: &Parts) -> (Parts, Parts) {
        let Nodes { ranks, extents, leaders, .. } = self.nodes;
        let lengths = |node| ranks[extents.of(node)].iter().map(|&rank| parts.of(rank).len());
        let by_node = (0..leaders.len()).map(|node| lengths(node).sum());
        (Parts::of_lengths(by_node), Parts::of_lengths(lengths(self.node)))
    }

    /// Where each part lies by rank, and where when sorted by node.
    fn places(&self, parts: &Parts) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
        self.nodes.ranks.iter().scan(0, |end, &rank| {
            let start = *end;
            *end += parts.of(rank).len();
            Some((parts.of(rank), start..*end))
        })
    }
}
