//! The receiver's side of an offered message.
//!
//! The bytes go to the buffer of the receive that matched it. When there is none, or that may be
//! taken back at any moment, they go to a private one, and are copied or handed over at the end.

use std::ops::Range;

use slotmap::SlotMap;

use super::receive::{self, Arrival, Body, Target};
use super::requests::{Request, State};
use super::send::Queued;
use super::{Engine, Envelope, RequestId};
use crate::bytes::Bytes;
use crate::claims::Reach;
use crate::transport::shm::{DirectCopy, Shm, Step};
use crate::transport::verbs::Window;
use crate::transport::{Content, Fault, Frame, Links, TransferId, Way};
use crate::{Deadline, Error, Result, sys};

/// The sending peer, and its name for the message.
pub(super) type TransferKey = (usize, TransferId);

pub(super) struct Incoming {
    envelope: Envelope,
    order: u64,
    pub len: usize,
    stage: Stage,
    direct: Option<DirectCopy>,
    /// Set while the sender's adapter can write to the receive's buffer.
    window: Option<Window>,
    sink: Sink,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Nothing comes until we answer.
    Offered,
    /// Only we copy.
    Pulling,
    /// The sender may be writing to the receive's buffer too.
    Shared,
    /// The sender was asked to write it all. Either `Given` or a stream follows.
    Exposed,
    Streaming,
}

struct Sink {
    owner: Owner,
    private: Option<Bytes>,
    /// How many bytes from the start have come.
    filled: usize,
}

#[derive(Clone, Copy)]
enum Owner {
    Receive(RequestId),
    /// Its index among the unmatched messages.
    Unmatched(usize),
}

impl Sink {
    fn bytes<'a>(
        &'a mut self,
        requests: &'a mut SlotMap<RequestId, Request>,
        range: Range<usize>,
    ) -> &'a mut [u8] {
        match (&mut self.private, self.owner) {
            (Some(private), _) => &mut private[range],
            (None, Owner::Receive(id)) => {
                requests[id].buffer.region().expect("an in-place receive is staged").get_mut(range)
            }
            (None, Owner::Unmatched(_)) => unreachable!("an unmatched message is staged"),
        }
    }
}

impl Incoming {
    /// The private memory that it takes, or soon will, while unmatched.
    pub fn footprint(&self) -> usize {
        size_of::<Self>() + if self.stage == Stage::Offered { 0 } else { self.len }
    }

    fn stage_privately(&mut self) -> Result<()> {
        if self.sink.private.is_none() {
            self.sink.private = Some(Bytes::zeroed(self.len)?);
        }
        Ok(())
    }
}

impl Engine {
    fn transfer(&mut self, key: TransferKey) -> &mut Incoming {
        self.incoming.get_mut(&key).expect("the transfer is under way")
    }

    pub(super) fn on_offer(
        &mut self,
        key: TransferKey,
        envelope: Envelope,
        len: usize,
        way: Way,
        payload: Content,
    ) -> Result<(), Fault> {
        if self.incoming.contains_key(&key) || len > isize::MAX as usize / 2 {
            return Err(Fault::broken("a repeated or impossible offer"));
        }
        let (stage, direct) = match way {
            Way::Streamed => {
                self.note_unasked(key.0, len);
                (Stage::Streaming, None)
            }
            Way::OnAccept => (Stage::Offered, None),
            Way::Direct(source) => (Stage::Offered, Some(Shm::join_copy(payload, source, len)?)),
        };
        let order = self.take_order();
        let sink = Sink { owner: Owner::Unmatched(usize::MAX), private: None, filled: 0 };
        self.incoming
            .insert(key, Incoming { envelope, order, len, stage, direct, window: None, sink });
        self.arrive(envelope, order, Body::Offered(key.1));
        Ok(())
    }

    pub(super) fn leave_unmatched(&mut self, key: TransferKey, index: usize) {
        self.transfer(key).sink.owner = Owner::Unmatched(index);
    }

    /// Does the part of matching that can fail.
    pub(super) fn prepare(
        &mut self,
        id: RequestId,
        key: TransferKey,
        capacity: usize,
    ) -> Result<()> {
        let receive = self.receive_state(id);
        // A `try_` call that finds its message incomplete leaves the buffer as it was.
        let is_staged =
            matches!(receive.target, Target::InPlace(_)) || receive.deadline == Deadline::Now;
        let transfer = self.transfer(key);
        if is_staged || transfer.len > capacity { transfer.stage_privately() } else { Ok(()) }
    }

