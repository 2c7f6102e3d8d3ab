//! How a reduction combines the ranks' values.

use std::fmt;

use bytemuck::{Pod, Zeroable};

/// Combines values for [`Group::allreduce`](crate::Group::allreduce) and its kin. It must be
/// associative, up to rounding.
///
/// Any `Fn(T, T) -> T` is one. It gets its operands in the order of their ranks.
///
/// ```
/// # let world = nearwire::init()?;
/// let mut widest = [-3.0, 2.0];
/// world.allreduce(&mut widest[..], |a: f64, b: f64| if b.abs() > a.abs() { b } else { a })?;
/// # Ok::<(), nearwire::Error>(())
/// ```
pub trait Operator<T> {
    /// Replaces each item of `higher` by its combination with that of `lower`, which is as long.
    fn combine(&self, lower: &[T], higher: &mut [T]);

    /// Whether the operands may change places, which lets large reductions move less data.
    fn is_commutative(&self) -> bool {
        false
    }

    /// How many items in a row make one operand. [`Self::combine`] gets only whole operands.
    #[doc(hidden)]
    fn width(&self) -> usize {
        1
    }
}

impl<T: Copy, F: Fn(T, T) -> T> Operator<T> for F {
    #[inline]
    fn combine(&self, lower: &[T], higher: &mut [T]) {
        const SHORTEST_VECTORIZED: usize = 16;
        let pairs = higher.iter_mut().zip(lower);
        let combine = |(higher, &lower): (&mut T, &T)| *higher = self(lower, *higher);
        if lower.len() < SHORTEST_VECTORIZED {
            return pairs.for_each(combine);
        }
        crate::sys::vectorized(
            #[inline(always)]
            || {
                for pair in pairs {
                    combine(pair)
                }
            },
        );
    }
}

/// Declares that an operator of your own does not care about the order of its operands.
#[derive(Clone, Copy, Debug)]
pub struct Commutative<O>(pub O);

impl<T, O: Operator<T>> Operator<T> for Commutative<O> {
    #[inline]
    fn combine(&self, lower: &[T], higher: &mut [T]) {
        self.0.combine(lower, higher);
    }

    fn is_commutative(&self) -> bool {
        true
    }

    fn width(&self) -> usize {
        self.0.width()
    }
}

/// A value and where it is, such as its rank or its cell, for [`MinLoc`] and [`MaxLoc`].
///
/// ```
/// # let world = nearwire::init()?;
/// let mut step = nearwire::Located::new(0.25, world.rank());
/// world.allreduce(&mut step, nearwire::MinLoc)?;
/// println!("rank {} limits the time step to {}", step.index(), step.value());
/// # Ok::<(), nearwire::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Located<T, I = usize> {
    value: T,
    index: I,
}

impl<T: Copy, I: Copy> Located<T, I> {
    /// `value` at `index`.
    pub fn new(value: T, index: I) -> Self {
        Self { value, index }
    }

    /// What is compared.
    pub fn value(self) -> T {
        self.value
    }

    /// Where the value is.
    pub fn index(self) -> I {
        self.index
    }
}

impl<T: Copy + fmt::Debug, I: Copy + fmt::Debug> fmt::Debug for Located<T, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} at {:?}", self.value(), self.index())
    }
}

/// Declares a built-in operator. On an array, it works item by item.
macro_rules! operators {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default)]
        pub struct $name;

        impl<T, const N: usize> Operator<[T; N]> for $name where Self: Operator<T> {
            #[inline]
            fn combine(&self, lower: &[[T; N]], higher: &mut [[T; N]]) {
                self.combine(lower.as_flattened(), higher.as_flattened_mut());
            }

            fn is_commutative(&self) -> bool {
                true
            }
        }
    )*};
}

operators! {
    /// Adds. Integers wrap.
    Sum,
    /// Multiplies. Integers wrap.
    Product,
    /// The least. A NaN wins, so that it is not hidden.
    Min,
    /// The greatest. A NaN wins, so that it is not hidden.
    Max,
    /// Whether all integers are non-zero, as 0 or 1.
    And,
    /// Whether any integer is non-zero, as 0 or 1.
    Or,
    /// Whether an odd number of integers are non-zero, as 0 or 1.
    Xor,
    /// The bits that all integers have.
    BitAnd,
    /// The bits that any integer has.
    BitOr,
    /// The bits that an odd number of integers have.
    BitXor,
    /// As [`Min`], of [`Located`] values. Of equal ones, that with the least index.
    MinLoc,
    /// As [`Max`], of [`Located`] values. Of equal ones, that with the least index.
    MaxLoc,
}

