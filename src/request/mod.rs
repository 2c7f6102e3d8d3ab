//! Sends and receives that go on while the program does other things.

mod immediate;
mod operation;

use std::fmt;

pub use immediate::Immediate;
pub use operation::Operation;

use crate::engine::{Mode, Outcome, ScopeId, Target};
use crate::sys::region::{Ended, Held, Region};
use crate::transport::Label;
use crate::{ANY_TAG, Channel, Deadline, Failed, Receiver, Result, Status, Tag};

/// The buffer of a request.
pub(crate) enum Kept<B> {
    /// The engine never had it.
    Free(B),
    Borrowed(Held<B>),
    Owned(Held<Box<B>>),
}

impl<B> From<Held<Box<B>>> for Kept<B> {
    fn from(held: Held<Box<B>>) -> Self {
        Self::Owned(held)
    }
}

impl<B> Kept<B> {
    /// `None` if the engine may still be using it.
    #[inline(always)]
    fn release(self, ended: Option<Ended>) -> Option<B> {
        Some(match self {
            Self::Free(buffer) => buffer,
            Self::Borrowed(held) => held.release(ended?),
            Self::Owned(held) => *held.release(ended?),
        })
    }
}

/// A send or a receive that is under way. It moves during any wait on its endpoint.
///
/// If it is dropped, a request of a [`Scope`](crate::Scope) is finished by that scope. Any other
/// send goes on from a copy, and any other receive is [cancelled](Self::cancel): if that was complete,
/// its message is dropped with its buffer.
pub struct Request<B> {
    operation: Operation,
    /// `None` once it has been given back.
    buffer: Option<Kept<B>>,
}

/// How a request is to run, and the scope that it belongs to.
type Manner<M> = (Tag, M, Option<ScopeId>);

impl Channel {
    /// A send that is complete from the start, if the lane takes it.
    #[inline(always)]
    pub(crate) fn isend_by_lane(&self, tag: Tag, bytes: &[u8]) -> Option<Operation> {
        let label = Label { context: self.context, tag };
        if tag == ANY_TAG || !self.send_by_lane(label, bytes, false) {
            return None;
        }
        Some(Operation::done(&self.endpoint, label.status(self.rank, bytes.len())))
    }

    #[inline(always)]
    pub(crate) fn start_send<B>(
        &self,
        (tag, mode, scope): Manner<Mode>,
        buffer: B,
        view: impl FnOnce(&B) -> &[u8],
        lend: impl FnOnce(B) -> (Region, Kept<B>),
    ) -> Result<(Operation, Kept<B>)> {
        let (peer, label, bytes) = (self.source, self.label(tag)?, view(&buffer));
        if mode != Mode::Synchronous && self.send_eagerly(label, bytes, false) {
            let status = label.status(self.rank, bytes.len());
            return Ok((Operation::done(&self.endpoint, status), Kept::Free(buffer)));
        }
        self.endpoint.check_not_forked()?;
        let (region, kept) = lend(buffer);
        let id = self.endpoint.engine_even_if_forked().start_send(peer, label, region, mode, scope);
        Ok((Operation::started(&self.endpoint, id), kept))
    }
}

impl Receiver {
    /// A receive that is complete from the start, if the lane has its message.
    #[inline(always)]
    pub(crate) fn irecv_by_lane(&self, tag: Tag, buffer: &mut [u8]) -> Option<Operation> {
        Some(Operation::done(&self.endpoint, self.receive_by_lane(tag, buffer)?))
    }

    /// For a receive that [`Self::irecv_by_lane`] has not taken.
    #[inline(always)]
    pub(crate) fn irecv_by_engine<B>(
        &self,
        (tag, target, scope): Manner<Target>,
        mut buffer: B,
        view: impl FnOnce(&mut B) -> &mut [u8],
        lend: impl FnOnce(B) -> (Region, Kept<B>),
    ) -> Result<(Operation, Kept<B>)> {
        self.endpoint.check_not_forked()?;
        if self.lane.is_worth_a_look()
            && let Some(status) = self.copy_now(tag, view(&mut buffer))
        {
            return Ok((Operation::done(&self.endpoint, status), Kept::Free(buffer)));
        }
        let (region, kept) = lend(buffer);
        let mut engine = self.endpoint.engine_even_if_forked();
        let id =
            engine.start_receive(self.pattern(tag), Some(region), target, Deadline::Never, scope);
        Ok((Operation::started(&self.endpoint, id), kept))
    }

    #[inline(always)]
    pub(crate) fn start_receive<B>(
        &self,
        manner: Manner<Target>,
        mut buffer: B,
        view: impl Fn(&mut B) -> &mut [u8],
        lend: impl FnOnce(B) -> (Region, Kept<B>),
    ) -> Result<(Operation, Kept<B>)> {
        match self.irecv_by_lane(manner.0, view(&mut buffer)) {
            Some(done) => Ok((done, Kept::Free(buffer))),
            None => self.irecv_by_engine(manner, buffer, view, lend),
        }
    }

    #[inline(never)]
    fn copy_now(&self, tag: Tag, buffer: &mut [u8]) -> Option<Status> {
        let status = self.endpoint.engine_even_if_forked().copy_now(self.pattern(tag), buffer)?;
        Some(self.endpoint.localize(status))
    }
}

