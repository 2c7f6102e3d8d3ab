//! Registered memory, queues, and work requests.
//!
//! The adapter touches a registration's memory until the registration is dropped, or every queue
//! pair that could reach it is. The transport ends one or the other before it gives a buffer back.

use std::ffi::CStr;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::rc::Rc;

use memmap2::{Advice, MmapOptions, MmapRaw};

use super::ffi::*;
use super::{Device, Failure, Result, done, made, unblocked};

/// An object of the library, and the call that destroys it.
struct Owned<T>(NonNull<T>, unsafe extern "C" fn(*mut T) -> i32);

impl<T> Owned<T> {
    #[inline]
    fn raw(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: each owner declares its objects before those that they were made from.
        unsafe { self.1(self.raw()) };
    }
}

pub struct Domain {
    domain: Owned<ibv_pd>,
    pub device: Rc<Device>,
}

impl Domain {
    pub fn new(device: Rc<Device>) -> Result<Rc<Self>> {
        let calls = device.calls();
        // SAFETY: the context is open.
        let domain = made("ibv_alloc_pd", unsafe { calls.ibv_alloc_pd(device.context.as_ptr()) })?;
        Ok(Rc::new(Self { domain: Owned(domain, calls.ibv_dealloc_pd), device }))
    }

    /// Memory that the adapter may read, and more as `access` says.
    pub fn register(self: &Rc<Self>, range: Range<usize>, access: u32) -> Result<Registration> {
        let (calls, start) = (self.device.calls(), ptr::with_exposed_provenance_mut(range.start));
        // SAFETY: the kernel checks the range, and pins it. The module header covers its later use.
        unsafe {
            let region = calls.ibv_reg_mr(self.domain.raw(), start, range.len(), access as i32);
            let region = made("ibv_reg_mr", region)?;
            let ibv_mr { lkey: local_key, rkey: remote_key, .. } = region.read();
            let _region = Owned(region, calls.ibv_dereg_mr);
            Ok(Registration { local_key, remote_key, _region, domain: self.clone() })
        }
    }
}

pub struct Registration {
    pub local_key: u32,
    pub remote_key: u32,
    _region: Owned<ibv_mr>,
    pub domain: Rc<Domain>,
}

#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Completion(ibv_wc);

impl Completion {
    pub fn id(&self) -> u64 {
        self.0.wr_id
    }

    pub fn queue_pair(&self) -> u32 {
        self.0.qp_num
    }

    /// The bytes received, or the status of a failure.
    pub fn outcome(&self) -> std::result::Result<usize, ibv_wc_status> {
        if self.0.status == IBV_WC_SUCCESS {
            Ok(self.0.byte_len as usize)
        } else {
            Err(self.0.status)
        }
    }
}

/// What all the queue pairs of a device share: completions, receives, and registered slots.
pub struct Queues {
    receives: Owned<ibv_srq>,
    completions: Owned<ibv_cq>,
    channel: Owned<ibv_comp_channel>,
    registration: Registration,
    slots: MmapRaw,
    slot_len: usize,
}

