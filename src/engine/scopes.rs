//! Requests that are finished together.

use super::Engine;
use super::progress::Look;
use super::requests::{RequestId, State};
use crate::{Deadline, Error, Result};

pub type ScopeId = usize;

#[derive(Default)]
pub(super) struct ScopeState {
    pub pending: usize,
    pub handles: usize,
    /// The first failure of a request that has no handle to report it.
    pub failure: Option<Error>,
}

impl Engine {
    pub fn open_scope(&mut self) -> ScopeId {
        self.scopes.insert(ScopeState::default())
    }

    fn members(&self, scope: ScopeId) -> Vec<RequestId> {
        self.requests_where(|request| request.scope == Some(scope))
    }

    /// Finishes a scope's requests. From the first failure on, those not yet matched are cancelled.
    pub fn close_scope(&mut self, scope: ScopeId, has_failed: bool) -> Result<()> {
        let mut has_cancelled = false;
        self.wait(Deadline::Never, |engine, look| {
            if look != Look::Quick {
                engine.note_failures_of_handles(scope);
            }
            let ScopeState { pending, failure, .. } = &engine.scopes[scope];
            let has_failed = has_failed || failure.is_some();
            if *pending > 0 && (look != Look::Quick || has_failed && !has_cancelled) {
                has_cancelled = has_failed;
                engine.prune_scope(scope, has_failed, look);
            }
            (engine.scopes[scope].pending == 0).then_some(())
        });
        self.note_failures_of_handles(scope)
            .into_iter()
            .for_each(|id| self.requests[id].scope = None);
        let failure = self.scopes.remove(scope).failure;
        self.close_groups_put_off();
        failure.map_or(Ok(()), Err)
    }

    /// Handles that outlive a scope's body keep their results, but the scope reports them too.
    /// Returns the scope's members, if it has such handles.
    fn note_failures_of_handles(&mut self, scope: ScopeId) -> Vec<RequestId> {
        let members = if self.scopes[scope].handles > 0 { self.members(scope) } else { Vec::new() };
        for &id in &members {
            if let State::Done(Err(error)) = &self.requests[id].state {
                self.scopes[scope].failure.get_or_insert_with(|| (**error).clone());
            }
        }
        members
    }

    fn prune_scope(&mut self, scope: ScopeId, has_failed: bool, look: Look) {
        for id in self.members(scope) {
            match self.requests.get(id) {
                Some(_) if has_failed && !self.is_matched(id) => {
                    self.cancel(id, Error::Cancelled);
                }
                _ => drop(self.cancel_if_hopeless(id, look)),
            }
        }
    }

    pub fn disown_scope(&mut self, scope: ScopeId) {
        self.members(scope).into_iter().for_each(|id| self.disown(id));
    }
}
