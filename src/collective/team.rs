//! The ranks that run an algorithm together, and the steps that it is made of.

use super::call::{Call, Stamp};
use super::scratch::Scratch;
use crate::engine::groups::collective;
use crate::engine::{Engine, Envelope, Mode, RequestId, Target};
use crate::sys::region::Lease;
use crate::transport::Label;
use crate::{ANY_TAG, Deadline, Error, Result, Status};

/// How many sends, and how many receives, a step has under way at once.
const WINDOW: usize = 32;

/// A group, one node of it, or one rank from each node.
#[derive(Clone, Copy)]
pub struct Team<'a> {
    pub call: &'a Call<'a>,
    pub stamp: Stamp,
    pub peers: &'a [usize],
    pub rank: usize,
}

/// A request, and for a receive the length that it must get.
type Pending = (RequestId, Option<usize>);

impl<'a> Team<'a> {
    #[inline]
    pub fn size(&self) -> usize {
        self.peers.len()
    }

    /// The rank that is `distance` further around the ring, which is at most once.
    #[inline]
    pub fn ahead(&self, distance: usize) -> usize {
        let rank = self.rank + distance;
        if rank < self.size() { rank } else { rank - self.size() }
    }

    #[inline]
    pub fn behind(&self, distance: usize) -> usize {
        self.ahead(self.size() - distance)
    }

    /// 1, 2, 4 and so on, below the number of ranks.
    #[inline]
    pub fn doublings(&self) -> impl DoubleEndedIterator<Item = usize> + use<> {
        (0..self.size().next_power_of_two().ilog2()).map(|round| 1 << round)
    }

    #[inline]
    pub fn scratch(&self, len: usize) -> Result<Scratch<'a>> {
        self.call.group.state.collectives.job.pool.take(len)
    }

    #[inline]
    pub fn send(&self, to: usize, bytes: &[u8]) -> Result<()> {
        self.step(Some((to, bytes)), None)
    }

    #[inline]
    pub fn receive(&self, from: usize, buffer: &mut [u8]) -> Result<()> {
        self.step(None, Some((from, buffer)))
    }

    /// At most one send and one receive. While both are small, it makes no request.
    pub fn step(
        &self,
        send: Option<(usize, &[u8])>,
        mut receive: Option<(usize, &mut [u8])>,
    ) -> Result<()> {
        let mut engine = self.call.group.endpoint.engine_even_if_forked();
        let label = self.label();
        let send = send.filter(|&(to, bytes)| !engine.send_eagerly(self.peers[to], label, bytes));
        if send.is_none() {
            let Some((from, buffer)) = &mut receive else { return Ok(()) };
            if let Some(status) = engine.copy_soon(self.pattern(*from), buffer, Deadline::Never) {
                return self.check(status, buffer.len());
            }
        }
        drop(engine);
        self.exchange(send, receive)
    }

    /// Any number of sends and receives. A rank's n-th send must be its receiver's n-th receive,
    /// unless one of the two goes one way only.
    #[inline(never)]
    pub fn exchange<'b>(
        &self,
        sends: impl IntoIterator<Item = (usize, &'b [u8])>,
        receives: impl IntoIterator<Item = (usize, &'b mut [u8])>,
    ) -> Result<()> {
        let mut engine = self.call.group.endpoint.engine_even_if_forked();
        let (mut sends, mut receives) =
            (sends.into_iter().peekable(), receives.into_iter().peekable());
        let (label, mut pending) = (self.label(), Vec::new());
        Lease::run(|lease| {
            while sends.peek().is_some() || receives.peek().is_some() {
                for (to, bytes) in sends.by_ref().take(WINDOW) {
                    let (peer, mode) = (self.peers[to], Mode::Exchange);
                    if !engine.send_eagerly(peer, label, bytes) {
                        let id = engine.start_send(peer, label, lease.read(bytes), mode, None);
                        pending.push((id, None));
                    }
                }
                for (from, buffer) in receives.by_ref().take(WINDOW) {
                    let (pattern, len, never) = (self.pattern(from), buffer.len(), Deadline::Never);
                    if pending.is_empty()
                        && let Some(status) = engine.copy_soon(pattern, buffer, never)
                    {
                        self.check(status, len)?;
                        continue;
                    }
                    let region = Some(lease.write(buffer));
                    let id = engine.start_receive(pattern, region, Target::Truncating, never, None);
                    pending.push((id, Some(len)));
                }
                if let Err(error) = self.complete(&mut engine, &mut pending) {
                    for (id, _) in pending {
                        engine.stop(id, Error::Cancelled);
                        drop(engine.collect(id));
                    }
                    return Err(error);
                }
            }
            Ok(())
        })
    }

    /// Collects requests until none is left, one fails, or another rank's call has.
    fn complete(&self, engine: &mut Engine, pending: &mut Vec<Pending>) -> Result<()> {
        let Call { group, number, .. } = *self.call;
        while !pending.is_empty() {
            let (ids, mut seen) = (pending.iter().map(|pending| pending.0), None);
            let done = engine.wait(Deadline::Never, |engine, look| {
                let done = engine.first_done(ids.clone(), look, &mut seen);
                done.map(Ok).or_else(|| engine.notice_for(group.state.id, number).map(Err))
            });
            let (id, expected) = pending.remove(done.expect("there is no deadline")?);
            let status = engine.collect(id).0?;
            expected.map_or(Ok(()), |expected| self.check(status, expected))?;
        }
        Ok(())
    }

    /// For an algorithm whose messages depend on the lengths.
    pub fn strict(&self) -> Self {
        Self { stamp: Stamp(self.stamp.0 | Stamp::STRICT), ..*self }
    }

    #[inline]
    fn label(&self) -> Label {
        let flag = if self.call.flaw.get().is_some() { Stamp::SPOILT } else { 0 };
        Label { context: collective(self.call.group.state.id), tag: self.stamp.0 | flag }
    }

    #[inline]
    fn pattern(&self, from: usize) -> Envelope {
        Envelope::new(self.peers[from], Label { tag: ANY_TAG, ..self.label() })
    }

    #[inline]
    fn check(&self, message: Status, expected: usize) -> Result<()> {
        if (message.tag, message.len) == (self.stamp.0, expected) {
            return Ok(());
        }
        self.call.judge(self.stamp, message, expected)
    }
}
