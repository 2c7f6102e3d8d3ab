//! Tests of the public API and the program, with real processes.

mod harness;
#[allow(unsafe_code, reason = "forks, signals and instruction tracing")]
mod os;

mod connections;
mod delivery;
mod footprint;
mod hosts;
mod launcher;
mod matching;
mod peers;
mod requests;
mod tools;
