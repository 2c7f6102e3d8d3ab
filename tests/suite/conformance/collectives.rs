//! Every collective against a serial reference, and how they fail.

use std::time::Duration;

use nearwire::{
    ANY_TAG, Commutative, Error, Group, Located, Max, MinLoc, Operator, Peer, Result, Sum, World,
};

use crate::harness::*;
use crate::os;

/// In items of 8 bytes: on both sides of each threshold, and up to 3 MiB.
const LENGTHS: [usize; 9] = [0, 1, 5, 31, 300, 2047, 2049, 40_001, 393_217];

fn item(rank: usize, index: usize) -> u64 {
    ((rank as u64) << 32 | index as u64).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn items(rank: usize, len: usize) -> Vec<u64> {
    (0..len).map(|index| item(rank, index)).collect()
}

/// Composes maps of the form a·x + b, which is associative and not commutative.
fn compose(first: u64, second: u64) -> u64 {
    let [(a, b), (c, d)] = [first, second].map(|map| (map as u32 | 1, (map >> 32) as u32));
    u64::from(b.wrapping_mul(c).wrapping_add(d)) << 32 | u64::from(a.wrapping_mul(c))
}

#[track_caller]
fn assert_same(group: &Group, found: &[u64], expected: &[u64]) {
    let wrong = found.iter().zip(expected).position(|(found, expected)| found != expected);
    assert_eq!((found.len(), wrong), (expected.len(), None), "in {group:?}");
}

/// Uneven, with some empty, and about `len` in all.
fn counts(salt: usize, len: usize, size: usize) -> Vec<usize> {
    (0..size).map(|rank| len.div_ceil(size) * ((rank + salt) % 3)).collect()
}

fn check_reductions(
    group: &Group,
    root: usize,
    len: usize,
    operator: impl Operator<u64> + Copy,
    serial: fn(u64, u64) -> u64,
) -> Result<()> {
    let (rank, size) = (group.rank(), group.size());
    let fold = |ranks: usize, index| (0..ranks).map(|rank| item(rank, index)).reduce(serial);
    let up_to = |ranks| (0..len).map(|index| fold(ranks, index).unwrap_or(7)).collect::<Vec<_>>();
    let (data, total) = (items(rank, len), up_to(size));

    let mut result = vec![7; if rank == root { len } else { 0 }];
    group.reduce(root, &data, &mut result, operator)?;
    assert_same(group, &result, &total[..result.len()]);
    let (mut in_place, mut result) = (data.clone(), vec![7; len]);
    group.allreduce(&mut in_place, operator)?;
    group.allreduce_into(&data, &mut result, operator)?;
    [in_place, result].iter().for_each(|result| assert_same(group, result, &total));

    let (mut inclusive, mut exclusive) = (data.clone(), vec![7; len]);
    group.scan(&mut inclusive, operator)?;
    group.exclusive_scan(&data, &mut exclusive, operator)?;
    assert_same(group, &inclusive, &up_to(rank + 1));
    assert_same(group, &exclusive, &up_to(rank));

    let mut part = vec![7; len / size];
    group.reduce_scatter(&data[..len / size * size], &mut part, operator)?;
    assert_same(group, &part, &total[len / size * rank..][..len / size]);
    let counts = counts(root, len, size);
    let (start, mut part) = (counts[..rank].iter().sum(), vec![7; counts[rank]]);
    group.reduce_scatterv(&items(rank, counts.iter().sum()), &counts, &mut part, operator)?;
    let expected: Vec<_> =
        (start..start + part.len()).flat_map(|index| fold(size, index)).collect();
    assert_same(group, &part, &expected);
    Ok(())
}

fn check_movements(group: &Group, root: usize, len: usize) -> Result<()> {
    let (rank, size) = (group.rank(), group.size());
    let mut data = items(rank, len);
    group.broadcast(root, &mut data)?;
    assert_same(group, &data, &items(root, len));

    let even = vec![if len > 10_000 { len / size } else { len }; size];
    for (counts, is_even) in [(even, true), (counts(root, len, size), false)] {
        let expected: Vec<_> = (0..size).flat_map(|rank| items(rank, counts[rank])).collect();
        let (own, at_root) =
            (items(rank, counts[rank]), if rank == root { &expected[..] } else { &[] });
        let [mut gathered, mut part, mut all] =
            [at_root, &own, &expected].map(|like| vec![7; like.len()]);
        if is_even {
            group.gather(root, &own, &mut gathered)?;
            group.scatter(root, at_root, &mut part)?;
            group.allgather(&own, &mut all)?;
        } else {
            let root_counts = if rank == root { &counts[..] } else { &[] };
            group.gatherv(root, &own, &mut gathered, root_counts)?;
            group.scatterv(root, at_root, root_counts, &mut part)?;
            group.allgatherv(&own, &mut all, &counts)?;
        }
        assert_same(group, &gathered, at_root);
        assert_same(group, &part, &own);
        assert_same(group, &all, &expected);

        let between =
            |from: usize, to: usize| items(from * size + to, counts[(from + 2 * to) % size]);
        let outgoing: Vec<_> = (0..size).map(|to| between(rank, to)).collect();
        let expected: Vec<_> = (0..size).map(|from| between(from, rank)).collect();
        let [sent, received] =
            [&outgoing, &expected].map(|parts| parts.iter().map(Vec::len).collect::<Vec<_>>());
        let mut incoming = vec![7; received.iter().sum()];
        if is_even {
            group.alltoall(&outgoing.concat(), &mut incoming)?;
        } else {
            group.alltoallv(&outgoing.concat(), &sent, &mut incoming, &received)?;
        }
        assert_same(group, &incoming, &expected.concat());
    }
    Ok(())
}

fn check_all(group: &Group, lengths: &[usize]) -> Result<()> {
    for (number, &len) in lengths.iter().enumerate() {
        let root = (number * 5 + 1) % group.size();
        check_movements(group, root, len)?;
        check_reductions(group, root, len, Sum, u64::wrapping_add)?;
        check_reductions(group, root, len, compose, compose)?;
        group.barrier()?;
    }
    Ok(())
}

/// In a guest, the largest would take minutes.
fn lengths() -> &'static [usize] {
    if carrier() == Carrier::Guests { &[0, 5, 2049, 40_001] } else { &LENGTHS }
}

