//! Sandboxes, namespaces and low limits.

use nearwire::{Error, Result, Transport, World};
use rustix::process::Resource;

use crate::harness::*;
use crate::os;

fn can_unshare() -> bool {
    let can = is_a_rank()
        || run(std::process::Command::new("unshare").args(["-Urmpf", "true"])).status.success();
    if !can {
        eprintln!("skipped: this machine does not let us make namespaces");
    }
    can
}

/// Every size, both ways, with enough small messages for the links to be watched, and then a sleep.
fn exchange(world: &World) -> Result<()> {
    let (is_leader, other) = pair(world);
    for (number, len) in COURSES.into_iter().chain([8; 500]).chain(COURSES).enumerate() {
        let (outgoing, mut incoming) = (contents(number, len), vec![0; len]);
        if is_leader && len != 8 {
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        other.sendrecv(0, &outgoing, &other, 0, &mut incoming)?;
        assert_contents(&incoming, number, len);
    }
    Ok(())
}

#[test]
fn either_side_may_lose_kernel_copy_or_membarrier_at_any_time() {
    let kernel_copy = [libc::SYS_process_vm_readv, libc::SYS_process_vm_writev];
    for calls in [&kernel_copy[..], &kernel_copy[..1], &kernel_copy[1..], &[libc::SYS_membarrier]] {
        for is_from_the_start in [true, false] {
            job(2).set("LARGE_COPY", "kernel").run_before_init(|rank| {
                let deny_if = |now| (now && rank == 1).then(|| os::deny(calls, libc::EPERM));
                deny_if(is_from_the_start);
                let world = nearwire::init()?;
                exchange(&world)?;
                deny_if(!is_from_the_start);
                exchange(&world)
            });
        }
    }
}

/// With the same layout and pid in both, a copy from the wrong process would succeed.
#[test]
fn ranks_with_equal_pids_and_no_dev_shm_get_each_others_bytes() {
    if !can_unshare() {
        return;
    }
    let script = r#"exec unshare -Urmpf sh -c 'mount -t tmpfs -o ro none /dev/shm && exec setarch -R "$@"' sh "$@""#;
    job(2).set("LARGE_COPY", "kernel").through(script).run(|world| {
        let (_, other) = pair(&world);
        assert_eq!(swap_pids(&other), std::process::id());
        let (outgoing, mut incoming) = (contents(world.rank(), 3_000_000), vec![0; 3_000_000]);
        other.sendrecv(0, &outgoing, &other, 0, &mut incoming)?;
        assert_contents(&incoming, other.peer(), 3_000_000);
        Ok(())
    });
}

#[test]
fn a_low_limit_at_start_up_is_named_with_its_value() {
    for (resource, value, name) in
        [(Resource::Nofile, 16, "ulimit -n"), (Resource::Fsize, 4096, "ulimit -f")]
    {
        job(2).run_before_init(|_| {
            os::limit(resource, value);
            assert_mentions(
                nearwire::init().unwrap_err(),
                &[name, &format!("is {value},"), "needed"],
            );
            Ok(())
        });
    }
}

#[test]
fn a_lack_of_memory_is_an_error_and_the_channel_goes_on() {
    job(2).set("HEAP_LIMIT", "32 GiB").run(|world| {
        os::limit(Resource::As, 4 << 30);
        assert_mentions(world.alloc::<u8>(8 << 30).unwrap_err(), &["ulimit -v", "4294967296"]);
        exchange(&world)?;
        os::deny(&[libc::SYS_fallocate], libc::ENOSPC);
        assert_mentions(world.alloc::<u8>(100 << 20).unwrap_err(), &["No space left"]);
        world.barrier()
    });
    job(2).set("HEAP_LIMIT", "8m").run(|world| {
        let _full = world.alloc::<u8>(8 << 20)?;
        assert_fails!(world.alloc::<u8>(1 << 20), Error::Limit { value: 8_388_608, .. });
        exchange(&world)
    });
}

/// Descriptors in flight count against the limit of all of a user's processes together.
#[test]
fn sixty_four_ranks_of_an_ordinary_user_fit_1024_files_with_late_receivers() {
    job(64).through(r#"ulimit -n 1024 && exec "$@""#).run_before_init(|rank| {
        let is_late = rank % 2 == 1;
        os::leave_root();
        let world = nearwire::init()?;
        if is_late {
            std::thread::sleep(std::time::Duration::from_secs(1));
        }
        (0..64).try_for_each(|peer| world.channel(peer)?.send(0, &contents(rank, 5000)))?;
        for peer in 0..64 {
            assert_contents(&world.channel(peer)?.recv(0)?, peer, 5000);
        }
        Ok(())
    });
}

#[test]
fn sixty_four_ranks_work_with_a_small_read_only_or_absent_dev_shm() {
    if !can_unshare() {
        return;
    }
    for mount in ["-o size=64m none /dev/shm", "-o ro none /dev/shm", "none /dev"] {
        let script =
            format!(r#"exec unshare -Urm sh -c 'mount -t tmpfs {mount} && exec "$@"' sh "$@""#);
        job(64).through(&script).run(|world| {
            let mut incoming = vec![0; 64 * 1000];
            world.alltoall(&vec![world.rank() as u8; 64 * 1000], &mut incoming)?;
            assert!(incoming.chunks(1000).zip(0..).all(|(part, rank)| part == [rank; 1000]));
            Ok(())
        });
    }
}

#[test]
fn host_names_have_no_say_in_who_shares_memory() {
    if !can_unshare() {
        return;
    }
    job(2).through(r#"exec unshare -Uru "$@""#).run_before_init(|rank| {
        rustix::system::sethostname(format!("host{rank}").as_bytes()).unwrap();
        let world = nearwire::init()?;
        assert_eq!(pair(&world).1.transport(), Transport::SharedMemory);
        rustix::system::sethostname(b"twin").unwrap();
        let apart = on_nodes(&world, &[0, 1])?;
        assert_eq!(pair(&apart).1.transport(), Transport::Tcp);
        exchange(&apart)
    });
}

/// With all the time in the world to spin, a rank that did would use up a time slice for each hop.
#[test]
fn ranks_on_one_core_hand_it_to_each_other() {
    job(4).set("SPIN", "1 min").run_before_init(|rank| {
        os::keep_to_one_core();
        let world = nearwire::init()?;
        let (right, left) = (world.channel((rank + 1) % 4)?, world.channel((rank + 3) % 4)?);
        for hop in (rank as u32..4000).step_by(4) {
            assert!(hop == 0 || left.recv::<u32>(0)?[0] == hop);
            if hop + 1 < 4000 {
                right.send(0, &(hop + 1))?;
            }
        }
        let used = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
        assert!(
            used.tv_sec == 0 && used.tv_nsec < 500_000_000,
            "assertion: {used:?} for 1000 hops"
        );
        Ok(())
    });
}

#[test]
fn doctor_says_what_a_sandbox_denies() {
    job(1).run(|_| {
        let report = || {
            let json = run(&mut nearwire(&["doctor", "--json"])).stdout;
            let mut lines = json
                .lines()
                .filter(|line| line.contains("membarrier") || line.contains("kernel_copy"));
            [(); 2].map(|()| lines.next().unwrap().contains("true"))
        };
        assert!(report().contains(&true));
        os::deny(
            &[libc::SYS_process_vm_readv, libc::SYS_process_vm_writev, libc::SYS_membarrier],
            libc::EPERM,
        );
        assert_eq!(report(), [false; 2]);
        Ok(())
    });
}
