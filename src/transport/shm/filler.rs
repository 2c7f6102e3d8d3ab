//! How to fill a block that the peer read last.
//!
//! A plain store must first take its line from the peer's cache. If the two cores share no cache,
//! that is less than half as fast as writing past the caches, to memory; if they do, it is faster.
//! Nothing tells the guest of a hypervisor which is so, or when that changes. So both ways are timed.

use std::time::Instant;

use crate::sys::{copy, copy_past_cache, drain_stores};

/// Below this, waiting for memory costs more than the lines do.
const SMALLEST: usize = 2 << 10;
/// The bytes between two trials; and as that, until a verdict has been confirmed.
const PERIOD: usize = 8 << 20;
const SHORT_PERIOD: usize = 256 << 10;
/// The gains at which bypassing begins, and ends. The reader must then fetch from memory, so a small
/// gain at this end is a loss in all.
const GAIN_TO_BEGIN: f32 = 1.4;
const GAIN_TO_GO_ON: f32 = 1.25;

pub struct Filler {
    bypasses_cache: bool,
    until_trial: usize,
    /// In a trial: the seconds that a byte took with plain stores.
    plain_time: Option<f32>,
    last_verdict: bool,
}

impl Filler {
    pub fn new() -> Self {
        Self {
            bypasses_cache: false,
            until_trial: SHORT_PERIOD,
            plain_time: None,
            last_verdict: false,
        }
    }

    #[inline]
    pub fn fill(&mut self, block: &mut [u8], bytes: &[u8]) {
        if bytes.len() < SMALLEST {
            return copy(block, bytes);
        }
        self.until_trial = self.until_trial.saturating_sub(bytes.len());
        match self.until_trial {
            0 => self.try_next_way(block, bytes),
            _ if self.bypasses_cache => copy_past_cache(block, bytes),
            _ => copy(block, bytes),
        }
    }

    #[cold]
    fn try_next_way(&mut self, block: &mut [u8], bytes: &[u8]) {
        match self.plain_time.take() {
            None => self.plain_time = Some(time(copy, block, bytes)),
            Some(plain_time) => self.judge(plain_time / time(copy_past_cache, block, bytes)),
        }
    }

    /// It takes two verdicts in a row to change the way, since an interrupt can spoil one.
    fn judge(&mut self, gain: f32) {
        let verdict = gain > if self.bypasses_cache { GAIN_TO_GO_ON } else { GAIN_TO_BEGIN };
        if std::mem::replace(&mut self.last_verdict, verdict) == verdict {
            (self.bypasses_cache, self.until_trial) = (verdict, PERIOD);
        } else {
            self.until_trial = SHORT_PERIOD;
        }
    }
}

fn time(way: fn(&mut [u8], &[u8]), block: &mut [u8], bytes: &[u8]) -> f32 {
    drain_stores();
    let start = Instant::now();
    way(block, bytes);
    drain_stores();
    start.elapsed().as_secs_f32() / bytes.len() as f32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_two_clear_verdicts_in_a_row_change_the_way() {
        let mut filler = Filler::new();
        let ways = [9.0, 0.6, 1.3, 1.3, 2.0, 2.0, 0.1, 1.3, 1.3, 1.1, 1.1].map(|gain| {
            filler.judge(gain);
            u8::from(filler.bypasses_cache)
        });
        assert_eq!(ways, [0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 0]);
    }

    #[test]
    fn blocks_are_whole_in_either_way_and_in_trials() {
        for bypasses_cache in [false, true] {
            let (mut filler, mut block) = (Filler { bypasses_cache, ..Filler::new() }, [0; 30_001]);
            for number in 1..30 {
                filler.fill(&mut block, &[number; 30_001]);
                assert!(block == [number; 30_001]);
            }
        }
    }
}
