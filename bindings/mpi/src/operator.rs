//! An `MPI_Op` and a datatype, as an operator of nearwire's on packed bytes.

use std::cell::RefCell;
use std::ffi::c_int;
use std::ops::Range;
use std::rc::Rc;

use nearwire::Operator;
use nearwire_bindings_common::{Builtin, Kernel};

use crate::abi::*;
use crate::data::Data;
use crate::datatype::Layout;
use crate::error::{Failure, Result};
use crate::handles::Handle;
use crate::library::library;
use crate::staging::zeroed;

/// Items with gaps are laid out for a user's function in batches of about this many bytes.
const BATCH: usize = 64 << 10;
const ALIGNMENT: usize = 64;

#[derive(Clone, Copy)]
pub struct UserOperator {
    pub function: MPI_User_function,
    pub is_commutative: bool,
}

pub enum Reducer {
    Builtin(Kernel),
    User(Box<User>),
}

pub struct User {
    operator: UserOperator,
    datatype: MPI_Datatype,
    layout: Rc<Layout>,
    /// How many items the function gets at a time.
    batch: usize,
    /// Room for a batch of each operand, unless packed items look as the function expects.
    room: Option<RefCell<[Vec<u8>; 2]>>,
}

pub fn builtin(op: MPI_Op) -> Option<Builtin> {
    Some(match op {
        MPI_SUM => Builtin::Sum,
        MPI_PROD => Builtin::Product,
        MPI_MIN => Builtin::Min,
        MPI_MAX => Builtin::Max,
        MPI_LAND => Builtin::And,
        MPI_LOR => Builtin::Or,
        MPI_LXOR => Builtin::Xor,
        MPI_BAND => Builtin::BitAnd,
        MPI_BOR => Builtin::BitOr,
        MPI_BXOR => Builtin::BitXor,
        MPI_MINLOC => Builtin::MinLoc,
        MPI_MAXLOC => Builtin::MaxLoc,
        _ => return None,
    })
}

impl Reducer {
    #[inline(always)]
    pub fn new(op: MPI_Op, datatype: MPI_Datatype) -> Result<Self> {
        let basis = library()?.datatypes.predefined(datatype).and_then(|plain| plain.layout.basis);
        match basis.zip(builtin(op)).and_then(|((_, kernels), builtin)| kernels(builtin)) {
            Some(kernel) => Ok(Self::Builtin(kernel)),
            None => Self::of_any(op, datatype),
        }
    }

    fn of_any(op: MPI_Op, datatype: MPI_Datatype) -> Result<Self> {
        let layout = library()?.datatypes.committed(datatype)?;
        let Some(builtin) = builtin(op) else {
            return User::new(*library()?.operators.get(op)?, datatype, layout)
                .map(|user| Self::User(user.into()));
        };
        let kernel = layout.basis.and_then(|(_, kernels)| kernels(builtin));
        kernel.map(Self::Builtin).ok_or_else(|| {
            Failure::new(
                MPI_ERR_OP,
                format_args!("{} does not apply to the datatype {}", op.name(), datatype.name()),
            )
        })
    }
}

impl Operator<u8> for &Reducer {
    #[inline]
    fn combine(&self, lower: &[u8], higher: &mut [u8]) {
        match self {
            Reducer::Builtin(kernel) => kernel.combine(lower, higher),
            Reducer::User(user) => {
                let len = user.batch.saturating_mul(user.layout.size);
                lower
                    .chunks(len)
                    .zip(higher.chunks_mut(len))
                    .for_each(|(lower, higher)| user.combine(lower, higher));
            }
        }
    }

    fn is_commutative(&self) -> bool {
        !matches!(self, Reducer::User(user) if !user.operator.is_commutative)
    }

    fn width(&self) -> usize {
        match self {
            Reducer::Builtin(kernel) => kernel.width,
            Reducer::User(user) => user.layout.size.max(1),
        }
    }
}

/// The bytes of an item that a function may touch. It may assign whole structs, of which the datatype
/// has only some fields. Bounds that lie far off are those of a subarray.
fn reach(layout: &Layout) -> Range<isize> {
    const FARTHEST: isize = 16 << 20;
    let (Range { start, end }, upper_bound) =
        (layout.span.clone(), layout.lower_bound + layout.extent);
    layout.lower_bound.clamp(start - FARTHEST, start)..upper_bound.clamp(end, end + FARTHEST)
}

impl User {
    fn new(operator: UserOperator, datatype: MPI_Datatype, layout: Rc<Layout>) -> Result<Self> {
        if layout.is_contiguous(2) && layout.span.start == 0 {
            return Ok(Self { operator, datatype, layout, batch: c_int::MAX as usize, room: None });
        }
        // Items that overlap or run backwards go one at a time.
        let (extent, reach) = (layout.extent.max(0) as usize, reach(&layout).len());
        let batch = if extent >= layout.span.len().max(1) { (BATCH / extent).max(1) } else { 1 };
        let len = ((batch - 1) * extent).saturating_add(reach).saturating_add(ALIGNMENT);
        Ok(Self {
            operator,
            datatype,
            layout,
            batch,
            room: Some([zeroed(len)?, zeroed(len)?].into()),
        })
    }

    fn combine(&self, lower: &[u8], higher: &mut [u8]) {
        let count = lower.len() / self.layout.size;
        let call = |lower: *const u8, higher: *mut u8| {
            let (mut count, mut datatype) = (count as c_int, self.datatype);
            // SAFETY: the promise of whoever made the operator, and both hold that many items.
            unsafe {
                (self.operator.function)(
                    lower.cast(),
                    higher.cast(),
                    &raw mut count,
                    &raw mut datatype,
                )
            };
        };
        let Some(room) = &self.room else { return call(lower.as_ptr(), higher.as_mut_ptr()) };
        let bases = room.borrow_mut().each_mut().map(|room| {
            let base = room.as_mut_ptr().wrapping_offset(-reach(&self.layout).start);
            base.map_addr(|base| base.wrapping_add(base.wrapping_neg() % ALIGNMENT))
        });
        // SAFETY: the room was measured for a batch, from wherever aligning puts its base.
        let [laid_lower, laid_higher] =
            bases.map(|base| unsafe { Data::laid_out(base, count, &self.layout) });
        laid_lower.unpack(lower);
        laid_higher.unpack(higher);
        call(bases[0], bases[1]);
        laid_higher.pack(higher);
    }
}
