//! A send, from the call to its first frame.

use super::progress::Look;
use super::requests::{Buffer, Request, State};
use super::{Engine, RequestId, ScopeId};
use crate::bytes::Bytes;
use crate::config::LargeCopy;
use crate::sys::region::{Lease, Region};
use crate::transport::shm::{Block, DirectCopy};
use crate::transport::verbs::Write;
use crate::transport::{EAGER_LIMIT, Fault, Frame, Label, Way};
use crate::{Deadline, Error, Result, Status};

/// As [`EAGER_LIMIT`] within a node, where a stream of one chunk would only add an offer.
pub(super) const LOCAL_EAGER_LIMIT: usize = crate::heap::CHUNK;
/// Messages up to this size are streamed without asking, which saves a round trip.
pub const STREAM_LIMIT: usize = 256 << 10;
/// Below this, a system call costs more than a second copy.
const SMALLEST_KERNEL_COPY: usize = 32 << 10;
/// A stream up to this size fits a pair's credit, and so is out when the call that starts it returns.
const LARGEST_PROMPT_STREAM: usize = 192 << 10;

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
    /// Takes the place of the stream while it lasts.
    pub write: Option<Box<Write>>,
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
    /// Sends a small message to a local peer if there is room now. Errors are left for a slower path.
    #[inline(always)]
    pub fn send_eagerly(&mut self, peer: usize, label: Label, bytes: &[u8]) -> bool {
        bytes.len() <= LOCAL_EAGER_LIMIT
            && self.links.is_local(peer)
            && matches!(self.has_room(peer, bytes.len()), Ok(true))
            && self.links.send_copy(peer, label, bytes).is_ok()
    }

    #[inline(always)]
    fn goes_whole(&self, peer: usize, len: usize) -> bool {
        len <= if self.links.is_local(peer) { LOCAL_EAGER_LIMIT } else { EAGER_LIMIT }
    }

    /// Whether a whole message can go now without overtaking another.
    #[inline(always)]
    fn has_room(&mut self, peer: usize, len: usize) -> Result<bool, Fault> {
        Ok(self.peers[peer].outbox.is_empty() && self.links.has_room(peer, len)?)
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
        self.links.send_copy(peer, label, bytes).map_err(|fault| self.error_for(peer, fault))?;
        self.wait_for_flush(peer, deadline)
    }

    /// What a socket did not take moves only during our calls, so a caller with time waits for it.
    #[inline(always)]
    pub fn wait_for_flush(&mut self, peer: usize, deadline: Deadline) -> Result<()> {
        if self.links.is_local(peer) { Ok(()) } else { self.await_flush(peer, deadline) }
    }

    #[inline(never)]
    fn await_flush(&mut self, peer: usize, deadline: Deadline) -> Result<()> {
        let flushed = self.wait(deadline, |engine, look| match engine.links.is_flushed(peer) {
            Ok(false) if look != Look::Stuck || engine.peers[peer].stall.is_none() => None,
            Ok(_) => Some(Ok(())),
            Err(fault) => Some(Err(engine.error_for(peer, fault))),
        });
        flushed.unwrap_or(Ok(()))
    }

    /// As [`Self::wait_for_flush`], for a request whose last frame has been sent.
    #[inline]
    pub(super) fn finish_once_flushed(&mut self, peer: usize, id: RequestId, status: Status) {
        if let Ok(true) = self.links.is_flushed(peer) {
            return self.finish(id, Ok(status));
        }
        self.requests[id].state = State::Confirming(status);
        self.peers[peer].unflushed.push(id);
        self.note_backlog(peer);
    }

    /// Finishes those requests, or fails them with `error`.
    pub(super) fn settle_unflushed(&mut self, peer: usize, error: Option<Error>) {
        for id in std::mem::take(&mut self.peers[peer].unflushed) {
            if let Some(&Request { state: State::Confirming(status), .. }) = self.requests.get(id) {
                self.finish(id, error.clone().map_or(Ok(status), |error| Err(error.into())));
            }
        }
    }

    /// Sends a loan. [`Self::wait_for_room`] must have allowed it.
    #[inline]
    pub fn send_block(&mut self, peer: usize, label: Label, block: Block, len: usize) {
        self.links.send_block(peer, label, block, len);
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
        if mode == Mode::Blocking && (self.goes_whole(peer, bytes.len()) || Some(peer) == self.rank)
        {
            return self.send_whole(peer, label, bytes, deadline);
        }
        Lease::run(|lease| {
            let id = self.start_send(peer, label, lease.read(bytes), mode, None);
            self.complete(id, deadline).map(drop)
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
        let id = self.add_request(peer, Some(region), scope, || {
            let (is_matched, direct, write, copy) = Default::default();
            State::Send(Send { label, len, mode, stage, is_matched, direct, write, copy })
        });
        self.enqueue(peer, Queued::Send(id));
        id
    }

    pub(super) fn enqueue(&mut self, peer: usize, item: Queued) {
        self.defer(peer, item);
        self.flush(peer);
        self.note_backlog(peer);
    }

    /// As [`Self::enqueue`] from within a flush, which would otherwise recurse once for each send.
    pub(super) fn defer(&mut self, peer: usize, item: Queued) {
        self.links.close_outbound_lane(peer);
        self.peers[peer].outbox.push_back(item);
    }

    pub(super) fn note_backlog(&mut self, peer: usize) {
        let state = &mut self.peers[peer];
        if state.has_backlog() && !std::mem::replace(&mut state.is_in_backlog, true) {
            self.backlog.push(peer);
        }
    }

    /// Sends what there is room for. True if anything moved.
    pub(super) fn flush(&mut self, peer: usize) -> bool {
        let mut has_moved = !self.peers[peer].unflushed.is_empty();
        if has_moved {
            match self.links.is_flushed(peer) {
                Ok(false) => return false,
                flushed => self
                    .settle_unflushed(peer, flushed.err().map(|fault| self.error_for(peer, fault))),
            }
        }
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
            self.links.close_outbound_lane(peer);
            has_moved = true;
        }
        self.stream(peer) || has_moved
    }

    fn send_control(&mut self, peer: usize, frame: Frame, then: Option<RequestId>) -> bool {
        let sent = match self.links.has_room(peer, 0) {
            Ok(false) => return false,
            room => room.and_then(|_| self.links.send_bare(peer, frame)),
        };
        match sent {
            Ok(()) | Err(Fault::Ended(_)) => {}
            Err(Fault::Local(error)) => {
                self.stall(peer, *error);
                return false;
            }
        }
        if let Some(id) = then
            && let Some(&Request { state: State::Confirming(status), .. }) = self.requests.get(id)
        {
            self.finish_once_flushed(peer, id, status);
        }
        true
    }

    /// Sends a queued request's first frame. False if there is no room.
    fn launch(&mut self, peer: usize, id: RequestId) -> Result<bool, Fault> {
        let Some((send, bytes)) = self.requests.get(id).and_then(Request::outgoing) else {
            return Ok(true);
        };
        let Send { label, len, mode, .. } = *send;
        let is_whole = self.goes_whole(peer, len) && mode != Mode::Synchronous;
        if !self.links.has_room(peer, if is_whole { len } else { 0 })? {
            return Ok(false);
        }
        if is_whole {
            self.links.send_copy(peer, label, bytes)?;
            self.finish_once_flushed(peer, id, label.status(peer, len));
            return Ok(true);
        }
        let transfer = id.to_word();
        let request = &mut self.requests[id];
        let State::Send(send) = &mut request.state else { unreachable!("checked above") };
        let prefers_kernel = match self.config.large_copy {
            // Two overlapped copies are faster, but only while the sender stays to make its one.
            LargeCopy::Auto if mode != Mode::Nonblocking || len < SMALLEST_KERNEL_COPY => false,
            LargeCopy::Auto => len > LARGEST_PROMPT_STREAM || self.links.shm.is_congested(),
            choice => choice == LargeCopy::Kernel,
        };
        let source = request.buffer.region().map(|region| &*region).filter(|_| len > EAGER_LIMIT);
        if let Some(source) = source
            && let Some(copy) =
                self.links.offer_direct(peer, label, transfer, source, prefers_kernel)?
        {
            (send.stage, send.direct) = (Stage::Offered, Some(copy.into()));
            return Ok(true);
        }
        let must_ask = mode == Mode::Synchronous
            || self.links.prefers_to_ask(peer, source)
            || !self.may_stream_unasked(peer, len);
        let way = if must_ask { Way::OnAccept } else { Way::Streamed };
        self.links.send_bare(peer, Frame::Offer { label, id: transfer, len, way })?;
        self.send_state(id).stage = if must_ask { Stage::Offered } else { Stage::Streaming(0) };
        if !must_ask {
            self.peers[peer].streams.push_back(id);
        }
        Ok(true)
    }
}
