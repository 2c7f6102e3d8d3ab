//! Safe forms of the system calls and raw memory that the layers above need.

pub mod mapping;
pub mod poller;
pub mod process;
pub mod region;

use rustix::process::{Resource, getrlimit};

use crate::{Error, Result};

/// Names the action that a system call was part of.
pub trait During<T> {
    fn during(self, action: &'static str) -> Result<T>;
}

impl<T, E: Into<std::io::Error>> During<T> for Result<T, E> {
    fn during(self, action: &'static str) -> Result<T> {
        self.map_err(|error| match error.into() {
            error if error.raw_os_error() == Some(libc::EMFILE) => out_of_files(action, 1),
            error => Error::System { action, source: error.into() },
        })
    }
}

/// The error for needing `more` descriptors when none is left.
pub fn out_of_files(action: &'static str, more: usize) -> Error {
    let value = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let needed = value.saturating_add(more as u64);
    Error::Limit { action, limit: "open files (ulimit -n)", value, needed }
}

/// Copies between slices of one length, at a speed that does not depend on their alignment.
///
/// Above about 2 KiB glibc uses `rep movsb`, which on AMD Zen runs two to four times slower when the
/// target lies a few bytes further into its page than the source, as a large `Vec` does.
#[inline]
pub fn copy(target: &mut [u8], source: &[u8]) {
    const STEP: usize = 2048;
    if source.len() <= STEP {
        return target.copy_from_slice(source);
    }
    assert_eq!(target.len(), source.len());
    for (target, source) in target.chunks_mut(STEP).zip(source.chunks(STEP)) {
        target.copy_from_slice(source);
    }
}

/// Waits between two polls, of which `polls` have failed.
///
/// A reply that has not come at once is from a distant core. Each poll then contends with the write
/// that it waits for, and polling less often brings the reply sooner.
#[inline]
pub fn pause(polls: u32) {
    const EAGER_POLLS: u32 = 8;
    std::hint::spin_loop();
    if polls >= EAGER_POLLS {
        std::hint::spin_loop();
        std::hint::spin_loop();
    }
}

/// A number that nobody else can guess.
pub fn random() -> Result<u64> {
    let mut bytes = [0; 8];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
        .during("draw a random number")?;
    Ok(u64::from_ne_bytes(bytes))
}

/// Milliseconds on a clock that lags by up to a scheduler tick, and takes no system call to read.
#[inline]
pub fn coarse_millis() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::MonotonicCoarse);
    now.tv_sec as u64 * 1000 + now.tv_nsec as u64 / 1_000_000
}
