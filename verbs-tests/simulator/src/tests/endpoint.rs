//! One queue pair with all that it needs.

use std::ptr::null_mut;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};

use crate::exports::{completions::*, devices::*, memory::*, queue_pairs::*, receive_queues::*};
use crate::ffi::*;

pub const DEPTH: u32 = 4;
pub const COMPLETIONS: i32 = 6;
pub const MEMORY: u32 = 1 << 20;
const WRITABLE: u32 = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;

pub struct Endpoint {
    pub context: *mut ibv_context,
    pub pd: *mut ibv_pd,
    pub channel: *mut ibv_comp_channel,
    pub cq: *mut ibv_cq,
    pub srq: *mut ibv_srq,
    pub qp: *mut ibv_qp,
    pub mr: *mut ibv_mr,
    pub memory: Vec<u8>,
    pub card: Card,
    /// What `connect` will set, apart from the peer's address.
    pub attributes: ibv_qp_attr,
    lkey: u32,
}

/// What a peer has to know.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Card {
    pub address: u64,
    pub rkey: u32,
    pub number: u32,
    pub gid: [u8; 16],
    pub lid: u64,
}

pub fn connected_pair() -> (Endpoint, Endpoint) {
    let (mut left, mut right) = (Endpoint::new(0, 0), Endpoint::new(0, 0));
    left.connect(right.card);
    right.connect(left.card);
    (left, right)
}

impl Endpoint {
    pub fn new(device: usize, gid_index: u8) -> Self {
        let mut memory = vec![0u8; MEMORY as usize];
        let (mut port, mut entry) = (ibv_port_attr::default(), ibv_gid_entry::default());
        // SAFETY: every call gets live objects and locals, and `memory` outlasts its region.
        unsafe {
            let list = ibv_get_device_list(null_mut());
            let context = ibv_open_device(*list.add(device));
            ibv_free_device_list(list);
            ibv_query_port(context, 1, (&raw mut port).cast());
            _ibv_query_gid_ex(context, 1, gid_index.into(), &mut entry, 0, size_of_val(&entry));
            let pd = ibv_alloc_pd(context);
            let mr = ibv_reg_mr(pd, memory.as_mut_ptr().cast(), memory.len(), WRITABLE as i32);
            let channel = ibv_create_comp_channel(context);
            let cq = ibv_create_cq(context, COMPLETIONS, null_mut(), channel, 0);
            let attr = ibv_srq_attr { max_wr: DEPTH, max_sge: 1, srq_limit: 0 };
            let srq = ibv_create_srq(pd, &mut ibv_srq_init_attr { attr, ..Default::default() });
            let mut wanted =
                ibv_qp_init_attr { send_cq: cq, recv_cq: cq, srq, ..Default::default() };
            wanted.qp_type = IBV_QPT_RC;
            wanted.cap.max_send_wr = DEPTH;
            wanted.cap.max_send_sge = 1;
            wanted.cap.max_inline_data = 64;
            let qp = ibv_create_qp(pd, &mut wanted);
            let ibv_mr { addr, lkey, rkey, .. } = *mr;
            let (number, gid, lid) = ((*qp).qp_num, entry.gid.raw, port.lid.into());
            let card = Card { address: addr as u64, rkey, number, gid, lid };
            let mut attributes = ibv_qp_attr {
                port_num: 1,
                qp_access_flags: WRITABLE,
                path_mtu: port.active_mtu,
                timeout: 14,
                rnr_retry: 7,
                ..Default::default()
            };
            attributes.ah_attr.port_num = 1;
            attributes.ah_attr.is_global = (lid == 0).into();
            attributes.ah_attr.grh.sgid_index = gid_index;
            Self { context, pd, channel, cq, srq, qp, mr, memory, card, attributes, lkey }
        }
    }

