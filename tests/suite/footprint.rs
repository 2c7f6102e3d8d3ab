//! What the library takes from the program and the machine.

use std::time::Duration;

use nearwire::{Result, World};

use crate::harness::*;
use crate::os;

#[test]
fn it_adds_no_thread_handler_or_socket_and_leaves_nothing_open() {
    job(2).run_before_init(|_| {
        let state = || ["Threads", "SigCgt", "SigIgn"].map(|field| os::status("self", field));
        let sockets =
            || os::descriptors().iter().filter(|(_, name)| name.contains("socket")).count();
        let before = (state(), sockets(), os::descriptors().len());
        let world = nearwire::init()?;
        let (_, other) = pair(&world);
        other.sendrecv(0, &contents(0, 3_000_000), &other, 0, &mut vec![0u8; 3_000_000])?;
        assert_eq!((state(), sockets()), (before.0, before.1));
        drop((world, other));
        assert_eq!(os::descriptors().len(), before.2);
        assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains("memfd:"));
        Ok(())
    });
}

#[test]
fn a_waiting_rank_sleeps_until_its_message_comes() {
    for carrier in [Carrier::Shm, Carrier::Tcp, Carrier::Simulated] {
        job(2).over(carrier).run(|world| {
            let (is_waiter, other) = pair(&world);
            let mut thread = rustix::thread::gettid().as_raw_pid();
            for _ in 0..1000 {
                other.sendrecv(0, &{ thread }, &other, 0, &mut thread)?;
            }
            if is_waiter {
                other.send(1, &thread)?;
                return other.recv_into(0, &mut ()).map(drop);
            }
            other.recv_into(1, &mut thread)?;
            let activity = || {
                ["State", "voluntary_ctxt_switches"].map(|field| os::status(thread, field).unwrap())
            };
            eventually(|| {
                let before = activity();
                std::thread::sleep(Duration::from_millis(1500));
                before[0].starts_with('S') && activity() == before
            });
            other.send(0, &())
        });
    }
}

fn private_kib() -> usize {
    os::status("self", "RssAnon").unwrap().trim_end_matches(" kB").parse().unwrap()
}

/// The other ranks exist only in the allgather, and are never called.
#[test]
fn a_rank_of_a_huge_job_follows_its_formula() {
    const RANKS: usize = 128_000;
    job(1).run_before_init(|_| {
        let config = nearwire::Config::default().set("transports", "tcp")?;
        let (before, mut gathered) = ((os::descriptors().len(), private_kib()), 0);
        let _world = config.set("interfaces", "lo")?.init_with(0, RANKS, |own, all| {
            all.chunks_mut(own.len()).for_each(|part| part.copy_from_slice(own));
            gathered += own.len();
            Ok::<_, String>(())
        })?;
        let each = (private_kib() - before.1) * 1024 / RANKS;
        let descriptors = os::descriptors().len() - before.0;
        println!(
            "{descriptors} descriptors; for each rank, {each} B kept and {gathered} B gathered"
        );
        assert!(descriptors < 16 && each < 1000 && gathered == 273);
        Ok(())
    });
}

/// The formulas are in docs/architecture.md.
#[test]
fn descriptors_and_memory_follow_their_formulas() {
    for ranks in [8, 64, 256] {
        job(ranks).run_before_init(|rank| {
            let before = (os::descriptors().len(), private_kib());
            let world = nearwire::init()?;
            let (descriptors, private) =
                (os::descriptors().len() - before.0, private_kib() - before.1);
            let [left, right] = [ranks - 1, 1].map(|shift| world.channel((rank + shift) % ranks));
            meet(&world, "started");
            let idle = os::shared_memory() >> 10;
            meet(&world, "measured");
            right?.sendrecv(0, &0u64, &*left?, 0, &mut 0u64)?;
            meet(&world, "talked");
            if rank == 0 {
                let ring = ((os::shared_memory() >> 10) - idle) / ranks as u64;
                let idle = idle / ranks as u64;
                println!(
                    "{ranks} ranks, each: {descriptors} descriptors, {private} KiB private, \
                     {idle} KiB shared, and {ring} KiB for a ring"
                );
                assert_eq!(descriptors, 3 * ranks + 5);
                assert!(rustix::param::page_size() != 4096 || (idle, ring) == (12, 20));
            }
            meet(&world, "counted");
            Ok(())
        });
    }
}

fn assert_shared_memory_under(world: &World, mebibytes: u64) -> Result<()> {
    world.barrier()?;
    if world.rank() == 0 {
        let used = os::shared_memory();
        println!("{:.1} MiB of shared memory", used as f64 / f64::from(1 << 20));
        assert!((1 << 20..mebibytes << 20).contains(&used), "{used} bytes");
    }
    world.barrier()
}

#[test]
fn sixty_four_ranks_that_all_talk_use_under_256_mib() {
    job(64).run(|world| {
        for len in [8, 1000, 8192, 100_000, 300_000] {
            let (outgoing, mut incoming) = (contents(0, len), vec![vec![0u8; len]; 64]);
            world.scope(|scope| {
                incoming.iter_mut().enumerate().try_for_each(|(rank, incoming)| {
                    scope.irecv(&*world.channel(rank)?, 0, incoming)?;
                    scope.isend(&world.channel(rank)?, 0, &outgoing).map(drop)
                })
            })?;
            assert_shared_memory_under(&world, 256)?;
        }
        Ok(())
    });
}

#[test]
fn sixty_four_ranks_with_two_neighbours_use_under_32_mib() {
    job(64).run(|world| {
        let [left, right] =
            [63, 1].map(|shift| world.channel((world.rank() + shift) % 64).unwrap());
        let (edge, mut ghost) = ([1u8; 8192], [0u8; 8192]);
        for _ in 0..300 {
            [&left, &right].iter().try_for_each(|to| to.send(0, &edge))?;
            [&left, &right].iter().try_for_each(|from| from.recv_into(0, &mut ghost).map(drop))?;
        }
        assert_shared_memory_under(&world, 32)
    });
}

/// A rank's channel to itself runs the same code as any other, and never has to wait.
#[cfg(target_arch = "x86_64")]
#[test]
fn the_steady_small_path_makes_no_allocation_system_call_or_locked_instruction() {
    use std::sync::atomic::{AtomicU32, Ordering};
    job(1).run(|world| {
        let costly = os::trace(|| {
            std::hint::black_box(Box::new(AtomicU32::new(0))).fetch_add(1, Ordering::Relaxed);
            std::thread::yield_now();
        });
        assert!(
            costly.allocations == 1 && costly.system_calls >= 1 && costly.locked_instructions >= 1
        );
        let (own, mut value) = (world.channel(0)?, 0u64);
        let mut round_trip =
            || own.send(0, &value).and_then(|()| own.recv_into(0, &mut value)).map(drop);
        let millis = || {
            let now = rustix::time::clock_gettime(rustix::time::ClockId::MonotonicCoarse);
            now.tv_sec * 1000 + now.tv_nsec / 1_000_000
        };
        let mut last_asked = millis();
        (0..1000).try_for_each(|_| round_trip())?;
        for _ in 0..1000 {
            let began = millis();
            let costs = os::trace(|| round_trip().unwrap());
            assert_eq!((costs.allocations, costs.locked_instructions), (0, 0));
            // A peer that has shown no life for 20 ms is asked after, and tracing is that slow.
            if costs.system_calls > 0 {
                assert_eq!(costs.system_calls, 1);
                assert!(millis() - std::mem::replace(&mut last_asked, began) >= 20);
            }
        }
        Ok(())
    });
}
