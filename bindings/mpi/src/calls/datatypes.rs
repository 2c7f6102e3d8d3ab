//! Making and asking datatypes.

use super::prelude::*;
use crate::datatype::{Block, Layout};
use crate::pointers::int_or_undefined;

fn layout_of(datatype: MPI_Datatype) -> Result<Rc<Layout>> {
    library()?.datatypes.layout(datatype)
}

fn store(newtype: Out<MPI_Datatype>, layout: Layout) -> Result {
    newtype.check()?;
    newtype.set(library()?.datatypes.insert(layout.into(), false))
}

fn block(offset: isize, len: c_int, layout: &Rc<Layout>) -> Result<Block> {
    ensure!(len >= 0, MPI_ERR_ARG, "the block length {len} is negative");
    Ok(Block { offset, count: len as usize, layout: layout.clone() })
}

/// Offsets count extents if they are `int`s, and bytes if they are addresses.
trait Offset: Copy {
    fn bytes(self, layout: &Layout) -> Result<isize>;
}

impl Offset for c_int {
    fn bytes(self, layout: &Layout) -> Result<isize> {
        layout.extents(self as isize)
    }
}

impl Offset for MPI_Aint {
    fn bytes(self, _: &Layout) -> Result<isize> {
        Ok(self)
    }
}

fn vector(count: c_int, len: c_int, stride: impl Offset, old: &Rc<Layout>) -> Result<Layout> {
    Layout::of_blocks(vec![block(0, len, old)?], pointers::count(count)?, stride.bytes(old)?)
}

fn indexed<'a>(
    lens: impl IntoIterator<Item = &'a c_int>,
    offsets: &[impl Offset],
    oldtype: MPI_Datatype,
) -> Result<Layout> {
    let old = layout_of(oldtype)?;
    let blocks =
        offsets.iter().zip(lens).map(|(offset, &len)| block(offset.bytes(&old)?, len, &old));
    Layout::of_blocks(blocks.collect::<Result<_>>()?, 1, 0)
}

#[apply(export)]
fn MPI_Type_contiguous(count: c_int, oldtype: MPI_Datatype, newtype: Out<MPI_Datatype>) -> Result {
    pointers::count(count)?;
    store(newtype, vector(1, count, 0, &layout_of(oldtype)?)?)
}

#[apply(export)]
fn MPI_Type_vector(
    count: c_int,
    blocklength: c_int,
    stride: c_int,
    oldtype: MPI_Datatype,
    newtype: Out<MPI_Datatype>,
) -> Result {
    store(newtype, vector(count, blocklength, stride, &layout_of(oldtype)?)?)
}

#[apply(export)]
fn MPI_Type_create_hvector(
    count: c_int,
    blocklength: c_int,
    stride: MPI_Aint,
    oldtype: MPI_Datatype,
    newtype: Out<MPI_Datatype>,
) -> Result {
    store(newtype, vector(count, blocklength, stride, &layout_of(oldtype)?)?)
}

#[apply(export)]
fn MPI_Type_indexed(
    count: c_int,
    blocklengths: In<c_int>,
    displacements: In<c_int>,
    oldtype: MPI_Datatype,
    newtype: Out<MPI_Datatype>,
) -> Result {
    let count = pointers::count(count)?;
    // SAFETY: the caller's promise.
    store(newtype, unsafe {
        indexed(blocklengths.slice(count)?, displacements.slice(count)?, oldtype)
    }?)
}

#[apply(export)]
fn MPI_Type_create_hindexed(
    count: c_int,
    blocklengths: In<c_int>,
    displacements: In<MPI_Aint>,
    oldtype: MPI_Datatype,
    newtype: Out<MPI_Datatype>,
) -> Result {
    let count = pointers::count(count)?;
    // SAFETY: the caller's promise.
    store(newtype, unsafe {
        indexed(blocklengths.slice(count)?, displacements.slice(count)?, oldtype)
    }?)
}

#[apply(export)]
fn MPI_Type_create_indexed_block(
    count: c_int,
    blocklength: c_int,
    displacements: In<c_int>,
    oldtype: MPI_Datatype,
    newtype: Out<MPI_Datatype>,
) -> Result {
    // SAFETY: the caller's promise.
    let offsets = unsafe { displacements.slice(pointers::count(count)?) }?;
    store(newtype, indexed(std::iter::repeat(&blocklength), offsets, oldtype)?)
}

