//! Cuts a peer's stream of bytes into frames.
//!
//! A small message is used once all of it is here. A large payload is read as it comes, straight to
//! where it belongs.

use bytemuck::pod_read_unaligned;

use super::header::{LONG_HEADER, SHORT_HEADER};
use crate::bytes::Bytes;
use crate::transport::codec::{self, Fields};
use crate::transport::{Content, EAGER_LIMIT, Fault, Frame, Front, Label, TransferId, Whole};

/// The most that is read without knowing where it belongs.
const READ_AHEAD: usize = 2 * EAGER_LIMIT;

/// The rest of a frame whose header has been read.
enum Body {
    Data { id: TransferId, offset: usize, left: usize },
    Large { label: Label, bytes: Bytes, filled: usize },
}

enum Next {
    Incomplete,
    Small(Whole),
    Other { frame: Frame, header: usize, payload: usize },
    Unknown,
}

/// Each call that takes a `read` gets more of the stream from it, as from a socket that never waits.
#[derive(Default)]
pub struct Inbound {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// How much of the stream has come.
    pub received: u64,
    body: Option<Body>,
}

impl Inbound {
    #[inline]
    fn unread(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    #[inline]
    pub fn consumed(&self) -> u64 {
        self.received - self.unread().len() as u64
    }

    /// Room for `len` more bytes.
    #[inline]
    fn space(&mut self, len: usize) -> &mut [u8] {
        // Moving only when that frees as much as it moves keeps the work linear.
        if self.start >= self.end - self.start {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        if self.buffer.len() < self.end + len {
            self.buffer.resize(self.end + len, 0);
        }
        &mut self.buffer[self.end..][..len]
    }

    #[inline]
    fn grow(&mut self, len: usize) {
        self.end += len;
        self.received += len as u64;
    }

    /// Adds bytes that came unasked.
    #[inline]
    pub fn push(&mut self, bytes: &[u8]) {
        self.space(bytes.len()).copy_from_slice(bytes);
        self.grow(bytes.len());
    }

    #[inline]
    fn parse(&self) -> Next {
        let Some((start, rest)) = self.unread().split_at_checked(SHORT_HEADER) else {
            return Next::Incomplete;
        };
        let [head, payload]: [u64; 2] = pod_read_unaligned(start);
        let payload = payload as usize;
        let (header, fields) = match (codec::is_message(head), rest.get(..size_of::<Fields>())) {
            (true, _) if payload > EAGER_LIMIT => (SHORT_HEADER, Fields::default()),
            (true, _) if payload <= rest.len() => {
                return Next::Small(Whole::buffered(codec::label(head), payload));
            }
            (true, _) | (false, None) => return Next::Incomplete,
            (false, Some(fields)) => (LONG_HEADER, pod_read_unaligned(fields)),
        };
        codec::decode(head, fields).map_or(Next::Unknown, |frame| Next::Other {
            frame,
            header,
            payload,
        })
    }

    /// True if anything came.
    #[inline]
    pub fn read_ahead(&mut self, read: impl FnOnce(&mut [u8]) -> usize) -> bool {
        let count = read(self.space(READ_AHEAD));
        self.grow(count);
        count > 0
    }

    #[inline]
    fn next(&mut self, read: &mut impl FnMut(&mut [u8]) -> usize) -> Next {
        loop {
            match self.parse() {
                Next::Incomplete if self.read_ahead(&mut *read) => {}
                next => return next,
            }
        }
    }

    #[inline]
    pub fn front(&mut self, mut read: impl FnMut(&mut [u8]) -> usize) -> Front {
        if self.body.is_none() {
            match self.next(&mut read) {
                Next::Incomplete => return Front::Empty,
                Next::Small(message) => return Front::Message(message),
                Next::Other { frame: Frame::Data(id, offset), header, payload: left @ 1.. } => {
                    self.start += header;
                    self.body = Some(Body::Data { id, offset, left });
                }
                Next::Other { .. } | Next::Unknown => {}
            }
        }
        match self.body {
            Some(Body::Data { id, offset, left }) => Front::Data { id, offset, len: left },
            _ => Front::Other,
        }
    }

    /// Shows `take` the message that [`Self::front`] found, and removes it if that succeeds.
    #[inline]
    pub fn take_small<T, E>(
        &mut self,
        len: usize,
        take: impl FnOnce(&[u8]) -> Result<T, E>,
    ) -> Result<T, E> {
        take(&self.unread()[SHORT_HEADER..][..len]).inspect(|_| self.start += SHORT_HEADER + len)
    }

    fn read_into(&mut self, target: &mut [u8], read: &mut impl FnMut(&mut [u8]) -> usize) -> usize {
        let buffered = self.unread().len().min(target.len());
        crate::sys::copy(&mut target[..buffered], &self.unread()[..buffered]);
        self.start += buffered;
        let direct = if buffered < target.len() { read(&mut target[buffered..]) } else { 0 };
        self.received += direct as u64;
        buffered + direct
    }

    /// Moves what has come of the data that [`Self::front`] found, to a `target` of its length.
    pub fn read_data(
        &mut self,
        target: &mut [u8],
        mut read: impl FnMut(&mut [u8]) -> usize,
    ) -> usize {
        let count = self.read_into(target, &mut read);
        if let Some(Body::Data { offset, left, .. }) = &mut self.body {
            (*offset, *left) = (*offset + count, *left - count);
        }
        self.body.take_if(|body| matches!(body, Body::Data { left: 0, .. }));
        count
    }

    /// The next frame, if it is complete. Data is left for [`Self::read_data`].
    pub fn receive(
        &mut self,
        mut read: impl FnMut(&mut [u8]) -> usize,
    ) -> Result<Option<(Frame, Content)>, Fault> {
        if self.body.is_none() {
            match self.parse() {
                Next::Incomplete => return Ok(None),
                Next::Small(Whole { label, len, .. }) => {
                    return Ok(Some((
                        Frame::Message(label),
                        self.take_small(len, Content::copy_of)?,
                    )));
                }
                Next::Other { frame: Frame::Message(label), header, payload }
                    if payload <= isize::MAX as usize / 2 =>
                {
                    self.body =
                        Some(Body::Large { label, bytes: Bytes::zeroed(payload)?, filled: 0 });
                    self.start += header;
                }
                Next::Other { frame, header, payload: 0 } => {
                    self.start += header;
                    return Ok(Some((frame, Content::copy_of(&[])?)));
                }
                Next::Other { .. } | Next::Unknown => {
                    return Err(Fault::broken("a malformed frame"));
                }
            }
        }
        let Some(Body::Large { label, mut bytes, mut filled }) =
            self.body.take_if(|body| matches!(body, Body::Large { .. }))
        else {
            return Ok(None);
        };
        while let count @ 1.. = self.read_into(&mut bytes[filled..], &mut read) {
            filled += count;
        }
        if filled == bytes.len() {
            return Ok(Some((Frame::Message(label), Content::Private(bytes))));
        }
        self.body = Some(Body::Large { label, bytes, filled });
        Ok(None)
    }
}
