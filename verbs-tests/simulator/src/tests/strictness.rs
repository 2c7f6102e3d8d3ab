//! Programming errors, each of which must fail and be reported.

use std::ptr::null_mut;

use libc::{EBUSY, EINVAL, ENOMEM};

use super::endpoint::{COMPLETIONS, Card, DEPTH, Endpoint, MEMORY, connected_pair};
use super::isolated;
use crate::exports::{completions::*, devices::*, memory::*, queue_pairs::*, receive_queues::*};
use crate::ffi::*;

#[test]
fn queues_have_room_only_after_a_poll() {
    isolated("", &["receive queue of 4 overran", "send queue of 4 overran", "inline"], || {
        let (left, right) = connected_pair();
        for index in 1..=DEPTH {
            assert_eq!(right.receive(8), 0);
            assert_eq!(left.send(8, if index == DEPTH { IBV_SEND_SIGNALED } else { 0 }), 0);
        }
        assert_eq!(right.receive(8), ENOMEM);
        (0..DEPTH).for_each(|_| assert_eq!(right.wait().status, IBV_WC_SUCCESS));
        assert_eq!(left.send(8, 0), ENOMEM);
        left.wait();
        assert_eq!(left.send(65, IBV_SEND_INLINE), EINVAL);
        (0..DEPTH).for_each(|_| assert_eq!(left.send(8, 0), 0));
        left.enter(IBV_QPS_ERR, 0);
        (0..DEPTH).for_each(|_| assert_eq!(left.wait().status, IBV_WC_WR_FLUSH_ERR));
    });
}

#[test]
fn a_completion_queue_overruns() {
    isolated("", &["completion queue of 6 overran"], || {
        let (left, right) = connected_pair();
        for _ in 0..DEPTH {
            left.receive(8);
            right.send(8, IBV_SEND_SIGNALED);
            right.wait();
        }
        left.enter(IBV_QPS_ERR, 0);
        (DEPTH as i32..=COMPLETIONS).for_each(|_| assert_eq!(left.send(8, 0), 0));
        // SAFETY: there is room for one completion.
        assert!(unsafe { poll_cq(left.cq, 1, &mut ibv_wc::default()) } < 0);
    });
}

#[test]
fn keys_ranges_and_lengths_are_checked() {
    let violations = ["unknown key", "leaves", "forbids", "unknown key", "max_msg_sz", "met a"];
    isolated("largest=4096", &violations, || {
        let (left, right) = connected_pair();
        assert_eq!(left.write(8, Card { rkey: 0, ..right.card }), IBV_WC_REM_ACCESS_ERR);

        let (left, right) = connected_pair();
        let address = right.card.address + u64::from(MEMORY) - 7;
        assert_eq!(left.write(8, Card { address, ..right.card }), IBV_WC_REM_ACCESS_ERR);

        let (left, mut right) = connected_pair();
        // SAFETY: the bytes outlast the region.
        let rkey = unsafe {
            ibv_dereg_mr(right.mr);
            right.mr = ibv_reg_mr(right.pd, right.memory.as_mut_ptr().cast(), 8, 0);
            (*right.mr).rkey
        };
        assert_eq!(left.write(8, Card { rkey, ..right.card }), IBV_WC_REM_ACCESS_ERR);

        let (mut left, right) = connected_pair();
        ibv_dereg_mr(std::mem::take(&mut left.mr));
        assert_eq!(left.write(8, right.card), IBV_WC_LOC_PROT_ERR);

        let (left, right) = connected_pair();
        assert_eq!(left.write(4097, right.card), IBV_WC_LOC_LEN_ERR);

        let (left, right) = connected_pair();
        right.receive(7);
        left.send(8, 0);
        let statuses = [left.wait().status, right.wait().status];
        assert_eq!(statuses, [IBV_WC_REM_INV_REQ_ERR, IBV_WC_LOC_LEN_ERR]);
    });
}

#[test]
fn state_changes_are_checked() {
    let violations = ["cannot go", "needs", "forbids", "posted in state", "path_mtu", "no GRH"];
    isolated("mtu=1024", &violations, || {
        let mut end = Endpoint::new(0, 0);
        assert_eq!(end.enter(IBV_QPS_RTR, 0), EINVAL);
        assert_eq!(end.enter(IBV_QPS_INIT, IBV_QP_PORT), EINVAL);
        assert_eq!(end.enter(IBV_QPS_INIT, IBV_QP_TIMEOUT), EINVAL);
        assert_eq!(end.enter(IBV_QPS_INIT, 0), 0);
        assert_eq!(end.send(8, 0), EINVAL);
        end.attributes.path_mtu = IBV_MTU_2048;
        assert_eq!(end.enter(IBV_QPS_RTR, 0), EINVAL);
        end.attributes.path_mtu = IBV_MTU_1024;
        end.attributes.ah_attr.is_global = 0;
        assert_eq!(end.enter(IBV_QPS_RTR, 0), EINVAL);
    });
}

#[test]
fn the_ends_must_agree() {
    isolated("", &["sq_psn is 1", "path MTU is 4096"], || {
        for (rq_psn, path_mtu) in [(0, IBV_MTU_4096), (1, IBV_MTU_1024)] {
            let (mut left, mut right) = (Endpoint::new(0, 0), Endpoint::new(0, 0));
            left.attributes.sq_psn = 1;
            right.attributes = ibv_qp_attr { rq_psn, path_mtu, ..right.attributes };
            left.connect(right.card);
            right.connect(left.card);
            assert_eq!(left.write(0, right.card), IBV_WC_RETRY_EXC_ERR);
        }
    });
}

#[test]
fn objects_in_use_cannot_be_destroyed() {
    let violations = [&["in use"; 5][..], &["no live", "unacknowledged"]].concat();
    isolated("", &violations, || {
        let (mut left, right) = connected_pair();
        assert_eq!(ibv_destroy_srq(left.srq), EBUSY);
        assert_eq!(ibv_destroy_cq(left.cq), EBUSY);
        assert_eq!(ibv_destroy_comp_channel(left.channel), EBUSY);
        assert_eq!(ibv_dealloc_pd(left.pd), EBUSY);
        assert_eq!(ibv_close_device(left.context), -1);
        req_notify_cq(left.cq, 0);
        left.write(0, right.card);
        left.take_event();
        assert_eq!([ibv_destroy_qp(left.qp), ibv_destroy_qp(left.qp)], [0, EINVAL]);
        left.qp = null_mut();
        assert_eq!(ibv_destroy_cq(left.cq), EBUSY);
        ibv_ack_cq_events(left.cq, 1);
    });
}
