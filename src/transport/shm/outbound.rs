//! Sending frames.
//!
//! A frame costs one unit of its ring's credit for each KiB that it carries, so that credit bounds
//! the heap that a pair ties up as well as the slots.

use super::{Block, Freight, Link, Shm, wire};
use crate::heap::CHUNK;
use crate::ring::{ASSURED_CREDIT, CREDIT, CREDIT_BATCH, Head, LONG_BODY};
use crate::sys::copy;
use crate::transport::{Ending, Fault, Frame, INLINE, Label, TransferId};
use crate::wake::status;

const BYTES_PER_CREDIT: usize = 1 << 10;
/// With more chunks than this in flight to all peers together, streams go on in a trickle.
const CHUNK_BUDGET: usize = 40;
/// Peers may keep chunks as spares only while fewer than this are out, which leaves most of the budget.
const RETURNABLE_CHUNKS: usize = 16;
const TRICKLE_CHUNK: usize = 8 << 10;
const TRICKLE_COST: u16 = CREDIT / 2;
/// A link gets the memory for its annex once it has sent this many messages that would fit there.
const SENDS_BEFORE_ANNEX: u8 = 16;
const _: () = assert!(TRICKLE_COST <= ASSURED_CREDIT);

#[inline]
pub(super) fn cost(len: usize) -> u16 {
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

    /// Sends a message within the ring, if it can. That also lets the handles send more, until any
    /// other frame is sent or waits to be.
    #[inline(always)]
    fn push_short(&mut self, peer: usize, label: Label, bytes: &[u8]) -> bool {
        let head = wire::ring_head(label, bytes.len());
        if bytes.len() > INLINE {
            return bytes.len() <= LONG_BODY && self.push_long(peer, head, bytes);
        }
        self.push(peer, 1, head, bytes).lane.outbound.open_run();
        true
    }

    #[inline(never)]
    fn push_long(&mut self, peer: usize, head: Head, bytes: &[u8]) -> bool {
        let Link { lane, remote, sends_before_annex, .. } =
            self.links[peer].as_mut().expect("room was checked for first");
        if let Some(count) = sends_before_annex {
            *count = count.wrapping_add(1);
            if *count != SENDS_BEFORE_ANNEX || !remote.open_annex(lane) {
                return false;
            }
            *sends_before_annex = None;
        }
        let push = || lane.outbound.push_long(head, bytes);
        let mut has_credit_moved = false;
        let is_sent = push() || {
            has_credit_moved = lane.outbound.collect_credit();
            push()
        };
        if is_sent {
            remote.notify();
            lane.outbound.open_run();
        }
        if has_credit_moved {
            self.note_busy(peer);
        }
        is_sent
    }

    #[inline]
    pub fn close_outbound_lane(&self, peer: usize) {
        self.links[peer].iter().for_each(|link| link.lane.outbound.close_run());
    }

    #[inline(always)]
    pub(super) fn push_frame(&mut self, peer: usize, frame: Frame, freight: Freight) {
        let (head, words) = wire::encode(frame, freight);
        self.push(peer, freight.cost, head, bytemuck::bytes_of(&words));
    }

    /// Sends a frame that carries nothing. [`Self::has_room`] must have allowed it.
    pub fn send_bare(&mut self, peer: usize, frame: Frame) {
        self.push_frame(peer, frame, Freight::bare());
    }

    /// Sends a copy of a whole message. [`Self::has_room`] must have allowed it.
    #[inline(always)]
    pub fn send_copy(&mut self, peer: usize, label: Label, bytes: &[u8]) -> Result<(), Fault> {
        if self.push_short(peer, label, bytes) || self.send_in_spare(peer, label, bytes) {
            return Ok(());
        }
        self.send_staged(peer, label, bytes)
    }

    /// Sends a message that is already in a block. [`Self::has_room`] must have allowed it.
    #[inline(always)]
    pub fn send_block(&mut self, peer: usize, label: Label, block: Block, len: usize) {
        if self.push_short(peer, label, &block.bytes()[..len]) {
            return self.heap.free(block);
        }
        self.push_frame(peer, Frame::Message(label), Freight::in_block(&block, len, cost(len)));
        self.heap.lend(peer, block);
    }

    #[inline(never)]
    fn send_staged(&mut self, peer: usize, label: Label, bytes: &[u8]) -> Result<(), Fault> {
        let block = match bytes.len() {
            len @ ..=CHUNK => self.allocate_staging(len)?,
            len => self.allocate(len)?,
        };
        let freight = Freight::in_block(&block, bytes.len(), cost(bytes.len()));
        self.send_in(block, peer, freight, Frame::Message(label), bytes);
        Ok(())
    }

    #[inline(always)]
    fn send_in(
        &mut self,
        mut block: Block,
        peer: usize,
        freight: Freight,
        frame: Frame,
        bytes: &[u8],
    ) {
        match (block.was_read_here(), &mut self.links[peer], &mut block.bytes_mut()[..bytes.len()])
        {
            (false, Some(link), target) => link.filler.fill(target, bytes),
            (.., target) => copy(target, bytes),
        }
        self.push_frame(peer, frame, freight);
        self.heap.lend(peer, block);
    }

    /// Whether so much is being streamed that more should wait for its receiver.
    pub fn is_congested(&mut self) -> bool {
        self.heap.has_lent_chunks_over(CHUNK_BUDGET)
    }

    /// Sends the start of `rest`, which lies at `offset` in its message. Returns how much, if any fit.
    pub fn send_data(
        &mut self,
        peer: usize,
        id: TransferId,
        offset: usize,
        rest: &[u8],
    ) -> Result<Option<usize>, Fault> {
        // The two copies overlap best if the chunks are equally long.
        let total = offset + rest.len();
        let len = rest.len().min(total.div_ceil(total.div_ceil(CHUNK).max(1)).next_multiple_of(64));
        if !self.affords(peer, cost(len))? {
            return Ok(None);
        }
        let frame = Frame::Data(id, offset);
        let sent = match self.send_in_spare_chunk(peer, frame, &rest[..len]) {
            true => Some(len),
            false => self.send_in_new_chunk(peer, frame, &rest[..len])?,
        };
        self.count(peer, |counters| counters.pipelined += sent.unwrap_or(0) as u64);
        Ok(sent)
    }

    fn send_in_new_chunk(
        &mut self,
        peer: usize,
        frame: Frame,
        bytes: &[u8],
    ) -> Result<Option<usize>, Fault> {
        let (block, len, cost) = if !self.is_congested() {
            (self.heap.allocate_chunk()?, bytes.len(), cost(bytes.len()))
        } else if self.affords(peer, TRICKLE_COST)? {
            (self.heap.allocate(TRICKLE_CHUNK)?, bytes.len().min(TRICKLE_CHUNK), TRICKLE_COST)
        } else {
            return Ok(None);
        };
        self.schedule_trim();
        let is_returnable = cost != TRICKLE_COST && self.heap.lent_chunks() < RETURNABLE_CHUNKS;
        let freight = Freight { is_returnable, ..Freight::in_block(&block, len, cost) };
        self.send_in(block, peer, freight, frame, &bytes[..len]);
        Ok(Some(len))
    }
}
