//! Sealed memory files, and checked views of their mappings.
//!
//! Nothing here can raise SIGBUS: a file cannot shrink, a mapping is checked against its length,
//! and callers reserve pages, which can fail cleanly, before they touch them.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::rc::Rc;

use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};
use rustix::process::{Resource, getrlimit};

use super::During;
use super::process::ThisProcess;
use crate::sync::{AtomicU8, Ordering};
use crate::{Error, Result};

/// A sparse file in memory that has no name and can only grow.
pub struct MemoryFile(OwnedFd);

impl MemoryFile {
    pub fn create() -> Result<Self> {
        let action = "create shared memory";
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = fs::memfd_create("nearwire", flags).during(action)?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL).during(action)?;
        Ok(Self(file))
    }

    /// A peer's file, unless that could shrink under our mappings.
    pub fn adopt(file: OwnedFd) -> Option<Self> {
        fs::fcntl_get_seals(&file).ok()?.contains(SealFlags::SHRINK).then_some(Self(file))
    }

    pub fn grow(&self, len: u64) -> Result<()> {
        let action = "grow shared memory";
        // Past this limit the kernel would not only refuse, but kill us with SIGXFSZ.
        if let Some(value) = getrlimit(Resource::Fsize).current.filter(|&value| value < len) {
            let limit = "file size in bytes (ulimit -f)";
            return Err(Error::Limit { action, limit, value, needed: len });
        }
        fs::ftruncate(&self.0, len).during(action)
    }

    pub fn reserve(&self, offset: u64, len: usize) -> Result<()> {
        let reserve = || fs::fallocate(&self.0, FallocateFlags::KEEP_SIZE, offset, len as u64);
        rustix::io::retry_on_intr(reserve).during("reserve shared memory")
    }

    /// Frees a range, which then reads as zeroes.
    pub fn release(&self, offset: u64, len: usize) -> bool {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        fs::fallocate(&self.0, flags, offset, len as u64).is_ok()
    }

    /// `None` if the range is not inside the file.
    pub fn map(&self, offset: u64, len: usize) -> Result<Option<Span>> {
        let action = "map shared memory";
        let size = fs::fstat(&self.0).during(action)?.st_size as u64;
        if offset.checked_add(len as u64).is_none_or(|end| end > size) {
            return Ok(None);
        }
        let process = ThisProcess::get()?;
        let map = MmapOptions::new().offset(offset).len(len).map_raw(&self.0);
        let map = map.map_err(|error| {
            address_space_error(len).unwrap_or(Error::System { action, error: error.into() })
        })?;
        // A child that kept the mapping would keep the memory, and could write to it.
        map.advise(Advice::DontFork).during(action)?;
        let start = NonNull::new(map.as_mut_ptr()).expect("mmap does not return null");
        let mapping = Rc::new(Mapping { map: ManuallyDrop::new(map), process });
        Ok(Some(Span { start, len, mapping }))
    }
}

impl AsFd for MemoryFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn address_space_error(len: usize) -> Option<Error> {
    let value = getrlimit(Resource::As).current?;
    let statm = std::fs::read_to_string("/proc/self/statm").ok()?;
    let pages: usize = statm.split(' ').next()?.parse().ok()?;
    let needed = (pages * rustix::param::page_size()).saturating_add(len) as u64;
    let limit = "address space in bytes (ulimit -v)";
    (needed > value).then_some(Error::Limit { action: "map shared memory", limit, value, needed })
}

struct Mapping {
    map: ManuallyDrop<MmapRaw>,
    process: ThisProcess,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // In a child the range is not ours, and may have been mapped anew for something else.
        if !self.process.has_forked() {
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.map) }
        }
    }
}

/// A type that can be laid over memory which another process writes.
///
/// # Safety
/// Every bit pattern must be valid, and all of the type must be atomics, cells or padding.
pub unsafe trait Overlay {}

// SAFETY: atomic integers.
unsafe impl<const N: usize> Overlay for [AtomicU8; N] {}

/// A range of a mapping that other processes use too.
#[derive(Clone)]
pub struct Span {
    start: NonNull<u8>,
    len: usize,
    mapping: Rc<Mapping>,
}

impl Span {
    #[inline]
    fn holds(&self, offset: usize, len: usize) -> bool {
        offset <= self.len && len <= self.len - offset
    }

