//! Divides the CPUs that we may use among the ranks.

use std::collections::BTreeMap;

use rustix::thread::{CpuSet, sched_getaffinity};

/// A set for each rank, or `None` if there are more ranks than CPUs.
pub fn share_out(ranks: usize) -> std::io::Result<Option<Vec<CpuSet>>> {
    let allowed = sched_getaffinity(None)?;
    let mut cores = BTreeMap::<_, Vec<_>>::new();
    for cpu in (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)) {
        let package = topology(cpu, "physical_package_id");
        cores
            .entry((package, topology(cpu, "thread_siblings_list").unwrap_or(cpu)))
            .or_default()
            .push(cpu);
    }
    let to_set = |cpus: Vec<usize>| {
        let mut set = CpuSet::new();
        cpus.into_iter().for_each(|cpu| set.set(cpu));
        set
    };
    Ok(divide(cores.into_values().collect(), ranks)
        .map(|shares| shares.into_iter().map(to_set).collect()))
}

/// The first number in one of a CPU's topology files.
fn topology(cpu: usize, file: &str) -> Option<usize> {
    let text = std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/{file}"));
    text.ok()?.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// Whole cores if there are enough, else hardware threads. All are used, for the ranks' own threads.
fn divide(mut cores: Vec<Vec<usize>>, ranks: usize) -> Option<Vec<Vec<usize>>> {
    if cores.len() < ranks {
        cores = cores.concat().into_iter().map(|cpu| vec![cpu]).collect();
    }
    let start = |rank: usize| rank * cores.len() / ranks;
    (cores.len() >= ranks)
        .then(|| (0..ranks).map(|rank| cores[start(rank)..start(rank + 1)].concat()).collect())
}

#[cfg(test)]
mod tests {
    use super::divide;

    #[test]
    fn ranks_share_a_core_only_when_they_must() {
        let cores = || vec![vec![0, 3], vec![1, 4], vec![2, 5]];
        assert_eq!(divide(cores(), 2).unwrap(), [vec![0, 3], vec![1, 4, 2, 5]]);
        assert_eq!(divide(cores(), 3).unwrap(), cores());
        assert_eq!(divide(cores(), 6).unwrap(), [[0], [3], [1], [4], [2], [5]]);
        assert_eq!(divide(cores(), 7), None);
    }
}
