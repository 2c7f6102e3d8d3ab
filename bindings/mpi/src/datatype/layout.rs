//! Where a datatype's bytes lie. It takes memory as its description does, not as its data.

use std::ops::{ControlFlow, Range};
use std::rc::Rc;

use nearwire_bindings_common::Kernels;

use crate::abi::*;
use crate::error::{Failure, Result, ensure};

/// Walking a layout recurses this deep at most.
const DEEPEST: usize = 1000;

/// Some items of one type, each an extent after the last.
#[derive(Clone)]
pub struct Block {
    pub offset: isize,
    pub count: usize,
    pub layout: Rc<Layout>,
}

/// A list of blocks, repeated at a stride; or with no blocks, one value.
#[derive(Clone)]
pub struct Layout {
    blocks: Vec<Block>,
    repeats: usize,
    stride: isize,
    depth: usize,

    /// The bytes of data in an item.
    pub size: usize,
    /// How many values those are.
    values: usize,
    pub lower_bound: isize,
    pub extent: isize,
    /// Whether the bounds stem from a resize, and so outweigh those of other blocks.
    is_resized: bool,
    /// From an item's lowest byte to its highest.
    pub span: Range<isize>,
    alignment: usize,
    /// Whether an item's bytes lie in order, with no gap.
    is_one_run: bool,
    /// Set if it is all made of one predefined type.
    pub basis: Option<(MPI_Datatype, Kernels)>,
}

/// Stretches of bytes that are equally long, and equally far apart.
pub struct Strip {
    pub first: *mut u8,
    pub count: usize,
    pub stride: isize,
    pub len: usize,
}

fn fit<T: TryFrom<i128>>(number: i128) -> Result<T> {
    let narrow = isize::try_from(number).ok().filter(|number| number.unsigned_abs() < 1 << 62);
    let narrow = narrow.and_then(|_| number.try_into().ok());
    narrow.ok_or_else(|| {
        Failure::new(MPI_ERR_COUNT, "it would span more bytes than there are addresses")
    })
}

/// What a range covers when it stands `count` times, at a stride.
fn repeated(range: Range<i128>, count: usize, stride: isize) -> Range<i128> {
    let last = (count as i128 - 1) * stride as i128;
    range.start + last.min(0)..range.end + last.max(0)
}

impl Layout {
    pub fn value(size: usize, alignment: usize) -> Self {
        Self {
            blocks: Vec::new(),
            repeats: 0,
            stride: 0,
            depth: 0,
            size,
            values: 1,
            lower_bound: 0,
            extent: size as isize,
            is_resized: false,
            span: 0..size as isize,
            alignment,
            is_one_run: true,
            basis: None,
        }
    }

    pub fn of_blocks(mut blocks: Vec<Block>, repeats: usize, stride: isize) -> Result<Self> {
        blocks.retain(|block| block.count > 0 && repeats > 0);
        let is_resized = blocks.iter().any(|block| block.layout.is_resized);
        let hull = |blocks: &[Block], range_of: &dyn Fn(&Layout) -> Option<Range<isize>>| {
            let ranges = blocks.iter().filter_map(|Block { offset, count, layout }| {
                let (range, offset) = (range_of(layout)?, *offset as i128);
                Some(repeated(
                    offset + range.start as i128..offset + range.end as i128,
                    *count,
                    layout.extent,
                ))
            });
            let once = ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
            let all = once.map_or(0..0, |once| repeated(once, repeats, stride));
            Ok::<Range<isize>, Failure>(fit(all.start)?..fit(all.end)?)
        };
        let bounds = hull(&blocks, &|layout| {
            let counts = if is_resized { layout.is_resized } else { layout.size > 0 };
            counts.then(|| layout.lower_bound..layout.lower_bound + layout.extent)
        })?;
        blocks.retain(|block| block.layout.size > 0);
        let total = |of: fn(&Layout) -> usize| {
            let once =
                blocks.iter().map(|block| block.count as i128 * of(&block.layout) as i128).sum();
            fit::<usize>(fit::<i128>(once)? * repeats as i128)
        };
        let (size, span) =
            (total(|layout| layout.size)?, hull(&blocks, &|layout| Some(layout.span.clone()))?);
        let layouts = || blocks.iter().map(|block| &block.layout);
        let depth = 1 + layouts().map(|layout| layout.depth).max().unwrap_or(0);
        ensure!(depth <= DEEPEST, MPI_ERR_TYPE, "datatypes can be nested {DEEPEST} deep at most");
        let follows =
            |[a, b]: &[Block; 2]| a.run().zip(b.run()).is_some_and(|(a, b)| a.end == b.start);
        let basis = |layout: &Rc<Layout>| layout.basis.map(|(handle, _)| handle);
        let first = layouts().next();
        Ok(Self {
            size,
            values: total(|layout| layout.values)?,
            lower_bound: bounds.start,
            extent: fit(bounds.end as i128 - bounds.start as i128)?,
            is_resized,
            span,
            alignment: layouts().map(|layout| layout.alignment).max().unwrap_or(1),
            is_one_run: blocks.iter().all(|block| block.run().is_some())
                && blocks.array_windows().all(follows)
                && (repeats <= 1 || stride == (size / repeats) as isize),
            basis: first
                .filter(|first| layouts().all(|layout| basis(layout) == basis(first)))
                .and_then(|first| first.basis),
            depth,
            blocks,
            repeats,
            stride,
        })
    }

