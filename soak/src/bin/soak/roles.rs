//! The hub and its clients. They take turns: a burst from a client, and then one back.

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use nearwire::{ANY_TAG, Channel, Error, Transport};
use nearwire_soak::{Flow, WINDOW};

use crate::ledger::Ledger;

const HELLO: nearwire::Tag = 9;

pub fn start(ledger: &Path) -> Result<&'static Ledger> {
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    signal_hook::flag::register(signal_hook::consts::SIGUSR1, std::sync::Arc::default())?;
    Ok(Ledger::open(ledger)?)
}

/// The flows to and from the hub, and how many bursts the client sends before it closes.
fn script(client: u64, channel: &Channel, is_hub: bool) -> ([Flow; 2], u32) {
    let longest = if channel.transport() == Transport::Tcp { 300 } else { 60_000 };
    let flows =
        [Flow::new(2 * client, longest, !is_hub), Flow::new(2 * client + 1, longest, is_hub)];
    (flows, fastrand::Rng::with_seed(client).u32(1..100))
}

pub fn client(ledger: &Ledger, address: &str, number: u64) -> Result<()> {
    let hub = nearwire::connect(address)?;
    let (([mut outward, mut inward], bursts), account) =
        (script(number, &hub, false), ledger.account(number));
    hub.send(HELLO, &number)?;
    for burst in 1..=bursts {
        outward.send(&hub, |count| account.sent.store(count, Relaxed))?;
        if burst < bursts {
            inward.receive(&hub)?;
        }
    }
    Ok(hub.close()?)
}

struct Client {
    channel: Channel,
    /// Set by its first message.
    talk: Option<Talk>,
}

struct Talk {
    number: u64,
    flows: [Flow; 2],
    bursts_left: u32,
    /// How many of our messages it has shown that it has, by going on.
    answered: u64,
}

impl Client {
    fn serve(&mut self, ledger: &Ledger) -> nearwire::Result<()> {
        let Some(Talk { flows: [inward, outward], bursts_left, answered, .. }) = &mut self.talk
        else {
            let number = self.channel.recv::<u64>(HELLO)?[0];
            let (flows, bursts_left) = script(number, &self.channel, true);
            self.talk = Some(Talk { number, flows, bursts_left, answered: 0 });
            return Ok(());
        };
        assert!(*bursts_left > 0, "a message came after the client's last");
        let received = inward.receive(&self.channel)? as u64;
        ledger.checked.fetch_add(
            received + outward.count - std::mem::replace(answered, outward.count),
            Relaxed,
        );
        *bursts_left -= 1;
        if *bursts_left > 0 {
            return outward.send(&self.channel, drop);
        }
        self.channel
            .probe(ANY_TAG)
            .map(|status| panic!("{status:?} came after the client's last message"))
    }

    /// Checks that all that it sent was received.
    fn see_off(mut self, end: Error, ledger: &Ledger) -> Result<()> {
        let (Error::Closed { .. } | Error::PeerLost { .. }) = end else { bail!(end) };
        let is_tcp = self.channel.transport() == Transport::Tcp;
        // What we were sending may be lost with it, and a drop would warn of that.
        let _ = self.channel.close();
        let Some(Talk { number, flows: [inward, outward], bursts_left, .. }) = self.talk.take()
        else {
            return Ok(());
        };
        ledger.withdrawals.fetch_add(outward.timeouts, Relaxed);
        let (sent, received) = (ledger.account(number).sent.load(Relaxed), inward.count);
        let is_right = match end {
            Error::Closed { clean: true, .. } => sent == received && bursts_left == 0,
            // Between nodes, only a close makes sure of delivery, and without one the error says so.
            Error::Closed { .. } if is_tcp => false,
            _ => (is_tcp || received >= sent) && received <= sent + WINDOW as u64,
        };
        ensure!(
            is_right,
            "client {number} sent {sent} messages, and {received} came before: {end}"
        );
        ledger
            .deaths
            .fetch_add(u64::from(!matches!(end, Error::Closed { clean: true, .. })), Relaxed);
        Ok(())
    }
}

fn number_of(error: &Error) -> Option<usize> {
    let (Error::Closed { peer, .. } | Error::PeerLost { peer }) = error else { return None };
    peer.number()
}

pub fn hub(ledger: &Ledger, address: &str) -> Result<()> {
    let listener = nearwire::listen(address)?;
    println!("{}", listener.address());
    let mut clients = HashMap::new();
    loop {
        ledger.connected.store(clients.len() as u64, Relaxed);
        let patience = Duration::from_millis(if clients.is_empty() { 100 } else { 0 });
        match listener.accept_deadline(patience) {
            Ok(channel) => drop(clients.insert(channel.peer(), Client { channel, talk: None })),
            Err(Error::Timeout { .. }) if clients.is_empty() => crate::ledger::trim_allocator(),
            Err(Error::Timeout { .. }) => {}
            Err(error) => bail!(error),
        }
        let number = match listener.any().probe_deadline(ANY_TAG, Duration::from_millis(2)) {
            Ok(status) => status.source,
            Err(Error::Timeout { .. }) => continue,
            Err(error) => number_of(&error).ok_or(error)?,
        };
        let Some(client) = clients.get_mut(&number) else {
            bail!("connection {number} was reported twice")
        };
        if let Err(end) = client.serve(ledger) {
            clients.remove(&number).unwrap().see_off(end, ledger)?;
        }
    }
}