impl Queues {
    pub fn new(
        domain: &Rc<Domain>,
        completions: usize,
        receives: usize,
        slots: usize,
        slot_len: usize,
    ) -> Result<Rc<Self>> {
        let (calls, context) = (domain.device.calls(), domain.device.context.as_ptr());
        let slots = MmapOptions::new().len(slots * slot_len).map_anon().map(MmapRaw::from);
        // After a fork, a write would otherwise move us to a copy that the adapter does not see.
        let slots = slots.and_then(|slots| slots.advise(Advice::DontFork).map(|()| slots));
        let slots = slots.map_err(|error| Failure { call: "mmap", error })?;
        let start = slots.as_mut_ptr().expose_provenance();
        let registration = domain.register(start..start + slots.len(), IBV_ACCESS_LOCAL_WRITE)?;
        let attr = ibv_srq_attr { max_wr: receives as u32, max_sge: 1, srq_limit: 0 };
        let mut shape = ibv_srq_init_attr { attr, ..Default::default() };
        // SAFETY: each call gets objects that are alive, and that the result keeps so.
        let queues = unsafe {
            let channel = made("ibv_create_comp_channel", calls.ibv_create_comp_channel(context))?;
            let channel = Owned(channel, calls.ibv_destroy_comp_channel);
            let size = completions as i32;
            let completions = calls.ibv_create_cq(context, size, ptr::null_mut(), channel.raw(), 0);
            let completions = Owned(made("ibv_create_cq", completions)?, calls.ibv_destroy_cq);
            let receives = calls.ibv_create_srq(domain.domain.raw(), &mut shape);
            let receives = Owned(made("ibv_create_srq", receives)?, calls.ibv_destroy_srq);
            Self { receives, completions, channel, registration, slots, slot_len }
        };
        unblocked(queues.events())?;
        Ok(Rc::new(queues))
    }

    #[inline]
    pub fn domain(&self) -> &Rc<Domain> {
        &self.registration.domain
    }

    #[inline]
    fn slot_start(&self, slot: usize, len: usize) -> *mut u8 {
        assert!(len <= self.slot_len && slot < self.slots.len() / self.slot_len);
        self.slots.as_mut_ptr().wrapping_add(slot * self.slot_len)
    }

    /// Lets `use_bytes` at the start of a slot that no work request refers to.
    #[inline]
    pub fn with_slot<T>(
        &self,
        slot: usize,
        len: usize,
        use_bytes: impl FnOnce(&mut [u8]) -> T,
    ) -> T {
        // SAFETY: the range is mapped, and the caller has the slot to itself.
        use_bytes(unsafe { std::slice::from_raw_parts_mut(self.slot_start(slot, len), len) })
    }

    #[inline]
    fn slot_entry(&self, slot: usize, len: usize) -> ibv_sge {
        let addr = self.slot_start(slot, len).expose_provenance() as u64;
        ibv_sge { addr, length: len as u32, lkey: self.registration.local_key }
    }

    /// Gives a slot to the adapter, for a message on any queue pair.
    #[inline]
    pub fn post_receive(&self, id: u64, slot: usize) -> Result<()> {
        let mut entry = self.slot_entry(slot, self.slot_len);
        let mut work =
            ibv_recv_wr { wr_id: id, sg_list: &mut entry, num_sge: 1, ..Default::default() };
        let post = self.domain().device.operations().post_srq_recv.expect("it made the queue");
        // SAFETY: the request is only read during the call, and the slot outlives the queue.
        let code = unsafe { post(self.receives.raw(), &mut work, &mut ptr::null_mut()) };
        done("ibv_post_srq_recv", code)
    }

    #[inline]
    pub fn poll<'a>(&self, space: &'a mut [Completion]) -> Result<&'a [Completion]> {
        let poll = self.domain().device.operations().poll_cq.expect("it made the queue");
        let (most, start) = (space.len() as i32, space.as_mut_ptr().cast());
        // SAFETY: the call fills in at most `most` entries, and a `Completion` is one.
        let count = unsafe { poll(self.completions.raw(), most, start) };
        done("ibv_poll_cq", count.min(0)).map(|()| &space[..count as usize])
    }

    /// Becomes readable at the first completion after [`Self::arm`].
    pub fn events(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel keeps its descriptor open.
        unsafe { BorrowedFd::borrow_raw((*self.channel.raw()).fd) }
    }

    pub fn arm(&self) -> Result<()> {
        let device = &self.domain().device;
        let arm = device.operations().req_notify_cq.expect("it made the queue");
        let (mut queue, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel and the queue are alive, and each event is acknowledged once.
        unsafe {
            while device.calls().ibv_get_cq_event(self.channel.raw(), &mut queue, &mut context) == 0
            {
                device.calls().ibv_ack_cq_events(queue, 1);
            }
            done("ibv_req_notify_cq", arm(self.completions.raw(), 0))
        }
    }

    pub fn describe(&self, status: ibv_wc_status) -> String {
        // SAFETY: any status gives a static string.
        let text =
            unsafe { CStr::from_ptr(self.domain().device.calls().ibv_wc_status_str(status)) };
        text.to_string_lossy().into()
    }
}

