//! Failures that are not the program's fault, and so print nothing.

use std::time::Duration;

use super::endpoint::{Endpoint, MEMORY, connected_pair};
use super::isolated;
use crate::exports::memory::{ibv_alloc_pd, ibv_reg_mr};
use crate::ffi::*;

fn errno() -> i32 {
    std::io::Error::last_os_error().raw_os_error().unwrap()
}

#[test]
fn calls_fail_in_their_own_convention() {
    isolated("fail=ibv_alloc_pd:2:EPERM fail=post_srq_recv:0 locked=1048576", &[], || {
        let mut end = Endpoint::new(0, 0);
        assert!(ibv_alloc_pd(end.context).is_null() && errno() == libc::EPERM);
        assert_eq!([end.receive(8), end.receive(8)], [libc::ENOMEM; 2]);
        // SAFETY: the byte is live.
        let region = unsafe { ibv_reg_mr(end.pd, end.memory.as_mut_ptr().cast(), 1, 0) };
        assert!(region.is_null() && errno() == libc::ENOMEM);
    });
}

#[test]
fn a_broken_write_lands_by_half() {
    isolated("break=1", &[], || {
        let (mut left, right) = connected_pair();
        left.memory.fill(1);
        assert_eq!(left.write(MEMORY, right.card), IBV_WC_RETRY_EXC_ERR);
        assert_eq!(right.memory.iter().position(|&byte| byte == 0), Some(MEMORY as usize / 2));
    });
}

/// Posts three unsignalled sends, of which the second breaks.
fn expect_arrivals(count: usize) {
    let (left, right) = connected_pair();
    for _ in 0..3 {
        right.receive(8);
        left.send(8, 0);
    }
    let statuses = [left.wait().status, left.wait().status];
    assert_eq!(statuses, [IBV_WC_RETRY_EXC_ERR, IBV_WC_WR_FLUSH_ERR]);
    assert_eq!(std::iter::from_fn(|| right.poll_for(Duration::from_millis(50))).count(), count);
}

#[test]
fn a_broken_send_is_lost() {
    isolated("break=2", &[], || expect_arrivals(1));
}

#[test]
fn a_broken_send_may_be_delivered() {
    isolated("break=2 delivered=yes", &[], || expect_arrivals(2));
}

#[test]
fn a_peer_that_is_not_ready_fails_the_request() {
    isolated("", &[], || {
        let [mut early, mut impatient, mut peer] = [(); 3].map(|()| Endpoint::new(0, 0));
        early.connect(peer.card);
        assert_eq!(early.write(0, peer.card), IBV_WC_RETRY_EXC_ERR);
        impatient.attributes.rnr_retry = 6;
        impatient.connect(peer.card);
        peer.connect(impatient.card);
        impatient.send(8, 0);
        assert_eq!(impatient.wait().status, IBV_WC_RNR_RETRY_EXC_ERR);
    });
}
