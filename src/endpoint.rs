//! What every handle holds: a share in the engine, and in its connection or group if it has one.

use std::cell::{RefCell, RefMut};
use std::rc::Rc;

use crate::engine::Engine;
use crate::engine::groups::{GroupId, Roster};
use crate::sys::process::ThisProcess;
use crate::{Error, Result, Status};

/// The engine never calls the program's code, so this is never borrowed twice.
type Shared = RefCell<Engine>;

enum Party {
    Connection(usize),
    Group(GroupId, Rc<Roster>),
}

/// Closes a connection or a group when its last handle goes.
struct Membership {
    shared: Rc<Shared>,
    party: Party,
}

impl Drop for Membership {
    fn drop(&mut self) {
        let mut engine = self.shared.borrow_mut();
        match self.party {
            Party::Connection(peer) => {
                Engine::warn_if_undelivered(engine.close_peer(peer));
                engine.release_peer(peer);
            }
            Party::Group(group, _) => engine.close_group(group),
        }
    }
}

#[derive(Clone)]
pub struct Endpoint {
    process: ThisProcess,
    membership: Option<Rc<Membership>>,
    shared: Rc<Shared>,
}

impl Endpoint {
    pub fn new(engine: Engine) -> Self {
        Self {
            process: engine.links.shm.process(),
            membership: None,
            shared: Rc::new(engine.into()),
        }
    }

    /// The first handle of a new connection.
    pub fn for_connection(&self, peer: usize) -> Self {
        self.for_party(Party::Connection(peer))
    }

    /// The first handle of a new group.
    pub fn for_group(&self, group: GroupId, roster: Rc<Roster>) -> Result<Self> {
        self.engine()?.open_group(group, roster.clone());
        Ok(self.for_party(Party::Group(group, roster)))
    }

    fn for_party(&self, party: Party) -> Self {
        let membership = Some(Rc::new(Membership { shared: self.shared.clone(), party }));
        Self { membership, shared: self.shared.clone(), process: self.process }
    }

    pub fn is_connection(&self) -> bool {
        matches!(self.membership.as_deref(), Some(Membership { party: Party::Connection(_), .. }))
    }

    /// The engine's status, with its source numbered as this handle's group does.
    #[inline]
    pub fn localize(&self, status: Status) -> Status {
        let Some(Membership { party: Party::Group(_, roster), .. }) = self.membership.as_deref()
        else {
            return status;
        };
        Status { source: roster.rank_of(status.source).unwrap_or(status.source), ..status }
    }

    #[inline]
    pub fn has_forked(&self) -> bool {
        self.process.has_forked()
    }

    #[inline]
    pub fn engine(&self) -> Result<RefMut<'_, Engine>> {
        self.check_not_forked().map(|()| self.engine_even_if_forked())
    }

    #[inline]
    pub fn check_not_forked(&self) -> Result<()> {
        if self.has_forked() { Err(Error::Forked) } else { Ok(()) }
    }

    #[inline]
    pub fn engine_even_if_forked(&self) -> RefMut<'_, Engine> {
        self.shared.borrow_mut()
    }

    #[inline]
    pub fn check_same(&self, other: &Self) -> Result<()> {
        if Rc::ptr_eq(&self.shared, &other.shared) {
            return Ok(());
        }
        let reason = "one call cannot wait on two endpoints: use handles of one World or Listener";
        Err(Error::InvalidArgument(reason.into()))
    }
}

impl Drop for Endpoint {
    #[inline]
    fn drop(&mut self) {
        // Closing is the parent's business, so a child keeps everything alive.
        if self.has_forked() {
            std::mem::forget((self.membership.clone(), self.shared.clone()));
        }
    }
}
