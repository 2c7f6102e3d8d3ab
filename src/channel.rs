//! Sending to one peer.

use std::ops::Deref;

use bytemuck::Pod;

use crate::engine::{Mode, Target};
use crate::sys::region::{Lease, Region};
use crate::transport::Label;
use crate::{
    ANY_TAG, Counters, Deadline, Error, Loan, Payload, PayloadMut, Receiver, Request, Result,
    Status, Tag, Transport,
};

/// The way to and from one peer. It derefs to a [`Receiver`], which has the receiving calls.
///
/// Messages that match the same receive arrive in the order sent. Clones are cheap.
#[derive(Clone, Debug)]
pub struct Channel(pub(crate) Receiver);

impl Deref for Channel {
    type Target = Receiver;

    #[inline]
    fn deref(&self) -> &Receiver {
        &self.0
    }
}

impl Channel {
    /// The peer's rank in the group, or the connection's number. [`Status::source`] gives the same.
    ///
    /// A listener reuses the number of a connection that has been dropped. A client's server is 0.
    #[inline]
    pub fn peer(&self) -> usize {
        self.rank
    }

    /// What carries this channel's messages. Before its first send, what will be tried first.
    pub fn transport(&self) -> Transport {
        self.endpoint.engine_even_if_forked().links.transport(self.source)
    }

    /// What this end has sent to the peer, by which protocol, and what that took.
    pub fn counters(&self) -> Counters {
        self.endpoint.engine_even_if_forked().links.counters(self.source)
    }

    #[inline]
    pub(crate) fn label(&self, tag: Tag) -> Result<Label> {
        #[cold]
        fn reserved() -> Error {
            Error::InvalidArgument("only a receive or a probe can use ANY_TAG".into())
        }
        if tag == ANY_TAG { Err(reserved()) } else { Ok(Label { context: self.context, tag }) }
    }

    /// Sends a message, and returns once `data` may be reused.
    ///
    /// Up to 8 KiB, that needs no receive while the pair's credit lasts. A larger message may wait
    /// for its receive, so two ranks that both send first should use [`Self::sendrecv`].
    ///
    /// ```
    /// # let world = nearwire::init()?;
    /// # let channel = world.channel(0)?;
    /// channel.send(1, &42u64)?;
    /// channel.send(2, &vec![0.5f64; 100])?;
    /// # Ok::<(), nearwire::Error>(())
    /// ```
    #[inline(always)]
    pub fn send<K>(&self, tag: Tag, data: &(impl Payload<K> + ?Sized)) -> Result<()> {
        self.send_deadline(tag, data, Deadline::Never)
    }

    /// As [`Self::send`]. At the deadline the message is withdrawn, with [`Error::Timeout`].
    #[inline(always)]
    pub fn send_deadline<K>(
        &self,
        tag: Tag,
        data: &(impl Payload<K> + ?Sized),
        deadline: impl Into<Deadline>,
    ) -> Result<()> {
        let (label, bytes) = (self.label(tag)?, data.payload());
        if self.send_eagerly(label, bytes, true) {
            return Ok(());
        }
        self.send_as(Mode::Blocking, label, bytes, deadline.into())
    }

    /// Sends a copy of the whole message now, whatever its size, or nothing and [`Error::Full`].
    #[inline]
    pub fn try_send<K>(&self, tag: Tag, data: &(impl Payload<K> + ?Sized)) -> Result<()> {
        let (label, bytes) = (self.label(tag)?, data.payload());
        if self.send_eagerly(label, bytes, true) {
            return Ok(());
        }
        let sent = self.endpoint.engine()?.send_whole(self.source, label, bytes, Deadline::Now);
        sent.map_err(Error::into_full)
    }

    /// As [`Self::send`], but returns only after a receive has matched the message.
    pub fn ssend<K>(&self, tag: Tag, data: &(impl Payload<K> + ?Sized)) -> Result<()> {
        self.ssend_deadline(tag, data, Deadline::Never)
    }

    /// As [`Self::ssend`]. At the deadline the message is withdrawn, with [`Error::Timeout`].
    pub fn ssend_deadline<K>(
        &self,
        tag: Tag,
        data: &(impl Payload<K> + ?Sized),
        deadline: impl Into<Deadline>,
    ) -> Result<()> {
        self.send_as(Mode::Synchronous, self.label(tag)?, data.payload(), deadline.into())
    }

    #[inline(always)]
    pub(crate) fn send_by_lane(&self, label: Label, bytes: &[u8], is_blocking: bool) -> bool {
        #[cold]
        fn notify(channel: &Channel) {
            channel.endpoint.engine_even_if_forked().links.notify(channel.source);
        }
        !self.endpoint.has_forked() && self.lane.send(label, bytes, is_blocking, || notify(self))
    }

    /// Sends a small message if that needs no wait. Errors are left for a slower path to find.
    #[inline(always)]
    pub(crate) fn send_eagerly(&self, label: Label, bytes: &[u8], is_blocking: bool) -> bool {
        #[inline(never)]
        fn by_engine(channel: &Channel, label: Label, bytes: &[u8]) -> bool {
            let engine = channel.endpoint.engine();
            engine.is_ok_and(|mut engine| engine.send_eagerly(channel.source, label, bytes))
        }
        self.send_by_lane(label, bytes, is_blocking) || by_engine(self, label, bytes)
    }

