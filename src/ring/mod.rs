//! A single-producer, single-consumer ring in which an entry costs at most one cache line.
//!
//! All-zero memory is an empty ring. Each slot is a mark and seven words. The mark holds an entry's
//! head, how many words are filled, and a bit that flips with each lap; the producer sets it once
//! the words are written. A body never occupies a mark's place and every lap rewrites every mark, so
//! a stale mark always has the wrong bit.
//!
//! Entries in a row that have the same head share a slot while they fit, each published by raising
//! the count. The consumer leaves a slot when no more can fit, or when the next one has begun.
//!
//! A slot costs one or more units of credit, out of [`CREDIT`]. As that is also the number of slots,
//! a producer with credit has a free one. Higher costs let the caller bound other things that an
//! entry stands for, such as bytes in the heap.
//!
//! Each end can open a *run*: slots whose credit needs no more thought. Within it, an entry costs
//! one store besides its own two. That sets the message rate, because every store queues behind
//! those that wait for a slot's line, and a full queue stalls the core.
//!
//! A *long* entry has its length in its slot, and its bytes in the slot's cell of the *annex*. The
//! consumer knows that place beforehand, and so fetches it together with the slot, not after it.
//! There are fewer cells than slots, and the credit tells when one is free.
//!
//! | Field | Writer | Orders |
//! |---|---|---|
//! | `mark` | producer | *publish*: the entry's writes, and all earlier marks, before the reads |
//! | `returned` | consumer | *credit*: the consumer's reads before the slot's next writes |
//!
//! The other end may be a faulty process. No reference to a body is ever made, any bytes are a
//! valid entry, and every access is kept within its slot, so the worst result is a wrong entry.

mod replier;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::ops::{Deref, Range};
use std::ptr;

use crossbeam_utils::CachePadded;
pub use replier::Replier;

use crate::reply::Reply;
use crate::sync::{AtomicU16, AtomicU64, Ordering, WordCells, capacity};

const SLOTS: usize = capacity(256, 4);
/// Units of credit that a producer starts with.
pub const CREDIT: u16 = SLOTS as u16;
/// Credit goes back in batches, so that its line seldom crosses between the cores.
pub const CREDIT_BATCH: u16 = capacity(32, 2) as u16;
/// The credit that a drained ring always has.
pub const ASSURED_CREDIT: u16 = CREDIT - CREDIT_BATCH;
const WORDS: usize = 7;
/// The most bytes in an entry's body.
pub const BODY: usize = WORDS * 8;
/// The most entries that a ring can hold.
pub const MOST_ENTRIES: usize = SLOTS * WORDS;

const CELLS: usize = capacity(64, 2);
const CELL_WORDS: usize = capacity(32, 8);
/// The most bytes in a long entry.
pub const LONG_BODY: usize = CELL_WORDS * 8;

const FILLED: u64 = 0b0111;
const LAP: u64 = 0b1000;

/// The fixed part of an entry. It must imply the body's length, and leave the low four bits zero.
pub type Head = u64;
/// A body of full length, as numbers.
pub type Words = [u64; WORDS];

/// A slot's number in the stream, times eight, plus a word's offset in that slot. When that
/// wraps, a run that would span the wrap is merely empty.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
struct Position(usize);

impl Position {
    #[inline(always)]
    fn offset(self) -> usize {
        self.0 % 8
    }

    /// The slots that lie wholly before it, as a counter that wraps.
    #[inline(always)]
    fn slots(self) -> u16 {
        (self.0 / 8) as u16
    }

    #[inline(always)]
    fn slots_on(self, count: usize) -> Self {
        Self((self.0 / 8 + count).wrapping_mul(8))
    }

    #[inline(always)]
    fn rounded_up(self) -> Self {
        Self(self.0.wrapping_add(7)).slots_on(0)
    }

    /// Where the entry after one of `words` words will be, if it has the same head.
    #[inline(always)]
    fn after(self, words: usize) -> Self {
        if self.offset() + 2 * words <= WORDS { Self(self.0 + words) } else { self.slots_on(1) }
    }

