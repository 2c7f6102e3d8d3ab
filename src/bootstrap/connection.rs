//! Links two processes that met at an address: the client shows its card, and the server answers.

use std::os::fd::OwnedFd;

use rustix::net::{Shutdown, shutdown};

use super::address::{Address, SocketFile};
use super::gate::{self, Gate, Way};
use super::greeter::{self, Greeter, refuse};
use super::packet::{self, Packet, Received};
use super::pause;
use super::tcp::HostPort;
use crate::engine::{Engine, Look};
use crate::sys::random;
use crate::transport::net::Connection;
use crate::transport::shm::{Card, MAX_LINKS, Shm};
use crate::{Config, Deadline, Error, Peer, Result};

/// An endpoint with room for `links` connections.
fn new_engine(links: usize, config: &Config) -> Result<Engine> {
    let shm = Shm::new(Card::create(0, links)?, links, true, config)?;
    Ok(Engine::new(shm, None, config.clone()))
}

fn add_connection(engine: &mut Engine, number: usize, card: Card) -> Result<()> {
    let (pid, our_number) = (card.details.identity.pid, card.details.number as usize);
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
        Way::Local(address, socket) => (address, socket),
        Way::Remote(net, connection) => {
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
        Received::Packet(Packet::Refused(reason)) => Err(address.error(reason)),
        Received::Pending => Err(address.error("the listener did not accept in time")),
        _ => Err(address.error("the listener closed without accepting, or is not nearwire")),
    }
}

fn call_locally(address: Address, appear: Deadline) -> Result<Way> {
    loop {
        match address.connect()? {
            Some(socket) => return Ok(Way::Local(address, socket)),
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

pub struct Door {
    // Declared first, so that the file goes while the socket still keeps others from replacing it.
    _file: Option<SocketFile>,
    greeter: Greeter,
    gate: Option<Gate>,
    pub address: String,
}

/// A client that waits for its answer.
pub enum Guest {
    Local(greeter::Guest),
    Remote(Connection),
}

impl Door {
    pub fn open(address: &str, config: &Config) -> Result<(Self, Engine)> {
        let mut engine = new_engine(MAX_LINKS, config)?;
        let (local, gate) = if HostPort::is_one(address) {
            let (net, name) = (gate::new_net(config)?, hex::encode(random::<[u8; 16]>()?));
            let invitation = config.transports.shm.then(|| name.clone());
            let gate = Gate::open(address, net.credentials().clone(), invitation)?;
            engine.links.net = Some(net.into());
            engine.links.shm.wake_on(&gate.poller)?;
            (gate::local_address(&name)?, Some(gate))
        } else {
            (Address::parse(address)?, None)
        };
        let taken = || local.error("something is already listening there");
        let (listener, file) = local.listen()?.ok_or_else(taken)?;
        engine.links.shm.wake_on(&listener)?;
        let bound = gate.as_ref().map(Gate::address).transpose()?;
        let address = bound.map_or_else(|| address.into(), |address| address.to_string());
        Ok((Self { _file: file, greeter: Greeter::new(listener), gate, address }, engine))
    }

    /// Waits for a client, moving the endpoint's transfers meanwhile.
    pub fn next_guest(&mut self, engine: &mut Engine, deadline: Deadline) -> Result<Guest> {
        let mut is_first = true;
        let found = engine.wait(deadline, |engine, look| {
            let is_due = std::mem::take(&mut is_first) || look != Look::Quick;
            is_due.then(|| self.try_next(engine).transpose())?
        });
        found.unwrap_or(Err(Error::Timeout { peer: Peer::Any, withdrawn: true }))
    }

    fn try_next(&mut self, engine: &Engine) -> Result<Option<Guest>> {
        if let Some(guest) = self.greeter.next(|socket| engine.links.shm.wake_on(socket))? {
            return Ok(Some(Guest::Local(guest)));
        }
        Ok(self.gate.as_mut().map(Gate::next).transpose()?.flatten().map(Guest::Remote))
    }
}

impl Guest {
    /// Links the guest to `engine`, and returns its number. `None` if it has given up.
    pub fn admit(self, engine: &mut Engine) -> Result<Option<usize>> {
        let number = engine.vacant_peer();
        let greeter::Guest { socket, card } = match self {
            Self::Local(guest) => guest,
            Self::Remote(mut connection) => {
                gate::answer(&mut connection, &number);
                return number.and_then(|number| {
                    gate::add(engine, number, connection).map(|()| Some(number))
                });
            }
        };
        let offer = number.and_then(|number| Ok((number, engine.links.shm.card().try_clone()?)));
        let (number, mut own) = offer.inspect_err(|error| refuse(&socket, error))?;
        own.details.number = number as u32;
        if !packet::send(&socket, Packet::Cards(&[&own]), std::time::Duration::from_secs(1).into())?
        {
            return Ok(None);
        }
        add_connection(engine, number, card).map(|()| Some(number))
    }

    /// Links the guest to a new endpoint, as its peer 0.
    pub fn admit_alone(self, config: &Config) -> Result<Engine> {
        let (mut engine, pid) = match &self {
            Self::Local(guest) => {
                let engine =
                    new_engine(1, config).inspect_err(|error| refuse(&guest.socket, error))?;
                (engine, guest.card.details.identity.pid)
            }
            Self::Remote(_) => {
                let mut engine = new_engine(1, config)?;
                engine.links.net = Some(gate::new_net(config)?.into());
                (engine, 0)
            }
        };
        let peer = Peer::Connection { number: 0, pid };
        self.admit(&mut engine)?.map(|_| engine).ok_or(Error::Closed { peer, clean: true })
    }
}