    #[inline(never)]
    fn send_as(&self, mode: Mode, label: Label, bytes: &[u8], deadline: Deadline) -> Result<()> {
        self.endpoint.engine()?.send(self.source, label, bytes, mode, deadline)
    }

    /// Room for a message of `len` elements that is never copied: fill it, then [`Loan::send`].
    ///
    /// ```
    /// # let world = nearwire::init()?;
    /// # let channel = world.channel(0)?;
    /// let mut loan = channel.loan::<f64>(1000)?;
    /// loan.fill(0.5);
    /// loan.send(1)?;
    /// assert_eq!(channel.recv::<f64>(1)?[999], 0.5);
    /// # Ok::<(), nearwire::Error>(())
    /// ```
    #[inline]
    pub fn loan<T: Pod>(&self, len: usize) -> Result<Loan<T>> {
        Loan::new(self, len)
    }

    /// Starts to send a buffer that the request owns until [`Request::wait`] gives it back.
    ///
    /// To send from borrowed memory, use a [`Scope`](crate::Scope). An error here drops the buffer.
    ///
    /// ```
    /// # let world = nearwire::init()?;
    /// # let channel = world.channel(0)?;
    /// let request = channel.isend(1, vec![0.5; 100_000])?;
    /// assert_eq!(channel.recv::<f64>(1)?.len(), 100_000);
    /// let (_, buffer) = request.wait()?;
    /// # Ok::<(), nearwire::Error>(())
    /// ```
    pub fn isend<K, B: Payload<K> + 'static>(&self, tag: Tag, buffer: B) -> Result<Request<B>> {
        self.start_send((tag, Mode::Nonblocking, None), buffer, B::payload, |buffer| {
            let (region, held) = Region::owning(buffer, B::payload);
            (region, held.into())
        })
        .map(Request::new)
    }

    /// Sends to this peer while it receives from `source`, so that neither waits for the other.
    ///
    /// If one half fails, the other is cancelled unless it is complete. So after an error of the
    /// receive the message may have been sent, and after [`Error::TooLong`] it has: repeat only the
    /// receive. [`Error::OnlyReceived`] says that the receive took place, and the send did not.
    ///
    /// ```
    /// # let world = nearwire::init()?;
    /// # let channel = world.channel(0)?;
    /// let mut ghost = [0.0; 100];
    /// channel.sendrecv(1, &[0.5; 100], &channel, 1, &mut ghost)?;
    /// assert_eq!(ghost[99], 0.5);
    /// # Ok::<(), nearwire::Error>(())
    /// ```
    #[inline]
    pub fn sendrecv<K, L>(
        &self,
        tag: Tag,
        data: &(impl Payload<K> + ?Sized),
        source: &Receiver,
        source_tag: Tag,
        buffer: &mut (impl PayloadMut<L> + ?Sized),
    ) -> Result<Status> {
        self.sendrecv_deadline(tag, data, source, source_tag, buffer, Deadline::Never)
    }

    /// As [`Self::sendrecv`]. [`Error::Timeout`] says whether the send was withdrawn or complete.
    #[inline]
    pub fn sendrecv_deadline<K, L>(
        &self,
        tag: Tag,
        data: &(impl Payload<K> + ?Sized),
        source: &Receiver,
        source_tag: Tag,
        buffer: &mut (impl PayloadMut<L> + ?Sized),
        deadline: impl Into<Deadline>,
    ) -> Result<Status> {
        self.endpoint.check_same(&source.endpoint)?;
        let (label, deadline) = (self.label(tag)?, deadline.into());
        let (bytes, buffer) = (data.payload(), buffer.payload_mut());
        if self.send_eagerly(label, bytes, true) {
            return source
                .recv_into_deadline(source_tag, buffer, deadline)
                .map_err(Error::after_sending);
        }
        let (mut engine, pattern) = (self.endpoint.engine()?, source.pattern(source_tag));
        Lease::run(|lease| {
            let buffer = Some(lease.write(buffer));
            let receive = engine.start_receive(pattern, buffer, Target::Buffer, deadline, None);
            let send =
                engine.start_send(self.source, label, lease.read(bytes), Mode::Exchange, None);
            match engine.complete_both(send, receive, pattern, deadline) {
                Err(Error::OnlyReceived { received, send }) => {
                    Err(Error::OnlyReceived { received: source.endpoint.localize(received), send })
                }
                result => result.map(|status| source.endpoint.localize(status)),
            }
        })
    }

    /// Closes a connection now, for all its handles, rather than when the last is dropped.
    ///
    /// It ends as [`World::close`](crate::World::close) does. The channels of a job close only by that,
    /// and give [`Error::InvalidArgument`] here.
    pub fn close(self) -> Result<()> {
        if !self.endpoint.is_connection() {
            return Err(Error::InvalidArgument("a rank's channel closes with its World".into()));
        }
        self.endpoint.engine()?.close_peer(self.source)
    }
}