    /// The words of an entry here. Only a faulty producer makes the clamp matter.
    #[inline(always)]
    fn range(self, words: usize) -> Range<usize> {
        let start = self.offset().min(WORDS - words);
        start..start + words
    }

    /// If slots lay in a row, the processor would fetch ahead, and take them from the other end.
    #[inline(always)]
    fn scattered(self) -> usize {
        (self.0 / 8).wrapping_mul(67)
    }

    /// Set on the first lap, when memory is zero.
    #[inline(always)]
    fn lap(self) -> u64 {
        (!self.0 / SLOTS) as u64 & LAP
    }
}

#[inline(always)]
fn words_for(body: &[u8]) -> usize {
    assert!(body.len() <= BODY);
    body.len().div_ceil(8).max(1)
}

#[derive(Default)]
#[repr(C, align(64))]
struct Slot {
    mark: AtomicU64,
    words: WordCells<WORDS>,
}

/// The memory that the two ends share.
#[repr(C)]
pub struct Ring {
    returned: CachePadded<AtomicU16>,
    /// Of a link's two rings, one has those of both.
    replies: CachePadded<[Reply; 2]>,
    slots: [Slot; SLOTS],
    annex: [WordCells<CELL_WORDS>; CELLS],
}

// SAFETY: the marks and the credit order all access to the words, as the module header argues.
unsafe impl Sync for Ring {}

impl Default for Ring {
    fn default() -> Self {
        let (returned, replies) = Default::default();
        let slots = std::array::from_fn(|_| Slot::default());
        Self { returned, replies, slots, annex: std::array::from_fn(|_| WordCells::default()) }
    }
}

impl Ring {
    /// The bytes before this are all that a ring touches until [`Producer::open_annex`].
    pub const ANNEX: usize = std::mem::offset_of!(Self, annex);

    #[inline(always)]
    fn slot(&self, position: Position) -> &Slot {
        &self.slots[position.scattered() % SLOTS]
    }

    #[inline(always)]
    fn cell(&self, position: Position) -> &WordCells<CELL_WORDS> {
        &self.annex[position.scattered() % CELLS]
    }

    #[inline(always)]
    fn mark(&self, position: Position) -> u64 {
        self.slot(position).mark.load(Ordering::Acquire) // publish
    }

    /// The head of the entry here, if that has been published.
    #[inline(always)]
    fn head_at(&self, position: Position) -> Option<Head> {
        let mark = self.mark(position);
        let is_there = mark & LAP == position.lap() && mark & FILLED > position.offset() as u64;
        is_there.then_some(mark & !(LAP | FILLED))
    }

    /// The body of a published entry of full length. Volatile, so that it is fetched only once.
    #[inline(always)]
    fn words(&self, position: Position) -> Words {
        let words = self.slot(position).words.to_read(0..WORDS);
        // SAFETY: the entry is published, and each index is within its slot.
        std::array::from_fn(|index| unsafe { words.add(index).read_volatile() })
    }

    /// Publishes an entry, and returns the position after it.
    #[inline(always)]
    fn write(&self, position: Position, head: Head, body: &[u8]) -> Position {
        let (slot, words) = (self.slot(position), words_for(body));
        let range = position.range(words);
        let mark = head | position.lap() | range.end as u64;
        // SAFETY: the range holds `body`, and with credit in hand the consumer is not reading it.
        unsafe { copy_short(body.as_ptr(), slot.words.to_write(range).cast(), body.len()) };
        slot.mark.store(mark, Ordering::Release); // publish
        // Stores leave the core in order, so each slot's line would be fetched only in its turn.
        // The consumer polls no further than two slots ahead.
        if position.offset() == 0 {
            prefetch_to_write(self.slot(position.slots_on(3)));
        }
        position.after(words)
    }

    /// Copies out a published entry of the length of `body`, and returns the position after it.
    #[inline(always)]
    fn read(&self, position: Position, body: &mut [u8]) -> Position {
        let words = words_for(body);
        let source = self.slot(position).words.to_read(position.range(words));
        // SAFETY: the range is as long as `body`, and the producer leaves published words alone.
        unsafe { copy_short(source.cast(), body.as_mut_ptr(), body.len()) };
        // About ten entries ahead: a line takes that long to come.
        const SLOTS_AHEAD: &[u8] = &[1, 3, 5, 10];
        prefetch(self.slot(position.slots_on(SLOTS_AHEAD[words.min(4) - 1].into())));
        position.after(words)
    }
}

