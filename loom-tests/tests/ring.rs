//! Loom fails these if an entry is read while it may be written, or a wait can last for ever.

use loom::thread::spawn;
use nearwire_loom_tests::ring::{ASSURED_CREDIT, CREDIT};
use nearwire_loom_tests::{new_ring, spin, try_pop, try_push};

/// Sends one entry of each cost, against a consumer that checks their order.
fn stream(costs: &'static [u16]) {
    loom::model(move || {
        let (mut sender, mut receiver) = new_ring();
        let producer = spawn(move || {
            for (value, &cost) in (1..).zip(costs) {
                spin(|| try_push(&mut sender, cost, value).then_some(()));
            }
        });
        for expected in 1..=costs.len() as u32 {
            assert_eq!(spin(|| try_pop(&mut receiver)).0, expected);
        }
        producer.join().unwrap();
        assert_eq!(try_pop(&mut receiver), None);
    });
}

#[test]
fn an_entry_is_whole_once_it_is_seen() {
    stream(&[1, 1]);
}

#[test]
fn a_slot_is_reused_only_after_it_was_read() {
    stream(&[1; CREDIT as usize + 2]);
}

#[test]
fn credit_comes_back_for_entries_of_any_cost() {
    stream(&[1, ASSURED_CREDIT, 2, 1, ASSURED_CREDIT]);
}

#[test]
fn a_full_ring_refuses_and_loses_nothing() {
    loom::model(|| {
        let (mut sender, mut receiver) = new_ring();
        let filled = u32::from(CREDIT);
        assert!((1..=filled).all(|value| try_push(&mut sender, 1, value)));
        assert!(!try_push(&mut sender, 1, 0));
        let producer = spawn(move || try_push(&mut sender, 1, filled + 1));
        for expected in 1..=filled {
            assert_eq!(try_pop(&mut receiver).unwrap().0, expected);
        }
        let extra = producer.join().unwrap().then_some(filled + 1);
        assert_eq!(try_pop(&mut receiver).map(|(value, _)| value), extra);
    });
}
