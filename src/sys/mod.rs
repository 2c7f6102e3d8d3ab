//! Safe forms of the system calls and raw memory that the layers above need.

pub mod mapping;
pub mod pmix;
pub mod poller;
pub mod process;
pub mod region;
pub mod socket;
pub mod verbs;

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
#[inline]
pub fn copy(target: &mut [u8], source: &[u8]) {
    // Above this, glibc uses `rep movsb`.
    const STEP: usize = 2048;
    if source.len() <= STEP || !is_string_copy_slow(target, source) {
        return target.copy_from_slice(source);
    }
    assert_eq!(target.len(), source.len());
    for (target, source) in target.chunks_mut(STEP).zip(source.chunks(STEP)) {
        target.copy_from_slice(source);
    }
}

/// On AMD before Zen 5, `rep movsb` runs two to four times slower when the target lies a few bytes
/// further into its page than the source, as a large `Vec` does. Otherwise it is the best way: on
/// Zen 5 it crosses between distant cores three times as fast as vector moves.
#[inline]
fn is_string_copy_slow(target: &[u8], source: &[u8]) -> bool {
    let lead = target.as_ptr().addr().wrapping_sub(source.as_ptr().addr()) % 4096;
    (1..64).contains(&lead) && is_amd_before_zen_5()
}

#[cfg(target_arch = "x86_64")]
fn is_amd_before_zen_5() -> bool {
    is_x86_feature_detected!("sse4a") && !is_x86_feature_detected!("avx512vp2intersect")
}

#[cfg(not(target_arch = "x86_64"))]
fn is_amd_before_zen_5() -> bool {
    false
}

/// Runs a loop with wider vectors than the build may assume, where the processor has them.
#[inline(always)]
pub fn vectorized(body: impl FnOnce()) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2(body: impl FnOnce()) {
            body()
        }
        // SAFETY: the processor has the feature.
        return unsafe { with_avx2(body) };
    }
    body()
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

/// Milliseconds on a clock that lags by up to a scheduler tick, and takes no system call to read.
#[inline]
pub fn coarse_millis() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::MonotonicCoarse);
    now.tv_sec as u64 * 1000 + now.tv_nsec as u64 / 1_000_000
}

/// Yields the core. False if the clock has ticked since, and a wait should look at the time again.
#[inline]
pub fn yield_briefly() -> bool {
    let before = coarse_millis();
    std::thread::yield_now();
    coarse_millis() == before
}

/// glibc's `dlopen` seems to work in a static program, but what it loads then crashes.
pub fn check_can_load() -> Result<(), String> {
    // SAFETY: it only looks a name up.
    let is_static = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"malloc".as_ptr()) }.is_null();
    if is_static {
        Err("a program that is linked with -static cannot load it".into())
    } else {
        Ok(())
    }
}

/// The text of an error whose own says little.
pub fn with_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), ToString::to_string)
}
