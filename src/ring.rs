//! A single-producer, single-consumer ring in which an entry costs one cache line.
//!
//! All-zero memory is an empty ring. Each slot begins with a mark, which the producer sets to the
//! entry's number once the rest is written. Payload never occupies a mark's place and every lap
//! rewrites every mark, so a stale mark is always exactly one lap behind, however counters wrap.
//!
//! An entry costs one or more units of credit, out of [`CREDIT`]. As that is also the number of
//! slots, a producer with credit has a free slot. Higher costs let the caller bound other things
//! that an entry stands for, such as bytes in the heap.
//!
//! | Field | Writer | Orders |
//! |---|---|---|
//! | `mark` | producer | *publish*: the entry's writes before the consumer's reads |
//! | `returned` | consumer | *credit*: the consumer's reads before the slot's next writes |
//!
//! The other end may be a faulty process. No reference to an entry is ever made, any bytes are a
//! valid entry, and no index comes from shared memory, so the worst result is a wrong entry.

use std::ops::Deref;
use std::ptr;

use crossbeam_utils::CachePadded;

use crate::sync::{AtomicU16, AtomicU32, Ordering, UnsafeCell, capacity};

const SLOTS: usize = capacity(256, 4);
/// Units of credit that a producer starts with.
pub const CREDIT: u16 = SLOTS as u16;
/// Credit goes back in batches, so that its line seldom crosses between the cores.
pub const CREDIT_BATCH: u16 = capacity(32, 2) as u16;
/// The highest cost that a drained ring can always afford.
pub const MAX_COST: u16 = CREDIT - CREDIT_BATCH + 1;
/// Bytes in an entry's body.
pub const BODY: usize = 48;

/// The fixed part of an entry.
pub type Head = [u32; 3];
/// An entry's body, as numbers.
pub type Words = [u64; BODY / 8];

#[derive(Default)]
#[repr(C)]
struct Entry {
    head: Head,
    body: [u32; BODY / 4],
}

#[derive(Default)]
#[repr(C, align(64))]
struct Slot {
    /// The entry's number, with its cost in the upper half.
    mark: AtomicU32,
    entry: UnsafeCell<Entry>,
}

/// The memory that the two ends share.
#[repr(C)]
pub struct Ring {
    returned: CachePadded<AtomicU16>,
    slots: [Slot; SLOTS],
}

// SAFETY: the marks and the credit order all access to the entries, as the module header argues.
unsafe impl Sync for Ring {}

impl Default for Ring {
    fn default() -> Self {
        Self { returned: Default::default(), slots: std::array::from_fn(|_| Slot::default()) }
    }
}

impl Ring {
    #[inline]
    fn slot(&self, position: u16) -> &Slot {
        &self.slots[usize::from(position) % SLOTS]
    }
}

/// The writing end. A ring must have only one.
pub struct Producer<R> {
    ring: R,
    position: u16,
    spent: u16,
    credit: u16,
}

impl<R: Deref<Target = Ring>> Producer<R> {
    pub fn new(ring: R) -> Self {
        Self { ring, position: 0, spent: 0, credit: CREDIT }
    }

    /// Whether credit already in hand covers `cost`.
    #[inline]
    pub fn affords(&self, cost: u16) -> bool {
        cost <= self.credit
    }

    /// Takes up the credit that the consumer has returned.
    pub fn collect_credit(&mut self) {
        let returned = self.ring.returned.load(Ordering::Acquire); // credit
        self.credit = CREDIT.saturating_sub(self.spent.wrapping_sub(returned));
    }

    /// Publishes an entry that [`Self::affords`] has allowed.
    #[inline]
    pub fn push(&mut self, cost: u16, head: Head, body: &[u8]) {
        assert!(cost > 0 && self.affords(cost) && body.len() <= BODY);
        let slot = self.ring.slot(self.position);
        // SAFETY: with credit in hand the consumer is done with this slot, and `body` fits.
        slot.entry.with_mut(|entry| unsafe {
            ptr::copy_nonoverlapping(body.as_ptr(), (&raw mut (*entry).body).cast(), body.len());
            (*entry).head = head;
        });
        let position = self.position.wrapping_add(1);
        slot.mark.store(u32::from(cost) << 16 | u32::from(position), Ordering::Release); // publish
        self.position = position;
        self.spent = self.spent.wrapping_add(cost);
        self.credit -= cost;
    }
}

/// The reading end. A ring must have only one.
pub struct Consumer<R> {
    ring: R,
    position: u16,
    returned: u16,
    owed: u16,
}

impl<R: Deref<Target = Ring>> Consumer<R> {
    pub fn new(ring: R) -> Self {
        Self { ring, position: 0, returned: 0, owed: 0 }
    }

    /// The oldest entry, which stays in the ring until it is popped.
    #[inline]
    pub fn front(&mut self) -> Option<Front<'_, R>> {
        let mark = self.ring.slot(self.position).mark.load(Ordering::Acquire); // publish
        let cost = (mark >> 16) as u16;
        (mark as u16 == self.position.wrapping_add(1)).then_some(Front { consumer: self, cost })
    }
}

/// A published entry. Reads are volatile, so that a value once checked is not fetched again.
pub struct Front<'a, R> {
    consumer: &'a mut Consumer<R>,
    cost: u16,
}

impl<R: Deref<Target = Ring>> Front<'_, R> {
    #[inline]
    fn read<T>(&self, read: impl FnOnce(*const Entry) -> T) -> T {
        self.consumer.ring.slot(self.consumer.position).entry.with(read)
    }

    #[inline]
    pub fn head(&self) -> Head {
        // SAFETY: the entry is published, so the producer leaves it alone.
        self.read(|entry| unsafe { (&raw const (*entry).head).read_volatile() })
    }

    #[inline]
    pub fn words(&self) -> Words {
        // SAFETY: the entry is published, so the producer leaves it alone.
        bytemuck::cast(self.read(|entry| unsafe { (&raw const (*entry).body).read_volatile() }))
    }

    /// Fills `bytes` from the start of the body.
    #[inline]
    pub fn copy_body(&self, bytes: &mut [u8]) {
        assert!(bytes.len() <= BODY);
        // SAFETY: the entry is published, and the body is at least as long as `bytes`.
        self.read(|entry| unsafe {
            let body = (&raw const (*entry).body).cast();
            ptr::copy_nonoverlapping(body, bytes.as_mut_ptr(), bytes.len());
        });
    }

    /// Removes the entry. True if credit went back, which the producer may be waiting to hear.
    #[inline]
    #[must_use]
    pub fn pop(self) -> bool {
        let Self { consumer, cost } = self;
        consumer.position = consumer.position.wrapping_add(1);
        consumer.owed = consumer.owed.wrapping_add(cost);
        if consumer.owed < CREDIT_BATCH {
            return false;
        }
        consumer.returned = consumer.returned.wrapping_add(std::mem::take(&mut consumer.owed));
        consumer.ring.returned.store(consumer.returned, Ordering::Release); // credit
        true
    }
}