    #[inline]
    pub fn part(&self, offset: usize, len: usize) -> Option<Self> {
        self.holds(offset, len).then(|| Self {
            // SAFETY: the offset is within the span.
            start: unsafe { self.start.add(offset) },
            len,
            mapping: self.mapping.clone(),
        })
    }

    #[inline]
    pub fn as_ptr(&self) -> *const u8 {
        self.start.as_ptr()
    }

    /// Where `len` bytes at `address` lie within this span, if they do.
    pub fn offset_of(&self, address: usize, len: usize) -> Option<usize> {
        let offset = address.checked_sub(self.start.addr().get())?;
        self.holds(offset, len).then_some(offset)
    }

    /// Bytes that their owner has published, and is trusted not to change until we give them back.
    #[inline]
    pub fn published(&self) -> &[u8] {
        // SAFETY: the range is mapped while `self` lives, and the protocol keeps writers out.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }

    /// As [`Self::published`], for a part. The rest may be changing, and is never referred to.
    #[inline]
    pub fn published_part(&self, offset: usize, len: usize) -> Option<&[u8]> {
        // SAFETY: as in `published`, for a range within the span.
        self.holds(offset, len)
            .then(|| unsafe { std::slice::from_raw_parts(self.start.as_ptr().add(offset), len) })
    }

    /// Fills a part that its owner has offered for that.
    #[inline]
    pub fn write_part(&self, offset: usize, bytes: &[u8]) -> Option<()> {
        self.holds(offset, bytes.len()).then(|| {
            // SAFETY: the range is mapped while `self` lives, and its owner keeps others out.
            let target = unsafe {
                std::slice::from_raw_parts_mut(self.start.as_ptr().add(offset), bytes.len())
            };
            super::copy_to_cached(target, bytes);
        })
    }

    /// The `T` at `offset`, if that is in range and aligned.
    pub fn overlay<T: Overlay>(&self, offset: usize) -> Option<Mapped<T>> {
        let Self { start, mapping, .. } = self.part(offset, size_of::<T>())?;
        let value = start.cast::<T>();
        value.is_aligned().then_some(Mapped { value, mapping })
    }
}

/// A value in shared memory.
pub struct Mapped<T> {
    value: NonNull<T>,
    mapping: Rc<Mapping>,
}

impl<T> Clone for Mapped<T> {
    fn clone(&self) -> Self {
        Self { value: self.value, mapping: self.mapping.clone() }
    }
}

impl<T> Deref for Mapped<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: `Span::overlay` checked range and alignment, and `T: Overlay` allows any writer.
        unsafe { self.value.as_ref() }
    }
}

/// A byte in shared memory that can be let go of through a shared reference. It then reads as unset.
pub struct Flag {
    byte: Cell<NonNull<AtomicU8>>,
    mapping: Cell<Option<Rc<Mapping>>>,
}

static UNSET: AtomicU8 = AtomicU8::new(0);

impl Default for Flag {
    fn default() -> Self {
        Self { byte: Cell::new((&UNSET).into()), mapping: Cell::new(None) }
    }
}

impl Flag {
    pub fn attach<T>(&self, value: &Mapped<T>, find: impl FnOnce(&T) -> &AtomicU8) {
        self.byte.set(find(value).into());
        self.mapping.set(Some(value.mapping.clone()));
    }

    pub fn detach(&self) {
        self.byte.set((&UNSET).into());
        self.mapping.take();
    }

    #[inline(always)]
    pub fn is_set(&self) -> bool {
        // SAFETY: the byte is a static, or lives as long as `mapping`.
        unsafe { self.byte.get().as_ref() }.load(Ordering::Relaxed) != 0
    }
}

/// A part of our own file that nothing else in this process refers to.
pub struct Exclusive(Span);

impl Exclusive {
    /// Maps a range for the first time. The span tells whether an address lies within it.
    pub fn map(file: &MemoryFile, offset: u64, len: usize) -> Result<(Self, Span)> {
        let span = file.map(offset, len)?.expect("the file was grown first");
        Ok((Self(span.clone()), span))
    }

    /// Splits off the first `len` bytes.
    pub fn split_off(&mut self, len: usize) -> Option<Self> {
        let first = self.0.part(0, len)?;
        self.0 = self.0.part(len, self.0.len - len)?;
        Some(Self(first))
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.0.published()
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: no other `Exclusive` overlaps, and peers touch the range only while it is lent.
        unsafe { std::slice::from_raw_parts_mut(self.0.start.as_ptr(), self.0.len) }
    }

    pub fn span(&self) -> &Span {
        &self.0
    }
}
