//! The transport within a node: a ring each way for frames, and the sender's heap for their bytes.
//!
//! This file keeps the links; `outbound`, `inbound` and `lane` move frames over them, and `direct`
//! large messages.

mod card;
mod direct;
mod filler;
mod inbound;
mod lane;
mod outbound;
mod remote;
mod segment;
mod spare;
mod wire;

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

pub use card::{Card, Details};
pub use direct::{DirectCopy, Step};
use filler::Filler;
pub use lane::{Lane, Polls};
use remote::Remote;
pub use remote::View;
use segment::{Memory, Segment};
pub use wire::Freight;

use super::pins::Pins;
use super::{Counters, Ending};
use crate::config::LargeCopy;
use crate::heap::{self, Heap};
use crate::sys::coarse_millis;
use crate::sys::mapping::Mapped;
use crate::sys::poller::{Poller, wait_readable};
use crate::sys::process::{Identity, ThisProcess};
use crate::wake::{Bell, Watcher, status};
use crate::{Config, Deadline, Error, Result};

pub type Block = heap::Block<Memory>;

/// The most links that an endpoint can have.
pub const MAX_LINKS: usize = crate::wake::LINKS;
/// How long a sign of life from a peer is believed, in milliseconds.
pub const LIFE_CHECK_PERIOD: u64 = 20;
/// How long a link may idle before it is no longer watched, in milliseconds.
const UPKEEP_PERIOD: u64 = 10;
/// How long heap memory may lie unused before it goes back to the system, in milliseconds.
const TRIM_PERIOD: u64 = 1000;
/// A heap this small is not worth waking up to trim.
const UNTRIMMED_HEAP: usize = 512 << 10;

struct Link {
    lane: Rc<Lane>,
    /// Whether it is among the `open_lanes`.
    is_lane_listed: bool,
    /// Counts the frames that the engine takes.
    frames: u8,
    /// Counts the messages that would have fitted the annex, until that is open.
    sends_before_annex: Option<u8>,
    remote: Rc<Remote>,
    /// A block of the peer's that we have read, and may answer in.
    spare: Option<Freight>,
    /// As that, for streams. The latest is last.
    spare_chunks: VecDeque<Freight>,
    filler: Filler,
    /// Whether it has returned credit or made us return some since it was last asked after.
    has_shown_life: bool,
    can_watch: bool,
    identity: Identity,
    /// `None` until tried.
    kernel_copy_works: Option<bool>,
    counters: Counters,
}

/// What outlasts a link: until the peer is gone, it may still use our ring and our blocks.
struct Tenant {
    life: OwnedFd,
    has_died: bool,
}

pub struct Shm {
    links: Vec<Option<Link>>,
    tenants: Vec<Option<Tenant>>,
    /// Links whose handles may be taking messages by themselves.
    open_lanes: Vec<usize>,
    no_lane: Rc<Lane>,
    has_spares: bool,
    /// Links that we have closed, and whose tenants are still there.
    closing: Vec<usize>,
    watcher: Watcher<Mapped<Bell>>,
    heap: Heap<Segment>,
    poller: Poller,
    card: Card,
    process: ThisProcess,
    kernel_copy_allowed: bool,
    heap_limit: usize,
    next_life_check: u64,
    next_upkeep: u64,
    /// `None` while there is nothing to trim.
    next_trim: Option<u64>,
    /// Whether a link can have a new peer after its first.
    reuses_links: bool,
}

impl Shm {
    /// `card` must have been created for at least `links` peers.
    pub fn new(card: Card, links: usize, reuses_links: bool, config: &Config) -> Result<Self> {
        let (segment, bell) = Segment::new(card.try_clone()?.file, links)?;
        let poller = Poller::new()?;
        poller.add(&card.waker, Poller::WAKE)?;
        Ok(Self {
            links: Vec::new(),
            tenants: Vec::new(),
            open_lanes: Vec::new(),
            no_lane: Rc::default(),
            has_spares: false,
            closing: Vec::new(),
            watcher: Watcher::new(bell),
            heap: Heap::new(segment),
            poller,
            card,
            process: ThisProcess::get()?,
            kernel_copy_allowed: config.large_copy != LargeCopy::Pipeline,
            heap_limit: config.heap_limit.min(segment::MAX_HEAP),
            next_life_check: 0,
            next_upkeep: 0,
            next_trim: None,
            reuses_links,
        })
    }

    pub fn process(&self) -> ThisProcess {
        self.process
    }

    pub fn card(&self) -> &Card {
        &self.card
    }

    /// Makes any change on `source` end a sleep.
    pub fn wake_on(&self, source: impl AsFd) -> Result<()> {
        self.poller.add(source, Poller::WAKE)
    }

    pub fn is_vacant(&self, peer: usize) -> bool {
        self.tenants.get(peer).is_none_or(Option::is_none)
    }

