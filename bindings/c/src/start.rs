//! Settings, and the ways to start and end an endpoint.

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;

use nearwire::{Config, Result, World, WorldTicket};

use crate::arguments::{create, given, index, invalid, text};
use crate::error::guard;
use crate::group::nw_group;

/// Settings. Where one is NULL, those of the environment apply.
pub struct nw_config(Config);

/// Lets another thread open a world of its own.
pub struct nw_ticket(WorldTicket);

/// Fills `all` with the `len` bytes of every rank's `own`, by rank, and returns 0.
pub type nw_allgather_fn = Option<
    unsafe extern "C" fn(
        own: *const c_void,
        all: *mut c_void,
        len: usize,
        context: *mut c_void,
    ) -> c_int,
>;

pub fn settings(config: Option<&nw_config>) -> Result<Config> {
    config.map_or_else(Config::from_env, |config| Ok(config.0.clone()))
}

fn job(world: &nw_group) -> Result<&World> {
    world.world.as_ref().ok_or_else(|| invalid("world", "is a group that was made from another"))
}

/// The settings of the environment.
#[unsafe(no_mangle)]
pub extern "C" fn nw_config_new(config: Option<&mut MaybeUninit<Option<Box<nw_config>>>>) -> c_int {
    guard(|| create("config", config, || Ok(Box::new(nw_config(Config::from_env()?)))))
}

/// Changes a setting, such as "unmatched_limit" to "64 MiB".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_config_set(
    config: Option<&mut nw_config>,
    name: *const c_char,
    value: *const c_char,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (name, value) = unsafe { (text("name", name)?, text("value", value)?) };
        let config = given("config", config)?;
        config.0.clone().set(name, value).map(|changed| config.0 = changed)
    })
}

/// Ends the handle.
#[unsafe(no_mangle)]
pub extern "C" fn nw_config_free(config: Option<&mut Option<Box<nw_config>>>) -> c_int {
    guard(|| given("config", config).map(|config| *config = None))
}

/// Joins the job that this process was started in. With no launcher, it is rank 0 of 1.
#[unsafe(no_mangle)]
pub extern "C" fn nw_init(
    config: Option<&nw_config>,
    world: Option<&mut MaybeUninit<Option<Box<nw_group>>>>,
) -> c_int {
    guard(|| create("world", world, || settings(config)?.init().map(nw_group::of_world)))
}

/// Starts a job of ranks that already have a way to talk, as under MPI. Calls `allgather` a few times.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_init_with(
    config: Option<&nw_config>,
    rank: c_int,
    size: c_int,
    allgather: nw_allgather_fn,
    context: *mut c_void,
    world: Option<&mut MaybeUninit<Option<Box<nw_group>>>>,
) -> c_int {
    let start = || {
        let allgather = given("allgather", allgather)?;
        let call = |own: &[u8], all: &mut [u8]| {
            // SAFETY: the caller's promise, and `all` has room for every rank's bytes.
            match unsafe {
                allgather(own.as_ptr().cast(), all.as_mut_ptr().cast(), own.len(), context)
            } {
                0 => Ok(()),
                code => Err(format!("it returned {code}")),
            }
        };
        settings(config)?.init_with(index("rank", rank)?, index("size", size)?, call)
    };
    guard(|| create("world", world, || start().map(nw_group::of_world)))
}

/// Closes the endpoint for all its handles, and ends this one. An error means that a send was not
/// delivered. A rank that exits without this looks to the others like one that crashed.
#[unsafe(no_mangle)]
pub extern "C" fn nw_finalize(world: Option<&mut Option<Box<nw_group>>>) -> c_int {
    guard(|| {
        let handle = given("world", world)?;
        let world = handle.as_deref().map(job).transpose()?.cloned();
        *handle = None;
        world.map_or(Ok(()), World::close)
    })
}

/// A ticket for another thread. All ranks call this, and their tickets lead to one new world.
#[unsafe(no_mangle)]
pub extern "C" fn nw_ticket_new(
    world: Option<&nw_group>,
    ticket: Option<&mut MaybeUninit<Option<Box<nw_ticket>>>>,
) -> c_int {
    guard(|| {
        create("ticket", ticket, || Ok(Box::new(nw_ticket(job(given("world", world)?)?.ticket()?))))
    })
}

/// Ends the ticket, and returns once every rank has opened its own.
#[unsafe(no_mangle)]
pub extern "C" fn nw_ticket_open(
    ticket: Option<&mut Option<Box<nw_ticket>>>,
    world: Option<&mut MaybeUninit<Option<Box<nw_group>>>>,
) -> c_int {
    let open = || given("ticket", ticket.and_then(Option::take))?.0.open();
    guard(|| create("world", world, || open().map(nw_group::of_world)))
}

/// Ends a ticket that will not be opened. The other ranks then fail to open theirs.
#[unsafe(no_mangle)]
pub extern "C" fn nw_ticket_free(ticket: Option<&mut Option<Box<nw_ticket>>>) -> c_int {
    guard(|| given("ticket", ticket).map(|ticket| *ticket = None))
}
