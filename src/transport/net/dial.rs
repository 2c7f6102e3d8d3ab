//! The caller's side of the handshake. It never waits.
//!
//! Some of a peer's addresses may lead nowhere, or to another host. So each gets a short head start
//! before the next is tried too, and the first where the right peer answers is kept.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::handshake::{Connection, Credentials, Greeting, Hello, Role};
use super::pipe::{Break, Pipe};
use crate::sys::During;
use crate::sys::poller::Poller;
use crate::sys::socket::Socket;
use crate::{Error, Result};

const HEAD_START: Duration = Duration::from_millis(50);
/// A listener that is crowded hangs up on callers that are slow.
const HANG_UPS_PER_ADDRESS: usize = 20;

pub enum NoAnswer {
    /// Every address refused, or led to someone else.
    Absent,
    /// How each address failed.
    NotReached(String),
    /// The peer answered, and said why not.
    Refused(String),
    /// A version or a limit is in the way.
    Failed(Error),
}

struct Attempt {
    address: SocketAddr,
    control: Pipe,
    data: Pipe,
    ours: Hello,
    theirs: Option<Hello>,
}

enum Outcome {
    Pending,
    Welcomed,
    Crossed,
    SomeoneElse,
    Refused(String),
}

pub struct Dial {
    rank: u32,
    addresses: Vec<SocketAddr>,
    untried: VecDeque<SocketAddr>,
    attempts: Vec<Attempt>,
    next_start: Instant,
    hang_ups_left: usize,
    /// For the addresses that failed other than by having nobody there.
    failures: Vec<String>,
}

impl Dial {
    /// Calls `rank` of our job at its addresses, the likeliest first.
    pub fn new(rank: usize, addresses: &[SocketAddr]) -> Self {
        Self {
            rank: rank as u32,
            addresses: addresses.into(),
            untried: addresses.iter().copied().collect(),
            attempts: Vec::new(),
            next_start: Instant::now(),
            hang_ups_left: HANG_UPS_PER_ADDRESS * addresses.len(),
            failures: Vec::new(),
        }
    }

    pub fn tried(&self) -> String {
        self.addresses.iter().map(SocketAddr::to_string).collect::<Vec<_>>().join(" or ")
    }

    /// When to call [`Self::advance`] even if the poller has reported nothing.
    pub fn due(&self) -> Option<Instant> {
        let is_answered = self.attempts.iter().any(|attempt| attempt.theirs.is_some());
        (!self.untried.is_empty() && !is_answered).then_some(self.next_start)
    }

    pub fn advance(
        &mut self,
        us: &Credentials,
        poller: &Poller,
        token: u64,
    ) -> Result<Option<Connection>, NoAnswer> {
        let mut index = 0;
        loop {
            if self.due().is_some_and(|time| time <= Instant::now()) {
                self.start_next(us, poller, token).map_err(NoAnswer::Failed)?;
                continue;
            }
            let Some(attempt) = self.attempts.get_mut(index) else { break };
            let outcome = attempt.advance(us, self.rank);
            if let Ok(Outcome::Pending) = outcome {
                index += 1;
                continue;
            }
            let Attempt { address, control, data, theirs, .. } = self.attempts.remove(index);
            self.next_start = Instant::now();
            match (outcome, theirs) {
                (Ok(Outcome::Welcomed), Some(peer)) => {
                    return Ok(Some(Connection {
                        control,
                        data: data.socket,
                        peer,
                        is_caller: true,
                    }));
                }
                (Ok(Outcome::Crossed), _) => self.retry(address),
                (Ok(Outcome::Refused(reason)), _) => return Err(NoAnswer::Refused(reason)),
                (Ok(_), _) => {}
                (Err(Break::Version(error)), _) => return Err(NoAnswer::Failed(error)),
                (Err(failure), _) => self.note_failure(address, &failure),
            }
        }
        match (self.attempts.len() + self.untried.len(), self.failures.is_empty()) {
            (0, true) => Err(NoAnswer::Absent),
            (0, false) => Err(NoAnswer::NotReached(self.failures.join("; "))),
            _ => Ok(None),
        }
    }

    fn retry(&mut self, address: SocketAddr) {
        self.untried.push_back(address);
        self.next_start = Instant::now() + HEAD_START;
    }

    fn note_failure(&mut self, address: SocketAddr, failure: &Break) {
        use ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, UnexpectedEof};
        match if let Break::Io(error) = failure { error.kind() } else { ErrorKind::Other } {
            ConnectionRefused => {}
            UnexpectedEof | ConnectionReset | BrokenPipe if self.hang_ups_left > 0 => {
                self.hang_ups_left -= 1;
                self.retry(address);
            }
            _ => self.failures.push(format!("{address}: {failure}")),
        }
    }

    fn start_next(&mut self, us: &Credentials, poller: &Poller, token: u64) -> Result<()> {
        let Some(address) = self.untried.pop_front() else { return Ok(()) };
        let sockets = Socket::connect(address).and_then(|control| {
            control.expect_answers_within(us.peer_timeout)?;
            Ok([control, Socket::connect(address)?])
        });
        let [mut control, mut data] = match sockets {
            Err(error) if error.raw_os_error() != Some(libc::EMFILE) => {
                self.note_failure(address, &Break::Io(error));
                return Ok(());
            }
            sockets => sockets.during("connect to a peer")?.map(Pipe::new),
        };
        [&control, &data].iter().try_for_each(|pipe| poller.add_socket(&pipe.socket, token))?;
        let ours = us.hello(Some(address))?;
        control.send(&Greeting::Hello(ours));
        data.send(&Greeting::Data { nonce: ours.nonce });
        self.attempts.push(Attempt { address, control, data, ours, theirs: None });
        self.next_start = Instant::now() + HEAD_START;
        Ok(())
    }
}

impl Attempt {
    fn advance(&mut self, us: &Credentials, rank: u32) -> Result<Outcome, Break> {
        self.data.flush();
        while let Some(greeting) = self.control.receive()? {
            return Ok(match (greeting, self.theirs) {
                (Greeting::Hello(theirs), None) if (theirs.job, theirs.rank) == (us.job, rank) => {
                    self.theirs = Some(theirs);
                    self.control
                        .send(&Greeting::Proof(us.prove(Role::Caller, &[self.ours, theirs])));
                    continue;
                }
                (Greeting::Hello(_), None) => Outcome::SomeoneElse,
                (Greeting::Welcome(proof), Some(theirs))
                    if us.verify(Role::Callee, &[self.ours, theirs], &proof) =>
                {
                    Outcome::Welcomed
                }
                (Greeting::Crossed, Some(_)) => Outcome::Crossed,
                (Greeting::Refused(reason), Some(_)) => Outcome::Refused(reason),
                _ => Outcome::Refused("what listens there cannot prove the secret".into()),
            });
        }
        self.data.socket.check_open().map(|()| Outcome::Pending).map_err(Break::Io)
    }
}
