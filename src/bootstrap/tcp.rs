//! `HOST:PORT` addresses, and calls that wait for their answer.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use crate::sys::poller::Poller;
use crate::sys::socket::Socket;
use crate::transport::net::{Connection, Credentials, Dial, NoAnswer, Pipe};
use crate::{Deadline, Error, Result};

/// Between two calls to an address where nobody listens yet.
const RETRY_PERIOD: Duration = Duration::from_millis(20);

pub struct HostPort {
    text: String,
    addresses: Vec<SocketAddr>,
    is_name: bool,
}

impl HostPort {
    /// Whether `text` has this form, rather than `local:NAME` or `unix:PATH`.
    pub fn is_one(text: &str) -> bool {
        let port = text.rsplit_once(':').unwrap_or_default().1;
        super::address::split_scheme(text).is_none() && port.trim().parse::<i64>().is_ok()
    }

    /// The host and the port, with no look-up.
    pub fn split(text: &str) -> Result<(&str, u16), &'static str> {
        let (host, port) = text.rsplit_once(':').ok_or("expected HOST:PORT")?;
        let (host, port) =
            (host.trim(), port.trim().parse().or(Err("the port must be 0 to 65535"))?);
        if host.is_empty() || host.contains(':') && !host.starts_with('[') {
            return Err(
                "expected a name, an IPv4 address or an IPv6 address in brackets before the port",
            );
        }
        Ok((host.trim_start_matches('[').trim_end_matches(']'), port))
    }

    pub fn resolve(text: &str) -> Result<Self> {
        let invalid = |reason: String| Error::Address { address: text.into(), reason };
        let (host, port) = Self::split(text).map_err(|reason| invalid(reason.into()))?;
        let addresses =
            (host, port).to_socket_addrs().map_err(|error| invalid(error.to_string()))?;
        let is_name =
            host.parse::<std::net::IpAddr>().is_err() && !host.eq_ignore_ascii_case("localhost");
        Ok(Self { text: text.into(), addresses: addresses.collect(), is_name })
    }

    pub fn error(&self, reason: impl ToString) -> Error {
        Error::Address { address: self.text.clone(), reason: reason.to_string() }
    }

    pub fn listen(&self) -> Result<Vec<Socket>> {
        let mut addresses = self.addresses.clone();
        addresses.dedup();
        // Debian gives a host's own name a loopback address, which is not what other hosts get for it.
        if self.is_name && addresses.iter().all(|address| address.ip().is_loopback()) {
            addresses.iter_mut().for_each(|address| address.set_ip(Ipv4Addr::UNSPECIFIED.into()));
            addresses.truncate(1);
        }
        let (mut listeners, mut failure) = (Vec::new(), None);
        for address in addresses {
            match Socket::listen(address) {
                // Each would get another port.
                Ok(listener) if address.port() == 0 => return Ok(vec![listener]),
                Ok(listener) => listeners.push(listener),
                Err(error) if error.kind() == std::io::ErrorKind::AddrInUse => {
                    return Err(self.error("something is already listening there"));
                }
                Err(error) => failure = Some(error),
            }
        }
        failure
            .filter(|_| listeners.is_empty())
            .map_or(Ok(listeners), |error| Err(self.error(error)))
    }

    /// Calls rank 0 there. Waits for it to listen until `appear`, and to answer until `answer`.
    pub fn call(
        &self,
        us: &Credentials,
        poller: &Poller,
        appear: Deadline,
        answer: Deadline,
    ) -> Result<Connection> {
        let mut dial = Dial::new(0, &self.addresses);
        loop {
            match dial.advance(us, poller, Poller::WAKE) {
                Ok(Some(connection)) => return Ok(connection),
                Ok(None) if answer.has_passed() => {
                    return Err(self.error("it did not answer in time"));
                }
                Ok(None) => {
                    let due = dial.due().map(|time| time.saturating_duration_since(Instant::now()));
                    poller.wait(answer.remaining().into_iter().chain(due).min(), drop);
                }
                Err(NoAnswer::Absent) if appear.has_passed() => {
                    return Err(self.error(
                        "nobody is listening there, or it is a mix-up of a listener's address and a NEARWIRE_ROOT",
                    ));
                }
                Err(NoAnswer::Absent) => {
                    std::thread::sleep(RETRY_PERIOD);
                    dial = Dial::new(0, &self.addresses);
                }
                Err(NoAnswer::NotReached(reason) | NoAnswer::Refused(reason)) => {
                    return Err(self.error(reason));
                }
                Err(NoAnswer::Failed(error)) => return Err(error),
            }
        }
    }

    /// The next message on a pipe that `poller` watches. `None` at the deadline.
    pub fn hear<T: DeserializeOwned>(
        &self,
        pipe: &mut Pipe,
        poller: &Poller,
        deadline: Deadline,
    ) -> Result<Option<T>> {
        loop {
            match pipe.receive().map_err(|failure| self.error(failure))? {
                None if !deadline.has_passed() => poller.wait(deadline.remaining(), drop),
                message => return Ok(message),
            }
        }
    }
}
