//! The transport between nodes: frames in a stream of bytes, over verbs or TCP.
//!
//! This file keeps the links and finds which have news; `frames` moves frames over them.
//!
//! | File | Job |
//! |---|---|
//! | `dial`, `reception`, `handshake`, `pipe` | connecting, and proving the secret |
//! | `calls` | which ranks call which, and when |
//! | `session` | one peer's carrier, fail-over and close |
//! | `favourite` | the socket that is polled directly |
//! | `header`, `inbound`, `outbound` | frames as bytes |

mod calls;
mod dial;
mod favourite;
mod frames;
mod handshake;
mod header;
mod inbound;
mod outbound;
mod pipe;
mod reception;
mod session;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

pub use dial::{Dial, NoAnswer};
use favourite::Favourite;
pub use handshake::{Connection, Credentials};
#[cfg(feature = "fuzzing")]
pub use inbound::Inbound;
pub use pipe::Pipe;
pub use reception::Reception;
use session::Session;

use super::Block;
use super::verbs::{Fabric, Trouble, Unusable};
use super::{Counters, Ending, Transport};
use crate::config::Transports;
use crate::sys::poller::Poller;
use crate::sys::{coarse_millis, warn};
use crate::{Config, Error, Peer, Result};

/// While only verbs carries data, one pass in this many makes the system call that looks at sockets.
const PASSES_PER_LOOK: u8 = 64;
/// Nothing announces that the peer's host has acknowledged a close.
const RETRY_PERIOD: Duration = Duration::from_millis(1);

enum State {
    /// The peer is local, or there is none.
    Vacant,
    Unconnected(Box<[SocketAddr]>),
    Dialing(Box<Dial>),
    Connected(Box<Session>),
    Ended(Ending),
}

struct Link {
    state: State,
    is_listed: bool,
    is_held_up: bool,
}

/// What all sessions use.
pub struct Shared {
    poller: Rc<Poller>,
    credentials: Credentials,
    fabric: Option<Fabric>,
    /// Loans that have been sent, for the heap to take back.
    spent: Vec<Block>,
    uses_sockets: bool,
    /// Whether a failed start, and a fail-over, have been reported.
    has_warned: [bool; 2],
}

impl Shared {
    /// A fault of the fabric hits many peers at once, so only the first of its kind is a warning.
    fn warn_of(&mut self, peer: Peer, Trouble { reason, is_fail_over }: &Trouble) {
        let what = if *is_fail_over { "failed; going on" } else { "does not work; going" };
        let message = format!("RDMA to {peer} {what} over TCP: {reason}");
        match std::mem::replace(&mut self.has_warned[usize::from(*is_fail_over)], true) {
            false => warn(message),
            true => log::info!("{message}"),
        }
    }
}

pub struct Net {
    links: Vec<Link>,
    shared: Shared,
    /// Where the other ranks of a job call us.
    reception: Option<Reception>,
    /// Whether the reception last could not take a caller.
    is_reception_failing: bool,
    /// Peers that may have something for the engine.
    listed: Vec<usize>,
    held_up: VecDeque<usize>,
    dialing: Vec<usize>,
    sessions: usize,
    favourite: Favourite,
    /// Space for the tokens or peers of one poll.
    reported: Vec<u64>,
    passes: u8,
    /// When the sockets were last looked at, in coarse milliseconds.
    looked_at: u64,
    is_closing: bool,
    /// Set while no rank can have finished yet, so that one who is absent has failed.
    pub is_starting: bool,
}

/// The poller's names for a peer's control and data connections.
fn tokens(peer: usize) -> [u64; 2] {
    [0, 1].map(|line| peer as u64 * 2 + line)
}

/// The transports that `config` allows and this host has, for a hello.
fn usable(config: &Config, poller: &Rc<Poller>) -> Result<(Transports, Option<Fabric>)> {
    let mut transports = config.transports;
    let fabric = match transports.verbs.then(|| Fabric::open(config, poller.clone())).transpose() {
        Ok(fabric) => fabric,
        Err(Unusable { reason, .. }) if !transports.tcp => {
            return Err(Error::Startup(format!(
                "NEARWIRE_TRANSPORTS rules out TCP, and verbs cannot be used: {reason}"
            )));
        }
        Err(Unusable { reason, has_devices }) => {
            static WARNING: std::sync::Once = std::sync::Once::new();
            if has_devices {
                WARNING.call_once(|| warn(format_args!("using TCP, not RDMA: {reason}")));
            }
            None
        }
    };
    transports.verbs = fabric.is_some();
    if !transports.verbs && !transports.tcp {
        let reason = "NEARWIRE_TRANSPORTS allows only shm here, but verbs or tcp is needed for a \
                      HOST:PORT address, or for a rank that is elsewhere or does not allow shm";
        return Err(Error::Startup(reason.into()));
    }
    Ok((transports, fabric))
}

