//! RDMA verbs: a reliable connection for each pair, that carries the bytes of its `net` session.
//!
//! | File | Job |
//! |---|---|
//! | `paths` | the ports that we have, and which may reach a peer's |
//! | `adapter` | a device's queues and slots, shared by its queue pairs |
//! | `setup` | agreeing on a path with the peer, and proving it |
//! | `stream` | bytes, credit, and what must be kept for a replay |
//! | `rendezvous` | RDMA writes between the programs' own buffers |

mod adapter;
mod paths;
mod rendezvous;
mod setup;
mod stream;

use std::rc::Rc;

use adapter::Adapter;
pub use adapter::LOCKED_MEMORY;
pub use paths::{Path, Port, Survey};
pub use rendezvous::{Progress, Window, Write};
pub use setup::{Setup, Trouble};
pub use stream::{CHUNK, Stream};

use crate::Config;
use crate::config::VerbsConfig;
use crate::sys::poller::Poller;
use crate::sys::verbs::Device;

/// An endpoint's devices. Each gets its queues and registered memory on first use.
pub struct Fabric {
    config: VerbsConfig,
    paths: Vec<Path>,
    devices: Vec<(Rc<Device>, Option<Started>)>,
    poller: Rc<Poller>,
}

/// A device's queues, or why they could not be made.
type Started = Result<Adapter, String>;

/// Names a queue pair for as long as its stream has it.
#[derive(Clone, Copy)]
struct PairId {
    device: usize,
    number: u32,
}

impl Fabric {
    /// The poller's tokens.
    pub const COMPLETIONS: u64 = Poller::WAKE - 1;
    pub const EVENTS: u64 = Poller::WAKE - 2;

    /// Completions will wake `poller`. The error says why no port can be used.
    pub fn open(config: &Config, poller: Rc<Poller>) -> Result<Self, Unusable> {
        let Survey { devices, paths, problems, has_devices, .. } = Survey::take(&config.verbs);
        if paths.is_empty() {
            return Err(Unusable { reason: problems.join("; "), has_devices });
        }
        let devices = devices.into_iter().map(|device| (device, None)).collect();
        Ok(Self { config: config.verbs.clone(), paths, devices, poller })
    }

    fn start(&mut self, device: usize) -> Result<&mut Adapter, String> {
        let (device, adapter) = &mut self.devices[device];
        let adapter = adapter.get_or_insert_with(|| Adapter::new(device, &self.poller));
        adapter.as_mut().map_err(|reason| reason.clone())
    }

    #[inline]
    fn adapter(&mut self, pair: PairId) -> &mut Adapter {
        let adapter = self.devices[pair.device].1.as_mut().and_then(|made| made.as_mut().ok());
        adapter.expect("a queue pair has its adapter")
    }

    fn adapters(&mut self) -> impl Iterator<Item = &mut Adapter> {
        self.devices.iter_mut().filter_map(|(_, adapter)| adapter.as_mut()?.as_mut().ok())
    }

    /// Reports each peer that has news, with the fragment that came, if one did. On return, the
    /// queue pairs that streams have let go of are gone, and touch no memory.
    #[inline]
    pub fn poll(&mut self, mut report: impl FnMut(usize, Option<&[u8]>)) {
        self.adapters().for_each(|adapter| adapter.poll(&mut report));
    }

    /// Learns of a device that has failed as a whole. The next poll reports its peers.
    pub fn read_events(&mut self) {
        self.adapters().for_each(Adapter::read_events);
    }

    /// Makes the next completion wake the poller. Poll once more before sleeping.
    pub fn arm(&mut self) {
        self.adapters().for_each(Adapter::arm);
    }
}

pub struct Unusable {
    pub reason: String,
    /// If not, this host simply has no RDMA, and nobody needs to be told.
    pub has_devices: bool,
}
