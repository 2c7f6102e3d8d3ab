//! All the state of the process, under one lock.
//!
//! The adapter touches the program's memory only while it holds the lock, and checks the key each
//! time. So once a call has removed a region or a queue pair, nothing uses it again.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::{LazyLock, Mutex, MutexGuard};

use rustix::io::Result;

use crate::adapter::Adapter;
use crate::completions::Completions;
use crate::ffi::*;
use crate::memory::Regions;
use crate::objects::{Handle, Published, Table};
use crate::ports::Device;
use crate::queue_pair::QueuePair;
use crate::receive_queue::ReceiveQueue;
use crate::requester::Mishaps;

#[derive(Default)]
pub struct Simulator {
    /// Each holds the addresses of the devices, then a null.
    pub device_lists: Table<Vec<usize>>,
    pub contexts: Table<Context>,
    pub domains: Table<Domain>,
    pub queue_pair_numbers: Table<u32>,
    pub queue_pairs: BTreeMap<u32, QueuePair>,
    pub resources: Resources,
    pub mishaps: Mishaps,
    /// Calls of `post_send`, for the setting `fatal`.
    pub posts: u64,
    pub fork_was_initialised: bool,
    /// Present while a context is open.
    pub adapter: Option<Adapter>,
}

/// What queue pairs share.
#[derive(Default)]
pub struct Resources {
    pub regions: Regions,
    pub completions: Completions,
    pub receive_queues: Table<ReceiveQueue>,
}

pub struct Context {
    pub published: Published<ibv_context>,
    pub device: &'static Device,
    /// Counts its asynchronous events, of which the only kind is the device's death.
    pub events: OwnedFd,
}

pub struct Domain {
    pub _published: Published<ibv_pd>,
    pub context: Handle,
}

pub fn lock() -> MutexGuard<'static, Simulator> {
    static SIMULATOR: LazyLock<Mutex<Simulator>> = LazyLock::new(Mutex::default);
    SIMULATOR.lock().expect("the simulator has panicked")
}

impl Simulator {
    pub fn context_of(&mut self, domain: *mut ibv_pd) -> Result<*mut ibv_context> {
        let context = self.domains.find(domain)?.context;
        Ok(self.contexts.held(context).published.pointer())
    }

    pub fn running_adapter(&mut self) -> &mut Adapter {
        self.adapter.as_mut().expect("a context is open")
    }

    pub fn queue_pair(&mut self, qp: *mut ibv_qp) -> Result<(&mut QueuePair, &mut Resources)> {
        let number = self.queue_pair_numbers.find(qp)?;
        Ok((self.queue_pairs.get_mut(number).expect("the tables agree"), &mut self.resources))
    }
}