impl Net {
    pub fn new(mut credentials: Credentials, config: &Config) -> Result<Self> {
        let poller = Rc::new(Poller::new()?);
        let fabric;
        (credentials.transports, fabric) = usable(config, &poller)?;
        let (spent, uses_sockets, has_warned) = Default::default();
        Ok(Self {
            links: Vec::new(),
            shared: Shared { poller, credentials, fabric, spent, uses_sockets, has_warned },
            reception: None,
            is_reception_failing: false,
            listed: Vec::new(),
            held_up: VecDeque::new(),
            dialing: Vec::new(),
            sessions: 0,
            favourite: Favourite::default(),
            reported: Vec::new(),
            passes: 0,
            looked_at: 0,
            is_closing: false,
            is_starting: false,
        })
    }

    pub fn credentials(&self) -> &Credentials {
        &self.shared.credentials
    }

    fn set(&mut self, peer: usize, state: State) -> State {
        if self.links.len() <= peer {
            self.links.resize_with(peer + 1, || Link {
                state: State::Vacant,
                is_listed: false,
                is_held_up: false,
            });
        }
        self.sessions += usize::from(matches!(state, State::Connected(_)));
        let old = std::mem::replace(&mut self.links[peer].state, state);
        self.sessions -= usize::from(matches!(old, State::Connected(_)));
        old
    }

    pub fn add_connection(
        &mut self,
        peer: usize,
        name: Peer,
        connection: Connection,
    ) -> Result<()> {
        let session = Session::new(peer, name, connection, &mut self.shared, tokens(peer))?;
        self.set(peer, State::Connected(session.into()));
        self.revisit(peer);
        Ok(())
    }

    /// Runs `act` on the peer's session, if it has one, and then what must follow any use of that.
    #[inline]
    fn with_session<T>(
        &mut self,
        peer: usize,
        act: impl FnOnce(&mut Session, &mut Shared) -> T,
    ) -> Option<T> {
        let link = &mut self.links[peer];
        let State::Connected(session) = &mut link.state else { return None };
        let result = act(session, &mut self.shared);
        let transport = session.transport();
        session.advance(&mut self.shared);
        let mut is_news = session.ending().is_some() || session.transport() != transport;
        match (link.is_held_up, session.is_held_up()) {
            (false, true) => {
                link.is_held_up = true;
                self.held_up.push_back(peer);
            }
            (true, false) if self.held_up.pop_back_if(|last| *last == peer).is_some() => {
                (link.is_held_up, is_news) = (false, true);
            }
            _ => {}
        }
        if is_news {
            self.revisit(peer);
        }
        Some(result)
    }

    /// Has the engine look at the peer in its next pass.
    #[inline]
    pub fn revisit(&mut self, peer: usize) {
        if !std::mem::replace(&mut self.links[peer].is_listed, true) {
            self.listed.push(peer);
        }
    }

    /// Whether a full pass is due, so that a wait must not poll just one peer.
    #[inline]
    pub fn needs_pass(&self) -> bool {
        !self.held_up.is_empty() || coarse_millis() != self.looked_at
    }

    fn look_at_sockets(&mut self) {
        let now = coarse_millis();
        if now != self.looked_at {
            self.drop_idle_favourite();
        }
        (self.looked_at, self.passes) = (now, 0);
        let mut tokens = std::mem::take(&mut self.reported);
        self.shared.poller.wait(Some(Duration::ZERO), |token| tokens.push(token));
        let mut has_callers = false;
        for token in tokens.drain(..) {
            let peer = (token / 2) as usize;
            match token {
                Poller::WAKE => has_callers = true,
                Fabric::COMPLETIONS => {}
                Fabric::EVENTS => self.shared.fabric.iter_mut().for_each(Fabric::read_events),
                _ => {
                    self.advance_dial(peer);
                    self.with_session(peer, |session, shared| {
                        (token % 2 == 0).then(|| session.hear(shared))
                    });
                    self.revisit(peer);
                }
            }
        }
        self.reported = tokens;
        if has_callers {
            self.answer_calls();
        }
        for peer in std::mem::take(&mut self.dialing) {
            if self.dial_due(peer).is_some_and(|time| time <= Instant::now()) {
                self.advance_dial(peer);
            }
            self.dialing
                .extend(matches!(self.links[peer].state, State::Dialing(_)).then_some(peer));
        }
    }

