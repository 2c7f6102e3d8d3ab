//! Endpoints that poll only what their watcher lists, and otherwise sleep with no timeout.
//! A lost wake-up is then a deadlock, which loom reports.

use std::sync::Arc;

use loom::sync::{Condvar, Mutex};
use loom::thread::spawn;
use nearwire_loom_tests::ring::{CREDIT, Consumer, Producer};
use nearwire_loom_tests::wake::{Bell, Watcher, status};
use nearwire_loom_tests::{Kind, WIDE, bounded, new_ring, try_pop, try_push};

/// The bell, and an eventfd.
#[derive(Clone, Default)]
struct Door {
    bell: Arc<Bell>,
    waker: Arc<(Mutex<bool>, Condvar)>,
}

impl Door {
    fn wake_if(&self, must_wake: bool) {
        if must_wake {
            *self.waker.0.lock().unwrap() = true;
            self.waker.1.notify_one();
        }
    }

    fn notify(&self, link: usize) {
        self.wake_if(self.bell.notify(link));
    }

    fn send(&self, link: usize, sender: &Producer, value: u8) {
        assert!(try_push(sender, WIDE, value));
        self.notify(link);
    }
}

struct Endpoint {
    door: Door,
    watcher: Watcher<Arc<Bell>>,
}

impl Endpoint {
    fn new() -> Self {
        let door = Door::default();
        let mut watcher = Watcher::new(door.bell.clone());
        watcher.add(1);
        Self { door, watcher }
    }

    /// The engine's wait, without the spinning: polls the listed links until one has a result.
    fn wait<T>(&mut self, mut poll: impl FnMut(&Watcher<Arc<Bell>>, usize) -> Option<T>) -> T {
        let mut links = Vec::new();
        loop {
            self.watcher.take_listed(&mut links);
            if let Some(result) = links.iter().find_map(|&link| poll(&self.watcher, link)) {
                links.iter().for_each(|&link| self.watcher.list(link));
                return result;
            }
            let (is_woken, changed) = &*self.door.waker;
            self.watcher.sleep(|| {
                let mut is_woken = is_woken.lock().unwrap();
                while !std::mem::take(&mut *is_woken) {
                    is_woken = changed.wait(is_woken).unwrap();
                }
            });
            loom::thread::yield_now();
        }
    }

    fn receive(&mut self, receiver: &Consumer) -> u8 {
        self.wait(|_, _| try_pop(receiver, None)).0
    }
}

fn sleep_against_sends(count: u8, prepare: fn(&mut Endpoint), race: fn(&mut Endpoint)) {
    loom::model(move || {
        let (mut endpoint, (sender, receiver)) = (Endpoint::new(), new_ring());
        prepare(&mut endpoint);
        let door = endpoint.door.clone();
        let peer = spawn(move || (1..=count).for_each(|value| door.send(0, &sender, value)));
        race(&mut endpoint);
        (1..=count).for_each(|expected| assert_eq!(endpoint.receive(&receiver), expected));
        peer.join().unwrap();
    });
}

#[test]
fn sends_wake_a_sleeper() {
    sleep_against_sends(2, |_| {}, |_| {});
}

#[test]
fn a_send_on_a_watched_link_wakes_a_sleeper() {
    sleep_against_sends(1, |endpoint| endpoint.watcher.watch(0), |_| {});
}

#[test]
fn a_send_is_seen_while_its_link_is_watched_and_found_idle() {
    let watch_briefly = |endpoint: &mut Endpoint| {
        endpoint.watcher.watch(0);
        endpoint.watcher.unwatch_idle();
        endpoint.watcher.unwatch_idle();
    };
    sleep_against_sends(1, |_| {}, watch_briefly);
}

#[test]
fn two_senders_wake_one_sleeper() {
    bounded(3, || {
        let mut endpoint = Endpoint::new();
        endpoint.watcher.watch(1);
        let (peers, receivers): (Vec<_>, Vec<_>) = (0..2)
            .map(|link| {
                let (door, (sender, receiver)) = (endpoint.door.clone(), new_ring());
                (spawn(move || door.send(link, &sender, link as u8 + 1)), receiver)
            })
            .unzip();
        let mut next = || endpoint.wait(|_, link| try_pop(&receivers[link], None)).0;
        assert_eq!(next() + next(), 3);
        peers.into_iter().for_each(|peer| peer.join().unwrap());
    });
}

