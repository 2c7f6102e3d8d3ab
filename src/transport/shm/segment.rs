//! The layout of an endpoint's memory file, and the heap's part of it.
//!
//! | Part | Holds | Mapped by |
//! |---|---|---|
//! | header | the bell, then the heap's receipts | everyone who talks to the owner |
//! | rings | one per link, towards the owner | the owner and that link's peer |
//! | extents | the heap's blocks, one size in each | the owner, and peers that are sent a block |
//!
//! The file is sparse, and each part is mapped and backed on first use.

use rustix::param::page_size;

use crate::heap::{BlockState, Store};
use crate::ring::Ring;
use crate::sync::AtomicU8;
use crate::sys::mapping::{Exclusive, Mapped, MemoryFile, Span};
use crate::transport::pins::Pins;
use crate::wake::Bell;
use crate::{Error, Result};

pub const MAX_BLOCKS: usize = 1 << 20;
/// A block keeps its size for good, so one size must not take all the numbers.
const MAX_BLOCKS_OF_A_SIZE: usize = MAX_BLOCKS / 4;
/// Leaves an [`Address`] room for extents of every size.
pub const MAX_HEAP: usize = 1 << (Address::OFFSET_BITS - 4);
const HEADER: usize = size_of::<Bell>() + MAX_BLOCKS;
const FIRST_EXTENT: usize = 256 << 10;
/// Extents double up to this, which keeps mappings few without wasting address space.
const LARGEST_SHARED_EXTENT: usize = 64 << 20;

pub type Receipts = Mapped<[AtomicU8; MAX_BLOCKS]>;

pub struct Header {
    pub bell: Mapped<Bell>,
    pub receipts: Receipts,
}

impl Header {
    /// `None` if the file is too short.
    pub fn map(file: &MemoryFile) -> Result<Option<Self>> {
        Ok(file.map(0, HEADER)?.and_then(|span| {
            Some(Self { bell: span.overlay(0)?, receipts: span.overlay(size_of::<Bell>())? })
        }))
    }
}

fn whole_pages(len: usize) -> usize {
    len.next_multiple_of(page_size())
}

fn ring_offset(link: usize) -> u64 {
    (whole_pages(HEADER) + link * whole_pages(size_of::<Ring>())) as u64
}

/// A new file with room for the rings of `links` peers.
pub fn create(links: usize) -> Result<MemoryFile> {
    let file = MemoryFile::create()?;
    file.grow(ring_offset(links))?;
    file.reserve(0, size_of::<Bell>())?;
    Ok(file)
}

/// `None` if the file is too short.
pub fn map_ring(file: &MemoryFile, link: usize) -> Result<Option<Mapped<Ring>>> {
    let Some(span) = file.map(ring_offset(link), size_of::<Ring>())? else { return Ok(None) };
    file.reserve(ring_offset(link), Ring::ANNEX)?;
    Ok(span.overlay(0))
}

pub fn reserve_annex(file: &MemoryFile, link: usize) -> Result<()> {
    file.reserve(ring_offset(link), size_of::<Ring>())
}

/// Frees a ring, and leaves it empty for the link's next peer.
pub fn clear_ring(file: &MemoryFile, link: usize) -> bool {
    file.release(ring_offset(link), whole_pages(size_of::<Ring>()))
}

/// A byte of the heap: its offset in the file, and the size of its extent.
///
/// Extents are powers of two and aligned to their size, so this is all a peer needs to map one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Address(pub u64);

impl Address {
    const OFFSET_BITS: u32 = 48;

    fn new(offset: u64, extent_len: usize) -> Self {
        Self(offset | u64::from(extent_len.ilog2()) << Self::OFFSET_BITS)
    }

    pub fn offset(self) -> u64 {
        self.0 % (1 << Self::OFFSET_BITS)
    }

    pub fn extent_len(self) -> usize {
        1 << ((self.0 >> Self::OFFSET_BITS) % u64::from(Self::OFFSET_BITS))
    }

    /// The start of the extent, and how far into it this byte is.
    pub fn split(self) -> (Self, usize) {
        let within = self.0 & (self.extent_len() as u64 - 1);
        (Self(self.0 - within), within as usize)
    }
}

