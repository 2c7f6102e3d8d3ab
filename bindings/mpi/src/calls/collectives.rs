//! The collectives that only move data.
//!
//! `MPI_IN_PLACE` stands for the rank's own part of the other buffer, which is then copied first.

use super::prelude::*;
use crate::data::Row;
use crate::staging::zeroed;

pub fn is_in_place(buffer: Source) -> bool {
    buffer.addr() == IN_PLACE
}

/// A buffer with a part for each rank.
struct Parts {
    all: Data,
    own: Data,
    /// In bytes. Empty where the parts are equal.
    lens: Vec<usize>,
}

impl Parts {
    /// For an argument that only the root uses.
    #[inline(always)]
    fn at_root(
        comm: &Comm,
        root: usize,
        parts: impl FnOnce() -> Result<Self>,
    ) -> Result<Option<Self>> {
        Ok(if comm.group.rank() == root { Some(parts()?) } else { None })
    }

    /// # Safety
    /// As for [`Data::new`], with `count` items for each rank.
    #[inline(always)]
    unsafe fn equal(
        comm: &Comm,
        buffer: Source,
        count: c_int,
        datatype: MPI_Datatype,
    ) -> Result<Self> {
        let (rank, size) = (comm.group.rank(), comm.group.size());
        // SAFETY: the caller's promise.
        let (all, own) = unsafe {
            let all = Data::of_parts(buffer, count, datatype, 0..size)?;
            (all, Data::of_parts(buffer, count, datatype, rank..rank + 1)?)
        };
        Ok(Self { all, own, lens: Vec::new() })
    }

    /// # Safety
    /// Unless they are null, the arrays must have an entry for each rank, and the buffer those parts.
    unsafe fn listed(
        comm: &Comm,
        buffer: Source,
        counts: In<c_int>,
        displs: In<c_int>,
        datatype: MPI_Datatype,
    ) -> Result<Self> {
        let layout = library()?.datatypes.committed(datatype)?;
        // SAFETY: the caller's promise.
        unsafe {
            Self::of_rows(comm, counts, displs, |_, count, displ| {
                Row::new(buffer, layout.extents(displ)?, count, layout.clone())
            })
        }
    }

    /// As [`Self::listed`], with a datatype for each rank, and displacements in bytes.
    ///
    /// # Safety
    /// As there.
    unsafe fn typed(
        comm: &Comm,
        buffer: Source,
        counts: In<c_int>,
        displs: In<c_int>,
        types: In<MPI_Datatype>,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            let (types, datatypes) = (types.slice(comm.group.size())?, &library()?.datatypes);
            Self::of_rows(comm, counts, displs, |rank, count, displ| {
                Row::new(
                    buffer,
                    displ,
                    count,
                    datatypes.committed(if count == 0 { MPI_BYTE } else { types[rank] })?,
                )
            })
        }
    }

    /// # Safety
    /// Unless they are null, the arrays must have an entry for each rank.
    unsafe fn of_rows(
        comm: &Comm,
        counts: In<c_int>,
        displs: In<c_int>,
        row: impl Fn(usize, usize, isize) -> Result<Row>,
    ) -> Result<Self> {
        let (rank, size) = (comm.group.rank(), comm.group.size());
        // SAFETY: the caller's promise.
        let (counts, displs) = unsafe { (counts.slice(size)?, displs.slice(size)?) };
        let rows =
            (0..size).map(|rank| row(rank, pointers::count(counts[rank])?, displs[rank] as isize));
        let rows: Vec<_> = rows.collect::<Result<_>>()?;
        let lens = rows.iter().map(|row| row.len).collect();
        Ok(Self { all: Data::of_rows(&rows)?, own: Data::of_rows(&rows[rank..=rank])?, lens })
    }
}

/// This rank's part, as its own arguments give it, and whether it agrees with that in `parts`.
///
/// If not, the rank must still make the call, or the others would wait for it. So it gets the latter.
///
/// # Safety
/// As for [`Data::new`].
#[inline(always)]
unsafe fn own_part(
    buffer: Source,
    count: c_int,
    datatype: MPI_Datatype,
    parts: Option<&Parts>,
    is_sent: bool,
) -> Result<(Data, Result)> {
    // SAFETY: the caller's promise.
    let given = || unsafe { Data::new(buffer, count, datatype) };
    let Some(Parts { own, .. }) = parts else { return Ok((given()?, Ok(()))) };
    let part = if is_in_place(buffer) { own.clone() } else { given()? };
    let agreement = if is_sent { check_own(&part, own) } else { check_own(own, &part) };
    Ok((if agreement.is_ok() { part } else { own.clone() }, agreement))
}

/// Sends this rank's data, or what stands in for it, and has the receivers told which.
#[inline(always)]
fn contribute(
    comm: &Comm,
    (data, agreement): (Data, Result),
    target: &Data,
    call: impl FnOnce(&[u8], &mut [u8]) -> nearwire::Result<()>,
) -> Result {
    let result = data.transform(target, |data, target| {
        if agreement.is_err() {
            nearwire::raw::spoil_next_collective(&comm.group);
        }
        call(data, target)
    });
    agreement.and(result)
}

