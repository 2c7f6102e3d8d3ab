//! Sends and receives that go on while the program does other things.

use std::fmt;
use std::mem::ManuallyDrop;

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

// Requests are made and ended inline, with no wide value passed to a call: reading such a value
// right after its fields were stored stalls the processor for longer than a small send takes.

impl Channel {
    #[inline(always)]
    pub(crate) fn start_send<B>(
        &self,
        (tag, mode, scope): (Tag, Mode, Option<ScopeId>),
        buffer: B,
        view: impl FnOnce(&B) -> &[u8],
        lend: impl FnOnce(B) -> (Region, Kept<B>),
    ) -> Result<Request<B>> {
        let (peer, label, bytes) = (self.source, self.label(tag)?, view(&buffer));
        if mode != Mode::Synchronous && self.send_eagerly(label, bytes, false) {
            return Ok(Request(State::Done(Status::sent(self.rank, label, bytes.len()), buffer)));
        }
        self.endpoint.check_not_forked()?;
        let (region, kept) = lend(buffer);
        let id = self.endpoint.engine_even_if_forked().start_send(peer, label, region, mode, scope);
        Ok(Request(State::Started(self.endpoint.clone(), id, kept)))
    }
}

impl Receiver {
    #[inline(always)]
    pub(crate) fn start_receive<B>(
        &self,
        (tag, target, scope): (Tag, Target, Option<ScopeId>),
        mut buffer: B,
        view: impl FnOnce(&mut B) -> &mut [u8],
        lend: impl FnOnce(B) -> (Region, Kept<B>),
    ) -> Result<Request<B>> {
        let bytes = view(&mut buffer);
        if let Some(status) = self.receive_by_lane(tag, bytes).or_else(|| self.copy_now(tag, bytes))
        {
            return Ok(Request(State::Done(status, buffer)));
        }
        self.endpoint.check_not_forked()?;
        let (region, kept) = lend(buffer);
        let mut engine = self.endpoint.engine_even_if_forked();
        let id =
            engine.start_receive(self.pattern(tag), Some(region), target, Deadline::Never, scope);
        Ok(Request(State::Started(self.endpoint.clone(), id, kept)))
    }

    #[inline(never)]
    fn copy_now(&self, tag: Tag, buffer: &mut [u8]) -> Option<Status> {
        let status = self.endpoint.engine().ok()?.copy_now(self.pattern(tag), buffer)?;
        Some(self.endpoint.localize(status))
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
    #[inline(always)]
    pub fn wait(self) -> Result<(Status, B), Failed<B>> {
        self.wait_deadline(Deadline::Never)
    }

    /// As [`Self::wait`], but at the deadline the request is cancelled, with [`Error::Timeout`].
    /// To keep it going instead, use [`wait_any_deadline`].
    #[inline(always)]
    pub fn wait_deadline(self, deadline: impl Into<Deadline>) -> Result<(Status, B), Failed<B>> {
        let deadline = deadline.into();
        self.end(|engine, id| engine.conclude_by(id, deadline))
    }

    /// Ends the request now. Unless it is complete, that gives [`Error::Cancelled`]: a send is
    /// withdrawn, and a receive leaves its message for the next.
    ///
    /// If the peer is in the middle of copying a piece of the buffer, this waits for that piece.
    pub fn cancel(self) -> Result<(Status, B), Failed<B>> {
        self.end(|engine, id| engine.stop(id, Error::Cancelled))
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

    #[inline(always)]
    pub(crate) fn immediate_status(&self) -> Option<Status> {
        if let State::Done(status, _) = self.0 { Some(status) } else { None }
    }

    #[inline(always)]
    fn into_state(self) -> State<B> {
        std::mem::replace(&mut ManuallyDrop::new(self).0, State::Collected)
    }

    #[inline(always)]
    fn end(self, finish: impl FnOnce(&mut Engine, RequestId)) -> Result<(Status, B), Failed<B>> {
        let (endpoint, id, kept) = match self.into_state() {
            State::Done(status, buffer) => return Ok((status, buffer)),
            State::Started(endpoint, id, kept) => (endpoint, id, kept),
            State::Collected => unreachable!("ending consumes the request"),
        };
        let mut engine = endpoint.engine_even_if_forked();
        if endpoint.has_forked() {
            engine.disown(id);
        } else if !engine.is_done(id) {
            finish(&mut engine, id);
        }
        let (outcome, ended) = engine.collect(id);
        drop(engine);
        let buffer = kept.release(ended.expect("a finished request has let go of its buffer"));
        match outcome {
            Ok(status) => Ok((endpoint.localize(status), buffer)),
            Err(error) => Err(Failed { error: *error, buffer }),
        }
    }
}

impl<B> Drop for Request<B> {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn release<B>(endpoint: Endpoint, id: RequestId, kept: Kept<B>) {
            let ended = endpoint.engine().ok().and_then(|mut engine| engine.release(id));
            // Only now that the engine is free: the buffer's own drop may need it.
            drop(ended.map(|ended| kept.release(ended)));
        }
        if let State::Started(..) = self.0
            && let State::Started(endpoint, id, kept) =
                std::mem::replace(&mut self.0, State::Collected)
        {
            release(endpoint, id, kept);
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
    list: SmallVec<[(usize, RequestId); 128]>,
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
