//! Finds out who the peers are, and swaps cards with them.

mod address;
pub mod connection;
mod greeter;
pub mod job;
mod node;
mod packet;
mod pmi;

use std::os::fd::BorrowedFd;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use crate::sys::During;
use crate::{Deadline, Result};

/// Waits until one of the sockets has something to read. False at the deadline.
fn wait_readable<'a>(
    sockets: impl IntoIterator<Item = BorrowedFd<'a>>,
    deadline: Deadline,
) -> Result<bool> {
    let watch = |socket| PollFd::from_borrowed_fd(socket, PollFlags::IN);
    let mut sockets: Vec<_> = sockets.into_iter().map(watch).collect();
    loop {
        let timeout = deadline.remaining().and_then(|time| time.try_into().ok());
        match poll(&mut sockets, timeout.as_ref()) {
            Err(Errno::INTR) => {}
            ready => return ready.map(|count| count > 0).during("wait for a socket"),
        }
    }
}

/// A pause before trying again something that gives no signal when it would work.
fn pause(deadline: Deadline) -> bool {
    let is_in_time = !deadline.has_passed();
    if is_in_time {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    is_in_time
}
