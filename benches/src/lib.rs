//! Compares two ways of doing the same thing, on a machine whose timings swing.
//!
//! The distance between two virtual cores can change threefold from one second to the next, so
//! separate runs compare nothing. Here both contenders run on the same two cores in alternating
//! slices of about 2 ms, and the result is the median of the slice-by-slice ratios.

use std::time::{Duration, Instant};

const SLICES: usize = 31;
const SLICE: Duration = Duration::from_millis(2);

/// One participant's side of a series of duels.
pub struct Arena<A> {
    is_leader: bool,
    /// Gives every participant the leader's number.
    agree: A,
    /// Only rows whose name contains one of these run, if there are any.
    filters: Vec<String>,
}

impl<A: FnMut(f64) -> f64> Arena<A> {
    /// The leader prints the table's heading. The program's arguments select rows.
    pub fn new(is_leader: bool, agree: A, columns: [&str; 2]) -> Self {
        if is_leader {
            let [ours, theirs] = columns;
            println!("{:<52}{ours:>11}{theirs:>11}{:>7}  quartiles", "ns a message", "ratio");
        }
        Self { is_leader, agree, filters: std::env::args().skip(1).collect() }
    }

    /// Times two steps, each of which moves `messages` messages.
    pub fn duel(
        &mut self,
        name: &str,
        messages: u32,
        mut ours: impl FnMut(),
        mut theirs: impl FnMut(),
    ) {
        if !self.filters.is_empty() && !self.filters.iter().any(|filter| name.contains(filter)) {
            return;
        }
        let steps = (self.calibrate(&mut ours), self.calibrate(&mut theirs));
        let pair = |_| (self.slice(&mut ours, steps.0), self.slice(&mut theirs, steps.1));
        let times: Vec<_> = (0..SLICES).map(pair).collect();
        let quartiles = |of: fn(&(f64, f64)) -> f64| {
            let mut values: Vec<_> = times.iter().map(of).collect();
            values.sort_by(f64::total_cmp);
            [1, 2, 3].map(|quarter| values[SLICES * quarter / 4])
        };
        let [ours, theirs] = [quartiles(|time| time.0), quartiles(|time| time.1)]
            .map(|time| time[1] / f64::from(messages));
        let [low, ratio, high] = quartiles(|time| time.0 / time.1);
        if self.is_leader {
            println!("{name:<52}{ours:>11.1}{theirs:>11.1}{ratio:>7.2}  {low:.2}-{high:.2}");
        }
    }

    fn calibrate(&mut self, step: &mut impl FnMut()) -> u32 {
        let mut steps = 1;
        while (0..2).any(|_| self.slice(step, steps) * f64::from(steps) < SLICE.as_nanos() as f64) {
            steps *= 2;
        }
        steps
    }

    /// Nanoseconds a step, after one that is not timed.
    #[inline(never)]
    fn slice(&mut self, step: &mut impl FnMut(), steps: u32) -> f64 {
        let mut start = Instant::now();
        for index in 0..=steps {
            step();
            if index == 0 {
                start = Instant::now();
            }
        }
        (self.agree)(start.elapsed().as_nanos() as f64 / f64::from(steps))
    }
}

/// For [`Arena::new`], between two ranks.
pub fn agree_over(channel: &nearwire::Channel, is_leader: bool) -> impl FnMut(f64) -> f64 {
    const TIME: nearwire::Tag = 1000;
    move |mut time| {
        let agreed = if is_leader {
            channel.send(TIME, &time)
        } else {
            channel.recv_into(TIME, &mut time).map(drop)
        };
        agreed.map(|()| time).unwrap()
    }
}

/// Messages in a stream between two acknowledgements.
pub const WINDOW: u32 = 64;

/// One round trip, as one side makes it.
#[inline(always)]
pub fn ping_pong<S>(
    is_leader: bool,
    side: &mut S,
    mut send: impl FnMut(&mut S),
    mut receive: impl FnMut(&mut S),
) {
    if is_leader {
        send(side);
        receive(side);
    } else {
        receive(side);
        send(side);
    }
}

/// [`WINDOW`] messages from the leader and one back, as one side makes them.
#[inline(always)]
pub fn window<S>(
    is_leader: bool,
    side: &mut S,
    mut send: impl FnMut(&mut S),
    mut receive: impl FnMut(&mut S),
) {
    if is_leader {
        (0..WINDOW).for_each(|_| send(side));
        receive(side);
    } else {
        (0..WINDOW).for_each(|_| receive(side));
        send(side);
    }
}
