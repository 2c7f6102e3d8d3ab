//! Making all connections at once, where a job is small enough for that.

use std::time::Duration;

use super::Engine;
use crate::{Deadline, Error, Result};

impl Engine {
    /// Connects to every remote rank, all of which do the same.
    pub fn connect_all(&mut self, deadline: Deadline) -> Result<()> {
        /// The lower rank of a pair calls. After this long the higher does too, to learn if it lives.
        const PATIENCE: Duration = Duration::from_millis(500);
        let remote: Vec<_> =
            (0..self.peers.len()).filter(|&peer| !self.links.is_local(peer)).collect();
        let (mut pending, rank) = (remote.clone(), self.rank);
        let soon = Deadline::from(deadline.remaining().map_or(PATIENCE, |time| time.min(PATIENCE)));
        for (called, deadline) in [(rank, soon), (None, deadline)] {
            let Some(net) = &mut self.links.net else { return Ok(()) };
            net.is_starting = true;
            pending.iter().filter(|&&peer| Some(peer) > called).for_each(|&peer| net.reach(peer));
            self.wait(deadline, |engine, _| {
                let net = engine.links.net.as_ref()?;
                pending.retain(|&peer| net.awaits_call(peer));
                pending.is_empty().then_some(())
            });
        }
        self.links.net.iter_mut().for_each(|net| net.is_starting = false);
        self.progress();
        let mut ends = remote.iter().filter_map(|&peer| self.peers[peer].end.clone());
        let failure = ends.find(|end| matches!(end, Error::Unreachable { .. }));
        let reason = "it did not answer within NEARWIRE_START_TIMEOUT; see firewalls and routes, and NEARWIRE_INTERFACES";
        let silent = pending
            .first()
            .map(|&peer| Error::Unreachable { peer: self.name(peer), reason: reason.into() });
        failure.or(silent).map_or(Ok(()), Err)
    }
}
