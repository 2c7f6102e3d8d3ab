//! What the tests are written with.

mod job;
mod process;

use std::fs::File;
use std::path::PathBuf;

pub use job::*;
use nearwire::{Channel, Error, Peer, Result, World};
pub use process::*;

/// A size for each course that a message can take.
pub const COURSES: [usize; 6] = [0, 8, 1000, 20_000, 100_000, 3_000_000];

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
