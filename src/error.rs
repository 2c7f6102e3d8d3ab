//! What can go wrong, and what to do about it.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use crate::{Status, Tag};

/// The result of a nearwire call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The other end of a channel, as errors name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Peer {
    /// A rank of the job, as the [`World`](crate::World) numbers it.
    Rank(usize),
    /// The other end of a [`connect`](crate::connect) or an [`accept`](crate::Listener::accept).
    #[non_exhaustive]
    Connection {
        /// As in [`Channel::peer`](crate::Channel::peer) and [`Status::source`].
        number: usize,
        /// Its process id, in its own namespace.
        pid: u32,
    },
    /// As `Connection`, over the network.
    #[non_exhaustive]
    Remote {
        /// As in [`Channel::peer`](crate::Channel::peer) and [`Status::source`].
        number: usize,
        /// Where its connection comes from.
        host: IpAddr,
    },
    /// Whichever peer sends first.
    Any,
}

impl Peer {
    /// Its rank in the world, or its connection's number. `None` for [`Self::Any`].
    pub fn number(self) -> Option<usize> {
        match self {
            Self::Rank(number) | Self::Connection { number, .. } | Self::Remote { number, .. } => {
                Some(number)
            }
            Self::Any => None,
        }
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rank(rank) => write!(f, "rank {rank}"),
            Self::Connection { number, pid } => write!(f, "connection {number} (pid {pid})"),
            Self::Remote { number, host } => write!(f, "connection {number} (at {host})"),
            Self::Any => f.write_str("any peer"),
        }
    }
}

