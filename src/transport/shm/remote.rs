//! A peer's segment, seen from here.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::hash_map::Entry;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::Outbound;
use super::segment::{self, Address, Header, MAX_BLOCKS};
use crate::heap::Receipt;
use crate::ring::Producer;
use crate::sys::mapping::{MemoryFile, Span};
use crate::sys::poller::wake;
use crate::sys::process::ThisProcess;
use crate::transport::Fault;
use crate::wake::status;

/// Shared by the link and the messages held in place. The last to go tells the peer.
pub struct Remote {
    file: MemoryFile,
    waker: OwnedFd,
    /// The peer's number for its link to us.
    pub link: usize,
    header: OnceCell<Header>,
    extents: RefCell<FxHashMap<Address, Span>>,
    announced: Cell<u8>,
    /// False once nobody would read an announcement.
    pub is_listening: Cell<bool>,
    process: ThisProcess,
}

impl Remote {
    pub fn new(file: MemoryFile, waker: OwnedFd, link: usize, process: ThisProcess) -> Self {
        let (header, extents, announced) = Default::default();
        Self { file, waker, link, header, extents, announced, is_listening: true.into(), process }
    }

    #[inline]
    pub fn header(&self) -> Result<&Header, Fault> {
        match self.header.get() {
            Some(header) => Ok(header),
            None => self.map_header(),
        }
    }

    #[cold]
    fn map_header(&self) -> Result<&Header, Fault> {
        let header = Header::map(&self.file)?.ok_or(Fault::broken("a segment with no header"))?;
        Ok(self.header.get_or_init(|| header))
    }

    pub(super) fn open_ring(&self) -> Result<Outbound, Fault> {
        let bell = self.header()?.bell.clone();
        let ring = segment::map_ring(&self.file, self.link)?;
        let ring = ring.ok_or(Fault::broken("a segment with no ring"))?;
        self.announce(status::OPENED);
        Ok(Outbound { ring: Producer::new(ring), bell, link: self.link })
    }

    /// Call after publishing a frame or returning credit. Opening either ring maps the header.
    #[inline]
    pub fn notify(&self) {
        if self.header.get().is_some_and(|header| header.bell.notify(self.link)) {
            self.wake();
        }
    }

    pub fn wake(&self) {
        wake(&self.waker);
    }

    /// Adds to the [`status`] that the peer sees.
    pub fn announce(&self, flags: u8) {
        self.announced.set(self.announced.get() | flags);
        // If the header cannot be mapped, the peer learns of our end when the process exits.
        if self.is_listening.get()
            && let Ok(header) = self.header()
            && header.bell.announce(self.link, self.announced.get())
        {
            self.wake();
        }
    }

    pub fn close(self: Rc<Self>, flags: u8) {
        match Rc::try_unwrap(self) {
            Ok(last) => last.announced.set(last.announced.get() | flags),
            Err(shared) => shared.announce(flags),
        }
    }

    /// The `len` bytes at `address` in the peer's heap.
    #[inline]
    pub fn span(&self, address: Address, len: usize) -> Result<Span, Fault> {
        let outside = || Fault::broken("an address outside its heap");
        let (start, within) = address.split();
        let mut extents = self.extents.borrow_mut();
        let extent = match extents.entry(start) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                new.insert(self.file.map(start.offset(), start.extent_len())?.ok_or_else(outside)?)
            }
        };
        extent.part(within, len).ok_or_else(outside)
    }

    /// The bytes of a block that the peer is lending us.
    #[inline]
    pub fn view(
        self: &Rc<Self>,
        address: Address,
        len: usize,
        receipt: Receipt,
    ) -> Result<View, Fault> {
        if receipt.id as usize >= MAX_BLOCKS || !address.0.is_multiple_of(64) {
            return Err(Fault::broken("a block that cannot exist"));
        }
        Ok(View { span: self.span(address, len)?, receipt, remote: self.clone() })
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        if !self.process.has_forked() {
            self.announce(status::CLOSED | status::GONE);
        }
    }
}

/// A block of the peer's heap, given back on drop.
pub struct View {
    pub(super) span: Span,
    receipt: Receipt,
    remote: Rc<Remote>,
}

impl View {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.span.published()
    }
}

impl Drop for View {
    #[inline]
    fn drop(&mut self) {
        if self.remote.process.has_forked() {
            std::mem::forget(self.remote.clone());
        } else if let Some(header) = self.remote.header.get() {
            self.receipt.sign(&*header.receipts);
        }
    }
}
