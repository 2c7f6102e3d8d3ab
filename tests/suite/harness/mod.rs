//! What the tests are written with.

mod job;
mod process;

use std::fs::File;
use std::path::PathBuf;

pub use job::*;
use nearwire::{Channel, Error, Peer, Result, World};
pub use process::*;

/// A size for each course that a message can take.
pub const COURSES: [usize; 6] = [0, 8, 1000, 40_000, 100_000, 3_000_000];

/// A path that all ranks of this job share.
pub fn shared_path(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os(DIRECTORY).unwrap()).join(name)
}

/// Lets ranks order their steps without entering the library.
pub fn announce(event: &str) {
    File::create(shared_path(event)).unwrap();
}

#[track_caller]
pub fn await_event(event: &str) {
    eventually(|| shared_path(event).exists());
}

/// A barrier that does not enter the library.
pub fn meet(world: &World, event: &str) {
    announce(&format!("{event} at {}", world.rank()));
    (0..world.size()).for_each(|rank| await_event(&format!("{event} at {rank}")));
}

/// A second job of the same ranks, in which only those with the same number in `nodes` share memory.
///
/// The first allgather names the socket at which local ranks meet, so each node gets its own name.
pub fn on_nodes(outer: &World, nodes: &[u8]) -> Result<World> {
    let transports = if carrier() == Carrier::Simulated { "shm,verbs" } else { "shm,tcp" };
    let mut disguise = Some(nodes[outer.rank()] ^ nodes[0]);
    let config = nearwire::Config::from_env()?.set("transports", transports)?;
    config.init_with(outer.rank(), outer.size(), |own, all| {
        outer.allgather(own, all).map(|()| all[0] ^= disguise.take().unwrap_or(0))
    })
}

/// In a job of two: whether this is rank 0, and the channel to the other.
pub fn pair(world: &World) -> (bool, Channel) {
    (world.rank() == 0, world.channel(1 - world.rank()).unwrap())
}

/// The other rank's process id.
pub fn swap_pids(channel: &Channel) -> u32 {
    let mut pid = 0;
    channel.sendrecv(0, &std::process::id(), channel, 0, &mut pid).unwrap();
    pid
}

/// Bytes that differ for each number and at each offset.
pub fn contents(number: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(number as u64).fill(&mut bytes);
    bytes
}

#[track_caller]
pub fn assert_contents(bytes: &[u8], number: usize, len: usize) {
    assert_eq!(bytes.len(), len, "the length of message {number}");
    assert!(bytes == contents(number, len), "assertion: message {number} of {len} bytes is wrong");
}

/// Asserts that a result is an error of the given pattern.
macro_rules! assert_fails {
    ($result:expr, $pattern:pat $(if $guard:expr)?) => {
        match $result.map(drop).map_err(nearwire::Error::from) {
            Err($pattern) $(if $guard)? => {}
            other => panic!("assertion: expected {}, got {other:?}", stringify!($pattern)),
        }
    };
}
pub(crate) use assert_fails;

#[track_caller]
pub fn assert_mentions(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "assertion: {parts:?} in {text:?}");
}

/// Asserts that a result reports the death of this rank, as its transport does.
#[track_caller]
pub fn assert_died<T>(result: Result<T>, rank: usize) {
    let dead = Peer::Rank(rank);
    match carrier() {
        Carrier::Shm => assert_fails!(result, Error::Closed { peer, clean: false } if peer == dead),
        _ => assert_fails!(result, Error::PeerLost { peer } if peer == dead),
    }
}

/// As [`assert_died`], for a kill that may have fallen in the middle of a message.
#[track_caller]
pub fn assert_cut_off<T>(result: Result<T>, rank: usize) {
    assert_fails!(
        result,
        Error::Closed { peer, clean: false } | Error::PeerLost { peer } if peer == Peer::Rank(rank)
    );
}

/// In a job of two: swaps a message of each size between private buffers, and again between shared.
pub fn trade(world: &World, sizes: impl IntoIterator<Item = usize>) -> Result<()> {
    let (_, other) = pair(world);
    let plain = |error| if let Error::OnlyReceived { send, .. } = error { *send } else { error };
    for (number, len) in sizes.into_iter().enumerate() {
        let (outgoing, mut incoming) = (contents(2 * number + world.rank(), len), vec![0; len]);
        other.sendrecv(0, &outgoing, &other, 0, &mut incoming).map_err(plain)?;
        assert_contents(&incoming, 2 * number + other.peer(), len);
        let [mut echo, mut back] = [world.alloc(len)?, world.alloc(len)?];
        echo.copy_from_slice(&incoming);
        other.sendrecv(0, &echo, &other, 0, &mut back).map_err(plain)?;
        assert_contents(&back, 2 * number + world.rank(), len);
    }
    Ok(())
}

/// Every rank sends three sizes to every rank, and receives from any source.
pub fn trade_with_all(world: &World) -> Result<()> {
    let (sizes, mut sends) = ([8, 20_000, 300_000], Vec::new());
    for (rank, len) in (0..world.size()).flat_map(|rank| sizes.map(|len| (rank, len))) {
        sends.push(world.channel(rank)?.isend(0, contents(world.rank(), len))?);
    }
    let mut expected = vec![sizes.into_iter(); world.size()];
    for _ in 0..sends.len() {
        let message = world.any().recv(0)?;
        let source = message.status().source;
        assert_contents(&message, source, expected[source].next().unwrap());
    }
    sends.into_iter().try_for_each(|send| Ok::<_, Error>(send.wait().map(drop)?))?;
    world.barrier()
}
