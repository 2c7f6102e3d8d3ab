//! Telling processes apart, and copying between them.

use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use memmap2::MmapOptions;
use once_cell::race::OnceRef;
use rustix::mm::{Advice, madvise};

use super::{During, random};
use crate::Result;

/// The process that made this value, which a forked copy can tell it no longer is.
///
/// A random cookie sits on a page that the kernel zeroes in a child. That needs no `atfork` hook,
/// and checking it is one load.
#[derive(Clone, Copy)]
pub struct ThisProcess {
    page: &'static AtomicU64,
    cookie: u64,
}

impl ThisProcess {
    pub fn get() -> Result<Self> {
        let page = cookie_page()?;
        let fresh = random::<u64>()? | 1;
        let cookie = page.compare_exchange(0, fresh, Relaxed, Relaxed).err().unwrap_or(fresh);
        Ok(Self { page, cookie })
    }

    #[inline]
    pub fn has_forked(self) -> bool {
        self.page.load(Relaxed) != self.cookie
    }

    pub fn identity(self) -> Identity {
        let cookie_address = ptr::from_ref(self.page).expose_provenance() as u64;
        Identity { pid: std::process::id().into(), cookie_address, cookie: self.cookie }
    }
}

fn cookie_page() -> Result<&'static AtomicU64> {
    // Not a `OnceLock`: a fork in the middle of its set-up would leave the child waiting for ever.
    static PAGE: OnceRef<AtomicU64> = OnceRef::new();
    PAGE.get_or_try_init(|| {
        let mut page = MmapOptions::new().len(8).map_anon().during("map a page")?;
        let address = page.as_mut_ptr().cast::<AtomicU64>();
        // SAFETY: the page is ours, and a child that finds it zeroed is what we are after.
        unsafe { madvise(address.cast(), 8, Advice::LinuxWipeOnFork) }
            .during("guard against fork")?;
        std::mem::forget(page);
        // SAFETY: the page is aligned, zeroed, never unmapped, and used only as this atomic.
        Ok(unsafe { &*address })
    })
}

/// How to find a process for a copy by the kernel, and to be sure that it is the right one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Identity {
    /// In the process's own namespace, where alone it means anything.
    pub pid: u64,
    cookie_address: u64,
    cookie: u64,
}

impl Identity {
    /// Whether the kernel lets us at the process with this pid, and that is the one described.
    pub fn is_reachable(&self) -> bool {
        let mut cookie = [0; 8];
        self.read(self.cookie_address, &mut cookie) && u64::from_ne_bytes(cookie) == self.cookie
    }

    /// Fills `bytes` from the process's memory. False if the kernel refused.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> bool {
        let start = bytes.as_mut_ptr();
        copy_fully(start, address, bytes.len(), |local, remote| {
            // SAFETY: `local` lies within `bytes`, which is ours to write.
            unsafe { libc::process_vm_readv(self.pid as libc::pid_t, local, 1, remote, 1, 0) }
        })
    }

    /// Writes `bytes` to memory that the process has offered. False if the kernel refused.
    pub fn write(&self, address: u64, bytes: &[u8]) -> bool {
        copy_fully(bytes.as_ptr().cast_mut(), address, bytes.len(), |local, remote| {
            // SAFETY: `local` lies within `bytes` and is only read. The target is the buffer of a
            // receive, which its owner keeps until the claim on this piece ends.
            unsafe { libc::process_vm_writev(self.pid as libc::pid_t, local, 1, remote, 1, 0) }
        })
    }
}

/// The kernel may copy less than it was asked to.
fn copy_fully(
    local: *mut u8,
    remote: u64,
    len: usize,
    mut copy: impl FnMut(&libc::iovec, &libc::iovec) -> isize,
) -> bool {
    let mut done = 0;
    while done < len {
        let rest = |start: *mut u8| libc::iovec {
            iov_base: start.wrapping_add(done).cast(),
            iov_len: len - done,
        };
        match copy(&rest(local), &rest(ptr::without_provenance_mut(remote as usize))) {
            ..=0 => return false,
            copied => done += copied as usize,
        }
    }
    true
}

/// How often this thread has left its core to another without sleeping.
pub fn forced_switches() -> u64 {
    // SAFETY: zeroes are a valid `rusage`, and the call writes only to that.
    unsafe {
        let mut usage = std::mem::zeroed::<libc::rusage>();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage.ru_nivcsw as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_copies_resume_where_they_stopped() {
        let mut calls = Vec::new();
        assert!(copy_fully(ptr::without_provenance_mut(100), 500, 10, |local, remote| {
            calls.push((local.iov_base.addr(), remote.iov_base.addr(), local.iov_len));
            local.iov_len.min(4) as isize
        }));
        assert_eq!(calls, [(100, 500, 10), (104, 504, 6), (108, 508, 2)]);
    }

    #[test]
    fn a_process_with_the_same_pid_and_another_cookie_is_not_trusted() {
        let identity = ThisProcess::get().unwrap().identity();
        assert!(!Identity { cookie: !identity.cookie, ..identity }.is_reachable());
    }
}
