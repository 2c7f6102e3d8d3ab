//! Tells from the environment what started this process.

use std::fmt;

use super::tcp::HostPort;
use crate::{Error, Result};

/// Where launchers give a process's rank, and the job's size.
const PLACES: [[&str; 2]; 4] = [
    ["NEARWIRE_RANK", "NEARWIRE_SIZE"],
    ["PMI_RANK", "PMI_SIZE"],
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
    ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS"],
];

pub enum Launcher {
    None,
    Root { address: String, rank: usize, size: usize },
    Pmi { descriptor: usize, rank: usize, size: usize },
    Pmix,
}

impl Launcher {
    /// An error if there are other ranks, and no way to find them.
    pub fn detect() -> Result<Self> {
        if let Some(address) = text("NEARWIRE_ROOT") {
            let is_set = |name: &&str| text(name).is_some();
            let place = PLACES.into_iter().find(|variables| variables.iter().any(is_set));
            let (rank, size) = rank_and_size(place.unwrap_or(PLACES[0]), "NEARWIRE_ROOT")?;
            let problem = HostPort::split(&address).map_or_else(Some, |(_, port)| {
                (port == 0).then_some("the other ranks cannot know what port 0 becomes")
            });
            if let Some(reason) = problem {
                return Err(Error::Setting {
                    name: "NEARWIRE_ROOT".into(),
                    value: address,
                    reason: reason.into(),
                });
            }
            return Ok(Self::Root { address, rank, size });
        }
        if let Some(descriptor) = number("PMI_FD")? {
            let (rank, size) = rank_and_size(PLACES[1], "PMI_FD")?;
            return Ok(Self::Pmi { descriptor, rank, size });
        }
        if text("PMIX_NAMESPACE").is_some() {
            return Ok(Self::Pmix);
        }
        if text("PMI_PORT").is_some() {
            let reason = "the launcher offers PMI only at PMI_PORT; leave out mpiexec's -pmi-port";
            return Err(Error::Startup(reason.into()));
        }
        for [rank, size] in PLACES {
            let evidence = match (number(rank)?, number(size)?) {
                (_, Some(count @ 2..)) => format!("{size} says that this is one of {count} ranks"),
                (Some(number @ 1..), _) => format!("{rank} says that this is rank {number}"),
                _ => continue,
            };
            return Err(Error::Startup(format!(
                "{evidence}, but nothing says where the others are; set NEARWIRE_ROOT to rank 0's \
                 HOST:PORT and NEARWIRE_TOKEN to a secret, or use `nearwire run`, `mpiexec`, \
                 `mpirun` or `srun --mpi=pmi2`"
            )));
        }
        Ok(Self::None)
    }
}

impl fmt::Display for Launcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("none: rank 0 of 1"),
            Self::Root { address, rank, size } => {
                write!(f, "NEARWIRE_ROOT at {address}: rank {rank} of {size}")
            }
            Self::Pmi { rank, size, .. } => write!(f, "PMI-1: rank {rank} of {size}"),
            Self::Pmix => f.write_str("PMIx"),
        }
    }
}

fn rank_and_size(variables: [&str; 2], because: &str) -> Result<(usize, usize)> {
    let required = |name| {
        number(name)?.ok_or_else(|| Error::Startup(format!("{because} is set, but {name} is not")))
    };
    let (rank, size) = (required(variables[0])?, required(variables[1])?);
    let [rank_name, size_name] = variables;
    (rank < size).then_some((rank, size)).ok_or_else(|| {
        Error::Startup(format!("{rank_name}={rank} is not below {size_name}={size}"))
    })
}

fn text(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().trim().to_string())
        .filter(|text| !text.is_empty())
}

fn number(name: &str) -> Result<Option<usize>> {
    let invalid = |value| Error::Setting {
        name: name.into(),
        value,
        reason: "expected a whole number".into(),
    };
    text(name).map(|text| text.parse().map_err(|_| invalid(text))).transpose()
}
