//! A send, from the call to its first frame.

use slotmap::Key;

use super::progress::Look;
use super::requests::{Buffer, Request, State};
use super::{Engine, RequestId, ScopeId};
use crate::bytes::Bytes;
use crate::config::LargeCopy;
use crate::sys::region::{Lease, Region};
use crate::transport::shm::{Block, DirectCopy};
use crate::transport::{Fault, Frame, Label, Way};
use crate::{Deadline, Result, Status};

/// Messages up to this size are sent whole.
pub const EAGER_LIMIT: usize = 8 << 10;
/// Messages up to this size are streamed without asking, which saves a round trip.
const STREAM_LIMIT: usize = 256 << 10;
/// Below this, a system call costs more than a second copy.
const SMALLEST_KERNEL_COPY: usize = 32 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// The caller stays until the send is complete.
    Blocking,
    /// As `Blocking`, and it has a receive under way too.
    Exchange,
    /// The caller may go away to compute.
    Nonblocking,
    /// Completes only once a receive has matched.
    Synchronous,
}

pub(super) struct Send {
    pub label: Label,
    pub len: usize,
    mode: Mode,
    pub stage: Stage,
    /// Whether the receiver has answered the offer.
    pub is_matched: bool,
    pub direct: Option<Box<DirectCopy>>,
    /// Stands in for the caller's buffer once that has been given back early.
    pub copy: Option<Bytes>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Queued,
    Offered,
    /// This much is out.
    Streaming(usize),
}

impl Request {
    /// The state and the bytes of an unfinished send.
    pub(super) fn outgoing(&self) -> Option<(&Send, &[u8])> {
        let State::Send(send) = &self.state else { return None };
        match (&send.copy, &self.buffer) {
            (Some(copy), _) => Some((send, copy)),
            (None, Buffer::Lent(region)) => Some((send, region.get(0..send.len))),
            _ => None,
        }
    }
}

/// What waits for room in a peer's ring, in order.
#[derive(Clone, Copy)]
pub(super) enum Queued {
    Send(RequestId),
    /// With the request that is confirming until the frame is out.
    Control(Frame, Option<RequestId>),
}

impl Engine {
    /// Sends a small message if there is room now. Errors are left for a slower path to find again.
    #[inline(always)]
    pub fn send_eagerly(&mut self, peer: usize, label: Label, bytes: &[u8]) -> bool {
        bytes.len() <= EAGER_LIMIT
            && matches!(self.has_room(peer, bytes.len()), Ok(true))
            && self.shm.send_copy(peer, label, bytes).is_ok()
    }

    /// Whether a whole message can go now without overtaking another.
    #[inline(always)]
    fn has_room(&mut self, peer: usize, len: usize) -> Result<bool, Fault> {
        Ok(self.peers[peer].outbox.is_empty() && self.shm.has_room(peer, len)?)
    }

    #[inline(always)]
    pub fn wait_for_room(&mut self, peer: usize, len: usize, deadline: Deadline) -> Result<()> {
        match self.has_room(peer, len) {
            Ok(true) => Ok(()),
            _ => self.await_room(peer, len, deadline),
        }
    }

    #[inline(never)]
    fn await_room(&mut self, peer: usize, len: usize, deadline: Deadline) -> Result<()> {
        let found = self.wait(deadline, |engine, look| match engine.has_room(peer, len) {
            Ok(true) => Some(Ok(())),
            // Two peers that have both stopped taking messages would otherwise wait for ever.
            Ok(false) if look == Look::Stuck => engine.peers[peer].stall.clone().map(Err),
            Ok(false) => None,
            Err(fault) => Some(Err(engine.error_for(peer, fault))),
        });
        found.unwrap_or_else(|| Err(self.timeout(peer)))
    }

    /// Sends a copy of any size in one frame, so that either all of it goes or none.
    pub fn send_whole(
        &mut self,
        peer: usize,
        label: Label,
        bytes: &[u8],
        deadline: Deadline,
    ) -> Result<()> {
        self.wait_for_room(peer, bytes.len(), deadline)?;
        self.shm.send_copy(peer, label, bytes).map_err(|fault| self.error_for(peer, fault))
    }

    /// Sends a loan. [`Self::wait_for_room`] must have allowed it.
    #[inline]
    pub fn send_block(&mut self, peer: usize, label: Label, block: Block, len: usize) {
        self.shm.send_block(peer, label, block, len);
    }

