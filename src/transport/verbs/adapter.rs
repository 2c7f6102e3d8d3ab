//! A device's queues and registered slots, shared by all its queue pairs.
//!
//! Its registered memory is fixed, about 3 MiB, however many peers there are. A message that finds
//! no receive slot is retried by the adapter until the peer polls again.
//!
//! A request's slot and queue entry come free only when it, or a later one, is signalled. The last
//! quarter of each is a reserve, so that idle and stalled peers cannot hold up the rest: once it is
//! reached, every request is signalled, pairs that hold unsignalled ones are probed, and a pair gets
//! one more only if it holds none.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use rustix::process::{Resource, getrlimit};

use super::Fabric;
use crate::sys::poller::Poller;
use crate::sys::verbs::{Completion, Device, Domain, Failure, QueuePair, Queues, Work, ffi};
use crate::transport::{Counters, EAGER_LIMIT};

/// The largest eager message, and its headers.
pub const SLOT_LEN: usize = EAGER_LIMIT + 64;
const RECEIVE_SLOTS: usize = 256;
const SEND_SLOTS: usize = 128;
/// A peer that has stopped polling must not tie up all the slots.
const SLOTS_PER_PAIR: usize = 40;
const DEPTH: usize = 128;
/// Requests of all pairs together. A failure completes each, signalled or not.
const REQUESTS: usize = 4096 - RECEIVE_SLOTS;
const SIGNAL_PERIOD: usize = 16;
/// With its own header, this fills four of an adapter's 64-byte blocks.
const INLINE: usize = 220;
const RECEIVE: u64 = 1 << 63;

pub struct Pair {
    pub queue_pair: QueuePair,
    peer: usize,
    inline: usize,
    /// Requests not known to be complete, each with its slot if it has one.
    in_flight: VecDeque<Option<usize>>,
    slots: usize,
    /// Requests are numbered from one.
    pub completed: u64,
    pub unsignalled: usize,
    pub failure: Option<String>,
    /// Its requests.
    pub counters: Counters,
}

impl Pair {
    pub fn posted(&self) -> u64 {
        self.completed + self.in_flight.len() as u64
    }
}

pub struct Adapter {
    pairs: FxHashMap<u32, Pair>,
    /// Pairs to destroy once their last completions have been taken.
    retired: Vec<u32>,
    pub queues: Rc<Queues>,
    free_slots: Vec<usize>,
    free_requests: usize,
    requests: usize,
    depth: usize,
    inline: usize,
    /// Whether a request may have gone unsignalled since the last reclaim.
    has_unsignalled: bool,
    /// Set if the shared queues fail, which ends every pair.
    failure: Option<String>,
}

impl Adapter {
    pub fn new(device: &Rc<Device>, poller: &Poller) -> Result<Self, String> {
        let adapter = Self::make(device).map_err(explain)?;
        let sources = [adapter.queues.events(), device.events().map_err(explain)?];
        for (source, token) in sources.into_iter().zip([Fabric::COMPLETIONS, Fabric::EVENTS]) {
            poller.add(source, token).map_err(|error| error.to_string())?;
        }
        Ok(adapter)
    }

    fn make(device: &Rc<Device>) -> Result<Self, Failure> {
        let limits = device.attributes()?;
        let within = |wanted: usize, limit: i32| wanted.min(limit.max(1) as usize);
        let receives = within(RECEIVE_SLOTS, limits.max_srq_wr.min(limits.max_cqe / 2));
        let requests = within(REQUESTS, limits.max_cqe - receives as i32);
        let (domain, slots) = (Domain::new(device.clone())?, receives + SEND_SLOTS);
        let queues = Queues::new(&domain, requests + receives, receives, slots, SLOT_LEN)?;
        (0..receives).try_for_each(|slot| queues.post_receive(RECEIVE | slot as u64, slot))?;
        Ok(Self {
            pairs: FxHashMap::default(),
            retired: Vec::new(),
            queues,
            free_slots: (receives..slots).collect(),
            free_requests: requests,
            requests,
            depth: within(DEPTH, limits.max_qp_wr),
            inline: INLINE,
            has_unsignalled: false,
            failure: None,
        })
    }

