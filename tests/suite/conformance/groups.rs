//! Making groups, and messages within them.

use nearwire::{ANY_TAG, Error, Group, Result, Sum};

use crate::harness::*;
use crate::os;

#[test]
fn a_group_numbers_its_ranks_in_every_status() {
    job(5).run_everywhere(|world| {
        let group = world.split(world.rank() % 2, 10 - world.rank())?;
        assert_eq!(group.world_ranks(), [&[4, 2, 0][..], &[3, 1]][world.rank() % 2]);
        let (rank, size) = (group.rank(), group.size());
        assert_eq!(group.world_ranks()[rank], world.rank());
        let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
        let (right, left) = (group.channel(next)?, group.channel(previous)?);
        assert_eq!(right.peer(), next);
        for (source, len) in [&*left, &group.any()].into_iter().flat_map(|s| [(s, 8), (s, 20_000)])
        {
            let (data, mut buffer) = (contents(rank, len), vec![0; len]);
            let posted = source.irecv(1, buffer.clone())?;
            let sends: Vec<_> =
                (0..5).map(|_| right.isend(1, data.clone())).collect::<Result<_>>()?;
            let statuses = [
                posted.wait()?.0,
                source.probe(1)?,
                source.recv::<u8>(1)?.status(),
                source.recv_into(1, &mut buffer)?,
                source.recv_into(1, &mut buffer)?,
                source.irecv(1, buffer.clone())?.wait()?.0,
                right.sendrecv(2, &data, source, 2, &mut buffer)?,
            ];
            assert_eq!(statuses.map(|status| status.source), [previous; 7]);
            assert_contents(&buffer, previous, len);
            sends.into_iter().for_each(|send| assert_eq!(send.wait().unwrap().0.source, next));
        }
        world.barrier()
    });
}

#[test]
fn groups_of_the_same_ranks_keep_their_messages_apart() {
    job(3).run_everywhere(|world| {
        // Ranks that have made different numbers of groups must still agree on the next.
        let _own: Vec<_> = (0..world.rank() * 3).map(|_| world.subgroup(&[world.rank()])).collect();
        let groups = [
            Group::clone(&world),
            world.duplicate()?,
            world.subgroup(&[0, 1, 2])?,
            world.split(9, 0)?,
        ];
        for (number, group) in groups.iter().enumerate() {
            group.channel((world.rank() + 1) % 3)?.send(0, &number)?;
        }
        for (number, group) in groups.iter().enumerate().rev() {
            assert_eq!(group.any().recv::<usize>(ANY_TAG)?[0], number);
        }
        world.barrier()
    });
}

#[test]
fn a_receive_from_any_member_hears_only_of_members() {
    job(4).losing(1).run_everywhere(|world| {
        let (everyone, halves) = (world.duplicate()?, world.split(world.rank() % 2, 0)?);
        meet(&world, "ready");
        match world.rank() {
            0 => {
                assert_died(world.any().recv::<u8>(0), 1);
                assert_died(everyone.any().recv::<u8>(0), 1);
                announce("reported");
                assert_eq!(halves.any().recv::<u8>(0)?.status().source, 1);
                // Rank 3 is still there, and no member.
                assert_fails!(halves.any().recv::<u8>(0), Error::Closed { clean: true, .. });
                assert_fails!(world.subgroup(&[0])?.any().recv::<u8>(0), Error::Deadlock);
                announce("done");
            }
            1 => os::die(),
            2 => (await_event("reported"), halves.channel(0)?.send(0, &())?).0,
            _ => await_event("done"),
        }
        Ok(())
    });
}

#[test]
fn the_numbers_of_dropped_groups_are_used_again_unless_a_message_is_left() {
    job(2).run_unless_guest(|world| {
        let (kept, stale) = (world.duplicate()?, world.duplicate()?);
        let other = 1 - world.rank();
        kept.channel(other)?.send(0, &1u8)?;
        stale.channel(other)?.send(0, &2u8)?;
        drop(stale);
        // One rank uses up the numbers alone, so the two wrap from different places.
        for _ in 0..world.rank() * ((1 << 20) - 10) {
            world.subgroup(&[1])?;
        }
        for _ in 0..20 {
            let (group, mut count) = (world.duplicate()?, 1);
            group.allreduce(&mut count, Sum)?;
            assert_eq!((count, group.any().try_probe(ANY_TAG)?), (2, None));
        }
        assert_eq!(kept.any().recv::<u8>(0)?[0], 1);
        world.barrier()
    });
}

#[test]
fn a_scope_finishes_a_receive_whose_group_has_been_dropped() {
    job(2).run_unless_guest(|world| {
        if world.rank() == 1 {
            let group = world.duplicate()?;
            std::thread::sleep(std::time::Duration::from_millis(100));
            return group.channel(0)?.send(0, &7u8);
        }
        let mut number = 0u8;
        world.scope(|scope| scope.irecv(&world.duplicate()?.any(), 0, &mut number).map(drop))?;
        assert_eq!(number, 7);
        Ok(())
    });
}