    /// A send that is complete or withdrawn when this returns.
    pub fn send(
        &mut self,
        peer: usize,
        label: Label,
        bytes: &[u8],
        mode: Mode,
        deadline: Deadline,
    ) -> Result<()> {
        // Nobody could receive a message to ourselves while we wait.
        if mode == Mode::Blocking && (bytes.len() <= EAGER_LIMIT || Some(peer) == self.rank) {
            return self.send_whole(peer, label, bytes, deadline);
        }
        Lease::run(|lease| {
            let id = self.start_send(peer, label, lease.read(bytes), mode, None);
            self.complete(id, deadline).0.map(drop)
        })
    }

    pub fn start_send(
        &mut self,
        peer: usize,
        label: Label,
        region: Region,
        mode: Mode,
        scope: Option<ScopeId>,
    ) -> RequestId {
        let (len, stage) = (region.len(), Stage::Queued);
        let send = Send { label, len, mode, stage, is_matched: false, direct: None, copy: None };
        let id = self.add_request(peer, Some(region), scope, State::Send(send));
        self.enqueue(peer, Queued::Send(id));
        id
    }

    pub(super) fn enqueue(&mut self, peer: usize, item: Queued) {
        self.shm.close_outbound_lane(peer);
        self.peers[peer].outbox.push_back(item);
        self.flush(peer);
        self.note_backlog(peer);
    }

    pub(super) fn note_backlog(&mut self, peer: usize) {
        let state = &mut self.peers[peer];
        if state.has_backlog() && !std::mem::replace(&mut state.is_in_backlog, true) {
            self.backlog.push(peer);
        }
    }

    /// Sends what there is room for. True if anything moved.
    pub(super) fn flush(&mut self, peer: usize) -> bool {
        let mut has_moved = false;
        while let Some(&item) = self.peers[peer].outbox.front() {
            let is_out = match item {
                Queued::Send(id) => self.launch(peer, id).unwrap_or_else(|fault| {
                    let error = self.error_for(peer, fault);
                    self.fail(id, error);
                    true
                }),
                Queued::Control(frame, then) => self.send_control(peer, frame, then),
            };
            if !is_out {
                return has_moved;
            }
            self.peers[peer].outbox.pop_front();
            self.shm.close_outbound_lane(peer);
            has_moved = true;
        }
        self.stream(peer) || has_moved
    }

    fn send_control(&mut self, peer: usize, frame: Frame, then: Option<RequestId>) -> bool {
        match self.shm.has_room(peer, 0) {
            Ok(true) => self.shm.send_bare(peer, frame),
            Ok(false) => return false,
            Err(Fault::Ended(_)) => {}
            Err(Fault::Local(error)) => {
                self.stall(peer, *error);
                return false;
            }
        }
        if let Some(id) = then
            && let Some(&Request { state: State::Confirming(status), .. }) = self.requests.get(id)
        {
            self.finish(id, Ok(status));
        }
        true
    }

    /// Sends a queued request's first frame. False if there is no room.
    fn launch(&mut self, peer: usize, id: RequestId) -> Result<bool, Fault> {
        let Some((send, bytes)) = self.requests.get(id).and_then(Request::outgoing) else {
            return Ok(true);
        };
        let Send { label, len, mode, .. } = *send;
        let is_whole = len <= EAGER_LIMIT && mode != Mode::Synchronous;
        if !self.shm.has_room(peer, if is_whole { len } else { 0 })? {
            return Ok(false);
        }
        if is_whole {
            self.shm.send_copy(peer, label, bytes)?;
            self.finish(id, Ok(Status::sent(peer, label, len)));
            return Ok(true);
        }
        let transfer = id.data().as_ffi();
        let request = &mut self.requests[id];
        let State::Send(send) = &mut request.state else { unreachable!("checked above") };
        let prefers_kernel = match self.config.large_copy {
            // Two overlapped copies are faster, but only while the sender stays to make its one.
            LargeCopy::Auto => mode == Mode::Nonblocking && len >= SMALLEST_KERNEL_COPY,
            choice => choice == LargeCopy::Kernel,
        };
        if let Some(region) = request.buffer.region()
            && len > EAGER_LIMIT
            && (self.shm.is_in_heap(region) || prefers_kernel && self.shm.kernel_copy_works(peer))
        {
            send.direct = Some(self.shm.offer_direct(peer, label, transfer, region)?.into());
            send.stage = Stage::Offered;
        } else if mode != Mode::Synchronous && len <= STREAM_LIMIT && !self.shm.is_congested() {
            self.shm.send_bare(peer, Frame::Offer { label, id: transfer, len, way: Way::Streamed });
            send.stage = Stage::Streaming(0);
            self.peers[peer].streams.push_back(id);
        } else {
            self.shm.send_bare(peer, Frame::Offer { label, id: transfer, len, way: Way::OnAccept });
            send.stage = Stage::Offered;
        }
        Ok(true)
    }
}
