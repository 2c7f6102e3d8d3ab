//! The callee's side of the handshake. It never waits, so no stranger can hold up anyone else.

use std::collections::VecDeque;
use std::net::SocketAddr;

use super::handshake::{Connection, Credentials, Greeting, Hello, Role};
use super::pipe::{Break, Pipe};
use crate::Result;
use crate::sys::poller::Poller;
use crate::sys::socket::Socket;
use crate::sys::{During, warn};

/// With more connections than this that have proved nothing, the oldest is dropped. It calls again.
const MOST_UNPROVEN: usize = 512;

#[derive(Clone, Copy)]
enum Stage {
    Silent,
    /// Theirs and ours.
    Greeted([Hello; 2]),
    Proven([Hello; 2]),
    /// The data connection of the caller with this nonce.
    Data([u8; 16]),
}

struct Caller {
    pipe: Pipe,
    stage: Stage,
}

pub struct Reception {
    listeners: Vec<Socket>,
    callers: VecDeque<Caller>,
    has_warned: bool,
}

/// A caller that has proved the secret, and waits for an answer.
pub struct Visitor {
    connection: Connection,
    proof: [u8; 32],
}

impl Visitor {
    pub fn rank(&self) -> usize {
        self.connection.peer.rank as usize
    }

    pub fn welcome(mut self) -> Connection {
        self.connection.control.send(&Greeting::Welcome(self.proof));
        self.connection
    }

    pub(super) fn cross(mut self) {
        self.connection.control.send(&Greeting::Crossed);
    }

    pub fn refuse(mut self, reason: String) {
        self.connection.control.send(&Greeting::Refused(reason));
    }
}

impl Reception {
    /// News of the listeners and their callers reaches `poller` as [`Poller::WAKE`].
    pub fn new(listeners: Vec<Socket>, poller: &Poller) -> Result<Self> {
        listeners.iter().try_for_each(|listener| poller.add(listener, Poller::WAKE))?;
        listeners.iter().for_each(Socket::keep_from_children);
        Ok(Self { listeners, callers: VecDeque::new(), has_warned: false })
    }

    pub fn addresses(&self) -> Result<Vec<SocketAddr>> {
        self.listeners.iter().map(|socket| socket.address().during("name a socket")).collect()
    }

    /// Those who have proved themselves since the last call. After an error, call again later.
    pub fn visitors(&mut self, us: &Credentials, poller: &Poller) -> (Vec<Visitor>, Result<()>) {
        for caller in std::mem::take(&mut self.callers) {
            self.attend(caller, us);
        }
        let mut visitors = self.pair_up(us);
        for index in 0..self.listeners.len() {
            loop {
                match self.accept(index, us, poller) {
                    Ok(true) => {}
                    Ok(false) => break,
                    Err(error) => {
                        // Strangers may be what has used up the descriptors.
                        self.callers.retain(|caller| !matches!(caller.stage, Stage::Silent));
                        return (visitors, Err(error));
                    }
                }
            }
        }
        visitors.extend(self.pair_up(us));
        (visitors, Ok(()))
    }

    fn accept(&mut self, listener: usize, us: &Credentials, poller: &Poller) -> Result<bool> {
        let Some(socket) = self.listeners[listener].accept().during("accept a connection")? else {
            return Ok(false);
        };
        poller.add_socket(&socket, Poller::WAKE)?;
        self.attend(Caller { pipe: Pipe::new(socket), stage: Stage::Silent }, us);
        if self.callers.len() > MOST_UNPROVEN {
            let silent =
                self.callers.iter().position(|caller| matches!(caller.stage, Stage::Silent));
            self.callers.remove(silent.unwrap_or(0));
        }
        Ok(true)
    }

    /// Answers what the caller has said, and keeps it unless it is done for.
    fn attend(&mut self, Caller { mut pipe, mut stage }: Caller, us: &Credentials) {
        loop {
            stage = match (pipe.receive(), stage) {
                (Ok(None), _) => return self.callers.push_back(Caller { pipe, stage }),
                (Ok(Some(Greeting::Data { nonce })), Stage::Silent) => Stage::Data(nonce),
                (Ok(Some(Greeting::Hello(theirs))), Stage::Silent) => {
                    let Ok(ours) = us.hello() else { return };
                    pipe.send(&Greeting::Hello(ours));
                    Stage::Greeted([theirs, ours])
                }
                (Ok(Some(Greeting::Proof(proof))), Stage::Greeted(hellos)) => {
                    if !us.verify(Role::Caller, &hellos, &proof) {
                        let reason = "the two ends have different secrets; see NEARWIRE_TOKEN";
                        return self.turn_away(pipe, reason.into());
                    }
                    Stage::Proven(hellos)
                }
                (Err(Break::Version(error)), _) => return self.turn_away(pipe, error.to_string()),
                _ => return,
            };
        }
    }

    /// Says why only once, or a stranger could fill the log.
    fn turn_away(&mut self, mut pipe: Pipe, reason: String) {
        if let Some(address) = pipe.socket.peer_address()
            && !std::mem::replace(&mut self.has_warned, true)
        {
            warn(format_args!("refused a connection from {}: {reason}", address.ip()));
        }
        pipe.send(&Greeting::Refused(reason));
    }

    fn pair_up(&mut self, us: &Credentials) -> Vec<Visitor> {
        let mut visitors = Vec::new();
        for _ in 0..self.callers.len() {
            let Some(Caller { pipe: control, stage }) = self.callers.pop_front() else { break };
            if let Stage::Proven(hellos @ [peer, _]) = stage
                && let is_its_data = (|other: &Caller| matches!(other.stage, Stage::Data(nonce) if nonce == peer.nonce))
                && let Some(data) =
                    self.callers.iter().position(is_its_data).and_then(|at| self.callers.remove(at))
            {
                let connection =
                    Connection { control, data: data.pipe.socket, peer, is_caller: false };
                // It fails only if the caller has gone, which the first read will show.
                let _ = connection.control.socket.expect_answers_within(us.peer_timeout);
                visitors.push(Visitor { connection, proof: us.prove(Role::Callee, &hellos) });
            } else {
                self.callers.push_back(Caller { pipe: control, stage });
            }
        }
        visitors
    }
}
