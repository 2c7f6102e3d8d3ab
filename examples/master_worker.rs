//! A master and its workers trade 16-byte messages in lockstep, each carrying its step number.
//!
//! Random pauses drive the waiting ranks through spinning, yielding and sleeping, where a lost
//! wake-up would stall the job and a lost message would show as a wrong step.
//!
//!     nearwire run -n 5 -- target/release/examples/master_worker [ROUNDS]

use std::error::Error;
use std::time::{Duration, Instant};

use nearwire::{Tag, World};

const WORK: Tag = 1;
const RESULT: Tag = 2;

/// The step number, and a value.
type Message = [u64; 2];

fn main() -> Result<(), Box<dyn Error>> {
    let rounds = match std::env::args().nth(1) {
        Some(text) => {
            text.parse().map_err(|_| format!("ROUNDS must be a whole number, not {text:?}"))?
        }
        None => 200_000,
    };
    let world = nearwire::init()?;
    if world.size() < 2 {
        return Err("this needs workers: start it with `nearwire run -n 5 --`".into());
    }
    if world.rank() == 0 { master(&world, rounds) } else { worker(&world, rounds) }
}

fn master(world: &World, rounds: u64) -> Result<(), Box<dyn Error>> {
    let workers: Vec<_> =
        (1..world.size()).map(|rank| world.channel(rank)).collect::<Result<_, _>>()?;
    let (anyone, start) = (world.any(), Instant::now());
    let mut next_steps = vec![0; world.size()];
    for step in 0..rounds {
        for worker in &workers {
            worker.send(WORK, &[step, step * 3])?;
            sometimes_pause();
        }
        for _ in &workers {
            let mut result = Message::default();
            let worker = anyone.recv_into(RESULT, &mut result)?.source;
            assert_eq!(result, [step, step * 3 + worker as u64], "from rank {worker}");
            assert_eq!(next_steps[worker], step, "rank {worker} answered twice");
            next_steps[worker] += 1;
        }
    }
    println!("ok: {rounds} rounds with {} workers in {:.1?}", workers.len(), start.elapsed());
    Ok(())
}

fn worker(world: &World, rounds: u64) -> Result<(), Box<dyn Error>> {
    let master = world.channel(0)?;
    for step in 0..rounds {
        let mut work = Message::default();
        master.recv_into(WORK, &mut work)?;
        assert_eq!(work, [step, step * 3]);
        sometimes_pause();
        master.send(RESULT, &[step, work[1] + world.rank() as u64])?;
    }
    Ok(())
}

/// By default a wait yields after 50 µs and sleeps after 500 µs.
fn sometimes_pause() {
    match fastrand::u32(..4000) {
        0 => std::thread::sleep(Duration::from_micros(fastrand::u64(300..1000))),
        1..20 => {
            let end = Instant::now() + Duration::from_nanos(fastrand::u64(..100_000));
            while Instant::now() < end {}
        }
        _ => {}
    }
}