    /// Returns the new pair's number.
    pub fn add_pair(&mut self, peer: usize) -> Result<u32, String> {
        self.failure.clone().map_or(Ok(()), Err)?;
        // No query gives the inline size, so it is found by asking for less until that works.
        let mut inline = self.inline;
        let queue_pair = loop {
            match QueuePair::new(&self.queues, self.depth, inline) {
                Err(_) if inline > 0 => inline = if inline > 32 { inline / 2 } else { 0 },
                made => break made.map_err(explain)?,
            }
        };
        self.inline = inline;
        let number = queue_pair.number;
        let (in_flight, slots, completed, unsignalled, failure, counters) = Default::default();
        let pair = Pair {
            queue_pair,
            peer,
            inline,
            in_flight,
            slots,
            completed,
            unsignalled,
            failure,
            counters,
        };
        self.pairs.insert(number, pair);
        Ok(number)
    }

    #[inline]
    pub fn pair(&mut self, number: u32) -> &mut Pair {
        self.pairs.get_mut(&number).expect("a stream's pair exists")
    }

    /// Stops a pair, if it has left its first state. The next poll destroys it.
    pub fn retire(&mut self, number: u32, has_started: bool) {
        if has_started {
            let stopped = ffi::ibv_qp_attr { qp_state: ffi::IBV_QPS_ERR, ..Default::default() };
            // Destroying it stops it too, at the risk of a receive slot that was in use.
            let _ = self.pair(number).queue_pair.modify(stopped, 0);
        }
        self.retired.push(number);
    }

    /// Whether a message of `len` bytes can be posted now. Zero stands for any other request.
    #[inline]
    pub fn can_post(&self, number: u32, len: usize) -> bool {
        let pair = &self.pairs[&number];
        let may_take =
            |is_short: bool, free: usize, held: usize| !is_short || free > 0 && held == 0;
        pair.failure.is_none()
            && pair.in_flight.len() < self.depth
            && may_take(self.is_short_of_requests(), self.free_requests, pair.in_flight.len())
            && (len <= pair.inline
                || pair.slots < SLOTS_PER_PAIR
                    && may_take(self.is_short_of_slots(), self.free_slots.len(), pair.slots))
    }

    #[inline]
    fn is_short(&self) -> bool {
        self.is_short_of_requests() || self.is_short_of_slots()
    }

    #[inline]
    fn is_short_of_requests(&self) -> bool {
        self.free_requests <= self.requests / 4
    }

    #[inline]
    fn is_short_of_slots(&self) -> bool {
        self.free_slots.len() <= SEND_SLOTS / 4
    }

    /// Has the requests that nothing would signal complete.
    #[cold]
    fn reclaim(&mut self) {
        let holding =
            self.pairs.iter().filter(|(_, pair)| pair.unsignalled > 0 && pair.failure.is_none());
        let holding: Vec<_> =
            holding.map(|(&number, pair)| (number, pair.in_flight.len())).collect();
        self.has_unsignalled = false;
        for (number, in_flight) in holding {
            if in_flight < self.depth && self.free_requests > 0 {
                self.post(number, Work::Probe);
            } else {
                self.has_unsignalled = true;
            }
        }
    }

    /// Sends the `len` bytes that `fill` writes. [`Self::can_post`] must have allowed it.
    #[inline]
    pub fn send(&mut self, number: u32, len: usize, fill: impl FnOnce(&mut [u8])) {
        if len <= self.pairs[&number].inline {
            let bytes = &mut [0; INLINE][..len];
            fill(bytes);
            return self.post(number, Work::Inline(bytes));
        }
        let slot = self.free_slots.pop().expect("room was checked for first");
        self.queues.with_slot(slot, len, fill);
        self.post(number, Work::Slot { slot, len });
    }

    /// A failure shows in the pair. [`Self::can_post`] must have allowed it.
    #[inline]
    pub fn post(&mut self, number: u32, work: Work) {
        let is_short = self.is_short();
        let pair = self.pairs.get_mut(&number).expect("a stream's pair exists");
        let slot = if let Work::Slot { slot, .. } = work { Some(slot) } else { None };
        pair.in_flight.push_back(slot);
        pair.slots += usize::from(slot.is_some());
        pair.unsignalled += 1;
        self.free_requests -= 1;
        let is_signalled = matches!(work, Work::Write { .. } | Work::Probe)
            || pair.unsignalled >= SIGNAL_PERIOD.min(self.depth)
            || is_short;
        if is_signalled {
            pair.unsignalled = 0;
        }
        pair.counters.work_requests += 1;
        pair.counters.signalled += u64::from(is_signalled);
        self.has_unsignalled |= !is_signalled;
        if let Err(failure) = pair.queue_pair.post(pair.posted(), work, is_signalled) {
            pair.failure.get_or_insert(failure.to_string());
        }
    }

