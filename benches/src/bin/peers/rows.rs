//! Which workloads run, and at which sizes.

use crate::interface::{COLLECTIVES, Collective};
use crate::workloads::Workload::{self, *};

const K: usize = 1 << 10;
const M: usize = 1 << 20;

pub type Series = (&'static str, Workload, &'static [usize]);

/// Besides the round sizes, these have odd ones, and both sides of each threshold of ours.
const PAIR: [Series; 15] = [
    ("latency", Latency, &[8, 17, 56, 57, 256, 257, 4 * K, 16 * K, 32 * K, 32 * K + 1, 64 * K, M]),
    ("latency, any source", AnySource, &[8]),
    ("latency, alloc", Allocated, &[32 * K + 1, 64 * K, M]),
    (
        "touched latency",
        Touched,
        &[256, 1000, 4 * K, 20_000, 64 * K, 256 * K, 256 * K + 8, M, 4 * M],
    ),
    ("touched latency, loan", Loaned, &[8, 256, 4 * K, 64 * K, M]),
    ("touched latency, unaligned", Unaligned, &[1000, 100_000, M]),
    ("latency, strided", Strided, &[512, 32 * K, M]),
    ("touched stream", Stream, &[8, 256, 4 * K, 64 * K, M]),
    ("window", Window, &[8, 256, 4 * K, 20_000, 64 * K, 192 * K, 192 * K + 1, M]),
    ("window, both ways", BothWays, &[8, 4 * K, 64 * K, M]),
    ("touched sendrecv", Exchange, &[8, 4 * K, 64 * K, M]),
    ("touched halo", Halo, &[8, 8 * K, 100_000]),
    ("late receiver", Late, &[4 * K, 64 * K, M]),
    ("computing between calls", Computing, &[4 * K, 20_000, 64 * K, M]),
    ("barrier", Barrier, &[0]),
];

const CROWD: [Series; 4] = [
    ("master and workers", MasterAndWorkers, &[16]),
    ("touched halo", Halo, &[8 * K]),
    ("allreduce", Workload::Collective(Collective::Allreduce), &[8]),
    ("barrier", Barrier, &[0]),
];

const FEW: [Series; 2] =
    [("latency", Latency, &[8, 64 * K, M]), ("window", Window, &[8, 64 * K, M])];

pub fn of_suite(suite: &str) -> Vec<Series> {
    let collectives = |sizes: &'static [usize]| {
        COLLECTIVES.map(|(which, name)| (name, Workload::Collective(which), sizes))
    };
    match suite {
        "pair" => [&PAIR[..], &collectives(&[8, 512, 16 * K, M])].concat(),
        "few" => FEW.into(),
        "crowd" => CROWD.into(),
        "collectives" => collectives(&[512, 256 * K]).into(),
        _ => panic!("there is no suite {suite:?}"),
    }
}
