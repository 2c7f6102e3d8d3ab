//! Tests of the public API and the program, with real processes.

mod harness;
#[allow(unsafe_code, reason = "forks, signals and instruction tracing")]
mod os;

mod conformance;
mod connections;
mod fabric;
mod footprint;
mod guests;
mod hosts;
mod large;
mod launcher;
mod local;
mod network;
mod oversized;
mod simulation;
mod tools;
