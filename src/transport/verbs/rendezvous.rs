//! RDMA writes, straight from a send's buffer to its receive's.
//!
//! The receiver opens a window on its buffer, and the sender writes to it and then says so. Writes
//! rather than reads, because a sender can then withdraw its message until that last word, and
//! because no peer ever gets to read our memory.
//!
//! A key is valid in one round only. An end that must take its buffer back while the adapter may be
//! using it starts a new round, and the message goes by the stream instead.

use std::ops::Range;
use std::rc::Rc;

use super::setup::Round;
use super::{Fabric, Stream};
use crate::sys::region::Region;
use crate::sys::verbs::{Registration, Work, ffi};
use crate::transport::Place;
use crate::transport::pins::{Pins, SMALLEST_PINNED};

/// Below this, copying through registered slots is cheaper than registering for one transfer.
const SMALLEST_REGISTERED: usize = 256 << 10;

/// Memory that the adapter may be using. End it with [`Stream::take_back`], or once the transfer is.
pub struct Window {
    registration: Rc<Registration>,
    round: Round,
}

pub struct Write {
    source: Window,
    /// What is still to be posted.
    rest: Range<usize>,
    target: Place,
    last_request: u64,
}

impl From<Write> for Window {
    fn from(write: Write) -> Self {
        write.source
    }
}

#[derive(PartialEq)]
pub enum Progress {
    Pending,
    Complete,
    /// Its queue pair has gone. Some of it may have been written.
    Failed,
}

impl Stream {
    /// A block of the heap is registered once, and anything else for this transfer alone.
    fn register(
        &mut self,
        fabric: &mut Fabric,
        pins: &mut Pins,
        range: Range<usize>,
        access: u32,
    ) -> Option<Window> {
        let domain =
            fabric.adapter(self.pair.filter(|_| range.len() >= SMALLEST_PINNED)?).queues.domain();
        let window = |registration| Window { registration, round: self.round };
        let block = pins.find(&range);
        let fits = |(flags, known): &&(u32, Rc<Registration>)| {
            *flags == access && Rc::ptr_eq(&known.domain, domain)
        };
        if let Some((_, known)) =
            block.as_ref().and_then(|block| block.registrations.iter().find(fits))
        {
            return Some(window(known.clone()));
        }
        let mut register = |range| {
            let registration = domain.register(range, access).ok()?;
            self.counters.registrations += 1;
            Some(Rc::new(registration))
        };
        let is_in_heap = block.is_some();
        if let Some(block) = block
            && let Some(registration) = register(block.range.clone())
        {
            block.registrations.push((access, registration.clone()));
            return Some(window(registration));
        }
        if range.len() < SMALLEST_REGISTERED || !(is_in_heap || domain.device.verbs.is_fork_safe) {
            return None;
        }
        let registration = register(range.clone()).or_else(|| {
            pins.unpin_all();
            register(range)
        });
        registration.map(window)
    }

    /// Lets the peer write the first `len` bytes of `region`, if that is worth it and allowed.
    pub fn expose(
        &mut self,
        fabric: &mut Fabric,
        pins: &mut Pins,
        region: &Region,
        len: usize,
    ) -> Option<(Window, Place)> {
        let (start, access) =
            (region.address(), ffi::IBV_ACCESS_LOCAL_WRITE | ffi::IBV_ACCESS_REMOTE_WRITE);
        let window = self.register(fabric, pins, start..start + len, access)?;
        let key = u64::from(window.round) << 32 | u64::from(window.registration.remote_key);
        Some((window, Place { address: start as u64, key }))
    }

    pub fn start_write(
        &mut self,
        fabric: &mut Fabric,
        pins: &mut Pins,
        region: &Region,
        target: Place,
    ) -> Option<Write> {
        let rest = region.address()..region.address() + region.len();
        let is_current = target.key >> 32 == u64::from(self.round);
        let source = is_current.then(|| self.register(fabric, pins, rest.clone(), 0))??;
        Some(Write { source, rest, target, last_request: 0 })
    }

    pub fn advance_write(&mut self, fabric: &mut Fabric, write: &mut Write) -> Progress {
        if write.source.round != self.round {
            return Progress::Failed;
        }
        let (Some(id), Some([ours, theirs])) = (self.open_pair(), self.paths()) else {
            return Progress::Pending;
        };
        let (adapter, largest) =
            (fabric.adapter(id), ours.largest_message.min(theirs.largest_message));
        while !write.rest.is_empty() && adapter.can_post(id.number, 0) {
            let len = write.rest.len().min(largest.clamp(1, 1 << 30) as usize);
            let work = Work::Write {
                source: &write.source.registration,
                range: write.rest.start..write.rest.start + len,
                address: write.target.address,
                key: write.target.key as u32,
            };
            adapter.post(id.number, work);
            write.rest.start += len;
            write.target.address = write.target.address.wrapping_add(len as u64);
            write.last_request = adapter.pair(id.number).posted();
            self.counters.rdma_written += len as u64;
        }
        let is_complete =
            write.rest.is_empty() && adapter.pair(id.number).completed >= write.last_request;
        if is_complete { Progress::Complete } else { Progress::Pending }
    }

    /// After this and the fabric's next poll, the adapter does not touch the window's memory.
    pub fn take_back(&mut self, fabric: &mut Fabric, window: &Window) {
        if window.round == self.round && self.pair.is_some() {
            self.enter(fabric, self.round + 1);
        }
    }
}
