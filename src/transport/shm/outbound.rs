//! Sending frames.
//!
//! A frame costs one unit of its ring's credit for each KiB that it carries, so that credit bounds
//! the heap that a pair ties up as well as the slots.

use super::{Block, Link, Shm, wire};
use crate::ring::{ASSURED_CREDIT, CREDIT, CREDIT_BATCH, Head};
use crate::sys::copy;
use crate::transport::{Ending, Fault, Frame, INLINE, Label, TransferId};
use crate::wake::status;

const BYTES_PER_CREDIT: usize = 1 << 10;
/// Small enough for the two copies to overlap well, and large enough to hide a frame's own cost.
const CHUNK: usize = 16 << 10;
/// With more chunks than this in flight to all peers together, streams go on in a trickle.
const CHUNK_BUDGET: usize = 64;
const TRICKLE_CHUNK: usize = 8 << 10;
const TRICKLE_COST: u16 = CREDIT / 2;
const _: () = assert!(TRICKLE_COST <= ASSURED_CREDIT);

#[inline]
fn cost(len: usize) -> u16 {
    len.div_ceil(BYTES_PER_CREDIT).clamp(1, CREDIT_BATCH.into()) as u16
}

impl Shm {
    /// Whether a frame that carries `len` bytes can be sent now.
    #[inline(always)]
    pub fn has_room(&mut self, peer: usize, len: usize) -> Result<bool, Fault> {
        self.affords(peer, cost(len))
    }

    #[inline(always)]
    fn affords(&mut self, peer: usize, cost: u16) -> Result<bool, Fault> {
        if self.is_clear_to_send(peer, cost) { Ok(true) } else { self.look_for_room(peer, cost) }
    }

    /// Whether there is credit, and the peer is known to be there, without asking anyone.
    #[inline(always)]
    fn is_clear_to_send(&self, peer: usize, cost: u16) -> bool {
        let Some(Link { lane, .. }) = &self.links[peer] else { return false };
        lane.outbound.is_attached()
            && lane.outbound.credit() >= cost
            && self.watcher.status(peer) & status::CLOSED == 0
            && lane.is_trusted()
    }

    #[inline(never)]
    fn look_for_room(&mut self, peer: usize, cost: u16) -> Result<bool, Fault> {
        if let Some(ending) = self.ending_by_now(peer) {
            return Err(Fault::Ended(ending));
        }
        let Link { lane, remote, .. } =
            self.links[peer].as_ref().ok_or(Fault::Ended(Ending::Closed))?;
        if !lane.outbound.is_attached() {
            remote.open_ring(lane)?;
        }
        if lane.outbound.credit() >= cost {
            return Ok(true);
        }
        let has_moved = lane.outbound.collect_credit();
        let affords = lane.outbound.credit() >= cost;
        if has_moved {
            self.note_busy(peer);
        }
        Ok(affords)
    }

    #[inline(always)]
    fn push(&self, peer: usize, cost: u16, head: Head, body: &[u8]) -> &Link {
        let link = self.links[peer].as_ref().expect("room was checked for first");
        link.lane.outbound.push(cost, head, body);
        link.remote.notify();
        link
    }

    /// Also lets the handles send more, until any other frame is sent or waits to be.
    #[inline(always)]
    fn push_inline(&self, peer: usize, label: Label, bytes: &[u8]) {
        let link = self.push(peer, 1, wire::inline_head(label, bytes.len()), bytes);
        link.lane.outbound.open_run();
    }

    #[inline]
    pub fn close_outbound_lane(&self, peer: usize) {
        self.links[peer].iter().for_each(|link| link.lane.outbound.close_run());
    }

    #[inline(always)]
    pub(super) fn push_frame(
        &mut self,
        peer: usize,
        cost: u16,
        frame: Frame,
        block: Option<(&Block, usize)>,
    ) {
        let (head, words) = wire::encode(frame, cost, block);
        self.push(peer, cost, head, bytemuck::bytes_of(&words));
    }

    /// Sends a frame that carries nothing. [`Self::has_room`] must have allowed it.
    pub fn send_bare(&mut self, peer: usize, frame: Frame) {
        self.push_frame(peer, 1, frame, None);
    }

    /// Sends a copy of a whole message. [`Self::has_room`] must have allowed it.
    #[inline(always)]
    pub fn send_copy(&mut self, peer: usize, label: Label, bytes: &[u8]) -> Result<(), Fault> {
        if bytes.len() <= INLINE {
            self.push_inline(peer, label, bytes);
            return Ok(());
        }
        self.send_staged(peer, cost(bytes.len()), Frame::Message(label), bytes, bytes.len())
    }

    /// Sends a message that is already in a block. [`Self::has_room`] must have allowed it.
    #[inline(always)]
    pub fn send_block(&mut self, peer: usize, label: Label, block: Block, len: usize) {
        if len <= INLINE {
            self.push_inline(peer, label, &block.memory.bytes.bytes()[..len]);
            return self.heap.free(block);
        }
        self.push_frame(peer, cost(len), Frame::Message(label), Some((&block, len)));
        self.heap.lend(peer, block);
    }

    #[inline(never)]
    fn send_staged(
        &mut self,
        peer: usize,
        cost: u16,
        frame: Frame,
        bytes: &[u8],
        block_size: usize,
    ) -> Result<(), Fault> {
        let mut block = match block_size {
            ..=CHUNK => self.allocate_staging(block_size)?,
            _ => self.allocate(block_size)?,
        };
        copy(&mut block.memory.bytes.bytes_mut()[..bytes.len()], bytes);
        self.push_frame(peer, cost, frame, Some((&block, bytes.len())));
        self.heap.lend(peer, block);
        Ok(())
    }

    /// Whether so much is being streamed that more should wait for its receiver.
    pub fn is_congested(&mut self) -> bool {
        self.heap.has_lent_over(CHUNK, CHUNK_BUDGET)
    }

    /// Sends the start of `rest`, which lies at `offset` in its message. Returns how much, if any fit.
    pub fn send_data(
        &mut self,
        peer: usize,
        id: TransferId,
        offset: usize,
        rest: &[u8],
    ) -> Result<Option<usize>, Fault> {
        let len = rest.len().min(CHUNK);
        if !self.affords(peer, cost(len))? {
            return Ok(None);
        }
        let (size, cost) =
            if self.is_congested() { (TRICKLE_CHUNK, TRICKLE_COST) } else { (CHUNK, cost(len)) };
        if !self.affords(peer, cost)? {
            return Ok(None);
        }
        let len = len.min(size);
        self.send_staged(peer, cost, Frame::Data(id, offset), &rest[..len], size)?;
        self.count(peer, |counters| counters.pipelined += len as u64);
        Ok(Some(len))
    }
}
