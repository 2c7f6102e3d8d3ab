//! Sends and receives: blocking, nonblocking and persistent.

use std::mem::ManuallyDrop;

use nearwire::{Error, Receiver, Status, Tag};

use super::prelude::*;
use crate::transfer::{
    Kind, Plan, Request, Transfer, receive_packed, receive_tag, send_packed, send_tag,
};

#[inline(always)]
fn send(comm: &Comm, plan: Plan) -> Result {
    if plan.kind == Kind::Buffered {
        return plan.start(comm).map(drop);
    }
    let tag = send_tag(plan.tag)?;
    let Some(channel) = comm.destination(plan.rank)? else { return Ok(()) };
    if plan.kind == Kind::Send && send_packed(channel, tag, &plan.data) {
        return Ok(());
    }
    let bytes = plan.data.read()?;
    Ok(if plan.kind == Kind::Send {
        channel.send(tag, &*bytes)
    } else {
        channel.ssend(tag, &*bytes)
    }?)
}

#[inline(always)]
fn start(comm: Rc<Comm>, plan: Plan, request: Out<MPI_Request>) -> Result {
    request.check()?;
    let (library, transfer) = (library()?, ManuallyDrop::new(plan.start(&comm)?));
    request.set(match transfer.as_handle() {
        // Such a transfer owns nothing.
        Some(handle) => handle,
        None => library.requests.insert_with(
            #[inline(always)]
            |_| Request { comm, plan: None, transfer: Some(ManuallyDrop::into_inner(transfer)) },
        ),
    })
}

fn prepare(comm: Rc<Comm>, plan: Plan, request: Out<MPI_Request>) -> Result {
    plan.check(&comm).and(request.check())?;
    request.set(library()?.requests.insert(Request {
        comm,
        plan: Some(plan.into()),
        transfer: None,
    }))
}

/// The blocking, nonblocking and persistent forms of one mode of sending.
macro_rules! sends {
    ($kind:ident: $blocking:ident, $nonblocking:ident, $persistent:ident) => {
        export! {
            fn $blocking(buf: Source, count: c_int, datatype: MPI_Datatype, dest: c_int, tag: c_int, comm: MPI_Comm) -> Result {
                // SAFETY: the caller's promise.
                send(&*comm_of(comm)?, unsafe { Plan::new(Kind::$kind, buf, count, datatype, dest, tag) }?)
            }
        }
        export! {
            fn $nonblocking(buf: Source, count: c_int, datatype: MPI_Datatype, dest: c_int, tag: c_int, comm: MPI_Comm, request: Out<MPI_Request>) -> Result {
                // SAFETY: the caller's promise.
                start(comm_of(comm)?, unsafe { Plan::new(Kind::$kind, buf, count, datatype, dest, tag) }?, request)
            }
        }
        export! {
            fn $persistent(buf: Source, count: c_int, datatype: MPI_Datatype, dest: c_int, tag: c_int, comm: MPI_Comm, request: Out<MPI_Request>) -> Result {
                // SAFETY: the caller's promise.
                prepare(comm_of(comm)?, unsafe { Plan::new(Kind::$kind, buf, count, datatype, dest, tag) }?, request)
            }
        }
    };
}

sends!(Send: MPI_Send, MPI_Isend, MPI_Send_init);
sends!(Send: MPI_Rsend, MPI_Irsend, MPI_Rsend_init);
sends!(Synchronous: MPI_Ssend, MPI_Issend, MPI_Ssend_init);
sends!(Buffered: MPI_Bsend, MPI_Ibsend, MPI_Bsend_init);

/// Has `attempt` receive straight into the program's buffer, where it can. If that leaves a message
/// that is too long, takes it the way that MPI demands.
#[inline(always)]
fn receive(
    (source, tag): (&Receiver, Tag),
    data: &Data,
    status: Out<MPI_Status>,
    attempt: impl FnOnce(&mut [u8]) -> nearwire::Result<Status>,
) -> Result {
    #[cold]
    fn truncate(source: &Receiver, tag: Tag, data: Data, status: Out<MPI_Status>) -> Result {
        Transfer::receive(source, tag, &data)?.finish(|found| status.report(found))
    }
    let mut is_too_long = false;
    data.write_start(
        false,
        #[inline(always)]
        |buffer| match attempt(buffer) {
            Ok(found) => {
                status.report(MPI_Status::of(found));
                Ok(found.bytes)
            }
            Err(Error::TooLong { .. }) => {
                is_too_long = true;
                Ok(0)
            }
            Err(error) => Err(error.into()),
        },
    )?;
    if is_too_long { truncate(source, tag, data.clone(), status) } else { Ok(()) }
}

#[inline(always)]
fn receive_only(
    comm: &Comm,
    data: &Data,
    source: c_int,
    tag: Tag,
    status: Out<MPI_Status>,
) -> Result {
    match comm.source(source)? {
        Some(source) if data.is_scattered() => {
            receive_packed(source, tag, data, |found| status.report(found))
        }
        Some(source) => receive(
            (source, tag),
            data,
            status,
            #[inline(always)]
            |buffer| source.recv_into(tag, buffer),
        ),
        None => {
            status.report(MPI_Status::FROM_NOBODY);
            Ok(())
        }
    }
}

