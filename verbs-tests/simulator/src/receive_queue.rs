//! Shared receive queues.

use std::collections::{BTreeSet, VecDeque};

use rustix::io::{Errno, Result};

use crate::ffi::*;
use crate::objects::{Handle, Published};

pub struct ReceiveQueue {
    pub _published: Published<ibv_srq>,
    pub domain: Handle,
    pub capacity: u32,
    /// Receives posted whose completions have not been polled.
    pub occupied: u32,
    pub receives: VecDeque<Receive>,
    /// The queue pairs at which a send waits for a receive.
    pub starved: BTreeSet<u32>,
}

#[derive(Clone, Copy)]
pub struct Receive {
    pub id: u64,
    pub buffer: ibv_sge,
}

impl ReceiveQueue {
    pub fn post(&mut self, id: u64, spans: &[ibv_sge]) -> Result<()> {
        require!(spans.len() <= 1, "a receive has {} scatter entries", spans.len());
        require!(
            self.occupied < self.capacity,
            else Errno::NOMEM,
            "a shared receive queue of {} overran", self.capacity
        );
        self.occupied += 1;
        self.receives.push_back(Receive { id, buffer: spans.first().copied().unwrap_or_default() });
        Ok(())
    }
}
