//! The state changes of a reliable connection, and the attributes that each takes.

use bytemuck::Zeroable;
use rustix::io::{Errno, Result};

use crate::ffi::*;
use crate::memory::REMOTE_ACCESS;
use crate::ports::{Device, Route};
use crate::settings::SETTINGS;

/// Queue pair numbers and packet sequence numbers have 24 bits.
const LOW_24_BITS: u32 = (1 << 24) - 1;

pub const MOST_READS: u8 = 16;

#[derive(Clone, Copy, Zeroable)]
pub struct Attributes {
    pub state: ibv_qp_state,
    pub access: ibv_access_flags,
    port: u8,
    pub route: Route,
    pub path_mtu: ibv_mtu,
    pub peer: u32,
    pub receive_psn: u32,
    pub send_psn: u32,
    pub timeout: u8,
    pub rnr_retry: u8,
}

impl Default for Attributes {
    fn default() -> Self {
        Self { state: IBV_QPS_RESET, ..Self::zeroed() }
    }
}

/// The required and the optional attributes of a change, or `None` if there is no such change.
/// The device has no alternate paths and cannot drain a send queue.
fn masks(from: ibv_qp_state, to: ibv_qp_state) -> Option<(ibv_qp_attr_mask, ibv_qp_attr_mask)> {
    let local = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    let path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN;
    let receiving = IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    let sending = IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;
    let retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
    let adjustable = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER;
    Some(match (from, to) {
        (IBV_QPS_RESET, IBV_QPS_INIT) => (local, 0),
        (IBV_QPS_INIT, IBV_QPS_INIT) => (0, local),
        (IBV_QPS_INIT, IBV_QPS_RTR) => (path | receiving, IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX),
        (IBV_QPS_RTR, IBV_QPS_RTS) => (sending | retries, adjustable),
        (IBV_QPS_RTS, IBV_QPS_RTS) => (0, adjustable),
        (IBV_QPS_RESET, IBV_QPS_ERR) => return None,
        (_, IBV_QPS_RESET | IBV_QPS_ERR) => (0, 0),
        _ => return None,
    })
}

impl Attributes {
    /// The attributes after `ibv_modify_qp`, which changes all that it names or nothing.
    pub fn modified(
        mut self,
        new: &ibv_qp_attr,
        mask: ibv_qp_attr_mask,
        device: &Device,
    ) -> Result<Self> {
        let sets = |attribute| mask & attribute != 0;
        let from = self.state;
        let to = if sets(IBV_QP_STATE) { new.qp_state } else { from };
        let Some((required, optional)) = masks(from, to) else {
            return violation!(Errno::INVAL, "a queue pair cannot go from state {from} to {to}");
        };
        let (missing, extra) = (required & !mask, mask & !(IBV_QP_STATE | required | optional));
        require!(missing == 0, "going from state {from} to {to} needs the mask {missing:#x}");
        require!(extra == 0, "going from state {from} to {to} forbids the mask {extra:#x}");
        require!(!sets(IBV_QP_CUR_STATE) || new.cur_qp_state == from, "the state is {from}");
        check_ranges(new, mask)?;

        self.state = to;
        if sets(IBV_QP_ACCESS_FLAGS) {
            self.access = new.qp_access_flags;
            let known = IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS;
            require!(self.access & !known == 0, "a queue pair with access {:#x}", self.access);
        }
        if sets(IBV_QP_PORT) {
            device.port(new.port_num.into())?;
            self.port = new.port_num;
        }
        if to == IBV_QPS_RTR {
            let port = new.ah_attr.port_num;
            require!(port == self.port, "the address is of port {port}, not {}", self.port);
            self.route = device.port(port.into())?.route(&new.ah_attr)?;
            self.path_mtu = new.path_mtu;
            self.peer = new.dest_qp_num;
            self.receive_psn = new.rq_psn & LOW_24_BITS;
        }
        if (from, to) == (IBV_QPS_RTR, IBV_QPS_RTS) {
            self.send_psn = new.sq_psn & LOW_24_BITS;
            self.timeout = new.timeout;
            self.rnr_retry = new.rnr_retry;
        }
        Ok(self)
    }
}

fn check_ranges(new: &ibv_qp_attr, mask: ibv_qp_attr_mask) -> Result<()> {
    macro_rules! within {
        ($attribute:ident, $field:ident, $range:expr) => {
            let (name, value, range) = (stringify!($field), new.$field, $range);
            require!(
                mask & $attribute == 0 || range.contains(&value),
                "{name} is {value}, outside {range:?}"
            );
        };
    }
    within!(IBV_QP_PKEY_INDEX, pkey_index, 0..=0);
    within!(IBV_QP_PATH_MTU, path_mtu, IBV_MTU_256..=SETTINGS.mtu);
    within!(IBV_QP_DEST_QPN, dest_qp_num, 0..=LOW_24_BITS);
    within!(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic, 0..=MOST_READS);
    within!(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic, 0..=MOST_READS);
    within!(IBV_QP_MIN_RNR_TIMER, min_rnr_timer, 0..=31);
    within!(IBV_QP_TIMEOUT, timeout, 0..=31);
    within!(IBV_QP_RETRY_CNT, retry_cnt, 0..=7);
    within!(IBV_QP_RNR_RETRY, rnr_retry, 0..=7);
    Ok(())
}
