//! `SIMULATED_VERBS`, which the crate's header describes.

use std::sync::LazyLock;

use crate::faults::Fault;
use crate::ffi::*;
use crate::ports::{self, Device};

pub static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    let words = std::env::var_os("SIMULATED_VERBS").unwrap_or_default();
    let mut settings = Settings::default();
    for word in words.to_string_lossy().split_whitespace() {
        if settings.apply(word).is_none() {
            crate::violation::report(format_args!("SIMULATED_VERBS has the bad word `{word}`"));
            std::process::abort();
        }
    }
    settings
});

pub struct Settings {
    pub devices: Vec<Device>,
    pub mtu: ibv_mtu,
    pub largest_message: u32,
    pub largest_inline: u32,
    pub depth: u32,
    pub lockable_bytes: u64,
    pub fork_status: ibv_fork_status,
    pub transport: ibv_transport_type,
    pub faults: Vec<Fault>,
    pub broken_request: Option<u64>,
    pub fatal_post: Option<u64>,
    pub broken_request_is_delivered: bool,
    pub longest_delay_micros: u64,
    pub seed: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            devices: ports::parse("sim0/1/up/eth/v2@fe80::1,v2@192.0.2.1").expect("it is valid"),
            mtu: IBV_MTU_4096,
            largest_message: 1 << 30,
            largest_inline: 256,
            depth: 16384,
            lockable_bytes: u64::MAX,
            fork_status: IBV_FORK_UNNEEDED,
            transport: IBV_TRANSPORT_IB,
            faults: Vec::new(),
            broken_request: None,
            fatal_post: None,
            broken_request_is_delivered: false,
            longest_delay_micros: 0,
            seed: 1,
        }
    }
}

impl Settings {
    fn apply(&mut self, word: &str) -> Option<()> {
        match word.split_once('=')? {
            ("ports", specs) => self.devices = ports::parse(specs)?,
            ("mtu", "256") => self.mtu = IBV_MTU_256,
            ("mtu", "512") => self.mtu = IBV_MTU_512,
            ("mtu", "1024") => self.mtu = IBV_MTU_1024,
            ("mtu", "2048") => self.mtu = IBV_MTU_2048,
            ("mtu", "4096") => self.mtu = IBV_MTU_4096,
            ("largest", bytes) => self.largest_message = bytes.parse().ok()?,
            ("inline", bytes) => self.largest_inline = bytes.parse().ok()?,
            ("depth", entries) => self.depth = entries.parse::<i32>().ok()?.try_into().ok()?,
            ("locked", bytes) => self.lockable_bytes = bytes.parse().ok()?,
            ("fork", "unneeded") => self.fork_status = IBV_FORK_UNNEEDED,
            ("fork", "disabled") => self.fork_status = IBV_FORK_DISABLED,
            ("transport", "ib") => self.transport = IBV_TRANSPORT_IB,
            ("transport", "iwarp") => self.transport = IBV_TRANSPORT_IWARP,
            ("fail", fault) => self.faults.push(Fault::parse(fault)?),
            ("break", request) => self.broken_request = Some(request.parse().ok()?),
            ("fatal", post) => self.fatal_post = Some(post.parse().ok()?),
            ("delivered", "yes") => self.broken_request_is_delivered = true,
            ("delivered", "no") => self.broken_request_is_delivered = false,
            ("delay", micros) => self.longest_delay_micros = micros.parse().ok()?,
            ("seed", seed) => self.seed = seed.parse().ok()?,
            _ => return None,
        }
        Some(())
    }
}
