//! Sends and receives that go on while the program does other things.

use std::fmt;

use smallvec::SmallVec;

use crate::endpoint::Endpoint;
use crate::engine::{Engine, Mode, RequestId, ScopeId, Target};
use crate::sys::region::{Ended, Held, Region};
use crate::{Channel, Deadline, Error, Failed, Peer, Receiver, Result, Status, Tag};

/// The buffer of a request, out of the program's reach.
pub(crate) enum Kept<B> {
    Borrowed(Held<B>),
    Owned(Held<Box<B>>),
}

impl<B> From<Held<Box<B>>> for Kept<B> {
    fn from(held: Held<Box<B>>) -> Self {
        Self::Owned(held)
    }
}

impl<B> Kept<B> {
    #[inline]
    fn release(self, ended: Ended) -> B {
        match self {
            Self::Borrowed(held) => held.release(ended),
            Self::Owned(held) => *held.release(ended),
        }
    }
}

enum State<B> {
    /// It was complete from the start, and the engine never knew of it.
    Done(Status, B),
    Started(Endpoint, RequestId, Kept<B>),
    Collected,
}

/// A send or a receive that is under way. It moves during any wait on its endpoint.
///
/// If it is dropped, a request of a [`Scope`](crate::Scope) is finished by that scope. Any other
/// send goes on from a copy, and any other receive is [cancelled](Self::cancel): if that was complete,
/// its message is dropped with its buffer.
pub struct Request<B>(State<B>);

impl Channel {
    #[inline]
    pub(crate) fn start_send<B>(
        &self,
        tag: Tag,
        mode: Mode,
        scope: Option<ScopeId>,
        lend: impl FnOnce() -> (Region, Kept<B>),
    ) -> Result<Request<B>> {
        let (peer, label) = (self.source, self.label(tag)?);
        self.endpoint.check_not_forked()?;
        let (region, kept) = lend();
        let len = region.len();
        if mode != Mode::Synchronous && self.send_eagerly(label, region.get(0..len)) {
            return Ok(Request(State::Done(
                Status::sent(self.rank, label, len),
                kept.release(region.end()),
            )));
        }
        let id = self.endpoint.engine_even_if_forked().start_send(peer, label, region, mode, scope);
        Ok(Request(State::Started(self.endpoint.clone(), id, kept)))
    }
}

impl Receiver {
    #[inline]
    pub(crate) fn start_receive<B>(
        &self,
        tag: Tag,
        target: Target,
        scope: Option<ScopeId>,
        lend: impl FnOnce() -> (Region, Kept<B>),
    ) -> Result<Request<B>> {
        self.endpoint.check_not_forked()?;
        let ((mut region, kept), pattern) = (lend(), self.pattern(tag));
        let (len, mut engine) = (region.len(), self.endpoint.engine_even_if_forked());
        let buffer = region.get_mut(0..len);
        if let Some(status) = self.receive_by_lane(tag, buffer).or_else(|| {
            engine.copy_now(pattern, buffer).map(|status| self.endpoint.localize(status))
        }) {
            return Ok(Request(State::Done(status, kept.release(region.end()))));
        }
        let id = engine.start_receive(pattern, Some(region), target, Deadline::Never, scope);
        Ok(Request(State::Started(self.endpoint.clone(), id, kept)))
    }
}

impl<B> Request<B> {
    /// Waits for the request, and gives back its buffer.
    ///
    /// ```
    /// # let world = nearwire::init()?;
    /// # let channel = world.channel(0)?;
    /// let request = channel.irecv(1, vec![0u8; 4])?;
    /// channel.send(1, b"ping")?;
    /// let (status, buffer) = request.wait()?;
    /// assert_eq!(&buffer[..status.len], b"ping");
    /// # Ok::<(), nearwire::Error>(())
    /// ```
    #[inline]
    pub fn wait(self) -> Result<(Status, B), Failed<B>> {
        self.wait_deadline(Deadline::Never)
    }

    /// As [`Self::wait`], but at the deadline the request is cancelled, with [`Error::Timeout`].
    /// To keep it going instead, use [`wait_any_deadline`].
    #[inline]
    pub fn wait_deadline(self, deadline: impl Into<Deadline>) -> Result<(Status, B), Failed<B>> {
        let deadline = deadline.into();
        self.end(|engine, id| engine.complete(id, deadline))
    }

    /// Ends the request now. Unless it is complete, that gives [`Error::Cancelled`]: a send is
    /// withdrawn, and a receive leaves its message for the next.
    ///
    /// If the peer is in the middle of copying a piece of the buffer, this waits for that piece.
    pub fn cancel(self) -> Result<(Status, B), Failed<B>> {
        self.end(|engine, id| {
            engine.stop(id, Error::Cancelled);
            engine.collect(id)
        })
    }