    #[inline]
    pub fn poll(&mut self, report: &mut impl FnMut(usize, Option<&[u8]>)) {
        self.drain(report);
        if !self.retired.is_empty() {
            for number in std::mem::take(&mut self.retired) {
                let Some(Pair { in_flight, .. }) = self.pairs.remove(&number) else { continue };
                self.free_requests += in_flight.len();
                self.free_slots.extend(in_flight.into_iter().flatten());
            }
            // Before a new pair can get the same number.
            self.drain(report);
        }
        if self.has_unsignalled && self.is_short() {
            self.reclaim();
        }
        if let Some(failure) = &self.failure {
            for pair in self.pairs.values_mut().filter(|pair| pair.failure.is_none()) {
                pair.failure = Some(failure.clone());
                report(pair.peer, None);
            }
        }
    }

    #[inline]
    fn drain(&mut self, report: &mut impl FnMut(usize, Option<&[u8]>)) {
        const BATCH: usize = 16;
        let mut space = [Completion::default(); BATCH];
        loop {
            let polled = self.queues.poll(&mut space);
            let completions = self.unless_failed(polled).unwrap_or_default();
            completions.iter().for_each(|completion| self.complete(completion, report));
            if completions.len() < BATCH {
                return;
            }
        }
    }

    #[inline]
    fn complete(&mut self, completion: &Completion, report: &mut impl FnMut(usize, Option<&[u8]>)) {
        let (id, slot) = (completion.id(), (completion.id() & !RECEIVE) as usize);
        if let Some(pair) = self.pairs.get_mut(&completion.queue_pair()) {
            match completion.outcome() {
                Ok(len) if id & RECEIVE != 0 => {
                    self.queues.with_slot(slot, len, |bytes| report(pair.peer, Some(bytes)));
                }
                Ok(_) => {
                    let count = id.saturating_sub(pair.completed).min(pair.in_flight.len() as u64);
                    for slot in pair.in_flight.drain(..count as usize).flatten() {
                        pair.slots -= 1;
                        self.free_slots.push(slot);
                    }
                    pair.completed += count;
                    self.free_requests += count as usize;
                    report(pair.peer, None);
                }
                Err(status) => {
                    pair.failure.get_or_insert_with(|| self.queues.describe(status));
                    report(pair.peer, None);
                }
            }
        }
        if id & RECEIVE != 0 {
            let posted = self.queues.post_receive(id, slot);
            self.unless_failed(posted);
        }
    }

    /// After these, requests may never complete. Other failures show in a completion at one end.
    pub fn read_events(&mut self) {
        use ffi::{IBV_EVENT_CQ_ERR, IBV_EVENT_DEVICE_FATAL, IBV_EVENT_SRQ_ERR};
        while let Some(event) = self.queues.domain().device.next_event() {
            if [IBV_EVENT_DEVICE_FATAL, IBV_EVENT_CQ_ERR, IBV_EVENT_SRQ_ERR].contains(&event) {
                self.failure = Some(format!("the device reports fatal event {event}"));
            }
        }
    }

    pub fn arm(&mut self) {
        let armed = self.queues.arm();
        self.unless_failed(armed);
    }

    #[inline]
    fn unless_failed<T>(&mut self, result: Result<T, Failure>) -> Option<T> {
        result.map_err(|failure| self.failure = Some(failure.to_string())).ok()
    }
}

/// The locked memory that a device needs for a few peers.
pub const LOCKED_MEMORY: u64 = 4 << 20;

fn explain(failure: Failure) -> String {
    let may_be_limit =
        matches!(failure.error.kind(), ErrorKind::OutOfMemory | ErrorKind::PermissionDenied);
    match getrlimit(Resource::Memlock).current.filter(|_| may_be_limit) {
        Some(limit) => format!(
            "{failure}; the limit on locked memory (ulimit -l) is {} KiB, and a device needs {} KiB \
             and more for each peer; raise it",
            limit >> 10,
            LOCKED_MEMORY >> 10
        ),
        None => format!("{failure}; see what the kernel's log says"),
    }
}
