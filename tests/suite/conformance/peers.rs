//! Peers that exit, die, stop, fork or never start.

use std::time::{Duration, Instant};

use nearwire::{ANY_TAG, Error, Peer, Result};

use crate::harness::*;
use crate::os;

const RANK_1: Peer = Peer::Rank(1);

#[test]
fn a_close_delivers_every_completed_send_to_a_receiver_that_comes_later() {
    job(2).run_everywhere(|world| {
        let ((is_receiver, other), sizes) = (pair(&world), [0, 8, 57, 8192, 8192]);
        if !is_receiver {
            await_event("written");
            sizes
                .into_iter()
                .enumerate()
                .try_for_each(|(number, len)| other.send(0, &contents(number, len)))?;
            world.close()?;
            announce("closed");
            return Ok(());
        }
        // Closing a socket with this unread resets the connection.
        other.send(0, &1u8)?;
        announce("written");
        await_event("closed");
        for (number, len) in sizes.into_iter().enumerate() {
            assert_contents(&other.recv(0)?, number, len);
        }
        for result in [other.recv::<u8>(0).map(drop), other.send(0, &())] {
            assert_fails!(result, Error::Closed { peer: RANK_1, clean: true });
        }
        Ok(())
    });
}

#[test]
fn an_exit_or_a_panic_never_passes_for_a_close() {
    for is_panic in [false, true] {
        job(2).losing(1).run_everywhere(|world| {
            match world.rank() {
                0 => assert_died(world.channel(1)?.recv::<u8>(0), 1),
                _ if is_panic => panic!("on purpose"),
                _ => std::process::exit(0),
            }
            Ok(())
        });
    }
}

#[test]
fn a_peer_that_leaves_many_streams_unread_fails_them_all() {
    job(2).run_everywhere(|world| {
        let (is_sender, other) = pair(&world);
        if !is_sender {
            other.probe(1)?;
            await_event("sending");
            world.close()?;
            announce("closed");
            return Ok(());
        }
        other.send(1, &())?;
        let sends = (0..effort(20_000)).map(|_| other.isend(0, vec![0u8; 9000]));
        let sends = sends.collect::<Result<Vec<_>>>()?;
        announce("sending");
        await_event("closed");
        assert_fails!(other.isend(0, vec![0u8; 9000])?.wait(), Error::Closed { .. });
        let ends = sends.into_iter().map(|send| send.wait().map_err(Error::from));
        assert!(ends.into_iter().all(|end| matches!(end, Ok(_) | Err(Error::Closed { .. }))));
        Ok(())
    });
}

#[test]
fn a_receive_from_a_peer_that_has_ended_fails_with_no_wait() {
    job(2).losing(1).run_everywhere(|world| {
        let (is_survivor, other) = pair(&world);
        if !is_survivor {
            os::die();
        }
        assert_died(other.probe(0), 1);
        let receives = [other.irecv(0, 0u8)?, world.channel(0)?.isend(0, 0u8)?];
        assert_eq!(nearwire::wait_any(&receives)?, 0);
        Ok(())
    });
}

#[test]
fn a_death_is_reported_while_other_peers_keep_a_rank_busy() {
    for is_named in [false, true] {
        job(3).losing(1).run_everywhere(|world| {
            let [first, second, third] = [0, 1, 2].map(|rank| world.channel(rank).unwrap());
            match world.rank() {
                0 if is_named => {
                    let mut receives = vec![second.irecv(0, 0u64)?, third.irecv(0, 0u64)?];
                    while nearwire::wait_any(&receives)? == 1 {
                        receives[1] = third.irecv(0, 0u64)?;
                        std::thread::sleep(Duration::from_micros(100));
                    }
                    assert_died(receives.remove(0).wait().map_err(Error::from), 1);
                }
                0 => loop {
                    match world.any().recv_into(0, &mut 0u64) {
                        Ok(_) => std::thread::sleep(Duration::from_micros(100)),
                        died => break assert_died(died, 1),
                    }
                },
                1 => os::die(),
                _ => {
                    while first.send(0, &0u64).is_ok() {
                        std::thread::sleep(Duration::from_micros(20));
                    }
                }
            }
            Ok(())
        });
    }
}

