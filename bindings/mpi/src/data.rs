//! A buffer with its count and datatype, as the plain bytes that nearwire moves.
//!
//! Items that lie in order with no gap are used where they are. Others are packed into a copy.

use std::ffi::c_int;
use std::ops::{ControlFlow, Deref, Range};
use std::ptr::NonNull;
use std::rc::Rc;

use nearwire_bindings_common::overlap;

use crate::abi::*;
use crate::datatype::{Layout, Strip};
use crate::error::{Failure, Result, ensure};
use crate::library::library;
use crate::pointers::{self, Source};
use crate::staging::Staging;

/// Nothing lies below this address. It catches null, and `MPI_IN_PLACE` where that is not allowed.
const FIRST_PAGE: usize = 4096;

/// Memory of the program's, which stays valid for as long as this is used.
#[derive(Clone)]
pub enum Data {
    Contiguous(NonNull<[u8]>),
    Scattered(Rc<Scattered>),
}

pub struct Scattered {
    rows: Vec<Row>,
    len: usize,
}

/// Items of one datatype, each an extent after the last.
#[derive(Clone)]
pub struct Row {
    base: *mut u8,
    count: usize,
    layout: Rc<Layout>,
    pub len: usize,
}

impl Row {
    /// # Safety
    /// `buffer`, moved by `offset` bytes, must hold these items for as long as the row is used.
    pub unsafe fn new(
        buffer: Source,
        offset: isize,
        count: usize,
        layout: Rc<Layout>,
    ) -> Result<Self> {
        let len = layout.len(count)?;
        let row = Self {
            base: buffer.cast_mut().cast::<u8>().wrapping_offset(offset),
            count,
            layout,
            len,
        };
        // From `MPI_BOTTOM`, which is null, a datatype of addresses leads to real memory.
        let lowest = buffer.addr().wrapping_add_signed(row.layout.span.start);
        let is_valid = buffer.addr() >= FIRST_PAGE || buffer.is_null() && lowest >= FIRST_PAGE;
        ensure!(len == 0 || is_valid, MPI_ERR_BUFFER, "{buffer:p} is not a buffer");
        Ok(row)
    }

    fn run(&self) -> Option<NonNull<[u8]>> {
        let start = NonNull::new(self.base.wrapping_offset(self.layout.span.start))?;
        self.layout
            .is_contiguous(self.count)
            .then_some(NonNull::slice_from_raw_parts(start, self.len))
    }
}

/// The bytes of some data, in a row.
pub enum Bytes<'a> {
    InPlace(&'a [u8]),
    Packed(Box<Staging>),
}

impl Deref for Bytes<'_> {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        match self {
            Self::InPlace(bytes) => bytes,
            Self::Packed(bytes) => bytes,
        }
    }
}

impl Data {
    pub const NONE: Self = Self::Contiguous(NonNull::slice_from_raw_parts(NonNull::dangling(), 0));

