//! The one TCP peer whose socket is polled directly, and taken out of the poller meanwhile.
//!
//! A socket in a poller makes each of its packets a few percent slower.

use super::{Net, State};

/// Receives in a row from one peer that make it worth the two system calls.
const STREAK: u32 = 32;

#[derive(Default)]
pub struct Favourite {
    peer: usize,
    streak: u32,
    /// Whether it has sent anything since the last tick of the clock.
    is_lively: bool,
}

impl Favourite {
    #[inline]
    pub fn peer(&self) -> Option<usize> {
        (self.streak == STREAK).then_some(self.peer)
    }
}

impl Net {
    /// Notes that a receive from just this peer has found something.
    #[inline]
    pub(super) fn favour(&mut self, peer: usize) {
        if self.favourite.peer != peer {
            self.drop_favourite();
            self.favourite.peer = peer;
        }
        self.favourite.is_lively = true;
        if self.favourite.streak < STREAK
            && let State::Connected(session) = &self.links[peer].state
            && session.stream.is_none()
        {
            self.favourite.streak += 1;
            self.favourite.peer().inspect(|_| self.shared.poller.remove(&session.line.socket));
        }
    }

    pub(super) fn drop_idle_favourite(&mut self) {
        if !std::mem::take(&mut self.favourite.is_lively) {
            self.drop_favourite();
        }
    }

    /// The poller reports at once whatever came meanwhile.
    pub(super) fn drop_favourite(&mut self) {
        if let Some(peer) = self.favourite.peer()
            && let State::Connected(session) = &mut self.links[peer].state
            && self.shared.poller.add_socket(&session.line.socket, super::tokens(peer)[1]).is_err()
        {
            // Nothing would tell of its messages any more.
            session.line.has_failed = true;
            self.revisit(peer);
        }
        self.favourite.streak = 0;
    }
}