pub struct Memory {
    pub bytes: Exclusive,
    pub address: Address,
}

impl Memory {
    fn start(&self) -> usize {
        self.bytes.bytes().as_ptr().expose_provenance()
    }
}

impl BlockState<Memory> {
    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        self.memory.bytes.bytes()
    }

    #[inline(always)]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.memory.bytes.bytes_mut()
    }
}

/// Our own file, as the heap's store.
pub struct Segment {
    pub file: MemoryFile,
    pub receipts: Receipts,
    end: u64,
    extents: Vec<(Span, Address)>,
    /// For each block size, what is left of its newest extent.
    uncarved: [Option<Memory>; usize::BITS as usize],
    /// How many blocks there are of each size.
    carved: [usize; usize::BITS as usize],
    backed: usize,
    pub pins: Pins,
}

impl Segment {
    pub fn new(file: MemoryFile, links: usize) -> Result<(Self, Mapped<Bell>)> {
        let Header { bell, receipts } = Header::map(&file)?.expect("the file has its header");
        let (end, uncarved) = (ring_offset(links), std::array::from_fn(|_| None));
        let (extents, carved, pins) = (Vec::new(), [0; _], Pins::default());
        Ok((Self { file, receipts, end, extents, uncarved, carved, backed: 0, pins }, bell))
    }

    /// Where the `len` bytes at `pointer` lie in the heap, if they do.
    pub fn find(&self, pointer: usize, len: usize) -> Option<Address> {
        self.extents.iter().find_map(|(span, start)| {
            span.offset_of(pointer, len).map(|offset| Address(start.0 + offset as u64))
        })
    }

    pub fn backed(&self) -> usize {
        self.backed
    }

    fn add_extent(&mut self, len: usize) -> Result<Memory> {
        let offset = self.end.next_multiple_of(len as u64);
        self.file.grow(offset + len as u64)?;
        self.end = offset + len as u64;
        let (bytes, span) = Exclusive::map(&self.file, offset, len)?;
        let address = Address::new(offset, len);
        self.extents.push((span, address));
        Ok(Memory { bytes, address })
    }
}

impl Store for Segment {
    type Memory = Memory;
    type Error = Error;

    fn carve(&mut self, id: u32, size: usize) -> Result<Memory> {
        let (id, class) = (id as usize, size.ilog2() as usize);
        if id == MAX_BLOCKS || self.carved[class] == MAX_BLOCKS_OF_A_SIZE {
            let value = if id == MAX_BLOCKS { id } else { self.carved[class] } as u64;
            let (action, limit) = ("allocate shared memory", "loans and buffers in use at once");
            return Err(Error::Limit { action, limit, value, needed: value + 1 });
        }
        if id.is_multiple_of(page_size()) {
            self.file.reserve((size_of::<Bell>() + id) as u64, page_size())?;
        }
        loop {
            let mut len = FIRST_EXTENT;
            if let Some(rest) = &mut self.uncarved[class] {
                let address = rest.address;
                if let Some(bytes) = rest.bytes.split_off(size) {
                    rest.address.0 += size as u64;
                    self.carved[class] += 1;
                    return Ok(Memory { bytes, address });
                }
                len = (address.extent_len() * 2).min(LARGEST_SHARED_EXTENT);
            }
            self.uncarved[class] = Some(self.add_extent(len.max(size))?);
        }
    }

    fn back(&mut self, memory: &Memory, backed: usize, len: usize) -> Result<usize> {
        let len = whole_pages(len).min(memory.bytes.bytes().len());
        self.file.reserve(memory.address.offset() + backed as u64, len - backed)?;
        self.backed += len - backed;
        self.pins.set(memory.start(), len);
        Ok(len)
    }

    fn release(&mut self, memory: &Memory, backed: usize) -> bool {
        self.pins.set(memory.start(), 0);
        // Smaller blocks share their page.
        let released = backed >= page_size() && self.file.release(memory.address.offset(), backed);
        if released {
            self.backed -= backed;
        }
        released
    }

    #[inline]
    fn receipts(&self) -> &[AtomicU8] {
        &*self.receipts
    }
}
