//! What two ends say to prove that they share a secret, without sending it.
//!
//! The caller opens two connections. On the one for control, both say `Hello`, the caller gives its
//! `Proof`, and only then does the other give its own in `Welcome`, so that a stranger learns
//! nothing to guess from. On the one for data, the caller only repeats its nonce.

use std::net::SocketAddr;
use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use super::Pipe;
use crate::config::{Secret, Transports};
use crate::sys::poller::Poller;
use crate::sys::random;
use crate::sys::socket::Socket;
use crate::{Config, Result};

/// Who we are to those that we meet.
#[derive(Clone)]
pub struct Credentials {
    pub secret: Secret,
    /// Public. Tells our job from another that has come to use the same address.
    pub job: u64,
    /// Whether both ends know the callee by one address, with no translation between them.
    pub signs_address: bool,
    pub rank: u32,
    pub transports: Transports,
    pub peer_timeout: Duration,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Hello {
    pub(super) nonce: [u8; 16],
    pub(super) job: u64,
    pub(super) callee: Option<SocketAddr>,
    pub rank: u32,
    pub transports: Transports,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Greeting {
    Hello(Hello),
    Data {
        nonce: [u8; 16],
    },
    Proof([u8; 32]),
    Welcome([u8; 32]),
    /// We are calling the caller too, and that call is the one to keep.
    Crossed,
    Refused(String),
}

#[derive(Clone, Copy, Serialize)]
pub(super) enum Role {
    Caller,
    Callee,
}

impl Credentials {
    pub fn new(secret: Secret, job: u64, rank: usize, config: &Config) -> Self {
        let Config { transports, peer_timeout, .. } = *config;
        Self { secret, job, signs_address: false, rank: rank as u32, transports, peer_timeout }
    }

    pub(super) fn hello(&self, callee: Option<SocketAddr>) -> Result<Hello> {
        let (Self { job, rank, transports, .. }, callee) =
            (self, callee.filter(|_| self.signs_address));
        Ok(Hello { nonce: random()?, job: *job, callee, rank: *rank, transports: *transports })
    }

    /// `hellos` has the caller's first.
    fn signature(&self, role: Role, hellos: &[Hello; 2]) -> Hmac<Sha256> {
        let mac = Hmac::new_from_slice(&self.secret.0).expect("a key may have any length");
        mac.chain_update(postcard::to_vec(&(role, hellos)).expect("a hello can be written"))
    }

    pub(super) fn prove(&self, role: Role, hellos: &[Hello; 2]) -> [u8; 32] {
        self.signature(role, hellos).finalize().into_bytes().into()
    }

    pub(super) fn verify(&self, role: Role, hellos: &[Hello; 2], proof: &[u8; 32]) -> bool {
        self.signature(role, hellos).verify_slice(proof).is_ok()
    }
}

/// The two connections to a peer that has proved the secret.
pub struct Connection {
    pub control: Pipe,
    pub data: Socket,
    pub peer: Hello,
    pub(super) is_caller: bool,
}

impl Connection {
    /// Stops `poller` from watching it, when another is about to.
    pub fn leave(&self, poller: &Poller) {
        [&self.control.socket, &self.data].into_iter().for_each(|socket| poller.remove(socket));
    }
}
