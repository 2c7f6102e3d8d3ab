//! What holds over every transport. `make test-rdma` runs these between two guests too.

mod delivery;
mod matching;
mod peers;
mod requests;
mod verbs;
