//! Protection domains, memory regions and fork protection.

use std::ffi::{c_int, c_void};

use rustix::io::Errno;

use super::{pointer_or_null, zero_or_errno};
use crate::counters::REGISTRATIONS;
use crate::ffi::*;
use crate::objects::Published;
use crate::settings::SETTINGS;
use crate::simulator::{self, Domain, Simulator};

#[unsafe(no_mangle)]
pub extern "C" fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
    pointer_or_null("ibv_alloc_pd", |simulator| {
        simulator.contexts.find(context)?;
        let published = Published::new(ibv_pd { context, handle: 0 });
        let pointer = published.pointer();
        let domain = Domain { _published: published, context: context.addr() };
        simulator.domains.insert(pointer.addr(), domain);
        Ok(pointer)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_dealloc_pd(pd: *mut ibv_pd) -> c_int {
    zero_or_errno("ibv_dealloc_pd", |Simulator { domains, queue_pairs, resources, .. }| {
        let is_used = resources.regions.any_in(pd.addr())
            || resources.receive_queues.values().any(|queue| queue.domain == pd.addr())
            || queue_pairs.values().any(|queue_pair| queue_pair.domain == pd.addr());
        require!(!is_used, else Errno::BUSY, "a protection domain is destroyed while in use");
        domains.take(pd).map(drop)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_reg_mr(
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    access: c_int,
) -> *mut ibv_mr {
    pointer_or_null("ibv_reg_mr", |simulator| {
        let context = simulator.context_of(pd)?;
        let region = ibv_mr { context, pd, addr, length, ..ibv_mr::default() };
        simulator.resources.regions.register(region, access as ibv_access_flags)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_dereg_mr(mr: *mut ibv_mr) -> c_int {
    zero_or_errno("ibv_dereg_mr", |simulator| simulator.resources.regions.deregister(mr))
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_fork_init() -> c_int {
    zero_or_errno("ibv_fork_init", |simulator| {
        // It is too late to protect memory that is already registered.
        if fork_status(simulator) == IBV_FORK_DISABLED && REGISTRATIONS.get() > 0 {
            return Err(Errno::INVAL);
        }
        simulator.fork_was_initialised = true;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_is_fork_initialized() -> ibv_fork_status {
    fork_status(&simulator::lock())
}

fn fork_status(simulator: &Simulator) -> ibv_fork_status {
    match SETTINGS.fork_status {
        IBV_FORK_DISABLED if simulator.fork_was_initialised => IBV_FORK_ENABLED,
        status => status,
    }
}
