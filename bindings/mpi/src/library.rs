//! The state of the process.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::rc::Rc;
use std::sync::Once;
use std::thread::ThreadId;

use nearwire::{Buffer, Error, World};
use rustc_hash::FxHashMap;

use crate::abi::*;
use crate::comm::{Comm, Keyval};
use crate::datatype::Datatypes;
use crate::error::{Failure, Result, ensure};
use crate::handler::raise;
use crate::handles::Table;
use crate::operator::UserOperator;
use crate::orphans::Orphans;
use crate::transfer::{Matched, Request};

/// For state that the standard lets only one thread use at a time.
struct Serialized<T>(T);

// SAFETY: we provide `MPI_THREAD_SERIALIZED` at most, so the program orders all calls that touch it.
// nearwire's handles are not `Send` only because they share state without a lock.
unsafe impl<T> Sync for Serialized<T> {}

/// Set from `MPI_Init` to `MPI_Finalize`. The library itself is never dropped.
static RUNNING: Serialized<Cell<Option<&'static Library>>> = Serialized(Cell::new(None));
/// Any thread may ask for these at any time.
static INITIALIZED: Once = Once::new();
static FINALIZED: Once = Once::new();

pub struct Library {
    pub world: World,
    pub thread_level: c_int,
    pub main_thread: ThreadId,

    comm_world: Rc<Comm>,
    comm_self: Rc<Comm>,
    pub comms: Table<MPI_Comm, Rc<Comm>>,
    /// Each as its members' ranks in the world.
    pub groups: Table<MPI_Group, Rc<[usize]>>,
    pub datatypes: Datatypes,
    pub operators: Table<MPI_Op, UserOperator>,
    pub handlers: Table<MPI_Errhandler, MPI_Comm_errhandler_function>,
    pub keyvals: RefCell<FxHashMap<c_int, Keyval>>,
    pub last_keyval: Cell<c_int>,
    /// What the attribute `MPI_LASTUSEDCODE` points to.
    pub last_code: Cell<c_int>,

    pub requests: Table<MPI_Request, Request>,
    pub messages: Table<MPI_Message, Matched>,
    pub orphans: Orphans,
    /// The address and the length given to `MPI_Buffer_attach`.
    pub attached: Cell<Option<(usize, c_int)>>,
    /// Polls in a row that found nothing.
    pub misses: Cell<u32>,
    /// By address.
    pub allocations: RefCell<FxHashMap<usize, Buffer<u8>>>,
}

#[inline(always)]
pub fn library() -> Result<&'static Library> {
    #[cold]
    fn unavailable() -> Failure {
        let when = if is_finalized() { "after MPI_Finalize" } else { "before MPI_Init" };
        Failure::new(MPI_ERR_OTHER, format_args!("it cannot be called {when}"))
    }
    running().ok_or_else(unavailable)
}

#[inline(always)]
pub fn running() -> Option<&'static Library> {
    RUNNING.0.get()
}

pub fn is_initialized() -> bool {
    INITIALIZED.is_completed()
}

pub fn is_finalized() -> bool {
    FINALIZED.is_completed()
}

/// glibc returns freed memory to the system at once, until it has seen a larger block freed. A solver
/// that allocates in each step would fault on every page, as it does not under UCX.
fn free_a_large_block() {
    let mut block = Vec::<u8>::new();
    let _ = block.try_reserve_exact(16 << 20);
    std::hint::black_box(block);
}

pub fn initialize(thread_level: c_int) -> Result {
    ensure!(!is_initialized(), MPI_ERR_OTHER, "MPI can be initialized only once");
    let world = nearwire::init()?;
    free_a_large_block();
    let predefined = |handle, group, name: &str| {
        let comm = Comm::new(handle, group, None);
        comm.name.replace(name.into());
        Rc::new(comm)
    };
    let library = Library {
        thread_level,
        main_thread: std::thread::current().id(),
        comm_world: predefined(MPI_COMM_WORLD, (*world).clone(), "MPI_COMM_WORLD"),
        comm_self: predefined(MPI_COMM_SELF, world.subgroup(&[world.rank()])?, "MPI_COMM_SELF"),
        world,
        comms: Table::default(),
        groups: Table::default(),
        datatypes: Datatypes::new(),
        operators: Table::default(),
        handlers: Table::default(),
        keyvals: RefCell::default(),
        last_keyval: Cell::new(MPI_UNIVERSE_SIZE + 1000),
        last_code: Cell::new(MPI_ERR_LASTCODE),
        requests: Table::default(),
        messages: Table::default(),
        orphans: Orphans::default(),
        attached: Cell::new(None),
        misses: Cell::new(0),
        allocations: RefCell::default(),
    };
    INITIALIZED.call_once(|| RUNNING.0.set(Some(Box::leak(library.into()))));
    Ok(())
}

impl Library {
    /// Returns the call's code. Memory from `MPI_Alloc_mem` stays.
    pub fn finalize(&self) -> c_int {
        let deleted = self.comm_self.delete_attributes().and(self.comm_world.delete_attributes());
        let met = match self.world.barrier() {
            // The program has heard of that in an earlier collective.
            Err(Error::Mismatch { .. } | Error::Abandoned { .. }) => Ok(()),
            result => result,
        };
        self.orphans.catch_up();
        let result = deleted.and(met.and(self.world.clone().close()).map_err(Failure::from));
        // The error handler still needs the library.
        let code =
            result.map_or_else(|failure| raise("MPI_Finalize", None, failure), |()| MPI_SUCCESS);
        FINALIZED.call_once(|| RUNNING.0.set(None));
        code
    }

    #[inline(always)]
    pub fn comm(&self, handle: MPI_Comm) -> Result<Rc<Comm>> {
        match handle {
            MPI_COMM_WORLD => Ok(self.comm_world.clone()),
            MPI_COMM_SELF => Ok(self.comm_self.clone()),
            _ => self.comms.get(handle).map(|comm| comm.clone()),
        }
    }

    /// Whose handler gets a failure that belongs to no communicator. The standard has said
    /// `MPI_COMM_SELF` since 4.0, and programs from before then set only that of the world.
    pub fn default_comm(&self) -> Rc<Comm> {
        if self.comm_self.handler.get().is_some() { &self.comm_self } else { &self.comm_world }
            .clone()
    }

    /// Notes how a poll went. A loop of polls must not keep the core from the rank that it waits for.
    pub fn polled(&self, has_found: bool) -> c_int {
        const MISSES_PER_YIELD: u32 = 8;
        self.orphans.catch_up();
        self.misses.set(if has_found { 0 } else { self.misses.get().wrapping_add(1) });
        if !has_found && self.misses.get().is_multiple_of(MISSES_PER_YIELD) {
            std::thread::yield_now();
        }
        has_found.into()
    }
}

/// The communicator of a handle.
#[inline(always)]
pub fn comm_of(handle: MPI_Comm) -> Result<Rc<Comm>> {
    library()?.comm(handle)
}
