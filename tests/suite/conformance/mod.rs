//! What holds over every transport. `make test-rdma` runs these between two guests too.

mod collectives;
mod delivery;
mod groups;
mod matching;
mod model;
mod peers;
mod requests;
mod verbs;
