//! Adapters and fabrics that are odd or broken, on the simulated device.

use std::time::Duration;

use nearwire::{Error, Peer, Result, Transport, World};

use crate::harness::*;
use crate::os::simulated_count;

/// Two ranks that may use verbs or TCP, each with its own `SIMULATED_VERBS`.
fn simulated([first, second]: [&str; 2]) -> Job {
    let script = r#"[ $PMI_RANK = 0 ] && SIMULATED_VERBS=$FIRST || SIMULATED_VERBS=$SECOND
        export SIMULATED_VERBS; exec "$@""#;
    let job = job(2).over(Carrier::Simulated).set("TRANSPORTS", "verbs,tcp");
    job.env("FIRST", first).env("SECOND", second).through(script)
}

/// Every course both ways, and returns what carried the last.
fn exchange(world: &World) -> Result<Transport> {
    trade(world, [8, 1000, 20_000, 100_000, 600_000, 8])?;
    Ok(pair(world).1.transport())
}

#[track_caller]
fn assert_warnings(stderr: &str, count: usize, parts: &[&str]) {
    if !is_a_rank() {
        assert_eq!(stderr.lines().count(), count, "{stderr}");
        stderr.lines().for_each(|line| assert_mentions(line, parts));
    }
}

#[test]
fn without_a_usable_device_tcp_carries_the_job_and_one_warning_says_why() {
    for (device, warning) in [
        ("ports=", &[][..]),
        ("fail=ibv_get_device_list:0:ENOSYS", &[]),
        ("fail=ibv_open_device:0:EACCES", &["sim0 cannot be opened", "/dev/infiniband"]),
        ("ports=sim0/1/down/eth/v2@192.0.2.1", &["sim0 port 1 is down", "cable"]),
        ("ports=sim0/1/up/eth/-,-", &["has no GID", "IP address"]),
        ("transport=iwarp", &["not InfiniBand or RoCE"]),
        ("locked=65536", &["rank 1", "ibv_reg_mr", "sim0 port 1"]),
    ] {
        let stderr = simulated([device, ""]).run(|world| {
            assert_eq!(exchange(&world)?, Transport::Tcp);
            assert_eq!(pair(&world).1.counters().fail_overs, 0);
            Ok(())
        });
        assert_warnings(&stderr, warning.len().min(1), warning);
    }
}

#[test]
fn with_tcp_ruled_out_the_same_causes_are_errors() {
    job(2)
        .over(Carrier::Simulated)
        .env("SIMULATED_VERBS", "ports=sim0/1/down/ib/1")
        .run_before_init(|_| {
            assert_mentions(
                nearwire::init().unwrap_err(),
                &["NEARWIRE_TRANSPORTS", "port 1 is down"],
            );
            Ok(())
        });
    simulated(["break=5", ""]).set("TRANSPORTS", "verbs").run(|world| {
        let other = Peer::Rank(1 - world.rank());
        assert_fails!(exchange(&world), Error::Unreachable { peer, reason, .. } if peer == other && reason.contains("sim0 port 1"));
        Ok(())
    });
}

#[test]
fn capabilities_are_found_out_and_both_ends_use_the_smaller() {
    for devices in [
        ["inline=0", "inline=60"],
        ["mtu=512", "mtu=4096"],
        ["largest=65536", "largest=100000"],
        ["depth=4", "depth=1"],
        ["fork=disabled", "delay=200"],
    ] {
        let stderr = simulated(devices).run(|world| {
            assert_eq!(exchange(&world)?, Transport::Verbs);
            Ok(())
        });
        assert_warnings(&stderr, 0, &[]);
    }
}

#[test]
fn private_memory_is_not_registered_where_a_fork_would_spoil_that() {
    simulated(["fork=disabled"; 2]).run(|world| {
        let (_, other) = pair(&world);
        other.sendrecv(0, &contents(0, 1 << 20), &other, 0, &mut vec![0u8; 1 << 20])?;
        assert_eq!((other.transport(), other.counters().registrations), (Transport::Verbs, 0));
        Ok(())
    });
}