pub enum Work<'a> {
    /// Sends bytes that are copied during the call.
    Inline(&'a [u8]),
    /// Sends the start of a slot.
    Slot {
        slot: usize,
        len: usize,
    },
    Write {
        source: &'a Registration,
        range: Range<usize>,
        address: u64,
        key: u32,
    },
    /// A write of nothing, which the peer's adapter acknowledges by itself.
    Probe,
}

pub struct QueuePair {
    pair: Owned<ibv_qp>,
    queues: Rc<Queues>,
    pub number: u32,
}

impl QueuePair {
    pub fn new(queues: &Rc<Queues>, depth: usize, inline: usize) -> Result<Self> {
        let (domain, completions) = (queues.domain(), queues.completions.raw());
        let (max_send_wr, max_inline_data) = (depth as u32, inline as u32);
        let mut shape = ibv_qp_init_attr {
            send_cq: completions,
            recv_cq: completions,
            srq: queues.receives.raw(),
            cap: ibv_qp_cap { max_send_wr, max_send_sge: 1, max_inline_data, ..Default::default() },
            qp_type: IBV_QPT_RC,
            ..Default::default()
        };
        let calls = domain.device.calls();
        // SAFETY: the domain and the queues are alive, and the result keeps them so.
        unsafe {
            let pair = made("ibv_create_qp", calls.ibv_create_qp(domain.domain.raw(), &mut shape))?;
            let number = (*pair.as_ptr()).qp_num;
            Ok(Self { pair: Owned(pair, calls.ibv_destroy_qp), queues: queues.clone(), number })
        }
    }

    /// Moves to the state in `attributes`, setting those that `mask` names.
    pub fn modify(&self, mut attributes: ibv_qp_attr, mask: ibv_qp_attr_mask) -> Result<()> {
        let (calls, mask) = (self.queues.domain().device.calls(), (mask | IBV_QP_STATE) as i32);
        // SAFETY: the queue pair is alive, and the attributes are plain data.
        done("ibv_modify_qp", unsafe {
            calls.ibv_modify_qp(self.pair.raw(), &mut attributes, mask)
        })
    }

    #[inline]
    pub fn post(&self, id: u64, work: Work, is_signalled: bool) -> Result<()> {
        let entry = |addr, len, lkey| ibv_sge { addr: addr as u64, length: len as u32, lkey };
        let mut request = ibv_send_wr { wr_id: id, ..Default::default() };
        let mut source;
        (request.opcode, source) = match work {
            Work::Inline(bytes) => {
                request.send_flags = IBV_SEND_INLINE;
                (IBV_WR_SEND, entry(bytes.as_ptr().expose_provenance(), bytes.len(), 0))
            }
            Work::Slot { slot, len } => (IBV_WR_SEND, self.queues.slot_entry(slot, len)),
            Work::Write { source, range, address, key } => {
                request.wr.rdma.remote_addr = address;
                request.wr.rdma.rkey = key;
                (IBV_WR_RDMA_WRITE, entry(range.start, range.len(), source.local_key))
            }
            Work::Probe => (IBV_WR_RDMA_WRITE, entry(0, 0, 0)),
        };
        // To some adapters an entry of length zero means 2 GiB.
        (request.num_sge, request.sg_list) = ((source.length > 0).into(), &mut source);
        request.send_flags |= if is_signalled { IBV_SEND_SIGNALED } else { 0 };
        let post = self.queues.domain().device.operations().post_send.expect("it made the queue");
        // SAFETY: the request and inline bytes are read during the call, and the rest by key.
        done("ibv_post_send", unsafe { post(self.pair.raw(), &mut request, &mut ptr::null_mut()) })
    }
}
