//! The tree of the collectives that have a root.

use std::ops::Range;

use super::team::Team;

/// This rank's links in a tree in which the ranks under any one have consecutive numbers. That keeps
/// the order of operands, and a subtree's parts in one piece, whichever rank is the root.
pub struct Tree {
    pub parent: Option<usize>,
    /// This rank and all under it.
    pub ranks: Range<usize>,
    rank: usize,
}

impl Tree {
    #[inline]
    pub fn new(team: &Team, mut root: usize) -> Self {
        let mut tree = Self { parent: None, ranks: 0..team.size(), rank: team.rank };
        while root != team.rank {
            let (kept, child, given) = Self::halve(&tree.ranks, root);
            if kept.contains(&team.rank) {
                tree.ranks = kept;
            } else {
                (tree.parent, tree.ranks, root) = (Some(root), given, child);
            }
        }
        tree
    }

    /// The half that the root keeps; and its child in the other half, with that half.
    #[inline]
    fn halve(ranks: &Range<usize>, root: usize) -> (Range<usize>, usize, Range<usize>) {
        let middle = ranks.start + ranks.len().div_ceil(2);
        let (low, high) = (ranks.start..middle, middle..ranks.end);
        if root < middle { (low, middle, high) } else { (high, low.start, low) }
    }

    /// Each child with its subtree, from the largest to the nearest.
    #[inline]
    pub fn children(&self) -> impl DoubleEndedIterator<Item = (usize, Range<usize>)> + use<> {
        let (all, rank) = (self.ranks.clone(), self.rank);
        (0..all.len().next_power_of_two().ilog2()).filter_map(move |level| {
            let ranks = (0..level).fold(all.clone(), |ranks, _| Self::halve(&ranks, rank).0);
            let (_, child, given) = Self::halve(&ranks, rank);
            (!given.is_empty()).then_some((child, given))
        })
    }
}