    /// Links vacant number `peer` to the card's owner, which knows us as `our_number`.
    pub fn connect(&mut self, peer: usize, card: Card, our_number: usize) -> Result<()> {
        let Card { details, file, waker, life } = card;
        self.poller.add(&life, peer as u64)?;
        if self.links.len() <= peer {
            self.links.resize_with(peer + 1, || None);
            self.tenants.resize_with(peer + 1, || None);
        }
        self.watcher.add(peer);
        self.tenants[peer] = Some(Tenant { life, has_died: false });
        let lane = Rc::<Lane>::default();
        // Any order will do that both sides agree on. Only a link to ourselves has none.
        let ours = (self.card.details.identity, our_number).cmp(&(details.identity, peer));
        lane.replier.is_host.set(ours.is_ne().then_some(ours.is_lt()));
        self.links[peer] = Some(Link {
            lane,
            sends_before_annex: Some(0),
            is_lane_listed: false,
            frames: 0,
            remote: Rc::new(Remote::new(
                file,
                waker,
                our_number,
                self.process,
                self.heap.store.receipts.clone(),
            )),
            spare: None,
            spare_chunks: VecDeque::new(),
            filler: Filler::new(),
            has_shown_life: false,
            can_watch: details.has_asymmetric_fences & self.card.details.has_asymmetric_fences != 0,
            identity: details.identity,
            kernel_copy_works: None,
            counters: Counters::default(),
        });
        Ok(())
    }

    /// Tells the peer that nothing more will come, and lets go of its memory.
    pub fn disconnect(&mut self, peer: usize) {
        // A peer that has gone cares for our answer only if it wants to reuse the link.
        let is_listening = self.reuses_links && !self.has_died(peer) || !self.has_gone(peer);
        if let Some(Link { lane, remote, .. }) = self.links[peer].take() {
            lane.detach_outbound();
            lane.inbound.detach();
            self.watcher.ignore(peer);
            remote.is_listening.set(is_listening);
            let failed = if std::thread::panicking() { status::FAILED } else { 0 };
            remote.close(status::CLOSED | failed);
            self.closing.push(peer);
        }
    }

    fn has_died(&self, peer: usize) -> bool {
        self.tenants[peer].as_ref().is_none_or(|tenant| tenant.has_died)
    }

    fn has_gone(&self, peer: usize) -> bool {
        self.watcher.status(peer) & status::GONE != 0 || self.has_died(peer)
    }

    /// Why the peer will send no more, if so. What it sent before may still be in the ring.
    #[inline]
    fn ending(&self, peer: usize) -> Option<Ending> {
        match self.watcher.status(peer) & (status::CLOSED | status::FAILED) {
            0 => self.has_died(peer).then_some(Ending::Died),
            status::CLOSED => Some(Ending::Closed),
            _ => Some(Ending::Died),
        }
    }

    #[inline]
    pub fn has_ended(&self, peer: usize) -> bool {
        self.ending(peer).is_some()
    }

    /// Frees what the peers of closed links were using, once they no longer can.
    pub fn evict_departed(&mut self) {
        for peer in std::mem::take(&mut self.closing) {
            if !self.has_gone(peer) || !segment::clear_ring(&self.heap.store.file, peer) {
                self.closing.push(peer);
            } else if let Some(tenant) = self.tenants[peer].take() {
                self.poller.remove(&tenant.life);
                self.heap.recall(peer);
                self.watcher.reset(peer);
            }
        }
    }

    /// Moves into `peers` those that may have news. Poll each, and [`Self::revisit`] any not emptied.
    #[inline]
    pub fn take_active(&mut self, peers: &mut Vec<usize>) {
        self.watcher.take_listed(peers);
    }

    /// How many peers may have news. Unlike [`Self::take_active`], this leaves them listed.
    #[inline]
    pub fn list_active(&mut self) -> usize {
        self.watcher.answer();
        self.watcher.listed().len()
    }

    #[inline]
    pub fn active(&self, index: usize) -> usize {
        self.watcher.listed()[index]
    }

    /// One that leads nowhere, if there is no such link.
    #[inline]
    pub fn lane(&self, peer: Option<usize>) -> &Rc<Lane> {
        peer.and_then(|peer| self.links[peer].as_ref()).map_or(&self.no_lane, |link| &link.lane)
    }

    /// Tells the peer of a frame or of credit.
    #[inline]
    pub fn notify(&self, peer: usize) {
        self.links[peer].iter().for_each(|link| link.remote.notify());
    }

    /// Called once in many frames.
    #[inline(never)]
    fn note_busy(&mut self, peer: usize) {
        if let Some(link) = &mut self.links[peer] {
            link.has_shown_life = true;
            if link.can_watch {
                self.watcher.watch(peer);
            }
        }
        self.upkeep();
    }

    pub fn revisit(&mut self, peer: usize) {
        self.watcher.list(peer);
    }

