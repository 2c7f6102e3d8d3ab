//! Once, intact and in order, or an error that changes nothing.

use std::time::Duration;

use nearwire::{ANY_TAG, Channel, Error, Failed, Result, World};

use crate::harness::*;

/// Each size at which a message's course changes.
const THRESHOLDS: [usize; 12] =
    [1, 8, 16, 56, 256, 1 << 10, 8 << 10, 16 << 10, 32 << 10, 192 << 10, 256 << 10, 1 << 20];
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
        3 => world.any().recv_into(0, &mut room[1..][..from.probe(0)?.bytes])?,
        4 => from.recv_into_deadline(0, &mut room[1..], Duration::from_secs(1000))?,
        5 => {
            let mut buffer = world.alloc(len + 5)?;
            let status = from.recv_into(0, &mut buffer[5..])?;
            return Ok(buffer[5..][..status.bytes].to_vec());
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
    Ok(room[1..][..status.bytes].to_vec())
}

#[test]
fn every_form_of_send_meets_every_form_of_receive_around_every_threshold() {
    job(2).run_everywhere(|world| {
        let (is_sender, other) = pair(&world);
        let sizes = THRESHOLDS.into_iter().flat_map(|size| [size + 1, 0, size, 5, size - 1]);
        let forms = |len| (0..SEND_FORMS * RECEIVE_FORMS).map(move |forms| (forms, len));
        let mut cases: Vec<_> = sizes.flat_map(forms).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut cases);
        cases.truncate(effort(cases.len() * 20));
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
    job(2).run_everywhere(|world| {
        let (_, other) = pair(&world);
        let sizes = || {
            THRESHOLDS
                .into_iter()
                .flat_map(|size| [size + 1, size])
                .cycle()
                .take(effort(4000).min(200))
        };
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
    job(2).run_everywhere(|world| {
        let ((is_sender, other), mut random) = (pair(&world), fastrand::Rng::with_seed(2));
        let (mut number, mut buffer) = (0, [0; 3000]);
        while number < effort(1_500_000) {
            let (tag, len) = (random.u32(..3), [0, 1, 4, 8, 8, 8, 16, 24, 25, 56, 57, 3000]);
            let len = len[random.usize(..len.len())];
            for _ in 0..random.usize(1..if len > 56 { 4 } else { 200 }) {
                number += 1;
                if is_sender {
                    other.send(tag, &contents(number, len))?;
                } else {
                    let status = other.recv_into(ANY_TAG, &mut buffer)?;
                    assert_eq!(status.tag, tag);
                    assert_contents(&buffer[..status.bytes], number, len);
                }
            }
            if fastrand::u32(..2000) == 0 {
                std::thread::sleep(Duration::from_millis(30));
            }
        }
        Ok(())
    });
}

fn take_apart<B>(result: Result<(), Failed<B>>) -> (Result<()>, Option<B>) {
    result.map_or_else(|failed| (Err(failed.error), Some(failed.buffer)), |()| (Ok(()), None))
}

#[test]
fn a_send_that_finds_no_room_has_sent_nothing() {
    for len in COURSES {
        job(2).run_everywhere(|world| {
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
            // Between nodes room may come free at any time, so each form is tried until it finds none.
            let (mut count, briefly) = (0, Duration::from_millis(5));
            for form in 0..3 {
                loop {
                    let mut loan = other.loan(len)?;
                    loan.copy_from_slice(&contents(count, len));
                    let (sent, unsent) = match form {
                        0 => (other.try_send(0, &loan), Some(loan)),
                        1 => take_apart(loan.try_send(0)),
                        _ => take_apart(loan.send_deadline(0, briefly)),
                    };
                    match (sent, form) {
                        (Ok(()), _) => count += 1,
                        (Err(Error::Full { .. }), 0 | 1)
                        | (Err(Error::Timeout { withdrawn: true, .. }), 2) => {
                            break assert_contents(&unsent.unwrap(), count, len);
                        }
                        (Err(error), _) => return Err(error),
                    }
                }
            }
            announce("full");
            // Far more than the ring holds, at a receiver that has only just begun.
            let end = count + if len < 10_000 { effort(10 * count) } else { 3 };
            (count..end).try_for_each(|number| other.send(0, &contents(number, len)))?;
            other.send(1, &end)
        });
    }
}

/// Both sides give up at random moments. Exactly the sends that succeeded must arrive.
#[test]
fn timeouts_on_both_sides_neither_lose_nor_repeat_a_message() {
    job(2).run_everywhere(|world| {
        let ((is_sender, other), mut shared) = (pair(&world), world.alloc::<u8>(3_000_000)?);
        let mut private = vec![0; shared.len()];
        for (number, len) in COURSES.into_iter().cycle().take(effort(2400).min(240)).enumerate() {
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
    job(2).run_everywhere(|world| {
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
            assert_fails!(other.recv::<f64>(0), Error::WrongType { element_size: 8, .. });
            assert_contents(&other.recv(0)?, number, size);
            assert_eq!(crate::os::receive_truncated(&other, &mut short).bytes, size);
            assert!(short == contents(number, size)[..size - 1]);
        }
        Ok(())
    });
}

#[test]
fn small_sends_need_no_receive_while_the_stated_credit_lasts() {
    job(2).run_everywhere(|world| {
        let (_, other) = pair(&world);
        let (small, large) = if carrier() == Carrier::Shm { (200, 25) } else { (32, 8) };
        let rounds = [(0, small), (1 << 10, small), (8 << 10, large)].repeat(5);
        for (round, (len, count)) in rounds.into_iter().enumerate() {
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
    job(2).run_everywhere(|world| {
        let (is_sender, other) = pair(&world);
        let sizes =
            [8, 100, 5000, 20_000].into_iter().cycle().take(effort(40_000).min(8000)).enumerate();
        if is_sender {
            return sizes.into_iter().try_for_each(|(number, len)| {
                send_by(number % 3 * 3, &world, &other, &contents(number, len))
            });
        }
        let mut held = Vec::new();
        for (number, len) in sizes {
            held.extend((number % 5 < 2).then_some((other.recv(0)?, number, len)));
        }
        assert_fails!(other.probe(0), Error::Closed { clean: true, .. });
        drop((world, other));
        held.iter().for_each(|(message, number, len)| assert_contents(message, *number, *len));
        Ok(())
    });
}

#[test]
fn a_wait_for_one_peer_moves_the_transfers_with_another() {
    job(3).run_everywhere(|world| {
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
    job(2).run_everywhere(|world| {
        let ((is_sender, other), count) = (pair(&world), effort(500_000) as u32);
        if is_sender {
            return (0..=count).try_for_each(|tag| other.send(tag, &tag));
        }
        // In this order, a search that is linear in the queue would take hours.
        for tag in (0..=count).rev() {
            assert_eq!(*other.recv::<u32>(tag)?, [tag]);
        }
        let peak = crate::os::status("self", "VmHWM").unwrap();
        let kibibytes: u32 = peak.trim_end_matches(" kB").parse().unwrap();
        assert!(kibibytes < count / 2 + 20_000, "{peak} is over 512 bytes a message");
        Ok(())
    });
}

#[test]
fn past_the_unmatched_limit_a_stuck_receive_says_so_and_nothing_is_lost() {
    for len in [8, 5000, 100_000] {
        job(2).set("UNMATCHED_LIMIT", "256k").run_everywhere(|world| {
            // Enough to pass the limit even where only each message's offer counts.
            let ((is_sender, other), count) = (
                pair(&world),
                if carrier() == Carrier::Guests { 1500.min(6_000_000 / len) } else { 3000 },
            );
            if is_sender {
                let sends = (0..count).map(|number| other.isend(0, contents(number, len)));
                let sends = sends.collect::<Result<Vec<_>>>()?;
                other.send(1, &())?;
                return sends.into_iter().try_for_each(|send| Ok(send.wait().map(drop)?));
            }
            let error = other.recv::<u8>(1).unwrap_err();
            assert_mentions(error, &["rank 0", "262144", "NEARWIRE_UNMATCHED_LIMIT"]);
            for number in 0..count {
                assert_contents(&other.recv(0)?, number, len);
            }
            other.recv::<u8>(1).map(drop)
        });
    }
}

#[test]
fn ten_rings_of_messages_wait_for_a_sleeping_receiver_and_go_on_after_a_long_idle() {
    job(2).run_everywhere(|world| {
        let ((is_sender, other), count) = (pair(&world), effort(10 * 256 * 7).max(300));
        // The first pause outlasts the watch on a link, and the second the heap's unused blocks.
        for (round, pause) in [50, 2200].into_iter().enumerate() {
            if is_sender == (round == 1) {
                std::thread::sleep(Duration::from_millis(pause));
            }
            for number in 0..count {
                let len = if number % 100 == 0 { 5000 } else { 8 };
                if is_sender {
                    other.send(0, &contents(number, len))?;
                } else {
                    assert_contents(&other.recv(0)?, number, len);
                }
            }
        }
        Ok(())
    });
}

/// Only a long run of like messages opens the lanes, the annex and the replies.
#[test]
fn steady_talk_in_short_messages_keeps_every_byte_and_its_order() {
    job(2).run_everywhere(|world| {
        let ((is_first, other), mut random) = (pair(&world), fastrand::Rng::with_seed(7));
        let (mut len, mut tag, mut burst, mut form) = (8, 0, 1, 0);
        for turn in 0..effort(60_000) {
            match random.u8(..100) {
                0 => {
                    len = random.choice([0, 1, 8, 15, 16, 17, 56, 57, 100, 255, 256, 257]).unwrap()
                }
                1 => tag ^= 1,
                2 => burst = random.choice([1, 1, 1, 1, 2, 9, 70]).unwrap(),
                3 => form = random.u8(..4),
                _ => {}
            }
            let expected = |index: usize| contents(turn + index, len);
            if is_first == (turn % 2 == 0) {
                (0..burst).try_for_each(|index| match form {
                    1 => other.loan(len).and_then(|mut loan| {
                        loan.copy_from_slice(&expected(index));
                        loan.send(tag)
                    }),
                    _ => other.send(tag, &expected(index)),
                })?;
                continue;
            }
            let mut received = vec![vec![0u8; len]; burst];
            let mut buffers = received.iter_mut();
            match form {
                1 => {
                    buffers.try_for_each(|buffer| other.recv(tag).map(|got| *buffer = got.to_vec()))
                }
                2 => world.scope(|scope| {
                    buffers.try_for_each(|buffer| scope.irecv(&other, tag, buffer).map(drop))
                }),
                _ => buffers.try_for_each(|buffer| other.recv_into(tag, buffer).map(drop)),
            }?;
            assert!(received.into_iter().eq((0..burst).map(expected)), "assertion: turn {turn}");
        }
        assert!(other.try_probe(ANY_TAG).ok().flatten().is_none());
        world.barrier()
    });
}
