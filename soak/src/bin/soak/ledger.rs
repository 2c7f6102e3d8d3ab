//! What the processes know of each other without nearwire, and what outlives them.

use std::path::Path;
use std::sync::atomic::AtomicU64;

/// Far more than there are clients that the hub has yet to see off.
const CLIENTS: usize = 1 << 12;

#[repr(C, align(128))]
pub struct Account {
    /// The sends that the client has seen complete.
    pub sent: AtomicU64,
}

#[repr(C)]
pub struct Ledger {
    /// Messages that the hub has checked, and those of its own that a client has answered.
    pub checked: AtomicU64,
    /// Clients that the hub has seen die after their first message.
    pub deaths: AtomicU64,
    /// Sends of the hub's that were withdrawn, and made again.
    pub withdrawals: AtomicU64,
    /// Clients that the hub has not seen off.
    pub connected: AtomicU64,
    accounts: [Account; CLIENTS],
}

impl Ledger {
    pub fn open(path: &Path) -> std::io::Result<&'static Self> {
        let file = std::fs::File::options().read(true).write(true).open(path)?;
        file.set_len(size_of::<Self>() as u64)?;
        let memory = Box::leak(Box::new(memmap2::MmapRaw::map_raw(&file)?));
        // SAFETY: it is long enough, aligned to a page and never unmapped, and all its fields are atomic.
        Ok(unsafe { &*memory.as_ptr().cast() })
    }

    pub fn account(&self, client: u64) -> &Account {
        &self.accounts[client as usize % CLIENTS]
    }
}

/// Gives freed memory back, so that what the supervisor sees of a process is what it holds.
pub fn trim_allocator() {
    // SAFETY: it has no precondition.
    unsafe { libc::malloc_trim(0) };
}
