//! The callee's side of the handshake. It never waits, so no stranger can hold up anyone else.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::handshake::{Connection, Credentials, Greeting, Hello, Role};
use super::pipe::{Break, Pipe};
use crate::Result;
use crate::sys::poller::{Alarm, Poller};
use crate::sys::socket::Socket;
use crate::sys::{During, warn};

/// With this many connections in a handshake, the next waits until one is done or has grown old.
const MOST_UNPROVEN: usize = 512;
/// A caller that is dropped for being this slow calls again.
const OLD: Duration = Duration::from_secs(1);
const RETRY_PERIOD: Duration = Duration::from_millis(20);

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
    since: Instant,
}

pub struct Reception {
    listeners: Vec<Socket>,
    callers: VecDeque<Caller>,
    /// Wakes the poller when callers were left waiting.
    alarm: Alarm,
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
        let alarm = Alarm::new(poller)?;
        Ok(Self { listeners, callers: VecDeque::new(), alarm, has_warned: false })
    }

    pub fn addresses(&self) -> Result<Vec<SocketAddr>> {
        self.listeners.iter().map(|socket| socket.address().during("name a socket")).collect()
    }

    /// Those who have proved themselves since the last call. An error loses no caller.
    pub fn visitors(&mut self, us: &Credentials, poller: &Poller) -> (Vec<Visitor>, Result<()>) {
        for caller in std::mem::take(&mut self.callers) {
            self.attend(caller, us);
        }
        let mut visitors = self.pair_up(us);
        let accepted =
            (0..self.listeners.len()).try_for_each(|index| self.accept_all(index, us, poller));
        if accepted.is_err() {
            // Strangers may be what has used up the descriptors.
            self.callers.retain(|caller| caller.since.elapsed() < OLD);
        }
        if accepted.is_err() || self.callers.len() >= MOST_UNPROVEN {
            self.alarm.set(RETRY_PERIOD);
        }
        visitors.extend(self.pair_up(us));
        (visitors, accepted)
    }

    fn accept_all(&mut self, listener: usize, us: &Credentials, poller: &Poller) -> Result<()> {
        while self.callers.len() < MOST_UNPROVEN
            || self.callers.pop_front_if(|oldest| oldest.since.elapsed() >= OLD).is_some()
        {
            let Some(socket) = self.listeners[listener].accept().during("accept a connection")?
            else {
                break;
            };
            poller.add_socket(&socket, Poller::WAKE)?;
            self.attend(
                Caller { pipe: Pipe::new(socket), stage: Stage::Silent, since: Instant::now() },
                us,
            );
        }
        Ok(())
    }

    /// Answers what the caller has said, and keeps it unless it is done for.
    fn attend(&mut self, Caller { mut pipe, mut stage, since }: Caller, us: &Credentials) {
        loop {
            stage = match (pipe.receive(), stage) {
                (Ok(None), _) => return self.callers.push_back(Caller { pipe, stage, since }),
                (Ok(Some(Greeting::Data { nonce })), Stage::Silent) => Stage::Data(nonce),
                (Ok(Some(Greeting::Hello(theirs))), Stage::Silent) => {
                    let Ok(ours) = us.hello(pipe.socket.address().ok()) else { return };
                    // Whoever listens where the caller looked may have passed the call on to us.
                    if ours.job == theirs.job && ours.callee != theirs.callee {
                        return;
                    }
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
        let (mut visitors, mut index) = (Vec::new(), 0);
        while let Some(caller) = self.callers.get(index) {
            let Stage::Proven(hellos @ [peer, _]) = caller.stage else {
                index += 1;
                continue;
            };
            let is_its_data =
                |other: &Caller| matches!(other.stage, Stage::Data(nonce) if nonce == peer.nonce);
            let Some(other) = self.callers.iter().position(is_its_data) else {
                index += 1;
                continue;
            };
            let mut take = |at| self.callers.remove(at).expect("it was just found").pipe;
            let data = take(other).socket;
            index -= usize::from(other < index);
            let control = take(index);
            // It fails only if the caller has gone, which the first read will show.
            let _ = control.socket.expect_answers_within(us.peer_timeout);
            let connection = Connection { control, data, peer, is_caller: false };
            visitors.push(Visitor { connection, proof: us.prove(Role::Callee, &hellos) });
        }
        visitors
    }
}
