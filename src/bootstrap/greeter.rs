//! Takes connections and their first card, so that no stranger can hold up anyone else.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;

use super::address::is_same_user;
use super::packet::{self, Packet, Received};
use super::refusal::Refusal;
use crate::sys::{During, socket, warn};
use crate::transport::shm::Card;
use crate::{Deadline, Error, Result};

/// With more connections than this that have said nothing, the oldest is dropped.
const MOST_SILENT: usize = 128;

pub struct Greeter {
    listener: OwnedFd,
    silent: VecDeque<OwnedFd>,
    has_warned: bool,
}

/// Someone who has shown a card, and waits for an answer.
pub struct Guest {
    pub socket: OwnedFd,
    pub card: Card,
}

impl Greeter {
    pub fn new(listener: OwnedFd) -> Self {
        Self { listener, silent: VecDeque::new(), has_warned: false }
    }

    /// The sockets on which [`Self::next`] may find something.
    pub fn sockets(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        std::iter::once(&self.listener).chain(&self.silent).map(AsFd::as_fd)
    }

    /// Never waits. `watch` is told of each socket that joins [`Self::sockets`].
    pub fn next(&mut self, mut watch: impl FnMut(&OwnedFd) -> Result<()>) -> Result<Option<Guest>> {
        for _ in 0..self.silent.len() {
            if let Some(socket) = self.silent.pop_front()
                && let Some(guest) = self.greet(socket, |_| Ok(()))?
            {
                return Ok(Some(guest));
            }
        }
        loop {
            let socket = match rustix::net::accept_with(&self.listener, socket::FLAGS) {
                Err(Errno::AGAIN) => return Ok(None),
                socket => socket.during("accept a connection")?,
            };
            if !is_same_user(&socket) {
                // Only once, or a stranger could fill the log.
                if !std::mem::replace(&mut self.has_warned, true) {
                    warn("refused a local connection from another user; only this one can connect");
                }
            } else if let Some(guest) = self.greet(socket, &mut watch)? {
                return Ok(Some(guest));
            }
        }
    }

    fn greet(
        &mut self,
        socket: OwnedFd,
        watch: impl FnOnce(&OwnedFd) -> Result<()>,
    ) -> Result<Option<Guest>> {
        match packet::try_receive(&socket).inspect_err(|error| refuse(&socket, error))? {
            Received::Packet(Packet::Cards(mut cards)) => {
                return Ok(cards.pop().map(|card| Guest { socket, card }));
            }
            Received::Pending => {
                watch(&socket)?;
                self.silent.push_back(socket);
                self.silent.drain(..self.silent.len().saturating_sub(MOST_SILENT));
            }
            Received::Packet(_) | Received::Nobody => {}
        }
        Ok(None)
    }
}

/// Tells the other end why the handshake fails.
pub fn refuse(socket: &OwnedFd, error: &Error) {
    let packet = Packet::Refused(Refusal::new(error, "the other end"));
    let _ = packet::send(socket, packet, Deadline::Now);
}
