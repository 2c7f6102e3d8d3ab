//! What adapters say to each other.
//!
//! Each direction of a connection has a socket. The requester sends a [`Greeting`], then each
//! request as packets that start with a [`Header`]. The responder replies to each request with an
//! `ibv_wc_status`, and hangs up where hardware would drop the packets.

use bytemuck::{Pod, Zeroable};

use crate::ffi::ibv_mtu;
use crate::ports::Route;

pub const LARGEST_PAYLOAD: u64 = 64 << 10;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Greeting {
    pub source: u32,
    pub destination: u32,
    pub route: Route,
    pub path_mtu: ibv_mtu,
    pub first_psn: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Header {
    pub remote_address: u64,
    pub remote_key: u32,
    pub request_length: u32,
    pub offset: u32,
    pub payload_length: u32,
    pub flags: u64,
}

impl Header {
    pub const WRITE: u64 = 1;
    pub const SOLICITED: u64 = 2;
    pub const WAITS_FOR_RECEIVE: u64 = 4;

    pub fn has(&self, flag: u64) -> bool {
        self.flags & flag != 0
    }

    pub fn is_last(&self) -> bool {
        self.offset + self.payload_length == self.request_length
    }
}
