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
/// Entries between two looks by the consumer at what it owes and what lies ahead.
const STRIDE: u16 = capacity(16, 1) as u16;
/// The credit that a drained ring always has.
pub const ASSURED_CREDIT: u16 = CREDIT - CREDIT_BATCH - STRIDE + 2;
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
    /// The entry's number, with its cost beyond one unit in the upper half.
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
///
/// Both ends keep their counters so that an entry of cost one changes only `position`: each store
/// queues behind those that wait for a slot's line, and a full queue stalls the stream.
pub struct Producer<R> {
    ring: R,
    position: u16,
    /// The position at which the credit in hand runs out.
    limit: u16,
    /// All that has been spent beyond one unit an entry.
    surcharge: u16,
    /// What the consumer had returned when last asked.
    returned: u16,
}

impl<R: Deref<Target = Ring>> Producer<R> {
    pub fn new(ring: R) -> Self {
        Self { ring, position: 0, limit: 0, surcharge: 0, returned: 0 }
    }

    /// Whether credit already in hand covers `cost`.
    #[inline]
    pub fn affords(&self, cost: u16) -> bool {
        cost <= self.limit.wrapping_sub(self.position)
    }

    /// Takes in hand the credit that is free, up to `most`. True if the consumer had returned more.
    pub fn collect_credit(&mut self, most: u16) -> bool {
        let (spent, before) = (self.position.wrapping_add(self.surcharge), self.returned);
        let free = |returned| CREDIT.saturating_sub(spent.wrapping_sub(returned));
        // The consumer's line is likely to miss the cache, so what is known to be free goes first.
        if free(self.returned) < most {
            self.returned = self.ring.returned.load(Ordering::Acquire); // credit
        }
        self.limit = self.position.wrapping_add(free(self.returned).min(most));
        self.returned != before
    }

    /// Publishes an entry that [`Self::affords`] has allowed.
    #[inline(always)]
    pub fn push(&mut self, cost: u16, head: Head, body: &[u8]) {
        assert!(cost > 0 && self.affords(cost) && body.len() <= BODY);
        let (slot, position) = (self.ring.slot(self.position), self.position.wrapping_add(1));
        // SAFETY: with credit in hand the consumer is done with this slot, and `body` fits.
        slot.entry.with_mut(|entry| unsafe {
            copy_short(body.as_ptr(), (&raw mut (*entry).body).cast(), body.len());
            (*entry).head = head;
        });
        slot.mark.store(u32::from(cost - 1) << 16 | u32::from(position), Ordering::Release); // publish
        self.position = position;
        if cost > 1 {
            self.limit = self.limit.wrapping_sub(cost - 1);
            self.surcharge = self.surcharge.wrapping_add(cost - 1);
        }
    }
}

/// The reading end. A ring must have only one.
pub struct Consumer<R> {
    ring: R,
    position: u16,
    surcharge: u16,
    returned: u16,
    /// The last position that was found empty.
    awaited: u16,
}

impl<R: Deref<Target = Ring>> Consumer<R> {
    pub fn new(ring: R) -> Self {
        Self { ring, position: 0, surcharge: 0, returned: 0, awaited: 0 }
    }

    /// The oldest entry, which stays in the ring until it is popped.
    #[inline(always)]
    pub fn front(&mut self) -> Option<Front<'_, R>> {
        let position = self.position;
        let mark = self.ring.slot(position).mark.load(Ordering::Acquire); // publish
        if mark as u16 != position.wrapping_add(1) {
            self.awaited = position;
            return None;
        }
        Some(Front { consumer: self, position, surcharge: (mark >> 16) as u16 })
    }

    #[inline(never)]
    fn settle(&mut self, surcharge: u16) -> bool {
        self.surcharge = self.surcharge.wrapping_add(surcharge);
        // Behind the producer, fetch many lines at once. Level with it, that would take them away.
        if self.position.is_multiple_of(STRIDE) && self.awaited != self.position.wrapping_sub(1) {
            (0..STRIDE).for_each(|ahead| prefetch(self.ring.slot(self.position + ahead)));
        }
        let consumed = self.position.wrapping_add(self.surcharge);
        let is_due = consumed.wrapping_sub(self.returned) >= CREDIT_BATCH;
        if is_due {
            self.returned = consumed;
            self.ring.returned.store(consumed, Ordering::Release); // credit
        }
        is_due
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
        ptr::copy_nonoverlapping(source.add(len - width), target.add(len - width), width);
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

#[inline]
fn prefetch(slot: &Slot) {
    let address = ptr::from_ref(slot);
    // SAFETY: a prefetch is a hint, and has no effect that a program can observe.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly));
    }
}

/// A published entry. Reads are volatile, so that a value once checked is not fetched again.
pub struct Front<'a, R> {
    consumer: &'a mut Consumer<R>,
    position: u16,
    surcharge: u16,
}

impl<R: Deref<Target = Ring>> Front<'_, R> {
    #[inline]
    fn read<T>(&self, read: impl FnOnce(*const Entry) -> T) -> T {
        self.consumer.ring.slot(self.position).entry.with(read)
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
    #[inline(always)]
    pub fn copy_body(&self, bytes: &mut [u8]) {
        assert!(bytes.len() <= BODY);
        // SAFETY: the entry is published, and the body is at least as long as `bytes`.
        self.read(|entry| unsafe {
            let body = (&raw const (*entry).body).cast();
            copy_short(body, bytes.as_mut_ptr(), bytes.len());
        });
    }

    /// Removes the entry. True if credit went back, which the producer may be waiting to hear.
    #[inline]
    #[must_use]
    pub fn pop(self) -> bool {
        let Self { consumer, position, surcharge } = self;
        consumer.position = position.wrapping_add(1);
        (surcharge != 0 || consumer.position.is_multiple_of(STRIDE)) && consumer.settle(surcharge)
    }
}
