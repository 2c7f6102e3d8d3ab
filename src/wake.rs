//! How an endpoint learns which links have news, and sleeps without missing any.
//!
//! Each endpoint owns a [`Bell`]. After a peer publishes an entry or returns credit, it rings:
//! it sets its link's bit, and wakes the owner if that sleeps. The owner polls only the links that
//! have rung, so idle ones cost nothing.
//!
//! Ringing takes a locked instruction. To spare a busy peer that, the owner *watches* its link: it
//! promises to poll it unasked. It takes the promise back before it sleeps, or once the link idles.
//!
//! | Field | Writer | Orders |
//! |---|---|---|
//! | `rung` | peers set, owner clears | *ring*: the news before the owner's poll |
//! | `status` | that link's peer | *status*: its last entries and reads before `CLOSED` and `GONE` |
//! | `watched` | owner | *unwatch*: either the peer sees the watch end, or the owner sees the news |
//! | `asleep` | owner | *sleep*: either the peer sees the sleep, or the owner the bit |
//!
//! The last two are store-then-load on both sides, and so need fences. For *unwatch* the owner's
//! heavy fence stands in for the peer's, so a link is watched only if both processes support that.

use std::ops::Deref;
use std::time::Duration;

use crossbeam_utils::CachePadded;

use crate::sync::{AtomicU8, AtomicU64, Ordering, capacity, fence, heavy_fence, light_fence};

/// The most links that an endpoint can have.
pub const LINKS: usize = capacity(4096, 2);
const WORDS: usize = LINKS.div_ceil(64);

/// Flags by which a peer tells how far its side of a link has come.
pub mod status {
    /// It has set up its ring.
    pub const OPENED: u8 = 1;
    /// It will publish and accept nothing more.
    pub const CLOSED: u8 = 2;
    /// It closed because of a panic.
    pub const FAILED: u8 = 4;
    /// It has let go of all the owner's memory.
    pub const GONE: u8 = 8;
}

/// The memory that an endpoint shares with all its peers. All zeroes is the initial state.
#[repr(C)]
pub struct Bell {
    asleep: CachePadded<AtomicU8>,
    rung: CachePadded<[AtomicU64; WORDS]>,
    // Read on every message and seldom written, so these lines stay in every reader's cache.
    watched: [AtomicU8; LINKS],
    status: [AtomicU8; LINKS],
}

impl Default for Bell {
    fn default() -> Self {
        Self {
            asleep: Default::default(),
            rung: CachePadded::new(std::array::from_fn(|_| AtomicU64::default())),
            watched: std::array::from_fn(|_| AtomicU8::default()),
            status: std::array::from_fn(|_| AtomicU8::default()),
        }
    }
}

/// Whether the owner may miss news that the caller has just published, unless it is notified.
#[inline(always)]
pub fn must_ring(is_watched: impl FnOnce() -> bool) -> bool {
    light_fence(); // unwatch
    !is_watched()
}

/// The peers' side. `notify` and `announce` return true if the caller must wake the owner.
impl Bell {
    /// Call after publishing an entry or returning credit.
    #[inline]
    #[must_use]
    pub fn notify(&self, link: usize) -> bool {
        must_ring(|| self.watch_flag(link).load(Ordering::Relaxed) != 0) && self.ring(link)
    }

    /// Not zero while the link is watched.
    #[inline]
    pub fn watch_flag(&self, link: usize) -> &AtomicU8 {
        &self.watched[link % LINKS]
    }

    /// Replaces the link's [`status`].
    #[must_use]
    pub fn announce(&self, link: usize, status: u8) -> bool {
        self.status[link].store(status, Ordering::Release); // status
        self.ring(link)
    }

    #[cold]
    fn ring(&self, link: usize) -> bool {
        let bit = 1 << (link % 64);
        // Each peer wakes the owner for itself, so that one that is stopped holds up no other.
        let is_first = self.rung[link / 64].fetch_or(bit, Ordering::Release) & bit == 0; // ring
        fence(Ordering::SeqCst); // sleep
        is_first && self.asleep.load(Ordering::Relaxed) != 0
    }
}

#[derive(Clone, Copy, Default)]
struct Attention {
    listed: bool,
    watched: bool,
    lately_busy: bool,
}

/// The owner's side: the list of links that it must poll.
pub struct Watcher<B> {
    bell: B,
    links: Vec<Attention>,
    listed: Vec<usize>,
    can_watch: bool,
}

