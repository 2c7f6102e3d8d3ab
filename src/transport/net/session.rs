//! One remote peer: a stream of bytes each way, carried by verbs or by TCP, and a control line.
//!
//! The control connection is almost idle, so that its keepalive can judge the peer's host: one with
//! data queued could not tell a lost host from a peer that does not read.
//!
//! | Notice | Says |
//! |---|---|
//! | `Verbs` | a step in connecting queue pairs |
//! | `LeavingVerbs` | this direction goes on over TCP, from this offset; the other must follow |
//! | `Closed` | the stream ends at this offset. An end without it is a loss |

use std::io::IoSlice;

use serde::{Deserialize, Serialize};

use super::Shared;
use super::handshake::Connection;
use super::header::{Header, LONG_HEADER};
use super::inbound::Inbound;
use super::outbound::Outbound;
use super::pipe::{Break, Pipe};
use crate::sys::socket::Socket;
use crate::transport::Block;
use crate::transport::verbs::{self, Fabric, Setup, Stream, Trouble};
use crate::transport::{Counters, Ending, Frame, Transport, Way};
use crate::{Peer, Result};

/// Large enough to hide a system call, and small enough to copy if the socket does not take it.
const TCP_CHUNK: usize = 256 << 10;
/// Chunks grow to this while the socket takes them whole. Each write ends in a short packet.
const LARGEST_TCP_CHUNK: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
enum Notice {
    Verbs(Setup),
    LeavingVerbs { offset: u64, reason: String, is_fail_over: bool },
    Closed { total: u64 },
}

/// The data connection.
pub struct Line {
    pub socket: Socket,
    /// `None` while the peer's bytes come by verbs. Then, how many of the next we already have.
    to_skip: Option<u64>,
    pub has_failed: bool,
}

impl Line {
    #[inline]
    pub fn read(&mut self, buffer: &mut [u8]) -> usize {
        while let Some(to_skip) = &mut self.to_skip {
            let len = if *to_skip > 0 { buffer.len().min(*to_skip as usize) } else { buffer.len() };
            match self.socket.read(&mut buffer[..len]) {
                Ok(count @ 1..) if *to_skip > 0 => *to_skip -= count as u64,
                Ok(count) => return count,
                Err(_) => {
                    self.has_failed = true;
                    break;
                }
            }
        }
        0
    }

    #[inline]
    fn write(&mut self, parts: &[IoSlice]) -> usize {
        self.socket.write(parts).inspect_err(|_| self.has_failed = true).unwrap_or(0)
    }
}

pub struct Session {
    name: Peer,
    control: Pipe,
    pub line: Line,
    pub inbound: Inbound,
    outbound: Outbound,
    /// `None` if our bytes go by TCP.
    pub stream: Option<Box<Stream>>,
    allows_tcp: bool,
    tcp_chunk: usize,
    /// Where the peer has said that its stream ends.
    closed_at: Option<u64>,
    has_said_closed: bool,
    failure: Option<Ending>,
    counters: Counters,
}

impl Session {
    /// The poller reports its control connection as `tokens[0]`, and its data as `tokens[1]`.
    pub fn new(
        peer: usize,
        name: Peer,
        connection: Connection,
        shared: &mut Shared,
        tokens: [u64; 2],
    ) -> Result<Self> {
        let Connection { control, data, peer: hello, is_caller } = connection;
        for (socket, token) in [&control.socket, &data].into_iter().zip(tokens) {
            shared.poller.add_socket(socket, token)?;
            socket.keep_from_children();
        }
        let (ours, theirs) = (shared.credentials.transports, hello.transports);
        let stream = (ours.verbs && theirs.verbs).then(|| Stream::new(peer, is_caller).into());
        let allows_tcp = ours.tcp && theirs.tcp;
        let failure = (stream.is_none() && !allows_tcp).then(|| {
            let reason = format!("this end can use {ours}, and that one {theirs}; see NEARWIRE_TRANSPORTS and `nearwire doctor`");
            Ending::Unreachable(reason.into())
        });
        shared.uses_sockets |= stream.is_none();
        Ok(Self {
            name,
            control,
            line: Line { socket: data, to_skip: stream.is_none().then_some(0), has_failed: false },
            inbound: Inbound::default(),
            outbound: Outbound::default(),
            stream,
            allows_tcp,
            tcp_chunk: TCP_CHUNK,
            closed_at: None,
            has_said_closed: false,
            failure,
            counters: Counters::default(),
        })
    }

