//! Installs nearwire, and builds and runs programs against that as a user would.

mod c;
mod harness;
mod interop;
mod mpi;