/// One end's place in the ring, if it is attached to one.
///
/// While `ring` is not null, `owner` keeps it alive. Otherwise there is no run. No method calls out
/// while it uses the ring, so that cannot be detached under it.
#[derive(Default)]
struct Cursor {
    next: Cell<Position>,
    /// Positions before this are within the run.
    end: Cell<Position>,
    /// The cost of all slots so far beyond one unit each.
    surcharge: Cell<u16>,
    /// The credit that has gone back, as far as this end knows.
    returned: Cell<u16>,
    ring: Cell<*const Ring>,
    owner: Cell<Option<Box<dyn Deref<Target = Ring>>>>,
}

impl Cursor {
    fn attach(&self, owner: Box<dyn Deref<Target = Ring>>) {
        let ring = ptr::from_ref::<Ring>(&owner);
        let _previous = self.owner.replace(Some(owner));
        self.ring.set(ring);
    }

    fn detach(&self) {
        self.end.take();
        self.ring.take();
        self.owner.take();
    }

    #[inline(always)]
    fn is_attached(&self) -> bool {
        !self.ring.get().is_null()
    }

    #[inline(always)]
    fn ring(&self) -> &Ring {
        // SAFETY: a ring that is not null is alive, and callers are done before it can be detached.
        unsafe { self.ring.get().as_ref() }.expect("the end is attached")
    }

    #[inline(always)]
    fn is_in_run(&self) -> bool {
        self.next.get() < self.end.get()
    }

    #[inline(always)]
    fn ring_if_in_run(&self, position: Position) -> Option<&Ring> {
        // SAFETY: as in `ring`, which is not null while there is a run.
        (position < self.end.get()).then(|| unsafe { &*self.ring.get() })
    }

    #[inline(always)]
    fn open_run(&self, end: Position) {
        assert!(self.is_attached());
        self.end.set(end);
    }

    /// The cost of the slots before `position` that has not gone back.
    #[inline(always)]
    fn outstanding(&self, position: Position) -> u16 {
        position.slots().wrapping_add(self.surcharge.get()).wrapping_sub(self.returned.get())
    }

    /// Accounts for an entry outside any run, which ends the run.
    #[inline(always)]
    fn charge(&self, cost: u16) {
        self.end.take();
        self.surcharge.set(self.surcharge.get().wrapping_add(cost).wrapping_sub(1));
    }
}

/// The writing end. A ring must have only one.
#[derive(Default)]
pub struct Producer {
    cursor: Cursor,
    last_head: Cell<Head>,
    /// How many of the annex's cells may be used.
    cells: Cell<u16>,
}

impl Producer {
    /// An end is attached once, to an empty ring.
    pub fn attach(&self, ring: impl Deref<Target = Ring> + 'static) {
        self.cursor.attach(Box::new(ring));
    }

    pub fn detach(&self) {
        self.cursor.detach();
    }

    #[inline(always)]
    pub fn is_attached(&self) -> bool {
        self.cursor.is_attached()
    }

    /// Changes with each entry.
    #[inline(always)]
    pub fn position(&self) -> usize {
        self.cursor.next.get().0
    }

    /// The credit that is known to be free.
    #[inline(always)]
    pub fn credit(&self) -> u16 {
        CREDIT.saturating_sub(self.cursor.outstanding(self.cursor.next.get().rounded_up()))
    }

    /// Asks the consumer for credit, which is likely to miss the cache. True if there was more.
    pub fn collect_credit(&self) -> bool {
        let returned = self.cursor.ring().returned.load(Ordering::Acquire); // credit
        self.cursor.returned.replace(returned) != returned
    }

    /// Where an entry with this head goes. Once the answer is a new slot, it stays one.
    #[inline(always)]
    fn position_for(&self, head: Head) -> Position {
        if head != self.last_head.get() {
            self.last_head.set(head);
            self.cursor.next.set(self.cursor.next.get().rounded_up());
        }
        self.cursor.next.get()
    }

