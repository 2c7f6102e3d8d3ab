//! Sending and receiving frames.
//!
//! A frame costs one unit of its ring's credit for each KiB that it carries, so that credit bounds
//! the heap that a pair ties up as well as the slots.

use super::{Block, Link, Outbound, Shm, segment, wire};
use crate::ring::{ASSURED_CREDIT, CREDIT, CREDIT_BATCH, Consumer};
use crate::sys::{copy, pause};
use crate::transport::{Ending, Fault, Frame, INLINE, Inline, Label, Payload, TransferId};
use crate::wake::status;

/// The most sends between two checks that the peer lives. Reading the clock for each costs too much.
const UNCHECKED_SENDS: u16 = 32;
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
    /// Sends a message of up to [`INLINE`] bytes, if nothing at all stands in the way.
    #[inline(always)]
    pub fn send_inline(&mut self, peer: usize, label: Label, bytes: &[u8]) -> bool {
        // A peer that watches us has not closed, and did not die in its sleep.
        if let Some(Some(Link { outbound: Some(Outbound { ring, bell, link }), remote, .. })) =
            self.links.get_mut(peer)
            && bell.is_watched(*link)
            && ring.affords(1)
        {
            ring.push(1, wire::inline_head(label, bytes.len()), bytes);
            if bell.notify(*link) {
                remote.wake();
            }
            return true;
        }
        false
    }

    /// Whether a frame that carries `len` bytes can be sent now.
    #[inline]
    pub fn has_room(&mut self, peer: usize, len: usize) -> Result<bool, Fault> {
        self.affords(peer, cost(len))
    }

    #[inline]
    fn affords(&mut self, peer: usize, cost: u16) -> Result<bool, Fault> {
        if let Some(ending) = self.ending_by_now(peer) {
            return Err(Fault::Ended(ending));
        }
        let link = self.links[peer].as_mut().ok_or(Fault::Ended(Ending::Closed))?;
        let Outbound { ring, .. } = match &mut link.outbound {
            Some(outbound) => outbound,
            unopened => unopened.insert(link.remote.open_ring()?),
        };
        if ring.affords(cost) {
            return Ok(true);
        }
        let has_moved = ring.collect_credit(cost.max(UNCHECKED_SENDS));
        let affords = ring.affords(cost);
        if has_moved {
            self.note_busy(peer);
        }
        Ok(affords)
    }

    /// Called when credit moves either way, which is once in many frames.
    fn note_busy(&mut self, peer: usize) {
        if let Some(link) = &mut self.links[peer] {
            link.has_shown_life = true;
            if link.can_watch {
                self.watcher.watch(peer);
            }
        }
        self.upkeep();
    }

    #[inline]
    fn push(&mut self, peer: usize, cost: u16, head: [u32; 3], body: &[u8]) {
        let Some(Link { outbound: Some(Outbound { ring, .. }), remote, .. }) =
            &mut self.links[peer]
        else {
            unreachable!("room was checked for first");
        };
        ring.push(cost, head, body);
        remote.notify();
    }

    #[inline]
    pub(super) fn push_frame(
        &mut self,
        peer: usize,
        cost: u16,
        frame: Frame,
        block: Option<(&Block, usize)>,
    ) {
        let (head, words) = wire::encode(frame, block);
        self.push(peer, cost, head, bytemuck::bytes_of(&words));
    }

    /// Sends a frame that carries nothing. [`Self::has_room`] must have allowed it.
    pub fn send_bare(&mut self, peer: usize, frame: Frame) {
        self.push_frame(peer, 1, frame, None);
    }

    /// Sends a copy of a whole message. [`Self::has_room`] must have allowed it.
    #[inline]
    pub fn send_copy(&mut self, peer: usize, label: Label, bytes: &[u8]) -> Result<(), Fault> {
        if bytes.len() <= INLINE {
            self.push(peer, 1, wire::inline_head(label, bytes.len()), bytes);
            return Ok(());
        }
        self.send_staged(peer, cost(bytes.len()), Frame::Message(label), bytes, bytes.len())
    }

    /// Sends a message that is already in a block. [`Self::has_room`] must have allowed it.
    #[inline]
    pub fn send_block(&mut self, peer: usize, label: Label, block: Block, len: usize) {
        if len <= INLINE {
            self.push(peer, 1, wire::inline_head(label, len), &block.memory.bytes.bytes()[..len]);
            return self.heap.free(block);
        }
        self.push_frame(peer, cost(len), Frame::Message(label), Some((&block, len)));
        self.heap.lend(peer, block);
    }

    #[inline]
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

    /// Polls the peer's ring up to `polls` times. True as soon as it holds a frame.
    #[inline]
    pub fn await_frame(&mut self, peer: usize, polls: u32) -> bool {
        let Some(Some(Link { inbound: Some(ring), .. })) = self.links.get_mut(peer) else {
            return false;
        };
        (0..polls).any(|poll| {
            pause(poll);
            ring.front().is_some()
        })
    }

    /// Takes the peer's next frame if it is an inline message that fits `buffer` and is `wanted`.
    #[inline(always)]
    pub fn receive_inline(
        &mut self,
        peer: usize,
        wanted: impl FnOnce(Label) -> bool,
        buffer: &mut [u8],
    ) -> Option<(Label, usize)> {
        let front = self.links.get_mut(peer)?.as_mut()?.inbound.as_mut()?.front()?;
        let (label, len) = wire::inline_message(front.head())?;
        if !wanted(label) {
            return None;
        }
        // The usual case stands alone so that a length known at compile time becomes a plain move.
        if len == buffer.len() {
            front.copy_body(buffer);
        } else {
            front.copy_body(buffer.get_mut(..len)?);
        }
        if front.pop() {
            self.credit_returned(peer);
        }
        Some((label, len))
    }

    #[cold]
    fn credit_returned(&mut self, peer: usize) {
        self.links[peer].iter().for_each(|link| link.remote.notify());
        self.note_busy(peer);
    }

    /// The peer's next frame. [`Fault::Ended`] comes only after its last.
    #[inline]
    pub fn receive(&mut self, peer: usize) -> Result<Option<(Frame, Payload)>, Fault> {
        // Read before the ring, so that an empty ring then means that nothing is left.
        let ending = self.ending(peer);
        let Some(link) = &mut self.links[peer] else { return Ok(None) };
        if link.inbound.is_none() && self.watcher.status(peer) & status::OPENED != 0 {
            link.remote.header()?;
            link.inbound = segment::map_ring(&self.heap.store.file, peer)?.map(Consumer::new);
        }
        let Some(front) = link.inbound.as_mut().and_then(Consumer::front) else {
            return ending.map_or(Ok(None), |ending| Err(Fault::Ended(ending)));
        };
        let head = front.head();
        let mut inline = Inline([0; INLINE]);
        let received = if let Some((label, len)) = wire::inline_message(head) {
            front.copy_body(&mut inline.0);
            (Frame::Message(label), Payload::Inline(inline, len as u8))
        } else {
            let decoded = wire::decode(head, front.words());
            match decoded.ok_or(Fault::broken("an unknown kind of frame"))? {
                (frame, None) => (frame, Payload::Inline(inline, 0)),
                (frame, Some((address, len, receipt))) => {
                    if let Frame::Data(..) = frame {
                        link.counters.pipelined += len as u64;
                    }
                    (frame, Payload::Shared(link.remote.view(address, len, receipt)?))
                }
            }
        };
        if front.pop() {
            self.credit_returned(peer);
        }
        Ok(Some(received))
    }
}