#[test]
fn collectives_match_a_serial_reference_for_1_to_17_ranks() {
    for ranks in (1..=17).filter(|_| guest().is_none()) {
        // Ranks that crowd a node use other algorithms than those that share none.
        job(ranks).run(|world| check_all(&world, &LENGTHS));
        job(ranks).over(Carrier::Tcp).run(|world| check_all(&world, &[0, 5, 2049, 40_001]));
    }
}

#[test]
fn collectives_match_over_every_transport_and_meet_no_receive_of_the_program() {
    job(5).run_everywhere(|world| {
        let wildcard = world.any().irecv(ANY_TAG, 0u64)?;
        check_all(&world, lengths())?;
        assert_fails!(wildcard.cancel(), Error::Cancelled);
        world.barrier()
    });
}

#[test]
fn collectives_match_on_mixed_transports_however_ranks_lie_on_nodes() {
    if guest().is_some() {
        job(5).over(Carrier::Guests).set("TRANSPORTS", "shm,verbs").run(|world| {
            assert_eq!(world.split_by_node(0)?.size(), 3 - world.rank() % 2);
            check_all(&world, lengths())
        });
        return;
    }
    let layouts: [&[u8]; 3] = [&[0, 0, 0, 1, 2, 2, 2, 2, 3, 3], &[0, 1, 2, 0, 1, 0, 1], &[0, 1, 1]];
    for (nodes, carrier) in
        layouts.into_iter().zip([Carrier::Tcp, Carrier::Simulated, Carrier::Tcp])
    {
        job(nodes.len()).over(carrier).run(|outer| {
            let world = on_nodes(&outer, nodes)?;
            let neighbours: Vec<_> =
                (0..nodes.len()).filter(|&rank| nodes[rank] == nodes[world.rank()]).collect();
            assert_eq!(world.split_by_node(0)?.world_ranks(), neighbours);
            check_all(&world, &LENGTHS)?;
            check_all(&world.split(0, nodes.len() - world.rank())?, &LENGTHS[..7])
        });
    }
}

