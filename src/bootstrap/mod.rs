//! Finds out who the peers are, and swaps cards or addresses with them.

mod address;
pub mod connection;
pub mod door;
pub mod exchange;
mod gate;
mod greeter;
pub mod job;
pub mod launcher;
pub mod network;
mod node;
mod packet;
mod pmi;
mod pmix;
mod refusal;
mod root;
mod tcp;

#[cfg(feature = "fuzzing")]
pub use {address::Address, pmi::Pmi, tcp::HostPort};

use crate::Deadline;
use crate::sys::poller::wait_readable;

/// A pause before trying again something that gives no signal when it would work.
fn pause(deadline: Deadline) -> bool {
    let is_in_time = !deadline.has_passed();
    if is_in_time {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    is_in_time
}
