//! The ranks that run an algorithm together, and the steps that it is made of.

use smallvec::SmallVec;

use super::call::{Call, Stamp};
use super::scratch::Scratch;
use crate::engine::groups::collective;
use crate::engine::{Engine, Envelope, Look, Mode, RequestId, Target};
use crate::sys::region::{Lease, Region};
use crate::transport::Label;
use crate::{ANY_TAG, Deadline, Error, Result, Status};

/// How many sends, and how many receives, a step has under way at once.
const WINDOW: usize = 32;
/// From this length on, keeping a message that comes early costs more than waiting for its receive.
const LONG_HAND_IN: usize = 64 << 10;

/// A group, one node of it, or one rank from each node.
#[derive(Clone, Copy)]
pub struct Team<'a> {
    pub call: &'a Call<'a>,
    pub stamp: Stamp,
    pub peers: &'a [usize],
    pub rank: usize,
    /// Set while a receive from this rank is to be followed by one from each of the later [`Self::others`].
    pub turn: Option<usize>,
}

/// A request, and for a receive the length that it must get.
type Started = (RequestId, Option<usize>);
type Pending = SmallVec<Started, 8>;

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

    /// From the next on, around the ring.
    #[inline]
    pub fn others(&self) -> impl Iterator<Item = usize> {
        (1..self.size()).map(|distance| self.ahead(distance))
    }

    /// 1, 2, 4 and so on, below the number of ranks.
    #[inline]
    pub fn doublings(&self) -> impl DoubleEndedIterator<Item = usize> + use<> {
        (0..self.size().next_power_of_two().ilog2()).map(|round| 1 << round)
    }

    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.call.group.state.collectives.is_crowded
    }

    #[inline]
    pub fn scratch(&self, len: usize) -> Result<Scratch<'a>> {
        self.call.group.state.collectives.job.pool.take(len)
    }

    #[inline]
    pub fn send(&self, to: usize, bytes: &[u8]) -> Result<()> {
        self.step(Some((to, bytes)), None)
    }

    /// As [`Self::send`], to a rank that has others to hear from. Long messages wait for their receive,
    /// or ranks that run ahead would fill that one's memory with those of later calls.
    #[inline]
    pub fn hand_in(&self, to: usize, bytes: &[u8]) -> Result<()> {
        if bytes.len() < LONG_HAND_IN || self.size() <= 2 {
            return self.send(to, bytes);
        }
        self.exchange_as(Mode::Synchronous, [(to, bytes)], [])
    }

    #[inline]
    pub fn receive(&self, from: usize, buffer: &mut [u8]) -> Result<()> {
        self.step(None, Some((from, buffer)))
    }

    /// As [`Self::receive`], for one from each of the [`Self::others`] in turn. It fails as soon as
    /// a later one is bound to.
    #[inline]
    pub fn receive_in_turn(&self, from: usize, buffer: &mut [u8]) -> Result<()> {
        Self { turn: Some(from), ..*self }.receive(from, buffer)
    }

    /// At most one send and one receive. While both are small, it makes no request.
    #[inline(always)]
    pub fn step(
        &self,
        send: Option<(usize, &[u8])>,
        receive: Option<(usize, &mut [u8])>,
    ) -> Result<()> {
        if send.is_some_and(|(to, bytes)| !self.send_now(to, bytes)) {
            return self.exchange(send, receive);
        }
        let Some((from, buffer)) = receive else { return Ok(()) };
        if self.receive_if_soon(from, buffer)? { Ok(()) } else { self.await_receive(from, buffer) }
    }

    /// False if the message is not whole, or keeps us waiting.
    #[inline(always)]
    fn receive_if_soon(&self, from: usize, buffer: &mut [u8]) -> Result<bool> {
        if self.receive_by_lane(from, buffer) { Ok(true) } else { self.copy_soon(from, buffer) }
    }

    #[inline(never)]
    fn copy_soon(&self, from: usize, buffer: &mut [u8]) -> Result<bool> {
        let mut engine = self.call.group.endpoint.engine_even_if_forked();
        let status = engine.copy_soon(self.pattern(from), buffer, Deadline::Never);
        status.map_or(Ok(false), |status| self.check(status, buffer.len()).map(|()| true))
    }

    #[inline(never)]
    fn await_receive(&self, from: usize, buffer: &mut [u8]) -> Result<()> {
        let mut engine = self.call.group.endpoint.engine_even_if_forked();
        Lease::run(|lease| {
            let receive = self.start_receive(&mut engine, from, lease.write(buffer));
            self.complete(&mut engine, &mut Pending::from([receive]))
        })
    }

    fn start_receive(&self, engine: &mut Engine, from: usize, region: Region) -> Started {
        let (pattern, len, target) = (self.pattern(from), region.len(), Target::Truncating);
        (engine.start_receive(pattern, Some(region), target, Deadline::Never, None), Some(len))
    }

    #[inline(never)]
    fn send_now(&self, to: usize, bytes: &[u8]) -> bool {
        let mut engine = self.call.group.endpoint.engine_even_if_forked();
        let (peer, label) = (self.peers[to], self.label());
        engine.links.send_by_lane(peer, label, bytes) || engine.send_eagerly(peer, label, bytes)
    }

    /// Takes only a message that has nothing wrong with it.
    #[inline(always)]
    fn receive_by_lane(&self, from: usize, buffer: &mut [u8]) -> bool {
        let engine = self.call.group.endpoint.engine_even_if_forked();
        let label = Label { context: collective(self.call.group.state.id), tag: self.stamp.0 };
        engine.links.receive_by_lane(self.peers[from], label, buffer)
    }

    /// Any number of sends and receives. A rank's n-th send must be its receiver's n-th receive,
    /// unless one of the two goes one way only.
    #[inline]
    pub fn exchange<'b>(
        &self,
        sends: impl IntoIterator<Item = (usize, &'b [u8])>,
        receives: impl IntoIterator<Item = (usize, &'b mut [u8])>,
    ) -> Result<()> {
        self.exchange_as(Mode::Exchange, sends, receives)
    }

    #[inline(never)]
    fn exchange_as<'b>(
        &self,
        mode: Mode,
        sends: impl IntoIterator<Item = (usize, &'b [u8])>,
        receives: impl IntoIterator<Item = (usize, &'b mut [u8])>,
    ) -> Result<()> {
        let engine = || self.call.group.endpoint.engine_even_if_forked();
        let (mut sends, mut receives) =
            (sends.into_iter().peekable(), receives.into_iter().peekable());
        let mut pending = SmallVec::new();
        Lease::run(|lease| {
            while sends.peek().is_some() || receives.peek().is_some() {
                for (to, bytes) in sends.by_ref().take(WINDOW) {
                    if !self.send_now(to, bytes) {
                        let (peer, label, region) =
                            (self.peers[to], self.label(), lease.read(bytes));
                        let id = engine().start_send(peer, label, region, mode, None);
                        pending.push((id, None));
                    }
                }
                for (from, buffer) in receives.by_ref().take(WINDOW) {
                    if pending.is_empty() && self.receive_if_soon(from, buffer)? {
                        continue;
                    }
                    pending.push(self.start_receive(&mut engine(), from, lease.write(buffer)));
                }
                self.complete(&mut engine(), &mut pending)?;
            }
            Ok(())
        })
    }

    /// Ends all the requests. After a failure, the rest are cancelled.
    #[inline]
    fn complete(&self, engine: &mut Engine, pending: &mut Pending) -> Result<()> {
        if pending.is_empty() {
            return Ok(());
        }
        let result = self.collect(engine, pending);
        for (id, _) in pending.drain(..) {
            engine.stop(id, Error::Cancelled);
            drop(engine.collect(id));
        }
        result
    }

    /// Collects requests until none is left, one fails, or another rank's call has.
    fn collect(&self, engine: &mut Engine, pending: &mut Pending) -> Result<()> {
        let Call { group, number, .. } = *self.call;
        while !pending.is_empty() {
            let (ids, mut seen) = (pending.iter().map(|pending| pending.0), None);
            let done = engine.wait(Deadline::Never, |engine, look| {
                let done = engine.first_done(ids.clone(), look, &mut seen);
                let failure = || engine.notice_for(group.state.id, number).map(Err);
                done.map(Ok).or_else(failure).or_else(|| self.later_failure(engine, look).map(Err))
            });
            let (id, expected) = pending.remove(done.expect("there is no deadline")?);
            let status = engine.collect(id).0.map_err(|error| *error)?;
            expected.map_or(Ok(()), |expected| self.check(status, expected))?;
        }
        Ok(())
    }

    fn later_failure(&self, engine: &mut Engine, look: Look) -> Option<Error> {
        let turn = self.turn.filter(|_| look != Look::Quick)?;
        let mut later = self.others().skip_while(|&rank| rank != turn).skip(1);
        later.find_map(|rank| engine.end_with_nothing_for(self.pattern(rank)))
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
        if (message.tag, message.bytes) == (self.stamp.0, expected) {
            return Ok(());
        }
        self.call.judge(self.stamp, message, expected)
    }
}
