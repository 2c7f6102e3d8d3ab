//! Runs [`nearwire_fuzz::shared_memory`] under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| nearwire_fuzz::shared_memory::run(data));
