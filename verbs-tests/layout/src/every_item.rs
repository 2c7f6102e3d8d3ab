//! A test for each type and constant, written by `build.rs` and named after it.
#![allow(non_snake_case)]

use std::alloc::Layout;
use std::mem::offset_of;

use ibverbs_sys as theirs;

use crate::ffi as ours;

/// The layout of what `select` points at. It is never called.
fn layout_of_field<T, F>(_select: fn(&T) -> *const F) -> Layout {
    Layout::new::<F>()
}

macro_rules! place {
    ($owner:ty, $field:ident) => {
        (offset_of!($owner, $field), layout_of_field(|owner: &$owner| &raw const owner.$field))
    };
}

macro_rules! same_field {
    ($name:ident, $field:ident) => {
        assert_eq!(place!(ours::$name, $field), place!(theirs::$name, $field), stringify!($field))
    };
}

include!(concat!(env!("OUT_DIR"), "/checks.rs"));
