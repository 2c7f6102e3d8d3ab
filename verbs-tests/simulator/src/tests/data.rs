//! Correct use within one process.

use std::time::Duration;

use super::endpoint::{Card, Endpoint, MEMORY, connected_pair};
use super::isolated;
use crate::counters::*;
use crate::exports::completions::{ibv_ack_cq_events, req_notify_cq};
use crate::ffi::*;

#[test]
fn sends_writes_and_probes_arrive() {
    isolated("delay=500", &[], || {
        let (mut left, right) = connected_pair();
        for (length, flags) in [(64, IBV_SEND_INLINE), (8500, 0), (200_000, 0), (0, 0)] {
            fastrand::fill(&mut left.memory);
            right.receive(MEMORY);
            left.send(length, flags | IBV_SEND_SIGNALED);
            let arrival = right.wait();
            assert_eq!((arrival.opcode, arrival.byte_len), (IBV_WC_RECV, length));
            assert!(left.memory[..length as usize] == right.memory[..length as usize]);
            assert_eq!(left.wait().opcode, IBV_WC_SEND);
        }
        assert_eq!(left.write(MEMORY, right.card), IBV_WC_SUCCESS);
        assert!(left.memory == right.memory);
        assert_eq!(left.write(0, Card { address: 0, rkey: 0, ..right.card }), IBV_WC_SUCCESS);
        let counts = [&SENDS, &WRITES, &INLINE, &SIGNALLED, &WRITTEN_BYTES].map(Counter::get);
        assert_eq!(counts, [4, 2, 1, 6, MEMORY.into()]);
    });
}

#[test]
fn a_send_waits_for_a_receive_and_raises_an_event() {
    isolated("", &[], || {
        let (left, right) = connected_pair();
        req_notify_cq(right.cq, 0);
        left.send(8, IBV_SEND_SIGNALED);
        while RNR_WAITS.get() == 0 {
            std::thread::yield_now();
        }
        assert!(left.poll_for(Duration::from_millis(100)).is_none());
        right.receive(8);
        right.take_event();
        ibv_ack_cq_events(right.cq, 1);
        assert_eq!([left.wait().status, right.wait().status], [IBV_WC_SUCCESS; 2]);
    });
}

#[test]
fn only_matching_addresses_reach_each_other() {
    let ports = "ports=x/1/up/eth/v2@10.0.0.1,-,v1@10.0.0.1,v2@10.0.0.2#b,v2@fd00::1;\
        y/1/down/eth/v2@10.0.0.3;z/1/up/ib/7#a";
    isolated(ports, &[], || {
        let ends = [(0, 0), (0, 2), (0, 3), (0, 4), (1, 0), (2, 0)];
        for from in ends {
            for to in ends {
                let [mut left, mut right] = [from, to].map(|end| Endpoint::new(end.0, end.1));
                left.connect(right.card);
                right.connect(left.card);
                let reaches = from == to && from.0 != 1;
                let expected = if reaches { IBV_WC_SUCCESS } else { IBV_WC_RETRY_EXC_ERR };
                assert_eq!(left.write(0, right.card), expected, "{from:?} to {to:?}");
            }
        }
    });
}

#[test]
fn nothing_is_left_after_the_last_context() {
    isolated("", &[], || {
        let held = || ["fd", "task"].map(|kind| entries_of(&format!("/proc/self/{kind}")));
        let before = held();
        let (left, right) = connected_pair();
        left.write(8, right.card);
        assert_eq!(LIVE_OBJECTS.get(), 14);
        drop((left, right));
        // A joined thread stays listed for a moment.
        std::thread::sleep(Duration::from_millis(200));
        assert_eq!(held(), before);
        let counts = [&LIVE_OBJECTS, &REGISTERED_BYTES, &REMOTE_WRITABLE_BYTES].map(Counter::get);
        assert_eq!(counts, [0; 3]);
    });
}

fn entries_of(directory: &str) -> usize {
    std::fs::read_dir(directory).unwrap().count()
}
