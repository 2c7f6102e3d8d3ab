//! One direction of a session's bytes over a queue pair, and the credit for the other.
//!
//! Bytes are kept until the peer's program has consumed them. So when a queue pair ends, a new one,
//! or TCP, can start again from there, and the receiver drops what it already has. That window is
//! also all that a peer can make us buffer.

use std::collections::VecDeque;
use std::io::{IoSlice, Read};

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};

use super::adapter::SLOT_LEN;
use super::paths::Path;
use super::setup::{Round, Setup, Stage, Trouble};
use super::{Fabric, PairId};
use crate::sys::verbs::Work;
use crate::transport::{Counters, EAGER_LIMIT};

const WINDOW: usize = 256 << 10;
/// With no message to ride on, credit goes back once this much is owed.
const CREDIT_BATCH: u64 = WINDOW as u64 / 4;
const FRAGMENT: usize = SLOT_LEN - size_of::<Header>();
/// The data that fits one fragment beside its frame's header.
pub const CHUNK: usize = EAGER_LIMIT;

/// Starts each message on a queue pair.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    /// Where in the stream the bytes that follow belong.
    offset: u64,
    /// How much of the opposite stream has been consumed.
    consumed: u64,
}

#[derive(Default)]
pub struct Stream {
    pub(super) peer: usize,
    /// Whether our paths come first in ranking the candidates.
    pub(super) is_leader: bool,
    pub(super) stage: Stage,
    pub(super) round: Round,
    pub(super) candidates: Vec<[Path; 2]>,
    pub(super) pair: Option<PairId>,
    pub(super) has_opened: bool,
    pub(super) last_failure: String,
    pub to_say: Vec<Setup>,
    /// Once set, the stream is over.
    pub trouble: Option<Trouble>,
    /// Leaves out what its present queue pair has counted.
    pub(super) counters: Counters,

    kept: VecDeque<u8>,
    /// The offset of the first byte kept.
    acknowledged: u64,
    /// How many of those kept are on this round's queue pair.
    posted: usize,
    /// The request that carried the last of them.
    last_request: u64,
    /// The credit that the peer has been given on this round's queue pair.
    told: u64,
}

impl Stream {
    pub fn new(peer: usize, is_leader: bool) -> Self {
        Self { peer, is_leader, ..Self::default() }
    }

    pub fn counters(&self, fabric: &mut Fabric) -> Counters {
        self.pair
            .map_or(self.counters, |id| self.counters + fabric.adapter(id).pair(id.number).counters)
    }

    pub(super) fn rewind(&mut self) {
        (self.posted, self.last_request, self.told) = (0, 0, 0);
    }

    #[inline]
    pub(super) fn open_pair(&self) -> Option<PairId> {
        self.pair.filter(|_| self.stage == Stage::Open)
    }

    /// Whether all that was written is with the adapter.
    #[inline]
    pub fn is_flushed(&self) -> bool {
        self.posted == self.kept.len()
    }

    /// Whether something waits for room in the adapter.
    #[inline]
    pub fn is_held_up(&self, consumed: u64) -> bool {
        match self.stage {
            Stage::Open => !self.is_flushed() || consumed - self.told >= CREDIT_BATCH,
            stage => stage == Stage::Probing,
        }
    }

    /// Whether `len` bytes, or a first fragment of them, would go to the adapter at once.
    #[inline]
    pub fn has_room(&self, fabric: &mut Fabric, len: usize) -> bool {
        let len = len.min(FRAGMENT);
        self.is_flushed()
            && self.kept.len() + len <= WINDOW
            && self.open_pair().is_some_and(|pair| {
                fabric.adapter(pair).can_post(pair.number, size_of::<Header>() + len)
            })
    }

    /// Takes as much as credit allows, as a socket would. [`Self::advance`] sends it.
    #[inline]
    pub fn write(&mut self, parts: &[IoSlice]) -> usize {
        let before = self.kept.len();
        for part in parts {
            self.kept.extend(&part[..part.len().min(WINDOW - self.kept.len())]);
        }
        self.kept.len() - before
    }

    /// Posts what it can, with the news that `consumed` bytes of the peer's stream have been.
    #[inline]
    pub fn advance(&mut self, fabric: &mut Fabric, consumed: u64) {
        while let Some(pair) = self.open_pair().filter(|_| self.is_held_up(consumed)) {
            let (adapter, len) =
                (fabric.adapter(pair), FRAGMENT.min(self.kept.len() - self.posted));
            if !adapter.can_post(pair.number, size_of::<Header>() + len) {
                break;
            }
            let header = Header { offset: self.acknowledged + self.posted as u64, consumed };
            let (front, back) = self.kept.as_slices();
            let skipped = self.posted.min(front.len());
            let mut bytes =
                bytes_of(&header).chain(&front[skipped..]).chain(&back[self.posted - skipped..]);
            let fill =
                |fragment: &mut [u8]| bytes.read_exact(fragment).expect("the bytes are kept");
            adapter.send(pair.number, size_of::<Header>() + len, fill);
            (self.posted, self.told) = (self.posted + len, consumed);
            if len > 0 {
                self.last_request = adapter.pair(pair.number).posted();
            }
        }
        self.check(fabric);
    }

    /// Takes a fragment's credit, and returns those of its bytes that lie past `received`. `None` if
    /// it is impossible, given that `consumed` bytes have been.
    #[inline]
    pub fn accept<'a>(
        &mut self,
        fragment: &'a [u8],
        consumed: u64,
        received: u64,
    ) -> Option<&'a [u8]> {
        let (header, bytes) = fragment.split_at_checked(size_of::<Header>())?;
        let header: Header = pod_read_unaligned(header);
        let credit = header.consumed.saturating_sub(self.acknowledged) as usize;
        let new = bytes.get(received.checked_sub(header.offset)? as usize..).unwrap_or_default();
        if credit > self.kept.len() || (received - consumed) as usize + new.len() > WINDOW {
            return None;
        }
        self.kept.drain(..credit);
        self.acknowledged += credit as u64;
        self.posted = self.posted.saturating_sub(credit);
        Some(new)
    }

    /// Whether the peer's adapter has all that was written. Asks it, if nothing else would tell.
    pub fn is_delivered(&mut self, fabric: &mut Fabric) -> bool {
        let Some(id) = self.open_pair().filter(|_| self.is_flushed() && !self.kept.is_empty())
        else {
            return self.kept.is_empty();
        };
        let adapter = fabric.adapter(id);
        let is_delivered = adapter.pair(id.number).completed >= self.last_request;
        if !is_delivered
            && adapter.pair(id.number).unsignalled > 0
            && adapter.can_post(id.number, 0)
        {
            adapter.post(id.number, Work::Probe);
        }
        is_delivered
    }

    /// The offset from which the peer may lack bytes, and those bytes.
    pub fn take_unacknowledged(&mut self) -> (u64, Vec<u8>) {
        (self.acknowledged, std::mem::take(&mut self.kept).into())
    }
}
