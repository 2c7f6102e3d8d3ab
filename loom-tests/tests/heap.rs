//! Loans: loom fails these if the owner can write a block while a borrower may be reading it.

use std::convert::Infallible;
use std::sync::Arc;

use loom::thread::{JoinHandle, spawn};
use nearwire_loom_tests::heap::{Heap, Store};
use nearwire_loom_tests::sync::{AtomicU8, UnsafeCell};
use nearwire_loom_tests::wake::{Bell, Watcher, status};
use nearwire_loom_tests::{WIDE, new_ring, spin, try_pop, try_push};

#[derive(Default)]
struct Memory(UnsafeCell<u8>);

// SAFETY: loom checks every access, which is the point.
unsafe impl Sync for Memory {}

impl Memory {
    fn read(&self) -> u8 {
        // SAFETY: as for `Sync`.
        self.0.with(|value| unsafe { *value })
    }

    fn write(&self, new: u8) {
        // SAFETY: as for `Sync`.
        self.0.with_mut(|value| unsafe { *value = new });
    }
}

#[derive(Default)]
struct Model {
    receipts: Arc<[AtomicU8; 4]>,
}

impl Store for Model {
    type Memory = Arc<Memory>;
    type Error = Infallible;

    fn carve(&mut self, _: u32, _: usize) -> Result<Arc<Memory>, Infallible> {
        Ok(Arc::default())
    }

    fn back(&mut self, _: &Arc<Memory>, _: usize, len: usize) -> Result<usize, Infallible> {
        Ok(len)
    }

    fn release(&mut self, memory: &Arc<Memory>, _: usize) -> bool {
        memory.write(0);
        true
    }

    fn receipts(&self) -> &[AtomicU8] {
        &*self.receipts
    }
}

/// Lends a block holding `value` through a ring, to a thread that reads it and signs for it.
fn lend(heap: &mut Heap<Model>, link: usize, value: u8) -> (u32, JoinHandle<()>) {
    let Ok(block) = heap.allocate(4);
    let (memory, receipt, receipts) =
        (block.memory.clone(), block.receipt(), heap.store.receipts.clone());
    let (sender, receiver) = new_ring();
    let borrower = spawn(move || {
        assert_eq!(spin(|| try_pop(&receiver, None)).0, memory.read());
        receipt.sign(&*receipts);
    });
    block.memory.write(value);
    assert!(try_push(&sender, WIDE, value));
    heap.lend(link, block);
    (receipt.id, borrower)
}

#[test]
fn a_block_is_reused_only_after_its_release_and_then_is() {
    loom::model(|| {
        let mut heap = Heap::new(Model::default());
        let (_, first) = lend(&mut heap, 0, 1);
        first.join().unwrap();
        // The receipt of the block's first loan must not end its second.
        let (id, second) = lend(&mut heap, 0, 2);
        assert_eq!(id, 0);
        let Ok(block) = heap.allocate(4);
        block.memory.write(3);
        second.join().unwrap();
    });
}

#[test]
fn a_block_that_comes_back_with_an_answer_needs_no_receipt() {
    loom::model(|| {
        let mut heap = Heap::new(Model::default());
        let (Ok(block), [(ask, asked), (answer, answered)]) =
            (heap.allocate(4), [new_ring(), new_ring()]);
        let (memory, id) = (block.memory.clone(), block.receipt().id);
        let borrower = spawn(move || {
            assert_eq!(spin(|| try_pop(&asked, None)).0, memory.read());
            memory.write(2);
            assert!(try_push(&answer, WIDE, 2));
        });
        block.memory.write(1);
        assert!(try_push(&ask, WIDE, 1));
        heap.lend(0, block);
        heap.trim_all();
        let value = spin(|| try_pop(&answered, None)).0;
        assert!(heap.reclaim(1, id, 4).is_none(), "it was lent to another link");
        let block = heap.reclaim(0, id, 4).unwrap();
        assert_eq!(block.memory.read(), value);
        block.memory.write(3);
        borrower.join().unwrap();
    });
}

#[test]
fn two_borrowers_release_in_either_order_against_a_trim() {
    nearwire_loom_tests::bounded(3, || {
        let mut heap = Heap::new(Model::default());
        let borrowers = [lend(&mut heap, 0, 1).1, lend(&mut heap, 1, 2).1];
        heap.trim_all();
        borrowers.into_iter().for_each(|borrower| borrower.join().unwrap());
        heap.trim_all();
        assert!(!heap.trim(), "all is back");
    });
}

#[test]
fn an_unsigned_block_is_recalled_only_after_its_borrower_has_gone() {
    loom::model(|| {
        let (mut heap, bell) = (Heap::new(Model::default()), Arc::new(Bell::default()));
        let (Ok(block), watcher) = (heap.allocate(4), Watcher::new(bell.clone()));
        let memory = block.memory.clone();
        heap.lend(0, block);
        let borrower = spawn(move || {
            assert_eq!(memory.read(), 0);
            assert!(!bell.announce(0, status::CLOSED | status::GONE));
        });
        spin(|| (watcher.status(0) & status::GONE != 0).then_some(()));
        heap.recall(0);
        let Ok(block) = heap.allocate(4);
        assert_eq!(block.receipt().id, 0);
        block.memory.write(1);
        borrower.join().unwrap();
    });
}
