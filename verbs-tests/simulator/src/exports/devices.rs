//! Finding, opening and querying devices.

use std::ffi::{c_char, c_int};
use std::mem::offset_of;
use std::os::fd::AsRawFd;
use std::sync::LazyLock;

use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::{Errno, Result};

use super::completions::{poll_cq, req_notify_cq};
use super::queue_pairs::post_send;
use super::receive_queues::post_srq_recv;
use super::{call, pointer_or_null, zero_or_errno};
use crate::adapter::{Adapter, MOST_QUEUE_PAIRS};
use crate::completions::LARGEST_QUEUE;
use crate::ffi::*;
use crate::objects::Published;
use crate::ports::Device;
use crate::send_queue::MOST_GATHER_ENTRIES;
use crate::settings::SETTINGS;
use crate::simulator::{self, Context, Simulator};
use crate::transitions::MOST_READS;

/// The C side of `SETTINGS.devices`.
static DEVICES: LazyLock<Vec<ibv_device>> = LazyLock::new(|| {
    let describe = |device: &Device| {
        let transport_type = SETTINGS.transport;
        let is_iwarp = transport_type == IBV_TRANSPORT_IWARP;
        let node_type = if is_iwarp { IBV_NODE_RNIC } else { IBV_NODE_CA };
        let mut name = [0; 64];
        name[..device.name.len()].copy_from_slice(bytemuck::cast_slice(device.name.as_bytes()));
        ibv_device { node_type, transport_type, name, ..ibv_device::default() }
    };
    SETTINGS.devices.iter().map(describe).collect()
});

