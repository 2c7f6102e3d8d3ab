//! A request without its buffer, and the waits for several.

use smallvec::SmallVec;

use super::Immediate;
use crate::endpoint::Endpoint;
use crate::engine::{Engine, Outcome, RequestId};
use crate::sys::region::Ended;
use crate::{Deadline, Error, Peer, Result, Status};

/// As a [`Request`](crate::Request) whose buffer is the caller's business.
///
/// It is two words, which move in registers. A wider value is read back from the stack right after
/// its fields were stored, and that stalls the processor for longer than a small send takes.
#[allow(missing_debug_implementations, reason = "only bindings hold one")]
pub struct Operation {
    /// `None` if it was complete from the start.
    endpoint: Option<Endpoint>,
    /// The engine's number for it; or with no endpoint, an [`Immediate`].
    word: usize,
}

impl Operation {
    /// One that there is no need to wait for.
    pub const NONE: Self = Self { endpoint: None, word: 0 };

    #[inline(always)]
    pub(super) fn started(endpoint: &Endpoint, id: RequestId) -> Self {
        Self { endpoint: Some(endpoint.clone()), word: id.to_word() as usize }
    }

    #[inline(always)]
    pub(super) fn done(endpoint: &Endpoint, status: Status) -> Self {
        #[cold]
        fn record(endpoint: &Endpoint, source: usize, tag: u32, len: usize) -> Operation {
            let status = Status { source: endpoint.peer_of(source), tag, bytes: len };
            Operation::started(endpoint, endpoint.engine_even_if_forked().add_done_request(status))
        }
        match Immediate::pack(status) {
            Some(Immediate(word)) => Self { endpoint: None, word },
            None => record(endpoint, status.source, status.tag, status.bytes),
        }
    }

    #[inline(always)]
    fn id(&self) -> RequestId {
        RequestId::from_word(self.word as u64)
    }

    /// Its status, if the engine never knew of it. Forgetting such a one loses nothing.
    #[inline(always)]
    pub fn immediate(&self) -> Option<Immediate> {
        self.endpoint.is_none().then_some(Immediate(self.word))
    }

    /// As [`Request::wait`](crate::Request::wait).
    #[inline(always)]
    pub fn wait(mut self) -> Outcome {
        self.wait_by(Deadline::Never).0
    }

    /// As [`Request::cancel`](crate::Request::cancel).
    pub fn cancel(mut self) -> Outcome {
        self.stop().0
    }

    /// As [`Request::test`](crate::Request::test).
    pub fn test(&self) -> bool {
        !matches!(Self::wait_any([self], Deadline::Now), Err(Error::Timeout { .. }))
    }

    /// As [`Request::is_done`](crate::Request::is_done).
    #[inline]
    pub fn is_done(&self) -> bool {
        self.ask(Engine::is_done)
    }

    /// Whether waiting would give an error at once.
    pub fn has_failed(&self) -> bool {
        !self.ask(|engine, id| engine.failure(id).is_none())
    }

    /// Whether it has met its match. Until then, cancelling it leaves its buffer untouched.
    pub fn is_matched(&self) -> bool {
        self.ask(Engine::is_matched)
    }

    #[inline]
    fn ask(&self, question: fn(&Engine, RequestId) -> bool) -> bool {
        let answer = |endpoint: &Endpoint| question(&endpoint.engine_even_if_forked(), self.id());
        self.endpoint.as_ref().is_none_or(answer)
    }

    #[inline(always)]
    pub(super) fn wait_by(&mut self, deadline: Deadline) -> (Outcome, Option<Ended>) {
        self.end(|engine, id| engine.conclude_by(id, deadline))
    }

    pub(super) fn stop(&mut self) -> (Outcome, Option<Ended>) {
        self.end(|engine, id| engine.stop(id, Error::Cancelled))
    }

    /// Also gives the proof that the buffer is free, if the engine had that.
    #[inline(always)]
    fn end(&mut self, finish: impl FnOnce(&mut Engine, RequestId)) -> (Outcome, Option<Ended>) {
        let Some(endpoint) = self.endpoint.take() else {
            return (Ok(Immediate(self.word).status()), None);
        };
        let (mut engine, id) = (endpoint.engine_even_if_forked(), self.id());
        if endpoint.has_forked() {
            engine.disown(id);
        } else if !engine.is_done(id) {
            finish(&mut engine, id);
        }
        let (outcome, ended) = engine.collect(id);
        drop(engine);
        (outcome.map(|status| endpoint.localize(status)), ended)
    }

    /// Lets go of it unfinished, as [`Engine::release`] does.
    #[inline(always)]
    pub(super) fn release(&mut self) -> Option<Ended> {
        #[inline(never)]
        fn release(endpoint: Endpoint, id: RequestId) -> Option<Ended> {
            endpoint.engine().ok().and_then(|mut engine| engine.release(id))
        }
        release(self.endpoint.take()?, self.id())
    }

    /// As [`wait_any_deadline`](crate::wait_any_deadline).
    pub fn wait_any<'a>(
        operations: impl IntoIterator<Item = &'a Self>,
        deadline: Deadline,
    ) -> Result<usize> {
        let mut started = Started::default();
        for (position, operation) in operations.into_iter().enumerate() {
            if operation.is_done() {
                return Ok(position);
            }
            started.add(operation)?;
        }
        let none = || Error::InvalidArgument("wait_any needs at least one request".into());
        let mut engine = started.endpoint.ok_or_else(none)?.engine()?;
        engine.wait_any(started.ids.iter().copied(), deadline).ok_or_else(timeout)
    }

    /// Waits until all have succeeded; or until one has failed, and gives its error.
    #[inline]
    pub fn wait_all<'a>(
        operations: impl IntoIterator<Item = &'a Self>,
        deadline: Deadline,
    ) -> Result<Option<Box<Error>>> {
        let mut started = Started::default();
        for operation in operations {
            started.add(operation)?;
        }
        let Some(endpoint) = started.endpoint else { return Ok(None) };
        let mut engine = endpoint.engine()?;
        let failed = engine.wait_all(&started.ids, deadline).ok_or_else(timeout)?;
        Ok(failed.and_then(|position| engine.failure(started.ids[position])).cloned().map(Box::new))
    }
}

fn timeout() -> Error {
    Error::Timeout { peer: Peer::Any, withdrawn: true }
}

impl Drop for Operation {
    #[inline(always)]
    fn drop(&mut self) {
        self.release();
    }
}

/// The operations of one wait that the engine knows.
///
/// They are listed first, since the program's iterator may call the library.
#[derive(Default)]
struct Started<'a> {
    endpoint: Option<&'a Endpoint>,
    ids: SmallVec<RequestId, 128>,
}

impl<'a> Started<'a> {
    #[inline(always)]
    fn add(&mut self, operation: &'a Operation) -> Result<()> {
        let Some(endpoint) = &operation.endpoint else { return Ok(()) };
        self.ids.push(operation.id());
        self.endpoint.get_or_insert(endpoint).check_same(endpoint)
    }
}
