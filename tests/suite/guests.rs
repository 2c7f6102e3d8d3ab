//! Two hosts with Soft-RoCE, and what can go wrong between them. `make test-rdma` runs these.
//!
//! Even ranks are on one guest and odd ones on the other. They change their guest's network, so
//! they run one at a time, and only there.

use std::process::Command;

use nearwire::{Error, Peer, Transport};

use crate::harness::*;
use crate::os;

fn shell(script: &str) -> String {
    assert!(guest().is_some(), "this test is for the guests of scripts/rdma-vm");
    let outcome = run(Command::new("sh").args(["-ec", script]));
    assert!(outcome.status.success(), "{script}: {outcome:?}");
    outcome.stdout
}

fn device_count(name: &str) -> u64 {
    shell(&format!("roce count {name}")).trim().parse().unwrap()
}

fn with_defaults(ranks: usize) -> Job {
    job(ranks).over(Carrier::Guests).set("TRANSPORTS", "")
}

/// Runs `nearwire check` as this guest's rank of two, after `setup`, and returns its output.
fn check(port: u16, setup: &str) -> String {
    let mut command = Command::new("unshare");
    command.args(["-m", "sh", "-ec", &format!("{setup}\nexec {NEARWIRE} check")]);
    let outcome = run(command.envs(job_variables(guest().unwrap(), 2, &format!("node0:{port}"))));
    assert!(outcome.status.success(), "{outcome:?}");
    outcome.stdout + &outcome.stderr
}

#[test]
#[ignore = "needs the guests"]
fn check_passes_over_verbs_with_only_the_four_job_variables() {
    let before = device_count("sent_pkts");
    let output = check(1500, "");
    // 2.5 MiB, at the device's MTU of 1 KiB.
    assert!(device_count("sent_pkts") - before > 2500);
    assert!(
        guest() == Some(1) || output.contains("verbs to rank 1") && output.contains("ok:"),
        "{output}"
    );
    assert!(!output.contains("TCP"), "{output}");
}

