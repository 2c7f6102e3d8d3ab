//! Receiving frames.

use super::wire::{self, Freight};
use super::{Lane, Link, Polls, Shm, segment};
use crate::bytes::Bytes;
use crate::ring::{BODY, Head};
use crate::sys::{copy, copy_to_cached};
use crate::transport::{Content, Fault, Frame, Front, INLINE, Inline, Whole, codec};
use crate::wake::status;

/// A link counts as busy after this many frames, or when credit moves.
const FRAMES_PER_NOTE: u8 = 32;

#[inline(never)]
fn other_front(lane: &Lane, head: Head) -> Front {
    let words = lane.inbound.words();
    match (wire::decode(head, words), Freight::of(words).len) {
        (Some(Frame::Data(id, offset)), len @ 1..) => Front::Data { id, offset, len },
        _ => Front::Other,
    }
}

impl Shm {
    #[inline(always)]
    fn receiving_link(&self, peer: usize) -> Option<&Link> {
        self.links[peer].as_ref().filter(|link| link.lane.inbound.is_attached())
    }

    #[inline(always)]
    pub fn front(&self, peer: usize) -> Front {
        let Some(Link { lane, .. }) = self.receiving_link(peer) else { return Front::Other };
        let Some(head) = lane.inbound.front() else { return Front::Empty };
        if codec::is_message(head) {
            let (label, freight) = (codec::label(head), Freight::of(lane.inbound.words()));
            return Front::Message(Whole { label, len: freight.len, block: Some(freight) });
        }
        lane.message_in_ring(head).map_or_else(|| other_front(lane, head), Front::Message)
    }

    /// Takes the data that [`Self::front`] found, into a `target` of its length.
    pub fn read_data(&mut self, peer: usize, target: &mut [u8]) -> Result<(), Fault> {
        let link = self.receiving_link(peer).expect("a frame has come by it");
        let freight = Freight::of(link.lane.inbound.words());
        if freight.len != target.len() {
            return Err(Fault::broken("a frame that changed after it was sent"));
        }
        self.read_chunk(peer, freight, |bytes| copy(target, bytes))?;
        self.count(peer, |counters| counters.pipelined += freight.len as u64);
        self.pop(peer, freight.cost, &mut [0; BODY]);
        Ok(())
    }

    /// Takes the message that [`Self::front`] found, into a buffer of its length. On `None`,
    /// [`Self::receive`] will say what is wrong.
    #[inline(always)]
    pub fn copy_front(&mut self, peer: usize, message: Whole, buffer: &mut [u8]) -> Option<()> {
        match message.block {
            None if buffer.len() <= INLINE => self.pop(peer, 1, buffer),
            None => self.pop_long(peer, buffer),
            Some(freight) => {
                self.read_block(peer, freight, |bytes| copy_to_cached(buffer, bytes))?;
                self.pop(peer, freight.cost, &mut [0; BODY]);
            }
        }
        Some(())
    }

    /// Takes the message that [`Self::front`] found, where it lies.
    #[inline(always)]
    pub fn view_front(&mut self, peer: usize, message: Whole) -> Result<Content, Fault> {
        let Some(freight) = message.block else {
            self.links[peer].iter().for_each(|link| link.lane.viewed_len.set(message.len));
            if message.len > INLINE {
                let mut bytes = Bytes::zeroed(message.len)?;
                self.pop_long(peer, &mut bytes);
                return Ok(Content::Private(bytes));
            }
            let mut inline = Inline([0; INLINE]);
            self.pop(peer, 1, &mut inline.0[..message.len]);
            return Ok(Content::Inline(message.len, inline));
        };
        self.take_freight(peer, freight)
    }

    #[inline(always)]
    fn take_freight(&mut self, peer: usize, freight: Freight) -> Result<Content, Fault> {
        let payload = match (freight.address.0, freight.len) {
            (1.., _) => Content::Shared(self.view_block(peer, freight)?),
            (0, 0) => Content::Inline(0, Inline([0; INLINE])),
            _ => return Err(Fault::broken("bytes with no address")),
        };
        self.pop(peer, freight.cost, &mut [0; BODY]);
        Ok(payload)
    }

    #[inline(never)]
    fn pop_long(&mut self, peer: usize, body: &mut [u8]) {
        self.links[peer].iter().for_each(|link| link.lane.inbound.read_long(body));
        self.pop(peer, 1, &mut [0; BODY]);
    }

    #[inline(always)]
    fn pop(&mut self, peer: usize, cost: u16, body: &mut [u8]) {
        let Some(link) = &mut self.links[peer] else { return };
        link.frames = link.frames.wrapping_add(1);
        if link.lane.inbound.pop(cost, body) {
            link.remote.notify();
        } else if link.frames % FRAMES_PER_NOTE != 0 {
            return;
        }
        self.note_busy(peer);
    }

    /// The peer's next frame. [`Fault::Ended`] comes only after its last.
    #[inline]
    pub fn receive(&mut self, peer: usize) -> Result<Option<(Frame, Content)>, Fault> {
        // Read before the ring, so that an empty ring then means that nothing is left.
        let ending = self.ending(peer);
        let Some(Link { lane, remote, .. }) = &self.links[peer] else {
            return Ok(None);
        };
        if !lane.inbound.is_attached() && self.watcher.status(peer) & status::OPENED != 0 {
            remote.header()?;
            let ring = segment::map_ring(&self.heap.store.file, peer)?;
            lane.inbound.attach(ring.expect("our own segment has its rings"));
        }
        let Some(head) = lane.inbound.is_attached().then(|| lane.inbound.front()).flatten() else {
            return ending.map_or(Ok(None), |ending| Err(Fault::Ended(ending)));
        };
        if let Some(message) = lane.message_in_ring(head) {
            return Ok(Some((Frame::Message(message.label), self.view_front(peer, message)?)));
        }
        let words = lane.inbound.words();
        let frame = wire::decode(head, words).ok_or(Fault::broken("an unknown kind of frame"))?;
        let payload = self.take_freight(peer, Freight::of(words))?;
        if let Frame::Data(..) = frame {
            self.count(peer, |counters| counters.pipelined += payload.len() as u64);
        }
        Ok(Some((frame, payload)))
    }

    /// Lets the handles take the peer's small messages, until [`Self::close_inbound_lanes`].
    /// `polls` is told how often they have yielded since the last time.
    #[inline]
    pub fn open_inbound_lane(&mut self, peer: usize, polls: impl FnOnce(u32) -> Polls) {
        if let Some(link) = &mut self.links[peer] {
            link.lane.polls.set(polls(link.lane.yields.take()));
            link.lane.inbound.open_run();
            if !std::mem::replace(&mut link.is_lane_listed, true) {
                self.open_lanes.push(peer);
            }
        }
    }

    #[inline]
    pub fn close_inbound_lanes(&mut self) {
        while let Some(peer) = self.open_lanes.pop() {
            if let Some(link) = &mut self.links[peer] {
                link.lane.inbound.close_run();
                link.is_lane_listed = false;
            }
        }
    }
}
