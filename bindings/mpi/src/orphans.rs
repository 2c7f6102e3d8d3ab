//! Transfers that go on with no request: buffered sends, and those whose request was freed.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use crate::error::Result;
use crate::transfer::Transfer;

#[derive(Default)]
pub struct Orphans {
    /// Receives that have yet to be unpacked. Any call may tell the program that one is complete.
    staged: RefCell<Vec<Transfer>>,
    has_staged: Cell<bool>,
    buffered: RefCell<VecDeque<Transfer>>,
    others: RefCell<VecDeque<Transfer>>,
}

/// Adds one, and lets go of those that are done, up to the second that is not. The standard leaves no
/// way to report their failures.
fn enqueue(queue: &RefCell<VecDeque<Transfer>>, orphan: Transfer) {
    let mut queue = queue.borrow_mut();
    queue.push_back(orphan);
    for _ in 0..2 {
        while queue.pop_front_if(|oldest| oldest.test()).is_some() {}
        let turn = queue.len().min(1);
        queue.rotate_left(turn);
    }
}

impl Orphans {
    pub fn adopt(&self, orphan: Transfer) {
        if orphan.needs_unpacking() {
            self.staged.borrow_mut().push(orphan);
            self.unpack_done();
        } else {
            enqueue(&self.others, orphan);
        }
    }

    pub fn adopt_buffered(&self, send: Transfer) {
        enqueue(&self.buffered, send);
    }

    pub fn finish_buffered(&self) -> Result {
        self.buffered.take().into_iter().map(|send| send.finish(drop)).fold(Ok(()), Result::and)
    }

    /// For the end of every call that makes progress.
    #[inline(always)]
    pub fn catch_up(&self) {
        if self.has_staged.get() {
            self.unpack_done();
        }
    }

    #[cold]
    fn unpack_done(&self) {
        let mut staged = self.staged.borrow_mut();
        staged
            .extract_if(.., |orphan| orphan.is_done())
            .for_each(|orphan| drop(orphan.finish(drop)));
        self.has_staged.set(!staged.is_empty());
    }
}