impl<B: Deref<Target = Bell>> Watcher<B> {
    pub fn new(bell: B) -> Self {
        Self { bell, links: Vec::new(), listed: Vec::new(), can_watch: true }
    }

    /// Starts listening to a link that is new, or whose last peer is gone.
    pub fn add(&mut self, link: usize) {
        if self.links.len() <= link {
            self.links.resize(link + 1, Attention::default());
        }
    }

    /// Ends the watch on a link that is being closed, and whose news no longer matters.
    pub fn ignore(&mut self, link: usize) {
        self.links[link].watched = false;
        self.bell.watched[link].store(0, Ordering::Relaxed);
    }

    /// Returns a closed link whose peer is gone to its initial state.
    pub fn reset(&mut self, link: usize) {
        self.bell.status[link].store(0, Ordering::Relaxed);
    }

    /// The link's [`status`]. Entries published before it was announced are visible afterwards.
    #[inline]
    pub fn status(&self, link: usize) -> u8 {
        self.bell.status[link % LINKS].load(Ordering::Acquire) // status
    }

    fn rung(&self) -> &[AtomicU64] {
        &self.bell.rung[..self.links.len().div_ceil(64)]
    }

    /// Moves into `links` those that may have news. Poll each, and [`Self::list`] any not emptied.
    #[inline]
    pub fn take_listed(&mut self, links: &mut Vec<usize>) {
        self.answer();
        links.clear();
        self.listed.retain(|&link| {
            links.push(link);
            let attention = &mut self.links[link];
            attention.listed = attention.watched;
            attention.listed
        });
    }

    /// Lists the links that have rung.
    #[inline]
    pub fn answer(&mut self) {
        for word in 0..self.rung().len() {
            if self.bell.rung[word].load(Ordering::Relaxed) != 0 {
                self.answer_word(word);
            }
        }
    }

    #[inline]
    pub fn listed(&self) -> &[usize] {
        &self.listed
    }

    fn answer_word(&mut self, word: usize) {
        let mut bits = self.bell.rung[word].swap(0, Ordering::Acquire); // ring
        while bits != 0 {
            self.list(word * 64 + bits.trailing_zeros() as usize);
            bits &= bits - 1;
        }
    }

    /// Has the link polled once more.
    pub fn list(&mut self, link: usize) {
        if let Some(attention) = self.links.get_mut(link)
            && !std::mem::replace(&mut attention.listed, true)
        {
            self.listed.push(link);
        }
    }

    /// Polls a busy link from now on, so that its peer need not ring.
    pub fn watch(&mut self, link: usize) {
        let attention = &mut self.links[link];
        attention.lately_busy = true;
        if self.can_watch && !std::mem::replace(&mut attention.watched, true) {
            self.bell.watched[link].store(1, Ordering::Relaxed);
            self.list(link);
        }
    }

    /// Stops watching the links that were not passed to [`Self::watch`] since the last call.
    pub fn unwatch_idle(&mut self) {
        self.unwatch(|attention| !std::mem::take(&mut attention.lately_busy));
    }

    /// The links stay listed, so that one more poll finds whatever was published without ringing.
    fn unwatch(&mut self, mut chosen: impl FnMut(&mut Attention) -> bool) {
        let mut any = false;
        for &link in &self.listed {
            let attention = &mut self.links[link];
            if attention.watched && chosen(attention) {
                attention.watched = false;
                self.bell.watched[link].store(0, Ordering::Relaxed);
                any = true;
            }
        }
        if any && !heavy_fence() {
            // A sandbox entered after start-up has taken the fence away. Never rely on it again,
            // and this once let the peers' store buffers drain by themselves.
            self.can_watch = false;
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Calls `block` unless there may be news, in which case the caller polls and tries again.
    ///
    /// `block` must return once a peer has been told to wake the owner, even if that came first.
    pub fn sleep(&mut self, block: impl FnOnce()) {
        self.unwatch(|_| true);
        if !self.listed.is_empty() {
            return;
        }
        self.bell.asleep.store(1, Ordering::Relaxed);
        fence(Ordering::SeqCst); // sleep
        if self.rung().iter().all(|word| word.load(Ordering::Relaxed) == 0) {
            block();
        }
        self.bell.asleep.store(0, Ordering::Relaxed);
    }
}
