//! Once, intact and in order, or an error that changes nothing.

use std::time::Duration;

use nearwire::{ANY_TAG, Channel, Error, Result, World};

use crate::harness::*;

/// Each size at which a message's course changes.
const THRESHOLDS: [usize; 9] = [1, 8, 56, 1 << 10, 8 << 10, 16 << 10, 32 << 10, 256 << 10, 1 << 20];
const SEND_FORMS: usize = 6;
const RECEIVE_FORMS: usize = 7;

fn send_by(form: usize, world: &World, to: &Channel, bytes: &[u8]) -> Result<()> {
    match form {
        0 => to.send(0, bytes),
        1 => to.ssend(0, bytes),
        2 => world.scope(|scope| scope.isend(to, 0, bytes).map(drop)),
        3 => {
            let mut loan = to.loan(bytes.len() + 100)?;
            loan.truncate(bytes.len());
            loan.copy_from_slice(bytes);
            loan.send(0)
        }
        4 => {
            let mut buffer = world.alloc(bytes.len() + 3)?;
            buffer[3..].copy_from_slice(bytes);
            to.send(0, &buffer[3..])
        }
        _ => loop {
            match to.try_send(0, bytes) {
                Err(Error::Full { .. }) => std::thread::yield_now(),
                sent => return sent,
            }
        },
    }
}

fn receive_by(form: usize, world: &World, from: &Channel, len: usize) -> Result<Vec<u8>> {
    let mut room = vec![0xee; len + 6];
    let status = match form {
        0 => from.recv_into(0, &mut room[1..])?,
        1 => return Ok(from.recv(0)?.to_vec()),
        2 => world.scope(|scope| Ok(scope.irecv(from, ANY_TAG, &mut room[1..])?.wait()?.0))?,
        3 => world.any().recv_into(0, &mut room[1..][..from.probe(0)?.len])?,
        4 => from.recv_into_deadline(0, &mut room[1..], Duration::from_secs(1000))?,
        5 => {
            let mut buffer = world.alloc(len + 5)?;
            let status = from.recv_into(0, &mut buffer[5..])?;
            return Ok(buffer[5..][..status.len].to_vec());
        }
        _ => loop {
            match from.try_recv_into(0, &mut room[1..])? {
                Some(status) => break status,
                None => std::thread::yield_now(),
            }
        },
    };
    assert_eq!((status.source, status.tag), (from.peer(), 0));
    assert_eq!((room[0], &room[1 + len..]), (0xee, &[0xee; 5][..]), "bytes beside the message");
    Ok(room[1..][..status.len].to_vec())
}

#[test]
fn every_form_of_send_meets_every_form_of_receive_around_every_threshold() {
    job(2).run_each_way(|world| {
        let (is_sender, other) = pair(&world);
        let sizes = THRESHOLDS.into_iter().flat_map(|size| [size + 1, 0, size, 5, size - 1]);
        let forms = |len| (0..SEND_FORMS * RECEIVE_FORMS).map(move |forms| (forms, len));
        let mut cases: Vec<_> = sizes.flat_map(forms).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut cases);
        for (number, (forms, len)) in cases.into_iter().enumerate() {
            if is_sender {
                send_by(forms % SEND_FORMS, &world, &other, &contents(number, len))?;
            } else {
                assert_contents(&receive_by(forms / SEND_FORMS, &world, &other, len)?, number, len);
            }
        }
        Ok(())
    });
}

#[test]
fn sends_under_way_together_arrive_in_the_order_sent() {
    job(2).run_each_way(|world| {
        let (_, other) = pair(&world);
        let sizes = || THRESHOLDS.into_iter().flat_map(|size| [size + 1, size]).cycle().take(200);
        let sends = sizes().enumerate().map(|(number, len)| other.isend(0, contents(number, len)));
        let sends = sends.collect::<Result<Vec<_>>>()?;
        for (number, len) in sizes().enumerate() {
            assert_contents(&other.recv(0)?, number, len);
        }
        sends.into_iter().try_for_each(|send| Ok(send.wait().map(drop)?))
    });
}

/// The ring's counters have 16 bits, and a block's generation 8.
#[test]
fn a_long_stream_of_small_messages_wraps_every_counter() {
    job(2).run(|world| {
        let ((is_sender, other), mut random) = (pair(&world), fastrand::Rng::with_seed(2));
        let (mut number, mut buffer) = (0, [0; 3000]);
        while number < 1_500_000 {
            let (tag, len) = (random.u32(..3), [0, 1, 4, 8, 8, 8, 16, 24, 25, 56, 57, 3000]);
            let len = len[random.usize(..len.len())];
            for _ in 0..random.usize(1..if len > 56 { 4 } else { 200 }) {
                number += 1;
                if is_sender {
                    other.send(tag, &contents(number, len))?;
                } else {
                    let status = other.recv_into(ANY_TAG, &mut buffer)?;
                    assert_eq!(status.tag, tag);
                    assert_contents(&buffer[..status.len], number, len);
                }
            }
            if fastrand::u32(..2000) == 0 {
                std::thread::sleep(Duration::from_millis(30));
            }
        }
        Ok(())
    });
}

