//! Runs [`nearwire_fuzz::text`] under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| nearwire_fuzz::text::run(data));
