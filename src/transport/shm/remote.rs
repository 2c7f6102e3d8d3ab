//! A peer's segment, seen from here.

use std::cell::{Cell, OnceCell, RefCell};
use std::os::fd::OwnedFd;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::segment::{self, Address, Header, MAX_BLOCKS, Receipts};
use super::wire::Freight;
use super::{Block, Lane};
use crate::heap::Receipt;
use crate::ring::prefetch;
use crate::sys::mapping::{MemoryFile, Span};
use crate::sys::poller::wake;
use crate::sys::process::ThisProcess;
use crate::transport::Fault;
use crate::wake::status;

const OUTSIDE: &str = "an address outside its heap";

/// Shared by the link and the messages held in place. The last to go tells the peer.
pub struct Remote {
    file: MemoryFile,
    waker: OwnedFd,
    /// The peer's number for its link to us.
    link: usize,
    header: OnceCell<Header>,
    extents: RefCell<FxHashMap<Address, Span>>,
    announced: Cell<u8>,
    /// False once nobody would read an announcement.
    pub is_listening: Cell<bool>,
    process: ThisProcess,
    /// For the blocks of ours in which it has sent messages.
    own_receipts: Receipts,
}

impl Remote {
    pub fn new(
        file: MemoryFile,
        waker: OwnedFd,
        link: usize,
        process: ThisProcess,
        own_receipts: Receipts,
    ) -> Self {
        let (header, extents, announced) = Default::default();
        Self {
            file,
            waker,
            link,
            header,
            extents,
            announced,
            is_listening: true.into(),
            process,
            own_receipts,
        }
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

    #[cold]
    pub(super) fn open_ring(&self, lane: &Lane) -> Result<(), Fault> {
        let bell = &self.header()?.bell;
        let ring = segment::map_ring(&self.file, self.link)?;
        lane.outbound.attach(ring.ok_or(Fault::broken("a segment with no ring"))?);
        lane.is_watched.attach(bell, |bell| bell.watch_flag(self.link));
        self.announce(status::OPENED);
        Ok(())
    }

    /// False if there is no memory for it.
    #[cold]
    pub(super) fn open_annex(&self, lane: &Lane) -> bool {
        segment::reserve_annex(&self.file, self.link).map(|()| lane.outbound.open_annex()).is_ok()
    }

    /// Call after publishing a frame or returning credit. Opening either ring maps the header.
    #[inline]
    pub fn notify(&self) {
        if self.header.get().is_some_and(|header| header.bell.notify(self.link)) {
            self.wake();
        }
    }

    fn wake(&self) {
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

    /// Shows `look` the extent that holds `address`, and how far into it that is.
    #[inline(always)]
    fn in_extent<T>(
        &self,
        address: Address,
        look: impl FnOnce(&Span, usize) -> Option<T>,
    ) -> Result<T, Fault> {
        let (start, within) = address.split();
        loop {
            if let Some(extent) = self.extents.borrow().get(&start) {
                return look(extent, within).ok_or(Fault::broken(OUTSIDE));
            }
            self.map_extent(start)?;
        }
    }

    #[cold]
    fn map_extent(&self, start: Address) -> Result<(), Fault> {
        let extent = self.file.map(start.offset(), start.extent_len())?;
        self.extents.borrow_mut().insert(start, extent.ok_or(Fault::broken(OUTSIDE))?);
        Ok(())
    }

    /// The `len` bytes at `address` in the peer's heap.
    #[inline]
    pub fn span(&self, address: Address, len: usize) -> Result<Span, Fault> {
        self.in_extent(address, |extent, within| extent.part(within, len))
    }

    /// The bytes of a block that the peer is lending us.
    #[inline(always)]
    pub(super) fn view(self: &Rc<Self>, block: Freight) -> Result<View, Fault> {
        let receipt = checked_receipt(block)?;
        Ok(View {
            span: self.span(block.address, block.len)?,
            receipt,
            is_ours: false,
            remote: self.clone(),
        })
    }

    /// The first `len` bytes of a block of ours, which the caller must count as lent.
    #[inline(always)]
    pub(super) fn view_own(self: &Rc<Self>, block: &Block, len: usize) -> View {
        let span = block.memory.bytes.span().part(0, len).expect("the length is within its class");
        View { span, receipt: block.receipt(), is_ours: true, remote: self.clone() }
    }

    /// Writes to the start of a block that [`Self::read`] has shown to be as long.
    #[inline(always)]
    pub(super) fn overwrite(&self, address: Address, bytes: &[u8]) {
        let written = self.in_extent(address, |extent, within| extent.write_part(within, bytes));
        assert!(written.is_ok(), "the block has been read");
    }

    /// Shows `read` the bytes of a block that the peer is lending us.
    #[inline(always)]
    pub(super) fn read(&self, block: Freight, read: impl FnOnce(&[u8])) -> Result<(), Fault> {
        checked_receipt(block)?;
        self.in_extent(block.address, |extent, within| {
            extent.published_part(within, block.len).map(read)
        })
    }

    /// Does nothing unless the address is in an extent that is mapped already.
    #[inline(always)]
    pub(super) fn prefetch(&self, address: Address, len: usize) {
        let (start, within) = address.split();
        if let Some(extent) = self.extents.borrow().get(&start) {
            let block = extent.as_ptr().wrapping_add(within);
            (0..len).step_by(64).for_each(|offset| prefetch(block.wrapping_add(offset)));
        }
    }

    /// Gives back a block that has been read.
    #[inline(always)]
    pub(super) fn sign(&self, receipt: Receipt) {
        self.header.get().inspect(|header| receipt.sign(&*header.receipts));
    }
}

#[inline(always)]
fn checked_receipt(block: Freight) -> Result<Receipt, Fault> {
    let can_exist = (block.receipt.id as usize) < MAX_BLOCKS
        && block.address.0 != 0
        && block.address.0.is_multiple_of(64);
    if can_exist { Ok(block.receipt) } else { Err(Fault::broken("a block that cannot exist")) }
}

impl Drop for Remote {
    fn drop(&mut self) {
        if !self.process.has_forked() {
            self.announce(status::CLOSED | status::GONE);
        }
    }
}

/// A block in which the peer has sent a message, given back on drop.
pub struct View {
    pub(super) span: Span,
    receipt: Receipt,
    is_ours: bool,
    remote: Rc<Remote>,
}

impl View {
    /// How many of the peer's blocks we hold, this among them.
    #[inline]
    pub fn held(&self) -> usize {
        Rc::strong_count(&self.remote)
    }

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
        } else if self.is_ours {
            self.receipt.sign(&*self.remote.own_receipts);
        } else {
            self.remote.sign(self.receipt);
        }
    }
}
