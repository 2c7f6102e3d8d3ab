//! Packing by hand. The packed form is the bytes as they are, with no header.

use super::prelude::*;
use crate::pointers::int_or_undefined;

/// The next `len` bytes of a buffer of packed data. Moves `position` past them.
///
/// # Safety
/// `buffer` must have `size` bytes, for as long as the result is used.
unsafe fn advance(buffer: Source, size: c_int, position: Out<c_int>, len: usize) -> Result<Data> {
    let (size, start) = (pointers::count(size)?, position.get()?);
    ensure!(
        start as usize <= size,
        MPI_ERR_ARG,
        "position {start} lies outside the {size} bytes of the buffer"
    );
    let left = size - start as usize;
    ensure!(
        len <= left,
        MPI_ERR_TRUNCATE,
        "{len} bytes are needed, and the buffer has {left} left"
    );
    // SAFETY: the caller's promise, and these bytes are among the buffer's.
    let packed =
        unsafe { Data::of_parts(buffer, 1, MPI_PACKED, start as usize..start as usize + len) }?;
    position.set(start + len as c_int).map(|()| packed)
}

#[apply(export)]
fn MPI_Pack(
    inbuf: Source,
    incount: c_int,
    datatype: MPI_Datatype,
    outbuf: Address,
    outsize: c_int,
    position: Out<c_int>,
    comm: MPI_Comm,
) -> Result {
    comm_of(comm)?;
    // SAFETY: the caller's promise.
    let data = unsafe { Data::new(inbuf, incount, datatype) }?;
    // SAFETY: the caller's promise.
    unsafe { advance(outbuf, outsize, position, data.len()) }?.write(false, |packed| {
        data.pack(packed);
        Ok(())
    })
}

#[apply(export)]
fn MPI_Unpack(
    inbuf: Source,
    insize: c_int,
    position: Out<c_int>,
    outbuf: Address,
    outcount: c_int,
    datatype: MPI_Datatype,
    comm: MPI_Comm,
) -> Result {
    comm_of(comm)?;
    // SAFETY: the caller's promise.
    let data = unsafe { Data::new(outbuf, outcount, datatype) }?;
    // SAFETY: the caller's promise.
    unsafe { advance(inbuf, insize, position, data.len()) }?
        .read()
        .map(|packed| data.unpack(&packed))
}

#[apply(export)]
fn MPI_Pack_size(
    incount: c_int,
    datatype: MPI_Datatype,
    comm: MPI_Comm,
    size: Out<c_int>,
) -> Result {
    comm_of(comm)?;
    size.set(int_or_undefined(
        library()?.datatypes.layout(datatype)?.len(pointers::count(incount)?)?,
    ))
}
