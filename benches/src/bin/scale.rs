//! Whether a message costs more when there are many idle peers, or long queues.
//!
//!     nearwire run -n 65 --no-bind -- target/release/scale

use nearwire::{Channel, Config, Request, Result, World};
use nearwire_benches::{Arena, agree_over, pin_to_core, ping_pong};

const SHORT: u32 = 1000;
const LONG: u32 = 100_000;

fn main() -> Result<()> {
    let crowd = nearwire::init()?;
    // Every pair has its rings, as after an all-to-all.
    crowd.alltoall(&vec![0u8; 1000 * crowd.size()], &mut vec![0; 1000 * crowd.size()])?;
    if crowd.rank() < 2 {
        let two = crowd.subgroup(&[0, 1])?;
        let pair =
            Config::from_env()?.init_with(two.rank(), 2, |own, all| two.allgather(own, all))?;
        pin_to_core(pair.rank());
        // Until the others sleep, a step takes so long that it would pass for a whole slice.
        std::thread::sleep(std::time::Duration::from_millis(200));
        race(&crowd, &pair)?;
    }
    crowd.barrier()
}

fn race(crowd: &World, pair: &World) -> Result<()> {
    let (leads, other) = (pair.rank() == 0, 1 - pair.rank());
    let channel = pair.channel(other)?;
    let mut arena = Arena::new(leads, agree_over(&channel, leads), ["many", "few"]);
    for (name, is_any) in [("8 B latency", false), ("8 B latency, any source", true)] {
        let round_trip = |world: &World| {
            let to = world.channel(other).unwrap();
            let from = if is_any { world.any() } else { (*to).clone() };
            move || {
                let send = |value: &mut u64| to.send(1, value).unwrap();
                ping_pong(leads, &mut 0, send, |value| _ = from.recv_into(1, value).unwrap());
            }
        };
        let name = format!("{name}, {} idle peers / none", crowd.size() - 2);
        arena.duel(&name, 2, round_trip(crowd), round_trip(pair));
    }
    let own = pair.channel(pair.rank())?;
    type Flood = fn(&Channel, u32);
    for (name, flood) in [("posted", posted as Flood), ("unmatched", unmatched)] {
        let short = || (0..LONG / SHORT).for_each(|_| flood(&own, SHORT));
        arena.duel(&format!("{LONG} {name} / {SHORT}"), LONG, || flood(&own, LONG), short);
    }
    Ok(())
}

/// Each has its own tag, and the youngest is matched first.
fn posted(own: &Channel, count: u32) {
    let requests: Vec<Request<u64>> = (0..count).map(|tag| own.irecv(tag, 0).unwrap()).collect();
    (0..count).rev().for_each(|tag| own.send(tag, &0u64).unwrap());
    requests.into_iter().for_each(|request| _ = request.wait().unwrap());
}

fn unmatched(own: &Channel, count: u32) {
    (0..count).for_each(|tag| own.send(tag, &0u64).unwrap());
    (0..count).rev().for_each(|tag| _ = own.recv_into(tag, &mut 0u64).unwrap());
}
