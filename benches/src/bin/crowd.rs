//! Times a round of common patterns, for jobs with more ranks than cores.
//!
//!     nearwire run -n 16 -- target/release/crowd

use std::time::Instant;

use nearwire::{Result, World};

const ROUNDS: u32 = 200;
const REPEATS: usize = 15;

fn main() -> Result<()> {
    let world = nearwire::init()?;
    let (rank, size) = (world.rank(), world.size());
    let ranks: Vec<_> = (0..size).map(|rank| world.channel(rank)).collect::<Result<_>>()?;
    let mut message = [0u64; 2];
    time(&world, "master and workers, 16 B", || {
        if rank > 0 {
            ranks[0].send(0, &message)?;
            return ranks[0].recv_into(0, &mut message).map(drop);
        }
        ranks[1..].iter().try_for_each(|worker| worker.recv_into(0, &mut message).map(drop))?;
        ranks[1..].iter().try_for_each(|worker| worker.send(0, &message))
    })?;
    let (left, right) = (&ranks[(rank + size - 1) % size], &ranks[(rank + 1) % size]);
    let (mut edges, mut ghosts) = ([[0u64; 1024]; 2], [[0u64; 1024]; 2]);
    time(&world, "ring halo, 8 KiB", || {
        edges.as_flattened_mut().fill(ghosts.as_flattened().iter().fold(1, |sum, cell| sum ^ cell));
        let [from_left, from_right] = &mut ghosts;
        world.scope(|scope| {
            scope.irecv(left, 1, from_left)?;
            scope.irecv(right, 2, from_right)?;
            scope.isend(right, 1, &edges[0])?;
            scope.isend(left, 2, &edges[1]).map(drop)
        })
    })?;
    time(&world, "allreduce, 8 B", || world.allreduce(&mut 1.0, nearwire::Max))?;
    time(&world, "barrier", || world.barrier())
}

fn time(world: &World, name: &str, mut round: impl FnMut() -> Result<()>) -> Result<()> {
    let mut times = Vec::new();
    for _ in 0..REPEATS {
        world.barrier()?;
        let start = Instant::now();
        (0..ROUNDS).try_for_each(|_| round())?;
        times.push(start.elapsed() / ROUNDS);
    }
    times.sort();
    if world.rank() == 0 {
        println!("{name:<28}{:>10.1?} a round, {} ranks", times[REPEATS / 2], world.size());
    }
    Ok(())
}
