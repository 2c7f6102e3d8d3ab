//! The sender's side of an offered message.

use super::requests::{Request, State};
use super::send::{Queued, Send, Stage};
use super::{Engine, RequestId};
use crate::bytes::Bytes;
use crate::claims::Reach;
use crate::transport::shm::Step;
use crate::transport::verbs::Progress;
use crate::transport::{Frame, Place, TransferId};
use crate::{Error, Status};

impl Engine {
    pub(super) fn send_state(&mut self, id: RequestId) -> &mut Send {
        let State::Send(send) = &mut self.requests[id].state else { unreachable!("not a send") };
        send
    }

    fn sent_status(&mut self, id: RequestId) -> Status {
        let Send { label, len, .. } = *self.send_state(id);
        label.status(self.requests[id].peer, len)
    }

    /// The send that a peer's answer is about, unless it has ended or is already streaming.
    fn offered(&self, peer: usize, transfer: TransferId) -> Option<RequestId> {
        let id = RequestId::from_word(transfer);
        let request = self.requests.get(id).filter(|request| request.peer == peer)?;
        (request.outgoing()?.0.stage == Stage::Offered).then_some(id)
    }

    /// Ends the direct copy or the write, if any. True if that has finished the request.
    fn end_direct_send(&mut self, id: RequestId) -> bool {
        if let Some(write) = self.send_state(id).write.take() {
            self.links.take_back(self.requests[id].peer, (*write).into());
        }
        let Some(copy) = self.send_state(id).direct.take() else { return false };
        let is_complete = self.links.end_copy(self.requests[id].peer, *copy) == Reach::Complete;
        if is_complete {
            let status = self.sent_status(id);
            self.finish(id, Ok(status));
        }
        is_complete
    }

    pub(super) fn on_accept(&mut self, peer: usize, transfer: TransferId) {
        if let Some(id) = self.offered(peer, transfer) {
            self.start_stream(peer, id);
        }
    }

    pub(super) fn on_share(&mut self, peer: usize, transfer: TransferId, destination: Place) {
        let Some(id) = self.offered(peer, transfer) else { return };
        if let Send { direct: Some(copy), is_matched, .. } = self.send_state(id) {
            copy.help(destination);
            *is_matched = true;
            return self.pushing.push_back(id);
        }
        self.start_stream(peer, id);
        let source = self.requests[id].buffer.region();
        let write = source.and_then(|source| self.links.start_write(peer, source, destination));
        self.send_state(id).write = write.map(Box::new);
    }

    pub(super) fn on_taken(&mut self, peer: usize, transfer: TransferId) {
        if let Some(id) = self.offered(peer, transfer) {
            self.end_direct_send(id);
        }
    }

    fn start_stream(&mut self, peer: usize, id: RequestId) {
        if !self.end_direct_send(id) {
            let send = self.send_state(id);
            (send.stage, send.is_matched) = (Stage::Streaming(0), true);
            self.peers[peer].streams.push_back(id);
            self.note_backlog(peer);
        }
    }

    /// Sends data while there is room. True if anything moved.
    pub(super) fn stream(&mut self, peer: usize) -> bool {
        // A receiver that keeps up must not keep us from the other peers.
        const CHUNKS_PER_PASS: usize = 16;
        let mut has_moved = false;
        for _ in 0..CHUNKS_PER_PASS {
            let Some(&id) = self.peers[peer].streams.front() else { break };
            if !self.advance_stream(peer, id) {
                break;
            }
            has_moved = true;
        }
        has_moved
    }

    /// Takes the peer's oldest stream one step. False if it has to wait.
    fn advance_stream(&mut self, peer: usize, id: RequestId) -> bool {
        let transfer = id.to_word();
        if let Some(Request { state: State::Send(send), .. }) = self.requests.get_mut(id)
            && let Some(write) = &mut send.write
        {
            match self.links.advance_write(peer, write) {
                Progress::Pending => return false,
                Progress::Failed => {
                    self.links.take_back(peer, (*send.write.take().expect("it is writing")).into())
                }
                Progress::Complete => {
                    self.requests[id].state = State::Confirming(self.sent_status(id));
                    self.defer(peer, Queued::Control(Frame::Given(transfer), Some(id)));
                }
            }
            return true;
        }
        if let Some((&Send { stage: Stage::Streaming(sent), len, .. }, bytes)) =
            self.requests.get(id).and_then(Request::outgoing)
        {
            match self.links.send_data(peer, transfer, sent, &bytes[sent..]) {
                Ok(None) => return false,
                Ok(Some(more)) if sent + more < len => {
                    self.send_state(id).stage = Stage::Streaming(sent + more);
                    return true;
                }
                Ok(Some(_)) => {
                    let status = self.sent_status(id);
                    self.finish_once_flushed(peer, id, status);
                }
                Err(fault) => {
                    self.fail(id, self.error_for(peer, fault));
                    self.defer(peer, Queued::Control(Frame::Withdraw(transfer), None));
                }
            }
        }
        self.peers[peer].streams.pop_front();
        true
    }

    /// Copies one piece for a receiver that asked for help.
    pub(super) fn push_piece(&mut self, id: RequestId) {
        let request = self.requests.get(id);
        let Some((Send { direct: Some(copy), .. }, bytes)) = request.and_then(Request::outgoing)
        else {
            return;
        };
        let peer = self.requests[id].peer;
        match self.links.push_piece(peer, copy, bytes) {
            Step::Copied(_) => self.pushing.push_front(id),
            Step::NoneLeft => {}
            Step::Abandoned => self.start_stream(peer, id),
            Step::Completed => {
                let (status, copy) = (self.sent_status(id), self.send_state(id).direct.take());
                self.requests[id].state = State::Confirming(status);
                self.enqueue(peer, Queued::Control(Frame::Given(id.to_word()), Some(id)));
                copy.map(|copy| self.links.end_copy(peer, *copy));
            }
        }
    }

    /// Fails a send with `reason`, so that none of it is delivered; unless all of it has been.
    pub(super) fn withdraw(&mut self, id: RequestId, reason: Error) {
        if self.end_direct_send(id) {
            return;
        }
        let (peer, was_offered) =
            (self.requests[id].peer, self.send_state(id).stage != Stage::Queued);
        self.fail(id, reason);
        if was_offered {
            self.enqueue(peer, Queued::Control(Frame::Withdraw(id.to_word()), None));
        }
    }

    /// Gives a send's buffer back and goes on from a copy. False if it is done, or out of memory.
    pub(super) fn detach(&mut self, id: RequestId) -> bool {
        let copy = self.requests[id].outgoing().and_then(|(_, bytes)| Bytes::copy_of(bytes).ok());
        // A receiver that finds the direct copy abandoned asks for a stream.
        if copy.is_none() || self.end_direct_send(id) {
            return false;
        }
        self.send_state(id).copy = copy;
        self.requests[id].buffer.give_back();
        true
    }
}
