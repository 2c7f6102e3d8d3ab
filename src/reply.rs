//! Half of a cache line that both directions of a link share, holding a copy of a ring's newest entry.
//!
//! A reply in a ring costs two crossings between the cores: one to take its slot's line from the
//! reader that polls it, and one to fetch it back. A reply in the line that has just brought the
//! question costs only the second.
//!
//! The writer may replace the copy at any time, since the ring has the entry too. `key` names the
//! entry and never repeats, so a reader that finds it before and after the words has them whole.
//!
//! | Field | Orders |
//! |---|---|
//! | `key` | *reply*: the words, and all earlier entries, before the reads |
//! | `words` | *replaced*: the end of the old key before any new word |

use crate::sync::{AtomicU64, Ordering};

/// A head, and a short body.
pub type Words = [u64; 3];

/// Zero, as a key, names no entry.
#[derive(Default)]
#[repr(C)]
pub struct Reply {
    key: AtomicU64,
    words: [AtomicU64; 3],
}

impl Reply {
    /// There must be only one writer.
    #[inline(always)]
    pub fn write(&self, key: u64, words: Words) {
        self.key.store(0, Ordering::Relaxed);
        for (place, word) in self.words.iter().zip(words) {
            place.store(word, Ordering::Release); // replaced
        }
        self.key.store(key, Ordering::Release); // reply
    }

    #[inline(always)]
    pub fn read(&self, is_wanted: impl FnOnce(u64) -> bool) -> Option<Words> {
        let key = self.key.load(Ordering::Acquire); // reply
        if key == 0 || !is_wanted(key) {
            return None;
        }
        let words = self.words.each_ref().map(|word| word.load(Ordering::Acquire)); // replaced
        (self.key.load(Ordering::Relaxed) == key).then_some(words)
    }
}
