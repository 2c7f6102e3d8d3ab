//! Loom fails these if an entry is read while it may be written, or a wait can last for ever.

use loom::thread::spawn;
use nearwire_loom_tests::ring::{ASSURED_CREDIT, BODY, CREDIT, LONG_BODY};
use nearwire_loom_tests::{HALF, Kind, SMALL, WIDE, bounded, new_ring, spin, try_pop, try_push};

/// Sends one entry of each kind, against a consumer that checks their order.
fn stream(kinds: &[Kind]) {
    let (producer, consumer) = new_ring();
    let entries: Vec<_> = (1..).zip(kinds.iter().copied()).collect();
    let to_send = entries.clone();
    let sender = spawn(move || {
        for (value, kind) in to_send {
            spin(|| try_push(&producer, kind, value).then_some(()));
        }
        producer
    });
    for (expected, kind) in entries {
        assert_eq!(spin(|| try_pop(&consumer, Some(kind))).0, expected);
    }
    let producer = sender.join().unwrap();
    assert_eq!(try_pop(&consumer, None), None);
    producer.collect_credit();
    assert!(producer.credit() >= ASSURED_CREDIT);
}

#[test]
fn an_entry_is_whole_once_it_is_seen() {
    loom::model(|| stream(&[WIDE, WIDE]));
}

#[test]
fn no_entry_is_skipped_when_the_producer_leaves_a_shared_slot() {
    loom::model(|| stream(&[SMALL, SMALL, WIDE]));
}

#[test]
fn a_slot_is_reused_only_after_it_was_read() {
    bounded(3, || stream(&[WIDE; CREDIT as usize + 2]));
}

#[test]
fn shared_slots_are_reused_only_after_they_were_left() {
    bounded(2, || stream(&[SMALL, HALF, HALF, HALF, SMALL, SMALL, HALF, HALF]));
}

#[test]
fn credit_comes_back_for_entries_of_any_cost() {
    const DEAR: Kind = Kind { cost: ASSURED_CREDIT, ..WIDE };
    bounded(3, || stream(&[WIDE, DEAR, SMALL, DEAR, DEAR]));
}

#[test]
fn a_cell_of_the_annex_is_reused_only_after_it_was_read() {
    bounded(3, || {
        let (producer, consumer) = new_ring();
        assert!(!producer.push_long(WIDE.head(), &[0; LONG_BODY]));
        producer.open_annex();
        let sender = spawn(move || {
            for value in 1..=4 {
                spin(|| {
                    producer.collect_credit();
                    producer.push_long(WIDE.head(), &[value; LONG_BODY]).then_some(())
                });
            }
        });
        for expected in 1..=4 {
            spin(|| consumer.front());
            let mut body = vec![0; consumer.long_len().unwrap()];
            consumer.read_long(&mut body);
            assert_eq!(body, [expected; LONG_BODY]);
            let _ = consumer.pop(1, &mut [0; BODY]);
        }
        sender.join().unwrap();
    });
}

#[test]
fn a_full_ring_refuses_and_loses_nothing() {
    loom::model(|| {
        let ((producer, consumer), filled) = (new_ring(), CREDIT as u8);
        assert!((1..=filled).all(|value| try_push(&producer, WIDE, value)));
        assert!(!try_push(&producer, WIDE, 0));
        let sender = spawn(move || try_push(&producer, WIDE, filled + 1));
        for expected in 1..=filled {
            assert_eq!(try_pop(&consumer, Some(WIDE)).unwrap().0, expected);
        }
        let extra = sender.join().unwrap().then_some(filled + 1);
        assert_eq!(try_pop(&consumer, None).map(|(value, _)| value), extra);
    });
}

#[test]
fn a_costly_entry_within_a_run_ends_it() {
    loom::model(|| {
        let ((producer, _consumer), dear) = (new_ring(), Kind { cost: 2, ..WIDE });
        assert!(try_push(&producer, WIDE, 1) && try_push(&producer, dear, 2));
        assert_eq!(
            (3..).take_while(|&value| try_push(&producer, WIDE, value)).count(),
            usize::from(CREDIT) - 3
        );
    });
}

#[test]
fn a_run_takes_no_entry_of_another_kind() {
    loom::model(|| {
        let (producer, consumer) = new_ring();
        assert!(try_push(&producer, HALF, 1));
        consumer.open_run();
        assert!(!consumer.pop_in_run(SMALL.head(), &mut [0; 8]));
        assert!(consumer.pop_in_run(HALF.head(), &mut [0; 24]));
    });
}

#[test]
fn entries_of_every_width_fill_their_slots_and_leave_the_assured_credit() {
    for (words, count) in (1..=7).flat_map(|words| (1..=9).map(move |count| (words, count))) {
        bounded(0, move || stream(&vec![Kind { cost: 1, words }; count]));
    }
}
