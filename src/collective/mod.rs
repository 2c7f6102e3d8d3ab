//! Operations that all ranks of a group call together.
//!
//! | File | Job |
//! |---|---|
//! | `api` | the public calls, and the checks of their arguments |
//! | `call` | one call from start to end; how it fails on all ranks |
//! | `nodes` | doing it within each node, and once between them |
//! | `movement`, `reduction` | the algorithms |
//! | `team`, `tree` | the ranks that run an algorithm, and one step of it |
//! | `parts`, `scratch` | each rank's part of a buffer; working memory |

mod api;
mod call;
mod movement;
mod nodes;
mod parts;
mod reduction;
mod scratch;
mod team;
mod tree;

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use nodes::Nodes;
use scratch::Pool;

use crate::Error;
use crate::bootstrap::job::Job;

/// What a group keeps from one collective to the next.
pub struct Collectives {
    job: Rc<Common>,
    /// Set if it pays to cross the network once for each node.
    nodes: Option<Nodes>,
    /// Whether its ranks share a node and take turns on the CPUs. Each round then costs them all a turn.
    is_crowded: bool,
    calls: Cell<u64>,
    is_next_spoilt: Cell<bool>,
    failure: OnceCell<Error>,
}

/// What all groups of an endpoint share.
struct Common {
    /// By rank in the world. Empty if there is one node.
    nodes: Vec<usize>,
    is_node_crowded: bool,
    pool: Pool,
}

impl Collectives {
    pub fn of_job(job: &Job, peers: &[usize]) -> Self {
        let (nodes, is_node_crowded) = (job.nodes.clone(), job.is_crowded);
        Self::new(Rc::new(Common { nodes, is_node_crowded, pool: Pool::default() }), peers)
    }

    pub fn for_child(&self, peers: &[usize]) -> Self {
        Self::new(self.job.clone(), peers)
    }

    fn new(job: Rc<Common>, peers: &[usize]) -> Self {
        let nodes = Nodes::new(&job.nodes, peers);
        let is_near = |&peer: &usize| job.nodes.get(peer) == job.nodes.get(peers[0]);
        Self {
            is_crowded: job.is_node_crowded && peers.len() > 2 && peers.iter().all(is_near),
            job,
            nodes,
            calls: Cell::new(0),
            is_next_spoilt: Cell::new(false),
            failure: OnceCell::new(),
        }
    }

    pub fn node_of(&self, peer: usize) -> usize {
        self.job.nodes.get(peer).copied().unwrap_or(0)
    }
}
