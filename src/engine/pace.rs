//! What a wait does while nothing happens: spin, then yield, then sleep.
//!
//! Which of these pays depends on who else wants the core, and what a yield does tells.

use std::time::{Duration, Instant};

use crate::sys::yield_briefly;
use crate::transport::shm::Polls;

/// Idle passes between two looks at the clock.
const SPINS: u32 = 96;
/// As that, while others want the core.
const YIELDS: u32 = 16;
/// How long to spin before the first yield, when the core is ours.
const SPIN_TIME: Duration = Duration::from_micros(50);
/// While others want the core, this many yields pass between two checks that they still do.
const YIELDS_PER_COUNT: u32 = 64;
/// A yield that takes longer than this has given away a time slice.
const SLICE: Duration = Duration::from_micros(700);
/// How long to believe that before trying again, as a multiple of the time lost: for the first such
/// yield, for the second that comes soon after, and so on.
const SLICE_MEMORY: [u32; 4] = [0, 2, 8, 30];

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
    /// Whether the job's own ranks take turns on the cores. Those that compute are then doing what
    /// we wait for, and being woken ahead of them would only interrupt that.
    pub is_crowded: bool,
    /// Since the last count of switches, and what that was.
    yields: u32,
    switches: u64,
    /// How many yields have lost a slice since a count last came without any.
    lost_slices: usize,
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
        Self {
            company: Company::None,
            patience,
            is_crowded: false,
            yields: 0,
            switches: 0,
            lost_slices: 0,
        }
    }

    /// How many times a wait may spin without asking.
    #[inline]
    pub fn spins(&self) -> u32 {
        if self.company == Company::Brief || self.patience.is_zero() { 0 } else { SPINS }
    }

    /// For a wait on a lane. Only yields that nobody needs to time can be left to that, and it
    /// says how many it has `made` since it last asked.
    #[inline]
    pub fn for_lane(&mut self, made: u32) -> Polls {
        if made > 0 {
            self.count_yields(made);
        }
        let may_yield = self.is_crowded && self.is_yielding();
        Polls { spins: self.spins(), yields: if may_yield { YIELDS } else { 0 } }
    }

    #[inline]
    fn is_yielding(&self) -> bool {
        self.company == Company::Brief && !self.patience.is_zero()
    }

    /// For a wait that polls just one thing, and has done so `polls` times. False if that is enough.
    #[inline(always)]
    pub fn linger(&mut self, polls: u32) -> bool {
        if polls < self.spins() {
            std::hint::spin_loop();
            return true;
        }
        self.is_yielding() && polls < YIELDS && self.give_way()
    }

    #[inline]
    pub fn rest(&mut self, lull: &mut Lull) -> Rest {
        if lull.spins < self.spins() {
            std::hint::spin_loop();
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
            _ => _ = self.give_way(),
        }
        lull.spins = 0;
        Rest::Waited
    }

    /// As [`yield_briefly`].
    fn give_way(&mut self) -> bool {
        let before = (!self.is_crowded).then(Instant::now);
        let was_brief = yield_briefly();
        if let Some(lost) = before.map(|before| before.elapsed()).filter(|&time| time > SLICE) {
            let memory = SLICE_MEMORY[self.lost_slices.min(SLICE_MEMORY.len() - 1)];
            let until = Instant::now() + lost.min(SLICE * 10) * memory;
            (self.company, self.yields) = (Company::Greedy { until }, 0);
            self.lost_slices += 1;
        } else {
            self.count_yields(1);
        }
        was_brief
    }

    /// Now and then, finds out whether they gave the core to anyone.
    fn count_yields(&mut self, more: u32) {
        self.yields += more;
        if self.company != Company::Brief || self.yields >= YIELDS_PER_COUNT {
            if self.yields >= YIELDS_PER_COUNT {
                (self.yields, self.lost_slices) = (0, 0);
            }
            let switches = crate::sys::process::forced_switches();
            let is_shared = switches != std::mem::replace(&mut self.switches, switches);
            self.company = if is_shared { Company::Brief } else { Company::None };
        }
    }
}
