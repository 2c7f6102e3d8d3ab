//! How the ranks of a job on several nodes learn where to call each other.

use std::cmp::Reverse;
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::config::Secret;
use crate::sys::socket::Socket;
use crate::sys::{During, random};
use crate::transport::net::{Credentials, Net};
use crate::{Config, Error, Result};

/// As many as fit a [`Record`].
const MOST_ADDRESSES: usize = 8;

/// A [`Contact`], at the fixed length that an allgather needs.
pub type Record = [u8; 256];

/// Of the first two fields, all ranks use rank 0's.
#[derive(Serialize, Deserialize)]
struct Contact {
    job: u64,
    secret: Option<[u8; 32]>,
    /// The lowest rank that shares memory with this one.
    node: usize,
    addresses: Vec<SocketAddr>,
}

/// The addresses at which this host would listen, each with its interface.
pub fn interfaces(config: &Config) -> Result<Vec<(String, IpAddr)>> {
    let all = if_addrs::get_if_addrs().during("list the network interfaces")?;
    // An IPv6 link-local address means nothing without the caller's own interface.
    let is_usable = |interface: &&if_addrs::Interface| {
        (interface.is_oper_up() || interface.is_loopback())
            && !(interface.ip().is_ipv6() && interface.is_link_local())
            && (config.interfaces.is_empty()
                || config.interfaces.contains(&interface.name.to_lowercase()))
    };
    let mut usable: Vec<_> =
        all.iter().filter(is_usable).map(|found| (found.name.clone(), found.ip())).collect();
    if usable.iter().any(|(_, address)| !address.is_loopback()) {
        usable.retain(|(_, address)| !address.is_loopback());
    }
    usable.sort_by_key(|(_, address)| address.is_ipv6());
    usable.truncate(MOST_ADDRESSES);
    if usable.is_empty() {
        let mut names: Vec<_> = all.iter().map(|interface| &*interface.name).collect();
        names.sort();
        names.dedup();
        let reason =
            format!("no such interface is up and has an address; there are {}", names.join(", "));
        return Err(Error::Setting {
            name: "NEARWIRE_INTERFACES".into(),
            value: config.interfaces.join(","),
            reason,
        });
    }
    Ok(usable)
}

/// Our listeners, and every rank's addresses.
pub struct Network {
    listeners: Vec<Socket>,
    contacts: Vec<Contact>,
    pub secret: Secret,
}

impl Network {
    /// Starts to listen, and swaps records by `allgather`. With no `secret`, that carries one.
    pub fn open(
        config: &Config,
        secret: Option<Secret>,
        node: usize,
        allgather: impl FnOnce(Record) -> Result<Vec<Record>>,
    ) -> Result<Self> {
        let listen = |(_, address)| {
            Socket::listen(SocketAddr::new(address, 0)).during("listen for other nodes")
        };
        // An address that is still being checked for duplicates cannot be bound, and is not needed.
        let (listeners, failures): (Vec<_>, Vec<_>) =
            interfaces(config)?.into_iter().map(listen).partition(Result::is_ok);
        let listeners = if listeners.is_empty() { failures } else { listeners };
        let listeners: Vec<_> = listeners.into_iter().collect::<Result<_>>()?;
        let addresses = listeners.iter().map(|listener| listener.address().during("name a socket"));
        let own = Contact {
            job: random()?,
            secret: secret.is_none().then(random).transpose()?,
            node,
            addresses: addresses.collect::<Result<_>>()?,
        };
        let mut record = [0; _];
        postcard::to_slice(&own, &mut record).expect("a contact fits its record");
        let contacts: Option<Vec<Contact>> =
            allgather(record)?.iter().map(|record| postcard::from_bytes(record).ok()).collect();
        let secret = secret.or_else(|| Some(Secret(contacts.as_ref()?[0].secret?.into())));
        let (Some(contacts), Some(secret)) = (contacts, secret) else {
            return Err(Error::Startup("the allgather did not give each rank's bytes".into()));
        };
        Ok(Self { listeners, contacts, secret })
    }

    /// For each rank, a number that it has in common with those that it shares memory with.
    pub fn nodes(&self) -> Vec<usize> {
        self.contacts.iter().map(|contact| contact.node).collect()
    }

    /// A network that can call the given ranks.
    pub fn start(
        self,
        rank: usize,
        remote: impl Iterator<Item = usize>,
        config: &Config,
    ) -> Result<Net> {
        let us = Credentials::new(self.secret, self.contacts[0].job, rank, config);
        let mut net = Net::new(Credentials { signs_address: true, ..us }, config)?;
        net.listen(self.listeners)?;
        let bits = |address: &SocketAddr| match address.ip() {
            IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
            IpAddr::V6(address) => address.to_bits(),
        };
        // One that we have too is likely a bridge that every host has; otherwise, nearest first.
        let nearness = |theirs: &SocketAddr| {
            let ours = self.contacts[rank].addresses.iter();
            Reverse(
                ours.map(|ours| (bits(ours) ^ bits(theirs)).leading_zeros())
                    .max()
                    .map(|shared| shared % 128),
            )
        };
        for peer in remote {
            let mut addresses = self.contacts[peer].addresses.clone();
            addresses.sort_by_key(nearness);
            net.add_rank(peer, addresses);
        }
        Ok(net)
    }
}