#[test]
fn every_rank_can_be_the_root() {
    job(11).run_unless_guest(|outer| {
        for world in [outer.clone(), on_nodes(&outer, &[0, 1, 1, 2, 2, 2, 2, 0, 3, 3, 1])?] {
            for root in 0..11 {
                check_movements(&world, root, 3)?;
                check_reductions(&world, root, 3, compose, compose)?;
                check_reductions(&world, root, 3, Sum, u64::wrapping_add)?;
            }
        }
        Ok(())
    });
}

#[test]
fn data_crosses_the_network_once_for_each_node() {
    const NODES: [u8; 8] = [0, 1, 0, 1, 0, 1, 0, 1];
    const LEN: u64 = 1 << 20;
    job(8).over(Carrier::Tcp).run_unless_guest(|outer| {
        let world = on_nodes(&outer, &NODES)?;
        let (mut data, mut part) = (vec![1u8; LEN as usize], vec![0; LEN as usize / 8]);
        let mut before = 0;
        let mut assert_crossed = |expected: u64| {
            let remote = (0..8).filter(|&rank| NODES[rank] != NODES[world.rank()]);
            let counters = remote.map(|rank| world.channel(rank).unwrap().counters());
            let mut sent: u64 = counters.map(|sent| sent.eager.bytes + sent.rendezvous.bytes).sum();
            outer.allreduce(&mut sent, Sum).unwrap();
            assert_eq!(sent - std::mem::replace(&mut before, sent), expected);
        };
        world.broadcast(3, &mut data).map(|()| assert_crossed(LEN))?;
        world.allreduce(&mut data, Sum).map(|()| assert_crossed(2 * LEN))?;
        world.reduce_scatter(&data, &mut part, Sum).map(|()| assert_crossed(LEN))?;
        world.allgather(&part, &mut data).map(|()| assert_crossed(LEN))
    });
}

#[test]
fn large_collectives_send_the_least_that_they_can_and_small_ones_log_n_messages() {
    job(13).over(Carrier::Tcp).run_unless_guest(|world| {
        let mut before = (0, 0);
        let mut sent_since = || {
            let counters = (0..13).map(|rank| world.channel(rank).unwrap().counters());
            let traffic = counters.flat_map(|sent| [sent.eager, sent.rendezvous]);
            let now = traffic.fold((0, 0), |sum, sent| (sum.0 + sent.messages, sum.1 + sent.bytes));
            let before = std::mem::replace(&mut before, now);
            (now.0 - before.0, now.1 - before.1)
        };
        let (mut data, mut part) = (vec![0u8; 13 << 16], vec![0u8; 1 << 16]);
        world.allreduce(&mut data, Sum)?;
        assert_eq!(sent_since().1, 24 << 16);
        world.reduce_scatter(&data, &mut part, Sum)?;
        assert_eq!(sent_since().1, 12 << 16);
        world.allgather(&part, &mut data)?;
        assert_eq!(sent_since().1, 12 << 16);
        world.allreduce(&mut 0.0, Sum)?;
        assert!(sent_since().0 <= 4);
        world.scatter(5, &data[..13], &mut 0u8)?;
        assert!(sent_since().0 <= 4);
        world.alltoall(&data[..13], &mut part[..13])?;
        assert_eq!(sent_since().0, 4);
        Ok(())
    });
}

