//! Answering a message in the block that brought it.
//!
//! The lines of a block that has just been read are in this core's cache, while those of our own
//! blocks were last in the peer's. So a receiver keeps the last block as its *spare*, and its next
//! message of that size goes back in it. The owner takes the block back, and uses it next.

use super::outbound::cost;
use super::wire::{Freight, RETURNED};
use super::{Block, Shm, View};
use crate::heap;
use crate::transport::{Fault, Frame, Label};

/// In a stream, a block up to this length is fetched while the one before it is read. In a longer
/// one, the processor soon fetches ahead by itself.
const LARGEST_PREFETCHED: usize = 1 << 10;
/// Stands for ourselves as a borrower. No link has this number, so the block is never recalled.
const NO_LINK: usize = usize::MAX;

impl Shm {
    /// Shows `read` the bytes of a message in a block, and is done with that.
    #[inline(always)]
    pub(super) fn read_block(
        &mut self,
        peer: usize,
        freight: Freight,
        read: impl FnOnce(&[u8]),
    ) -> Option<()> {
        if freight.address == RETURNED {
            let block = self.reclaim(peer, freight).ok()?;
            read(&block.bytes()[..freight.len]);
            self.heap.free(block);
            return Some(());
        }
        let link = self.links[peer].as_mut()?;
        if freight.len <= LARGEST_PREFETCHED
            && let Some(words) = link.lane.inbound.following()
        {
            link.remote.prefetch(Freight::of(words).address, freight.len);
        }
        link.remote.read(freight, read).ok()?;
        let done = if freight.is_returnable { link.spare.replace(freight) } else { Some(freight) };
        done.inspect(|block| link.remote.sign(block.receipt));
        self.has_spares |= freight.is_returnable;
        Some(())
    }

    /// The bytes of a block, where they lie.
    #[inline(always)]
    pub(super) fn view_block(&mut self, peer: usize, freight: Freight) -> Result<View, Fault> {
        let own = (freight.address == RETURNED).then(|| self.reclaim(peer, freight)).transpose()?;
        let remote = &self.links[peer].as_ref().expect("a frame has come by it").remote;
        let Some(block) = own else { return remote.view(freight) };
        let view = remote.view_own(&block, freight.len);
        self.heap.lend(NO_LINK, block);
        Ok(view)
    }

    #[inline(always)]
    fn reclaim(&mut self, peer: usize, freight: Freight) -> Result<Block, Fault> {
        let block = self.heap.reclaim(peer, freight.receipt.id, freight.len);
        block.ok_or(Fault::broken("a block that it was not lent"))
    }

    /// False if there is no spare for a message of this length.
    #[inline(never)]
    pub(super) fn send_in_spare(&mut self, peer: usize, label: Label, bytes: &[u8]) -> bool {
        let (link, len) = (self.links[peer].as_mut().expect("it has room"), bytes.len());
        let Some(spare) = link.spare.take_if(|spare| heap::can_return(spare.len, len)) else {
            return false;
        };
        link.remote.overwrite(spare.address, bytes);
        let freight = Freight { cost: cost(len), address: RETURNED, len, ..spare };
        self.push_frame(peer, Frame::Message(label), freight);
        true
    }

    /// Lets the owners have their blocks back, to use or to trim.
    pub(super) fn give_up_spares(&mut self) {
        if std::mem::take(&mut self.has_spares) {
            for link in self.links.iter_mut().flatten() {
                link.spare.take().inspect(|spare| link.remote.sign(spare.receipt));
            }
        }
    }
}