    /// Starts to move a matched message.
    pub(super) fn begin(&mut self, id: RequestId, key: TransferKey) {
        let (peer, transfer_id) = key;
        let receive = self.receive_state(id);
        receive.stage = receive::Stage::Matched(key);
        // A buffer that must be given back on time cannot wait for a peer that is writing to it.
        let is_patient = receive.deadline == Deadline::Never;
        self.peers[peer].latest_match = id;
        let request = &mut self.requests[id];
        request.peer = peer;
        let transfer = self.incoming.get_mut(&key).expect("the transfer is under way");
        transfer.sink.owner = Owner::Receive(id);
        let mut buffer =
            request.buffer.region().filter(|region| is_patient && region.len() >= transfer.len);
        if let Some(region) = &mut buffer
            && let Some(private) = transfer.sink.private.take()
        {
            let filled = transfer.sink.filled;
            sys::copy(region.get_mut(0..filled), &private[..filled]);
        }
        if transfer.stage != Stage::Offered {
            return;
        }
        let Some(copy) = &transfer.direct else {
            let exposed = buffer.and_then(|region| self.links.expose(peer, region, transfer.len));
            let Some((window, place)) = exposed else { return self.accept(key) };
            (transfer.stage, transfer.window) = (Stage::Exposed, Some(window));
            return self.enqueue(peer, Queued::Control(Frame::Share(transfer_id, place), None));
        };
        transfer.stage = Stage::Pulling;
        self.pulling.push_back(key);
        if let Some(place) = buffer.and_then(|region| self.links.shm.place_to_share(copy, region)) {
            transfer.stage = Stage::Shared;
            self.enqueue(peer, Queued::Control(Frame::Share(transfer_id, place), None));
        }
    }

    /// Asks for the message as a stream, unless a direct copy turns out to have brought it.
    fn accept(&mut self, key: TransferKey) {
        if !self.restart_as_stream(key) {
            self.enqueue(key.0, Queued::Control(Frame::Accept(key.1), None));
        }
    }

    /// True if the message is complete instead.
    fn restart_as_stream(&mut self, key: TransferKey) -> bool {
        let is_complete = self.end_direct_receive(key);
        if !is_complete {
            let transfer = self.transfer(key);
            (transfer.stage, transfer.sink.filled, transfer.window) = (Stage::Streaming, 0, None);
        }
        is_complete
    }

    /// Ends the direct copy, if any. True if it was complete, which ends the transfer too.
    fn end_direct_receive(&mut self, key: TransferKey) -> bool {
        let transfer = self.transfer(key);
        let has_begun = transfer.stage != Stage::Offered;
        let Some(copy) = transfer.direct.take() else { return false };
        let is_complete = self.links.end_copy(key.0, copy) == Reach::Complete && has_begun;
        if is_complete {
            self.conclude(key, None);
        }
        is_complete
    }

    /// Copies one piece of a direct copy.
    pub(super) fn pull_piece(&mut self, key: TransferKey) {
        let Some(Incoming {
            direct: Some(copy), sink, stage: Stage::Pulling | Stage::Shared, ..
        }) = self.incoming.get_mut(&key)
        else {
            return;
        };
        match self.links.pull(key.0, copy, |range| sink.bytes(&mut self.requests, range)) {
            Step::Copied(end) => {
                sink.filled = end;
                self.pulling.push_front(key);
            }
            Step::NoneLeft => {}
            Step::Abandoned => self.accept(key),
            Step::Completed => self.conclude(key, Some(Frame::Taken(key.1))),
        }
    }

    /// Gives an unmatched stream somewhere to go.
    pub(super) fn prepare_for_data(&mut self, key: TransferKey) -> Result<()> {
        match self.incoming.get_mut(&key) {
            Some(transfer) if matches!(transfer.sink.owner, Owner::Unmatched(_)) => {
                transfer.stage_privately()
            }
            _ => Ok(()),
        }
    }