#[apply(export)]
fn MPI_Type_create_hindexed_block(
    count: c_int,
    blocklength: c_int,
    displacements: In<MPI_Aint>,
    oldtype: MPI_Datatype,
    newtype: Out<MPI_Datatype>,
) -> Result {
    // SAFETY: the caller's promise.
    let offsets = unsafe { displacements.slice(pointers::count(count)?) }?;
    store(newtype, indexed(std::iter::repeat(&blocklength), offsets, oldtype)?)
}

#[apply(export)]
fn MPI_Type_create_struct(
    count: c_int,
    blocklengths: In<c_int>,
    displacements: In<MPI_Aint>,
    types: In<MPI_Datatype>,
    newtype: Out<MPI_Datatype>,
) -> Result {
    let count = pointers::count(count)?;
    // SAFETY: the caller's promise.
    let (lens, offsets, types) =
        unsafe { (blocklengths.slice(count)?, displacements.slice(count)?, types.slice(count)?) };
    let blocks =
        (0..count).map(|field| block(offsets[field], lens[field], &layout_of(types[field])?));
    store(newtype, Layout::of_blocks(blocks.collect::<Result<_>>()?, 1, 0)?.padded())
}

#[apply(export)]
fn MPI_Type_create_subarray(
    ndims: c_int,
    sizes: In<c_int>,
    subsizes: In<c_int>,
    starts: In<c_int>,
    order: c_int,
    oldtype: MPI_Datatype,
    newtype: Out<MPI_Datatype>,
) -> Result {
    ensure!(ndims > 0, MPI_ERR_DIMS, "the number of dimensions, {ndims}, is not positive");
    ensure!(
        order == MPI_ORDER_C || order == MPI_ORDER_FORTRAN,
        MPI_ERR_ARG,
        "{order} is not an order"
    );
    let ndims = ndims as usize;
    // SAFETY: the caller's promise.
    let (sizes, subsizes, starts) =
        unsafe { (sizes.slice(ndims)?, subsizes.slice(ndims)?, starts.slice(ndims)?) };
    let mut layout = layout_of(oldtype)?;
    // Each step makes a piece of one more dimension, with the extent of the whole.
    for step in 0..ndims {
        let axis = if order == MPI_ORDER_C { ndims - 1 - step } else { step };
        let (size, len, start) = (sizes[axis], subsizes[axis], starts[axis]);
        let fits = (0..=size).contains(&len) && (0..=size - len).contains(&start);
        ensure!(fits, MPI_ERR_ARG, "{len} items from {start} on do not fit a dimension of {size}");
        let (offset, extent) = (start.bytes(&layout)?, size.bytes(&layout)?);
        layout = Rc::new(Layout::resized(block(offset, len, &layout)?, 0, extent)?);
    }
    store(newtype, Rc::unwrap_or_clone(layout))
}

#[apply(export)]
fn MPI_Type_create_resized(
    oldtype: MPI_Datatype,
    lb: MPI_Aint,
    extent: MPI_Aint,
    newtype: Out<MPI_Datatype>,
) -> Result {
    store(newtype, Layout::resized(block(0, 1, &layout_of(oldtype)?)?, lb, extent)?)
}

#[apply(export)]
fn MPI_Type_dup(oldtype: MPI_Datatype, newtype: Out<MPI_Datatype>) -> Result {
    let datatypes = &library()?.datatypes;
    let (layout, is_committed) =
        datatypes.with(oldtype, |old| (old.layout.clone(), old.is_committed.get()))?;
    newtype.check()?;
    newtype.set(datatypes.insert(layout, is_committed))
}

#[apply(export)]
fn MPI_Type_commit(datatype: Out<MPI_Datatype>) -> Result {
    library()?.datatypes.with(datatype.get()?, |datatype| datatype.is_committed.set(true))
}

#[apply(export)]
fn MPI_Type_free(datatype: Out<MPI_Datatype>) -> Result {
    library()?.datatypes.free(datatype.get()?)?;
    datatype.set(MPI_DATATYPE_NULL)
}

