//! Answering a message in the block that brought it.
//!
//! The lines of a block that has just been read are in this core's cache, while those of our own
//! blocks were last in the peer's. So a receiver keeps the last block as its *spare*, and its next
//! message of that size goes back in it. The owner takes the block back, and uses it next. The last
//! few chunks of streams are kept in the same way, for the next stream back.

use super::outbound::cost;
use super::wire::{Freight, RETURNED};
use super::{Block, Link, Shm, View};
use crate::heap;
use crate::transport::{Fault, Frame, Label};

/// In a stream, a block up to this length is fetched while the one before it is read. In a longer
/// one, the processor soon fetches ahead by itself.
const LARGEST_PREFETCHED: usize = 1 << 10;
/// As many as a pair's credit lets out at once.
const MOST_SPARE_CHUNKS: usize = 8;
/// Stands for ourselves as a borrower. No link has this number, so the block is never recalled.
const NO_LINK: usize = usize::MAX;
const NOT_LENT: Fault = Fault::broken("a block that it was not lent");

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

    /// As [`Self::read_block`], for a part of a stream.
    pub(super) fn read_chunk(
        &mut self,
        peer: usize,
        freight: Freight,
        read: impl FnOnce(&[u8]),
    ) -> Result<(), Fault> {
        if freight.address == RETURNED {
            let block =
                self.heap.reclaim_chunk(peer, freight.receipt.id, freight.len).ok_or(NOT_LENT)?;
            read(&block.bytes()[..freight.len]);
            self.heap.free(block);
            return Ok(());
        }
        let Link { remote, spare_chunks, .. } =
            self.links[peer].as_mut().expect("a frame has come by it");
        remote.read(freight, read)?;
        if !freight.is_returnable {
            remote.sign(freight.receipt);
            return Ok(());
        }
        if spare_chunks.len() == MOST_SPARE_CHUNKS {
            spare_chunks.pop_front().inspect(|oldest| remote.sign(oldest.receipt));
        }
        spare_chunks.push_back(freight);
        self.has_spares = true;
        Ok(())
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
        let (id, len) = (freight.receipt.id, freight.len);
        // A part of a stream comes this way too, if it arrives between two looks at the ring.
        let block = self.heap.reclaim(peer, id, len);
        block.or_else(|| self.heap.reclaim_chunk(peer, id, len)).ok_or(NOT_LENT)
    }

    /// False if there is no spare for a message of this length.
    #[inline(never)]
    pub(super) fn send_in_spare(&mut self, peer: usize, label: Label, bytes: &[u8]) -> bool {
        let (link, len) = (self.links[peer].as_mut().expect("it has room"), bytes.len());
        let spare = link.spare.take_if(|spare| heap::can_return(spare.len, len));
        spare.map(|spare| self.send_back(peer, spare, Frame::Message(label), bytes)).is_some()
    }

    /// As [`Self::send_in_spare`], for a part of a stream.
    pub(super) fn send_in_spare_chunk(&mut self, peer: usize, frame: Frame, bytes: &[u8]) -> bool {
        let chunks = &mut self.links[peer].as_mut().expect("it has room").spare_chunks;
        let spare = chunks.pop_back_if(|spare| (1..=spare.len).contains(&bytes.len()));
        spare.map(|spare| self.send_back(peer, spare, frame, bytes)).is_some()
    }

    #[inline(always)]
    fn send_back(&mut self, peer: usize, spare: Freight, frame: Frame, bytes: &[u8]) {
        let len = bytes.len();
        self.links[peer].iter().for_each(|link| link.remote.overwrite(spare.address, bytes));
        self.push_frame(peer, frame, Freight { cost: cost(len), address: RETURNED, len, ..spare });
    }

    /// Lets the owners have their blocks back, to use or to trim.
    pub(super) fn give_up_spares(&mut self) {
        if std::mem::take(&mut self.has_spares) {
            for link in self.links.iter_mut().flatten() {
                let spares = link.spare.take().into_iter().chain(link.spare_chunks.drain(..));
                spares.for_each(|spare| link.remote.sign(spare.receipt));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::Card;
    use super::*;
    use crate::Config;

    #[test]
    fn a_chunk_that_comes_back_is_whole_by_either_way_of_receiving() -> crate::Result<()> {
        let card = Card::create(0, 1)?;
        let mut shm = Shm::new(card.try_clone()?, 1, false, &Config::default())?;
        shm.connect(0, card, 0)?;
        assert!(matches!(shm.has_room(0, 0), Ok(true)) && matches!(shm.receive(0), Ok(None)));
        for number in 1..=4 {
            let (sent, mut received) = (vec![number; 20_000], vec![0; 20_000]);
            assert!(matches!(shm.send_data(0, 7, 0, &sent), Ok(Some(20_000))));
            let inbound = &shm.lane(Some(0)).inbound;
            assert_eq!(Freight::of(inbound.words()).address == RETURNED, number % 2 == 0);
            if number < 4 {
                assert!(shm.read_data(0, &mut received).is_ok());
            } else if let Ok(Some((Frame::Data(7, 0), payload))) = shm.receive(0) {
                received.copy_from_slice(&payload);
            }
            assert!(received == sent);
        }
        assert_eq!(shm.counters(0).pipelined, 2 * 4 * 20_000);
        Ok(())
    }
}