#[test]
fn floating_point_results_have_the_same_bits_on_every_rank_and_in_every_run() {
    job(6).run_everywhere(|world| {
        for len in [3, 5000] {
            let mut random = fastrand::Rng::with_seed(world.rank() as u64);
            let mut data: Vec<_> =
                (0..len).map(|_| (random.f64() - 0.5) * 10f64.powi(random.i32(-8..8))).collect();
            // These give different bits if two ranks take the operands in different orders.
            data[0] = [0.0, -0.0][world.rank() % 2];
            data[1] = f64::from_bits(f64::NAN.to_bits() + world.rank() as u64);
            let mut digests = Vec::new();
            for _ in 0..effort(20).max(2) {
                std::thread::sleep(Duration::from_micros(fastrand::u64(..500)));
                let (mut sum, mut max) = (data.clone(), data.clone());
                world.allreduce(&mut sum, Sum)?;
                world.allreduce(&mut max, Max)?;
                let digest = sum.iter().chain(&max).map(|item| item.to_bits()).reduce(compose);
                let mut all = [0u64; 6];
                world.allgather(&digest.unwrap(), &mut all)?;
                digests.extend(all);
            }
            assert!(digests.iter().all(|&digest| digest == digests[0]), "assertion: {digests:x?}");
        }
        Ok(())
    });
}

#[test]
fn ranks_on_one_core_reduce_in_two_rounds_and_in_the_same_order() {
    for ranks in [3, 4, 6, 7, 11, 16].into_iter().filter(|_| guest().is_none()) {
        job(ranks).run_before_init(|rank| {
            os::keep_to_one_core();
            let crowded = nearwire::init()?;
            let apart = on_nodes(&crowded, &Vec::from_iter(0..ranks as u8))?;
            let sent = || crowded.channel(0).unwrap().counters().eager.messages;
            let (before, mut shapes) = (sent(), [rank as u64 + 1; 2]);
            // Not associative, so it shows every pairing.
            let pair_up = |a: u64, b: u64| (a * 31 + b * b) % 1_000_003;
            crowded.allreduce(&mut shapes[0], pair_up)?;
            apart.allreduce(&mut shapes[1], pair_up)?;
            assert_eq!((shapes[0], sent() - before), (shapes[1], u64::from(rank > 0)));
            crowded.barrier()
        });
    }
}

#[test]
fn operators_take_arrays_locations_and_wide_operands() {
    struct SumOfTriples;
    impl Operator<u8> for SumOfTriples {
        fn combine(&self, lower: &[u8], higher: &mut [u8]) {
            assert!(lower.len().is_multiple_of(3), "assertion: a split operand");
            Sum.combine(lower, higher);
        }

        fn width(&self) -> usize {
            3
        }
    }
    job(4).run_unless_guest(|world| {
        let (mut pair, mut least) =
            ([1.5, world.rank() as f32], Located::new(world.rank() ^ 2, world.rank()));
        world.allreduce(&mut pair, Sum)?;
        world.allreduce(&mut least, MinLoc)?;
        assert_eq!((pair, least.value(), least.index()), ([6.0, 6.0], 0, 2));
        let mut triples = vec![1u8; 3 * 500_001];
        world.allreduce(&mut triples, Commutative(SumOfTriples))?;
        world.scan(&mut triples, SumOfTriples)?;
        assert!(triples.iter().all(|&item| usize::from(item) == 4 * (world.rank() + 1)));
        assert_mentions(world.allreduce(&mut triples[..4], SumOfTriples).unwrap_err(), &["3-byte"]);
        Ok(())
    });
}

#[test]
fn wrong_arguments_are_refused_and_leave_the_group_usable() {
    job(2).run_unless_guest(|world| {
        let (three, mut four) = ([0u32; 3], [0u32; 4]);
        for (result, words) in [
            (world.broadcast(2, &mut four), "no rank 2"),
            (world.allreduce_into(&three[..], &mut four[..], Sum), "16 bytes"),
            (world.allgather(&three[..], &mut four), "call for 24"),
            (world.alltoall(&three, &mut four), "12 bytes"),
            (world.allgatherv(&three, &mut four, &[4]), "1 counts for 2 ranks"),
            (world.allgatherv(&three, &mut four, &[2, 2]), "this rank's part"),
            (world.alltoallv(&three, &[usize::MAX, 4], &mut four, &[2, 2]), "12 bytes"),
            (world.subgroup(&[0, 1, 0]).map(drop), "listed twice"),
            (world.subgroup(&[1 - world.rank()]).map(drop), "is not one"),
        ] {
            assert_mentions(result.unwrap_err(), &[words]);
        }
        check_all(&world, &[5])
    });
}

