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
    Everyone,
    Connection(usize),
    Group(GroupId, Rc<Roster>),
}

/// Closes a connection or a group when its last handle goes.
struct Membership {
    process: ThisProcess,
    shared: Rc<Shared>,
    party: Party,
}

impl Drop for Membership {
    fn drop(&mut self) {
        // Closing is the parent's business, so a child keeps everything alive.
        if self.process.has_forked() {
            return std::mem::forget(self.shared.clone());
        }
        match self.party {
            Party::Everyone => {}
            Party::Connection(peer) => {
                let mut engine = self.shared.borrow_mut();
                Engine::warn_if_undelivered(engine.close_peer(peer));
                engine.release_peer(peer);
            }
            Party::Group(group, _) => self.shared.borrow_mut().close_group(group),
        }
    }
}

/// One word, so that a request is cheap to make and to move.
#[derive(Clone)]
pub struct Endpoint(Rc<Membership>);

impl Endpoint {
    pub fn new(engine: Engine) -> Self {
        let (process, party) = (engine.links.shm.process(), Party::Everyone);
        Self(Rc::new(Membership { process, shared: Rc::new(engine.into()), party }))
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
        Self(Rc::new(Membership { process: self.0.process, shared: self.0.shared.clone(), party }))
    }

    pub fn is_connection(&self) -> bool {
        matches!(self.0.party, Party::Connection(_))
    }

    /// The engine's status, with its source numbered as this handle's group does.
    #[inline]
    pub fn localize(&self, status: Status) -> Status {
        let Party::Group(_, roster) = &self.0.party else { return status };
        Status { source: roster.rank_of(status.source).unwrap_or(status.source), ..status }
    }

    /// The reverse of [`Self::localize`], for a source.
    pub fn peer_of(&self, rank: usize) -> usize {
        let Party::Group(_, roster) = &self.0.party else { return rank };
        roster.peers.get(rank).copied().unwrap_or(rank)
    }

    #[inline]
    pub fn has_forked(&self) -> bool {
        self.0.process.has_forked()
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
        self.0.shared.borrow_mut()
    }

    #[inline]
    pub fn check_same(&self, other: &Self) -> Result<()> {
        #[cold]
        fn refuse() -> Error {
            let reason =
                "one call cannot wait on two endpoints: use handles of one World or Listener";
            Error::InvalidArgument(reason.into())
        }
        if Rc::ptr_eq(&self.0.shared, &other.0.shared) {
            return Ok(());
        }
        Err(refuse())
    }
}