    /// Pads the extent as a C compiler pads a struct.
    pub fn padded(self) -> Self {
        if self.is_resized {
            return self;
        }
        Self { extent: (self.extent as usize).next_multiple_of(self.alignment) as isize, ..self }
    }

    pub fn resized(block: Block, lower_bound: isize, extent: isize) -> Result<Self> {
        let moved = Self::of_blocks(vec![block], 1, 0)?;
        Ok(Self {
            lower_bound: fit(lower_bound as i128)?,
            extent: fit(extent as i128)?,
            is_resized: true,
            ..moved
        })
    }

    /// The bytes that this many extents come to.
    pub fn extents(&self, count: isize) -> Result<isize> {
        fit(count as i128 * self.extent as i128)
    }

    /// The bytes of data in this many items.
    #[inline]
    pub fn len(&self, count: usize) -> Result<usize> {
        fit(count as i128 * self.size as i128)
    }

    /// Whether this many items lie in order with no gap, from the start of [`Self::span`].
    #[inline]
    pub fn is_contiguous(&self, count: usize) -> bool {
        self.is_one_run && (count <= 1 || self.extent == self.size as isize)
    }

    /// Visits each stretch of the bytes of `count` items, in order.
    pub fn walk(
        &self,
        base: *mut u8,
        count: usize,
        visit: &mut impl FnMut(Strip) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let steps = |start: *mut u8, count: usize, stride: isize| {
            (0..count as isize).map(move |step| start.wrapping_offset(step.wrapping_mul(stride)))
        };
        let one = |first, len| Strip { first, count: 1, stride: 0, len };
        if self.size == 0 || self.is_contiguous(count) {
            return visit(one(base.wrapping_offset(self.span.start), self.size * count));
        }
        if self.is_one_run {
            let first = base.wrapping_offset(self.span.start);
            return visit(Strip { first, count, stride: self.extent, len: self.size });
        }
        let only_run = if let [block] = &self.blocks[..] { block.run() } else { None };
        for item in steps(base, count, self.extent) {
            if let Some(run) = &only_run {
                let (first, len) = (item.wrapping_offset(run.start), run.len());
                visit(Strip { first, count: self.repeats, stride: self.stride, len })?;
                continue;
            }
            for start in steps(item, self.repeats, self.stride) {
                for block in &self.blocks {
                    match block.run() {
                        Some(run) => visit(one(start.wrapping_offset(run.start), run.len()))?,
                        None => block.layout.walk(
                            start.wrapping_offset(block.offset),
                            block.count,
                            visit,
                        )?,
                    }
                }
            }
        }
        ControlFlow::Continue(())
    }

    /// How many values the first `len` bytes of a row of items hold. `None` if they end within one.
    pub fn values_in(&self, len: usize) -> Option<usize> {
        if len == 0 {
            return Some(0);
        }
        let rounds = self.repeats.max(1);
        let mut values = len.checked_div(self.size / rounds)? * (self.values / rounds);
        let mut rest = len % (self.size / rounds);
        for Block { count, layout, .. } in &self.blocks {
            let taken = rest.min(count * layout.size);
            values += layout.values_in(taken)?;
            rest -= taken;
        }
        (rest == 0).then_some(values)
    }
}

impl Block {
    /// Its bytes, if they lie in order with no gap.
    #[inline]
    fn run(&self) -> Option<Range<isize>> {
        let start = self.offset.wrapping_add(self.layout.span.start);
        let len = (self.count * self.layout.size) as isize;
        self.layout.is_contiguous(self.count).then_some(start..start.wrapping_add(len))
    }
}