#[apply(export)]
fn MPI_Recv(
    buf: Address,
    count: c_int,
    datatype: MPI_Datatype,
    source: c_int,
    tag: c_int,
    comm: MPI_Comm,
    status: Out<MPI_Status>,
) -> Result {
    let comm = comm_of(comm)?;
    // SAFETY: the caller's promise.
    let data = unsafe { Data::new(buf, count, datatype) }?;
    receive_only(&comm, &data, source, receive_tag(tag)?, status)
}

#[apply(export)]
fn MPI_Irecv(
    buf: Address,
    count: c_int,
    datatype: MPI_Datatype,
    source: c_int,
    tag: c_int,
    comm: MPI_Comm,
    request: Out<MPI_Request>,
) -> Result {
    // SAFETY: the caller's promise.
    start(
        comm_of(comm)?,
        unsafe { Plan::new(Kind::Receive, buf, count, datatype, source, tag) }?,
        request,
    )
}

#[apply(export)]
fn MPI_Recv_init(
    buf: Address,
    count: c_int,
    datatype: MPI_Datatype,
    source: c_int,
    tag: c_int,
    comm: MPI_Comm,
    request: Out<MPI_Request>,
) -> Result {
    // SAFETY: the caller's promise.
    prepare(
        comm_of(comm)?,
        unsafe { Plan::new(Kind::Receive, buf, count, datatype, source, tag) }?,
        request,
    )
}

#[inline(always)]
fn exchange(comm: &Comm, outgoing: Plan, incoming: Plan, status: Out<MPI_Status>) -> Result {
    let (tag, source_tag) = (send_tag(outgoing.tag)?, receive_tag(incoming.tag)?);
    let (Some(channel), Some(source)) =
        (comm.destination(outgoing.rank)?, comm.source(incoming.rank)?)
    else {
        send(comm, outgoing)?;
        return receive_only(comm, &incoming.data, incoming.rank, source_tag, status);
    };
    let bytes = outgoing.data.read_apart_from(&incoming.data)?;
    receive(
        (source, source_tag),
        &incoming.data,
        status,
        #[inline(always)]
        |buffer| channel.sendrecv(tag, &*bytes, source, source_tag, buffer),
    )
}

#[apply(export)]
fn MPI_Sendrecv(
    sendbuf: Source,
    sendcount: c_int,
    sendtype: MPI_Datatype,
    dest: c_int,
    sendtag: c_int,
    recvbuf: Address,
    recvcount: c_int,
    recvtype: MPI_Datatype,
    source: c_int,
    recvtag: c_int,
    comm: MPI_Comm,
    status: Out<MPI_Status>,
) -> Result {
    let comm = comm_of(comm)?;
    // SAFETY: the caller's promise.
    let outgoing = unsafe { Plan::new(Kind::Send, sendbuf, sendcount, sendtype, dest, sendtag) }?;
    // SAFETY: the caller's promise.
    let incoming =
        unsafe { Plan::new(Kind::Receive, recvbuf, recvcount, recvtype, source, recvtag) }?;
    exchange(&comm, outgoing, incoming, status)
}

#[apply(export)]
fn MPI_Sendrecv_replace(
    buf: Address,
    count: c_int,
    datatype: MPI_Datatype,
    dest: c_int,
    sendtag: c_int,
    source: c_int,
    recvtag: c_int,
    comm: MPI_Comm,
    status: Out<MPI_Status>,
) -> Result {
    let comm = comm_of(comm)?;
    // SAFETY: the caller's promise.
    let outgoing = unsafe { Plan::new(Kind::Send, buf, count, datatype, dest, sendtag) }?;
    let incoming =
        Plan { kind: Kind::Receive, data: outgoing.data.clone(), rank: source, tag: recvtag };
    exchange(&comm, outgoing, incoming, status)
}

fn restart(handle: MPI_Request) -> Result {
    let mut request = library()?.requests.get_mut(handle)?;
    let Request { comm, plan: Some(plan), transfer: transfer @ None } = &mut *request else {
        return Err(Failure::new(MPI_ERR_REQUEST, "the request is active, or not persistent")
            .on(&request.comm));
    };
    *transfer = Some(plan.start(comm).map_err(|failure| failure.on(comm))?);
    Ok(())
}

#[apply(export)]
fn MPI_Start(request: Out<MPI_Request>) -> Result {
    restart(request.get()?)
}

#[apply(export)]
fn MPI_Startall(count: c_int, requests: Out<MPI_Request>) -> Result {
    // SAFETY: the caller's promise.
    unsafe { requests.as_input().slice(pointers::count(count)?) }?
        .iter()
        .copied()
        .try_for_each(restart)
}

/// Only its size counts: a buffered send goes from a copy of our own.
#[apply(export)]
fn MPI_Buffer_attach(buffer: Address, size: c_int) -> Result {
    let attached = &library()?.attached;
    ensure!(attached.get().is_none(), MPI_ERR_BUFFER, "a buffer is attached already");
    ensure!(size >= 0, MPI_ERR_ARG, "the size {size} is negative");
    attached.set(Some((buffer.expose_provenance(), size)));
    Ok(())
}

#[apply(export)]
fn MPI_Buffer_detach(buffer_addr: Slot, size: Out<c_int>) -> Result {
    let library = library()?;
    buffer_addr.check().and(size.check())?;
    let (address, len) = library.attached.take().unwrap_or_default();
    buffer_addr.set(std::ptr::with_exposed_provenance_mut(address)).and(size.set(len))?;
    let sent = library.orphans.finish_buffered();
    library.orphans.catch_up();
    sent
}