    /// # Safety
    /// `buffer` must hold these items for as long as the result is used.
    #[inline(always)]
    pub unsafe fn new(buffer: Source, count: c_int, datatype: MPI_Datatype) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::of_parts(buffer, count, datatype, 0..1) }
    }

    /// Some parts of a buffer in which each has `count` items.
    ///
    /// # Safety
    /// As for [`Self::new`], for these parts.
    #[inline(always)]
    pub unsafe fn of_parts(
        buffer: Source,
        count: c_int,
        datatype: MPI_Datatype,
        parts: Range<usize>,
    ) -> Result<Self> {
        if let Some(plain) = library()?.datatypes.predefined(datatype)
            && plain.layout.extent == plain.layout.size as isize
            && count >= 0
            && buffer.addr() >= FIRST_PAGE
            && let part = count as usize * plain.layout.size
            && let Some(start) =
                NonNull::new(buffer.cast_mut().cast::<u8>().wrapping_add(part * parts.start))
        {
            return Ok(Self::Contiguous(NonNull::slice_from_raw_parts(start, part * parts.len())));
        }
        // SAFETY: the caller's promise.
        unsafe { Self::of_any_parts(buffer, count, datatype, parts) }
    }

    /// # Safety
    /// As for [`Self::of_parts`].
    #[inline(never)]
    unsafe fn of_any_parts(
        buffer: Source,
        count: c_int,
        datatype: MPI_Datatype,
        parts: Range<usize>,
    ) -> Result<Self> {
        // The standard asks for a datatype even here, but MPICH does not, and programs leave it out.
        if count == 0 && datatype == MPI_DATATYPE_NULL {
            return Ok(Self::NONE);
        }
        let (count, layout) = (pointers::count(count)?, library()?.datatypes.committed(datatype)?);
        let offset = layout.extents((count * parts.start) as isize)?;
        // SAFETY: the caller's promise.
        Self::of_rows(&[unsafe { Row::new(buffer, offset, count * parts.len(), layout) }?])
    }

    /// Items in memory of our own.
    ///
    /// # Safety
    /// As for [`Self::new`].
    pub unsafe fn laid_out(base: *mut u8, count: usize, layout: &Rc<Layout>) -> Self {
        let len = count * layout.size;
        Self::Scattered(Rc::new(Scattered {
            rows: vec![Row { base, count, layout: layout.clone(), len }],
            len,
        }))
    }

    /// The rows, one after another.
    pub fn of_rows(rows: &[Row]) -> Result<Self> {
        let len = rows.iter().try_fold(0isize, |len, row| len.checked_add_unsigned(row.len));
        let len = len
            .ok_or_else(|| Failure::new(MPI_ERR_COUNT, "the counts come to too many bytes"))?
            as usize;
        let filled = rows.iter().filter(|row| row.len > 0);
        let join = |a: Option<NonNull<[u8]>>, b: Option<NonNull<[u8]>>| {
            let (a, b) = a.zip(b).filter(|(a, b)| a.addr().get() + a.len() == b.addr().get())?;
            Some(NonNull::slice_from_raw_parts(a.cast(), a.len() + b.len()))
        };
        Ok(match filled.clone().map(Row::run).reduce(join) {
            None => Self::NONE,
            Some(Some(bytes)) => Self::Contiguous(bytes),
            Some(None) => {
                Self::Scattered(Rc::new(Scattered { rows: filled.cloned().collect(), len }))
            }
        })
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        match self {
            Self::Contiguous(bytes) => bytes.len(),
            Self::Scattered(scattered) => scattered.len,
        }
    }

    #[inline(always)]
    pub fn is_scattered(&self) -> bool {
        matches!(self, Self::Scattered(_))
    }

    /// Visits each stretch, with its offset among the packed bytes, up to `len` in all.
    #[inline(always)]
    fn walk(&self, len: usize, visit: impl Fn(*mut u8, usize, usize) + Copy) {
        let scattered = match self {
            Self::Contiguous(bytes) => {
                return visit(bytes.as_ptr().cast(), 0, len.min(bytes.len()));
            }
            Self::Scattered(scattered) => scattered,
        };
        let mut offset = 0;
        let mut visit_run = |Strip { first, count, stride, len: run }| {
            let whole = if count * run <= len - offset { count } else { (len - offset) / run };
            let (base, visit) = (offset, visit);
            let start = |index: usize| first.wrapping_offset((index as isize).wrapping_mul(stride));
            // A length that the compiler can see makes a column of numbers a move each, not a call.
            macro_rules! visit_all {
                ($run:expr) => {
                    for index in 0..whole {
                        visit(start(index), base + index * $run, $run);
                    }
                };
            }
            match run {
                4 => visit_all!(4),
                8 => visit_all!(8),
                16 => visit_all!(16),
                _ => visit_all!(run),
            }
            offset += whole * run;
            if whole == count {
                return ControlFlow::Continue(());
            }
            visit(start(whole), offset, len - offset);
            ControlFlow::Break(())
        };
        let _ = scattered
            .rows
            .iter()
            .try_for_each(|row| row.layout.walk(row.base, row.count, &mut visit_run));
    }

    /// Fills `packed`, or as much of it as there is data for.
    pub fn pack(&self, packed: &mut [u8]) {
        let target = packed.as_mut_ptr();
        // SAFETY: the stretch is the program's, and `walk` keeps within `packed`.
        self.walk(packed.len(), move |start, offset, len| unsafe {
            target.add(offset).copy_from(start, len)
        });
    }

    /// Stores as much of `packed` as there is room for.
    pub fn unpack(&self, packed: &[u8]) {
        let source = packed.as_ptr();
        // SAFETY: the stretch is the program's, and `walk` keeps within `packed`.
        self.walk(packed.len(), move |start, offset, len| unsafe {
            source.add(offset).copy_to(start, len)
        });
    }

    pub fn packed(&self) -> Result<Staging> {
        let mut packed = Staging::new(self.len())?;
        self.pack(&mut packed);
        Ok(packed)
    }

    #[inline(always)]
    pub fn read(&self) -> Result<Bytes<'_>> {
        match self {
            // SAFETY: the program leaves its buffer alone while MPI has it.
            Self::Contiguous(bytes) => Ok(Bytes::InPlace(unsafe { bytes.as_ref() })),
            Self::Scattered(_) => Ok(Bytes::Packed(self.packed()?.into())),
        }
    }

    /// Lets `body` overwrite the bytes, and stores as many as it says that it did. Where they are
    /// packed, it sees the old ones only if `is_read`.
    #[inline(always)]
    pub fn write_start(
        &self,
        is_read: bool,
        body: impl FnOnce(&mut [u8]) -> Result<usize>,
    ) -> Result {
        let mut packed = None;
        let bytes = match *self {
            // SAFETY: as in `read`, and `read_apart_from` keeps any other buffer of the call apart.
            Self::Contiguous(mut bytes) => unsafe { bytes.as_mut() },
            _ => packed.insert(if is_read { self.packed() } else { Staging::new(self.len()) }?),
        };
        let len = body(bytes)?;
        if let Some(packed) = packed {
            self.unpack(&packed[..len]);
        }
        Ok(())
    }

    /// As [`Self::write_start`], for a `body` that overwrites them all.
    #[inline(always)]
    pub fn write(
        &self,
        is_read: bool,
        body: impl FnOnce(&mut [u8]) -> nearwire::Result<()>,
    ) -> Result {
        self.write_start(
            is_read,
            #[inline(always)]
            |bytes| Ok(body(bytes).map(|()| bytes.len())?),
        )
    }

    /// As [`Self::read`], but copies what `target` overlaps, as it does in a call that is in place.
    #[inline(always)]
    pub fn read_apart_from(&self, target: &Self) -> Result<Bytes<'_>> {
        match (self, target) {
            (Self::Contiguous(a), Self::Contiguous(b)) if overlap(a.as_ptr(), b.as_ptr()) => {
                Ok(Bytes::Packed(self.packed()?.into()))
            }
            // A scattered target is written only once the source is no longer needed.
            _ => self.read(),
        }
    }

    /// Lets `body` overwrite all of `target`, given these bytes.
    #[inline(always)]
    pub fn transform(
        &self,
        target: &Self,
        body: impl FnOnce(&[u8], &mut [u8]) -> nearwire::Result<()>,
    ) -> Result {
        let source = self.read_apart_from(target)?;
        target.write(
            false,
            #[inline(always)]
            |target| body(&source, target),
        )
    }
}
