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

/// What a group keeps from one collective to the next.
pub struct Collectives {
    job: Rc<Common>,
    /// Set if it pays to cross the network once for each node.
    nodes: Option<Nodes>,
    calls: Cell<u64>,
    is_next_spoilt: Cell<bool>,
    failure: OnceCell<Error>,
}

/// What all groups of an endpoint share.
struct Common {
    /// By rank in the world. Empty if there is one node.
    nodes: Vec<usize>,
    pool: Pool,
}

impl Collectives {
    pub fn of_job(nodes: &[usize], peers: &[usize]) -> Self {
        Self::new(Rc::new(Common { nodes: nodes.into(), pool: Pool::default() }), peers)
    }

    pub fn for_child(&self, peers: &[usize]) -> Self {
        Self::new(self.job.clone(), peers)
    }

    fn new(job: Rc<Common>, peers: &[usize]) -> Self {
        let nodes = Nodes::new(&job.nodes, peers);
        Self {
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