    /// Publishes an entry whose cost is known to be free.
    #[inline(always)]
    pub fn push(&self, cost: u16, head: Head, body: &[u8]) {
        assert!(cost > 0 && cost <= self.credit());
        self.cursor.next.set(self.cursor.ring().write(self.position_for(head), head, body));
        self.cursor.charge(cost);
    }

    pub fn open_annex(&self) {
        self.cells.set(CELLS as u16);
    }

    /// Publishes a long entry of cost one, if a cell is known to be free.
    #[inline]
    pub fn push_long(&self, head: Head, body: &[u8]) -> bool {
        assert!(body.len() <= LONG_BODY);
        let position = self.cursor.next.get().rounded_up();
        if self.cursor.outstanding(position) >= self.cells.get() {
            return false;
        }
        let ring = self.cursor.ring();
        let cell = ring.cell(position).to_write(0..body.len().div_ceil(8));
        // SAFETY: the cell holds `body`, and its last entry's credit is back.
        unsafe { ptr::copy_nonoverlapping(body.as_ptr(), cell.cast(), body.len()) };
        let mut length = [0; BODY];
        length[..8].copy_from_slice(&(body.len() as u64).to_ne_bytes());
        self.cursor.next.set(ring.write(position, head, &length));
        true
    }

    #[inline(always)]
    pub fn is_in_run(&self) -> bool {
        self.cursor.is_in_run()
    }

    /// Lets [`Self::push_in_run`] succeed as far as credit is known to be free.
    #[inline(always)]
    pub fn open_run(&self) {
        self.cursor.open_run(self.cursor.next.get().rounded_up().slots_on(self.credit().into()));
    }

    #[inline(always)]
    pub fn close_run(&self) {
        self.cursor.end.take();
    }

    /// Publishes an entry of cost one, if it falls within the run. Before it begins a slot, it asks.
    #[inline(always)]
    pub fn push_in_run(&self, head: Head, body: &[u8], may_begin: impl FnOnce() -> bool) -> bool {
        if self.position_for(head).offset() == 0 && !may_begin() {
            return false;
        }
        let position = self.cursor.next.get();
        let Some(ring) = self.cursor.ring_if_in_run(position) else { return false };
        self.cursor.next.set(ring.write(position, head, body));
        true
    }
}

/// The reading end. A ring must have only one.
#[derive(Default)]
pub struct Consumer {
    cursor: Cursor,
    /// Where the last long entry ended, and its length. The next is likely to be the same.
    last_long: Cell<(Position, usize)>,
}

impl Consumer {
    /// An end is attached once, to an empty ring.
    pub fn attach(&self, ring: impl Deref<Target = Ring> + 'static) {
        self.cursor.attach(Box::new(ring));
    }

    pub fn detach(&self) {
        self.cursor.detach();
    }

    #[inline(always)]
    pub fn is_attached(&self) -> bool {
        self.cursor.is_attached()
    }

    /// The head of the oldest entry, which stays in the ring until it is popped.
    #[inline(always)]
    pub fn front(&self) -> Option<Head> {
        let (ring, position) = (self.cursor.ring(), self.cursor.next.get());
        if let (end, len) = self.last_long.get()
            && end == position
        {
            let cell = ptr::from_ref(ring.cell(position));
            (0..len).step_by(64).for_each(|offset| prefetch(cell.wrapping_byte_add(offset)));
        }
        let here = ring.head_at(position);
        // Entries often come in pairs, whose lines should cross together.
        prefetch(ring.slot(position.rounded_up().slots_on(1)));
        if here.is_some() || position.offset() == 0 {
            return here;
        }
        let beyond = ring.head_at(position.slots_on(1))?;
        // The producer has moved on, so this slot's count is final now.
        ring.head_at(position).or_else(|| {
            self.cursor.next.set(position.slots_on(1));
            Some(beyond)
        })
    }

    /// The full-length body that [`Self::front`] found.
    #[inline(always)]
    pub fn words(&self) -> Words {
        self.cursor.ring().words(self.cursor.next.get())
    }

