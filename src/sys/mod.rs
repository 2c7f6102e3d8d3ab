//! Safe forms of the system calls and raw memory that the layers above need.

mod cpu;
mod loading;
pub mod mapping;
pub mod pmix;
pub mod poller;
pub mod process;
pub mod region;
pub mod socket;
mod time;
pub mod unix;
pub mod verbs;

pub use cpu::{copy, copy_past_cache, copy_to_cached, drain_stores, vectorized};
use loading::{check_can_load, with_cause};
use rustix::process::{Resource, getrlimit};
pub use time::{coarse_millis, yield_briefly};

use crate::{Error, Result};

const OPEN_FILES: &str = "open files (ulimit -n)";

/// Names the action that a system call was part of.
pub trait During<T> {
    fn during(self, action: &'static str) -> Result<T>;
}

impl<T, E: Into<std::io::Error>> During<T> for Result<T, E> {
    fn during(self, action: &'static str) -> Result<T> {
        self.map_err(|error| match error.into() {
            error if error.raw_os_error() == Some(libc::EMFILE) => out_of_files(action, 1),
            error => Error::System { action, error: error.into() },
        })
    }
}

/// The error for needing `more` descriptors when none is left.
pub fn out_of_files(action: &'static str, more: usize) -> Error {
    let value = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    Error::Limit { action, limit: OPEN_FILES, value, needed: value.saturating_add(more as u64) }
}

/// Fails if the process may not have this many descriptors in all.
pub fn check_file_limit(action: &'static str, needed: u64) -> Result<()> {
    let value = getrlimit(Resource::Nofile).current.filter(|&value| value < needed);
    value.map_or(Ok(()), |value| Err(Error::Limit { action, limit: OPEN_FILES, value, needed }))
}

/// A number that nobody else can guess.
pub fn random<T: bytemuck::Pod>() -> Result<T> {
    let mut number = T::zeroed();
    let flags = rustix::rand::GetRandomFlags::empty();
    rustix::rand::getrandom(bytemuck::bytes_of_mut(&mut number), flags)
        .during("draw a random number")?;
    Ok(number)
}

/// Says something that the user must hear: to the logger, or to stderr if the program has none.
pub fn warn(message: impl std::fmt::Display) {
    use std::io::Write;
    if log::max_level() == log::LevelFilter::Off {
        let _ = std::io::stderr().write_all(format!("nearwire: {message}\n").as_bytes());
    } else {
        log::warn!("{message}");
    }
}
