//! Nonblocking requests, scopes, and the calls that are built from them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use nearwire::{ANY_TAG, Error, Result, wait_all, wait_all_deadline, wait_any, wait_any_deadline};

use crate::harness::*;

const BRIEFLY: Duration = Duration::from_millis(5);

#[test]
fn wait_any_gives_requests_in_the_order_that_they_finish() {
    job(4).run_everywhere(|world| {
        if world.rank() > 0 {
            let root = world.channel(0)?;
            root.recv_into(0, &mut ())?;
            return root.send(0, &contents(world.rank(), 100_000));
        }
        let receives = (1..4).map(|rank| world.channel(rank)?.irecv(0, vec![0; 100_000]));
        let mut receives = receives.collect::<Result<Vec<_>>>()?;
        for rank in [2, 3, 1] {
            assert_fails!(wait_any_deadline(&receives, BRIEFLY), Error::Timeout { .. });
            assert!(!receives.iter().any(|receive| receive.test()));
            world.channel(rank)?.send(0, &())?;
            let (status, buffer) = receives.swap_remove(wait_any(&receives)?).wait()?;
            assert_eq!(status.source, rank);
            assert_contents(&buffer, rank, 100_000);
        }
        assert_fails!(wait_any(&receives), Error::InvalidArgument(_));
        Ok(())
    });
}

#[test]
fn sendrecv_shifts_any_size_round_a_ring_of_any_length() {
    for ranks in [1, 2, 5] {
        job(ranks).run_everywhere(|world| {
            let right = world.channel((world.rank() + 1) % ranks)?;
            let left = world.channel((world.rank() + ranks - 1) % ranks)?;
            for len in COURSES {
                let mut buffer = vec![0; len];
                right.sendrecv(1, &contents(world.rank(), len), &left, 1, &mut buffer)?;
                assert_contents(&buffer, left.peer(), len);
            }
            Ok(())
        });
    }
}

#[test]
fn a_timed_out_sendrecv_says_whether_its_message_went() {
    job(2).run_everywhere(|world| {
        let (is_sender, other) = pair(&world);
        if !is_sender {
            await_event("timed out");
            assert_eq!(other.recv::<u8>(ANY_TAG)?.len(), 8);
            assert_fails!(other.recv::<u8>(ANY_TAG), Error::Closed { .. });
            return Ok(());
        }
        let exchange =
            |len| other.sendrecv_deadline(0, &vec![0u8; len], &other, 0, &mut (), BRIEFLY);
        assert_fails!(exchange(3_000_000), Error::Timeout { withdrawn: true, .. });
        assert_fails!(exchange(8), Error::Timeout { withdrawn: false, .. });
        announce("timed out");
        Ok(())
    });
}

#[test]
fn a_sendrecv_whose_buffers_are_all_too_short_fails_and_loses_nothing() {
    job(2).run_everywhere(|world| {
        let (_, other) = pair(&world);
        for len in [1000, 100_000, 300_000] {
            let exchanged = other.sendrecv(0, &contents(len, len), &other, 0, &mut [0u8; 10]);
            assert_fails!(exchanged, Error::TooLong { capacity: 10, .. });
            assert_contents(&other.recv(0)?, len, len);
        }
        Ok(())
    });
}

#[test]
fn a_scope_ends_on_the_failure_of_a_request_whose_handle_outlives_it() {
    job(2).run_everywhere(|world| {
        let ((_, other), [mut short, mut unsent], mut kept) = (pair(&world), [0u8; 2], Vec::new());
        other.send(0, &1u64)?;
        let scoped = world.scope(|scope| {
            kept.push(scope.irecv(&other, 0, &mut short)?);
            scope.irecv(&other, 1, &mut unsent).map(drop)
        });
        assert_fails!(scoped, Error::TooLong { .. });
        assert_fails!(kept.remove(0).wait(), Error::TooLong { .. });
        world.barrier()
    });
}

#[test]
fn a_synchronous_send_waits_for_a_receive_and_not_for_a_probe() {
    job(2).run_everywhere(|world| {
        let (is_sender, other) = pair(&world);
        if is_sender {
            other.ssend(0, &())?;
            assert!(shared_path("receiving").exists());
            return Ok(());
        }
        other.probe(0)?;
        assert_fails!(other.probe_deadline(1, BRIEFLY * 10), Error::Timeout { .. });
        announce("receiving");
        other.recv_into(0, &mut ()).map(drop)
    });
}

#[test]
fn a_scope_that_fails_or_panics_cancels_what_is_unmatched() {
    job(2).run_everywhere(|world| {
        let (is_leader, other) = pair(&world);
        if !is_leader {
            world.barrier()?;
            assert_eq!(other.try_probe(ANY_TAG)?, None);
            return other.send(0, &contents(1, 100_000));
        }
        let (outgoing, mut incoming) = (contents(0, 3_000_000), vec![0; 100_000]);
        let mut abandon = |leave: fn() -> Result<()>| {
            world.scope(|scope| {
                std::mem::forget(scope.irecv(&other, 0, &mut incoming)?);
                scope.isend(&other, 0, &outgoing)?;
                leave()
            })
        };
        assert_fails!(abandon(|| Err(Error::Deadlock)), Error::Deadlock);
        assert!(catch_unwind(AssertUnwindSafe(|| abandon(|| panic!("on purpose")))).is_err());
        world.barrier()?;
        assert_contents(&other.recv(0)?, 1, 100_000);
        assert!(incoming.iter().all(|&byte| byte == 0));
        Ok(())
    });
}