/// Why a call failed. Unless a variant says otherwise, the endpoint remains usable.
///
/// | Calls | Can give |
/// |---|---|
/// | All | `InvalidArgument`, `Forked`, `ClosedHere`, `Limit`, `System` |
/// | Those that need a peer | `Closed`, `PeerLost`, `Unreachable`, `Protocol`, `Deadlock` |
/// | Receives | `TooLong`, `WrongType`, `UnmatchedLimit` |
/// | With a deadline; `try_send`; a cancel | `Timeout`; `Full`; `Cancelled` |
/// | `sendrecv`; `close` | `OnlyReceived`; `Undelivered` |
/// | Collectives | `Mismatch`, `Abandoned` |
/// | `init`, `listen`, `connect`, `accept` | `Setting`, `Address`, `Startup`, `MissingRanks`, `Version` |
///
/// ```
/// # let world = nearwire::init()?;
/// # let channel = world.channel(0)?;
/// channel.send(1, &[7u8; 100])?;
/// let mut buffer = vec![0u8; 10];
/// if let Err(nearwire::Error::TooLong { len, .. }) = channel.recv_into(1, &mut buffer) {
///     buffer.resize(len, 0);
///     channel.recv_into(1, &mut buffer)?;
/// }
/// assert_eq!(buffer, [7; 100]);
/// # Ok::<(), nearwire::Error>(())
/// ```
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text explains its fields")]
pub enum Error {
    /// The peer is gone, and every send that it completed can still be, or has been, received.
    /// `clean` is false if it was killed, panicked, or exited without closing its endpoint.
    #[error("{peer} {}", if *clean {
        "has closed its end, and will send and receive nothing more"
    } else {
        "ended without closing its end: it crashed, was killed or exited early; see its output"
    })]
    Closed { peer: Peer, clean: bool },

    /// The peer is gone, and messages that were on their way may be too. A local peer gives this only
    /// in the middle of a message; a remote one whenever it ends without closing.
    #[error(
        "{peer} was lost, with any messages on their way: it crashed or was killed, or its host or \
         the network stopped answering; see its output"
    )]
    PeerLost { peer: Peer },

    /// No transport leads to the peer, or the only one allowed has failed.
    #[error("cannot reach {peer}: {reason}")]
    #[non_exhaustive]
    Unreachable { peer: Peer, reason: String },

    /// The deadline passed. If `withdrawn`, the call has changed nothing, and can be repeated: a wait
    /// for several requests leaves them under way. If not, it was a `sendrecv` whose send is complete.
    #[error("timed out waiting for {peer}; {}", if *withdrawn {
        "the call has changed nothing, and can be repeated"
    } else {
        "the outgoing message was sent, so repeat only the receive"
    })]
    Timeout { peer: Peer, withdrawn: bool },

    /// A `try_send` found no room, and sent nothing.
    #[error("no room to send to {peer} until it receives; nothing was sent, so try again")]
    Full { peer: Peer },

    /// The request was cancelled before it met its match.
    #[error("the request was cancelled before it was matched")]
    Cancelled,

    /// The message has `len` bytes and the buffer `capacity`. The message stays receivable.
    #[error(
        "the message from {peer} with tag {tag} has {len} bytes, but the buffer holds {capacity}; \
         receive it again with a larger buffer"
    )]
    TooLong { peer: Peer, tag: Tag, len: usize, capacity: usize },

    /// The message is not a whole number of elements. It stays receivable.
    #[error(
        "the message from {peer} with tag {tag} has {len} bytes, which is not a whole number of \
         {element_size}-byte elements; receive it again with the type that was sent"
    )]
    WrongType { peer: Peer, tag: Tag, len: usize, element_size: usize },

    /// Messages that no receive has asked for fill `limit` bytes, and hold up the ones behind.
    #[error(
        "cannot take more from {peer}: messages that no receive has matched fill the limit of \
         {limit} bytes; receive those first, or raise NEARWIRE_UNMATCHED_LIMIT"
    )]
    #[non_exhaustive]
    UnmatchedLimit { peer: Peer, limit: usize },

    /// The ranks did not make the same collective call. The peer sent `len` bytes where this rank takes
    /// `expected`; if those are equal, the call or its root differed.
    #[error(
        "{peer} did not make the same collective call{}; see that all ranks make the same calls, in \
         the same order, with the same root and lengths",
        if len == expected { String::new() } else { format!(": it sent {len} B where this rank takes {expected} B") }
    )]
    #[non_exhaustive]
    Mismatch { peer: Peer, len: usize, expected: usize },

    /// A collective failed at this peer, with an error of its own.
    #[error("{peer} failed in a collective of this group; see its error")]
    Abandoned { peer: Peer },

    /// Only the waiting thread itself could end this wait.
    #[error("this wait would never end: no other peer is there to match it")]
    Deadlock,

    /// The receive of a `sendrecv` took place, and its send failed.
    #[error("received from peer {}, but the send failed: {}", received.source, match &**send {
        Error::Timeout { peer, .. } => format!("timed out waiting for {peer}; repeat only the send"),
        other => other.to_string(),
    })]
    OnlyReceived { received: Status, send: Box<Error> },

    /// A close gave up on a send that was still under way. This end is closed all the same.
    #[error(
        "{peer} did not take all that was sent within NEARWIRE_CLOSE_TIMEOUT; look for a send that \
         no receive matches"
    )]
    #[non_exhaustive]
    Undelivered { peer: Peer },

    /// This end has been closed.
    #[error("this end has been closed, and takes no more calls")]
    ClosedHere,

    /// The handle belongs to the process that this one was forked from.
    #[error("a forked child cannot use its parent's handles; connect again in the child")]
    Forked,

    /// An argument is out of range.
    #[error("{0}")]
    InvalidArgument(String),

    /// The setting `name` is unknown, or `value` is not one that it takes.
    #[error("{name}={value:?} is not valid: {reason}")]
    #[non_exhaustive]
    Setting { name: String, value: String, reason: String },

    /// An address is malformed, taken, or has nobody listening.
    #[error("cannot use the address {address:?}: {reason}")]
    #[non_exhaustive]
    Address { address: String, reason: String },

    /// The launcher or a peer did not play its part in start-up.
    #[error("cannot start: {0}")]
    Startup(String),

    /// Start-up ended without these ranks.
    #[error(
        "cannot start: {} did not join; see whether they started and called init, or raise \
         NEARWIRE_START_TIMEOUT",
        RankList(ranks)
    )]
    MissingRanks { ranks: Vec<usize> },

    /// The two ends speak different versions of the wire protocol: `ours` here, and `theirs`.
    #[error(
        "this end speaks wire version {ours} and the other {theirs}; build both with the same \
         release of nearwire"
    )]
    #[non_exhaustive]
    Version { ours: u32, theirs: u32 },

    /// The peer sent something impossible, and has been cut off.
    #[error("{peer} broke the protocol ({reason}); look for stray writes to memory in it")]
    #[non_exhaustive]
    Protocol { peer: Peer, reason: &'static str },

    /// A limit of the system or of nearwire, which is at `value`, stands in the way of the `action`.
    /// Later steps may need more than `needed`.
    #[error("cannot {action}: the limit on {limit} is {value}, and at least {needed} is needed")]
    #[non_exhaustive]
    Limit { action: &'static str, limit: &'static str, value: u64, needed: u64 },

    /// A system call failed.
    #[error("cannot {action}: {error}")]
    #[non_exhaustive]
    System { action: &'static str, error: Arc<std::io::Error> },
}

impl Error {
    /// Whether a peer that ended with this did so by design.
    pub(crate) fn is_orderly_end(&self) -> bool {
        matches!(self, Self::Closed { clean: true, .. } | Self::ClosedHere)
    }

    /// The failure of a `try_send`, from that of a send with no time to wait.
    pub(crate) fn into_full(self) -> Self {
        if let Self::Timeout { peer, .. } = self { Self::Full { peer } } else { self }
    }

    /// The failure of a `sendrecv`'s receive, given that its send is complete.
    pub(crate) fn after_sending(self) -> Self {
        match self {
            Self::Timeout { peer, .. } => Self::Timeout { peer, withdrawn: false },
            other => other,
        }
    }
}

/// `main` and `unwrap` print this form, so it is the one that explains.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub(crate) struct RankList<'a>(pub &'a [usize]);

impl fmt::Display for RankList<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let run = |run: &[usize]| match run {
            [first, _, .., last] => format!("{first}-{last}"),
            _ => run.iter().map(usize::to_string).collect::<Vec<_>>().join(", "),
        };
        let runs: Vec<_> = self.0.chunk_by(|a, b| a + 1 == *b).map(run).collect();
        write!(f, "rank{} {}", if self.0.len() == 1 { "" } else { "s" }, runs.join(", "))
    }
}

/// An error, with the buffer or loan that the failed call had taken.
///
/// `?` turns it into an [`Error`]. On the way to another type of error, use `.map_err(Error::from)?`.
pub struct Failed<B> {
    /// What went wrong.
    pub error: Error,
    /// The caller's again: nothing will touch it. A loan is empty if it had gone to a peer that then failed.
    pub buffer: B,
}

impl<B> From<Failed<B>> for Error {
    fn from(failed: Failed<B>) -> Self {
        failed.error
    }
}

impl<B> fmt::Display for Failed<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<B> fmt::Debug for Failed<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<B> std::error::Error for Failed<B> {}
