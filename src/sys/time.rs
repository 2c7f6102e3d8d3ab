//! A clock that is cheap enough for every wait.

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