    /// Takes the completions. The engine hears of each peer that had any.
    #[inline]
    fn poll_fabric(&mut self) {
        let Some(fabric) = &mut self.shared.fabric else { return };
        let mut peers = std::mem::take(&mut self.reported);
        fabric.poll(|peer, fragment| {
            if let (State::Connected(session), Some(fragment)) =
                (&mut self.links[peer].state, fragment)
            {
                session.accept(fragment);
            }
            if peers.last() != Some(&(peer as u64)) {
                peers.push(peer as u64);
            }
        });
        for peer in peers.drain(..) {
            self.with_session(peer as usize, |_, _| ());
            self.revisit(peer as usize);
        }
        self.reported = peers;
    }

    /// Takes all news, and sends what was held up.
    #[inline]
    fn poll(&mut self) {
        self.passes += 1;
        // News that is already here comes before a system call for more.
        if self.shared.uses_sockets && self.listed.is_empty()
            || self.passes >= PASSES_PER_LOOK
            || coarse_millis() != self.looked_at
        {
            self.look_at_sockets();
        }
        // After the sockets, so that all that a peer sent before it went has been taken.
        self.poll_fabric();
        for _ in 0..self.held_up.len() {
            let Some(peer) = self.held_up.pop_front() else { break };
            self.links[peer].is_held_up = false;
            self.with_session(peer, |session, _| session.uncork());
            if !self.links[peer].is_held_up {
                self.revisit(peer);
            }
        }
    }

    /// Adds to `peers` those that may have news. Poll each, and [`Self::revisit`] any not emptied.
    #[inline]
    pub fn take_active(&mut self, peers: &mut Vec<usize>) {
        self.poll();
        self.favourite.peer().inspect(|&peer| self.revisit(peer));
        self.listed.iter().for_each(|&peer| self.links[peer].is_listed = false);
        peers.append(&mut self.listed);
    }

    /// What a sleep must also wait on, and for how long at most. `None` if there may be news now.
    pub fn prepare_to_sleep(&mut self) -> Option<(BorrowedFd<'_>, Option<Duration>)> {
        self.drop_favourite();
        self.looked_at = 0;
        self.poll();
        // After the look at the poller, which would use up an event that leaves the queue unarmed.
        self.shared.fabric.iter_mut().for_each(Fabric::arm);
        self.poll_fabric();
        self.looked_at = 0;
        let dials = self.dialing.iter().filter_map(|&peer| self.dial_due(peer));
        let dials = dials.map(|time| time.saturating_duration_since(Instant::now()));
        let retry = self.is_closing.then_some(RETRY_PERIOD);
        self.listed.is_empty().then(|| (self.shared.poller.as_fd(), dials.chain(retry).min()))
    }

    /// Takes the peer's close a step further. True once [`Self::disconnect`] can lose nothing more.
    pub fn close(&mut self, peer: usize) -> bool {
        let is_done = self.with_session(peer, Session::close).unwrap_or(true);
        self.is_closing = !is_done;
        is_done
    }

    /// Ends the link. False if that may have lost something that was sent.
    pub fn disconnect(&mut self, peer: usize) -> bool {
        self.drop_favourite();
        self.is_closing = false;
        let State::Connected(mut session) = self.set(peer, State::Ended(Ending::Closed)) else {
            return true;
        };
        let is_delivered = session.is_delivered(&mut self.shared);
        session.end(&mut self.shared);
        self.poll_fabric();
        is_delivered
    }

    /// Loans that have been sent, or never will be.
    #[inline]
    pub fn take_spent(&mut self) -> Option<Block> {
        self.shared.spent.pop()
    }

    /// Before the first use, the one that will be tried first.
    pub fn transport(&self, peer: usize) -> Transport {
        match &self.links[peer].state {
            State::Connected(session) => session.transport(),
            _ if self.shared.fabric.is_some() => Transport::Verbs,
            _ => Transport::Tcp,
        }
    }

    pub fn counters(&mut self, peer: usize) -> Counters {
        let State::Connected(session) = &mut self.links[peer].state else {
            return Counters::default();
        };
        session.counters(&mut self.shared)
    }
}
