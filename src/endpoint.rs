//! What every handle holds: a share in the engine, and in its connection if it has one.

use std::cell::{RefCell, RefMut};
use std::rc::Rc;

use crate::engine::Engine;
use crate::sys::process::ThisProcess;
use crate::{Error, Result};

/// The engine never calls the program's code, so this is never borrowed twice.
type Shared = RefCell<Engine>;

/// Closes a connection when its last handle goes.
struct Connection {
    shared: Rc<Shared>,
    peer: usize,
}

impl Drop for Connection {
    fn drop(&mut self) {
        let mut engine = self.shared.borrow_mut();
        Engine::warn_if_undelivered(engine.close_peer(self.peer));
        engine.release_peer(self.peer);
    }
}

#[derive(Clone)]
pub struct Endpoint {
    process: ThisProcess,
    connection: Option<Rc<Connection>>,
    shared: Rc<Shared>,
}

impl Endpoint {
    pub fn new(engine: Engine) -> Self {
        Self {
            process: engine.links.shm.process(),
            connection: None,
            shared: Rc::new(engine.into()),
        }
    }

    /// The first handle of a new connection.
    pub fn for_connection(&self, peer: usize) -> Self {
        let connection = Connection { shared: self.shared.clone(), peer };
        Self {
            connection: Some(Rc::new(connection)),
            shared: self.shared.clone(),
            process: self.process,
        }
    }

    pub fn is_connection(&self) -> bool {
        self.connection.is_some()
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
            std::mem::forget((self.connection.clone(), self.shared.clone()));
        }
    }
}