    /// The entry after the full-length one that [`Self::front`] found, if it has that one's head.
    #[inline(always)]
    pub fn following(&self) -> Option<Words> {
        let (ring, position) = (self.cursor.ring(), self.cursor.next.get());
        let next = position.slots_on(1);
        (ring.head_at(next) == ring.head_at(position)).then(|| ring.words(next))
    }

    /// The length of the long entry that [`Self::front`] found, unless that is impossible.
    #[inline(always)]
    pub fn long_len(&self) -> Option<usize> {
        Some(self.words()[0] as usize).filter(|&len| len <= LONG_BODY)
    }

    /// Copies out the long entry that [`Self::front`] found. Pop it as one of full length.
    #[inline]
    pub fn read_long(&self, body: &mut [u8]) {
        assert!(body.len() <= LONG_BODY);
        let position = self.cursor.next.get();
        let cell = self.cursor.ring().cell(position).to_read(0..body.len().div_ceil(8));
        // SAFETY: the cell is as long as `body`, and the producer leaves a published one alone.
        unsafe { ptr::copy_nonoverlapping(cell.cast(), body.as_mut_ptr(), body.len()) };
        self.last_long.set((position.slots_on(1), body.len()));
    }

    /// Removes the entry that [`Self::front`] found, into a `body` of its length. True if credit
    /// went back, which the producer may be waiting to hear.
    #[inline(always)]
    #[must_use]
    pub fn pop(&self, cost: u16, body: &mut [u8]) -> bool {
        let Cursor { next, returned, .. } = &self.cursor;
        next.set(self.cursor.ring().read(next.get(), body));
        self.cursor.charge(cost);
        let owed = self.cursor.outstanding(next.get());
        if owed >= CREDIT_BATCH {
            returned.set(returned.get().wrapping_add(owed));
            self.cursor.ring().returned.store(returned.get(), Ordering::Release); // credit
        }
        owed >= CREDIT_BATCH
    }

    /// Lets [`Self::pop_in_run`] succeed until credit is about to be due.
    #[inline(always)]
    pub fn open_run(&self) {
        let next = self.cursor.next.get();
        let slots = (CREDIT_BATCH - 1).saturating_sub(self.cursor.outstanding(next));
        self.cursor.open_run(next.slots_on(slots.into()));
    }

    #[inline(always)]
    pub fn close_run(&self) {
        self.cursor.end.take();
    }

    #[inline(always)]
    pub fn is_in_run(&self) -> bool {
        self.cursor.is_in_run()
    }

    /// Removes the oldest entry, if it is at hand within the run and has this head, of cost one.
    #[inline(always)]
    pub fn pop_in_run(&self, head: Head, body: &mut [u8]) -> bool {
        let position = self.cursor.next.get();
        let Some(ring) = self.cursor.ring_if_in_run(position) else { return false };
        let filled = ring.mark(position) ^ (head | position.lap());
        if filled > FILLED || filled <= position.offset() as u64 {
            return false;
        }
        self.cursor.next.set(ring.read(position, body));
        true
    }
}

/// Asks for the cache line, and does not wait for it.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    // SAFETY: a prefetch is a hint, and has no effect that a program can observe.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly));
    }
}

/// As [`prefetch`], and takes the line from the other cores.
#[inline(always)]
pub fn prefetch_to_write<T>(address: *const T) {
    // SAFETY: as in `prefetch`. The few x86-64 processors that lack the instruction ignore it.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly));
    }
}

/// Copies up to [`BODY`] bytes as two overlapping moves, where `memcpy` would cost a call.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`].
#[inline(always)]
unsafe fn copy_short(source: *const u8, target: *mut u8, len: usize) {
    // SAFETY: each arm below passes a width of at most `len`, so both moves are in range.
    let both_ends = |width: usize| unsafe {
        ptr::copy_nonoverlapping(source, target, width);
        if len > width {
            ptr::copy_nonoverlapping(source.add(len - width), target.add(len - width), width);
        }
    };
    match len {
        8..16 => both_ends(8),
        16..32 => both_ends(16),
        32.. => both_ends(32),
        4..8 => both_ends(4),
        2..4 => both_ends(2),
        1 => both_ends(1),
        0 => {}
    }
}
