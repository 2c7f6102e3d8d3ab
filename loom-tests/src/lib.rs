//! The shipped lock-free modules, compiled unchanged against a loom version of `sync`.
//!
//! The models are in `tests/`. Each is exhaustive unless it calls [`bounded`].

#![allow(clippy::should_implement_trait, reason = "these modules are private where they ship")]

#[path = "../../src/claims.rs"]
pub mod claims;
#[path = "../../src/heap.rs"]
pub mod heap;
#[path = "../../src/reply.rs"]
pub mod reply;
#[path = "../../src/ring/mod.rs"]
pub mod ring;
pub mod sync;
#[path = "../../src/wake.rs"]
pub mod wake;

use std::sync::Arc;

use ring::{Consumer, Head, Producer, Ring};

/// Explores every schedule with at most this many forced switches between threads.
pub fn bounded(preemptions: usize, model: impl Fn() + Sync + Send + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(model);
}

pub fn new_ring() -> (Producer, Consumer) {
    let (ring, producer, consumer) =
        (Arc::new(Ring::default()), Producer::default(), Consumer::default());
    producer.attach(ring.clone());
    consumer.attach(ring);
    (producer, consumer)
}

/// What a model sends. Entries in a row of one kind share a slot while they fit.
#[derive(Clone, Copy)]
pub struct Kind {
    pub cost: u16,
    pub words: usize,
}

/// Fills a slot.
pub const WIDE: Kind = Kind { cost: 1, words: 7 };
/// Two share a slot.
pub const HALF: Kind = Kind { cost: 1, words: 3 };
pub const SMALL: Kind = Kind { cost: 1, words: 1 };

impl Kind {
    pub fn head(self) -> Head {
        u64::from(self.cost) << 16 | (self.words as u64) << 8
    }
}

/// Publishes `value` in every word, if there is credit: within a run if it can, as the engine does.
pub fn try_push(producer: &Producer, kind: Kind, value: u8) -> bool {
    let body = vec![value; kind.words * 8];
    if kind.cost == 1 && producer.push_in_run(kind.head(), &body, || true) {
        return true;
    }
    if producer.credit() < kind.cost {
        producer.collect_credit();
    }
    let affords = producer.credit() >= kind.cost;
    if affords {
        producer.push(kind.cost, kind.head(), &body);
        if kind.cost == 1 {
            producer.open_run();
        }
    }
    affords
}

/// The next value, and whether taking it returned credit. It tries the run for the `likely` kind.
pub fn try_pop(consumer: &Consumer, likely: Option<Kind>) -> Option<(u8, bool)> {
    let (mut body, mut is_credit_back) = (vec![0; likely.map_or(0, |kind| kind.words * 8)], false);
    if !likely.is_some_and(|kind| kind.cost == 1 && consumer.pop_in_run(kind.head(), &mut body)) {
        let head = consumer.front()?;
        body.resize(usize::from((head >> 8) as u8) * 8, 0);
        let cost = (head >> 16) as u16;
        is_credit_back = consumer.pop(cost, &mut body);
        if cost == 1 {
            consumer.open_run();
        }
    }
    assert!(body.iter().all(|&byte| byte == body[0]));
    Some((body[0], is_credit_back))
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
