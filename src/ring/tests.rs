use std::rc::Rc;

use super::*;

/// Both ends of an empty ring, as if this many slots had passed, in an even number of laps.
fn after(slots: usize) -> (Producer, Consumer) {
    let (ring, ends) = (Rc::new(Ring::default()), <(Producer, Consumer)>::default());
    ring.returned.store(slots as u16, Ordering::Relaxed);
    for cursor in [&ends.0.cursor, &ends.1.cursor] {
        cursor.attach(Box::new(ring.clone()));
        cursor.next.set(Position::default().slots_on(slots));
        cursor.returned.set(slots as u16);
    }
    ends
}

#[test]
fn a_reply_is_found_whichever_way_the_last_was_taken() {
    let ((there, from_host), (back, from_guest)) = (after(0), after(0));
    let [host, guest] = <[Replier; 2]>::default();
    host.is_host.set(Some(true));
    guest.is_host.set(Some(false));
    for (value, by_ring) in (1..).zip([true, false, false, true, true, false]) {
        let mut body = [0; 8];
        back.push(1, 0, &body);
        assert!(from_guest.front().is_some() && !from_guest.pop(1, &mut body));
        there.open_run();
        assert!(host.push_in_run((&there, &from_guest), 0, &[value; 8], || true));
        from_host.open_run();
        assert!(match by_ring {
            true => from_host.front().is_some() && from_host.pop_in_run(0, &mut body),
            false => guest.pop_in_run((&back, &from_host), 0, &mut body),
        });
        assert_eq!((body, from_host.front()), ([value; 8], None));
    }
}

#[test]
fn nothing_is_overwritten_and_nothing_stalls_where_a_counter_wraps() {
    // A position counts eight for each slot, so 2^61 slots is where that wraps.
    for power in [13, 16, 28, 29, 31, 32, 60, 61] {
        let (producer, consumer) = after((1 << power) - 2 * SLOTS);
        let shape = |number: u64| {
            ((number / 5 % 7 + 1) as usize, if number.is_multiple_of(13) { 9 } else { 1 })
        };
        let head = |(words, cost): (usize, u16)| (words as u64) << 16 | u64::from(cost) << 8;
        let (mut sent, mut received) = (0, 0);
        for round in 1..60 {
            for _ in 0..round * 7919 % 400 {
                let (kind @ (words, cost), body) = (shape(sent), [sent as u8; BODY]);
                if !(cost == 1 && producer.push_in_run(head(kind), &body[..words * 8], || true)) {
                    producer.collect_credit();
                    if producer.credit() < cost {
                        assert!(sent > received, "an empty ring has no credit");
                        break;
                    }
                    producer.push(cost, head(kind), &body[..words * 8]);
                    producer.open_run();
                }
                sent += 1;
            }
            for _ in 0..(sent - received).min(round * 613 % 500) {
                let (kind @ (words, cost), body) = (shape(received), &mut [0; BODY]);
                if !(cost == 1 && consumer.pop_in_run(head(kind), &mut body[..words * 8])) {
                    assert_eq!(consumer.front(), Some(head(kind)));
                    let _ = consumer.pop(cost, &mut body[..words * 8]);
                    consumer.open_run();
                }
                assert_eq!(body[..words * 8], [received as u8; BODY][..words * 8]);
                received += 1;
            }
        }
        assert!(received > 8 * SLOTS as u64, "it has not come past the wrap");
    }
}
