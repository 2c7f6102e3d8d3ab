//! The ports and addresses that this host has, and which of them may reach a peer's.

use std::fmt;
use std::io::ErrorKind;
use std::net::Ipv6Addr;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::adapter::Adapter;
use crate::config::VerbsConfig;
use crate::sys::poller::Poller;
use crate::sys::verbs::{Device, Failure, Verbs, ffi};

/// Each that fails costs all its retries, so few are tried.
const MOST_TRIED: usize = 8;
const MOST_PATHS: usize = 64;
const KERNEL_DEVICES: &str = "/sys/class/infiniband";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    InfiniBand,
    RoceV2,
    RoceV1,
}

/// A port of an RDMA device.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Port {
    /// The device's name.
    pub device: String,
    /// From 1.
    pub number: u8,
    /// Whether it can carry traffic.
    pub is_active: bool,
    /// In bytes.
    pub mtu: u32,
    /// A description of each entry in its table.
    pub gids: Vec<String>,
}

/// One way out of this host: a port, and an address on it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Path {
    /// Among the survey's devices.
    pub device: usize,
    device_name: String,
    pub port: u8,
    pub gid_index: u8,
    pub gid: Ipv6Addr,
    pub lid: u16,
    kind: Kind,
    pub needs_gid: bool,
    pub mtu: ffi::ibv_mtu,
    pub largest_message: u32,
}

impl Path {
    /// Paths of different classes cannot meet. Lower is better: it is routed, and more often set up.
    fn class(&self) -> u8 {
        let scope = match self.gid {
            gid if gid.to_ipv4_mapped().is_some() => 0,
            gid if gid.is_unicast_link_local() => 2,
            _ => 1,
        };
        if self.kind == Kind::InfiniBand { 0 } else { self.kind as u8 * 3 + scope }
    }

    /// How many leading bits the addresses share, if the two can meet at all.
    fn nearness(&self, other: &Self) -> Option<u32> {
        let shared = (self.gid.to_bits() ^ other.gid.to_bits()).leading_zeros();
        match self.kind {
            _ if self.class() != other.class() => None,
            Kind::InfiniBand => (shared >= 64).then_some(64),
            _ => Some(shared),
        }
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device_name, port, gid_index, gid, .. } = self;
        let kind = ["InfiniBand", "RoCE v2", "RoCE v1"][self.kind as usize];
        write!(f, "{device_name} port {port}, GID {gid_index} ({}, {kind})", gid.to_canonical())
    }
}

/// The pairs of paths to try, best first. Both ends get the same list from the same arguments.
pub fn candidates(first: &[Path], second: &[Path]) -> Vec<[Path; 2]> {
    let mut pairs = Vec::new();
    for (i, one) in first.iter().enumerate() {
        for (j, other) in second.iter().take(MOST_PATHS).enumerate() {
            let rank = |nearness| (one.class(), std::cmp::Reverse(nearness), i.abs_diff(j), i);
            pairs.extend(one.nearness(other).map(|nearness| (rank(nearness), [one, other])));
        }
    }
    pairs.sort_by_key(|(rank, _)| *rank);
    pairs.into_iter().take(MOST_TRIED).map(|(_, pair)| pair.map(Path::clone)).collect()
}

#[derive(Default)]
pub struct Survey {
    pub devices: Vec<Rc<Device>>,
    /// Best first.
    pub paths: Vec<Path>,
    pub ports: Vec<Port>,
    /// Each with its remedy.
    pub problems: Vec<String>,
    pub has_devices: bool,
}

impl Survey {
    pub fn take(config: &VerbsConfig) -> Self {
        let mut survey = Self::default();
        match list_devices() {
            Ok(devices) => {
                survey.has_devices = true;
                for (name, device) in devices {
                    let added = device.and_then(|device| survey.add(&name, device, config));
                    survey.problems.extend(added.err().map(|failure| cannot_open(&name, &failure)));
                }
            }
            Err(problem) => {
                survey.has_devices = has_kernel_devices();
                survey.problems.push(problem);
            }
        }
        survey.paths.sort_by_key(Path::class);
        survey.paths.truncate(MOST_PATHS);
        if survey.paths.is_empty() && survey.problems.is_empty() {
            survey.problems.push(
                "no address fits NEARWIRE_VERBS_DEVICE, NEARWIRE_VERBS_PORT and \
                 NEARWIRE_VERBS_GID; `nearwire doctor` lists what there is"
                    .into(),
            );
        }
        survey
    }

    /// Makes the queues and the queue pair that using `path` would, to see whether that works.
    pub fn try_out(&self, path: &Path) -> Result<(), String> {
        let poller = Poller::new().map_err(|error| error.to_string())?;
        let made = Adapter::new(&self.devices[path.device], &poller)
            .and_then(|mut adapter| adapter.add_pair(0));
        made.map(drop).map_err(|reason| format!("{path} cannot be used: {reason}"))
    }

