//! What a wait does while nothing happens: spin, then yield, then sleep.
//!
//! Which of these pays depends on who else wants the core, and the time that a yield takes tells.

use std::time::{Duration, Instant};

/// Idle passes between two looks at the clock.
const SPINS: u32 = 64;
/// How long to spin before the first yield, when the core is ours.
const SPIN_TIME: Duration = Duration::from_micros(50);
/// A yield that takes longer than this has run something else.
const SWITCH: Duration = Duration::from_micros(2);
/// One that takes longer than this has given away a time slice.
const SLICE: Duration = Duration::from_micros(700);
/// How long to believe that before trying again, as a multiple of the time lost.
const SLICE_MEMORY: u32 = 30;

#[derive(Clone, Copy, PartialEq)]
enum Company {
    /// Nothing else wants this core.
    None,
    /// Others run briefly, as waiting ranks do. Spinning would only delay them.
    Brief,
    /// Others compute. A yield would wait out their slice, but a sleeper is woken ahead of them.
    Greedy { until: Instant },
}

pub struct Pace {
    company: Company,
    /// How long a wait stays awake.
    patience: Duration,
}

/// One stretch of a wait in which nothing has happened.
#[derive(Default)]
pub struct Lull {
    spins: u32,
    since: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Rest {
    /// Poll again at once.
    Spun,
    /// Poll again. The wait has become long enough to afford slower checks.
    Waited,
    Sleep,
}

impl Pace {
    pub fn new(patience: Duration) -> Self {
        Self { company: Company::None, patience }
    }

    /// How many times a wait may spin without asking.
    #[inline]
    pub fn spins(&self) -> u32 {
        if self.company == Company::Brief || self.patience.is_zero() { 0 } else { SPINS }
    }

    #[inline]
    pub fn rest(&mut self, lull: &mut Lull) -> Rest {
        if lull.spins < self.spins() {
            crate::sys::pause(lull.spins);
            lull.spins += 1;
            return Rest::Spun;
        }
        self.rest_longer(lull)
    }

    fn rest_longer(&mut self, lull: &mut Lull) -> Rest {
        let now = Instant::now();
        let idle = now - *lull.since.get_or_insert(now);
        match self.company {
            _ if idle >= self.patience => return Rest::Sleep,
            Company::Greedy { until } if now < until => return Rest::Sleep,
            Company::None if idle < SPIN_TIME => {}
            _ => self.give_way(now),
        }
        lull.spins = 0;
        Rest::Waited
    }

    fn give_way(&mut self, before: Instant) {
        std::thread::yield_now();
        let after = Instant::now();
        self.company = match after - before {
            lost if lost > SLICE => {
                Company::Greedy { until: after + lost.min(SLICE * 10) * SLICE_MEMORY }
            }
            lost if lost > SWITCH => Company::Brief,
            _ => Company::None,
        };
    }
}
