//! What this process has done, for tests to read.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub fn subtract(&self, amount: u64) {
        self.0.fetch_sub(amount, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

macro_rules! counters {
    ($($counter:ident),+) => {
        $(pub static $counter: Counter = Counter(AtomicU64::new(0));)+

        pub fn named(name: &str) -> Option<&'static Counter> {
            let all = [$((stringify!($counter), &$counter)),+];
            all.into_iter().find(|entry| entry.0.eq_ignore_ascii_case(name)).map(|entry| entry.1)
        }
    };
}

counters!(
    SENDS,
    WRITES,
    WRITTEN_BYTES,
    INLINE,
    SIGNALLED,
    REGISTRATIONS,
    REGISTERED_BYTES,
    REMOTE_WRITABLE_BYTES,
    LIVE_OBJECTS,
    RNR_WAITS
);
