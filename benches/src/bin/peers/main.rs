//! One rank of a race between an MPI library and nearwire's three interfaces, all in this process.
//!
//!     peers FOLDER PEER SUITE [PART_OF_A_ROW'S_NAME...]
//!
//! `peers/run.py` builds the shared objects in FOLDER, and starts this with the peer's launcher.
//! Rank 0 prints a line of JSON for each row.

#![allow(unsafe_code, reason = "calls into C")]

mod interface;
mod rows;
mod workloads;

use std::path::Path;

use interface::{Object, Rust, Shared};
use memmap2::MmapMut;
use nearwire_benches::bare::Bare;
use nearwire_benches::{Arena, ping_pong};
use serde_json::{Map, json};
use workloads::{CAPACITY, Contender, Place};

fn main() -> nearwire::Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [folder, peer, suite, filters @ ..] = &arguments[..] else {
        panic!("use make bench-peers")
    };
    let path = |name: &str| Path::new(folder).join(format!("{name}.so"));
    let libraries = [peer, "nearwire", "nearwire-mpi"].map(|name| Shared::open(&path(name)));
    // The peer has the launcher's connection, so ours all start at NEARWIRE_ROOT, one after another.
    for library in &libraries {
        (library.start)();
        (libraries[0].barrier)();
    }
    let world = nearwire::init()?;

    let (touch, leads) = (Object::open(&path("touch")), world.rank() == 0);
    let mut private = [(); 2].map(|()| MmapMut::map_anon(CAPACITY).unwrap());
    private.iter_mut().for_each(|buffer| buffer.fill(1));
    let place = Place {
        rank: world.rank() as _,
        size: world.size() as _,
        private: private.each_mut().map(|buffer| buffer.as_mut_ptr()),
        produce: touch.function("produce").unwrap(),
        consume: touch.function("consume").unwrap(),
    };
    let [mut peer, mut c, mut mpi] = libraries.map(|library| Contender::new(library, place));
    let mut rust = Contender::new(Rust::new(world.clone()), place);
    let other = (world.size() == 2).then(|| world.channel(1 - world.rank())).transpose()?;
    let mut bare = other.map(|other| Bare::new(&other, leads));
    let agree = |mut time: f64| world.broadcast(0, &mut time).map(|()| time).unwrap();
    let mut arena = Arena::silent(leads, agree, filters.into());

    for (name, workload, sizes) in rows::of_suite(suite) {
        for &len in sizes {
            if !arena.wants(&format!("[{name} {len}]")) {
                continue;
            }
            let can_run = [true, rust.can_run(workload), c.can_run(workload), true, bare.is_some()];
            let all: [(_, &mut dyn FnMut(u32)); _] = [
                ("peer", &mut |steps| peer.run(workload, len, steps)),
                ("rust", &mut |steps| rust.run(workload, len, steps)),
                ("c", &mut |steps| c.run(workload, len, steps)),
                ("mpi", &mut |steps| mpi.run(workload, len, steps)),
                ("ring", &mut |steps| {
                    let bare = bare.as_mut().unwrap();
                    (0..steps).for_each(|_| ping_pong(leads, bare, Bare::push, Bare::pop));
                }),
            ];
            let (names, mut runs): (Vec<_>, Vec<_>) =
                all.into_iter().zip(can_run).filter_map(|(one, can)| can.then_some(one)).unzip();
            let times = arena.race(&mut runs);
            let (mut nanoseconds, mut speedups, mut ring) = (Map::new(), Map::new(), None);
            for (name, time) in names.into_iter().zip(&times) {
                if name == "ring" {
                    ring = Some(time.median() / 2.0);
                    continue;
                }
                let each = time.median() / f64::from(workload.messages());
                nanoseconds.insert(name.into(), each.into());
                if name != "peer" {
                    speedups.insert(name.into(), times[0].over(time).quartiles().into());
                }
            }
            if leads {
                let row = json!({
                    "workload": name, "bytes": len, "core_to_core_ns": ring,
                    "ns": nanoseconds, "speedups": speedups,
                });
                println!("{row}");
            }
        }
    }
    [mpi, c, peer].iter().for_each(|contender| (contender.calls.finish)());
    Ok(())
}