#[test]
#[ignore = "needs the guests"]
fn the_same_program_runs_where_libibverbs_is_absent() {
    let hide = "mkdir -p /run/upper /run/work
        mount -t overlay -o lowerdir=/usr,upperdir=/run/upper,workdir=/run/work hidden /usr
        rm /usr/lib/*/libibverbs.so*";
    let output = check(1501, hide);
    assert_mentions(&output, &["libibverbs does not load", "install rdma-core"]);
    assert!(guest() == Some(1) || output.contains("tcp to rank 1"), "{output}");
}

#[test]
#[ignore = "needs the guests"]
fn four_ranks_mix_shared_memory_and_verbs() {
    with_defaults(4).run(|world| {
        trade_with_all(&world)?;
        for rank in 0..4 {
            let channel = world.channel(rank)?;
            let expected = if rank % 2 == world.rank() % 2 {
                Transport::SharedMemory
            } else {
                Transport::Verbs
            };
            assert_eq!((channel.transport(), channel.counters().fail_overs), (expected, 0));
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs the guests"]
fn verbs_alone_delivers_everything_through_one_percent_loss() {
    job(2).over(Carrier::Guests).run(|world| {
        shell("tc qdisc add dev $RDMA_NETDEV root netem loss 1%");
        let traded = trade(&world, [8, 1000, 8192, 20_000, 300_000].repeat(4))
            .and_then(|()| world.barrier());
        let statistics =
            shell("tc -s qdisc show dev $RDMA_NETDEV; tc qdisc del dev $RDMA_NETDEV root");
        assert!(!statistics.contains("dropped 0,"), "{statistics}");
        traded
    });
}

#[test]
#[ignore = "needs the guests"]
fn dropping_only_roce_in_mid_stream_fails_over_with_every_byte_right() {
    let stderr = with_defaults(2).run(|world| {
        let ((_, other), sizes) = (pair(&world), [8, 1000, 20_000, 100_000, 1_000_000]);
        trade(&world, sizes)?;
        assert_eq!(other.transport(), Transport::Verbs);
        let cut = std::thread::spawn(|| shell("roce drop"));
        let mut is_over = [0u8; 2];
        while is_over != [1; 2] {
            trade(&world, sizes)?;
            is_over[0] = (other.transport() == Transport::Tcp).into();
            other.sendrecv(1, &{ is_over[0] }, &other, 1, &mut is_over[1])?;
        }
        cut.join().unwrap();
        shell("roce pass");
        assert_eq!(other.counters().fail_overs, 1);
        trade(&world, sizes)
    });
    // Only an end whose own request has failed warns.
    let parts = ["going on over TCP", "rxe0 port 1, GID", "retry", "packet loss"];
    stderr.lines().for_each(|line| assert_mentions(line, &parts));
}

#[test]
#[ignore = "needs the guests"]
fn a_dead_link_gives_errors_that_name_the_peer() {
    // Only the sender's link goes down, since QEMU freezes a guest whose peer takes no packets.
    let down = [
        "[ $NODE = 0 ] || ip link set $RDMA_NETDEV down",
        "ip link set $RDMA_NETDEV up; until rdma link | grep -q ACTIVE; do sleep 0.1; done",
    ];
    let silent = [
        "tc qdisc add dev $RDMA_NETDEV root netem loss 100%",
        "tc qdisc del dev $RDMA_NETDEV root",
    ];
    for (transports, [cut, mend]) in
        [("tcp", silent), ("verbs,tcp", silent), ("verbs,tcp", down), ("verbs", down)]
    {
        with_defaults(2).set("TRANSPORTS", transports).set("PEER_TIMEOUT", "6s").run(|world| {
            let (is_receiver, other) = pair(&world);
            trade(&world, [8, 100_000])?;
            meet(&world, "traded");
            shell(cut);
            meet(&world, "cut");
            let result = match is_receiver {
                true => other.recv::<u8>(0).map(drop),
                false => std::iter::repeat(()).try_for_each(|()| other.send(0, &[0u8; 1000])),
            };
            meet(&world, "failed");
            shell(mend);
            meet(&world, "mended");
            let lost = Peer::Rank(other.peer());
            assert_fails!(result, Error::PeerLost { peer } | Error::Unreachable { peer, .. } if peer == lost);
            // What was sent into the dead link must not pass for delivered.
            assert!(world.close().is_err() || is_receiver);
            Ok(())
        });
    }
}

#[test]
#[ignore = "needs the guests"]
fn an_ordinary_user_gets_verbs_under_8_mib_of_locked_memory_and_tcp_under_64_kib() {
    for (kibibytes, expected) in [(8192, Transport::Verbs), (64, Transport::Tcp)] {
        let job = with_defaults(2).through(&format!(r#"ulimit -l {kibibytes} && exec "$@""#));
        let stderr = job.run_before_init(|_| {
            assert!(os::leave_root());
            let world = nearwire::init()?;
            trade(&world, [8, 20_000, 6 << 20])?;
            assert_eq!(pair(&world).1.transport(), expected);
            Ok(())
        });
        assert!(
            is_a_rank()
                || stderr.is_empty()
                || expected == Transport::Tcp && stderr.contains("(ulimit -l) is 64 KiB"),
            "{stderr}"
        );
    }
}

#[test]
#[ignore = "needs the guests"]
fn interfaces_that_lead_nowhere_or_to_ourselves_are_passed_over() {
    if !is_a_rank() {
        // The first pair of addresses looks nearer than the real one, and each host has the second.
        shell("ip link add decoy type dummy; ip link set decoy up
            ip addr add 198.51.100.$((2 + NODE))/24 dev decoy; ip addr add 203.0.113.1/24 dev decoy");
    }
    for transports in ["tcp", "verbs"] {
        with_defaults(2).set("TRANSPORTS", transports).run(|world| trade(&world, [8, 20_000]));
    }
    shell("ip link del decoy");
}