#[test]
fn returned_credit_wakes_a_sender_that_sleeps_on_a_full_ring() {
    for is_watched in [false, true] {
        loom::model(move || {
            let (mut endpoint, (sender, receiver)) = (Endpoint::new(), new_ring());
            assert!(
                try_push(&sender, Kind { cost: CREDIT, ..WIDE }, 1) && !try_push(&sender, WIDE, 2)
            );
            if is_watched {
                endpoint.watcher.watch(0);
            }
            let door = endpoint.door.clone();
            let peer = spawn(move || {
                assert_eq!(try_pop(&receiver, None), Some((1, true)));
                door.notify(0);
            });
            endpoint.wait(|_, _| try_push(&sender, WIDE, 2).then_some(()));
            peer.join().unwrap();
        });
    }
}

#[test]
fn a_close_is_seen_and_only_after_the_last_entry() {
    for is_watched in [false, true] {
        loom::model(move || {
            let (mut endpoint, (sender, receiver)) = (Endpoint::new(), new_ring());
            if is_watched {
                endpoint.watcher.watch(0);
            }
            let door = endpoint.door.clone();
            let peer = spawn(move || {
                door.send(0, &sender, 1);
                door.wake_if(door.bell.announce(0, status::CLOSED));
            });
            let mut next = || {
                endpoint.wait(|watcher, link| {
                    let is_closed = watcher.status(link) == status::CLOSED;
                    try_pop(&receiver, None)
                        .map(|(value, _)| Some(value))
                        .or(is_closed.then_some(None))
                })
            };
            assert_eq!([next(), next()], [Some(1), None]);
            peer.join().unwrap();
        });
    }
}

/// The pattern in which MPICH's ssm channel lost a message: all three sleep between their steps.
#[test]
fn a_master_and_two_workers_that_all_sleep_finish_their_round() {
    for is_watched in [false, true] {
        bounded(2, move || {
            let mut master = Endpoint::new();
            let hire = |link: usize| {
                let (mut worker, master) = (Endpoint::new(), master.door.clone());
                let ((orders, inbox), (outbox, results)) = (new_ring(), new_ring());
                let door = worker.door.clone();
                if is_watched {
                    worker.watcher.watch(0);
                }
                (
                    spawn(move || master.send(link, &outbox, 10 * worker.receive(&inbox))),
                    door,
                    orders,
                    results,
                )
            };
            let workers = [0, 1].map(hire);
            if is_watched {
                master.watcher.watch(1);
            }
            workers
                .iter()
                .zip(1..)
                .for_each(|((_, door, orders, _), work)| door.send(0, orders, work));
            let mut next = || master.wait(|_, link| try_pop(&workers[link].3, None)).0;
            assert_eq!(next() + next(), 30);
            workers.into_iter().for_each(|(worker, ..)| worker.join().unwrap());
        });
    }
}

#[test]
fn a_close_ends_the_wait_of_a_sender_on_a_full_ring() {
    for takes_first in [false, true] {
        loom::model(move || {
            let (mut endpoint, (sender, receiver)) = (Endpoint::new(), new_ring());
            assert!(try_push(&sender, Kind { cost: CREDIT, ..WIDE }, 1));
            let door = endpoint.door.clone();
            let peer = spawn(move || {
                if takes_first {
                    assert_eq!(try_pop(&receiver, None), Some((1, true)));
                    door.notify(0);
                }
                door.wake_if(door.bell.announce(0, status::CLOSED));
            });
            let is_sent = endpoint.wait(|watcher, link| match watcher.status(link) {
                status::CLOSED => Some(false),
                _ => try_push(&sender, WIDE, 2).then_some(true),
            });
            assert!(takes_first || !is_sent);
            peer.join().unwrap();
        });
    }
}
