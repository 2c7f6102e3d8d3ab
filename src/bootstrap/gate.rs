//! Connections at a `HOST:PORT`.
//!
//! Once the two have proved the secret, the server names a local address. A client that can reach
//! that is on the same node, and goes on there. Any other says that it stays.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;

use serde::{Deserialize, Serialize};

use super::address::Address;
use super::tcp::HostPort;
use crate::engine::Engine;
use crate::sys::poller::Poller;
use crate::transport::net::{Connection, Credentials, Net, Reception};
use crate::{Config, Deadline, Peer, Result};

/// In place of a job's number.
const PURPOSE: u64 = 0;

#[derive(Serialize, Deserialize)]
enum Note {
    Invitation(Option<String>),
    Staying,
    Accepted,
    Refused(String),
}

pub fn new_net(config: &Config) -> Result<Net> {
    Net::new(Credentials::new(config.secret("a HOST:PORT address")?, PURPOSE, 0, config), config)
}

pub fn local_address(name: &str) -> Result<Address> {
    Address::nameless("gate", name)
}

pub enum Reached {
    Local(Address, OwnedFd),
    Remote(Box<Net>, Connection),
}

pub fn call(address: &str, config: &Config, appear: Deadline, accept: Deadline) -> Result<Reached> {
    let (net, address, poller) = (new_net(config)?, HostPort::resolve(address)?, Poller::new()?);
    let mut connection = address.call(net.credentials(), &poller, appear, accept)?;
    loop {
        match address.hear(&mut connection.control, &poller, accept)? {
            Some(Note::Invitation(name)) => {
                if let Some(Ok(local)) =
                    name.filter(|_| config.transports.shm).map(|name| local_address(&name))
                    && let Ok(Some(socket)) = local.connect()
                {
                    return Ok(Reached::Local(local, socket));
                }
                connection.control.send(&Note::Staying);
            }
            Some(Note::Accepted) => return Ok(Reached::Remote(net.into(), connection)),
            Some(Note::Refused(reason)) => return Err(address.error(reason)),
            _ => return Err(address.error("the listener did not accept in time")),
        }
    }
}

/// Makes the connection peer `number` of an engine that has its network.
pub fn add(engine: &mut Engine, number: usize, connection: Connection) -> Result<()> {
    let address = connection.control.socket.peer_address();
    let host =
        address.map_or(IpAddr::V4(Ipv4Addr::UNSPECIFIED), |address| address.ip().to_canonical());
    let (name, net) = (Peer::Remote { number, host }, engine.links.net.as_mut());
    net.expect("the engine has its network").add_connection(number, name, connection)?;
    engine.add_remote_peer(number, name);
    Ok(())
}

/// Tells the client how its wait has ended.
pub fn answer<T>(connection: &mut Connection, outcome: &Result<T>) {
    connection.control.send(&match outcome {
        Ok(_) => Note::Accepted,
        Err(error) => Note::Refused(format!("the other end reports: {error}")),
    });
}

pub struct Gate {
    /// Readable when [`Self::next`] may find something.
    pub poller: Poller,
    us: Credentials,
    reception: Reception,
    local_name: Option<String>,
    /// Clients that have yet to say whether they stay.
    invited: Vec<Connection>,
}

impl Gate {
    pub fn open(address: &str, us: Credentials, local_name: Option<String>) -> Result<Self> {
        let poller = Poller::new()?;
        let reception = Reception::new(HostPort::resolve(address)?.listen()?, &poller)?;
        Ok(Self { poller, us, reception, local_name, invited: Vec::new() })
    }

    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.reception.addresses()?[0])
    }

    /// Never waits.
    pub fn next(&mut self) -> Result<Option<Connection>> {
        self.poller.wait(Some(std::time::Duration::ZERO), drop);
        let (visitors, result) = self.reception.visitors(&self.us, &self.poller);
        for visitor in visitors {
            let mut connection = visitor.welcome();
            connection.control.send(&Note::Invitation(self.local_name.clone()));
            self.invited.push(connection);
        }
        let mut index = 0;
        while let Some(connection) = self.invited.get_mut(index) {
            match connection.control.receive() {
                Ok(None) => index += 1,
                Ok(Some(Note::Staying)) => {
                    let connection = self.invited.remove(index);
                    connection.leave(&self.poller);
                    return Ok(Some(connection));
                }
                _ => drop(self.invited.remove(index)),
            }
        }
        result.map(|()| None)
    }
}
