//! libibverbs, loaded at run time: devices and ports here, and what moves data in `queues`.
//!
//! Each object keeps alive those that it was made from, so they are destroyed in a valid order.

#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks, reason = "generated")]
pub mod ffi;
mod queues;

use std::ffi::{CStr, c_int};
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::LazyLock;

pub use queues::{Completion, Domain, QueuePair, Queues, Registration, Work};

/// A call that failed.
#[derive(Debug, thiserror::Error)]
#[error("{call} failed: {error}")]
pub struct Failure {
    pub call: &'static str,
    pub error: io::Error,
}

type Result<T> = std::result::Result<T, Failure>;

fn made<T>(call: &'static str, object: *mut T) -> Result<NonNull<T>> {
    NonNull::new(object).ok_or_else(|| Failure { call, error: io::Error::last_os_error() })
}

/// Most calls return the error's number, and a few -1.
fn done(call: &'static str, code: c_int) -> Result<()> {
    match code {
        0 => Ok(()),
        -1 => Err(Failure { call, error: io::Error::last_os_error() }),
        _ => Err(Failure { call, error: io::Error::from_raw_os_error(code.abs()) }),
    }
}

fn unblocked(descriptor: BorrowedFd) -> Result<BorrowedFd> {
    let set = rustix::io::ioctl_fionbio(descriptor, true);
    set.map(|()| descriptor).map_err(|error| Failure { call: "ioctl", error: error.into() })
}

pub struct Verbs {
    calls: ffi::Library,
    /// Whether the kernel keeps registered private memory right across a fork.
    pub is_fork_safe: bool,
}

impl Verbs {
    /// Never unloaded, since its providers do not expect that.
    pub fn get() -> std::result::Result<&'static Self, &'static String> {
        static VERBS: LazyLock<std::result::Result<Verbs, String>> = LazyLock::new(|| {
            super::check_can_load()?;
            // SAFETY: the binding was generated from this library's header, and is checked by tests.
            unsafe {
                let calls = ffi::Library::new("libibverbs.so.1")
                    .map_err(|error| super::with_cause(&error))?;
                let is_fork_safe = calls.ibv_is_fork_initialized() == ffi::IBV_FORK_UNNEEDED;
                if !is_fork_safe {
                    // Protects the providers' own queues. It fails only if others began without it.
                    calls.ibv_fork_init();
                }
                Ok(Verbs { calls, is_fork_safe })
            }
        });
        VERBS.as_ref()
    }

    /// Each device's name, and the device if it opens.
    pub fn devices(&'static self) -> Result<Vec<(String, Result<Rc<Device>>)>> {
        let mut count = 0;
        // SAFETY: the list has `count` entries, and is freed only after they have been opened.
        unsafe {
            let list = made("ibv_get_device_list", self.calls.ibv_get_device_list(&mut count))?;
            let open = |index| {
                let entry = list.add(index).read();
                let name = CStr::from_ptr(self.calls.ibv_get_device_name(entry));
                let has_queue_pairs = (*entry).transport_type == ffi::IBV_TRANSPORT_IB;
                let context = made("ibv_open_device", self.calls.ibv_open_device(entry));
                let device =
                    context.map(|context| Device { verbs: self, context, has_queue_pairs });
                (name.to_string_lossy().into(), device.map(Rc::new))
            };
            let devices = (0..count as usize).map(open).collect();
            self.calls.ibv_free_device_list(list.as_ptr());
            Ok(devices)
        }
    }
}

pub struct Device {
    pub verbs: &'static Verbs,
    context: NonNull<ffi::ibv_context>,
    /// Whether it is InfiniBand or RoCE, where queue pairs can be connected by hand.
    pub has_queue_pairs: bool,
}

impl Device {
    fn calls(&self) -> &'static ffi::Library {
        &self.verbs.calls
    }

    /// The provider's own functions, which the header's inline ones go to.
    #[inline]
    fn operations(&self) -> &ffi::ibv_context_ops {
        // SAFETY: the context is open, and its table does not change.
        unsafe { &(*self.context.as_ptr()).ops }
    }

    /// Becomes readable when there is an event. Reading it never waits.
    pub fn events(&self) -> Result<BorrowedFd<'_>> {
        // SAFETY: the context keeps its descriptor open.
        unblocked(unsafe { BorrowedFd::borrow_raw((*self.context.as_ptr()).async_fd) })
    }

    /// Call [`Self::events`] first.
    pub fn next_event(&self) -> Option<ffi::ibv_event_type> {
        let mut event = ffi::ibv_async_event::default();
        // SAFETY: the context is open, and an event that was taken is acknowledged once.
        unsafe {
            (self.calls().ibv_get_async_event(self.context.as_ptr(), &mut event) == 0).then(|| {
                self.calls().ibv_ack_async_event(&mut event);
                event.event_type
            })
        }
    }

    pub fn attributes(&self) -> Result<ffi::ibv_device_attr> {
        let mut attributes = Default::default();
        // SAFETY: the context is open, and the call only fills in the struct.
        let code = unsafe { self.calls().ibv_query_device(self.context.as_ptr(), &mut attributes) };
        done("ibv_query_device", code).map(|()| attributes)
    }

    pub fn port(&self, number: u8) -> Result<ffi::ibv_port_attr> {
        let mut port = ffi::ibv_port_attr::default();
        let prefix = (&raw mut port).cast();
        // SAFETY: as in `attributes`. The call's own type is the start of this one.
        let code = unsafe { self.calls().ibv_query_port(self.context.as_ptr(), number, prefix) };
        done("ibv_query_port", code).map(|()| port)
    }

    /// An entry of a port's table, and its type. `None` for a gap.
    pub fn gid(&self, port: u8, index: u8) -> Option<([u8; 16], ffi::ibv_gid_type)> {
        let (mut entry, context) = (ffi::ibv_gid_entry::default(), self.context.as_ptr());
        let (port, index, size) = (port.into(), index.into(), size_of_val(&entry));
        // SAFETY: as in `attributes`, and any bytes are a valid GID.
        let (code, gid) = unsafe {
            (
                self.calls()._ibv_query_gid_ex(context, port, index, &mut entry, 0, size),
                entry.gid.raw,
            )
        };
        (code == 0 && gid[8..] != [0; 8]).then_some((gid, entry.gid_type))
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: everything that was made from the context has held this alive.
        unsafe { self.calls().ibv_close_device(self.context.as_ptr()) };
    }
}