macro_rules! implement {
    ($operator:ident for [$($generics:tt)*] $type:ty, $combine:expr) => {
        impl<$($generics)*> Operator<$type> for $operator {
            #[inline]
            fn combine(&self, lower: &[$type], higher: &mut [$type]) {
                Operator::<$type>::combine(&$combine, lower, higher);
            }

            fn is_commutative(&self) -> bool {
                true
            }
        }
    };
}

/// Whether `a` goes before `b`, where NaNs go first of all.
#[inline(always)]
#[allow(clippy::eq_op, reason = "only a NaN differs from itself")]
fn wins<T: PartialEq>(a: T, b: T, is_before: fn(&T, &T) -> bool) -> bool {
    is_before(&a, &b) | (a != a) & (b == b)
}

macro_rules! ordered {
    ($($type:ty)*) => {$(
        ordered!(Min, MinLoc, $type, PartialOrd::lt);
        ordered!(Max, MaxLoc, $type, PartialOrd::gt);
    )*};
    ($plain:ident, $located:ident, $type:ty, $is_before:expr) => {
        implement!($plain for [] $type, |a: $type, b| if wins(a, b, $is_before) { a } else { b });
        implement!($located for [I: Copy + PartialOrd] Located<$type, I>, |a: Located<$type, I>, b: Located<$type, I>| {
            let [a_wins, b_wins] = [(a, b), (b, a)].map(|(a, b)| wins(a.value, b.value, $is_before));
            if a_wins || !b_wins && a.index() < b.index() { a } else { b }
        });
    };
}

macro_rules! integers {
    ($($type:ty)*) => {$(
        ordered!($type);
        implement!(Sum for [] $type, <$type>::wrapping_add);
        implement!(Product for [] $type, <$type>::wrapping_mul);
        implement!(And for [] $type, |a: $type, b: $type| <$type>::from((a != 0) & (b != 0)));
        implement!(Or for [] $type, |a: $type, b: $type| <$type>::from((a != 0) | (b != 0)));
        implement!(Xor for [] $type, |a: $type, b: $type| <$type>::from((a != 0) ^ (b != 0)));
        implement!(BitAnd for [] $type, |a: $type, b: $type| a & b);
        implement!(BitOr for [] $type, |a: $type, b: $type| a | b);
        implement!(BitXor for [] $type, |a: $type, b: $type| a ^ b);
    )*};
}

macro_rules! floats {
    ($($type:ty)*) => {$(
        ordered!($type);
        implement!(Sum for [] $type, |a: $type, b: $type| a + b);
        implement!(Product for [] $type, |a: $type, b: $type| a * b);
    )*};
}

integers!(i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize);
floats!(f32 f64);

#[cfg(test)]
mod tests {
    use super::*;

    /// The operator's result, which must not depend on the order of the operands.
    fn apply<T: Pod>(operator: impl Operator<T>, a: T, b: T) -> T {
        let (mut forward, mut backward) = ([b], [a]);
        operator.combine(&[a], &mut forward);
        operator.combine(&[b], &mut backward);
        assert_eq!(bytemuck::bytes_of(&forward), bytemuck::bytes_of(&backward));
        forward[0]
    }

    #[test]
    fn integers_wrap_and_logic_gives_0_or_1() {
        assert_eq!((apply(Sum, 200u8, 100), apply(Product, i32::MAX, 2)), (44, -2));
        assert_eq!((apply(Min, -1i8, 1), apply(Max, u64::MAX, 1)), (-1, u64::MAX));
        let (a, b) = ([0, 0, 6, 6], [0, 3, 0, 3]);
        assert_eq!([apply(And, a, b), apply(Or, a, b)], [[0, 0, 0, 1], [0, 1, 1, 1]]);
        assert_eq!([apply(Xor, a, b), apply(BitAnd, a, b)], [[0, 1, 1, 0], [0, 0, 0, 2]]);
        assert_eq!([apply(BitOr, a, b), apply(BitXor, a, b)], [[0, 3, 6, 7], [0, 3, 6, 5]]);
    }

    #[test]
    fn a_nan_wins_and_a_tie_goes_to_the_least_index() {
        assert!(apply(Min, f64::NAN, 1.0).is_nan() && apply(Max, f32::NAN, 1.0).is_nan());
        let at = Located::<f64, i32>::new;
        for (a, b, least, greatest) in [
            (at(1.0, 9), at(2.0, 3), 9, 3),
            (at(1.0, 9), at(1.0, 3), 3, 3),
            (at(f64::NAN, 9), at(1.0, 3), 9, 9),
            (at(f64::NAN, 9), at(f64::NAN, 3), 3, 3),
        ] {
            assert_eq!(
                [apply(MinLoc, a, b).index(), apply(MaxLoc, a, b).index()],
                [least, greatest]
            );
        }
    }
}