    fn add(&mut self, name: &str, device: Rc<Device>, config: &VerbsConfig) -> Result<(), Failure> {
        let attributes = device.attributes()?;
        let is_wanted =
            config.device.as_ref().is_none_or(|wanted| wanted.eq_ignore_ascii_case(name));
        if !device.has_queue_pairs || attributes.max_srq <= 0 {
            let lack = "is not InfiniBand or RoCE with a shared receive queue; use TCP over it";
            self.problems.extend(is_wanted.then(|| format!("{name} {lack}")));
            return Ok(());
        }
        self.devices.push(device.clone());
        for number in 1..=attributes.phys_port_cnt {
            let port = device.port(number)?;
            let is_infiniband = u32::from(port.link_layer) != ffi::IBV_LINK_LAYER_ETHERNET;
            let path = |gid_index| {
                let (gid, kind) = device.gid(number, gid_index)?;
                Some(Path {
                    device: self.devices.len() - 1,
                    device_name: name.into(),
                    port: number,
                    gid_index,
                    gid: gid.into(),
                    lid: port.lid,
                    kind: match kind {
                        _ if is_infiniband => Kind::InfiniBand,
                        ffi::IBV_GID_TYPE_ROCE_V2 => Kind::RoceV2,
                        _ => Kind::RoceV1,
                    },
                    needs_gid: !is_infiniband
                        || u32::from(port.flags) & ffi::IB_UVERBS_QPF_GRH_REQUIRED != 0,
                    mtu: port.active_mtu,
                    largest_message: port.max_msg_sz,
                })
            };
            let mut paths: Vec<_> =
                (0..=255).take(port.gid_tbl_len as usize).filter_map(path).collect();
            let is_active = port.state == ffi::IBV_PORT_ACTIVE;
            self.ports.push(Port {
                device: name.into(),
                number,
                is_active,
                mtu: 128 << port.active_mtu.min(5),
                gids: paths.iter().map(Path::to_string).collect(),
            });
            if !is_wanted || config.port.is_some_and(|wanted| wanted != number) {
                continue;
            }
            if let Some(problem) = port_problem(port.state, paths.is_empty()) {
                self.problems.push(format!("{name} port {number} {problem}"));
                continue;
            }
            paths.retain(|path| config.gid.is_none_or(|wanted| wanted == path.gid_index));
            // On InfiniBand the LID does the addressing, and all of a port's GIDs share it.
            self.paths.extend(paths.into_iter().take(if is_infiniband { 1 } else { MOST_PATHS }));
        }
        Ok(())
    }
}

fn port_problem(state: ffi::ibv_port_state, has_no_address: bool) -> Option<&'static str> {
    match state {
        ffi::IBV_PORT_ACTIVE if has_no_address => {
            Some("has no GID; give its network interface an IP address")
        }
        ffi::IBV_PORT_ACTIVE => None,
        ffi::IBV_PORT_INIT | ffi::IBV_PORT_ARMED => {
            Some("has a link but is not active; start a subnet manager on the fabric")
        }
        _ => Some("is down; check its cable, and bring its network interface up"),
    }
}

fn has_kernel_devices() -> bool {
    std::fs::read_dir(KERNEL_DEVICES).is_ok_and(|mut devices| devices.next().is_some())
}

type Listed = (String, Result<Rc<Device>, Failure>);

fn list_devices() -> Result<Vec<Listed>, String> {
    let verbs = Verbs::get().map_err(|error| {
        format!("libibverbs does not load ({error}); install rdma-core 35 or later")
    })?;
    match verbs.devices() {
        Ok(devices) if !devices.is_empty() => Ok(devices),
        _ if has_kernel_devices() => Err("the kernel has an RDMA device that libibverbs does not \
            find; install ibverbs-providers, load ib_uverbs, and give a container /dev/infiniband"
            .into()),
        Err(failure) if failure.error.kind() != ErrorKind::Unsupported => {
            Err(format!("{failure}; see whether `ibv_devinfo` works"))
        }
        _ => Err("this host has no RDMA device; if it should, load the adapter's driver".into()),
    }
}

fn cannot_open(name: &str, failure: &Failure) -> String {
    let remedy = match failure.error.kind() {
        ErrorKind::PermissionDenied | ErrorKind::NotFound => {
            "this user needs to read and write /dev/infiniband/uverbs*"
        }
        _ => "see whether `ibv_devinfo` works, and what the kernel's log says",
    };
    format!("{name} cannot be opened ({failure}); {remedy}")
}
