//! Queue pairs.

use std::ffi::c_int;

use rustix::io::{Errno, Result};

use super::{pointer_or_null, spans, zero_or_errno};
use crate::adapter::Task;
use crate::ffi::*;
use crate::objects::Published;
use crate::queue_pair::QueuePair;
use crate::requester::Link;
use crate::send_queue::{MOST_GATHER_ENTRIES, SendQueue};
use crate::settings::SETTINGS;
use crate::simulator::Context;
use crate::simulator::Simulator;
use crate::transitions::Attributes;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_create_qp(
    pd: *mut ibv_pd,
    wanted: *mut ibv_qp_init_attr,
) -> *mut ibv_qp {
    // SAFETY: the caller passes valid attributes.
    let wanted = unsafe { *wanted };
    pointer_or_null("ibv_create_qp", |simulator| {
        let context = simulator.context_of(pd)?;
        check_creation(simulator, context, &wanted)?;
        let Simulator { adapter, queue_pairs, .. } = simulator;
        let number = (adapter.as_mut().expect("a context is open"))
            .free_queue_pair_number(|number| queue_pairs.contains_key(&number))?;
        let published = Published::new(ibv_qp {
            context,
            qp_context: wanted.qp_context,
            pd,
            send_cq: wanted.send_cq,
            recv_cq: wanted.recv_cq,
            srq: wanted.srq,
            qp_num: number,
            state: IBV_QPS_RESET,
            qp_type: IBV_QPT_RC,
            ..ibv_qp::default()
        });
        let pointer = published.pointer();
        let queue_pair = QueuePair {
            published,
            number,
            device: simulator.contexts.find(context)?.device,
            domain: pd.addr(),
            send_completions: wanted.send_cq.addr(),
            receive_completions: wanted.recv_cq.addr(),
            receive_queue: wanted.srq.addr(),
            attributes: Attributes::default(),
            send_queue: SendQueue::new(wanted.cap, wanted.sq_sig_all != 0),
            outgoing: Link::Unopened,
            incoming: None,
            landing: None,
            is_starved: false,
        };
        simulator.queue_pairs.insert(number, queue_pair);
        simulator.queue_pair_numbers.insert(pointer.addr(), number);
        Ok(pointer)
    })
}

fn check_creation(
    Simulator { domains, resources, .. }: &mut Simulator,
    context: *mut ibv_context,
    wanted: &ibv_qp_init_attr,
) -> Result<()> {
    require!(wanted.qp_type == IBV_QPT_RC, "the queue pair type {} is not RC", wanted.qp_type);
    let owners = [
        resources.completions.queues.find(wanted.send_cq)?.context,
        resources.completions.queues.find(wanted.recv_cq)?.context,
        domains.held(resources.receive_queues.find(wanted.srq)?.domain).context,
    ];
    require!(owners == [context.addr(); 3], "a queue pair uses a queue of another context");
    let ibv_qp_cap { max_send_wr, max_send_sge, max_inline_data, .. } = wanted.cap;
    require!(max_send_wr <= SETTINGS.depth, "a send queue of {max_send_wr} is above max_qp_wr");
    require!(max_send_sge <= MOST_GATHER_ENTRIES, "{max_send_sge} entries are above max_sge");
    // Trying is the only way to learn this limit, so it is no programming error.
    if max_inline_data > SETTINGS.largest_inline { Err(Errno::INVAL) } else { Ok(()) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_modify_qp(
    qp: *mut ibv_qp,
    wanted: *mut ibv_qp_attr,
    mask: c_int,
) -> c_int {
    // SAFETY: the caller passes valid attributes.
    let wanted = unsafe { &*wanted };
    zero_or_errno("ibv_modify_qp", |simulator| {
        let (pair, resources) = simulator.queue_pair(qp)?;
        pair.attributes = pair.attributes.modified(wanted, mask as u32, pair.device)?;
        match pair.attributes.state {
            IBV_QPS_ERR => pair.enter_error(resources),
            IBV_QPS_RESET => pair.reset(resources),
            _ => {}
        }
        // SAFETY: the struct is live, and this call is the one that may change the field.
        unsafe { (*pair.published.pointer()).state = pair.attributes.state };
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_destroy_qp(qp: *mut ibv_qp) -> c_int {
    zero_or_errno("ibv_destroy_qp", |simulator| {
        let number = simulator.queue_pair_numbers.take(qp)?;
        let mut pair = simulator.queue_pairs.remove(&number).expect("the tables agree");
        pair.reset(&mut simulator.resources);
        Ok(())
    })
}

pub unsafe extern "C" fn post_send(
    qp: *mut ibv_qp,
    mut next: *mut ibv_send_wr,
    refused: *mut *mut ibv_send_wr,
) -> c_int {
    let errno = zero_or_errno("post_send", |simulator| {
        simulator.posts += 1;
        if SETTINGS.fatal_post.is_some_and(|first| simulator.posts >= first) {
            let announce = |context: &Context| {
                rustix::io::write(&context.events, &1u64.to_ne_bytes()).map(drop)
            };
            return simulator.contexts.values().try_for_each(announce);
        }
        let (pair, resources) = simulator.queue_pair(qp)?;
        let (number, state) = (pair.number, pair.attributes.state);
        require!(matches!(state, IBV_QPS_RTS | IBV_QPS_ERR), "a request posted in state {state}");
        let mut post_all = || {
            // SAFETY: the caller passes a list of valid requests.
            unsafe {
                while let Some(request) = next.as_ref() {
                    pair.send_queue.post(request, spans(request.sg_list, request.num_sge)?)?;
                    next = request.next;
                }
            }
            Ok(())
        };
        // The requests before a refused one still go ahead.
        let outcome = post_all();
        if state == IBV_QPS_ERR {
            pair.enter_error(resources);
        } else {
            simulator.running_adapter().schedule(Task::Request(number));
        }
        outcome
    });
    if errno != 0 {
        // SAFETY: the caller passes room for the pointer.
        unsafe { refused.write(next) };
    }
    errno
}