    /// Sleeps until there may be news, `also` is readable, or `timeout` passes. May return early.
    pub fn sleep(&mut self, timeout: Option<Duration>, also: Option<BorrowedFd>) {
        self.give_up_spares();
        self.evict_departed();
        self.trim();
        let trim = self.next_trim.map(|_| Duration::from_millis(TRIM_PERIOD));
        let timeout = timeout.into_iter().chain(trim).min();
        let mut dead = Vec::new();
        self.watcher.sleep(|| {
            // Not one poller inside the other, which would slow every packet's arrival.
            let deadline = timeout.map_or(Deadline::Never, Deadline::from);
            let has_waited = also
                .is_some_and(|also| wait_readable([self.poller.as_fd(), also], deadline).is_ok());
            let timeout = if has_waited { Some(Duration::ZERO) } else { timeout };
            self.poller.wait(timeout, |token| note_death(&mut dead, token));
        });
        self.bury(dead);
    }

    /// Lets go of idle links and memory, if that is due. With none, it makes no system call.
    fn upkeep(&mut self) {
        let now = coarse_millis();
        if now >= self.next_upkeep {
            self.next_upkeep = now + UPKEEP_PERIOD;
            self.evict_departed();
            self.watcher.unwatch_idle();
            self.give_up_spares();
            self.trim();
        }
    }

    /// Looks for dead peers, unless that was done lately.
    pub fn check_lives(&mut self) {
        let now = coarse_millis();
        if now >= self.next_life_check {
            self.next_life_check = now + LIFE_CHECK_PERIOD;
            self.look_for_deaths();
            self.upkeep();
        }
    }

    fn look_for_deaths(&mut self) {
        let mut dead = Vec::new();
        self.poller.wait(Some(Duration::ZERO), |token| note_death(&mut dead, token));
        self.bury(dead);
    }

    fn bury(&mut self, dead: Vec<usize>) {
        for peer in dead {
            if let Some(tenant) = &mut self.tenants[peer] {
                tenant.has_died = true;
                self.watcher.list(peer);
            }
            if let Some(link) = &mut self.links[peer] {
                link.has_shown_life = false;
                link.lane.trusted_until.take();
                link.lane.detach_outbound();
            }
        }
    }

    /// Why the peer will take no more, if so. A death is noticed within three check periods.
    fn ending_by_now(&mut self, peer: usize) -> Option<Ending> {
        let now = coarse_millis();
        let Some(link) = &mut self.links[peer] else { return Some(Ending::Closed) };
        if now >= link.lane.trusted_until.get() {
            // A busy peer vouches for itself, which keeps system calls out of a steady stream.
            let was_checked_lately = now < link.lane.trusted_until.get() + LIFE_CHECK_PERIOD;
            if !(std::mem::take(&mut link.has_shown_life) && was_checked_lately) {
                self.look_for_deaths();
            }
            if !self.has_died(peer) {
                self.links[peer].as_ref()?.lane.trusted_until.set(now + LIFE_CHECK_PERIOD);
            }
        }
        self.ending(peer)
    }

    fn trim(&mut self) {
        let now = coarse_millis();
        if self.next_trim.is_some_and(|time| now >= time) {
            let may_shrink = self.heap.trim() && self.heap.store.backed() > UNTRIMMED_HEAP;
            self.next_trim = may_shrink.then_some(now + TRIM_PERIOD);
        }
    }

    /// A block of at least `len` bytes, which hold whatever they held last.
    #[inline]
    pub fn allocate(&mut self, len: usize) -> Result<Block> {
        if self.heap.store.backed().saturating_add(len) > self.heap_limit {
            self.make_room(len)?;
        }
        self.allocate_staging(len)
    }

    #[cold]
    fn make_room(&mut self, len: usize) -> Result<()> {
        self.evict_departed();
        self.heap.trim_all();
        let (value, needed) = (self.heap_limit, self.heap.store.backed().saturating_add(len));
        if needed <= value {
            return Ok(());
        }
        let (action, limit) = ("allocate shared memory", "heap bytes (NEARWIRE_HEAP_LIMIT)");
        Err(Error::Limit { action, limit, value: value as u64, needed: needed as u64 })
    }

    /// A block that credit bounds, and so the heap's limit need not: a full heap stops no traffic.
    #[inline]
    fn allocate_staging(&mut self, len: usize) -> Result<Block> {
        let block = self.heap.allocate(len)?;
        self.schedule_trim();
        Ok(block)
    }

    /// Takes back a block that was not sent.
    #[inline]
    pub fn free(&mut self, block: Block) {
        self.heap.free(block);
        self.schedule_trim();
    }

    /// As [`Self::free`], and returns its memory to the system at once.
    pub fn discard(&mut self, block: Block) {
        self.heap.discard(block);
    }

    #[inline]
    fn schedule_trim(&mut self) {
        if self.next_trim.is_none() && self.heap.store.backed() > UNTRIMMED_HEAP {
            self.next_trim = Some(coarse_millis() + TRIM_PERIOD);
        }
    }

    pub fn pins(&mut self) -> &mut Pins {
        &mut self.heap.store.pins
    }

    pub fn counters(&self, peer: usize) -> Counters {
        let counters = |link: &Link| Counters { eager: link.lane.sent.get(), ..link.counters };
        self.links[peer].as_ref().map(counters).unwrap_or_default()
    }
}

fn note_death(dead: &mut Vec<usize>, token: u64) {
    if token != Poller::WAKE {
        dead.push(token as usize);
    }
}
