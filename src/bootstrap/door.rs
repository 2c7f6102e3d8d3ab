//! The server's side of a connection: it takes a client's card, and answers with its own.

use super::address::{Address, SocketFile};
use super::connection::{add_connection, new_engine};
use super::gate::{self, Gate};
use super::greeter::{self, Greeter, refuse};
use super::packet::{self, Packet};
use super::tcp::HostPort;
use crate::engine::{Engine, Look};
use crate::sys::random;
use crate::transport::net::Connection;
use crate::transport::shm::MAX_LINKS;
use crate::{Config, Deadline, Error, Peer, Result};

pub struct Door {
    // Declared first, so that the file goes while the socket still keeps others from replacing it.
    _file: Option<SocketFile>,
    greeter: Greeter,
    gate: Option<Gate>,
    pub address: String,
}

/// A client that waits for its answer.
pub enum Client {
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
    pub fn next_client(&mut self, engine: &mut Engine, deadline: Deadline) -> Result<Client> {
        let mut is_first = true;
        let found = engine.wait(deadline, |engine, look| {
            let is_due = std::mem::take(&mut is_first) || look != Look::Quick;
            is_due.then(|| self.try_next(engine).transpose())?
        });
        found.unwrap_or(Err(Error::Timeout { peer: Peer::Any, withdrawn: true }))
    }

    fn try_next(&mut self, engine: &Engine) -> Result<Option<Client>> {
        if let Some(guest) = self.greeter.next(|socket| engine.links.shm.wake_on(socket))? {
            return Ok(Some(Client::Local(guest)));
        }
        Ok(self.gate.as_mut().map(Gate::next).transpose()?.flatten().map(Client::Remote))
    }
}

impl Client {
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
    pub fn admit_alone(mut self, config: &Config) -> Result<Engine> {
        let mut engine = new_engine(1, config);
        let pid = match &mut self {
            Self::Local(guest) => {
                engine = engine.inspect_err(|error| refuse(&guest.socket, error));
                guest.card.details.identity.pid as u32
            }
            Self::Remote(connection) => {
                engine = engine.and_then(|mut engine| {
                    engine.links.net = Some(gate::new_net(config)?.into());
                    Ok(engine)
                });
                if engine.is_err() {
                    gate::answer(connection, &engine);
                }
                0
            }
        };
        let mut engine = engine?;
        let peer = Peer::Connection { number: 0, pid };
        self.admit(&mut engine)?.map(|_| engine).ok_or(Error::Closed { peer, clean: true })
    }
}
