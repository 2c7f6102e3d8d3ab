//! The whole engine over the simulated device, with everything drawn from a seed: the traffic, each
//! device's delays and queue depths, and the request at which a queue pair fails.
//!
//! `SIMULATION_SEEDS=7..8 cargo test seeded` repeats one seed, and a wider range tries more. The
//! adapter is a thread, so a seed gives the same events, but not the same timing.

use std::ops::Range;
use std::panic::{catch_unwind, resume_unwind};

use fastrand::Rng;
use nearwire::{Result, World};
use nearwire_soak::Flow;

use crate::harness::*;
use crate::os;

const RANKS: usize = 3;
const ROUNDS: usize = 12;

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("SIMULATION_SEEDS") else { return 0..40 };
    let (first, end) = range.split_once("..").expect("a range such as 7..8");
    first.parse().unwrap()..end.parse().unwrap()
}

fn device(random: &mut Rng) -> String {
    let mut one_of = |values: &[u32]| *random.choice(values).unwrap();
    let (delay, depth) = (one_of(&[0, 0, 20, 300]), one_of(&[1, 2, 5, 64, 16_384]));
    let (inline, largest) = (one_of(&[0, 64, 256]), one_of(&[65_536, 300_000, 1 << 30]));
    let (scale, delivered) = (one_of(&[30, 300, 1000]), ["no", "yes"][one_of(&[0, 1]) as usize]);
    // The first request is the probe of a path.
    let failure = format!("break={} delivered={delivered}", random.u32(2..scale));
    let failure = if random.bool() { failure } else { String::new() };
    format!(
        "seed={} delay={delay} depth={depth} inline={inline} largest={largest} {failure}",
        random.u32(..)
    )
}

/// In each round every pair trades a burst, in an order that all ranks keep to.
fn traffic(world: &World, seed: u64) -> Result<()> {
    let pairs = (0..RANKS * RANKS).map(|pair| (pair / RANKS, pair % RANKS, pair as u64));
    let ours = pairs.filter(|&(from, to, _)| from != to && [from, to].contains(&world.rank()));
    let flow = |(from, to, pair)| (from, to, Flow::new(seed << 8 | pair, 40, from == world.rank()));
    let mut flows: Vec<_> = ours.map(flow).collect();
    for _ in 0..ROUNDS {
        for (from, to, flow) in &mut flows {
            if *from == world.rank() {
                flow.send(&world.channel(*to)?, drop)?;
            } else {
                flow.receive(&world.channel(*from)?)?;
            }
        }
    }
    Ok(())
}

#[test]
fn seeded_traffic_survives_delays_full_queues_and_failing_queue_pairs() {
    let mut fail_overs = 0;
    for seed in seeds() {
        let mut random = Rng::with_seed(seed);
        let devices = [(); RANKS].map(|()| device(&mut random));
        let job = job(RANKS).over(Carrier::Simulated).set("TRANSPORTS", "verbs,tcp");
        let job = job.set("SPIN", ["0", "1 ms"][random.usize(..2)]);
        let simulate = |rank: usize| {
            os::set_variable("SIMULATED_VERBS", &devices[rank]);
            let world = nearwire::init()?;
            traffic(&world, seed)?;
            for channel in
                (1..RANKS).map(|distance| world.channel((rank + distance) % RANKS).unwrap())
            {
                let (counters, may_fail) = (
                    channel.counters(),
                    [rank, channel.peer()].iter().any(|&end| devices[end].contains("break")),
                );
                assert!(counters.work_requests > 0 && (may_fail || counters.fail_overs == 0));
            }
            world.close()
        };
        let outcome = catch_unwind(|| job.run_before_init(simulate));
        let stderr = outcome.unwrap_or_else(|panic| {
            eprintln!(
                "repeat with SIMULATION_SEEDS={seed}..{}; the devices were {devices:#?}",
                seed + 1
            );
            resume_unwind(panic)
        });
        fail_overs += stderr.matches("going on over TCP").count();
    }
    assert!(is_a_rank() || fail_overs > 0 || seeds().count() < 10);
}