#[test]
fn a_scope_finishes_forgotten_requests_and_reports_their_failures() {
    job(2).run_everywhere(|world| {
        let (_, other) = pair(&world);
        let (outgoing, mut incoming) = (contents(0, 3_000_000), vec![0; 3_000_000]);
        world.scope(|scope| {
            std::mem::forget(scope.irecv(&other, 0, &mut incoming)?);
            scope.isend(&other, 0, &outgoing).map(std::mem::forget)
        })?;
        assert!(incoming == outgoing);
        other.send(0, &1u64)?;
        let too_short = world.scope(|scope| scope.irecv(&other, 0, &mut incoming[..7]).map(drop));
        assert_fails!(too_short, Error::TooLong { len: 8, capacity: 7, .. });
        assert_eq!(*other.recv::<u64>(0)?, [1]);
        // The forgotten handles keep the endpoint open, and only a close makes sure of a remote send.
        world.close()
    });
}

#[test]
fn a_dropped_send_is_delivered_and_a_dropped_receive_takes_nothing() {
    job(2).run_everywhere(|world| {
        let (is_sender, other) = pair(&world);
        for (number, len) in COURSES.into_iter().enumerate() {
            // A receive that is already complete would take its message with it.
            let receive = (!is_sender).then(|| other.irecv(number as u32, vec![0u8; len]));
            meet(&world, &format!("posted {number}"));
            if is_sender {
                drop(other.isend(number as u32, contents(number, len))?);
            }
            meet(&world, &format!("sent {number}"));
            drop(receive.transpose()?);
        }
        if !is_sender {
            for (number, len) in COURSES.into_iter().enumerate() {
                assert_contents(&other.recv(ANY_TAG)?, number, len);
            }
        }
        world.close()
    });
}

#[test]
fn closing_finishes_a_send_that_is_under_way() {
    job(2).run_everywhere(|world| {
        let (is_sender, other) = pair(&world);
        let mut message = contents(usize::from(is_sender), 1_000_000);
        if !is_sender {
            other.recv_into(0, &mut message)?;
            assert_contents(&message, 1, 1_000_000);
            return Ok(());
        }
        let send = other.isend(0, message)?;
        world.close().and_then(|()| Ok(send.wait().map(drop)?))
    });
}

#[test]
fn closing_reports_a_send_that_was_never_taken() {
    job(2).set("CLOSE_TIMEOUT", "20ms").run_everywhere(|world| {
        let (is_sender, other) = pair(&world);
        if !is_sender {
            await_event("closed");
            assert_fails!(other.recv::<u8>(0), Error::Closed { .. } | Error::PeerLost { .. });
            return Ok(());
        }
        std::mem::forget(other.isend(0, contents(0, 3_000_000))?);
        assert_fails!(world.close(), Error::Undelivered { .. });
        announce("closed");
        assert_fails!(other.send(0, &()), Error::ClosedHere);
        assert_fails!(other.recv::<u8>(0), Error::ClosedHere);
        Ok(())
    });
}

#[test]
fn no_rank_leaves_a_barrier_before_all_have_entered() {
    job(7).run_everywhere(|world| {
        let wildcard = world.any().irecv(ANY_TAG, 0u64)?;
        for round in 0..effort(1000).min(50) {
            std::thread::sleep(Duration::from_micros(fastrand::u64(..1000)));
            announce(&format!("{round} {}", world.rank()));
            world.barrier()?;
            assert!((0..7).all(|rank| shared_path(&format!("{round} {rank}")).exists()));
        }
        assert_fails!(wildcard.cancel(), Error::Cancelled);
        Ok(())
    });
}

#[test]
fn each_thread_has_a_world_of_its_own() {
    job(3).run_everywhere(|world| {
        let serve = |number: usize| {
            let ticket = world.ticket().unwrap();
            std::thread::spawn(move || {
                let world = ticket.open()?;
                let right = world.channel((world.rank() + 1) % 3)?;
                let mut buffer = vec![0; 100_000];
                right.sendrecv(0, &contents(number, 100_000), &world.any(), 0, &mut buffer)?;
                assert_contents(&buffer, number, 100_000);
                Ok(())
            })
        };
        [0, 1, 2].map(serve).into_iter().try_for_each(|thread| thread.join().unwrap())
    });
}

#[test]
fn waiting_for_all_ends_at_the_first_failure_wherever_it_stands() {
    job(2).run_everywhere(|world| {
        let (_, other) = pair(&world);
        let mut requests = vec![other.irecv(1, vec![0u8; 9])?, other.irecv(2, vec![0; 9])?];
        other.send(2, &[0u8; 10])?;
        assert_fails!(wait_all(&requests), Error::TooLong { .. });
        assert_fails!(requests.remove(1).wait(), Error::TooLong { .. });
        assert_fails!(wait_all_deadline(&requests, BRIEFLY), Error::Timeout { .. });
        world.barrier()?;
        requests.push(other.isend(1, vec![5; 9])?);
        wait_all(requests.iter().filter(|request| !request.is_done()))?;
        assert!(requests.iter().all(nearwire::Request::is_done));
        world.barrier()
    });
}
