//! What verbs costs, counted: on the simulated device, or between guests.

use nearwire::{Channel, Counters, Result, World};

use crate::harness::*;

fn over_verbs(body: impl FnOnce(World, bool, Channel) -> Result<()>) {
    job(2).over(if guest().is_some() { Carrier::Guests } else { Carrier::Simulated }).run(
        |world| {
            let (is_leader, other) = pair(&world);
            connect_all(&world).and_then(|()| body(world, is_leader, other))
        },
    );
}

/// How much each counter grows during `body`.
fn cost<const N: usize>(
    channel: &Channel,
    read: fn(Counters) -> [u64; N],
    body: impl FnOnce() -> Result<()>,
) -> Result<[u64; N]> {
    let before = read(channel.counters());
    body()?;
    let after = read(channel.counters());
    Ok(std::array::from_fn(|index| after[index] - before[index]))
}

#[test]
fn an_eager_message_is_one_work_request_and_one_in_16_is_signalled() {
    over_verbs(|_, _, other| {
        for len in [0, 8, 1000, 8192] {
            let (outgoing, mut incoming) = (contents(0, len), vec![0; len]);
            let exchange = || {
                (0..160).try_for_each(|_| {
                    other.sendrecv(0, &outgoing, &other, 0, &mut incoming).map(drop)
                })
            };
            let read = |counters: Counters| {
                [
                    counters.eager.messages,
                    counters.eager.bytes,
                    counters.work_requests,
                    counters.signalled,
                ]
            };
            assert_eq!(
                cost(&other, read, exchange)?,
                [160, 160 * len as u64, 160, 10],
                "{len} bytes"
            );
        }
        Ok(())
    });
}

#[test]
fn a_rendezvous_between_alloc_buffers_costs_no_copy_and_no_registration() {
    over_verbs(|world, is_sender, other| {
        let mut buffer = world.alloc::<u8>(1 << 20)?;
        let mut transfer = |number: usize, start: usize, len: usize| {
            let part = &mut buffer[start..][..len];
            if is_sender {
                part.copy_from_slice(&contents(number, len));
                return other.send(0, part);
            }
            other.recv_into(0, part).map(|_| assert_contents(part, number, len))
        };
        transfer(0, 0, 40_000)?;
        let parts = || (1..=8).try_for_each(|number| transfer(number, number * 10_001, 100_000));
        let read = |counters: Counters| {
            [
                counters.pipelined,
                counters.registrations,
                counters.rdma_written,
                counters.rendezvous.bytes,
            ]
        };
        let sent = if is_sender { 800_000 } else { 0 };
        assert_eq!(cost(&other, read, parts)?, [0, 0, sent, sent]);
        world.barrier()
    });
}

#[test]
fn a_loan_costs_no_registration_and_private_memory_one() {
    over_verbs(|world, is_sender, other| {
        let read = |counters: Counters| [counters.registrations, counters.pipelined];
        let loan = || {
            if is_sender {
                other.loan::<u8>(1 << 20)?.send(0)
            } else {
                other.recv::<u8>(0).map(drop)
            }
        };
        assert_eq!(cost(&other, read, loan)?, [0, 0]);
        let mut private = contents(0, 1 << 20);
        let copy = || {
            if is_sender {
                other.send(0, &private)
            } else {
                other.recv_into(0, &mut private).map(drop)
            }
        };
        assert_eq!(cost(&other, read, copy)?, [1, 0]);
        world.barrier()
    });
}

/// A registration that was kept would still name the old pages.
#[test]
fn a_buffer_that_is_unmapped_and_mapped_again_carries_its_new_bytes() {
    const LEN: usize = 1 << 20;
    over_verbs(|world, is_sender, other| {
        for number in 0..8 {
            let (mut private, mut shared) =
                (memmap2::MmapMut::map_anon(LEN).unwrap(), world.alloc(LEN)?);
            let buffer = if number % 2 == 0 { &mut private[..] } else { &mut shared[..] };
            if is_sender {
                buffer.copy_from_slice(&contents(number, LEN));
                other.send(0, buffer)?;
            } else {
                other.recv_into(0, buffer)?;
                assert_contents(buffer, number, LEN);
            }
        }
        Ok(())
    });
}
