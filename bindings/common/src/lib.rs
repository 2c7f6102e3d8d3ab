//! What the bindings share: chiefly the built-in operators, with their type chosen at run time.

use bytemuck::{Pod, try_cast_slice, try_cast_slice_mut};
use nearwire::{
    And, BitAnd, BitOr, BitXor, Max, MaxLoc, Min, MinLoc, Operator, Or, Product, Sum, Xor,
};

/// A built-in operator.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "each is nearwire's operator of that name")]
pub enum Builtin {
    Sum,
    Product,
    Min,
    Max,
    And,
    Or,
    Xor,
    BitAnd,
    BitOr,
    BitXor,
    MinLoc,
    MaxLoc,
}

/// A commutative operator on bytes, which need not be aligned.
#[derive(Clone, Copy)]
pub struct Kernel {
    /// As [`Operator::combine`].
    pub combine: fn(&[u8], &mut [u8]),
    /// The bytes of one operand.
    pub width: usize,
}

/// A type's kernel for each operator that it has.
pub type Kernels = fn(Builtin) -> Option<Kernel>;

impl Operator<u8> for Kernel {
    #[inline]
    fn combine(&self, lower: &[u8], higher: &mut [u8]) {
        (self.combine)(lower, higher);
    }

    fn is_commutative(&self) -> bool {
        true
    }

    fn width(&self) -> usize {
        self.width
    }
}

impl Kernel {
    /// The operator `O`, on items of type `T`.
    pub fn of<T: Pod, O: Operator<T> + Default>() -> Self {
        let combine = |lower: &[u8], higher: &mut [u8]| {
            if let (Ok(lower), Ok(higher)) = (try_cast_slice(lower), try_cast_slice_mut(higher)) {
                return O::default().combine(lower, higher);
            }
            let pairs =
                higher.chunks_exact_mut(size_of::<T>()).zip(lower.chunks_exact(size_of::<T>()));
            for (higher, lower) in pairs {
                let mut result = [bytemuck::pod_read_unaligned(higher)];
                O::default().combine(&[bytemuck::pod_read_unaligned(lower)], &mut result);
                higher.copy_from_slice(bytemuck::bytes_of(&result));
            }
        };
        Self { combine, width: size_of::<T>() }
    }
}

macro_rules! family {
    ($(#[$doc:meta])* $name:ident: $($operator:ident)*) => {
        $(#[$doc])*
        pub fn $name<T: Pod>(operator: Builtin) -> Option<Kernel>
        where
            $($operator: Operator<T>,)*
        {
            match operator {
                $(Builtin::$operator => Some(Kernel::of::<T, $operator>()),)*
                _ => None,
            }
        }
    };
}

family! {
    /// The [`Kernels`] of an integer type.
    integer: Sum Product Min Max And Or Xor BitAnd BitOr BitXor
}
family! {
    /// The [`Kernels`] of a floating-point type.
    float: Sum Product Min Max
}
family! {
    /// The [`Kernels`] of a [`nearwire::Located`].
    located: MinLoc MaxLoc
}

/// Whether two buffers share a byte, so that one cannot be written while the other is read.
#[inline]
pub fn overlap(a: *const [u8], b: *const [u8]) -> bool {
    let end = |buffer: *const [u8]| buffer.addr().saturating_add(buffer.len());
    a.addr().max(b.addr()) < end(a).min(end(b))
}

/// A key for [`nearwire::Group::split`] that keeps the order of negative ones.
pub fn sort_key(key: std::ffi::c_int) -> usize {
    key.abs_diff(std::ffi::c_int::MIN) as usize
}