impl<B> Request<B> {
    #[inline(always)]
    pub(crate) fn new((operation, kept): (Operation, Kept<B>)) -> Self {
        Self { operation, buffer: Some(kept) }
    }

    /// Waits for the request, and gives back its buffer.
    ///
    /// ```
    /// # let world = nearwire::init()?;
    /// # let channel = world.channel(0)?;
    /// let request = channel.irecv(1, vec![0u8; 4])?;
    /// channel.send(1, b"ping")?;
    /// let (status, buffer) = request.wait()?;
    /// assert_eq!(&buffer[..status.count::<u8>()], b"ping");
    /// # Ok::<(), nearwire::Error>(())
    /// ```
    #[inline(always)]
    pub fn wait(self) -> Result<(Status, B), Failed<B>> {
        self.wait_deadline(Deadline::Never)
    }

    /// As [`Self::wait`], but at the deadline the request is cancelled, with [`Error::Timeout`](crate::Error::Timeout).
    /// To keep it going instead, use [`wait_any_deadline`].
    #[inline(always)]
    pub fn wait_deadline(
        mut self,
        deadline: impl Into<Deadline>,
    ) -> Result<(Status, B), Failed<B>> {
        let ending = self.operation.wait_by(deadline.into());
        self.give_back(ending)
    }

    /// Ends the request now. Unless it is complete, that gives [`Error::Cancelled`](crate::Error::Cancelled): a send is
    /// withdrawn, and a receive leaves its message for the next.
    ///
    /// If the peer is in the middle of copying a piece of the buffer, this waits for that piece.
    pub fn cancel(mut self) -> Result<(Status, B), Failed<B>> {
        let ending = self.operation.stop();
        self.give_back(ending)
    }

    /// Makes progress, and says whether [`Self::wait`] would return at once.
    pub fn test(&self) -> bool {
        self.operation.test()
    }

    /// As [`Self::test`], but makes no progress.
    pub fn is_done(&self) -> bool {
        self.operation.is_done()
    }

    #[inline(always)]
    fn give_back(
        &mut self,
        (outcome, ended): (Outcome, Option<Ended>),
    ) -> Result<(Status, B), Failed<B>> {
        let buffer = self.buffer.take().and_then(|kept| kept.release(ended));
        let buffer = buffer.expect("a finished request has let go of its buffer");
        match outcome {
            Ok(status) => Ok((status, buffer)),
            Err(error) => Err(Failed { error: *error, buffer }),
        }
    }
}

impl<B> Drop for Request<B> {
    #[inline(always)]
    fn drop(&mut self) {
        let ended = self.operation.release();
        // Only now that the engine is free: the buffer's own drop may need it.
        drop(self.buffer.take().and_then(|kept| kept.release(ended)));
    }
}

impl<B> fmt::Debug for Request<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").finish_non_exhaustive()
    }
}

/// Waits until one of the requests has succeeded or failed, and returns its position.
///
/// There must be at least one, and all of one endpoint.
///
/// ```
/// # let world = nearwire::init()?;
/// # let channel = world.channel(0)?;
/// let mut requests = vec![channel.irecv(1, 0u64)?, channel.irecv(2, 0u64)?];
/// channel.send(2, &20u64)?;
/// let first = nearwire::wait_any(&requests)?;
/// assert_eq!(requests.swap_remove(first).wait()?.1, 20);
/// # Ok::<(), nearwire::Error>(())
/// ```
pub fn wait_any<'a, B: 'a>(requests: impl IntoIterator<Item = &'a Request<B>>) -> Result<usize> {
    wait_any_deadline(requests, Deadline::Never)
}

/// As [`wait_any`], or [`Error::Timeout`](crate::Error::Timeout) with every request still under way.
pub fn wait_any_deadline<'a, B: 'a>(
    requests: impl IntoIterator<Item = &'a Request<B>>,
    deadline: impl Into<Deadline>,
) -> Result<usize> {
    Operation::wait_any(requests.into_iter().map(|request| &request.operation), deadline.into())
}

/// Waits until all the requests have succeeded, or gives the error of one as soon as it fails.
///
/// Waiting for each in turn would not see a failure while an earlier request is under way. Either
/// way each request keeps its result and its buffer for [`Request::wait`].
///
/// ```
/// # let world = nearwire::init()?;
/// # let channel = world.channel(0)?;
/// let requests = [channel.irecv(1, 0u64)?, channel.isend(1, 10u64)?];
/// nearwire::wait_all(&requests)?;
/// assert!(requests.iter().all(nearwire::Request::is_done));
/// # Ok::<(), nearwire::Error>(())
/// ```
#[inline]
pub fn wait_all<'a, B: 'a>(requests: impl IntoIterator<Item = &'a Request<B>>) -> Result<()> {
    wait_all_deadline(requests, Deadline::Never)
}

/// As [`wait_all`], or [`Error::Timeout`](crate::Error::Timeout) with the rest still under way.
#[inline]
pub fn wait_all_deadline<'a, B: 'a>(
    requests: impl IntoIterator<Item = &'a Request<B>>,
    deadline: impl Into<Deadline>,
) -> Result<()> {
    let operations = requests.into_iter().map(|request| &request.operation);
    Operation::wait_all(operations, deadline.into())?.map_or(Ok(()), |error| Err(*error))
}
