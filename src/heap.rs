//! The blocks that an endpoint fills and lends to its peers.
//!
//! Only the owner allocates, so its lists are private. What it shares is one receipt per block: a
//! byte that the borrower sets to the block's generation when it is done. Giving back is therefore
//! one store that cannot fail or wait, in any order, and a block that is held delays no other.
//! The pair *receipt* orders the borrower's reads before the block's next writes.
//!
//! A borrower may instead fill the block with a message of its own, and send it back. The ring then
//! orders its accesses, and no receipt is signed.
//!
//! Sizes are powers of two, but a block is backed by memory only as far as it has been used.

use crate::sync::{AtomicU8, Ordering, capacity};

const SMALLEST: usize = 64;
/// Reading receipts misses the cache, so about this much is lent between two readings.
const BYTES_PER_SCAN: usize = capacity(128 << 10, 0);
const MOST_BLOCKS_PER_SCAN: usize = 64;
/// The size of a stream's blocks: small enough for the two copies to overlap well, and large enough
/// to hide a frame's own cost.
pub const CHUNK: usize = 32 << 10;
/// Chunks have a class of their own, so that messages which a program keeps never count among them.
const CHUNKS: usize = 0;

/// Where a heap's memory comes from.
pub trait Store {
    type Memory;
    type Error;

    /// Address space for block number `id`. Numbers count up from zero.
    fn carve(&mut self, id: u32, size: usize) -> Result<Self::Memory, Self::Error>;
    /// Backs the first `len` bytes, of which `backed` already are. Returns how many now are.
    fn back(
        &mut self,
        memory: &Self::Memory,
        backed: usize,
        len: usize,
    ) -> Result<usize, Self::Error>;
    /// Returns a block's `backed` bytes to the system, if it can.
    fn release(&mut self, memory: &Self::Memory, backed: usize) -> bool;
    fn receipts(&self) -> &[AtomicU8];
}

/// What a borrower needs in order to give a block back.
#[derive(Clone, Copy)]
pub struct Receipt {
    pub id: u32,
    pub generation: u8,
}

impl Receipt {
    /// Gives the block back to the heap that owns `receipts`.
    #[inline]
    pub fn sign(self, receipts: &[AtomicU8]) {
        receipts[self.id as usize].store(self.generation, Ordering::Release); // receipt
    }
}

/// Boxed, because moving a wider value can stall until the message's own stores have left the core.
pub type Block<M> = Box<BlockState<M>>;

pub struct BlockState<M> {
    pub memory: M,
    backed: usize,
    class: u8,
    last_receipt: Receipt,
    has_come_back_filled: bool,
}

impl<M> BlockState<M> {
    /// Whether a borrower that is told only `len` can tell which lengths fit, by [`can_return`].
    pub fn is_sized_for(&self, len: usize) -> bool {
        usize::from(self.class) == class_of(len)
    }

    /// Whether its last loan ended with a message in it, so that its lines are in the owner's cache.
    pub fn was_read_here(&self) -> bool {
        self.has_come_back_filled
    }

    /// The receipt that will end the block's next loan.
    pub fn receipt(&self) -> Receipt {
        Receipt { generation: self.last_receipt.generation.wrapping_add(1), ..self.last_receipt }
    }
}

struct Class<M> {
    free: Vec<Block<M>>,
    /// With the link that each went to.
    lent: Vec<(usize, Block<M>)>,
    /// The number of lent blocks at which receipts are worth reading again.
    scan_at: usize,
    /// How many of `free`, from the bottom, have lain unused since the last trim.
    unused: usize,
}

pub struct Heap<S: Store> {
    pub store: S,
    classes: [Class<S::Memory>; usize::BITS as usize],
    blocks: u32,
}

fn class_of(len: usize) -> usize {
    (len.max(SMALLEST) - 1).ilog2().min(usize::BITS - 2) as usize + 1
}

fn size_of_class(index: usize) -> usize {
    if index == CHUNKS { CHUNK } else { 1 << index }
}

/// Whether a block that came with `brought` bytes can go back with `len`.
#[inline]
pub fn can_return(brought: usize, len: usize) -> bool {
    len <= brought && class_of(len) == class_of(brought)
}

impl<S: Store> Heap<S> {
    pub fn new(store: S) -> Self {
        let class = |_| Class { free: Vec::new(), lent: Vec::new(), scan_at: 0, unused: 0 };
        Self { store, classes: std::array::from_fn(class), blocks: 0 }
    }

    /// A block of at least `len` bytes, which hold whatever they held last.
    #[inline]
    pub fn allocate(&mut self, len: usize) -> Result<Block<S::Memory>, S::Error> {
        self.allocate_in(class_of(len), len)
    }

    /// A block of [`CHUNK`] bytes.
    #[inline]
    pub fn allocate_chunk(&mut self) -> Result<Block<S::Memory>, S::Error> {
        self.allocate_in(CHUNKS, CHUNK)
    }

    #[inline]
    fn allocate_in(&mut self, index: usize, len: usize) -> Result<Block<S::Memory>, S::Error> {
        let class = &mut self.classes[index];
        match class.free.pop_if(|block| block.backed >= len) {
            Some(block) => {
                class.unused = class.unused.min(class.free.len());
                Ok(block)
            }
            None => self.allocate_slowly(index, len),
        }
    }

