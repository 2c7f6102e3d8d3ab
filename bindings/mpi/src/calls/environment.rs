//! Start-up, the end, timers, queries and memory.

use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};

use super::info;
use super::prelude::*;
use crate::library::{initialize, is_finalized, is_initialized};

#[apply(export)]
fn MPI_Init(_argc: Out<c_int>, _argv: Out<Out<Out<c_char>>>) -> Result {
    initialize(MPI_THREAD_SINGLE)
}

#[apply(export)]
fn MPI_Init_thread(
    _argc: Out<c_int>,
    _argv: Out<Out<Out<c_char>>>,
    required: c_int,
    provided: Out<c_int>,
) -> Result {
    let is_level = THREAD_LEVELS.iter().any(|(level, _)| *level == required);
    ensure!(is_level, MPI_ERR_ARG, "{required} is not a level of thread support");
    provided.set(required.min(MPI_THREAD_SERIALIZED))?;
    initialize(required.min(MPI_THREAD_SERIALIZED))
}

#[apply(export)]
fn MPI_Finalize() -> c_int {
    library().map_or_else(
        |failure| crate::handler::raise("MPI_Finalize", None, failure),
        |library| library.finalize(),
    )
}

#[apply(export)]
fn MPI_Initialized(flag: Out<c_int>) -> Result {
    flag.set(is_initialized().into())
}

#[apply(export)]
fn MPI_Finalized(flag: Out<c_int>) -> Result {
    flag.set(is_finalized().into())
}

#[apply(export)]
fn MPI_Abort(_comm: MPI_Comm, errorcode: c_int) -> c_int {
    crate::handler::abort(errorcode, &format!("the program called MPI_Abort with code {errorcode}"))
}

#[apply(export)]
fn MPI_Query_thread(provided: Out<c_int>) -> Result {
    provided.set(library()?.thread_level)
}

#[apply(export)]
fn MPI_Is_thread_main(flag: Out<c_int>) -> Result {
    flag.set((library()?.main_thread == std::thread::current().id()).into())
}

fn seconds(time: Timespec) -> f64 {
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

#[apply(export)]
fn MPI_Wtime() -> f64 {
    seconds(clock_gettime(ClockId::Monotonic))
}

#[apply(export)]
fn MPI_Wtick() -> f64 {
    seconds(clock_getres(ClockId::Monotonic))
}

#[apply(export)]
fn MPI_Get_version(version: Out<c_int>, subversion: Out<c_int>) -> Result {
    version.set(MPI_VERSION).and(subversion.set(MPI_SUBVERSION))
}

#[apply(export)]
fn MPI_Abi_get_version(abi_major: Out<c_int>, abi_minor: Out<c_int>) -> Result {
    abi_major.set(MPI_ABI_VERSION).and(abi_minor.set(MPI_ABI_SUBVERSION))
}

#[apply(export)]
fn MPI_Get_library_version(version: Out<c_char>, resultlen: Out<c_int>) -> Result {
    let text = concat!("nearwire ", env!("CARGO_PKG_VERSION"));
    // SAFETY: the caller's promise.
    resultlen.set(unsafe { version.set_text(text.as_bytes(), MPI_MAX_LIBRARY_VERSION_STRING) }?)
}

#[apply(export)]
fn MPI_Get_processor_name(name: Out<c_char>, resultlen: Out<c_int>) -> Result {
    let system = rustix::system::uname();
    // SAFETY: the caller's promise.
    resultlen.set(unsafe { name.set_text(system.nodename().to_bytes(), MPI_MAX_PROCESSOR_NAME) }?)
}

/// It does nothing unless a profiler takes its place, so the further arguments are not read.
#[apply(export)]
fn MPI_Pcontrol(_level: c_int) -> c_int {
    MPI_SUCCESS
}

#[apply(export)]
fn MPI_Alloc_mem(size: MPI_Aint, info: MPI_Info, baseptr: Slot) -> Result {
    ensure!(size >= 0, MPI_ERR_SIZE, "the size {size} is negative");
    info::check(info).and(baseptr.check())?;
    let library = library()?;
    // An empty one needs an address of its own too.
    let mut buffer = library
        .world
        .alloc::<u8>(size.max(1) as usize)
        .map_err(|error| Failure::new(MPI_ERR_NO_MEM, error))?;
    let base = buffer.as_mut_ptr();
    library.allocations.borrow_mut().insert(base.addr(), buffer);
    baseptr.set(base.cast())
}

#[apply(export)]
fn MPI_Free_mem(base: Address) -> Result {
    let buffer = library()?.allocations.borrow_mut().remove(&base.addr());
    ensure!(buffer.is_some() || base.is_null(), MPI_ERR_BASE, "{base:p} is not from MPI_Alloc_mem");
    Ok(())
}
