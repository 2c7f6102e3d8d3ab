//! The timed loops of the collectives.

use std::time::{Duration, Instant};

use anyhow::Result;
use nearwire::{Group, Max, Sum};
use serde::Serialize;

use super::LARGEST_SIZE;

/// The ranks compare their clocks about this often.
const BATCH_TIME: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    Barrier,
    Broadcast,
    Reduce,
    Allreduce,
    Allgather,
    Alltoall,
}

#[derive(Clone, Copy, Serialize)]
pub struct Call {
    pub operation: Operation,
    /// Of the data, or of one rank's part of it.
    pub bytes: usize,
}

#[derive(Serialize)]
pub struct Timing {
    #[serde(flatten)]
    pub call: Call,
    /// For calls that follow each other at once, at the slowest rank. The median of the batches.
    pub ns_per_call: f64,
}

impl Call {
    /// Each operation at each size that it can have.
    pub fn all(sizes: &[usize], ranks: usize) -> Vec<Self> {
        use Operation::*;
        let sized = [Broadcast, Reduce, Allreduce, Allgather, Alltoall]
            .into_iter()
            .flat_map(|operation| sizes.iter().map(move |&bytes| Self { operation, bytes }));
        let is_possible = |call: &Self| {
            call.bytes.is_multiple_of(size_of::<f64>()) && call.buffer_len(ranks) <= LARGEST_SIZE
        };
        [Self { operation: Barrier, bytes: 0 }]
            .into_iter()
            .chain(sized)
            .filter(is_possible)
            .collect()
    }

    pub fn series(&self) -> String {
        format!("{:?}", self.operation).to_lowercase()
    }

    fn buffer_len(&self, ranks: usize) -> usize {
        let has_parts = matches!(self.operation, Operation::Allgather | Operation::Alltoall);
        self.bytes * if has_parts { ranks } else { 1 }
    }

    /// All ranks call this. The first tenth of the time is a warm-up.
    pub fn measure(self, world: &Group, time: Duration) -> Result<Timing> {
        let data = vec![1.0; self.buffer_len(world.size()) / size_of::<f64>()];
        let mut result = data.clone();
        let mut call = || match self.operation {
            Operation::Barrier => world.barrier(),
            Operation::Broadcast => world.broadcast(0, &mut result),
            Operation::Reduce => world.reduce(0, &data, &mut result, Sum),
            Operation::Allreduce => world.allreduce_into(&data, &mut result, Sum),
            Operation::Allgather => {
                world.allgather(&data[..data.len() / world.size()], &mut result)
            }
            Operation::Alltoall => world.alltoall(&data, &mut result),
        };
        let (mut calls, mut spent, mut times) = (1u32, 0.0, Vec::new());
        while times.is_empty() || spent < time.as_secs_f64() {
            let start = Instant::now();
            (0..calls).try_for_each(|_| call())?;
            let mut taken = start.elapsed().as_secs_f64();
            world.allreduce(&mut taken, Max)?;
            times.extend((spent > time.as_secs_f64() / 10.0).then(|| taken / f64::from(calls)));
            spent += taken;
            calls *= if taken < BATCH_TIME.min(time / 20).as_secs_f64() { 2 } else { 1 };
        }
        times.sort_by(f64::total_cmp);
        Ok(Timing { call: self, ns_per_call: times[times.len() / 2] * 1e9 })
    }
}
