//! Devices, their ports, and which addresses reach each other.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::{IpAddr, Ipv6Addr};

use bytemuck::{Pod, Zeroable};
use rustix::io::{Errno, Result};

use crate::ffi::*;

pub struct Device {
    pub name: String,
    /// Port 1 comes first. One that the settings skip is down.
    pub ports: Vec<Port>,
}

#[derive(Clone, Default)]
pub struct Port {
    pub is_up: bool,
    /// `None` on Ethernet.
    pub lid: Option<u16>,
    pub entries: Vec<Option<Entry>>,
}

/// An entry of a GID table.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Entry {
    pub gid: [u8; 16],
    /// A hash of the network's name.
    network: u32,
    pub gid_type: ibv_gid_type,
}

/// Where a queue pair sends from and to. What its packets would not carry is zero.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Route {
    source: Entry,
    destination_gid: [u8; 16],
    source_lid: u16,
    destination_lid: u16,
    is_global: u16,
    is_up: u16,
}

impl Device {
    pub fn port(&self, number: u32) -> Result<&Port> {
        match self.ports.get((number as usize).wrapping_sub(1)) {
            Some(port) => Ok(port),
            None => violation!(Errno::INVAL, "{} has no port {number}", self.name),
        }
    }
}

impl Port {
    pub fn route(&self, address: &ibv_ah_attr) -> Result<Route> {
        let is_global = address.is_global != 0;
        require!(is_global || self.lid.is_some(), "a RoCE address has no GRH");
        require!(address.sl < 16, "the service level {} is above 15", address.sl);
        let index = if is_global { address.grh.sgid_index } else { 0 };
        let Some(&Some(source)) = self.entries.get(usize::from(index)) else {
            return violation!(Errno::INVAL, "the source GID index {index} names no entry");
        };
        Ok(Route {
            source,
            // SAFETY: both forms of a GID are sixteen plain bytes.
            destination_gid: if is_global { unsafe { address.grh.dgid.raw } } else { [0; 16] },
            source_lid: self.lid.unwrap_or(0),
            destination_lid: self.lid.map_or(0, |_| address.dlid),
            is_global: is_global.into(),
            is_up: self.is_up.into(),
        })
    }
}

impl Route {
    /// Whether packets on this route arrive at the queue pair that uses `other`.
    pub fn reaches(&self, other: &Route) -> bool {
        let medium = |Entry { gid, network, gid_type }| {
            (network, gid_type, Ipv6Addr::from(gid).to_ipv4_mapped().is_some())
        };
        self.is_up != 0
            && other.is_up != 0
            && medium(self.source) == medium(other.source)
            && self.destination_lid == other.source_lid
            && (self.is_global == 0 || self.destination_gid == other.source.gid)
    }
}

/// Parses `SPEC;SPEC;...`.
pub fn parse(specs: &str) -> Option<Vec<Device>> {
    let mut devices = Vec::<Device>::new();
    for spec in specs.split_terminator(';') {
        let [name, number, state, layer, entries] = *spec.split('/').collect::<Vec<_>>() else {
            return None;
        };
        if !(1..64).contains(&name.len()) {
            return None;
        }
        if !devices.iter().any(|device| device.name == name) {
            devices.push(Device { name: name.to_owned(), ports: Vec::new() });
        }
        let ports = &mut devices.iter_mut().find(|device| device.name == name)?.ports;
        let index = usize::from(number.parse::<u8>().ok()?.checked_sub(1)?);
        ports.resize(ports.len().max(index + 1), Port::default());
        ports[index] = parse_port(state, layer, entries)?;
    }
    Some(devices)
}

fn parse_port(state: &str, layer: &str, entries: &str) -> Option<Port> {
    let is_up = match state {
        "up" => true,
        "down" => false,
        _ => return None,
    };
    match layer {
        "ib" => {
            let (lid, network) = split_network(entries);
            let lid = lid.parse().ok()?;
            let gid = Ipv6Addr::new(0xfe80, 0, 0, 0, 2, 0, 0, lid).octets();
            let entry = Entry { gid, network, gid_type: IBV_GID_TYPE_IB };
            Some(Port { is_up, lid: Some(lid), entries: vec![Some(entry)] })
        }
        "eth" => {
            let entries = entries.split_terminator(',').map(|item| match item {
                "-" => Some(None),
                _ => parse_roce_entry(item).map(Some),
            });
            Some(Port { is_up, lid: None, entries: entries.collect::<Option<_>>()? })
        }
        _ => None,
    }
}

fn parse_roce_entry(item: &str) -> Option<Entry> {
    let (item, network) = split_network(item);
    let (gid_type, address) = match item.split_once('@')? {
        ("v1", address) => (IBV_GID_TYPE_ROCE_V1, address),
        ("v2", address) => (IBV_GID_TYPE_ROCE_V2, address),
        _ => return None,
    };
    let address = match address.parse().ok()? {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    };
    Some(Entry { gid: address.octets(), network, gid_type })
}

fn split_network(item: &str) -> (&str, u32) {
    let (rest, name) = item.split_once('#').unwrap_or((item, "a"));
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    (rest, hasher.finish() as u32)
}