    pub fn transport(&self) -> Transport {
        if self.stream.is_some() { Transport::Verbs } else { Transport::Tcp }
    }

    pub fn counters(&mut self, shared: &mut Shared) -> Counters {
        self.counters
            + self.with_stream(shared, |stream, fabric| stream.counters(fabric)).unwrap_or_default()
    }

    /// Why no more will come than has, or is waiting in the socket.
    #[inline]
    pub fn ending(&self) -> Option<Ending> {
        match self.closed_at {
            Some(total) if total == self.inbound.received => Some(Ending::Closed),
            _ => self.failure.clone(),
        }
    }

    /// Why the peer will take no more.
    #[inline]
    pub fn refusal(&self) -> Option<Ending> {
        if self.closed_at.is_some() || self.has_said_closed {
            Some(Ending::Closed)
        } else {
            self.failure.clone()
        }
    }

    /// Acts on all that has come on the control connection.
    pub fn hear(&mut self, shared: &mut Shared) {
        while self.failure.is_none() {
            match self.control.receive() {
                Ok(None) => break,
                Ok(Some(Notice::Closed { total })) => self.closed_at = Some(total),
                Ok(Some(Notice::Verbs(setup))) => {
                    self.with_stream(shared, |stream, fabric| stream.hear(fabric, setup));
                }
                Ok(Some(Notice::LeavingVerbs { offset, reason, is_fail_over })) => {
                    self.leave_verbs(
                        shared,
                        Trouble { reason: format!("it reports: {reason}"), is_fail_over },
                    );
                    match (self.line.to_skip, self.inbound.received.checked_sub(offset)) {
                        (None, Some(known)) => self.line.to_skip = Some(known),
                        _ => self.failure = Some(Ending::Broken("a replay that leaves a gap")),
                    }
                }
                Err(Break::Io(_)) => self.failure = Some(Ending::Lost),
                Err(_) => self.failure = Some(Ending::Broken("a malformed notice")),
            }
        }
    }

    #[inline]
    pub fn with_stream<T>(
        &mut self,
        shared: &mut Shared,
        act: impl FnOnce(&mut Stream, &mut Fabric) -> T,
    ) -> Option<T> {
        Some(act(self.stream.as_mut()?, shared.fabric.as_mut()?))
    }

    /// Takes a fragment that came by verbs.
    #[inline]
    pub fn accept(&mut self, fragment: &[u8]) {
        let Some(stream) = &mut self.stream else { return };
        match stream.accept(fragment, self.inbound.consumed(), self.inbound.received) {
            Some(bytes) => self.inbound.push(bytes),
            None => self.failure = Some(Ending::Broken("a fragment out of place")),
        }
    }

    /// Sends what is waiting, returns credit, and deals with a carrier that has failed.
    #[inline]
    pub fn advance(&mut self, shared: &mut Shared) {
        if let (Some(stream), Some(fabric)) = (&mut self.stream, &mut shared.fabric) {
            self.outbound.flush(|parts| stream.write(parts));
            stream.advance(fabric, self.inbound.consumed());
            if !stream.to_say.is_empty() || stream.trouble.is_some() {
                self.speak_for_stream(shared);
            }
        }
        if self.stream.is_none() && self.failure.is_none() {
            while self.outbound.flush(|parts| self.line.write(parts)) {}
            if self.line.has_failed {
                // A peer that closes has its word here before it lets go of the line.
                self.hear(shared);
                self.failure.get_or_insert(Ending::Lost);
            }
        }
        shared.spent.extend(self.outbound.take_block(false));
    }

    #[cold]
    fn speak_for_stream(&mut self, shared: &mut Shared) {
        // A queue pair also fails when the peer has gone, or has moved on to another.
        self.hear(shared);
        let Some(stream) = &mut self.stream else { return };
        stream.to_say.drain(..).for_each(|setup| self.control.send(&Notice::Verbs(setup)));
        if let Some(trouble) = stream.trouble.take() {
            if self.allows_tcp && self.refusal().is_none() {
                shared.warn_of(self.name, &trouble);
            }
            self.leave_verbs(shared, trouble);
        }
    }

