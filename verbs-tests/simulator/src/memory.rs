//! Memory regions and the checks of their keys.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ops::Range;

use rustix::io::{Errno, Result};
use rustix::mm::{self, Advice, MsyncFlags};

use crate::counters::{REGISTERED_BYTES, REGISTRATIONS, REMOTE_WRITABLE_BYTES};
use crate::ffi::*;
use crate::objects::{Handle, Published, Table};
use crate::settings::SETTINGS;

/// Set in remote keys and clear in local ones, so that neither passes for the other.
const REMOTE_KEY_BIT: u32 = 1 << 31;

pub const REMOTE_ACCESS: ibv_access_flags =
    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

#[derive(Clone, Copy, Debug)]
pub enum Access {
    LocalRead,
    LocalWrite,
    RemoteWrite,
}

struct Region {
    _published: Published<ibv_mr>,
    domain: Handle,
    range: Range<u64>,
    access: ibv_access_flags,
}

pub struct Regions {
    by_local_key: BTreeMap<u32, Region>,
    local_keys: Table<u32>,
    last_key: u32,
}

impl Default for Regions {
    fn default() -> Self {
        // A random start keeps the key of one process from fitting another by chance.
        let last_key = fastrand::u32(..REMOTE_KEY_BIT / 2);
        Self { by_local_key: BTreeMap::new(), local_keys: Table::default(), last_key }
    }
}

impl Regions {
    /// Gives `region` its keys and publishes it.
    pub fn register(&mut self, region: ibv_mr, access: ibv_access_flags) -> Result<*mut ibv_mr> {
        let known = IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS | IBV_ACCESS_RELAXED_ORDERING;
        require!(access & !known == 0, "the access flags {access:#x} are not supported");
        let is_writable = access & IBV_ACCESS_LOCAL_WRITE != 0;
        require!(
            is_writable || access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC) == 0,
            "remote write access needs local write access"
        );
        let (start, length) = (region.addr.addr() as u64, region.length as u64);
        require!(length > 0 && start.checked_add(length).is_some(), "a region of {length} bytes");
        if length > SETTINGS.lockable_bytes - REGISTERED_BYTES.get() {
            return Err(Errno::NOMEM);
        }
        require!(
            could_be_pinned(region.addr, region.length, is_writable),
            else Errno::FAULT,
            "{length} bytes at {start:#x} are not mapped for the access {access:#x}"
        );

        self.last_key += 1;
        let lkey = self.last_key;
        let published = Published::new(ibv_mr { lkey, rkey: lkey | REMOTE_KEY_BIT, ..region });
        let pointer = published.pointer();
        let (domain, range) = (region.pd.addr(), start..start + length);
        self.by_local_key.insert(lkey, Region { _published: published, domain, range, access });
        self.local_keys.insert(pointer.addr(), lkey);
        REGISTRATIONS.add(1);
        REGISTERED_BYTES.add(length);
        if access & IBV_ACCESS_REMOTE_WRITE != 0 {
            REMOTE_WRITABLE_BYTES.add(length);
        }
        Ok(pointer)
    }

    pub fn deregister(&mut self, pointer: *mut ibv_mr) -> Result<()> {
        let key = self.local_keys.take(pointer)?;
        let region = self.by_local_key.remove(&key).expect("the tables agree");
        let length = region.range.end - region.range.start;
        REGISTERED_BYTES.subtract(length);
        if region.access & IBV_ACCESS_REMOTE_WRITE != 0 {
            REMOTE_WRITABLE_BYTES.subtract(length);
        }
        Ok(())
    }

    pub fn any_in(&self, domain: Handle) -> bool {
        self.by_local_key.values().any(|region| region.domain == domain)
    }

    /// Checks an access to `span`, whose `lkey` holds the remote key if the access is remote.
    pub fn check(&self, domain: Handle, span: ibv_sge, access: Access) -> Result<()> {
        let ibv_sge { addr, length, lkey: key } = span;
        if length == 0 {
            return Ok(());
        }
        let (local_key, needed) = match access {
            Access::LocalRead => (key, 0),
            Access::LocalWrite => (key, IBV_ACCESS_LOCAL_WRITE),
            Access::RemoteWrite => (key ^ REMOTE_KEY_BIT, IBV_ACCESS_REMOTE_WRITE),
        };
        let Some(region) = self.by_local_key.get(&local_key) else {
            return violation!(Errno::INVAL, "{access:?} with the unknown key {key:#x}");
        };
        require!(region.domain == domain, "{access:?} with a key of another protection domain");
        require!(region.access & needed == needed, "{access:?} to a region that forbids it");
        require!(
            region.range.contains(&addr) && u64::from(length) <= region.range.end - addr,
            "{access:?} of {length} bytes at {addr:#x} leaves its region {:#x}..{:#x}",
            region.range.start,
            region.range.end
        );
        Ok(())
    }
}

/// Whether the range is mapped and, judging by its first and last page, writable if it has to be.
/// Faulting in every page, as a driver does, would cost a job of many processes too much memory.
fn could_be_pinned(start: *mut c_void, length: usize, is_writable: bool) -> bool {
    let page_of = |byte: *mut c_void| byte.map_addr(|at| at & !(rustix::param::page_size() - 1));
    let (first, last) = (page_of(start), page_of(start.wrapping_byte_add(length - 1)));
    // SAFETY: these calls change no contents, and the kernel checks the addresses.
    unsafe {
        // A kernel too old for this advice refuses both kinds.
        let is_read_only = |page| {
            mm::madvise(page, 1, Advice::LinuxPopulateWrite) == Err(Errno::INVAL)
                && mm::madvise(page, 1, Advice::LinuxPopulateRead).is_ok()
        };
        mm::msync(first, last.addr() - first.addr() + 1, MsyncFlags::ASYNC).is_ok()
            && !(is_writable && (is_read_only(first) || is_read_only(last)))
    }
}
