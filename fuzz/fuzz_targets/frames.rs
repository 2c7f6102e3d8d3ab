//! Runs [`nearwire_fuzz::frames`] under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| nearwire_fuzz::frames::run(data));