    fn leave_verbs(&mut self, shared: &mut Shared, Trouble { reason, is_fail_over }: Trouble) {
        let (Some(mut stream), Some(fabric)) = (self.stream.take(), &mut shared.fabric) else {
            return;
        };
        stream.retire(fabric);
        let (offset, bytes) = stream.take_unacknowledged();
        self.outbound.replay(bytes);
        self.counters = self.counters + stream.counters(fabric);
        self.counters.fail_overs += u64::from(is_fail_over && self.allows_tcp);
        shared.uses_sockets = true;
        if !self.allows_tcp {
            let reason = format!("verbs failed, and NEARWIRE_TRANSPORTS rules out TCP: {reason}");
            self.failure.get_or_insert(Ending::Unreachable(reason.into()));
        }
        self.control.send(&Notice::LeavingVerbs { offset, reason, is_fail_over });
    }

    /// Whether all that was sent has left this process, and so needs no later call to arrive.
    #[inline]
    pub fn is_flushed(&self) -> bool {
        self.outbound.is_empty() && self.stream.as_ref().is_none_or(|stream| stream.is_flushed())
    }

    /// Whether [`Self::advance`] has work that nothing will announce.
    #[inline]
    pub fn is_held_up(&self) -> bool {
        let consumed = self.inbound.consumed();
        self.failure.is_none()
            && (!self.outbound.is_empty()
                || self.stream.as_ref().is_some_and(|stream| stream.is_held_up(consumed)))
    }

    #[inline]
    pub fn has_room(&mut self, shared: &mut Shared, len: usize) -> bool {
        let fits = |stream: &mut Stream, fabric: &mut Fabric| {
            stream.begin(fabric);
            stream.has_room(fabric, LONG_HEADER + len)
        };
        (self.outbound.is_empty() || self.outbound.is_corked)
            && self.with_stream(shared, fits).unwrap_or(true)
    }

    /// The most data to put in one frame.
    pub fn chunk(&self) -> usize {
        if self.stream.is_some() { verbs::CHUNK } else { self.tcp_chunk }
    }

    /// [`Self::has_room`] must have allowed it, and [`Self::advance`] must follow.
    #[inline]
    pub fn send(&mut self, frame: Frame, payload: &[u8]) -> Result<()> {
        if let Frame::Data(..) = frame {
            self.counters.pipelined += payload.len() as u64;
        }
        let header = Header::new(frame, payload.len());
        self.outbound.push(header.bytes(), payload, |parts| match &mut self.stream {
            Some(stream) => stream.write(parts),
            None => self.line.write(parts),
        })?;
        if !self.outbound.is_empty() && payload.len() >= TCP_CHUNK {
            self.tcp_chunk = TCP_CHUNK;
        } else if payload.len() == self.tcp_chunk {
            self.tcp_chunk = LARGEST_TCP_CHUNK.min(2 * self.tcp_chunk);
        }
        // Its data follows at once, and a system call of its own would double the message's cost.
        self.outbound.is_corked =
            self.stream.is_none() && matches!(frame, Frame::Offer { way: Way::Streamed, .. });
        Ok(())
    }

    pub fn uncork(&mut self) {
        self.outbound.is_corked = false;
    }

    /// As [`Self::send`], for a payload that need not be copied to be kept.
    pub fn send_block(&mut self, frame: Frame, block: Block, len: usize) {
        self.outbound.push_block(Header::new(frame, len).bytes(), block, len);
    }

    pub fn read_data(&mut self, target: &mut [u8]) -> usize {
        let count = self.inbound.read_data(target, |buffer| self.line.read(buffer));
        self.counters.pipelined += count as u64;
        count
    }

    /// Whether the peer's host has every byte that was sent, or the peer has closed and wants none.
    pub fn is_delivered(&mut self, shared: &mut Shared) -> bool {
        self.closed_at.is_some()
            || self.outbound.is_empty()
                && self
                    .with_stream(shared, Stream::is_delivered)
                    .unwrap_or_else(|| self.line.socket.is_delivered())
    }

    fn say_closed(&mut self) {
        if self.outbound.is_empty() && !std::mem::replace(&mut self.has_said_closed, true) {
            self.control.send(&Notice::Closed { total: self.outbound.total });
        }
    }

    /// Takes the close a step further. True once letting go of the sockets can lose nothing more.
    pub fn close(&mut self, shared: &mut Shared) -> bool {
        self.say_closed();
        self.failure.is_some()
            || self.is_delivered(shared)
                && self.control.flush()
                && self.control.socket.is_delivered()
            || self.closed_at.is_some()
    }

    pub fn end(mut self, shared: &mut Shared) {
        if self.closed_at.is_some() {
            // It has stopped taking, so this only tells it that we did not fail.
            self.control.send(&Notice::Closed { total: self.outbound.total });
        }
        self.with_stream(shared, Stream::retire);
        shared.spent.extend(self.outbound.take_block(true));
    }
}
