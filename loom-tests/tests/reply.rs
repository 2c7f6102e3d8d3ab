//! Loom fails these if a reply is torn, stale, taken twice, or taken ahead of an earlier entry.

use loom::thread::spawn;
use nearwire_loom_tests::ring::{CREDIT, Consumer, Producer, Replier};
use nearwire_loom_tests::{Kind, WIDE, bounded, new_ring, spin, try_pop, try_push};

const PAIR: Kind = Kind { cost: 1, words: 2 };

struct Side {
    outbound: Producer,
    inbound: Consumer,
    replier: Replier,
}

fn link() -> [Side; 2] {
    let ((there, from_host), (back, from_guest)) = (new_ring(), new_ring());
    [(there, from_guest, true), (back, from_host, false)].map(|(outbound, inbound, is_host)| {
        let replier = Replier::default();
        replier.is_host.set(Some(is_host));
        Side { outbound, inbound, replier }
    })
}

impl Side {
    fn send(&self, value: u8) {
        spin(|| {
            self.outbound.open_run();
            let ends = (&self.outbound, &self.inbound);
            let is_sent = self.replier.push_in_run(ends, PAIR.head(), &[value; 16], || true);
            (is_sent || try_push(&self.outbound, PAIR, value)).then_some(())
        });
    }

    fn take_reply(&self) -> Option<u8> {
        let mut body = [0; 16];
        self.inbound.open_run();
        let is_taken =
            self.replier.pop_in_run((&self.outbound, &self.inbound), PAIR.head(), &mut body);
        assert_eq!(body, [body[0]; 16]);
        is_taken.then_some(body[0])
    }

    fn receive(&self) -> u8 {
        spin(|| self.take_reply().or_else(|| try_pop(&self.inbound, None).map(|(value, _)| value)))
    }
}

/// Sends one entry for each flag: a reply if that is set.
fn answer(are_replies: &'static [bool]) {
    let [host, guest] = link();
    are_replies.iter().for_each(|_| assert!(try_push(&guest.outbound, WIDE, 0)));
    let sender = spawn(move || {
        for (value, &is_reply) in (1..).zip(are_replies) {
            assert!(!is_reply || try_pop(&host.inbound, None).is_some());
            host.send(value);
        }
    });
    (1..=are_replies.len() as u8).for_each(|expected| assert_eq!(guest.receive(), expected));
    sender.join().unwrap();
    assert_eq!((guest.take_reply(), try_pop(&guest.inbound, None)), (None, None));
}

#[test]
fn a_reply_is_whole_even_while_the_next_replaces_it() {
    bounded(3, || answer(&[true, true]));
}

#[test]
fn replies_keep_their_place_among_other_entries() {
    bounded(2, || answer(&[false, true, false, true]));
}

#[test]
fn slots_that_were_never_read_are_not_taken_a_lap_later() {
    const ROUNDS: u8 = CREDIT as u8 + 2;
    bounded(1, || {
        let [host, guest] = link();
        let echo = spawn(move || (0..ROUNDS).for_each(|_| host.send(host.receive())));
        for value in 1..=ROUNDS {
            guest.send(value);
            assert_eq!(guest.receive(), value);
        }
        echo.join().unwrap();
    });
}