#[apply(export)]
fn MPI_Type_size(datatype: MPI_Datatype, size: Out<c_int>) -> Result {
    size.set(int_or_undefined(layout_of(datatype)?.size))
}

#[apply(export)]
fn MPI_Type_size_x(datatype: MPI_Datatype, size: Out<MPI_Count>) -> Result {
    size.set(layout_of(datatype)?.size as MPI_Count)
}

#[apply(export)]
fn MPI_Type_get_extent(datatype: MPI_Datatype, lb: Out<MPI_Aint>, extent: Out<MPI_Aint>) -> Result {
    let layout = layout_of(datatype)?;
    lb.set(layout.lower_bound).and(extent.set(layout.extent))
}

#[apply(export)]
fn MPI_Type_get_true_extent(
    datatype: MPI_Datatype,
    true_lb: Out<MPI_Aint>,
    true_extent: Out<MPI_Aint>,
) -> Result {
    let span = layout_of(datatype)?.span.clone();
    true_lb.set(span.start).and(true_extent.set(span.end - span.start))
}

#[apply(export)]
fn MPI_Type_get_extent_x(
    datatype: MPI_Datatype,
    lb: Out<MPI_Count>,
    extent: Out<MPI_Count>,
) -> Result {
    let layout = layout_of(datatype)?;
    lb.set(layout.lower_bound as MPI_Count).and(extent.set(layout.extent as MPI_Count))
}

#[apply(export)]
fn MPI_Type_get_true_extent_x(
    datatype: MPI_Datatype,
    true_lb: Out<MPI_Count>,
    true_extent: Out<MPI_Count>,
) -> Result {
    let span = layout_of(datatype)?.span.clone();
    true_lb.set(span.start as MPI_Count).and(true_extent.set(span.len() as MPI_Count))
}

#[apply(export)]
fn MPI_Type_set_name(datatype: MPI_Datatype, type_name: In<c_char>) -> Result {
    let name = type_name.text()?;
    library()?
        .datatypes
        .with(datatype, |datatype| *datatype.name.borrow_mut() = name.trim_ascii_end().into())
}

#[apply(export)]
fn MPI_Type_get_name(
    datatype: MPI_Datatype,
    type_name: Out<c_char>,
    resultlen: Out<c_int>,
) -> Result {
    let name = match datatype {
        MPI_DATATYPE_NULL => b"MPI_DATATYPE_NULL".into(),
        _ => library()?.datatypes.with(datatype, |datatype| datatype.name.borrow().clone())?,
    };
    // SAFETY: the caller's promise.
    resultlen.set(unsafe { type_name.set_text(&name, MPI_MAX_OBJECT_NAME) }?)
}

#[apply(export)]
fn MPI_Get_address(location: Source, address: Out<MPI_Aint>) -> Result {
    address.set(location.expose_provenance() as MPI_Aint)
}

#[apply(export)]
fn MPI_Aint_add(base: MPI_Aint, disp: MPI_Aint) -> MPI_Aint {
    base.wrapping_add(disp)
}

#[apply(export)]
fn MPI_Aint_diff(addr1: MPI_Aint, addr2: MPI_Aint) -> MPI_Aint {
    addr1.wrapping_sub(addr2)
}

#[apply(export)]
fn MPI_Get_count(status: In<MPI_Status>, datatype: MPI_Datatype, count: Out<c_int>) -> Result {
    let (len, size) = (status.get()?.len(), layout_of(datatype)?.size);
    count.set(if len.is_multiple_of(size) {
        int_or_undefined(len / size.max(1))
    } else {
        MPI_UNDEFINED
    })
}

#[apply(export)]
fn MPI_Get_elements(status: In<MPI_Status>, datatype: MPI_Datatype, count: Out<c_int>) -> Result {
    count.set(
        layout_of(datatype)?.values_in(status.get()?.len()).map_or(MPI_UNDEFINED, int_or_undefined),
    )
}

#[apply(export)]
fn MPI_Get_elements_x(
    status: In<MPI_Status>,
    datatype: MPI_Datatype,
    count: Out<MPI_Count>,
) -> Result {
    let values = layout_of(datatype)?.values_in(status.get()?.len());
    count.set(values.map_or(MPI_UNDEFINED.into(), |values| values as MPI_Count))
}
