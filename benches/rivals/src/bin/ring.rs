//! The shipped ring alone beside `rtrb`, with 8-byte messages between two threads.

#[allow(dead_code)]
#[path = "../../../../src/reply.rs"]
mod reply;
#[allow(dead_code, unsafe_code, unused_imports)]
#[path = "../../../../src/ring/mod.rs"]
mod ring;
#[allow(dead_code, unused_imports)]
#[path = "../../../../src/sync.rs"]
mod sync;

use std::hint::black_box;
use std::sync::Barrier;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use nearwire_benches::{Arena, WINDOW, pin_to_core, ping_pong, window};
use ring::{CREDIT, Consumer, Producer, Ring};

type Ours = (Producer, Consumer);
type Theirs = (rtrb::Producer<u64>, rtrb::Consumer<u64>);

#[inline(always)]
fn push((producer, _): &mut Ours) {
    while !producer.push_in_run(0, &[1; 8], || true) {
        producer.collect_credit();
        producer.open_run();
    }
}

#[inline(always)]
fn pop((_, consumer): &mut Ours) {
    let mut message = [0; 8];
    if !consumer.pop_in_run(0, &mut message) {
        while consumer.front().is_none() {}
        _ = consumer.pop(1, &mut message);
        consumer.open_run();
    }
    black_box(message);
}

#[inline(always)]
fn rtrb_push((producer, _): &mut Theirs) {
    while producer.push(1).is_err() {}
}

#[inline(always)]
fn rtrb_pop((_, consumer): &mut Theirs) {
    while black_box(consumer.pop()).is_err() {}
}

fn main() {
    let rings: &[Ring; 2] = Box::leak(Box::default());
    let [(there, from_leader), (back, from_follower)] =
        [(); 2].map(|()| rtrb::RingBuffer::new(CREDIT.into()));
    let (barrier, agreed) = (Barrier::new(2), AtomicU64::new(0));
    let side = |index: usize, mut theirs: Theirs| {
        pin_to_core(index);
        let (leads, mut ours) = (index == 0, Ours::default());
        ours.0.attach(&rings[index]);
        ours.1.attach(&rings[1 - index]);
        // The next store cannot overtake the load, because a slice in between needs both sides.
        let agree = |time: f64| {
            if leads {
                agreed.store(time.to_bits(), Relaxed);
            }
            barrier.wait();
            f64::from_bits(agreed.load(Relaxed))
        };
        let mut arena = Arena::new(leads, agree, ["ring", "rtrb"]);
        arena.duel(
            "8 B latency",
            2,
            || ping_pong(leads, &mut ours, push, pop),
            || ping_pong(leads, &mut theirs, rtrb_push, rtrb_pop),
        );
        arena.duel(
            "8 B stream",
            WINDOW,
            || window(leads, &mut ours, push, pop),
            || window(leads, &mut theirs, rtrb_push, rtrb_pop),
        );
    };
    std::thread::scope(|scope| {
        scope.spawn(|| side(1, (back, from_leader)));
        scope.spawn(|| side(0, (there, from_follower)));
    });
}