    /// Enters `state`, with the attributes that it needs except for those in `toggled`.
    pub fn enter(&self, state: ibv_qp_state, toggled: ibv_qp_attr_mask) -> i32 {
        let path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN;
        let retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
        let needed = match state {
            IBV_QPS_INIT => IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
            IBV_QPS_RTR => path | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
            IBV_QPS_RTS => retries | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC,
            _ => 0,
        };
        let mut attributes = ibv_qp_attr { qp_state: state, ..self.attributes };
        // SAFETY: the attributes are a local.
        unsafe { ibv_modify_qp(self.qp, &mut attributes, (IBV_QP_STATE | needed ^ toggled) as i32) }
    }

    pub fn connect(&mut self, peer: Card) {
        self.attributes.dest_qp_num = peer.number;
        self.attributes.ah_attr.dlid = peer.lid as u16;
        self.attributes.ah_attr.grh.dgid.raw = peer.gid;
        for state in [IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS] {
            assert_eq!(self.enter(state, 0), 0);
        }
    }

    fn span(&self, length: u32) -> ibv_sge {
        ibv_sge { addr: self.card.address, length, lkey: self.lkey }
    }

    pub fn receive(&self, length: u32) -> i32 {
        let mut span = self.span(length);
        let mut receive = ibv_recv_wr { sg_list: &mut span, num_sge: 1, ..Default::default() };
        // SAFETY: the pointers are to locals.
        unsafe { post_srq_recv(self.srq, &mut receive, &mut null_mut()) }
    }

    pub fn send(&self, length: u32, send_flags: ibv_send_flags) -> i32 {
        self.post(length, ibv_send_wr { opcode: IBV_WR_SEND, send_flags, ..Default::default() })
    }

    /// Writes, signalled, and waits for the status.
    pub fn write(&self, length: u32, peer: Card) -> ibv_wc_status {
        let mut request = ibv_send_wr { opcode: IBV_WR_RDMA_WRITE, ..Default::default() };
        request.send_flags = IBV_SEND_SIGNALED;
        request.wr.rdma.remote_addr = peer.address;
        request.wr.rdma.rkey = peer.rkey;
        assert_eq!(self.post(length, request), 0);
        self.wait().status
    }

    fn post(&self, length: u32, request: ibv_send_wr) -> i32 {
        let mut span = self.span(length);
        let num_sge = (length > 0).into();
        let mut request = ibv_send_wr { sg_list: &mut span, num_sge, ..request };
        // SAFETY: the pointers are to locals, and inline requests lie within `memory`.
        unsafe { post_send(self.qp, &mut request, &mut null_mut()) }
    }

    pub fn poll_for(&self, time: Duration) -> Option<ibv_wc> {
        let (start, mut completion) = (Instant::now(), ibv_wc::default());
        // SAFETY: there is room for one completion.
        while unsafe { poll_cq(self.cq, 1, &mut completion) } != 1 {
            if start.elapsed() > time {
                return None;
            }
            std::thread::sleep(Duration::from_micros(50));
        }
        Some(completion)
    }

    pub fn wait(&self) -> ibv_wc {
        self.poll_for(Duration::from_secs(30)).expect("no completion came")
    }

    /// Blocks until the channel has an event, and leaves it unacknowledged.
    pub fn take_event(&self) {
        let mut cq = null_mut();
        // SAFETY: the pointers are to locals.
        assert_eq!(unsafe { ibv_get_cq_event(self.channel, &mut cq, &mut null_mut()) }, 0);
        assert_eq!(cq, self.cq);
    }
}

impl Drop for Endpoint {
    /// Skips what a test has destroyed and set to null.
    fn drop(&mut self) {
        assert!(self.qp.is_null() || ibv_destroy_qp(self.qp) == 0);
        assert!(self.mr.is_null() || ibv_dereg_mr(self.mr) == 0);
        assert_eq!(ibv_destroy_srq(self.srq), 0);
        assert_eq!(ibv_destroy_cq(self.cq), 0);
        assert_eq!(ibv_destroy_comp_channel(self.channel), 0);
        assert_eq!(ibv_dealloc_pd(self.pd), 0);
        assert_eq!(ibv_close_device(self.context), 0);
    }
}
