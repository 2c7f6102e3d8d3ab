//! Compares ways of doing the same thing, on a machine whose timings swing.
//!
//! The distance between two virtual cores can change threefold from one second to the next, so
//! separate runs compare nothing. Here all contenders run on the same two cores in alternating
//! slices of about 2 ms, and the result is the median of the slice-by-slice ratios.

#[allow(unsafe_code, missing_docs)]
pub mod bare;

use std::hint::black_box;
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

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
    /// Prints nothing until [`Self::duel`].
    pub fn silent(is_leader: bool, agree: A, filters: Vec<String>) -> Self {
        Self { is_leader, agree, filters }
    }

    /// The leader prints the table's heading. The program's arguments select rows.
    pub fn new(is_leader: bool, agree: A, columns: [&str; 2]) -> Self {
        if is_leader {
            let [ours, theirs] = columns;
            println!("{:<52}{ours:>11}{theirs:>11}{:>7}  quartiles", "ns a message", "ratio");
        }
        Self::silent(is_leader, agree, std::env::args().skip(1).collect())
    }

    /// Whether the row is among those asked for.
    pub fn wants(&self, name: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|filter| name.contains(filter))
    }

    /// Times two steps, each of which moves `messages` messages, and prints the result.
    pub fn duel(
        &mut self,
        name: &str,
        messages: u32,
        mut ours: impl FnMut(),
        mut theirs: impl FnMut(),
    ) {
        if !self.wants(name) {
            return;
        }
        let times = self.race(&mut [&mut |steps| (0..steps).for_each(|_| ours()), &mut |steps| {
            (0..steps).for_each(|_| theirs())
        }]);
        let [ours, theirs] = [0, 1].map(|index| times[index].median() / f64::from(messages));
        let [low, ratio, high] = times[0].over(&times[1]).quartiles();
        if self.is_leader {
            println!("{name:<52}{ours:>11.1}{theirs:>11.1}{ratio:>7.2}  {low:.2}-{high:.2}");
        }
    }

    /// The nanoseconds that a step of each contender takes. Each is told how many steps to make.
    pub fn race(&mut self, contenders: &mut [&mut dyn FnMut(u32)]) -> Vec<Slices> {
        let steps: Vec<_> = contenders.iter_mut().map(|run| self.calibrate(run)).collect();
        let mut times = vec![Slices([0.0; SLICES]); contenders.len()];
        for slice in 0..SLICES {
            for ((run, time), &steps) in contenders.iter_mut().zip(&mut times).zip(&steps) {
                time.0[slice] = self.slice(run, steps);
            }
        }
        times
    }

    fn calibrate(&mut self, run: &mut dyn FnMut(u32)) -> u32 {
        let mut steps = 1;
        while (0..2).any(|_| self.slice(run, steps) * f64::from(steps) < SLICE.as_nanos() as f64) {
            steps *= 2;
        }
        steps
    }

    /// Nanoseconds a step, after one that is not timed.
    fn slice(&mut self, run: &mut dyn FnMut(u32), steps: u32) -> f64 {
        run(1);
        let start = Instant::now();
        run(steps);
        (self.agree)(start.elapsed().as_nanos() as f64 / f64::from(steps))
    }
}

/// A figure for each slice.
#[derive(Clone)]
pub struct Slices([f64; SLICES]);

impl Slices {
    /// The ratio, slice by slice.
    pub fn over(&self, other: &Self) -> Self {
        Self(std::array::from_fn(|slice| self.0[slice] / other.0[slice]))
    }

    /// The lower quartile, the median and the upper quartile.
    pub fn quartiles(&self) -> [f64; 3] {
        let mut values = self.0;
        values.sort_by(f64::total_cmp);
        [1, 2, 3].map(|quarter| values[SLICES * quarter / 4])
    }

    #[allow(missing_docs)]
    pub fn median(&self) -> f64 {
        self.quartiles()[1]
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

/// Writes every byte.
#[inline(never)]
pub fn produce(bytes: &mut [u8]) {
    let words = bytes.as_chunks_mut().0.iter_mut();
    words.zip(black_box(1u64)..).for_each(|(word, value)| *word = value.to_ne_bytes());
}

/// Reads every byte.
#[inline(never)]
pub fn consume(bytes: &[u8]) {
    black_box(
        bytes
            .as_chunks()
            .0
            .iter()
            .fold(0, |sum: u64, word| sum.wrapping_add(u64::from_ne_bytes(*word))),
    );
}

/// Keeps this thread on the n-th of the CPUs that it may use.
pub fn pin_to_core(index: usize) {
    let (allowed, mut only) = (sched_getaffinity(None).unwrap(), CpuSet::new());
    let cpu = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).nth(index);
    only.set(cpu.expect("this benchmark needs two CPUs"));
    sched_setaffinity(None, &only).unwrap();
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
