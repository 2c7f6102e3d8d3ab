//! Links two processes that met at an address: the client shows its card, and the server answers.

use std::os::fd::OwnedFd;

use rustix::net::{Shutdown, shutdown};

use super::address::{Address, SocketFile};
pub use super::greeter::Guest;
use super::greeter::{Greeter, refuse};
use super::packet::{self, Packet, Received};
use super::pause;
use crate::engine::{Engine, Look};
use crate::transport::shm::{Card, MAX_LINKS, Shm};
use crate::{Config, Deadline, Error, Peer, Result};

/// An endpoint with room for `links` connections.
fn new_engine(links: usize, config: &Config) -> Result<Engine> {
    let shm = Shm::new(Card::create(0, links)?, links, true, config)?;
    Ok(Engine::new(shm, None, config.clone()))
}

fn add_connection(engine: &mut Engine, number: usize, card: Card) -> Result<()> {
    let (pid, our_number) = (card.details.identity.pid, card.details.number as usize);
    engine.add_peer(number, Peer::Connection { number, pid }, card, our_number)
}

/// An endpoint whose peer 0 is the listener. Waits for one to appear until `appear`.
pub fn connect(
    address: &str,
    config: &Config,
    appear: Deadline,
    accept: Deadline,
) -> Result<Engine> {
    let address = Address::parse(address)?;
    let mut engine = new_engine(1, config)?;
    // Once the server has answered, it is too late to find that we cannot take its descriptors.
    let reserve = engine.shm.card().try_clone()?;
    let socket = loop {
        match address.connect()? {
            Some(socket) => break socket,
            None if pause(appear) => {}
            None => {
                return Err(address.error("nobody is listening there, or too many are queueing"));
            }
        }
    };
    drop(reserve);
    packet::send(&socket, Packet::Cards(&[engine.shm.card()]), accept)?;
    match answer(&socket, accept)? {
        Received::Packet(Packet::Cards(mut cards)) if cards.len() == 1 => {
            add_connection(&mut engine, 0, cards.remove(0)).map(|()| engine)
        }
        Received::Packet(Packet::Refused(reason)) => Err(address.error(reason)),
        Received::Pending => Err(address.error("the listener did not accept in time")),
        _ => Err(address.error("the listener closed without accepting, or is not nearwire")),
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
}

impl Door {
    pub fn open(address: &str, config: &Config) -> Result<(Self, Engine)> {
        let address = Address::parse(address)?;
        let engine = new_engine(MAX_LINKS, config)?;
        let taken = || address.error("something is already listening there");
        let (listener, file) = address.listen()?.ok_or_else(taken)?;
        engine.shm.wake_on(&listener)?;
        Ok((Self { _file: file, greeter: Greeter::new(listener) }, engine))
    }

    /// Waits for a client, moving the endpoint's transfers meanwhile.
    pub fn next_guest(&mut self, engine: &mut Engine, deadline: Deadline) -> Result<Guest> {
        let mut is_first = true;
        let found = engine.wait(deadline, |engine, look| {
            let is_due = std::mem::take(&mut is_first) || look != Look::Quick;
            is_due.then(|| self.greeter.next(|socket| engine.shm.wake_on(socket)).transpose())?
        });
        found.unwrap_or(Err(Error::Timeout { peer: Peer::Any, withdrawn: true }))
    }
}

impl Guest {
    /// Links the guest to `engine`, and returns its number. `None` if it has given up.
    pub fn admit(self, engine: &mut Engine) -> Result<Option<usize>> {
        let Self { socket, card } = self;
        let offer =
            engine.vacant_peer().and_then(|number| Ok((number, engine.shm.card().try_clone()?)));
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
        let mut engine = new_engine(1, config).inspect_err(|error| refuse(&self.socket, error))?;
        let peer = Peer::Connection { number: 0, pid: self.card.details.identity.pid };
        self.admit(&mut engine)?.map(|_| engine).ok_or(Error::Closed { peer, clean: true })
    }
}