/// Rank 1 is killed at a random moment of sending, receiving or lending, in every size.
#[test]
fn a_kill_at_any_moment_names_the_rank_and_shows_no_torn_message() {
    for _ in 0..if guest().is_some() { 2 } else { 8 } {
        job(3).losing(1).run_everywhere(|world| {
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
            assert_cut_off(error, 1);
            world.channel(2)?.send(0, &contents(7, 100_000))?;
            assert_contents(&world.channel(2)?.recv(0)?, 7, 100_000);
            Ok(())
        });
    }
}

#[test]
fn every_kind_of_wait_ends_when_its_peer_dies() {
    job(9).losing(1).run_everywhere(|world| {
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
        assert_died(result, 1);
        Ok(())
    });
}

#[test]
fn a_barrier_fails_everywhere_and_blames_the_dead_rank() {
    job(9).losing(1).run_everywhere(|world| {
        if world.rank() == 1 {
            os::die_after(Duration::from_micros(fastrand::u64(..20_000)));
        }
        let result = std::iter::repeat_with(|| world.barrier()).collect::<Result<()>>();
        assert_died(result, 1);
        assert_died(world.barrier(), 1);
        // Nobody may learn of it merely because a neighbour has left.
        announce(&format!("told {}", world.rank()));
        (0..9).filter(|&rank| rank != 1).for_each(|rank| await_event(&format!("told {rank}")));
        Ok(())
    });
}

#[test]
fn an_any_source_receive_reports_a_death_once_and_goes_on() {
    job(4).losing(1).run_everywhere(|world| match world.rank() {
        0 => {
            assert_died(world.any().recv::<u8>(0), 1);
            announce("reported");
            assert_eq!(world.any().recv::<u8>(0)?.status().source, 3);
            assert_fails!(world.any().recv::<u8>(0), Error::Closed { .. } | Error::PeerLost { .. });
            Ok(())
        }
        1 => os::die(),
        2 => Ok(()),
        _ => (await_event("reported"), world.channel(0)?.send(0, &())).1,
    });
}

#[test]
fn a_peer_that_is_stopped_past_every_timeout_is_not_dead() {
    job(2).set("PEER_TIMEOUT", "2s").run_everywhere(|world| {
        let (is_sender, other) = pair(&world);
        let rounds = if carrier() == Carrier::Guests { 20 } else { 500 };
        let mut sizes = [8, 8192, 100_000].repeat(rounds).into_iter().enumerate();
        if is_sender {
            return sizes.try_for_each(|(number, len)| other.send(0, &contents(number, len)));
        }
        // Past the adapter's retries too.
        os::stop_for(if carrier() == Carrier::Shm { 0.5 } else { 5.0 });
        for (number, len) in sizes {
            assert_contents(&other.recv(0)?, number, len);
        }
        Ok(())
    });
}

#[test]
fn a_forked_child_gets_errors_and_harms_nobody() {
    job(2).run_everywhere(|world| {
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
    job(2).losing(1).run_everywhere(|world| {
        let (is_survivor, other) = pair(&world);
        if !is_survivor {
            let _child = os::fork(|| await_event("seen"));
            os::die();
        }
        assert_died(other.recv::<u8>(0), 1);
        announce("seen");
        Ok(())
    });
}

#[test]
fn signals_cause_no_error_and_neither_shorten_nor_restart_a_deadline() {
    job(2).run_everywhere(|world| {
        os::interrupt_for_ever();
        let ((_, other), time, start) = (pair(&world), Duration::from_millis(200), Instant::now());
        assert_fails!(other.recv_deadline::<u8>(1, time), Error::Timeout { .. });
        assert!(start.elapsed() >= time);
        for (number, len) in COURSES.repeat(effort(20)).into_iter().enumerate() {
            let send = other.isend(0, contents(number, len))?;
            assert_contents(&other.recv(0)?, number, len);
            send.wait()?;
        }
        Ok(())
    });
}
