//! Nonblocking requests on borrowed memory.

use std::fmt;

use crate::endpoint::Endpoint;
use crate::engine::{Mode, ScopeId, Target};
use crate::request::Kept;
use crate::sys::region::Lease;
use crate::{Channel, Error, Payload, PayloadMut, Receiver, Request, Result, Tag};

/// Starts requests that are all finished by the end of [`Group::scope`](crate::Group::scope).
///
/// There is no need to keep a request, unless you want its status or its buffer sooner.
pub struct Scope<'scope, 'env> {
    endpoint: &'scope Endpoint,
    lease: &'scope Lease<'env>,
    /// `None` once closed.
    id: Option<ScopeId>,
}

impl<'env> Scope<'_, 'env> {
    #[inline]
    pub(crate) fn run<R>(
        endpoint: &Endpoint,
        body: impl FnOnce(&Scope<'_, 'env>) -> Result<R>,
    ) -> Result<R> {
        Lease::run(|lease| {
            let mut scope = Scope { endpoint, lease, id: Some(endpoint.engine()?.open_scope()) };
            let result = body(&scope);
            let closed = scope.close(result.is_err());
            result.and_then(|value| closed.map(|()| value))
        })
    }

    fn close(&mut self, has_failed: bool) -> Result<()> {
        let Some(id) = self.id.take() else { return Ok(()) };
        let mut engine = self.endpoint.engine_even_if_forked();
        if self.endpoint.has_forked() {
            engine.disown_scope(id);
            return Err(Error::Forked);
        }
        engine.close_scope(id, has_failed)
    }

    /// Starts to send `data`.
    #[inline]
    pub fn isend<K, P: Payload<K> + ?Sized>(
        &self,
        channel: &Channel,
        tag: Tag,
        data: &'env P,
    ) -> Result<Request<&'env P>> {
        self.endpoint.check_same(&channel.endpoint)?;
        channel
            .start_send(
                (tag, Mode::Nonblocking, self.id),
                data,
                |data| P::payload(data),
                |data| {
                    let (region, held) = self.lease.read_held(data, data.payload());
                    (region, Kept::Borrowed(held))
                },
            )
            .map(Request::new)
    }

    /// Starts to receive into `buffer`.
    #[inline]
    pub fn irecv<K, P: PayloadMut<K> + ?Sized>(
        &self,
        source: &Receiver,
        tag: Tag,
        buffer: &'env mut P,
    ) -> Result<Request<&'env mut P>> {
        self.endpoint.check_same(&source.endpoint)?;
        source
            .start_receive(
                (tag, Target::Buffer, self.id),
                buffer,
                |buffer| P::payload_mut(buffer),
                |buffer| {
                    let (region, held) = self.lease.write_held(buffer, P::payload_mut);
                    (region, Kept::Borrowed(held))
                },
            )
            .map(Request::new)
    }
}

impl Drop for Scope<'_, '_> {
    fn drop(&mut self) {
        // Still open only if the body panicked, and then the panic is what gets reported.
        let _ = self.close(true);
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}
