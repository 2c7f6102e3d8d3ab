//! Completion queues, their channels and their events.

use std::collections::VecDeque;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::event::{EventfdFlags, PollFd, PollFlags};
use rustix::fs::OFlags;
use rustix::io::{Errno, Result};

use super::{call, pointer_or_null, set_errno, zero_or_errno};
use crate::completions::{Channel, CompletionQueue, Completions, Frees, LARGEST_QUEUE, Notify};
use crate::ffi::*;
use crate::objects::Published;
use crate::simulator::Simulator;
use crate::{faults, simulator};

#[unsafe(no_mangle)]
pub extern "C" fn ibv_create_comp_channel(context: *mut ibv_context) -> *mut ibv_comp_channel {
    pointer_or_null("ibv_create_comp_channel", |simulator| {
        simulator.contexts.find(context)?;
        let descriptor =
            rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::SEMAPHORE)?;
        let fd = descriptor.as_raw_fd();
        let published = Published::new(ibv_comp_channel { context, fd, refcnt: 0 });
        let pointer = published.pointer();
        let (context, events) = (context.addr(), VecDeque::new());
        let channel = Channel { _published: published, context, descriptor, events };
        simulator.resources.completions.channels.insert(pointer.addr(), channel);
        Ok(pointer)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_destroy_comp_channel(channel: *mut ibv_comp_channel) -> c_int {
    zero_or_errno("ibv_destroy_comp_channel", |simulator| {
        let Completions { queues, channels } = &mut simulator.resources.completions;
        let is_used = queues.values().any(|queue| queue.channel == Some(channel.addr()));
        require!(!is_used, else Errno::BUSY, "a completion channel is destroyed while in use");
        channels.take(channel).map(drop)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_create_cq(
    context: *mut ibv_context,
    cqe: c_int,
    cq_context: *mut c_void,
    channel: *mut ibv_comp_channel,
    vector: c_int,
) -> *mut ibv_cq {
    pointer_or_null("ibv_create_cq", |simulator| {
        simulator.contexts.find(context)?;
        let Completions { queues, channels } = &mut simulator.resources.completions;
        require!((1..=LARGEST_QUEUE).contains(&cqe), "a completion queue of {cqe} entries");
        require!(vector == 0, "there is no completion vector {vector}");
        require!(
            channel.is_null() || channels.find(channel)?.context == context.addr(),
            "the completion channel is of another context"
        );
        let published =
            Published::new(ibv_cq { context, channel, cq_context, cqe, ..ibv_cq::default() });
        let pointer = published.pointer();
        let queue = CompletionQueue {
            published,
            context: context.addr(),
            channel: (!channel.is_null()).then_some(channel.addr()),
            capacity: cqe as usize,
            entries: VecDeque::new(),
            has_overrun: false,
            notify: Notify::Never,
            unacknowledged_events: 0,
        };
        queues.insert(pointer.addr(), queue);
        Ok(pointer)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_destroy_cq(cq: *mut ibv_cq) -> c_int {
    zero_or_errno("ibv_destroy_cq", |Simulator { queue_pairs, resources, .. }| {
        let Completions { queues, channels } = &mut resources.completions;
        let is_used = (queue_pairs.values())
            .any(|pair| [pair.send_completions, pair.receive_completions].contains(&cq.addr()));
        require!(!is_used, else Errno::BUSY, "a completion queue is destroyed while in use");
        // The real library would wait for ever.
        require!(
            queues.find(cq)?.unacknowledged_events == 0,
            else Errno::BUSY,
            "a completion queue is destroyed with unacknowledged events"
        );
        if let Some(channel) = queues.take(cq)?.channel {
            while channels.held(channel).take_event(|queue| queue == cq.addr()).is_some() {}
        }
        Ok(())
    })
}

pub unsafe extern "C" fn poll_cq(cq: *mut ibv_cq, room: c_int, polled: *mut ibv_wc) -> c_int {
    let count = call("poll_cq", |Simulator { queue_pairs, resources, .. }| {
        let queue = resources.completions.queues.find(cq)?;
        require!(room >= 0, "a poll for {room} completions");
        if queue.has_overrun {
            return Err(Errno::OVERFLOW);
        }
        let count = queue.entries.len().min(room as usize);
        for (index, completion) in queue.entries.drain(..count).enumerate() {
            // SAFETY: the caller passes room for `room` completions.
            unsafe { polled.add(index).write(completion.to_c()) };
            match completion.frees {
                Frees::Receive(queue) => resources.receive_queues.held(queue).occupied -= 1,
                Frees::Requests(serial) => {
                    let owner = queue_pairs.get_mut(&completion.queue_pair);
                    owner.expect("completions go with their queue pair").send_queue.freed = serial;
                }
            }
        }
        Ok(count as c_int)
    });
    count.unwrap_or_else(|error| -error.raw_os_error())
}

pub extern "C" fn req_notify_cq(cq: *mut ibv_cq, solicited_only: c_int) -> c_int {
    zero_or_errno("req_notify_cq", |simulator| {
        let queue = simulator.resources.completions.queues.find(cq)?;
        let wanted = if solicited_only == 0 { Notify::Any } else { Notify::Solicited };
        queue.notify = queue.notify.max(wanted);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_get_cq_event(
    channel: *mut ibv_comp_channel,
    cq: *mut *mut ibv_cq,
    cq_context: *mut *mut c_void,
) -> c_int {
    let event = faults::inject("ibv_get_cq_event").and_then(|()| wait_for_event(channel));
    let Ok(queue) = set_errno(event) else { return -1 };
    // SAFETY: the caller passes room for both, and the unacknowledged event keeps the queue alive.
    unsafe {
        cq.write(queue);
        cq_context.write((*queue).cq_context);
    }
    0
}

fn wait_for_event(channel: *mut ibv_comp_channel) -> Result<*mut ibv_cq> {
    loop {
        let mut simulator = simulator::lock();
        let Completions { queues, channels } = &mut simulator.resources.completions;
        let channel = channels.find(channel)?;
        if let Some(queue) = channel.take_event(|_| true) {
            let queue = queues.held(queue);
            queue.unacknowledged_events += 1;
            return Ok(queue.published.pointer());
        }
        // SAFETY: the program may not destroy a channel while it waits on it.
        let descriptor = unsafe { BorrowedFd::borrow_raw(channel.descriptor.as_raw_fd()) };
        drop(simulator);
        if rustix::fs::fcntl_getfl(descriptor)?.contains(OFlags::NONBLOCK) {
            return Err(Errno::AGAIN);
        }
        rustix::event::poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], None)?;
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_ack_cq_events(cq: *mut ibv_cq, events: c_uint) {
    let _ = simulator::lock().resources.completions.queues.find(cq).and_then(|queue| {
        let owed = queue.unacknowledged_events;
        require!(events <= owed, "{events} events are acknowledged, but {owed} were taken");
        queue.unacknowledged_events -= events;
        Ok(())
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_wc_status_str(status: ibv_wc_status) -> *const c_char {
    let text = match status {
        IBV_WC_SUCCESS => c"success",
        IBV_WC_LOC_LEN_ERR => c"wrong length at this end",
        IBV_WC_LOC_PROT_ERR => c"memory protection fault at this end",
        IBV_WC_WR_FLUSH_ERR => c"request flushed",
        IBV_WC_LOC_ACCESS_ERR => c"access refused at this end",
        IBV_WC_REM_INV_REQ_ERR => c"the peer found the request invalid",
        IBV_WC_REM_ACCESS_ERR => c"the peer refused access",
        IBV_WC_REM_OP_ERR => c"the request failed at the peer",
        IBV_WC_RETRY_EXC_ERR => c"retry count exceeded",
        IBV_WC_RNR_RETRY_EXC_ERR => c"receiver-not-ready retry count exceeded",
        _ => c"a status that this device never gives",
    };
    text.as_ptr()
}