type Collective = fn(&Group, usize) -> Result<()>;

const COLLECTIVES: [Collective; 10] = [
    |group, len| group.broadcast(2, &mut vec![0u8; len]),
    |group, len| group.reduce(2, &vec![0u8; len], &mut vec![0; len], Sum),
    |group, len| group.allreduce(&mut vec![0u8; len], Sum),
    |group, len| group.scan(&mut vec![0u8; len], Sum),
    |group, len| group.exclusive_scan(&vec![0u8; len], &mut vec![0; len], Sum),
    |group, len| group.reduce_scatter(&vec![0u8; len * group.size()], &mut vec![0; len], Sum),
    |group, len| group.gather(2, &vec![0u8; len], &mut vec![0u8; len * group.size()]),
    |group, len| group.scatter(2, &vec![0u8; len * group.size()], &mut vec![0u8; len]),
    |group, len| group.allgather(&vec![0u8; len], &mut vec![0u8; len * group.size()]),
    |group, len| group.alltoall(&vec![0u8; len * group.size()], &mut vec![0; len * group.size()]),
];

/// Stays in the library, so that no rank learns of a failure merely because this one has left.
fn linger(world: &World, survivors: impl Iterator<Item = usize> + Clone) {
    announce(&format!("told {}", world.rank()));
    eventually(|| {
        let _ = world.channel(world.rank()).unwrap().try_probe(0);
        survivors.clone().all(|rank| shared_path(&format!("told {rank}")).exists())
    });
}

#[test]
fn a_rank_killed_inside_a_collective_is_named_by_every_survivor() {
    job(5).losing(1).run_everywhere(|world| {
        let lengths = [8, effort(400_000).max(20_000)];
        let cases: Vec<_> =
            COLLECTIVES.iter().flat_map(|call| lengths.map(|len| (call, len))).collect();
        let groups: Vec<_> = cases.iter().map(|_| world.duplicate()).collect::<Result<_>>()?;
        // The kill falls in a call of one case; the others find the rank dead, each on a fresh group.
        let mut first = fastrand::usize(..cases.len());
        world.broadcast(0, &mut first)?;
        meet(&world, "ready");
        if world.rank() == 1 {
            os::die_after(Duration::from_micros(fastrand::u64(..20_000)));
        }
        for (group, (call, len)) in groups.iter().zip(&cases).cycle().skip(first).take(cases.len())
        {
            let round = || call(group, *len).and_then(|()| group.barrier());
            assert_cut_off(std::iter::repeat_with(round).collect::<Result<()>>(), 1);
            assert_cut_off(call(group, *len), 1);
        }
        let survivors = world.subgroup(&[4, 3, 2, 0])?;
        check_all(&survivors, &[5, 2049])?;
        linger(&world, [0, 2, 3, 4].into_iter());
        Ok(())
    });
}

#[test]
fn a_busy_rank_hides_no_death_from_a_root_and_a_dead_one_costs_no_other_its_part() {
    if guest().is_some() {
        return;
    }
    job(4).losing(2).run_before_init(|rank| {
        os::keep_to_one_core();
        let world = nearwire::init()?;
        let groups = [world.duplicate()?, world.duplicate()?, world.duplicate()?];
        meet(&world, "ready");
        match rank {
            0 => {
                assert_died(groups[0].barrier(), 2);
                assert_died(groups[1].allreduce(&mut 1, Sum), 2);
                assert_died(groups[2].gather(0, &0u8, &mut [0; 4]), 2);
                announce("failed");
                assert_died(world.scatter(0, &[5u8, 6, 7, 8], &mut 0u8), 2);
            }
            2 => os::die(),
            _ => {
                await_event("failed");
                let mut part = 0u8;
                world.scatter(0, &[], &mut part)?;
                assert_eq!(part, 5 + rank as u8);
            }
        }
        linger(&world, [0, 1, 3].into_iter());
        Ok(())
    });
}