/// A device lasts as long as a list or a context that holds it.
fn live_device(simulator: &Simulator, pointer: *mut ibv_device) -> Result<usize> {
    let Some(index) = DEVICES.iter().position(|device| std::ptr::eq(device, pointer)) else {
        return violation!(Errno::INVAL, "{pointer:p} is no device");
    };
    let has_it = |context: &Context| std::ptr::eq(context.device, &SETTINGS.devices[index]);
    require!(
        !simulator.device_lists.is_empty() || simulator.contexts.values().any(has_it),
        "a device is used after its list was freed"
    );
    Ok(index)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_get_device_list(count: *mut c_int) -> *mut *mut ibv_device {
    pointer_or_null("ibv_get_device_list", |simulator| {
        // SAFETY: the caller passes null or room for the count.
        if let Some(count) = unsafe { count.as_mut() } {
            *count = DEVICES.len() as c_int;
        }
        let addresses = DEVICES.iter().map(|device| (&raw const *device).expose_provenance());
        let mut list: Vec<usize> = addresses.chain([0]).collect();
        let pointer = list.as_mut_ptr();
        simulator.device_lists.insert(pointer.addr(), list);
        Ok(pointer.cast())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_free_device_list(list: *mut *mut ibv_device) {
    let _ = simulator::lock().device_lists.take(list);
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_get_device_name(device: *mut ibv_device) -> *const c_char {
    pointer_or_null("ibv_get_device_name", |simulator| {
        Ok(DEVICES[live_device(simulator, device)?].name.as_ptr().cast_mut())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_open_device(device: *mut ibv_device) -> *mut ibv_context {
    pointer_or_null("ibv_open_device", |simulator| {
        let index = live_device(simulator, device)?;
        if simulator.adapter.is_none() {
            simulator.adapter = Some(Adapter::start()?);
        }
        let events = eventfd(0, EventfdFlags::CLOEXEC)?;
        let published = Published::new(ibv_context {
            device,
            ops: ibv_context_ops {
                poll_cq: Some(poll_cq),
                req_notify_cq: Some(req_notify_cq),
                post_srq_recv: Some(post_srq_recv),
                post_send: Some(post_send),
                ..ibv_context_ops::default()
            },
            cmd_fd: -1,
            async_fd: events.as_raw_fd(),
            num_comp_vectors: 1,
            ..ibv_context::default()
        });
        let pointer = published.pointer();
        let device = &SETTINGS.devices[index];
        simulator.contexts.insert(pointer.addr(), Context { published, device, events });
        Ok(pointer)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_close_device(context: *mut ibv_context) -> c_int {
    let idle_adapter = call("ibv_close_device", |simulator| {
        let completions = &simulator.resources.completions;
        let mut owners = (simulator.domains.values().map(|domain| domain.context))
            .chain(completions.queues.values().map(|queue| queue.context))
            .chain(completions.channels.values().map(|channel| channel.context));
        require!(
            owners.all(|owner| owner != context.addr()),
            else Errno::BUSY,
            "a context is closed while in use"
        );
        simulator.contexts.take(context)?;
        Ok(simulator.adapter.take_if(|_| simulator.contexts.is_empty()))
    });
    idle_adapter.map(|adapter| adapter.map(Adapter::stop)).map_or(-1, |_| 0)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_get_async_event(
    context: *mut ibv_context,
    event: *mut ibv_async_event,
) -> c_int {
    let taken = call("ibv_get_async_event", |simulator| {
        let events = &simulator.contexts.find(context)?.events;
        require!(
            fcntl_getfl(events)?.contains(OFlags::NONBLOCK),
            "a read of events that may block"
        );
        rustix::io::read(events, &mut [0; 8])
    });
    let fatal = ibv_async_event { event_type: IBV_EVENT_DEVICE_FATAL, ..Default::default() };
    // SAFETY: the caller passes room for an event.
    taken.map(|_| unsafe { event.write(fatal) }).map_or(-1, |()| 0)
}

/// An event of the whole device holds up the destruction of nothing.
#[unsafe(no_mangle)]
pub extern "C" fn ibv_ack_async_event(_: *mut ibv_async_event) {}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_query_device(
    context: *mut ibv_context,
    attributes: *mut ibv_device_attr,
) -> c_int {
    zero_or_errno("ibv_query_device", |simulator| {
        let device = simulator.contexts.find(context)?.device;
        let answer = ibv_device_attr {
            max_mr_size: u64::MAX,
            page_size_cap: rustix::param::page_size() as u64,
            max_qp: MOST_QUEUE_PAIRS as c_int,
            max_qp_wr: SETTINGS.depth as c_int,
            max_sge: MOST_GATHER_ENTRIES as c_int,
            max_cq: c_int::MAX,
            max_cqe: LARGEST_QUEUE,
            max_mr: c_int::MAX,
            max_pd: c_int::MAX,
            max_qp_rd_atom: MOST_READS.into(),
            max_qp_init_rd_atom: MOST_READS.into(),
            max_srq: c_int::MAX,
            max_srq_wr: SETTINGS.depth as c_int,
            max_srq_sge: 1,
            max_pkeys: 1,
            phys_port_cnt: device.ports.len() as u8,
            ..ibv_device_attr::default()
        };
        // SAFETY: the caller passes room for the answer.
        unsafe { attributes.write(answer) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_query_port(
    context: *mut ibv_context,
    number: u8,
    attributes: *mut _compat_ibv_port_attr,
) -> c_int {
    zero_or_errno("ibv_query_port", |simulator| {
        let port = simulator.contexts.find(context)?.device.port(number.into())?;
        let layer = port.lid.map_or(IBV_LINK_LAYER_ETHERNET, |_| IBV_LINK_LAYER_INFINIBAND);
        let answer = ibv_port_attr {
            state: if port.is_up { IBV_PORT_ACTIVE } else { IBV_PORT_DOWN },
            max_mtu: IBV_MTU_4096,
            active_mtu: SETTINGS.mtu,
            gid_tbl_len: port.entries.len() as c_int,
            max_msg_sz: SETTINGS.largest_message,
            pkey_tbl_len: 1,
            lid: port.lid.unwrap_or(0),
            // The codes for four lanes of 25 Gbit/s, and for a link that is up or disabled.
            active_width: 2,
            active_speed: 32,
            phys_state: if port.is_up { 5 } else { 3 },
            link_layer: layer as u8,
            ..ibv_port_attr::default()
        };
        let old_size = offset_of!(ibv_port_attr, port_cap_flags2);
        // SAFETY: the caller passes room for the old form of the struct, a prefix of the new.
        unsafe { attributes.cast::<u8>().copy_from((&raw const answer).cast(), old_size) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn _ibv_query_gid_ex(
    context: *mut ibv_context,
    port_num: u32,
    gid_index: u32,
    answer: *mut ibv_gid_entry,
    flags: u32,
    answer_size: usize,
) -> c_int {
    zero_or_errno("_ibv_query_gid_ex", |simulator| {
        let port = simulator.contexts.find(context)?.device.port(port_num)?;
        require!(flags == 0, "a GID query with the flags {flags:#x}");
        require!(answer_size >= size_of::<ibv_gid_entry>(), "a GID entry of {answer_size} bytes");
        require!((gid_index as usize) < port.entries.len(), "GID {gid_index} is beyond the table");
        let entry = port.entries[gid_index as usize].ok_or(Errno::NODATA)?;
        let (gid, gid_type) = (ibv_gid { raw: entry.gid }, entry.gid_type);
        // RoCE entries belong to an interface, and the loopback one is always there.
        let ndev_ifindex = port.lid.is_none().into();
        // SAFETY: the caller passes room for `answer_size` bytes.
        unsafe { answer.write(ibv_gid_entry { gid, gid_index, port_num, gid_type, ndev_ifindex }) };
        Ok(())
    })
}
