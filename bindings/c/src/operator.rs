//! The types and operators of reductions.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::{Mutex, MutexGuard, PoisonError};

use nearwire::{Located, Operator, Result};
use nearwire_bindings_common::{Builtin, Kernel, Kernels, float, integer, located};
use slab::Slab;

use crate::arguments::{given, invalid};
use crate::error::guard;

/// The types of items: `int8_t` and so on, `float` and `double`.
pub const NW_INT8: c_int = 100;
pub const NW_INT16: c_int = 101;
pub const NW_INT32: c_int = 102;
pub const NW_INT64: c_int = 103;
pub const NW_UINT8: c_int = 104;
pub const NW_UINT16: c_int = 105;
pub const NW_UINT32: c_int = 106;
pub const NW_UINT64: c_int = 107;
pub const NW_FLOAT: c_int = 108;
pub const NW_DOUBLE: c_int = 109;
/// For NW_MINLOC and NW_MAXLOC: a struct of that value and an `int64_t` index.
pub const NW_INT64_INDEXED: c_int = 110;
pub const NW_DOUBLE_INDEXED: c_int = 111;
/// For an operator of your own, which knows its type.
pub const NW_CUSTOM: c_int = 112;

/// The operators. Integers wrap, a NaN wins, and of equal values that with the least index does.
pub const NW_SUM: c_int = 200;
pub const NW_PRODUCT: c_int = 201;
pub const NW_MIN: c_int = 202;
pub const NW_MAX: c_int = 203;
pub const NW_AND: c_int = 204;
pub const NW_OR: c_int = 205;
pub const NW_XOR: c_int = 206;
pub const NW_BIT_AND: c_int = 207;
pub const NW_BIT_OR: c_int = 208;
pub const NW_BIT_XOR: c_int = 209;
pub const NW_MINLOC: c_int = 210;
pub const NW_MAXLOC: c_int = 211;

const FIRST_CUSTOM: c_int = 1000;

/// Replaces each of the `count` items of `higher` by its combination with that of `lower`, which is
/// from lower ranks.
pub type nw_combine_fn = Option<
    unsafe extern "C" fn(
        lower: *const c_void,
        higher: *mut c_void,
        count: usize,
        context: *mut c_void,
    ),
>;

#[derive(Clone, Copy)]
pub struct Custom {
    combine: unsafe extern "C" fn(*const c_void, *mut c_void, usize, *mut c_void),
    context: usize,
    width: usize,
    is_commutative: bool,
}

fn customs() -> MutexGuard<'static, Slab<Custom>> {
    static CUSTOMS: Mutex<Slab<Custom>> = Mutex::new(Slab::new());
    CUSTOMS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn custom_key(op: c_int) -> usize {
    op.wrapping_sub(FIRST_CUSTOM) as usize
}

pub enum Chosen {
    Builtin(Kernel),
    Custom(Box<Custom>),
}

impl Chosen {
    #[inline(always)]
    pub fn new(datatype: c_int, op: c_int) -> Result<Self> {
        let kernels: Kernels = match datatype {
            NW_INT8 => integer::<i8>,
            NW_INT16 => integer::<i16>,
            NW_INT32 => integer::<i32>,
            NW_INT64 => integer::<i64>,
            NW_UINT8 => integer::<u8>,
            NW_UINT16 => integer::<u16>,
            NW_UINT32 => integer::<u32>,
            NW_UINT64 => integer::<u64>,
            NW_FLOAT => float::<f32>,
            NW_DOUBLE => float::<f64>,
            NW_INT64_INDEXED => located::<Located<i64, i64>>,
            NW_DOUBLE_INDEXED => located::<Located<f64, i64>>,
            NW_CUSTOM => {
                let custom = customs().get(custom_key(op)).copied();
                return custom
                    .map(|custom| Self::Custom(custom.into()))
                    .ok_or_else(|| invalid("op", "is not from nw_op_new"));
            }
            _ => return Err(invalid("datatype", "is not a type")),
        };
        let builtin = match op {
            NW_SUM => Builtin::Sum,
            NW_PRODUCT => Builtin::Product,
            NW_MIN => Builtin::Min,
            NW_MAX => Builtin::Max,
            NW_AND => Builtin::And,
            NW_OR => Builtin::Or,
            NW_XOR => Builtin::Xor,
            NW_BIT_AND => Builtin::BitAnd,
            NW_BIT_OR => Builtin::BitOr,
            NW_BIT_XOR => Builtin::BitXor,
            NW_MINLOC => Builtin::MinLoc,
            NW_MAXLOC => Builtin::MaxLoc,
            _ => return Err(invalid("op", "is not built in; one of your own takes NW_CUSTOM")),
        };
        kernels(builtin)
            .map(Self::Builtin)
            .ok_or_else(|| invalid("op", "does not apply to the type"))
    }

    pub fn len(&self, count: usize) -> usize {
        count.saturating_mul(self.width())
    }
}

impl Operator<u8> for &Chosen {
    #[inline]
    fn combine(&self, lower: &[u8], higher: &mut [u8]) {
        match self {
            Chosen::Builtin(kernel) => kernel.combine(lower, higher),
            Chosen::Custom(custom) => {
                let (count, context) = (
                    lower.len() / custom.width,
                    std::ptr::with_exposed_provenance_mut(custom.context),
                );
                // SAFETY: the promise of whoever made the operator, and both hold that many items.
                unsafe {
                    (custom.combine)(
                        lower.as_ptr().cast(),
                        higher.as_mut_ptr().cast(),
                        count,
                        context,
                    )
                }
            }
        }
    }

    fn is_commutative(&self) -> bool {
        !matches!(self, Chosen::Custom(custom) if !custom.is_commutative)
    }

    fn width(&self) -> usize {
        match self {
            Chosen::Builtin(kernel) => kernel.width,
            Chosen::Custom(custom) => custom.width,
        }
    }
}

/// An associative operator of your own, on items of `item_len` bytes. Any thread may use it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_op_new(
    combine: nw_combine_fn,
    context: *mut c_void,
    item_len: usize,
    is_commutative: c_int,
    op: Option<&mut MaybeUninit<c_int>>,
) -> c_int {
    guard(|| {
        let (op, combine) = (given("op", op)?, given("combine", combine)?);
        if item_len == 0 {
            return Err(invalid("item_len", "is 0"));
        }
        let (context, is_commutative) = (context.expose_provenance(), is_commutative != 0);
        let key = customs().insert(Custom { combine, context, width: item_len, is_commutative });
        op.write(FIRST_CUSTOM + key as c_int);
        Ok(())
    })
}

/// Ends an operator of your own.
#[unsafe(no_mangle)]
pub extern "C" fn nw_op_free(op: c_int) -> c_int {
    guard(|| {
        customs()
            .try_remove(custom_key(op))
            .map(drop)
            .ok_or_else(|| invalid("op", "is not from nw_op_new"))
    })
}
