//! Runs [`nearwire_fuzz::handshake`] under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| nearwire_fuzz::handshake::run(data));
