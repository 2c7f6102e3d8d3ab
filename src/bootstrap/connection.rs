//! The client's side of a connection at an address: it shows its card, and the server answers.

use std::os::fd::OwnedFd;

use rustix::net::{Shutdown, shutdown};

use super::address::Address;
use super::gate::{self, Reached};
use super::packet::{self, Packet, Received};
use super::pause;
use super::refusal::Refusal;
use super::tcp::HostPort;
use crate::engine::Engine;
use crate::transport::shm::{Card, Shm};
use crate::{Config, Deadline, Peer, Result};

/// An endpoint with room for `links` connections.
pub(super) fn new_engine(links: usize, config: &Config) -> Result<Engine> {
    let shm = Shm::new(Card::create(0, links)?, links, true, config)?;
    Ok(Engine::new(shm, None, config.clone()))
}

pub(super) fn add_connection(engine: &mut Engine, number: usize, card: Card) -> Result<()> {
    let (pid, our_number) = (card.details.identity.pid as u32, card.details.number as usize);
    engine.add_local_peer(number, Peer::Connection { number, pid }, number, card, our_number)
}

/// An endpoint whose peer 0 is the listener. Waits for one to appear until `appear`.
pub fn connect(
    address: &str,
    config: &Config,
    appear: Deadline,
    accept: Deadline,
) -> Result<Engine> {
    let mut engine = new_engine(1, config)?;
    // Once the server has answered, it is too late to find that we cannot take its descriptors.
    let reserve = engine.links.shm.card().try_clone()?;
    let way = match HostPort::is_one(address) {
        true => gate::call(address, config, appear, accept)?,
        false => call_locally(Address::parse(address)?, appear)?,
    };
    let (address, socket) = match way {
        Reached::Local(address, socket) => (address, socket),
        Reached::Remote(net, connection) => {
            engine.links.net = Some(net);
            return gate::add(&mut engine, 0, connection).map(|()| engine);
        }
    };
    drop(reserve);
    packet::send(&socket, Packet::Cards(&[engine.links.shm.card()]), accept)?;
    match answer(&socket, accept)? {
        Received::Packet(Packet::Cards(mut cards)) if cards.len() == 1 => {
            add_connection(&mut engine, 0, cards.remove(0)).map(|()| engine)
        }
        Received::Packet(Packet::Refused(Refusal::Other(reason))) => Err(address.error(reason)),
        Received::Pending => Err(address.error("the listener did not accept in time")),
        _ => Err(address.error("the listener closed without accepting, or is not nearwire")),
    }
}

fn call_locally(address: Address, appear: Deadline) -> Result<Reached> {
    loop {
        match address.connect()? {
            Some(socket) => return Ok(Reached::Local(address, socket)),
            None if pause(appear) => {}
            None => {
                return Err(address.error("nobody is listening there, or too many are queueing"));
            }
        }
    }
}

fn answer(socket: &OwnedFd, deadline: Deadline) -> Result<Received> {
    match packet::receive(socket, deadline)? {
        Received::Pending => {}
        answer => return Ok(answer),
    }
    // Now the server's answer either fails or is already here, so both ends agree on the outcome.
    let _ = shutdown(socket, Shutdown::Both);
    Ok(match packet::try_receive(socket)? {
        Received::Nobody => Received::Pending,
        answer => answer,
    })
}
