//! What holds within one node only, or needs no peer.

use std::time::Duration;

use nearwire::{ANY_TAG, Error, Peer, Result};

use crate::harness::*;
use crate::os;

const RANK_1: Peer = Peer::Rank(1);

#[test]
fn all_three_ways_are_used() {
    const LEN: usize = 4 << 20;
    for (way, is_shared) in [("pipeline", false), ("kernel", false), ("pipeline", true)] {
        job(2).set("LARGE_COPY", way).run(|world| {
            crate::os::allow_kernel_copy();
            let (is_sender, other) = pair(&world);
            world.barrier()?;
            if is_sender {
                let (private, mut shared) = (contents(0, LEN), world.alloc(LEN)?);
                shared.copy_from_slice(&private);
                other.send(0, if is_shared { &shared[..] } else { &private })?;
            } else {
                assert_contents(&other.recv(0)?, 0, LEN);
                let counters = other.counters();
                let moved = [counters.pipelined, counters.kernel_copied, counters.heap_copied];
                let mut expected = [0; 3];
                expected[if is_shared { 2 } else { usize::from(way == "kernel") }] = LEN as u64;
                assert_eq!(moved, expected);
            }
            world.barrier()
        });
    }
}

#[test]
fn views_are_aligned_for_their_type_or_refused() {
    #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C, align(32))]
    struct Vector([u8; 32]);
    #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C, align(128))]
    struct Wide([u8; 128]);
    let channel = nearwire::init().unwrap().channel(0).unwrap();
    for count in [0, 1, 2, 1000] {
        channel.send(0, &contents(0, count * 32 + 1)[1..]).unwrap();
        assert_fails!(channel.recv::<Wide>(0), Error::InvalidArgument(_));
        let view = channel.recv::<Vector>(0).unwrap();
        assert!(bytemuck::cast_slice::<_, u8>(&view) == &contents(0, count * 32 + 1)[1..]);
    }
}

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
fn a_rank_sends_any_size_to_itself_and_is_told_of_a_wait_that_cannot_end() -> Result<()> {
    let world = nearwire::init()?;
    let (own, sizes) = (world.channel(0)?, || COURSES.into_iter().cycle().take(120).enumerate());
    sizes().try_for_each(|(number, len)| own.send(0, &contents(number, len)))?;
    for (number, len) in sizes() {
        assert_contents(&own.recv(0)?, number, len);
    }
    assert_fails!(own.recv::<u8>(0), Error::Deadlock);
    assert_fails!(world.any().probe(0), Error::Deadlock);
    assert_fails!(own.ssend(0, &1), Error::Deadlock);
    assert_eq!(own.try_probe(ANY_TAG)?, None);
    Ok(())
}

#[test]
fn bad_arguments_name_their_cause() -> Result<()> {
    let (world, another) = (nearwire::init()?, nearwire::init()?);
    let own = world.channel(0)?;
    assert_mentions(world.channel(1).unwrap_err(), &["no rank 1"]);
    assert_mentions(own.send(ANY_TAG, &1).unwrap_err(), &["ANY_TAG"]);
    assert_mentions(own.loan::<()>(1).unwrap_err(), &["size 0"]);
    for len in [1 << 50, usize::MAX] {
        assert_mentions(world.alloc::<f64>(len).unwrap_err(), &["NEARWIRE_HEAP_LIMIT"]);
    }
    let mixed = another.scope(|scope| scope.isend(&own, 0, &1).map(drop));
    assert_mentions(mixed.unwrap_err(), &["two endpoints"]);
    assert_mentions(own.close().unwrap_err(), &["World"]);
    Ok(())
}

