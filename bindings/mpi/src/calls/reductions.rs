//! Operators, and the collectives that combine data.

use nearwire::Operator;

use super::collectives::is_in_place;
use super::prelude::*;
use crate::operator::{Reducer, UserOperator, builtin};

#[apply(export)]
fn MPI_Op_create(user_fn: Option<MPI_User_function>, commute: c_int, op: Out<MPI_Op>) -> Result {
    let operator =
        UserOperator { function: pointers::function(user_fn)?, is_commutative: commute != 0 };
    op.check()?;
    op.set(library()?.operators.insert(operator))
}

#[apply(export)]
fn MPI_Op_free(op: Out<MPI_Op>) -> Result {
    library()?.operators.remove(op.get()?)?;
    op.set(MPI_OP_NULL)
}

#[apply(export)]
fn MPI_Op_commutative(op: MPI_Op, commute: Out<c_int>) -> Result {
    commute.set((builtin(op).is_some() || library()?.operators.get(op)?.is_commutative).into())
}

/// The buffer that holds a rank's operands.
fn input(sendbuf: Source, recvbuf: Address) -> Source {
    if is_in_place(sendbuf) { recvbuf } else { sendbuf }
}

#[apply(export)]
fn MPI_Reduce_local(
    inbuf: Source,
    inoutbuf: Address,
    count: c_int,
    datatype: MPI_Datatype,
    op: MPI_Op,
) -> Result {
    // SAFETY: the caller's promise.
    let (lower, higher) =
        unsafe { (Data::new(inbuf, count, datatype)?, Data::new(inoutbuf, count, datatype)?) };
    let (reducer, lower) = (Reducer::new(op, datatype)?, lower.read_apart_from(&higher)?);
    higher.write(true, |higher| {
        if !higher.is_empty() {
            (&reducer).combine(&lower, higher);
        }
        Ok(())
    })
}

#[apply(export)]
fn MPI_Reduce(
    sendbuf: Source,
    recvbuf: Address,
    count: c_int,
    datatype: MPI_Datatype,
    op: MPI_Op,
    root: c_int,
    comm: MPI_Comm,
) -> Result {
    let comm = comm_of(comm)?;
    let root = comm.rank(root, MPI_ERR_ROOT)?;
    // SAFETY: the caller's promise.
    let (data, result) = unsafe {
        if comm.group.rank() == root {
            (
                Data::new(input(sendbuf, recvbuf), count, datatype)?,
                Data::new(recvbuf, count, datatype)?,
            )
        } else {
            (Data::new(sendbuf, count, datatype)?, Data::NONE)
        }
    };
    let reducer = Reducer::new(op, datatype)?;
    data.transform(&result, |data, result| comm.group.reduce(root, data, result, &reducer))
}

#[apply(export)]
fn MPI_Allreduce(
    sendbuf: Source,
    recvbuf: Address,
    count: c_int,
    datatype: MPI_Datatype,
    op: MPI_Op,
    comm: MPI_Comm,
) -> Result {
    let comm = comm_of(comm)?;
    // SAFETY: the caller's promise.
    let (result, reducer) =
        (unsafe { Data::new(recvbuf, count, datatype) }?, Reducer::new(op, datatype)?);
    if is_in_place(sendbuf) {
        return result.write(true, |data| comm.group.allreduce(data, &reducer));
    }
    // SAFETY: the caller's promise.
    let data = unsafe { Data::new(sendbuf, count, datatype) }?;
    data.transform(&result, |data, result| comm.group.allreduce_into(data, result, &reducer))
}

#[apply(export)]
fn MPI_Scan(
    sendbuf: Source,
    recvbuf: Address,
    count: c_int,
    datatype: MPI_Datatype,
    op: MPI_Op,
    comm: MPI_Comm,
) -> Result {
    let comm = comm_of(comm)?;
    // SAFETY: the caller's promise.
    let (result, reducer) =
        (unsafe { Data::new(recvbuf, count, datatype) }?, Reducer::new(op, datatype)?);
    if !is_in_place(sendbuf) {
        // SAFETY: the caller's promise.
        result.unpack(&unsafe { Data::new(sendbuf, count, datatype) }?.read()?);
    }
    result.write(true, |data| comm.group.scan(data, &reducer))
}

#[apply(export)]
fn MPI_Exscan(
    sendbuf: Source,
    recvbuf: Address,
    count: c_int,
    datatype: MPI_Datatype,
    op: MPI_Op,
    comm: MPI_Comm,
) -> Result {
    let comm = comm_of(comm)?;
    let kept = if comm.group.rank() == 0 { 0 } else { count };
    // SAFETY: the caller's promise.
    let (data, result) = unsafe {
        (Data::new(input(sendbuf, recvbuf), count, datatype)?, Data::new(recvbuf, kept, datatype)?)
    };
    let reducer = Reducer::new(op, datatype)?;
    data.transform(&result, |data, result| comm.group.exclusive_scan(data, result, &reducer))
}

#[apply(export)]
fn MPI_Reduce_scatter_block(
    sendbuf: Source,
    recvbuf: Address,
    recvcount: c_int,
    datatype: MPI_Datatype,
    op: MPI_Op,
    comm: MPI_Comm,
) -> Result {
    let comm = comm_of(comm)?;
    // SAFETY: the caller's promise.
    let (data, part) = unsafe {
        let data =
            Data::of_parts(input(sendbuf, recvbuf), recvcount, datatype, 0..comm.group.size())?;
        (data, Data::new(recvbuf, recvcount, datatype)?)
    };
    let reducer = Reducer::new(op, datatype)?;
    data.transform(&part, |data, part| comm.group.reduce_scatter(data, part, &reducer))
}

#[apply(export)]
fn MPI_Reduce_scatter(
    sendbuf: Source,
    recvbuf: Address,
    recvcounts: In<c_int>,
    datatype: MPI_Datatype,
    op: MPI_Op,
    comm: MPI_Comm,
) -> Result {
    let (comm, layout) = (comm_of(comm)?, library()?.datatypes.committed(datatype)?);
    // SAFETY: the caller's promise.
    let counts = unsafe { recvcounts.slice(comm.group.size()) }?;
    let lens: Vec<_> =
        counts.iter().map(|&count| layout.len(pointers::count(count)?)).collect::<Result<_>>()?;
    let total = counts.iter().map(|&count| count as usize).sum();
    // SAFETY: the caller's promise.
    let (data, part) = unsafe {
        let data = Data::of_parts(input(sendbuf, recvbuf), 1, datatype, 0..total)?;
        (data, Data::new(recvbuf, counts[comm.group.rank()], datatype)?)
    };
    let reducer = Reducer::new(op, datatype)?;
    data.transform(&part, |data, part| comm.group.reduce_scatterv(data, &lens, part, &reducer))
}
