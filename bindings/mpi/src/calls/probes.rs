//! Probes, and receives of what a probe has matched.

use super::prelude::*;
use crate::transfer::{Matched, Request, Transfer, receive_tag};

enum Found {
    Nothing,
    /// The source was `MPI_PROC_NULL`.
    Nobody,
    Message(nearwire::Status),
}

/// Waits for a message, unless there is a `flag` to tell whether one is there.
fn probe(
    comm: &Comm,
    source: c_int,
    tag: c_int,
    flag: Option<Out<c_int>>,
    status: Out<MPI_Status>,
) -> Result<Found> {
    let tag = receive_tag(tag)?;
    let found = match (comm.source(source)?, flag) {
        (None, _) => Found::Nobody,
        (Some(source), None) => Found::Message(source.probe(tag)?),
        (Some(source), Some(_)) => source.try_probe(tag)?.map_or(Found::Nothing, Found::Message),
    };
    match found {
        Found::Nothing => {}
        Found::Nobody => status.report(MPI_Status::FROM_NOBODY),
        Found::Message(message) => status.report(MPI_Status::of(message)),
    }
    if let Some(flag) = flag {
        flag.set(library()?.polled(!matches!(found, Found::Nothing)))?;
    }
    Ok(found)
}

fn take(
    comm: MPI_Comm,
    source: c_int,
    tag: c_int,
    flag: Option<Out<c_int>>,
    message: Out<MPI_Message>,
    status: Out<MPI_Status>,
) -> Result {
    let comm = comm_of(comm)?;
    message.check()?;
    message.set(match probe(&comm, source, tag, flag, status)? {
        Found::Nothing => MPI_MESSAGE_NULL,
        Found::Nobody => MPI_MESSAGE_NO_PROC,
        Found::Message(found) => library()?.messages.insert(Matched::new(comm, found)?),
    })
}

fn deliver(data: Data, message: Out<MPI_Message>) -> Result<(Rc<Comm>, Transfer)> {
    let delivery = match message.get()? {
        MPI_MESSAGE_NO_PROC => (library()?.default_comm(), Transfer::over(MPI_Status::FROM_NOBODY)),
        handle => library()?
            .messages
            .remove(handle)
            .map(|matched| (matched.comm.clone(), matched.deliver_to(data)))?,
    };
    message.set(MPI_MESSAGE_NULL).map(|()| delivery)
}

#[apply(export)]
fn MPI_Probe(source: c_int, tag: c_int, comm: MPI_Comm, status: Out<MPI_Status>) -> Result {
    probe(&*comm_of(comm)?, source, tag, None, status).map(drop)
}

#[apply(export)]
fn MPI_Iprobe(
    source: c_int,
    tag: c_int,
    comm: MPI_Comm,
    flag: Out<c_int>,
    status: Out<MPI_Status>,
) -> Result {
    probe(&*comm_of(comm)?, source, tag, Some(flag), status).map(drop)
}

#[apply(export)]
fn MPI_Mprobe(
    source: c_int,
    tag: c_int,
    comm: MPI_Comm,
    message: Out<MPI_Message>,
    status: Out<MPI_Status>,
) -> Result {
    take(comm, source, tag, None, message, status)
}

#[apply(export)]
fn MPI_Improbe(
    source: c_int,
    tag: c_int,
    comm: MPI_Comm,
    flag: Out<c_int>,
    message: Out<MPI_Message>,
    status: Out<MPI_Status>,
) -> Result {
    take(comm, source, tag, Some(flag), message, status)
}

#[apply(export)]
fn MPI_Mrecv(
    buf: Address,
    count: c_int,
    datatype: MPI_Datatype,
    message: Out<MPI_Message>,
    status: Out<MPI_Status>,
) -> Result {
    // SAFETY: the caller's promise.
    let (comm, transfer) = deliver(unsafe { Data::new(buf, count, datatype) }?, message)?;
    let result = transfer.finish(|found| status.report(found));
    library()?.orphans.catch_up();
    result.map_err(|failure| failure.on(&comm))
}

#[apply(export)]
fn MPI_Imrecv(
    buf: Address,
    count: c_int,
    datatype: MPI_Datatype,
    message: Out<MPI_Message>,
    request: Out<MPI_Request>,
) -> Result {
    request.check()?;
    // SAFETY: the caller's promise.
    let (comm, transfer) = deliver(unsafe { Data::new(buf, count, datatype) }?, message)?;
    request.set(library()?.requests.insert(Request { comm, plan: None, transfer: Some(transfer) }))
}