    fn allocate_slowly(&mut self, index: usize, len: usize) -> Result<Block<S::Memory>, S::Error> {
        if self.classes[index].lent.len() >= self.classes[index].scan_at {
            self.collect(index, None);
        }
        let class = &mut self.classes[index];
        let mut block = match class.free.pop() {
            Some(block) => block,
            None => {
                // After a failure, the next try looks for blocks that have come back.
                let carved = self.store.carve(self.blocks, size_of_class(index));
                let memory = carved.inspect_err(|_| class.scan_at = 0)?;
                let last_receipt = Receipt { id: self.blocks, generation: 0 };
                self.blocks += 1;
                Box::new(BlockState {
                    memory,
                    backed: 0,
                    class: index as u8,
                    last_receipt,
                    has_come_back_filled: false,
                })
            }
        };
        class.unused = class.unused.min(class.free.len());
        if block.backed < len {
            match self.store.back(&block.memory, block.backed, len) {
                Ok(backed) => block.backed = backed,
                Err(error) => {
                    class.free.push(block);
                    return Err(error);
                }
            }
        }
        Ok(block)
    }

    /// Takes back a block that was not lent.
    #[inline]
    pub fn free(&mut self, block: Block<S::Memory>) {
        self.classes[usize::from(block.class)].free.push(block);
    }

    /// As [`Self::free`], for a block that is not likely to be needed again.
    pub fn discard(&mut self, mut block: Block<S::Memory>) {
        Self::release(&mut self.store, &mut block);
        self.free(block);
    }

    /// Keeps a block whose [`BlockState::receipt`] went to `link`, until that is signed.
    #[inline]
    pub fn lend(&mut self, link: usize, mut block: Block<S::Memory>) {
        block.has_come_back_filled = false;
        self.classes[usize::from(block.class)].lent.push((link, block));
    }

    /// Takes back a block in which `link` has sent `len` bytes, if that is one that it was lent.
    #[inline]
    pub fn reclaim(&mut self, link: usize, id: u32, len: usize) -> Option<Block<S::Memory>> {
        self.reclaim_in(class_of(len), link, id, len)
    }

    /// As [`Self::reclaim`], for a chunk.
    #[inline]
    pub fn reclaim_chunk(&mut self, link: usize, id: u32, len: usize) -> Option<Block<S::Memory>> {
        self.reclaim_in(CHUNKS, link, id, len)
    }

    #[inline]
    fn reclaim_in(
        &mut self,
        index: usize,
        link: usize,
        id: u32,
        len: usize,
    ) -> Option<Block<S::Memory>> {
        let lent = &mut self.classes[index].lent;
        let is_named = |(to, block): &(usize, Block<S::Memory>)| {
            *to == link && block.last_receipt.id == id && len <= block.backed
        };
        let (_, mut block) = lent.swap_remove(lent.iter().rposition(is_named)?);
        block.has_come_back_filled = true;
        Some(block)
    }

    /// How many chunks are with peers, or have come back unnoticed.
    pub fn lent_chunks(&self) -> usize {
        self.classes[CHUNKS].lent.len()
    }

    /// Whether more than `count` chunks are with peers.
    pub fn has_lent_chunks_over(&mut self, count: usize) -> bool {
        if (count + 1..=count * 4).contains(&self.lent_chunks()) {
            self.collect(CHUNKS, None);
        }
        self.lent_chunks() > count
    }

    /// Takes back all that was lent to a peer that can no longer touch it.
    pub fn recall(&mut self, link: usize) {
        (0..self.classes.len()).for_each(|index| self.collect(index, Some(link)));
    }

    fn collect(&mut self, index: usize, gone: Option<usize>) {
        let (class, receipts) = (&mut self.classes[index], self.store.receipts());
        let is_back = |(link, block): &mut (usize, Block<S::Memory>)| {
            let Receipt { id, generation } = block.receipt();
            let signed = receipts[id as usize].load(Ordering::Acquire) == generation; // receipt
            if signed {
                block.last_receipt.generation = generation;
            }
            signed || gone == Some(*link)
        };
        class.free.extend(class.lent.extract_if(.., is_back).map(|(_, block)| block));
        // Waiting for a share of the held blocks to be added keeps the scans linear overall.
        let batch = (BYTES_PER_SCAN / size_of_class(index)).clamp(1, MOST_BLOCKS_PER_SCAN);
        class.scan_at = class.lent.len() + batch.max(class.lent.len() / 4);
    }

    /// Returns to the system the memory of blocks that have lain unused since the last call.
    /// True if a later call may find more.
    pub fn trim(&mut self) -> bool {
        let mut more = false;
        for index in 0..self.classes.len() {
            self.collect(index, None);
            let class = &mut self.classes[index];
            for block in &mut class.free[..class.unused] {
                Self::release(&mut self.store, block);
            }
            more |= class.unused < class.free.len() || !class.lent.is_empty();
            class.unused = class.free.len();
        }
        more
    }

    /// Returns to the system the memory of every block that is not in use.
    pub fn trim_all(&mut self) {
        self.trim();
        self.trim();
    }

    fn release(store: &mut S, block: &mut Block<S::Memory>) {
        if block.backed > 0 && store.release(&block.memory, block.backed) {
            block.backed = 0;
        }
    }
}
