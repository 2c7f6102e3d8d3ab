//! Receiving from one peer, or from any.

use std::fmt;
use std::rc::Rc;

use bytemuck::Pod;

use crate::endpoint::Endpoint;
use crate::engine::{ANY_SOURCE, Envelope, Target};
use crate::message::element_size;
use crate::sys::region::Region;
use crate::transport::Label;
use crate::transport::shm::Lane;
use crate::{Buffer, Deadline, Error, Message, PayloadMut, Request, Result, Scope, Status, Tag};

/// Receives from one peer, as part of a [`Channel`](crate::Channel), or from any, as given by
/// [`Group::any`](crate::Group::any) and [`Listener::any`](crate::Listener::any).
///
/// Every call takes the oldest message with the given tag, or with any for
/// [`ANY_TAG`](crate::ANY_TAG). One that fails leaves its message for the next.
#[derive(Clone)]
pub struct Receiver {
    pub(crate) endpoint: Endpoint,
    pub(crate) lane: Rc<Lane>,
    pub(crate) context: u32,
    /// The peer as the engine numbers it, and as the program does.
    pub(crate) source: usize,
    pub(crate) rank: usize,
}

impl Receiver {
    #[inline]
    pub(crate) fn new(endpoint: Endpoint, context: u32, source: usize) -> Self {
        let lane = endpoint.engine_even_if_forked().links.lane(source);
        Self { endpoint, lane, context, source, rank: source }
    }

    #[inline(always)]
    pub(crate) fn receive_by_lane(&self, tag: Tag, buffer: &mut [u8]) -> Option<Status> {
        // No message is sent with `ANY_TAG`, so that finds none here.
        let label = Label { context: self.context, tag };
        let is_received = !self.endpoint.has_forked() && self.lane.receive(label, buffer);
        is_received.then_some(Status { source: self.rank, tag, bytes: buffer.len() })
    }

    #[inline(always)]
    fn may_await_by_lane(&self, deadline: Deadline) -> bool {
        !matches!(deadline, Deadline::Now) && !self.endpoint.has_forked()
    }

    #[inline]
    pub(crate) fn pattern(&self, tag: Tag) -> Envelope {
        Envelope::new(self.source, Label { context: self.context, tag })
    }

    /// Receives into the start of `buffer`. A longer message gives [`Error::TooLong`].
    ///
    /// ```
    /// # let world = nearwire::init()?;
    /// # let channel = world.channel(0)?;
    /// channel.send(7, &[1u32, 2, 3])?;
    /// let mut buffer = [0u32; 10];
    /// let status = channel.recv_into(nearwire::ANY_TAG, &mut buffer)?;
    /// assert_eq!((status.tag, &buffer[..status.count::<u32>()]), (7, &[1, 2, 3][..]));
    /// # Ok::<(), nearwire::Error>(())
    /// ```
    #[inline(always)]
    pub fn recv_into<K>(
        &self,
        tag: Tag,
        buffer: &mut (impl PayloadMut<K> + ?Sized),
    ) -> Result<Status> {
        self.recv_into_deadline(tag, buffer, Deadline::Never)
    }

    /// As [`Self::recv_into`], or [`Error::Timeout`]. The buffer may then hold the start of a
    /// message that was on its way, which the next receive gets whole.
    #[inline(always)]
    pub fn recv_into_deadline<K>(
        &self,
        tag: Tag,
        buffer: &mut (impl PayloadMut<K> + ?Sized),
        deadline: impl Into<Deadline>,
    ) -> Result<Status> {
        let (buffer, deadline) = (buffer.payload_mut(), deadline.into());
        if let Some(status) = self.receive_by_lane(tag, buffer) {
            return Ok(status);
        }
        if self.may_await_by_lane(deadline)
            && self.lane.await_message(Label { context: self.context, tag }, buffer)
        {
            return Ok(Status { source: self.rank, tag, bytes: buffer.len() });
        }
        self.receive_into(tag, buffer, deadline)
    }

    #[inline(never)]
    fn receive_into(&self, tag: Tag, buffer: &mut [u8], deadline: Deadline) -> Result<Status> {
        let status = self.endpoint.engine()?.receive_into(self.pattern(tag), buffer, deadline)?;
        Ok(self.endpoint.localize(status))
    }

    /// As [`Self::recv_into`], or `None` with the buffer untouched if no message is complete yet.
    #[inline]
    pub fn try_recv_into<K>(
        &self,
        tag: Tag,
        buffer: &mut (impl PayloadMut<K> + ?Sized),
    ) -> Result<Option<Status>> {
        unless_timeout(self.recv_into_deadline(tag, buffer, Deadline::Now))
    }

