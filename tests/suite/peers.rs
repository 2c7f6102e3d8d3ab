//! Peers that exit, die, stop, fork or never start.

use std::time::{Duration, Instant};

use nearwire::{ANY_TAG, Error, Peer, Result};
use rustix::process::Signal;

use crate::harness::*;
use crate::os;

const RANK_1: Peer = Peer::Rank(1);

#[test]
fn completed_sends_outlive_their_sender_however_it_ends() {
    for ending in ["drop", "exit", "panic", "kill"] {
        let job = if ending == "drop" { job(2) } else { job(2).losing(1) };
        job.run(|world| {
            let (is_receiver, other) = pair(&world);
            let (pid, sizes) = (swap_pids(&other), [0, 8, 8, 8, 56, 57, 8192, 3_000_000]);
            if is_receiver {
                eventually(|| os::has_ended(pid));
                for (number, len) in sizes.into_iter().enumerate() {
                    assert_contents(&other.recv(0)?, number, len);
                }
                for result in [other.recv::<u8>(0).map(drop), other.send(0, &())] {
                    assert_fails!(result, Error::Closed { peer: RANK_1, clean } if clean == (ending == "drop"));
                }
                return Ok(());
            }
            for (number, len) in sizes.into_iter().enumerate() {
                other.try_send(0, &contents(number, len))?;
            }
            let _unsent = other.loan::<u8>(1000)?;
            match ending {
                "drop" => Ok(()),
                "exit" => std::process::exit(0),
                "panic" => panic!("on purpose"),
                _ => os::die(),
            }
        });
    }
}

/// Rank 1 is killed at a random moment of sending, receiving or lending, in every size.
#[test]
fn a_kill_at_any_moment_names_the_rank_and_shows_no_torn_message() {
    for _ in 0..8 {
        job(3).losing(1).run_each_way(|world| {
            if world.rank() == 2 {
                return world.channel(0)?.send(0, &world.channel(0)?.recv::<u8>(0)?);
            }
            let ((is_survivor, other), mut shared) = (pair(&world), world.alloc::<u8>(3_000_000)?);
            if !is_survivor {
                os::die_after(Duration::from_micros(fastrand::u64(..30_000)));
            }
            let error = COURSES.into_iter().cycle().enumerate().try_for_each(|(number, len)| {
                let (outgoing, mut incoming) = (contents(number, len), vec![0; len]);
                other.sendrecv(0, &outgoing, &other, 0, &mut incoming)?;
                assert!(incoming == outgoing);
                let send = other.isend(0, incoming)?;
                other.recv_into(0, &mut shared)?;
                assert!(shared[..len] == outgoing);
                let mut loan = other.loan(len)?;
                loan.copy_from_slice(&send.wait()?.1);
                loan.send(0)?;
                other.recv::<u8>(0).map(|view| assert!(*view == outgoing))
            });
            let error: Result<()> = match error.unwrap_err() {
                Error::OnlyReceived { send, .. } => Err(*send),
                error => Err(error),
            };
            assert_fails!(
                error,
                Error::Closed { peer: RANK_1, clean: false } | Error::PeerLost { peer: RANK_1 }
            );
            world.channel(2)?.send(0, &contents(7, 100_000))?;
            assert_contents(&world.channel(2)?.recv(0)?, 7, 100_000);
            Ok(())
        });
    }
}

#[test]
fn every_kind_of_wait_ends_when_its_peer_dies() {
    job(9).losing(1).run(|world| {
        let doomed = world.channel(1)?;
        meet(&world, "started");
        let result = match world.rank() {
            1 => {
                std::thread::sleep(Duration::from_millis(100));
                os::die()
            }
            0 => doomed.recv::<u8>(0).map(drop),
            2 => doomed.probe(0).map(drop),
            3 => doomed.ssend(0, &()),
            4 => doomed.send(0, &vec![0u8; 3_000_000]),
            5 => (0..).try_for_each(|number: u64| doomed.send(0, &number)),
            6 => world.scope(|scope| {
                scope.irecv(&doomed, 0, &mut []).map(drop::<nearwire::Request<&mut [u8; 0]>>)
            }),
            7 => world.any().recv::<u8>(0).map(drop),
            _ => std::iter::repeat_with(|| doomed.try_recv::<u8>(0)).try_for_each(|got| {
                std::thread::yield_now();
                got.map(drop)
            }),
        };
        assert_fails!(result, Error::Closed { peer: RANK_1, clean: false });
        Ok(())
    });
}

#[test]
fn a_barrier_fails_everywhere_and_blames_the_dead_rank() {
    job(9).losing(1).run(|world| {
        if world.rank() == 1 {
            os::die_after(Duration::from_micros(fastrand::u64(..20_000)));
        }
        let result = std::iter::repeat_with(|| world.barrier()).collect::<Result<()>>();
        assert_fails!(result, Error::Closed { peer: RANK_1, clean: false });
        assert_fails!(world.barrier(), Error::Closed { peer: RANK_1, clean: false });
        // Nobody may learn of it merely because a neighbour has left.
        announce(&format!("told {}", world.rank()));
        (0..9).filter(|&rank| rank != 1).for_each(|rank| await_event(&format!("told {rank}")));
        Ok(())
    });
}