/// A peer that is killed while awake leaves the link looking as if it were watched.
#[test]
fn a_send_long_after_a_busy_peer_was_killed_fails() {
    job(2).losing(1).run(|world| {
        let (is_survivor, other) = pair(&world);
        let pid = swap_pids(&other);
        (0..1000).try_for_each(|_| other.sendrecv(0, &0u64, &other, 0, &mut 0u64).map(drop))?;
        if !is_survivor {
            os::die();
        }
        eventually(|| os::has_ended(pid));
        std::thread::sleep(Duration::from_millis(100));
        assert_died(other.send(1, &0u64), 1);
        Ok(())
    });
}

#[test]
fn more_small_messages_can_be_kept_than_a_heap_has_blocks() {
    const COUNT: u64 = 1_100_000;
    job(2).run(|world| {
        let (is_sender, other) = pair(&world);
        if is_sender {
            return (0..COUNT).try_for_each(|number| other.send(0, &[number; 8]));
        }
        let kept = (0..COUNT).map(|_| other.recv::<u64>(0)).collect::<Result<Vec<_>>>()?;
        assert!((0..).zip(kept).all(|(number, message)| *message == [number; 8]));
        Ok(())
    });
}

#[test]
fn loans_of_one_size_cannot_use_up_the_blocks_of_the_others() -> Result<()> {
    let own = nearwire::init()?.channel(0)?;
    let loans: Vec<_> =
        std::iter::repeat_with(|| own.loan::<u8>(64)).map_while(Result::ok).collect();
    assert_fails!(own.loan::<u8>(64), Error::Limit { value, .. } if value == loans.len() as u64);
    own.send(0, &[0u8; 1000])?;
    drop(loans);
    own.send(0, &[0u8; 64])
}

#[test]
fn receives_that_never_have_to_wait_still_move_a_send() {
    job(3).set("LARGE_COPY", "pipeline").run(|world| {
        let [first, second, third] = [0, 1, 2].map(|rank| world.channel(rank).unwrap());
        match world.rank() {
            0 => {
                let send = third.isend(0, contents(0, 2_000_000))?;
                while !shared_path("delivered").exists() {
                    second.irecv(0, 0u64)?.wait()?;
                    std::thread::sleep(Duration::from_micros(200));
                }
                send.wait()?;
            }
            1 => while first.send(0, &0u64).is_ok() {},
            _ => {
                assert_contents(&first.recv(0)?, 0, 2_000_000);
                announce("delivered");
            }
        }
        Ok(())
    });
}

#[test]
fn a_rank_killed_at_any_step_of_start_up_is_an_error_for_the_others() {
    for carrier in [Carrier::Shm, Carrier::Tcp] {
        for step in 0..20 {
            job(4).over(carrier).set("START_TIMEOUT", "5 s").losing(1).run_before_init(|rank| {
                std::fs::write(shared_path(&format!("pid {rank}")), std::process::id().to_string())
                    .unwrap();
                announce(&format!("running {rank}"));
                (0..4).for_each(|rank| await_event(&format!("running {rank}")));
                if rank == 1 {
                    os::die_after(Duration::from_micros(step * step * 20));
                    let _world = nearwire::init();
                    std::thread::sleep(Duration::MAX);
                }
                let error =
                    nearwire::init().and_then(|world| world.channel(1)?.probe(0)).unwrap_err();
                let pid = std::fs::read_to_string(shared_path("pid 1")).unwrap();
                match error {
                    // A rank that comes late also misses those that have given up by then.
                    Error::MissingRanks { ranks } => assert!(ranks.contains(&1), "{ranks:?}"),
                    Error::Startup(reason) if reason.contains(&format!("pid {pid},")) => {}
                    error => assert_mentions(error, &["rank 1"]),
                }
                Ok(())
            });
        }
    }
}

