//! Matching, ordering, protocols and waiting, written once for every transport.
//!
//! A message takes one of four courses:
//! - **Whole**: one `Message` frame, copied or loaned. The send is complete once that is out.
//! - **Streamed**: an `Offer`, then `Data` frames, at once or after the receiver's `Accept`.
//! - **Direct**: an `Offer` of the sender's buffer. The receiver copies from it, asks the sender to
//!   help with `Share`, and whoever copies the last piece says so with `Taken` or `Given`. If either
//!   side cannot go on, the message is streamed from its start instead.
//! - **Written**: an `Offer`, which the receiver answers with `Share` if its buffer is registered. The
//!   sender writes it by RDMA and says `Given`; or, if it cannot, streams it from its start.
//!
//! `Message` and `Offer` frames leave in the order of the sends and are matched as they arrive, so
//! order holds whatever the course. Until its last byte is out, a sender can `Withdraw` an offer.
//!
//! | File | Job |
//! |---|---|
//! | `send`, `receive` | a request, from its start to its match |
//! | `shortcut` | receives that need no request, or no queue |
//! | `outgoing`, `incoming`, `invitations` | the two sides of an offered message; long ones that need not ask |
//! | `requests`, `scopes`, `waits` | results and cancelling; requests that end together; waiting for them |
//! | `progress`, `pace` | the loop that moves everything, and how it waits |
//! | `peers`, `connecting`, `closing` | peers coming and going |
//! | `groups`, `notices` | sets of peers, and the failures of their collectives |
//! | `matching`, `queues` | the two queues |

mod closing;
mod connecting;
pub mod groups;
mod incoming;
mod invitations;
mod matching;
mod notices;
mod outgoing;
mod pace;
mod peers;
mod progress;
mod queues;
mod receive;
mod requests;
mod scopes;
mod send;
mod shortcut;
mod waits;

use std::collections::VecDeque;

use groups::Groups;
use incoming::{Incoming, TransferKey};
pub use matching::{ANY_SOURCE, Envelope};
use matching::{Posted, Unmatched};
use pace::Pace;
use peers::PeerState;
pub use progress::Look;
use receive::Arrival;
pub use receive::Target;
use requests::Request;
pub use requests::{Outcome, RequestId};
use rustc_hash::FxHashMap;
pub use scopes::ScopeId;
use scopes::ScopeState;
pub use send::{Mode, STREAM_LIMIT};
use slab::Slab;
use slotmap::SlotMap;

use crate::Config;
use crate::transport::shm::Shm;
use crate::transport::{Block, Content, Links};

pub struct Engine {
    pub links: Links,
    config: Config,
    pace: Pace,
    /// Our own number among the peers, if we are a rank of a job.
    rank: Option<usize>,
    is_closed: bool,

    peers: Vec<PeerState>,
    groups: Groups,
    /// Peers with something waiting for room.
    backlog: Vec<usize>,
    /// Peers whose next frame we cannot take.
    stalled: Vec<usize>,
    /// Space for the peers of one pass.
    active: Vec<usize>,
    /// Which of the active peers an any-source receive looked at last.
    turn: usize,
    /// When an any-source receive must next look for deaths, however busy it is kept.
    next_review: u64,

    requests: SlotMap<RequestId, Request>,
    unfinished: usize,
    scopes: Slab<ScopeState>,
    /// Counts finished requests, so that a wait for many looks only when one has.
    completions: u64,
    /// Counts those among them that failed.
    failures: u64,

    /// Numbers receives and arrivals, so that each keeps its place if it has to queue again.
    next_order: u64,
    posted: Posted,
    unmatched: Unmatched<Arrival>,
    unmatched_bytes: usize,
    /// The message of the in-place receive that has just finished. Those only ever block.
    delivered: Option<Content>,

    incoming: FxHashMap<TransferKey, Incoming>,
    /// Direct copies that have pieces left for us.
    pulling: VecDeque<TransferKey>,
    pushing: VecDeque<RequestId>,
    /// Peers that may start one long stream without asking.
    invited: Vec<usize>,
}

impl Engine {
    pub fn new(shm: Shm, rank: Option<usize>, config: Config) -> Self {
        Self {
            links: Links::new(shm),
            pace: Pace::new(config.spin),
            config,
            rank,
            is_closed: false,
            peers: Vec::new(),
            groups: Groups::default(),
            backlog: Vec::new(),
            stalled: Vec::new(),
            active: Vec::new(),
            turn: 0,
            next_review: 0,
            requests: SlotMap::with_key(),
            unfinished: 0,
            scopes: Slab::new(),
            completions: 0,
            failures: 0,
            next_order: 0,
            posted: Posted::default(),
            unmatched: Unmatched::default(),
            unmatched_bytes: 0,
            delivered: None,
            incoming: FxHashMap::default(),
            pulling: VecDeque::new(),
            pushing: VecDeque::new(),
            invited: Vec::new(),
        }
    }

    /// Memory that peers can reach, with arbitrary contents.
    #[inline]
    pub fn allocate(&mut self, len: usize) -> crate::Result<Block> {
        self.links.shm.allocate(len)
    }

    /// Takes back a block that was not sent. Unless it `is_wanted_again`, its memory goes at once.
    #[inline]
    pub fn free(&mut self, block: Block, is_wanted_again: bool) {
        if is_wanted_again { self.links.shm.free(block) } else { self.links.shm.discard(block) }
    }

    /// Says that the job has more ranks on this node than CPUs.
    pub fn expect_crowd(&mut self) {
        self.pace.is_crowded = true;
    }

    /// For a close that has no caller to return its result to.
    pub fn warn_if_undelivered(closed: crate::Result<()>) {
        if let Err(error) = closed {
            crate::sys::warn(format_args!(
                "a send may not have been delivered by the close: {error}"
            ));
        }
    }

    #[inline]
    fn take_order(&mut self) -> u64 {
        self.next_order += 1;
        self.next_order
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        Self::warn_if_undelivered(self.close());
    }
}