    /// Receives a message of any length. Within a node, a loan or a message of up to 32 KiB is read
    /// in place, unless it is so short that a copy is faster. One that is not a whole number of `T`
    /// gives [`Error::WrongType`].
    ///
    /// ```
    /// # let world = nearwire::init()?;
    /// # let channel = world.channel(0)?;
    /// channel.send(1, &[1u32, 2, 3])?;
    /// let message = channel.recv::<u32>(1)?;
    /// assert_eq!(message.iter().sum::<u32>(), 6);
    /// # Ok::<(), nearwire::Error>(())
    /// ```
    #[inline]
    pub fn recv<T: Pod>(&self, tag: Tag) -> Result<Message<T>> {
        self.recv_deadline(tag, Deadline::Never)
    }

    /// As [`Self::recv`], or [`Error::Timeout`].
    ///
    /// ```
    /// # let world = nearwire::init()?;
    /// # let channel = world.channel(0)?;
    /// let nothing = channel.recv_deadline::<u8>(1, std::time::Duration::from_millis(1));
    /// assert!(matches!(nothing, Err(nearwire::Error::Timeout { .. })));
    /// # Ok::<(), nearwire::Error>(())
    /// ```
    #[inline]
    pub fn recv_deadline<T: Pod>(
        &self,
        tag: Tag,
        deadline: impl Into<Deadline>,
    ) -> Result<Message<T>> {
        let (element, deadline) = (element_size::<T>()?, deadline.into());
        if self.may_await_by_lane(deadline)
            && let Some(payload) =
                self.lane.await_view(Label { context: self.context, tag }, element)
        {
            return Ok(Message::new(
                Status { source: self.rank, tag, bytes: payload.len() },
                payload,
            ));
        }
        let (status, payload) =
            self.endpoint.engine()?.receive_in_place(self.pattern(tag), element, deadline)?;
        Ok(Message::new(self.endpoint.localize(status), payload))
    }

    /// As [`Self::recv`], or `None` if no message is complete yet.
    pub fn try_recv<T: Pod>(&self, tag: Tag) -> Result<Option<Message<T>>> {
        unless_timeout(self.recv_deadline(tag, Deadline::Now))
    }

    /// Waits for a message and describes it, without receiving it.
    pub fn probe(&self, tag: Tag) -> Result<Status> {
        self.probe_deadline(tag, Deadline::Never)
    }

    /// As [`Self::probe`], or [`Error::Timeout`].
    pub fn probe_deadline(&self, tag: Tag, deadline: impl Into<Deadline>) -> Result<Status> {
        let deadline = deadline.into();
        let status = self.endpoint.engine()?.probe(self.pattern(tag), deadline)?;
        Ok(self.endpoint.localize(status))
    }

    /// As [`Self::probe`], or `None` if there is no message yet.
    ///
    /// ```
    /// # let world = nearwire::init()?;
    /// # let channel = world.channel(0)?;
    /// assert_eq!(channel.try_probe(1)?, None);
    /// channel.try_send(1, &[0u64; 5])?;
    /// assert_eq!(channel.try_probe(1)?.unwrap().count::<u64>(), 5);
    /// # Ok::<(), nearwire::Error>(())
    /// ```
    pub fn try_probe(&self, tag: Tag) -> Result<Option<Status>> {
        unless_timeout(self.probe_deadline(tag, Deadline::Now))
    }

    /// Starts to receive into a buffer that the request owns until [`Request::wait`] gives it back.
    ///
    /// To receive into borrowed memory, use a [`Scope`]. An error here drops the buffer.
    pub fn irecv<K, B: PayloadMut<K> + 'static>(&self, tag: Tag, buffer: B) -> Result<Request<B>> {
        self.start_receive((tag, Target::Buffer, None), buffer, B::payload_mut, |buffer| {
            let (region, held) = Region::owning_mut(buffer, B::payload_mut);
            (region, held.into())
        })
        .map(Request::new)
    }

    /// As [`Group::scope`](crate::Group::scope), for this handle's endpoint.
    pub fn scope<'env, R>(&self, body: impl FnOnce(&Scope<'_, 'env>) -> Result<R>) -> Result<R> {
        Scope::run(&self.endpoint, body)
    }

    /// As [`Group::alloc`](crate::Group::alloc), for this handle's endpoint.
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        Buffer::zeroed(&self.endpoint, len)
    }
}

#[inline]
pub(crate) fn unless_timeout<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Timeout { .. }) => Ok(None),
        other => other.map(Some),
    }
}

impl fmt::Debug for Receiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let source = (self.source != ANY_SOURCE).then_some(self.rank);
        f.debug_struct("Receiver").field("source", &source).finish()
    }
}