/// A receiver answers in the block that it has just read, where the sizes allow.
#[test]
fn answers_of_any_size_and_form_arrive_and_stay_whole_after_their_sender_dies() {
    const SIZES: [usize; 9] = [257, 512, 513, 1000, 1000, 4096, 20_000, 32_768, 32_769];
    job(2).losing(1).run(|world| {
        let (is_survivor, other) = pair(&world);
        let (mut random, mut kept) = (fastrand::Rng::with_seed(1), Vec::new());
        let (mut len, mut buffer) = (1000, vec![0; 40_000]);
        for number in 0..4000 {
            len = if random.u8(..4) == 0 { random.choice(SIZES).unwrap() } else { len };
            let (is_lent, slack, form) = (random.u8(..4) == 0, random.usize(..2), random.u8(..4));
            match (number % 2 == world.rank(), form) {
                (true, _) if is_lent => {
                    let mut loan = other.loan(len << (3 * slack))?;
                    loan.truncate(len);
                    loan.copy_from_slice(&contents(number, len));
                    loan.send(0)?;
                }
                (true, _) => other.send(0, &contents(number, len))?,
                (false, 0) if kept.len() < 100 => kept.push((number, len, other.recv(0)?)),
                (false, _) => {
                    // A probe sends the message by way of the unmatched ones.
                    (form == 1).then(|| other.probe(0)).transpose()?;
                    let received = other.recv_into(0, &mut buffer)?.count::<u8>();
                    assert_contents(&buffer[..received], number, len);
                }
            }
        }
        world.barrier()?;
        if !is_survivor {
            os::die();
        }
        assert_died(other.probe(0), 1);
        // Whatever the death has freed is written over.
        let own = world.channel(0)?;
        assert_fails!(own.probe_deadline(0, Duration::from_millis(50)), Error::Timeout { .. });
        let lend = |len| own.loan::<u8>(len).map(|mut loan| (loan.fill(0), loan));
        let _loans = SIZES.repeat(200).into_iter().map(lend).collect::<Result<Vec<_>>>()?;
        kept.iter().for_each(|(number, len, message)| assert_contents(message, *number, *len));
        Ok(())
    });
}

/// As that, in the chunks of a stream.
#[test]
fn streams_of_any_size_cross_and_the_last_outlives_its_sender() {
    const SIZES: [usize; 7] = [32_769, 65_536, 65_537, 100_000, 150_000, 262_144, 700_001];
    job(2).losing(1).run(|world| {
        let (is_survivor, other) = pair(&world);
        let (mut random, mut buffer) = (fastrand::Rng::with_seed(2), vec![0; 700_001]);
        for number in 0..600 {
            let lens = [(); 2].map(|()| random.choice(SIZES).unwrap());
            let (ours, len) = (contents(number, lens[world.rank()]), lens[other.peer()]);
            let received = match random.usize(..3) {
                2 => other.sendrecv(0, &ours, &other, 0, &mut buffer)?,
                sender if sender == other.peer() => other.recv_into(0, &mut buffer)?,
                _ => {
                    other.send(0, &ours)?;
                    continue;
                }
            };
            assert_contents(&buffer[..received.bytes], number, len);
        }
        if !is_survivor {
            other.recv_into(1, &mut buffer)?;
            other.send(2, &contents(2, 65_536))?;
            os::die();
        }
        other.send(1, &contents(1, 65_536))?;
        assert_died(other.probe(3), 1);
        assert_contents(&other.recv(2)?, 2, 65_536);
        Ok(())
    });
}

#[test]
fn messages_that_are_kept_do_not_make_a_stream_wait_for_its_receive() {
    job(2).run(|world| {
        let (is_sender, other) = pair(&world);
        if is_sender {
            (0..100).try_for_each(|number| other.send(0, &contents(number, 30_000)))?;
            other.recv_into(0, &mut ())?;
            other.send_deadline(1, &contents(0, 100_000), Duration::from_secs(20))?;
            announce("sent");
            return Ok(());
        }
        let _kept = (0..100).map(|_| other.recv::<u8>(0)).collect::<Result<Vec<_>>>()?;
        other.send(0, &())?;
        await_event("sent");
        assert_contents(&other.recv(1)?, 0, 100_000);
        Ok(())
    });
}