#[test]
fn a_pair_of_addresses_that_reaches_the_peer_is_found() {
    for ports in [
        // Gaps, and every kind in any order. Only the IPv4 RoCE v2 entries meet.
        [
            "a/1/up/eth/-,v1@fe80::1#x,v2@fe80::1#x,-,v1@10.0.0.1#x,v2@10.0.0.1",
            "a/1/up/eth/v2@10.0.0.2,-,v1@10.0.0.2#y,v2@fe80::2#y",
        ],
        // The nearest addresses are on networks that do not meet.
        [
            "a/1/up/eth/v2@10.0.0.1#x;a/2/up/eth/v2@10.1.0.1",
            "a/1/up/eth/v2@10.0.0.2#y;b/1/up/eth/v2@172.16.0.2",
        ],
        ["a/1/down/ib/1;a/2/up/ib/2#x;b/1/up/ib/3#y", "a/1/up/ib/4#y;a/2/up/ib/5#z"],
        ["a/1/up/ib/1;b/1/up/eth/v1@fe80::1", "a/1/up/eth/v2@10.0.0.2,v1@fe80::2"],
    ] {
        let ports = ports.map(|ports| format!("ports={ports}"));
        let stderr = simulated([&ports[0], &ports[1]]).run(|world| {
            assert_eq!(exchange(&world)?, Transport::Verbs);
            Ok(())
        });
        assert_warnings(&stderr, 0, &[]);
    }
}

#[test]
fn ports_that_do_not_meet_leave_tcp() {
    for ports in [["a/1/up/ib/1#x", "a/1/up/ib/2#y"], ["a/1/up/ib/1", "a/1/up/eth/v2@10.0.0.2"]] {
        let ports = ports.map(|ports| format!("ports={ports}"));
        let stderr = simulated([&ports[0], &ports[1]]).run(|world| {
            assert_eq!(exchange(&world)?, Transport::Tcp);
            Ok(())
        });
        assert!(is_a_rank() || stderr.contains("does not work; going over TCP"), "{stderr}");
    }
}

#[test]
fn settings_choose_the_device_port_and_gid() {
    let ports =
        "ports=a/1/up/eth/v2@10.0.0.1;b/1/up/eth/v2@10.1.0.1;b/2/up/eth/v2@10.2.0.1,v1@10.2.0.1";
    let job = simulated([&format!("{ports} break=5"), ports]).set("VERBS_DEVICE", "B");
    let stderr =
        job.set("VERBS_PORT", "2").set("VERBS_GID", "1").run(|world| exchange(&world).map(drop));
    assert_warnings(&stderr, 1, &["b port 2, GID 1 (10.2.0.1, RoCE v1)"]);
}

#[test]
fn a_queue_pair_may_fail_at_any_request_without_loss_duplicate_or_reordering() {
    // The first request is the probe. The rest cover eager, streamed and written messages.
    for (request, delivered) in (2..60).flat_map(|request| [(request, "no"), (request, "yes")]) {
        let device = format!("break={request} delivered={delivered} largest=200000");
        let stderr = simulated([&device, ""]).run(|world| {
            assert_eq!(exchange(&world).and_then(|_| exchange(&world))?, Transport::Tcp);
            assert_eq!(pair(&world).1.counters().fail_overs, 1);
            Ok(())
        });
        let causes = "gone, a link that is down, packet loss, or too short a";
        assert_warnings(
            &stderr,
            1,
            &["rank 1 failed; going on over TCP", "sim0 port 1, GID 1", "retry", causes],
        );
    }
}

#[test]
fn a_device_that_dies_with_only_an_event_fails_over_too() {
    for post in [2, 9, 20] {
        let stderr = simulated([&format!("fatal={post}"), ""]).run(|world| {
            assert_eq!(exchange(&world)?, Transport::Tcp);
            Ok(())
        });
        assert!(is_a_rank() || stderr.contains("fatal event"), "{stderr}");
    }
}

#[test]
fn idle_and_stalled_peers_leave_slots_for_the_others() {
    job(12).over(Carrier::Simulated).run(|world| {
        connect_all(&world)?;
        if world.rank() == 1 {
            world.channel(0)?.recv::<u8>(0)?;
            announce("received");
        } else if world.rank() == 0 {
            let send = |rank, time| {
                world.channel(rank)?.send_deadline(0, &[0u8; 300], Duration::from_millis(time))
            };
            (6..12).try_for_each(|idle| (0..14).try_for_each(|_| send(idle, 100_000)))?;
            (2..6).for_each(|stalled| while send(stalled, 200).is_ok() {});
            send(1, 100_000)?;
        }
        await_event("received");
        // What the stalled ranks never took is no longer wanted.
        std::mem::forget(world);
        Ok(())
    });
}

#[test]
fn a_close_outlasts_a_queue_pair_that_fails_under_it() {
    simulated(["break=3", ""]).run(|world| {
        let (is_sender, other) = pair(&world);
        connect_all(&world)?;
        if is_sender {
            (0..20).try_for_each(|number| other.send(0, &contents(number, 1000)))?;
            world.close()?;
            announce("closed");
            return Ok(());
        }
        await_event("closed");
        for number in 0..20 {
            assert_contents(&other.recv(0)?, number, 1000);
        }
        assert_fails!(other.probe(0), Error::Closed { clean: true, .. });
        Ok(())
    });
}

