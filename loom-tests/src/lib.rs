//! The shipped lock-free modules, compiled unchanged against a loom version of `sync`.
//!
//! The models are in `tests/`. Each is exhaustive unless it calls [`bounded`].

#![allow(clippy::should_implement_trait, reason = "these modules are private where they ship")]

#[path = "../../src/claims.rs"]
pub mod claims;
#[path = "../../src/heap.rs"]
pub mod heap;
#[path = "../../src/ring.rs"]
pub mod ring;
pub mod sync;
#[path = "../../src/wake.rs"]
pub mod wake;

use std::sync::Arc;

use ring::{CREDIT, Consumer, Producer, Ring};

/// Explores every schedule with at most this many forced switches between threads.
pub fn bounded(preemptions: usize, model: impl Fn() + Sync + Send + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(model);
}

pub type Sender = Producer<Arc<Ring>>;
pub type Receiver = Consumer<Arc<Ring>>;

pub fn new_ring() -> (Sender, Receiver) {
    let ring = Arc::new(Ring::default());
    (Producer::new(ring.clone()), Consumer::new(ring))
}

/// Publishes `value` in both head and body, if there is credit.
pub fn try_push(sender: &mut Sender, cost: u16, value: u32) -> bool {
    if !sender.affords(cost) {
        sender.collect_credit(CREDIT);
    }
    let affords = sender.affords(cost);
    if affords {
        sender.push(cost, [value; 3], &value.to_ne_bytes());
    }
    affords
}

/// The next value, and whether taking it returned credit.
pub fn try_pop(receiver: &mut Receiver) -> Option<(u32, bool)> {
    let (front, mut body) = (receiver.front()?, [0; 4]);
    front.copy_body(&mut body);
    let value = u32::from_ne_bytes(body);
    assert_eq!(front.head(), [value; 3]);
    Some((value, front.pop()))
}

/// Polls until there is a result.
pub fn spin<T>(mut poll: impl FnMut() -> Option<T>) -> T {
    loop {
        match poll() {
            Some(result) => return result,
            None => loom::thread::yield_now(),
        }
    }
}
