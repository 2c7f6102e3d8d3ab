//! The predefined datatypes, and the operators that each has.

use std::ffi::{c_char, c_void};
use std::rc::Rc;

use bytemuck::Pod;
use nearwire::{Located, Operator, Sum};
use nearwire_bindings_common::{Builtin, Kernel, Kernels, float, integer, located};

use super::{Block, Layout};
use crate::abi::*;

/// On x86-64 and aarch64 alike, and its alignment too.
const LONG_DOUBLE: usize = 16;

pub fn layout(handle: MPI_Datatype) -> Option<Layout> {
    fn plain<T>(kernels: Kernels) -> (Layout, Kernels) {
        (Layout::value(size_of::<T>(), align_of::<T>()), kernels)
    }
    macro_rules! integer {
        ($type:ty) => {
            plain::<$type>(integer::<$type>)
        };
    }
    let (mut layout, kernels) = match handle {
        MPI_INT8_T | MPI_SIGNED_CHAR | MPI_INTEGER1 => integer!(i8),
        MPI_UINT8_T | MPI_UNSIGNED_CHAR => integer!(u8),
        // The standard gives these no arithmetic, but programs use it.
        MPI_CHAR | MPI_CHARACTER => integer!(c_char),
        MPI_BYTE => integer!(u8),
        MPI_INT16_T | MPI_SHORT | MPI_INTEGER2 => integer!(i16),
        MPI_UINT16_T | MPI_UNSIGNED_SHORT => integer!(u16),
        MPI_INT32_T | MPI_INT | MPI_INTEGER | MPI_INTEGER4 => integer!(i32),
        MPI_UINT32_T | MPI_UNSIGNED => integer!(u32),
        MPI_INT64_T | MPI_LONG | MPI_LONG_LONG | MPI_INTEGER8 => integer!(i64),
        MPI_AINT | MPI_COUNT | MPI_OFFSET => integer!(i64),
        MPI_UINT64_T | MPI_UNSIGNED_LONG | MPI_UNSIGNED_LONG_LONG => integer!(u64),
        MPI_C_BOOL | MPI_CXX_BOOL => plain::<u8>(|operator| integer::<u8>(logical(operator)?)),
        MPI_LOGICAL => plain::<i32>(|operator| integer::<i32>(logical(operator)?)),
        MPI_WCHAR => plain::<libc::wchar_t>(|_| None),
        MPI_PACKED => plain::<u8>(|_| None),
        MPI_FLOAT | MPI_REAL | MPI_REAL4 => plain::<f32>(float::<f32>),
        MPI_DOUBLE | MPI_DOUBLE_PRECISION | MPI_REAL8 => plain::<f64>(float::<f64>),
        MPI_C_COMPLEX | MPI_CXX_FLOAT_COMPLEX | MPI_COMPLEX | MPI_COMPLEX8 => {
            plain::<[f32; 2]>(complex::<f32>)
        }
        MPI_C_DOUBLE_COMPLEX | MPI_CXX_DOUBLE_COMPLEX | MPI_DOUBLE_COMPLEX | MPI_COMPLEX16 => {
            plain::<[f64; 2]>(complex::<f64>)
        }
        MPI_LONG_DOUBLE => (Layout::value(LONG_DOUBLE, LONG_DOUBLE), long_double as Kernels),
        MPI_C_LONG_DOUBLE_COMPLEX | MPI_CXX_LONG_DOUBLE_COMPLEX => {
            (Layout::value(2 * LONG_DOUBLE, LONG_DOUBLE), long_double_complex as Kernels)
        }
        MPI_2REAL => with_index(4, 4, located::<Located<f32, f32>>)?,
        MPI_2DOUBLE_PRECISION => with_index(8, 8, located::<Located<f64, f64>>)?,
        MPI_FLOAT_INT => with_index(4, 4, located::<Located<f32, i32>>)?,
        MPI_DOUBLE_INT => with_index(8, 4, located::<Located<f64, i32>>)?,
        MPI_LONG_INT => with_index(8, 4, located::<Located<i64, i32>>)?,
        MPI_2INT | MPI_2INTEGER => with_index(4, 4, located::<Located<i32, i32>>)?,
        MPI_SHORT_INT => with_index(2, 4, located::<Located<i16, i32>>)?,
        MPI_LONG_DOUBLE_INT => with_index(LONG_DOUBLE, 4, long_double_located)?,
        _ => return None,
    };
    layout.basis = Some((handle, kernels));
    Some(layout)
}

/// A struct of a value and an index of these sizes. Its kernels see it packed.
fn with_index(size: usize, index_size: usize, kernels: Kernels) -> Option<(Layout, Kernels)> {
    let field =
        |offset, size| Block { offset, count: 1, layout: Rc::new(Layout::value(size, size)) };
    let fields = vec![field(0, size), field(size.max(index_size) as isize, index_size)];
    Some((Layout::of_blocks(fields, 1, 0).ok()?.padded(), kernels))
}

fn logical(operator: Builtin) -> Option<Builtin> {
    matches!(operator, Builtin::And | Builtin::Or | Builtin::Xor).then_some(operator)
}

#[derive(Default)]
struct ComplexProduct;

macro_rules! complex_product {
    ($($type:ty)*) => {$(
        impl Operator<[$type; 2]> for ComplexProduct {
            fn combine(&self, lower: &[[$type; 2]], higher: &mut [[$type; 2]]) {
                let product = |[a, b]: [$type; 2], [c, d]: [$type; 2]| [a * c - b * d, a * d + b * c];
                product.combine(lower, higher);
            }
        }
    )*};
}
complex_product!(f32 f64);

fn complex<T: Pod>(operator: Builtin) -> Option<Kernel>
where
    Sum: Operator<T>,
    ComplexProduct: Operator<[T; 2]>,
{
    match operator {
        Builtin::Sum => Some(Kernel::of::<[T; 2], Sum>()),
        Builtin::Product => Some(Kernel::of::<[T; 2], ComplexProduct>()),
        _ => None,
    }
}

/// Kernels from `long_double.c`.
macro_rules! in_c {
    ($name:ident, $width:expr, $($operator:ident => $function:ident),*) => {
        fn $name(operator: Builtin) -> Option<Kernel> {
            unsafe extern "C" {
                $(fn $function(lower: *const c_void, higher: *mut c_void, len: usize);)*
            }
            let combine: fn(&[u8], &mut [u8]) = match operator {
                // SAFETY: both have that many bytes.
                $(Builtin::$operator => |lower, higher| unsafe {
                    $function(lower.as_ptr().cast(), higher.as_mut_ptr().cast(), lower.len().min(higher.len()))
                },)*
                _ => return None,
            };
            Some(Kernel { combine, width: $width })
        }
    };
}
in_c!(long_double, LONG_DOUBLE, Sum => nearwire_sum, Product => nearwire_product, Min => nearwire_min, Max => nearwire_max);
in_c!(long_double_complex, 2 * LONG_DOUBLE, Sum => nearwire_sum, Product => nearwire_complex_product);
in_c!(long_double_located, LONG_DOUBLE + 4, MinLoc => nearwire_minloc, MaxLoc => nearwire_maxloc);