#[inline(always)]
fn check_own(sent: &Data, received: &Data) -> Result {
    let (len, room) = (sent.len(), received.len());
    let class = if len > room { MPI_ERR_TRUNCATE } else { MPI_ERR_NOT_SAME };
    ensure!(len == room, class, "this rank sends itself {len} bytes, and receives {room}");
    Ok(())
}

fn all_of(parts: &Option<Parts>) -> (&Data, &[usize]) {
    parts.as_ref().map_or((const { &Data::NONE }, &[]), |parts| (&parts.all, &parts.lens))
}

#[apply(export)]
fn MPI_Barrier(comm: MPI_Comm) -> Result {
    Ok(comm_of(comm)?.group.barrier()?)
}

#[apply(export)]
fn MPI_Bcast(
    buffer: Address,
    count: c_int,
    datatype: MPI_Datatype,
    root: c_int,
    comm: MPI_Comm,
) -> Result {
    let comm = comm_of(comm)?;
    // SAFETY: the caller's promise.
    let (root, data) =
        (comm.rank(root, MPI_ERR_ROOT)?, unsafe { Data::new(buffer, count, datatype) }?);
    let is_root = comm.group.rank() == root;
    // The root's buffer may be read-only, so nothing is stored back there.
    let stored = if is_root { 0 } else { data.len() };
    data.write_start(is_root, |bytes| Ok(comm.group.broadcast(root, bytes).map(|()| stored)?))
}

#[apply(export)]
fn MPI_Gather(
    sendbuf: Source,
    sendcount: c_int,
    sendtype: MPI_Datatype,
    recvbuf: Address,
    recvcount: c_int,
    recvtype: MPI_Datatype,
    root: c_int,
    comm: MPI_Comm,
) -> Result {
    let comm = comm_of(comm)?;
    let root = comm.rank(root, MPI_ERR_ROOT)?;
    // SAFETY: the caller's promise.
    unsafe {
        let parts =
            Parts::at_root(&comm, root, || Parts::equal(&comm, recvbuf, recvcount, recvtype))?;
        let part = own_part(sendbuf, sendcount, sendtype, parts.as_ref(), true)?;
        contribute(&comm, part, all_of(&parts).0, |part, all| comm.group.gather(root, part, all))
    }
}

#[apply(export)]
fn MPI_Gatherv(
    sendbuf: Source,
    sendcount: c_int,
    sendtype: MPI_Datatype,
    recvbuf: Address,
    recvcounts: In<c_int>,
    displs: In<c_int>,
    recvtype: MPI_Datatype,
    root: c_int,
    comm: MPI_Comm,
) -> Result {
    let comm = comm_of(comm)?;
    let root = comm.rank(root, MPI_ERR_ROOT)?;
    // SAFETY: the caller's promise.
    unsafe {
        let parts = Parts::at_root(&comm, root, || {
            Parts::listed(&comm, recvbuf, recvcounts, displs, recvtype)
        })?;
        let (part, (all, lens)) =
            (own_part(sendbuf, sendcount, sendtype, parts.as_ref(), true)?, all_of(&parts));
        contribute(&comm, part, all, |part, all| comm.group.gatherv(root, part, all, lens))
    }
}

/// A root's part that is in place, or too short, goes to a copy, since its buffer may be read-only.
#[inline(always)]
fn scatter(
    all: &Data,
    (part, agreement): (Data, Result),
    is_in_place: bool,
    call: impl FnOnce(&[u8], &mut [u8]) -> nearwire::Result<()>,
) -> Result {
    if is_in_place || agreement.is_err() {
        return agreement.and(call(&all.read()?, &mut zeroed(part.len())?).map_err(Failure::from));
    }
    all.transform(&part, call)
}

#[apply(export)]
fn MPI_Scatter(
    sendbuf: Source,
    sendcount: c_int,
    sendtype: MPI_Datatype,
    recvbuf: Address,
    recvcount: c_int,
    recvtype: MPI_Datatype,
    root: c_int,
    comm: MPI_Comm,
) -> Result {
    let comm = comm_of(comm)?;
    let root = comm.rank(root, MPI_ERR_ROOT)?;
    // SAFETY: the caller's promise.
    unsafe {
        let parts =
            Parts::at_root(&comm, root, || Parts::equal(&comm, sendbuf, sendcount, sendtype))?;
        let part = own_part(recvbuf, recvcount, recvtype, parts.as_ref(), false)?;
        scatter(all_of(&parts).0, part, is_in_place(recvbuf), |all, part| {
            comm.group.scatter(root, all, part)
        })
    }
}