#[test]
fn all_three_ways_are_used() {
    const LEN: usize = 4 << 20;
    for (way, is_shared) in [("pipeline", false), ("kernel", false), ("pipeline", true)] {
        job(2).set("LARGE_COPY", way).run(|world| {
            crate::os::allow_kernel_copy();
            let (is_sender, other) = pair(&world);
            world.barrier()?;
            if is_sender {
                send_by(if is_shared { 4 } else { 0 }, &world, &other, &contents(0, LEN))?;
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
fn a_message_over_4_gib_has_its_exact_length_and_content() {
    const LEN: usize = (4 << 30) + 4099;
    // Marks are sparse, so that a private buffer to send from takes almost no memory.
    let marks = || (0..LEN).step_by(1_000_003).chain([LEN - 1]).zip((1..=255).cycle());
    job(2).run(|world| {
        let (is_sender, other) = pair(&world);
        let mut private = vec![0u8; LEN + 1];
        if is_sender {
            marks().for_each(|(at, mark)| private[at] = mark);
            other.send(0, &private[..LEN])?;
            world.scope(|scope| scope.isend(&other, 0, &private[..LEN]).map(drop))?;
            let mut shared = other.loan(LEN)?;
            marks().for_each(|(at, mark)| shared[at] = mark);
            other.send(0, &shared)?;
            return shared.send(0);
        }
        for _ in 0..4 {
            assert_eq!(other.recv_into(0, &mut private)?.len, LEN);
            marks().for_each(|(at, mark)| assert_eq!(std::mem::take(&mut private[at]), mark));
            assert!(private.chunks(4096).all(|page| page == &[0; 4096][..page.len()]));
        }
        Ok(())
    });
}

#[test]
fn a_send_that_finds_no_room_has_sent_nothing() {
    for len in COURSES {
        job(2).run(|world| {
            let (is_sender, other) = pair(&world);
            if !is_sender {
                await_event("full");
                for number in 0.. {
                    let message = other.recv::<u8>(ANY_TAG)?;
                    if message.status().tag == 1 {
                        assert_eq!(*message, usize::to_ne_bytes(number));
                        break;
                    }
                    assert_contents(&message, number, len);
                }
                return Ok(());
            }
            let is_refused = |&number: &usize| other.try_send(0, &contents(number, len)).is_err();
            let count = (0..).find(is_refused).unwrap();
            let mut loan = other.loan(len)?;
            loan.copy_from_slice(&contents(count, len));
            assert_fails!(other.try_send(0, &loan), Error::Full { .. });
            let failed = loan.try_send(0).unwrap_err();
            assert!(matches!(failed.error, Error::Full { .. }));
            let failed = failed.buffer.send_deadline(0, Duration::from_millis(5)).unwrap_err();
            assert!(matches!(failed.error, Error::Timeout { withdrawn: true, .. }));
            announce("full");
            failed.buffer.send(0)?;
            // Far more than the ring holds, at a receiver that has only just begun.
            let end = count + if len < 10_000 { 10 * count } else { 3 };
            (count + 1..end).try_for_each(|number| other.send(0, &contents(number, len)))?;
            other.send(1, &end)
        });
    }
}

/// Both sides give up at random moments. Exactly the sends that succeeded must arrive.
#[test]
fn timeouts_on_both_sides_neither_lose_nor_repeat_a_message() {
    job(2).run_each_way(|world| {
        let ((is_sender, other), mut shared) = (pair(&world), world.alloc::<u8>(3_000_000)?);
        let mut private = vec![0; shared.len()];
        for (number, len) in COURSES.into_iter().cycle().take(240).enumerate() {
            let message = contents(number, len);
            for attempt in 0.. {
                let buffer =
                    if fastrand::bool() { &mut shared[..len] } else { &mut private[..len] };
                let time = Duration::from_micros(fastrand::u64(..20 << attempt.min(20)));
                let result = if is_sender {
                    buffer.copy_from_slice(&message);
                    match number / COURSES.len() % 2 {
                        0 => other.send_deadline(0, buffer, time),
                        _ => other.ssend_deadline(0, buffer, time),
                    }
                } else if fastrand::bool() {
                    other.recv_into_deadline(0, buffer, time).map(drop)
                } else {
                    world.scope(|scope| {
                        Ok(scope.irecv(&other, 0, &mut *buffer)?.wait_deadline(time).map(drop)?)
                    })
                };
                assert!(result.is_err() || *buffer == message, "message {number} of {len} bytes");
                buffer.fill(0xee);
                match result {
                    Err(Error::Timeout { withdrawn: true, .. }) => std::thread::yield_now(),
                    Err(error) => return Err(error),
                    Ok(()) => break,
                }
                assert!(buffer.iter().all(|&byte| byte == 0xee), "a write after the timeout");
            }
        }
        world.barrier()?;
        assert!(!matches!(other.try_probe(ANY_TAG), Ok(Some(_))));
        Ok(())
    });
}

#[test]
fn a_message_that_does_not_fit_stays_receivable() {
    job(2).run_each_way(|world| {
        let (is_sender, other) = pair(&world);
        for (number, size) in COURSES.into_iter().map(|size| size + 3).enumerate() {
            if is_sender {
                (0..2).try_for_each(|_| other.send(0, &contents(number, size)))?;
                continue;
            }
            let mut short = vec![0xee; size - 1];
            assert_fails!(
                other.recv_into(0, &mut short),
                Error::TooLong { len, capacity, .. } if (len, capacity) == (size, size - 1)
            );
            assert!(short.iter().all(|&byte| byte == 0xee));
            assert_fails!(other.recv::<f64>(0), Error::WrongType { element: 8, .. });
            assert_contents(&other.recv(0)?, number, size);
            assert_eq!(crate::os::receive_truncated(&other, &mut short).len, size);
            assert!(short == contents(number, size)[..size - 1]);
        }
        Ok(())
    });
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
fn small_sends_need_no_receive_while_the_stated_credit_lasts() {
    job(2).run(|world| {
        let (_, other) = pair(&world);
        for (round, (len, count)) in
            [(0, 200), (1 << 10, 200), (8 << 10, 25)].repeat(5).into_iter().enumerate()
        {
            (0..count).try_for_each(|number| other.send(0, &contents(number, len)))?;
            meet(&world, &format!("sent {round}"));
            for number in 0..count {
                assert_contents(&other.recv(0)?, number, len);
            }
            meet(&world, &format!("received {round}"));
        }
        Ok(())
    });
}

#[test]
fn messages_held_in_place_stall_no_others_and_keep_their_bytes() {
    job(2).run(|world| {
        let (is_sender, other) = pair(&world);
        let sizes = [8, 100, 5000, 20_000].into_iter().cycle().take(8000).enumerate();
        if is_sender {
            return sizes.into_iter().try_for_each(|(number, len)| {
                send_by(number % 3 * 3, &world, &other, &contents(number, len))
            });
        }
        let mut held = Vec::new();
        for (number, len) in sizes {
            held.extend(Some((other.recv(0)?, number, len)).filter(|_| number % 5 < 2));
        }
        assert_fails!(other.probe(0), Error::Closed { clean: true, .. });
        drop((world, other));
        held.iter().for_each(|(message, number, len)| assert_contents(message, *number, *len));
        Ok(())
    });
}

#[test]
fn a_wait_for_one_peer_moves_the_transfers_with_another() {
    job(3).run_each_way(|world| {
        let [first, second, third] = [0, 1, 2].map(|rank| world.channel(rank).unwrap());
        match world.rank() {
            0 => {
                let receive = second.irecv(0, vec![0; 5_000_000])?;
                let send = second.isend(0, contents(1, 5_000_000))?;
                third.recv_into(0, &mut ())?;
                assert_contents(&receive.wait()?.1, 2, 5_000_000);
                send.wait()?;
            }
            1 => {
                assert_contents(&first.recv(0)?, 1, 5_000_000);
                first.send(0, &contents(2, 5_000_000))?;
                third.send(0, &())?;
            }
            _ => first.send(0, &second.recv::<u8>(0)?)?,
        }
        Ok(())
    });
}

#[test]
fn a_flood_of_unmatched_messages_waits_behind_a_later_tag() {
    const COUNT: u32 = 500_000;
    job(2).run(|world| {
        let (is_sender, other) = pair(&world);
        if is_sender {
            return (0..=COUNT).try_for_each(|tag| other.send(tag, &tag));
        }
        // In this order, a search that is linear in the queue would take hours.
        for tag in (0..=COUNT).rev() {
            assert_eq!(*other.recv::<u32>(tag)?, [tag]);
        }
        let peak = crate::os::status("self", "VmHWM").unwrap();
        let kibibytes: u32 = peak.trim_end_matches(" kB").parse().unwrap();
        assert!(kibibytes < COUNT / 2, "{peak} is over 512 bytes a message");
        Ok(())
    });
}

#[test]
fn past_the_unmatched_limit_a_stuck_receive_says_so_and_nothing_is_lost() {
    for len in [8, 5000, 100_000] {
        job(2).set("UNMATCHED_LIMIT", "256k").set("LARGE_COPY", "pipeline").run(|world| {
            let (is_sender, other) = pair(&world);
            if is_sender {
                let sends = (0..3000).map(|number| other.isend(0, contents(number, len)));
                let sends = sends.collect::<Result<Vec<_>>>()?;
                other.send(1, &())?;
                return sends.into_iter().try_for_each(|send| Ok(send.wait().map(drop)?));
            }
            let error = other.recv::<u8>(1).unwrap_err();
            assert_mentions(error, &["rank 0", "262144", "NEARWIRE_UNMATCHED_LIMIT"]);
            for number in 0..3000 {
                assert_contents(&other.recv(0)?, number, len);
            }
            other.recv::<u8>(1).map(drop)
        });
    }
}
