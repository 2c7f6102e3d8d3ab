//! The items that `build.rs` leaves out.
#![allow(unsafe_code)]

use std::mem::offset_of;

use crate::ffi::*;

/// `ibverbs-sys` keeps these fields private, so they are read through its methods.
#[test]
fn the_first_fields_of_a_completion() {
    let ours = ibv_wc {
        wr_id: 0x0102_0304_0506_0708,
        status: IBV_WC_RETRY_EXC_ERR,
        opcode: IBV_WC_RECV,
        vendor_err: 0x1112_1314,
        byte_len: 0x2122_2324,
        __bindgen_anon_1: ibv_wc__bindgen_ty_1 { imm_data: 0x3132_3334 },
        ..ibv_wc::default()
    };
    // SAFETY: both structs hold only integers.
    let theirs: ibverbs_sys::ibv_wc = unsafe { std::mem::transmute(ours) };
    assert_eq!(theirs.wr_id(), ours.wr_id);
    assert_eq!(theirs.error(), Some((ours.status, ours.vendor_err)));
    assert_eq!(theirs.opcode(), ours.opcode);
    assert_eq!(theirs.len(), ours.byte_len as usize);
    assert_eq!(theirs.imm_data, 0x3132_3334);
}

/// `ibverbs-sys` lacks this flag, which comes from the kernel's header.
#[test]
fn the_flag_of_a_port_that_needs_a_grh() {
    let header = std::fs::read_to_string("/usr/include/rdma/ib_user_ioctl_verbs.h").unwrap();
    let (_, rest) = header.split_once("IB_UVERBS_QPF_GRH_REQUIRED = 1 << ").unwrap();
    let bit: u32 = rest.split_once(',').unwrap().0.parse().unwrap();
    let flag: ib_uverbs_query_port_flags = 1 << bit;
    assert_eq!(IB_UVERBS_QPF_GRH_REQUIRED, flag);
}

/// Later releases append a field. The exported `ibv_query_port` does not write that far, since it
/// still serves programs built for a struct that ends at `flags`.
#[test]
fn port_attributes_end_where_the_later_field_starts() {
    assert_eq!(size_of::<ibv_port_attr>(), offset_of!(ibverbs_sys::ibv_port_attr, active_speed_ex));
    assert_eq!(align_of::<ibv_port_attr>(), align_of::<ibverbs_sys::ibv_port_attr>());
}
