//! What a wait costs: the share of a core that it uses, and how soon it learns of a peer's death.
//!
//! It starts its own peers, each of which sends the time and then kills itself.

use std::process::Command;
use std::time::Duration;

use nearwire::{Channel, Error, Result};
use rustix::process::{Signal, getpid, kill_process};
use rustix::time::{ClockId, clock_gettime};

const LONG_WAIT: Duration = Duration::from_secs(3);
const DEATHS: usize = 20;

/// A way to be busy with a peer, that ends with the error which reports its death.
type Wait = fn(&Channel) -> Result<()>;

const WAITS: [(&str, Wait); 3] = [
    ("a blocking receive", |peer| peer.recv_into(2, &mut ()).map(drop)),
    ("a polling receive", |peer| peer.try_recv_into(2, &mut ()).map(drop)),
    ("a stream of sends", |peer| peer.send(2, &0u64)),
];

fn seconds(clock: ClockId) -> f64 {
    let time = clock_gettime(clock);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn main() -> Result<()> {
    if let Some(address) = std::env::args().nth(1) {
        return live_and_die(&nearwire::connect(&address)?);
    }
    let (cpu, wall) = with_peer(LONG_WAIT, |peer| {
        let before = [ClockId::ProcessCPUTime, ClockId::Monotonic].map(seconds);
        peer.recv_into(1, &mut 0f64)?;
        Ok((seconds(ClockId::ProcessCPUTime) - before[0], seconds(ClockId::Monotonic) - before[1]))
    })?;
    println!("a wait of {wall:.1} s uses {:.3}% of a core", 100.0 * cpu / wall);
    for (name, wait) in WAITS {
        let delay = |index| with_peer(Duration::from_millis(3 * index as u64), notice(wait));
        let mut delays = (0..DEATHS).map(delay).collect::<Result<Vec<_>>>()?;
        delays.sort_by(f64::total_cmp);
        let [median, worst] = [DEATHS / 2, DEATHS - 1].map(|index| delays[index] * 1e3);
        println!("{name} sees a death after {median:.1} ms, and at worst {worst:.1} ms");
    }
    Ok(())
}

/// Seconds from the peer's death to the error.
fn notice(wait: Wait) -> impl Fn(&Channel) -> Result<f64> {
    move |peer| {
        let error = std::iter::repeat_with(|| wait(peer)).find_map(Result::err);
        let noticed = seconds(ClockId::Monotonic);
        assert!(matches!(error, Some(Error::Closed { clean: false, .. })), "{error:?}");
        Ok(noticed - peer.recv::<f64>(1)?[0])
    }
}

fn with_peer<T>(life: Duration, measure: impl FnOnce(&Channel) -> Result<T>) -> Result<T> {
    let address = format!("local:idle-{}", std::process::id());
    let listener = nearwire::listen(&address)?;
    let mut child = Command::new(std::env::current_exe().unwrap()).arg(&address).spawn().unwrap();
    let result = listener.accept().and_then(|peer| {
        warm_up(&peer)?;
        peer.send(0, &life.as_secs_f64())?;
        measure(&peer)
    });
    child.wait().unwrap();
    result
}

/// A link that has been busy is the harder case: its peer is trusted for a while.
fn warm_up(peer: &Channel) -> Result<()> {
    (0..10_000).try_for_each(|_| peer.sendrecv(0, &0u64, peer, 0, &mut 0u64).map(drop))
}

fn live_and_die(peer: &Channel) -> Result<()> {
    warm_up(peer)?;
    std::thread::sleep(Duration::from_secs_f64(peer.recv::<f64>(0)?[0]));
    peer.send(1, &seconds(ClockId::Monotonic))?;
    kill_process(getpid(), Signal::KILL).unwrap();
    unreachable!("SIGKILL cannot be caught")
}