#[test]
fn a_death_on_one_node_is_named_on_the_others() {
    job(6).over(Carrier::Tcp).losing(3).run_unless_guest(|outer| {
        let world = on_nodes(&outer, &[0, 0, 1, 1, 2, 2])?;
        meet(&world, "ready");
        if world.rank() == 3 {
            os::die_after(Duration::from_micros(fastrand::u64(..20_000)));
        }
        let result =
            std::iter::repeat_with(|| COLLECTIVES[2](&world, 100_000)).collect::<Result<()>>();
        assert_cut_off(result, 3);
        linger(&world, [0, 1, 2, 4, 5].into_iter());
        Ok(())
    });
}

#[test]
fn ranks_that_disagree_get_an_error_and_never_hang() {
    job(10).run_unless_guest(|outer| {
        let spread = on_nodes(&outer, &[0, 0, 0, 1, 1, 1, 1, 2, 2, 3])?;
        let ways =
            [(8, 16), (16, 8), (8, 0), (0, 8), (8, 300_000), (300_000, 8), (300_000, 300_001)];
        for (world, call) in
            [&outer, &spread].into_iter().flat_map(|world| COLLECTIVES.map(|call| (world, call)))
        {
            for ((usual, odd), culprit) in
                ways.into_iter().flat_map(|way| [2, 6, 9].map(|rank| (way, rank)))
            {
                let group = world.duplicate()?;
                let result = call(&group, if world.rank() == culprit { odd } else { usual });
                let mut found = u8::from(matches!(result, Err(Error::Mismatch { .. })));
                // Whatever was sent in that call must not turn up in the next.
                let mut sum = world.rank();
                match group.allreduce(&mut sum, Sum) {
                    Ok(()) => assert_eq!(sum, 45),
                    failed => {
                        assert_fails!(failed, Error::Mismatch { .. } | Error::Abandoned { .. })
                    }
                }
                world.allreduce(&mut found, Max)?;
                assert_eq!(found, 1, "{usual} bytes, and {odd} at rank {culprit}");
            }
        }
        let result =
            if outer.rank() == 4 { outer.barrier() } else { outer.allreduce(&mut 0u8, Sum) };
        assert_fails!(
            result.and_then(|()| outer.barrier()),
            Error::Mismatch { .. } | Error::Abandoned { .. }
        );
        spread.barrier()
    });
}

#[test]
fn a_small_mistake_in_a_length_fails_all_that_it_reaches_and_no_later_call() {
    job(6).run_everywhere(|world| {
        let mut data = vec![1u8; if world.rank() == 3 { 7 } else { 8 }];
        assert_fails!(
            world.allreduce(&mut data, Sum),
            Error::Mismatch { .. } | Error::Abandoned { .. }
        );
        // Rank 3 passes it on to 4 and 5.
        assert_eq!(world.broadcast(0, &mut data).is_err(), world.rank() >= 3);
        check_all(&world, &[5])
    });
}

#[test]
fn an_operator_that_panics_fails_the_other_ranks() {
    job(3).run_unless_guest(|world| {
        let fail_at_1 = |a: u8, b| {
            if world.rank() == 1 { std::panic::resume_unwind(Box::new(())) } else { a + b }
        };
        let call = std::panic::AssertUnwindSafe(|| world.allreduce(&mut 1, fail_at_1));
        let result = std::panic::catch_unwind(call).unwrap_or_else(|_| world.barrier());
        assert_fails!(result, Error::Abandoned { peer: Peer::Rank(1) });
        linger(&world, 0..3);
        Ok(())
    });
}