    /// Makes progress, and says whether [`Self::wait`] would return at once.
    pub fn test(&self) -> bool {
        !matches!(wait_any_deadline([self], Deadline::Now), Err(Error::Timeout { .. }))
    }

    /// As [`Self::test`], but makes no progress.
    pub fn is_done(&self) -> bool {
        self.started().is_none_or(|(endpoint, id)| endpoint.engine_even_if_forked().is_done(id))
    }

    #[inline]
    fn started(&self) -> Option<(&Endpoint, RequestId)> {
        if let State::Started(endpoint, id, _) = &self.0 { Some((endpoint, *id)) } else { None }
    }

    pub(crate) fn is_matched(&self) -> bool {
        self.started().is_none_or(|(endpoint, id)| endpoint.engine_even_if_forked().is_matched(id))
    }

    #[inline]
    fn end(
        mut self,
        finish: impl FnOnce(&mut Engine, RequestId) -> (Result<Status>, Option<Ended>),
    ) -> Result<(Status, B), Failed<B>> {
        let (endpoint, id, kept) = match std::mem::replace(&mut self.0, State::Collected) {
            State::Done(status, buffer) => return Ok((status, buffer)),
            State::Started(endpoint, id, kept) => (endpoint, id, kept),
            State::Collected => unreachable!("ending consumes the request"),
        };
        let mut engine = endpoint.engine_even_if_forked();
        if endpoint.has_forked() {
            engine.disown(id);
        }
        let (result, ended) = finish(&mut engine, id);
        let buffer = kept.release(ended.expect("a finished request has let go of its buffer"));
        match result {
            Ok(status) => Ok((endpoint.localize(status), buffer)),
            Err(error) => Err(Failed { error, buffer }),
        }
    }
}

impl<B> Drop for Request<B> {
    #[inline]
    fn drop(&mut self) {
        if let State::Started(endpoint, id, kept) = std::mem::replace(&mut self.0, State::Collected)
        {
            let ended = endpoint.engine().ok().and_then(|mut engine| engine.release(id));
            // Only now that the engine is free: the buffer's own drop may need it.
            drop(ended.map(|ended| kept.release(ended)));
        }
    }
}

impl<B> fmt::Debug for Request<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").finish_non_exhaustive()
    }
}

/// Waits until one of the requests has succeeded or failed, and returns its position.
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

/// As [`wait_any`], or [`Error::Timeout`] with every request still under way.
pub fn wait_any_deadline<'a, B: 'a>(
    requests: impl IntoIterator<Item = &'a Request<B>>,
    deadline: impl Into<Deadline>,
) -> Result<usize> {
    let (deadline, mut started) = (deadline.into(), Started::default());
    for (position, request) in requests.into_iter().enumerate() {
        if request.is_done() {
            return Ok(position);
        }
        started.add(position, request)?;
    }
    let none = || Error::InvalidArgument("wait_any needs at least one request".into());
    let position = started.endpoint.ok_or_else(none)?.engine()?.wait_any(started.ids(), deadline);
    position.ok_or(Error::Timeout { peer: Peer::Any, withdrawn: true })
}

/// Waits until all the requests have succeeded; or until one has failed, and returns its position.
///
/// Waiting for each in turn would not see a failure while an earlier request is under way.
#[inline]
pub fn wait_all<'a, B: 'a>(
    requests: impl IntoIterator<Item = &'a Request<B>>,
) -> Result<Option<usize>> {
    let mut started = Started::default();
    requests
        .into_iter()
        .enumerate()
        .try_for_each(|(position, request)| started.add(position, request))?;
    let Some(endpoint) = started.endpoint else { return Ok(None) };
    let mut engine = endpoint.engine()?;
    engine.wait_all(started.ids());
    Ok(started.list.iter().find(|(_, id)| engine.has_failed(*id)).map(|(position, _)| *position))
}

/// The requests of one wait that the engine knows, with their positions.
///
/// They are listed first, since the program's iterator may call the library.
#[derive(Default)]
struct Started<'a> {
    endpoint: Option<&'a Endpoint>,
    list: SmallVec<[(usize, RequestId); 32]>,
}

impl<'a> Started<'a> {
    #[inline]
    fn add<B>(&mut self, position: usize, request: &'a Request<B>) -> Result<()> {
        let Some((endpoint, id)) = request.started() else { return Ok(()) };
        self.list.push((position, id));
        self.endpoint.get_or_insert(endpoint).check_same(endpoint)
    }

    #[inline]
    fn ids(&self) -> impl Iterator<Item = RequestId> + Clone {
        self.list.iter().map(|(_, id)| *id)
    }
}
