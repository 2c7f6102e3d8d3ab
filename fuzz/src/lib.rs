//! Each module's `run` takes arbitrary bytes, and panics if nearwire does wrong with them.
//!
//! `make fuzz` runs them under libFuzzer and AddressSanitizer, and `tests/` replays `corpus/`.

#![allow(missing_docs, reason = "each module's header describes its one function")]

pub mod frames;
pub mod handshake;
pub mod matching;
pub mod shared_memory;
pub mod text;

use arbitrary::{Arbitrary, Unstructured};

/// As many of `T` as the bytes give, up to `most`.
fn sequence<'a, T: Arbitrary<'a>>(bytes: &mut Unstructured<'a>, most: usize) -> Vec<T> {
    let next = || if bytes.is_empty() { None } else { bytes.arbitrary().ok() };
    std::iter::from_fn(next).take(most).collect()
}

/// A length on either side of a threshold.
#[derive(Arbitrary, Clone, Copy, Debug)]
struct Size(u8);

impl Size {
    fn bytes(self) -> usize {
        const SIZES: [usize; 12] = [0, 8, 8, 8, 24, 56, 57, 1000, 32_768, 32_769, 40_000, 270_000];
        SIZES[usize::from(self.0) % SIZES.len()]
    }
}

/// Every peer is this process, so a copy by the kernel to a forged address would hit the target itself.
fn config() -> nearwire::Config {
    // Sends the warnings to the logger, of which there is none.
    log::set_max_level(log::LevelFilter::Error);
    let settings =
        [("large_copy", "pipeline"), ("close_timeout", "0"), ("spin", "0"), ("interfaces", "lo")];
    let set = |config: nearwire::Config, (name, value)| config.set(name, value).unwrap();
    settings.into_iter().fold(nearwire::Config::default(), set)
}
