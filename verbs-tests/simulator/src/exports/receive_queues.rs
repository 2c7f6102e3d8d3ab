//! Shared receive queues.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::c_int;

use rustix::io::Errno;

use super::{pointer_or_null, spans, zero_or_errno};
use crate::adapter::Task;
use crate::ffi::*;
use crate::objects::Published;
use crate::receive_queue::ReceiveQueue;
use crate::settings::SETTINGS;
use crate::simulator::Simulator;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_create_srq(
    pd: *mut ibv_pd,
    wanted: *mut ibv_srq_init_attr,
) -> *mut ibv_srq {
    // SAFETY: the caller passes valid attributes.
    let ibv_srq_init_attr { srq_context, attr } = unsafe { *wanted };
    pointer_or_null("ibv_create_srq", |simulator| {
        let context = simulator.context_of(pd)?;
        let ibv_srq_attr { max_wr, max_sge, .. } = attr;
        require!((1..=SETTINGS.depth).contains(&max_wr), "a shared receive queue of {max_wr}");
        require!(max_sge == 1, "a shared receive queue with {max_sge} scatter entries");
        let published = Published::new(ibv_srq { context, srq_context, pd, ..ibv_srq::default() });
        let pointer = published.pointer();
        let queue = ReceiveQueue {
            _published: published,
            domain: pd.addr(),
            capacity: max_wr,
            occupied: 0,
            receives: VecDeque::new(),
            starved: BTreeSet::new(),
        };
        simulator.resources.receive_queues.insert(pointer.addr(), queue);
        Ok(pointer)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_destroy_srq(srq: *mut ibv_srq) -> c_int {
    zero_or_errno("ibv_destroy_srq", |Simulator { queue_pairs, resources, .. }| {
        let is_used = queue_pairs.values().any(|pair| pair.receive_queue == srq.addr());
        require!(!is_used, else Errno::BUSY, "a shared receive queue is destroyed while in use");
        resources.receive_queues.take(srq).map(drop)
    })
}

pub unsafe extern "C" fn post_srq_recv(
    srq: *mut ibv_srq,
    mut next: *mut ibv_recv_wr,
    refused: *mut *mut ibv_recv_wr,
) -> c_int {
    let errno = zero_or_errno("post_srq_recv", |simulator| {
        for starved in std::mem::take(&mut simulator.resources.receive_queues.find(srq)?.starved) {
            simulator.running_adapter().schedule(Task::Respond(starved));
        }
        let queue = simulator.resources.receive_queues.held(srq.addr());
        // SAFETY: the caller passes a list of valid receives.
        unsafe {
            while let Some(receive) = next.as_ref() {
                queue.post(receive.wr_id, spans(receive.sg_list, receive.num_sge)?)?;
                next = receive.next;
            }
        }
        Ok(())
    });
    if errno != 0 {
        // SAFETY: the caller passes room for the pointer.
        unsafe { refused.write(next) };
    }
    errno
}