    /// Has `fill` store the `len` bytes at `offset`, or as many as have come. Returns how many.
    pub(super) fn on_data(
        &mut self,
        key: TransferKey,
        offset: usize,
        len: usize,
        fill: impl FnOnce(&mut Links, &mut [u8]) -> Result<usize, Fault>,
    ) -> Result<usize, Fault> {
        let stray = || Fault::broken("data that belongs to no message");
        let stage = self.incoming.get(&key).ok_or_else(stray)?.stage;
        if stage == Stage::Offered || stage != Stage::Streaming && self.restart_as_stream(key) {
            return Err(stray());
        }
        let Incoming { sink, len: total, .. } = self.incoming.get_mut(&key).ok_or_else(stray)?;
        if offset != sink.filled || len > *total - offset {
            return Err(stray());
        }
        let count = fill(&mut self.links, sink.bytes(&mut self.requests, offset..offset + len))?;
        sink.filled += count;
        if sink.filled == *total {
            self.conclude(key, None);
        }
        Ok(count)
    }

    pub(super) fn on_given(&mut self, key: TransferKey) -> Result<(), Fault> {
        match self.incoming.get(&key).map(|transfer| transfer.stage) {
            Some(Stage::Exposed) => self.conclude(key, None),
            Some(_) if !self.end_direct_receive(key) => {
                return Err(Fault::broken("the end of a copy that is not complete"));
            }
            _ => {}
        }
        Ok(())
    }

    /// Takes an unmatched message into private memory, if its sender waits for that.
    pub(super) fn fetch_unmatched(&mut self, pattern: Envelope) -> Result<()> {
        let Some(index) = self.unmatched.find(pattern) else { return Ok(()) };
        let (envelope, &Arrival { body: Body::Offered(id), .. }) = self.unmatched.get(index) else {
            return Ok(());
        };
        let key = (envelope.source(), id);
        if self.transfer(key).stage == Stage::Offered {
            self.transfer(key).stage_privately()?;
            let len = self.transfer(key).len;
            self.unmatched.get_mut(index).charge += len;
            self.unmatched_bytes += len;
            self.accept(key);
        }
        Ok(())
    }

    /// Ends a transfer that has all its bytes, telling the sender with `confirmation` if it waits.
    fn conclude(&mut self, key: TransferKey, confirmation: Option<Frame>) {
        let Some(Incoming { envelope, len, sink, window, .. }) = self.incoming.remove(&key) else {
            return;
        };
        drop(window);
        let (status, private) = (envelope.status(len), sink.private.map(Content::Private));
        let mut waiting = None;
        match (sink.owner, private) {
            (Owner::Unmatched(index), private) => {
                let payload = private.expect("an unmatched message is staged");
                self.unmatched.get_mut(index).body = Body::Whole(payload);
            }
            (Owner::Receive(id), private) => {
                private.into_iter().for_each(|payload| self.deliver(id, payload));
                self.requests[id].state = State::Confirming(status);
                waiting = Some(id);
            }
        }
        match (confirmation, waiting) {
            (Some(frame), _) => self.enqueue(key.0, Queued::Control(frame, waiting)),
            (None, Some(id)) => self.finish(id, Ok(status)),
            (None, None) => {}
        }
    }

    /// Fails a matched receive with `reason`, and lets its message go on into private memory.
    pub(super) fn set_aside(&mut self, id: RequestId, key: TransferKey, reason: Error) {
        if self.transfer(key).stage == Stage::Shared {
            self.accept(key);
        }
        let Some(transfer) = self.incoming.get_mut(&key) else { return };
        if let Some(window) = transfer.window.take() {
            self.links.take_back(key.0, window);
            // It may all be there, with the sender's word of that still on its way.
            transfer.sink.filled = transfer.len;
        }
        if transfer.sink.private.is_none() {
            let Ok(mut private) = Bytes::zeroed(transfer.len) else { return };
            let filled = 0..transfer.sink.filled;
            private[filled.clone()]
                .copy_from_slice(transfer.sink.bytes(&mut self.requests, filled));
            transfer.sink.private = Some(private);
        }
        let Incoming { envelope, order, .. } = *transfer;
        self.fail(id, reason);
        self.arrive(envelope, order, Body::Offered(key.1));
    }

    /// Forgets a message that will never be whole. Returns the receive that had matched it.
    pub(super) fn drop_transfer(&mut self, key: TransferKey) -> Option<RequestId> {
        if !self.incoming.contains_key(&key) || self.end_direct_receive(key) {
            return None;
        }
        match self.incoming.remove(&key)?.sink.owner {
            Owner::Receive(id) => Some(id),
            Owner::Unmatched(index) => {
                self.remove_unmatched(index);
                None
            }
        }
    }
}
