//! Start-up through PMIx, as under Open MPI's `mpirun`.

use std::ffi::CString;
use std::path::PathBuf;

use super::exchange::{Exchange, decode};
use crate::sys::pmix::Client;
use crate::{Deadline, Error, Result};

const LIBRARY: &str = "libpmix.so.2";

pub struct Pmix {
    client: Client,
    deadline: Deadline,
    round: u32,
}

impl Pmix {
    /// Also returns our rank, and the job's size.
    pub fn open(deadline: Deadline) -> Result<(Self, usize, usize)> {
        let library = launchers_library().unwrap_or(LIBRARY.into());
        let client = Client::open(&library).map_err(|reason| {
            Error::Startup(format!(
                "the launcher offers PMIx, but {reason}; to do without it, set NEARWIRE_ROOT and \
                 NEARWIRE_TOKEN"
            ))
        })?;
        let (rank, size) = (client.rank(), client.size().map_err(Error::Startup)?);
        Ok((Self { client, deadline, round: 0 }, rank, size))
    }
}

/// The library that the nearest of our ancestors has loaded. It is sure to suit the launcher, and is
/// often where the loader would not look.
fn launchers_library() -> Option<PathBuf> {
    let parent = |pid: &String| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        Some(status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().into())
    };
    std::iter::successors(Some("self".into()), parent).find_map(|pid| {
        let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).ok()?;
        let line = maps.lines().find(|line| line.contains(&format!("/{LIBRARY}")))?;
        Some(PathBuf::from(&line[line.find('/')?..])).filter(|path| path.exists())
    })
}

impl Exchange for Pmix {
    fn allgather(&mut self, own: &[u8], all: &mut [u8]) -> Result<()> {
        self.round += 1;
        let text = |text: String| CString::new(text).expect("it has no NUL");
        let key = text(format!("nearwire.{}", self.round));
        self.client.put(&key, text(hex::encode(own))).map_err(Error::Startup)?;
        self.client.fence(self.deadline.remaining()).map_err(|reason| {
            Error::Startup(format!("{reason}; see whether every rank started and called init"))
        })?;
        all.chunks_mut(own.len()).enumerate().try_for_each(|(rank, part)| {
            decode(rank, &self.client.text(rank, &key).map_err(Error::Startup)?, part)
        })
    }

    fn finish(&mut self) -> Result<()> {
        self.client.finalize().map_err(Error::Startup)
    }
}