#[apply(export)]
fn MPI_Scatterv(
    sendbuf: Source,
    sendcounts: In<c_int>,
    displs: In<c_int>,
    sendtype: MPI_Datatype,
    recvbuf: Address,
    recvcount: c_int,
    recvtype: MPI_Datatype,
    root: c_int,
    comm: MPI_Comm,
) -> Result {
    let comm = comm_of(comm)?;
    let root = comm.rank(root, MPI_ERR_ROOT)?;
    // SAFETY: the caller's promise.
    unsafe {
        let parts = Parts::at_root(&comm, root, || {
            Parts::listed(&comm, sendbuf, sendcounts, displs, sendtype)
        })?;
        let (part, (all, lens)) =
            (own_part(recvbuf, recvcount, recvtype, parts.as_ref(), false)?, all_of(&parts));
        scatter(all, part, is_in_place(recvbuf), |all, part| {
            comm.group.scatterv(root, all, lens, part)
        })
    }
}

#[apply(export)]
fn MPI_Allgather(
    sendbuf: Source,
    sendcount: c_int,
    sendtype: MPI_Datatype,
    recvbuf: Address,
    recvcount: c_int,
    recvtype: MPI_Datatype,
    comm: MPI_Comm,
) -> Result {
    let comm = comm_of(comm)?;
    // SAFETY: the caller's promise.
    unsafe {
        let parts = Parts::equal(&comm, recvbuf, recvcount, recvtype)?;
        let part = own_part(sendbuf, sendcount, sendtype, Some(&parts), true)?;
        contribute(&comm, part, &parts.all, |part, all| comm.group.allgather(part, all))
    }
}

#[apply(export)]
fn MPI_Allgatherv(
    sendbuf: Source,
    sendcount: c_int,
    sendtype: MPI_Datatype,
    recvbuf: Address,
    recvcounts: In<c_int>,
    displs: In<c_int>,
    recvtype: MPI_Datatype,
    comm: MPI_Comm,
) -> Result {
    let comm = comm_of(comm)?;
    // SAFETY: the caller's promise.
    unsafe {
        let parts = Parts::listed(&comm, recvbuf, recvcounts, displs, recvtype)?;
        let part = own_part(sendbuf, sendcount, sendtype, Some(&parts), true)?;
        contribute(&comm, part, &parts.all, |part, all| {
            comm.group.allgatherv(part, all, &parts.lens)
        })
    }
}

/// In place, there is no `outgoing`.
fn alltoall(comm: &Comm, outgoing: Option<Result<Parts>>, incoming: Parts) -> Result {
    let outgoing = outgoing.transpose()?;
    let agreement =
        outgoing.as_ref().map_or(Ok(()), |outgoing| check_own(&outgoing.own, &incoming.own));
    let outgoing = outgoing.as_ref().filter(|_| agreement.is_ok()).unwrap_or(&incoming);
    contribute(comm, (outgoing.all.clone(), agreement), &incoming.all, |sent, received| {
        match &incoming.lens[..] {
            [] => comm.group.alltoall(sent, received),
            lens => comm.group.alltoallv(sent, &outgoing.lens, received, lens),
        }
    })
}

#[apply(export)]
fn MPI_Alltoall(
    sendbuf: Source,
    sendcount: c_int,
    sendtype: MPI_Datatype,
    recvbuf: Address,
    recvcount: c_int,
    recvtype: MPI_Datatype,
    comm: MPI_Comm,
) -> Result {
    let comm = comm_of(comm)?;
    // SAFETY: the caller's promise.
    unsafe {
        let outgoing =
            (!is_in_place(sendbuf)).then(|| Parts::equal(&comm, sendbuf, sendcount, sendtype));
        alltoall(&comm, outgoing, Parts::equal(&comm, recvbuf, recvcount, recvtype)?)
    }
}

#[apply(export)]
fn MPI_Alltoallv(
    sendbuf: Source,
    sendcounts: In<c_int>,
    sdispls: In<c_int>,
    sendtype: MPI_Datatype,
    recvbuf: Address,
    recvcounts: In<c_int>,
    rdispls: In<c_int>,
    recvtype: MPI_Datatype,
    comm: MPI_Comm,
) -> Result {
    let comm = comm_of(comm)?;
    // SAFETY: the caller's promise.
    unsafe {
        let outgoing = (!is_in_place(sendbuf))
            .then(|| Parts::listed(&comm, sendbuf, sendcounts, sdispls, sendtype));
        alltoall(&comm, outgoing, Parts::listed(&comm, recvbuf, recvcounts, rdispls, recvtype)?)
    }
}

#[apply(export)]
fn MPI_Alltoallw(
    sendbuf: Source,
    sendcounts: In<c_int>,
    sdispls: In<c_int>,
    sendtypes: In<MPI_Datatype>,
    recvbuf: Address,
    recvcounts: In<c_int>,
    rdispls: In<c_int>,
    recvtypes: In<MPI_Datatype>,
    comm: MPI_Comm,
) -> Result {
    let comm = comm_of(comm)?;
    // SAFETY: the caller's promise.
    unsafe {
        let outgoing = (!is_in_place(sendbuf))
            .then(|| Parts::typed(&comm, sendbuf, sendcounts, sdispls, sendtypes));
        alltoall(&comm, outgoing, Parts::typed(&comm, recvbuf, recvcounts, rdispls, recvtypes)?)
    }
}
