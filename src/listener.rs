//! Channels between processes that no launcher started together.

use std::cell::RefCell;
use std::fmt;

use crate::bootstrap::connection;
use crate::bootstrap::door::{Client, Door};
use crate::endpoint::Endpoint;
use crate::engine::{ANY_SOURCE, Engine};
use crate::receiver::unless_timeout;
use crate::{Channel, Config, Deadline, Receiver, Result};

/// Listens at `local:NAME` or `unix:PATH`, for processes of the same user; or at `HOST:PORT`, for
/// those that have the same `NEARWIRE_TOKEN`.
///
/// A name leaves no file, and is seen within one network namespace. A path also works between
/// containers that share its directory. At a `HOST:PORT`, each client gets the best transport.
///
/// ```
/// let address = format!("local:example-{}", std::process::id());
/// let listener = nearwire::listen(&address)?;
/// let client = std::thread::spawn(move || nearwire::connect(&address)?.send(1, &42u64));
/// assert_eq!(listener.accept()?.recv::<u64>(1)?[0], 42);
/// client.join().unwrap()?;
/// # Ok::<(), nearwire::Error>(())
/// ```
pub fn listen(address: &str) -> Result<Listener> {
    Config::from_env()?.listen(address)
}

/// Connects to a [`Listener`], and waits up to `NEARWIRE_START_TIMEOUT` for it to accept.
///
/// Fails at once if nobody is listening. The channel has an endpoint of its own.
pub fn connect(address: &str) -> Result<Channel> {
    Config::from_env()?.connect(address)
}

/// As [`connect`], but until the deadline it also waits for a listener to appear.
///
/// At the deadline it gives [`Error::Address`](crate::Error::Address), which says how far it came.
pub fn connect_deadline(address: &str, deadline: impl Into<Deadline>) -> Result<Channel> {
    Config::from_env()?.connect_deadline(address, deadline)
}

impl Config {
    /// As [`listen`], with these settings.
    pub fn listen(&self, address: &str) -> Result<Listener> {
        let (door, engine) = Door::open(address, self)?;
        Ok(Listener {
            address: door.address.clone(),
            door: Some(door.into()),
            endpoint: Endpoint::new(engine),
            config: self.clone(),
        })
    }

    /// As [`connect`], with these settings.
    pub fn connect(&self, address: &str) -> Result<Channel> {
        connection::connect(address, self, Deadline::Now, self.start_timeout.into())
            .map(only_channel)
    }

    /// As [`connect_deadline`], with these settings.
    pub fn connect_deadline(
        &self,
        address: &str,
        deadline: impl Into<Deadline>,
    ) -> Result<Channel> {
        let deadline = deadline.into();
        connection::connect(address, self, deadline, deadline).map(only_channel)
    }
}

fn channel(endpoint: &Endpoint, source: usize) -> Channel {
    Channel(Receiver::new(endpoint.for_connection(source), 0, source))
}

fn only_channel(engine: Engine) -> Channel {
    channel(&Endpoint::new(engine), 0)
}

/// Accepts connections. Their channels share its endpoint, and outlive it.
pub struct Listener {
    /// `None` only while it is dropped in a forked child.
    door: Option<RefCell<Door>>,
    address: String,
    endpoint: Endpoint,
    config: Config,
}

impl Listener {
    /// Where it listens. For port 0, this has the port that was chosen.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Waits for a client. Strangers are passed over; a local client of another version is an error.
    pub fn accept(&self) -> Result<Channel> {
        self.accept_deadline(Deadline::Never)
    }

    /// As [`Self::accept`], or [`Error::Timeout`](crate::Error::Timeout).
    pub fn accept_deadline(&self, deadline: impl Into<Deadline>) -> Result<Channel> {
        let deadline = deadline.into();
        loop {
            let admitted = self.next_client(deadline)?.admit(&mut *self.endpoint.engine()?)?;
            if let Some(number) = admitted {
                return Ok(channel(&self.endpoint, number));
            }
        }
    }

    /// As [`Self::accept`], or `None` if no client is waiting.
    pub fn try_accept(&self) -> Result<Option<Channel>> {
        unless_timeout(self.accept_deadline(Deadline::Now))
    }

    /// Waits for a client, to be served by another thread on an endpoint of its own.
    pub fn accept_ticket(&self) -> Result<ChannelTicket> {
        self.accept_ticket_deadline(Deadline::Never)
    }

    /// As [`Self::accept_ticket`], or [`Error::Timeout`](crate::Error::Timeout).
    pub fn accept_ticket_deadline(&self, deadline: impl Into<Deadline>) -> Result<ChannelTicket> {
        Ok(ChannelTicket {
            client: self.next_client(deadline.into())?,
            config: self.config.clone(),
        })
    }

    fn next_client(&self, deadline: Deadline) -> Result<Client> {
        let mut door = self.door.as_ref().expect("the listener is not being dropped").borrow_mut();
        door.next_client(&mut *self.endpoint.engine()?, deadline)
    }

    /// Receives from whichever accepted channel sends first, as [`Group::any`](crate::Group::any).
    pub fn any(&self) -> Receiver {
        Receiver::new(self.endpoint.clone(), 0, ANY_SOURCE)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if self.endpoint.has_forked() {
            std::mem::forget(self.door.take());
        }
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").field("address", &self.address).finish()
    }
}

/// A client that waits to be accepted. Unlike a [`Channel`], it can go to another thread.
#[must_use = "dropping the ticket refuses the client"]
pub struct ChannelTicket {
    client: Client,
    config: Config,
}

impl ChannelTicket {
    /// Accepts the client.
    pub fn open(self) -> Result<Channel> {
        self.client.admit_alone(&self.config).map(only_channel)
    }
}

impl fmt::Debug for ChannelTicket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChannelTicket").finish_non_exhaustive()
    }
}
