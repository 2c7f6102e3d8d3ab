//! Runs [`nearwire_fuzz::matching`] under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| nearwire_fuzz::matching::run(data));