#[test]
fn an_any_source_receive_reports_a_death_once_and_goes_on() {
    job(4).losing(1).run(|world| match world.rank() {
        0 => {
            assert_fails!(world.any().recv::<u8>(0), Error::Closed { peer: RANK_1, clean: false });
            announce("reported");
            assert_eq!(world.any().recv::<u8>(0)?.status().source, 3);
            assert_fails!(world.any().recv::<u8>(0), Error::Closed { .. });
            Ok(())
        }
        1 => os::die(),
        2 => Ok(()),
        _ => (await_event("reported"), world.channel(0)?.send(0, &())).1,
    });
}

#[test]
fn the_memory_that_a_dead_peer_held_is_freed() {
    job(2).losing(1).run(|world| {
        let (is_survivor, other) = pair(&world);
        let mut loan = other.loan::<u8>(64 << 20)?;
        loan.fill(1);
        loan.send(0)?;
        let held = other.recv::<u8>(0)?;
        meet(&world, "holding");
        if !is_survivor {
            os::die();
        }
        assert_fails!(other.probe(0), Error::Closed { .. });
        assert!(os::shared_memory() >= 128 << 20 && held.iter().all(|&byte| byte == 1));
        drop(held);
        let own = world.channel(0)?;
        eventually(|| {
            assert_fails!(own.probe_deadline(0, Duration::from_millis(50)), Error::Timeout { .. });
            os::shared_memory() < 1 << 20
        });
        Ok(())
    });
}

#[test]
fn a_stopped_peer_is_not_dead() {
    job(2).set("CLOSE_TIMEOUT", "100ms").run_each_way(|world| {
        let (is_sender, other) = pair(&world);
        let (pid, sizes) =
            (swap_pids(&other), [8, 8192, 100_000].repeat(500).into_iter().enumerate());
        if !is_sender {
            for (number, len) in sizes {
                assert_contents(&other.recv(0)?, number, len);
            }
            return Ok(());
        }
        os::signal(pid, Signal::STOP);
        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_millis(500));
            os::signal(pid, Signal::CONT);
        });
        sizes.into_iter().try_for_each(|(number, len)| other.send(0, &contents(number, len)))
    });
}

#[test]
fn start_up_names_the_ranks_that_never_came() {
    for do_they_exit in [false, true] {
        job(6).set("START_TIMEOUT", if do_they_exit { "never" } else { "2s" }).run_before_init(|rank| {
            announce(&format!("running {rank}"));
            (0..6).for_each(|rank| await_event(&format!("running {rank}")));
            if [0, 3].contains(&rank) {
                assert_fails!(nearwire::init(), Error::MissingRanks { ranks } if ranks == [1, 2, 4, 5]);
                announce(&format!("failed {rank}"));
            } else if !do_they_exit {
                ["failed 0", "failed 3"].into_iter().for_each(await_event);
            }
            Ok(())
        });
    }
}

#[test]
fn a_forked_child_gets_errors_and_harms_nobody() {
    job(2).run_each_way(|world| {
        let (_, other) = pair(&world);
        other.loan::<u8>(1000)?.send(1)?;
        let (mut loan, buffer) = (other.loan(1000)?, world.alloc::<u8>(100_000)?);
        loan.copy_from_slice(&contents(1, 1000));
        let mut handles = Some((
            (other.recv::<u8>(1)?, loan, buffer),
            other.irecv(2, vec![0; 3_000_000])?,
            other.isend(2, contents(2, 3_000_000))?,
            (world, other),
        ));
        let child = os::fork(|| {
            let (memory, receive, send, (world, other)) = handles.take().unwrap();
            assert_fails!(other.send(0, &1), Error::Forked);
            assert_fails!(other.recv_into(0, &mut 1), Error::Forked);
            assert_fails!(world.barrier(), Error::Forked);
            assert_fails!(receive.wait(), Error::Forked);
            drop((memory, send, world, other));
        });
        assert!(child());
        let ((_, loan, _), receive, send, (_world, other)) = handles.take().unwrap();
        loan.send(3)?;
        assert_contents(&receive.wait()?.1, 2, 3_000_000);
        send.wait()?;
        assert_contents(&other.recv(ANY_TAG)?, 1, 1000);
        Ok(())
    });
}

#[test]
fn a_death_is_seen_while_a_forked_child_lives_on() {
    job(2).losing(1).run(|world| {
        let (is_survivor, other) = pair(&world);
        if !is_survivor {
            let _child = os::fork(|| await_event("seen"));
            os::die();
        }
        assert_fails!(other.recv::<u8>(0), Error::Closed { peer: RANK_1, clean: false });
        announce("seen");
        Ok(())
    });
}

#[test]
fn signals_cause_no_error_and_neither_shorten_nor_restart_a_deadline() {
    job(2).run_before_init(|_| {
        os::interrupt_for_ever();
        let world = nearwire::init()?;
        let ((_, other), time, start) = (pair(&world), Duration::from_millis(200), Instant::now());
        assert_fails!(other.recv_deadline::<u8>(1, time), Error::Timeout { .. });
        assert!(start.elapsed() >= time);
        for (number, len) in COURSES.repeat(20).into_iter().enumerate() {
            let send = other.isend(0, contents(number, len))?;
            assert_contents(&other.recv(0)?, number, len);
            send.wait()?;
        }
        Ok(())
    });
}
