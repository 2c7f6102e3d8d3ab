//! Small typed messages on a TCP socket, for handshakes and control.

use std::fmt;
use std::io::{self, IoSlice};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Error;
use crate::sys::socket::Socket;
use crate::transport::Preamble;

const LONGEST_MESSAGE: usize = 16 << 10;

/// Why a pipe is of no more use.
pub enum Break {
    Io(io::Error),
    /// The other end is not nearwire.
    Foreign,
    /// The other end is of another version.
    Version(Error),
}

impl fmt::Display for Break {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                f.write_str("it hung up")
            }
            Self::Io(error) => error.fmt(f),
            Self::Foreign => f.write_str("what listens there is not nearwire"),
            Self::Version(error) => error.fmt(f),
        }
    }
}

/// Never waits, and never reads past a message, so that the socket can go on to other use.
pub struct Pipe {
    pub socket: Socket,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
    /// A socket reports its failure once, and that may be to a write.
    failure: Option<io::Error>,
}

impl Pipe {
    pub fn new(socket: Socket) -> Self {
        Self { socket, outgoing: Vec::new(), incoming: Vec::new(), failure: None }
    }

    /// What does not fit now goes with later calls. A failure shows in [`Self::receive`].
    pub fn send(&mut self, message: &impl Serialize) {
        let body = postcard::to_vec(message).expect("our messages can be written");
        self.outgoing.extend(bytemuck::bytes_of(&Preamble::new(body.len() as u32)));
        self.outgoing.extend(body);
        self.flush();
    }

    /// True if nothing is left to send.
    pub fn flush(&mut self) -> bool {
        if !self.outgoing.is_empty() && self.failure.is_none() {
            match self.socket.write(&[IoSlice::new(&self.outgoing)]) {
                Ok(sent) => drop(self.outgoing.drain(..sent)),
                Err(error) => self.failure = Some(error),
            }
        }
        self.outgoing.is_empty()
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<Option<T>, Break> {
        self.flush();
        const START: usize = size_of::<Preamble>();
        if !self.fill(START)? {
            return Ok(None);
        }
        let len = Preamble::read(&self.incoming).map_err(Break::Version)?.map(|len| len as usize);
        if !self.fill(START + len.filter(|&len| len <= LONGEST_MESSAGE).ok_or(Break::Foreign)?)? {
            return Ok(None);
        }
        let message = postcard::from_bytes(&self.incoming[START..]).map_err(|_| Break::Foreign);
        self.incoming.clear();
        message.map(Some)
    }

    fn fill(&mut self, len: usize) -> Result<bool, Break> {
        while self.incoming.len() < len {
            let mut space = vec![0; len - self.incoming.len()];
            match self.socket.read(&mut space) {
                Ok(0) => {
                    return self.failure.take().map_or(Ok(false), |error| Err(Break::Io(error)));
                }
                Ok(count) => self.incoming.extend(&space[..count]),
                Err(error) => return Err(Break::Io(self.failure.take().unwrap_or(error))),
            }
        }
        Ok(true)
    }
}
