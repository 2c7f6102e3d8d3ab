//! Sending and receiving frames, and RDMA writes beside them.

use std::convert::Infallible;

use super::{Net, State};
use crate::sys::coarse_millis;
use crate::sys::region::Region;
use crate::transport::Block;
use crate::transport::pins::Pins;
use crate::transport::verbs::{Fabric, Progress, Stream, Window, Write};
use crate::transport::{Content, Ending, Fault, Frame, Front, Label, Place, TransferId, Whole};

const GONE: Fault = Fault::Ended(Ending::Closed);

impl Net {
    /// Whether a frame that carries `len` bytes can be sent now. The first call starts to connect.
    #[inline]
    pub fn has_room(&mut self, peer: usize, len: usize) -> Result<bool, Fault> {
        if coarse_millis() != self.looked_at {
            self.poll();
        }
        self.reach(peer);
        let has_room = self.with_session(peer, |session, shared| {
            session.refusal().is_none() && session.has_room(shared, len)
        });
        self.refusal(peer).map_or(Ok(has_room == Some(true)), |ending| Err(Fault::Ended(ending)))
    }

    /// [`Self::has_room`] must have allowed it.
    #[inline]
    pub fn send(&mut self, peer: usize, frame: Frame, payload: &[u8]) -> Result<(), Fault> {
        Ok(self.with_session(peer, |session, _| session.send(frame, payload)).ok_or(GONE)??)
    }

    /// [`Self::has_room`] must have allowed it.
    pub fn send_block(&mut self, peer: usize, label: Label, block: Block, len: usize) {
        self.with_session(peer, |session, _| session.send_block(Frame::Message(label), block, len));
    }

    /// Sends the start of `rest`, which lies at `offset` in its message. Returns how much, if any fit.
    pub fn send_data(
        &mut self,
        peer: usize,
        id: TransferId,
        offset: usize,
        rest: &[u8],
    ) -> Result<Option<usize>, Fault> {
        let State::Connected(session) = &self.links[peer].state else { return Err(GONE) };
        let len = rest.len().min(session.chunk());
        if !self.has_room(peer, len)? {
            return Ok(None);
        }
        self.send(peer, Frame::Data(id, offset), &rest[..len]).map(|()| Some(len))
    }

    /// Whether all that was sent has left this process. An error if the rest never will.
    #[inline]
    pub fn is_flushed(&self, peer: usize) -> Result<bool, Fault> {
        match &self.links[peer].state {
            State::Connected(session) if session.is_flushed() => Ok(true),
            _ => self.refusal(peer).map_or(Ok(false), |ending| Err(Fault::Ended(ending))),
        }
    }

    #[inline]
    pub fn has_ended(&self, peer: usize) -> bool {
        self.ending(peer).is_some()
    }

    #[inline]
    fn ending(&self, peer: usize) -> Option<Ending> {
        match &self.links[peer].state {
            State::Connected(session) => session.ending(),
            State::Ended(ending) => Some(ending.clone()),
            _ => None,
        }
    }

    /// If `is_fresh`, this looks for completions too, as a pass would.
    #[inline]
    pub fn front(&mut self, peer: usize, is_fresh: bool) -> Front {
        if is_fresh {
            self.poll_fabric();
        }
        let front = self.with_session(peer, |session, _| {
            session.inbound.front(|buffer| session.line.read(buffer))
        });
        let front = front.unwrap_or(Front::Empty);
        if is_fresh && !matches!(front, Front::Empty) {
            // What has been read ahead is news that the poller no longer has.
            self.revisit(peer);
            self.favour(peer);
        }
        front
    }

    /// Takes the message that [`Self::front`] found, into a buffer of its length.
    #[inline]
    pub fn copy_front(&mut self, peer: usize, buffer: &mut [u8]) -> Option<()> {
        let len = buffer.len();
        let copy = |bytes: &[u8]| {
            crate::sys::copy(buffer, bytes);
            Ok::<_, Infallible>(())
        };
        self.with_session(peer, |session, _| session.inbound.take_small(len, copy))?.ok()
    }

    pub fn view_front(&mut self, peer: usize, message: Whole) -> Result<Content, Fault> {
        Ok(self
            .with_session(peer, |session, _| {
                session.inbound.take_small(message.len, Content::copy_of)
            })
            .ok_or(GONE)??)
    }

    /// Moves what has come of the data that [`Self::front`] found, to a `target` of its length.
    pub fn read_data(&mut self, peer: usize, target: &mut [u8]) -> usize {
        self.with_session(peer, |session, _| session.read_data(target)).unwrap_or(0)
    }

    /// The frame that [`Self::front`] did not deal with. [`Fault::Ended`] comes only after the last.
    pub fn receive(&mut self, peer: usize) -> Result<Option<(Frame, Content)>, Fault> {
        let frame = self.with_session(peer, |session, _| {
            session.inbound.receive(|buffer| session.line.read(buffer))
        });
        match frame.transpose()?.flatten() {
            None if self.has_ended(peer) && !self.finds_more(peer) => {
                self.ending(peer).map_or(Ok(None), |ending| Err(Fault::Ended(ending)))
            }
            frame => Ok(frame),
        }
    }

    /// The news of a peer's end can overtake its last bytes by a moment.
    #[cold]
    fn finds_more(&mut self, peer: usize) -> bool {
        let before = self.with_session(peer, |session, _| session.inbound.received);
        self.poll_fabric();
        let after = self.with_session(peer, |session, _| {
            session.inbound.read_ahead(|buffer| session.line.read(buffer));
            session.inbound.received
        });
        before != after
    }

    fn with_stream<T>(
        &mut self,
        peer: usize,
        act: impl FnOnce(&mut Stream, &mut Fabric) -> T,
    ) -> Option<T> {
        self.with_session(peer, |session, shared| session.with_stream(shared, act))?
    }

    pub fn expose(
        &mut self,
        peer: usize,
        pins: &mut Pins,
        region: &Region,
        len: usize,
    ) -> Option<(Window, Place)> {
        self.with_stream(peer, |stream, fabric| stream.expose(fabric, pins, region, len))?
    }

    pub fn start_write(
        &mut self,
        peer: usize,
        pins: &mut Pins,
        region: &Region,
        target: Place,
    ) -> Option<Write> {
        self.with_stream(peer, |stream, fabric| stream.start_write(fabric, pins, region, target))?
    }

    pub fn advance_write(&mut self, peer: usize, write: &mut Write) -> Progress {
        self.with_stream(peer, |stream, fabric| stream.advance_write(fabric, write))
            .unwrap_or(Progress::Failed)
    }

    /// On return the adapter is not touching the window's memory, and will not again.
    pub fn take_back(&mut self, peer: usize, window: Window) {
        self.with_stream(peer, |stream, fabric| stream.take_back(fabric, &window));
        self.poll_fabric();
    }
}