#[test]
fn a_receiver_that_has_run_out_of_slots_only_delays_its_sender() {
    simulated(["", ""]).set("TRANSPORTS", "verbs").run(|world| {
        let (is_sender, other) = pair(&world);
        connect_all(&world)?;
        if is_sender {
            (0..2000u32).try_for_each(|number| other.send(0, &number))?;
            assert!(other.counters().stalls > 1);
            return Ok(());
        }
        eventually(|| simulated_count(c"rnr_waits") > 0);
        std::thread::sleep(Duration::from_millis(200));
        (0..2000u32).try_for_each(|number| {
            other.recv::<u32>(0).map(|message| assert_eq!([number], *message))
        })
    });
}

#[test]
fn any_call_may_fail_without_a_leak_or_a_lost_message() {
    let setup = [
        "open_device",
        "query_device",
        "query_port",
        "alloc_pd",
        "reg_mr",
        "create_comp_channel",
        "create_cq",
        "create_srq",
        "create_qp",
        "modify_qp",
    ];
    let calls = setup.map(|call| format!("ibv_{call}")).into_iter();
    for call in calls.chain(
        ["_ibv_query_gid_ex", "post_srq_recv", "post_send", "poll_cq", "req_notify_cq"]
            .map(String::from),
    ) {
        for nth in if call == "post_srq_recv" { [0, 1, 200, 258] } else { [0, 1, 2, 3] } {
            simulated([&format!("fail={call}:{nth}"), ""]).set("SPIN", "0").run(|world| {
                exchange(&world)?;
                drop(world);
                assert_eq!(simulated_count(c"live_objects"), 0);
                Ok(())
            });
        }
    }
}

#[test]
fn registered_memory_does_not_grow_with_the_peers_and_fits_8_mib() {
    job(24).over(Carrier::Simulated).env("SIMULATED_VERBS", "locked=8388608").run(|world| {
        let (rank, size) = (world.rank(), world.size());
        let mut registered = Vec::new();
        for shift in 1..size {
            let (to, from) = (
                world.channel((rank + shift) % size)?,
                world.channel((rank + size - shift) % size)?,
            );
            // Too large to register under this limit, so it is pipelined.
            let len = if shift == 1 { 6 << 20 } else { 20_000 };
            let mut buffer = vec![0; len];
            to.sendrecv(0, &contents(rank, len), &from, 0, &mut buffer)?;
            assert_contents(&buffer, from.peer(), len);
            registered.push(simulated_count(c"registered_bytes"));
        }
        assert!(registered.iter().all(|&bytes| bytes == registered[0] && bytes < 4 << 20));
        Ok(())
    });
}

#[test]
fn a_peer_can_write_only_to_a_receive_and_only_while_that_lasts() {
    simulated(["", ""]).run(|world| {
        let ((is_sender, other), len) = (pair(&world), 1_000_000);
        if is_sender {
            other.send(0, &contents(0, len))?;
        } else {
            other.probe(0)?;
            let receive = other.irecv(0, vec![0u8; 2 * len])?;
            assert_eq!(simulated_count(c"remote_writable_bytes"), len as u64);
            receive.wait()?;
        }
        assert_eq!(simulated_count(c"remote_writable_bytes"), 0);
        world.barrier()
    });
}

#[test]
fn doctor_shows_the_ports_the_choice_and_each_problem() {
    let directory = tempfile::tempdir().unwrap();
    let mut doctor = nearwire(&["doctor"]);
    doctor.env("LD_LIBRARY_PATH", simulator_in(directory.path())).env("NEARWIRE_TOKEN", "Sesame");
    doctor.env("SIMULATED_VERBS", "ports=a/1/down/ib/1;a/2/up/eth/v1@10.0.0.1,-,v2@10.0.0.1");
    let text = run(doctor.env("NEARWIRE_SPIN", "soon").env("SLURM_STEP_NUM_TASKS", "4")).stdout;
    let chosen = "a port 2, GID 2 (10.0.0.1, RoCE v2)";
    assert_mentions(
        &text,
        &[
            chosen,
            "a port 1 is down; check",
            "\"soon\" is not valid",
            "set NEARWIRE_ROOT",
            "NEARWIRE_VERBS_RETRIES=6",
        ],
    );
    let json = run(doctor.arg("--json")).stdout;
    let report: serde_json::Value = json.parse().unwrap();
    assert_eq!(
        (&report["chosen"], &report["ports"][1]["is_active"]),
        (&chosen.into(), &true.into())
    );
    assert!(!(text + &json).contains("Sesame"));
}
