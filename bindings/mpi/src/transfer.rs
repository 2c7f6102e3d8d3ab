//! Sends and receives, from their arguments to their status.

use std::ffi::c_int;
use std::ptr::NonNull;
use std::rc::Rc;

use nearwire::raw::{self, Immediate, Operation};
use nearwire::{ANY_TAG, Channel, Error, Receiver, Status, Tag, Transport};

use crate::abi::*;
use crate::comm::Comm;
use crate::data::Data;
use crate::error::{Failure, Result, ensure};
use crate::library::library;
use crate::pointers::Source;
use crate::staging::{Staging, zeroed};

impl MPI_Status {
    pub const EMPTY: Self = Self::new(MPI_ANY_SOURCE, MPI_ANY_TAG, 0);
    pub const FROM_NOBODY: Self = Self::new(MPI_PROC_NULL, MPI_ANY_TAG, 0);

    #[inline(always)]
    const fn new(source: c_int, tag: c_int, len: usize) -> Self {
        Self {
            source,
            tag,
            error: MPI_SUCCESS,
            is_cancelled: 0,
            len: len.to_ne_bytes(),
            unused: [0; 2],
        }
    }

    #[inline(always)]
    pub fn of(status: Status) -> Self {
        Self::new(status.source as c_int, status.tag as c_int, status.bytes)
    }

    /// That of a request which was complete from the start, and so is in no table.
    #[inline(always)]
    pub fn in_handle(handle: MPI_Request) -> Option<Self> {
        Immediate::from_handle(handle.into()).map(|immediate| Self::of(immediate.status()))
    }

    pub fn len(&self) -> usize {
        usize::from_ne_bytes(self.len)
    }
}

#[inline(always)]
pub fn send_tag(tag: c_int) -> Result<Tag> {
    ensure!(tag >= 0, MPI_ERR_TAG, "the tag {tag} is negative");
    Ok(tag as Tag)
}

#[inline(always)]
pub fn receive_tag(tag: c_int) -> Result<Tag> {
    if tag == MPI_ANY_TAG { Ok(ANY_TAG) } else { send_tag(tag) }
}

/// Packs scattered data straight into shared memory and sends it, if that needs no wait.
#[inline(always)]
pub fn send_packed(channel: &Channel, tag: Tag, data: &Data) -> bool {
    #[inline(never)]
    fn lend(channel: &Channel, tag: Tag, data: &Data) -> Option<()> {
        // A loan does not wait for its receive, and a longer message must, or many would fill the
        // receiver's limit on unmatched ones.
        let suits =
            data.len() <= raw::STREAM_LIMIT && channel.transport() == Transport::SharedMemory;
        let mut loan = suits.then(|| channel.loan(data.len()))?.ok()?;
        data.pack(&mut loan);
        loan.try_send(tag).ok()
    }
    data.is_scattered() && lend(channel, tag, data).is_some()
}

/// Unpacks a message from where it lies, if it is short enough to have come as a loan.
#[inline(never)]
pub fn receive_packed(source: &Receiver, tag: Tag, data: &Data, report: impl Report) -> Result {
    if data.len() > raw::STREAM_LIMIT {
        let (bytes, extra) = Extra::stage(Staging::new(data.len())?, data.clone());
        return Transfer::receive_into(source, tag, bytes, extra)?.finish(report);
    }
    match source.recv(tag) {
        Ok(message) => {
            data.unpack(&message);
            received(message.status(), data.len(), report)
        }
        Err(error) => failed(error, report),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Send,
    Synchronous,
    Buffered,
    Receive,
}

/// The arguments of a send or a receive, but for the communicator.
#[derive(Clone)]
pub struct Plan {
    pub kind: Kind,
    pub data: Data,
    pub rank: c_int,
    pub tag: c_int,
}

/// What an `MPI_Request` stands for.
pub struct Request {
    pub comm: Rc<Comm>,
    /// Set if it is persistent.
    pub plan: Option<Box<Plan>>,
    /// `None` while a persistent one is inactive.
    pub transfer: Option<Transfer>,
}

/// What an `MPI_Message` stands for: a receive that is under way into memory of our own.
pub struct Matched {
    pub comm: Rc<Comm>,
    transfer: Transfer,
}

/// A send or a receive that has been started. All its fields are words, which move in registers.
pub struct Transfer {
    /// Before `extra`, so that it is dropped first.
    operation: Operation,
    /// For a receive, the bytes that the program has room for. Otherwise [`NO_RECEIVE`].
    capacity: usize,
    extra: Option<Box<Extra>>,
}

const NO_RECEIVE: usize = usize::MAX;

enum Extra {
    /// The bytes that nearwire moves in place of the program's, and for a receive where they belong.
    Staged { bytes: Staging, target: Data },
    /// It has ended already.
    Over(MPI_Status, Result),
}

/// Takes the status of a transfer. A failed one has a status too.
pub trait Report: FnOnce(MPI_Status) {}
impl<F: FnOnce(MPI_Status)> Report for F {}

impl Plan {
    /// # Safety
    /// As for [`Data::new`].
    #[inline(always)]
    pub unsafe fn new(
        kind: Kind,
        buffer: Source,
        count: c_int,
        datatype: MPI_Datatype,
        rank: c_int,
        tag: c_int,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        Ok(Self { kind, data: unsafe { Data::new(buffer, count, datatype) }?, rank, tag })
    }

    pub fn check(&self, comm: &Comm) -> Result {
        match self.kind {
            Kind::Receive => receive_tag(self.tag).and(comm.source(self.rank)).map(drop),
            _ => send_tag(self.tag).and(comm.destination(self.rank)).map(drop),
        }
    }

    #[inline(always)]
    pub fn start(&self, comm: &Comm) -> Result<Transfer> {
        if self.kind == Kind::Receive {
            let tag = receive_tag(self.tag)?;
            if let Some(source) = comm.source(self.rank)? {
                return Transfer::receive(source, tag, &self.data);
            }
        } else {
            let tag = send_tag(self.tag)?;
            if let Some(channel) = comm.destination(self.rank)? {
                return self.send(channel, tag);
            }
        }
        Ok(Transfer::over(MPI_Status::FROM_NOBODY))
    }

    #[inline(always)]
    fn send(&self, channel: &Channel, tag: Tag) -> Result<Transfer> {
        if self.kind == Kind::Send && send_packed(channel, tag, &self.data) {
            return Ok(Transfer::over(MPI_Status::EMPTY));
        }
        let library = library()?;
        if self.kind == Kind::Buffered {
            check_attached(library.attached.get(), self.data.len())?;
        }
        let (bytes, extra) = match self.data {
            Data::Contiguous(bytes) if self.kind != Kind::Buffered => (bytes, None),
            _ => Extra::stage(self.data.packed()?, Data::NONE),
        };
        // SAFETY: the program leaves its buffer alone until the request ends, and ours outlives that.
        let operation = unsafe { raw::isend(channel, tag, bytes, self.kind == Kind::Synchronous) }?;
        let transfer = Transfer { operation, capacity: NO_RECEIVE, extra };
        if self.kind != Kind::Buffered {
            return Ok(transfer);
        }
        library.orphans.adopt_buffered(transfer);
        Ok(Transfer::over(MPI_Status::EMPTY))
    }
}

fn check_attached(attached: Option<(usize, c_int)>, len: usize) -> Result {
    let Some((address, room)) = attached.or((len == 0).then_some((0, 0))) else {
        return Err(Failure::new(MPI_ERR_BUFFER, "call MPI_Buffer_attach first"));
    };
    ensure!(
        address == BUFFER_AUTOMATIC || len <= room as usize,
        MPI_ERR_BUFFER,
        "the message has {len} bytes, and the attached buffer {room}"
    );
    Ok(())
}

impl Extra {
    fn stage(mut bytes: Staging, target: Data) -> (NonNull<[u8]>, Option<Box<Self>>) {
        let place = NonNull::from(&mut *bytes);
        (place, Some(Box::new(Self::Staged { bytes, target })))
    }
}

impl Transfer {
    #[inline(always)]
    pub fn over(status: MPI_Status) -> Self {
        Self::ended(status, Ok(()))
    }

    #[inline(always)]
    fn ended(status: MPI_Status, result: Result) -> Self {
        let extra = Some(Box::new(Extra::Over(status, result)));
        Self { operation: Operation::NONE, capacity: NO_RECEIVE, extra }
    }

    #[inline(always)]
    pub fn receive(source: &Receiver, tag: Tag, data: &Data) -> Result<Self> {
        let (bytes, extra) = match *data {
            Data::Contiguous(bytes) => (bytes, None),
            // Many may be posted, for messages far shorter than their room.
            _ => Extra::stage(Staging::Private(zeroed(data.len())?), data.clone()),
        };
        Self::receive_into(source, tag, bytes, extra)
    }

    #[inline(always)]
    fn receive_into(
        source: &Receiver,
        tag: Tag,
        bytes: NonNull<[u8]>,
        extra: Option<Box<Extra>>,
    ) -> Result<Self> {
        // SAFETY: the program leaves its buffer alone until the request ends, and ours outlives that.
        let operation = unsafe { raw::irecv(source, tag, bytes, true) }?;
        Ok(Self { operation, capacity: bytes.len(), extra })
    }

    #[inline(always)]
    pub fn operation(&self) -> &Operation {
        &self.operation
    }

    /// A handle that can take its place, if it was complete from the start.
    #[inline(always)]
    pub fn as_handle(&self) -> Option<MPI_Request> {
        let immediate = self.operation.immediate().filter(|_| self.extra.is_none())?;
        Some(immediate.handle().into())
    }

    pub fn needs_unpacking(&self) -> bool {
        self.capacity != NO_RECEIVE && self.extra.is_some()
    }

    pub fn is_done(&self) -> bool {
        self.operation.is_done()
    }

    pub fn test(&self) -> bool {
        self.operation.test()
    }

    /// Waits for it, and stores what it has received.
    #[inline(always)]
    pub fn finish(self, report: impl Report) -> Result {
        self.end(
            #[inline(always)]
            |operation| operation.wait(),
            report,
        )
    }

    /// As [`Self::finish`], but keeps the outcome for later.
    pub fn settle(self) -> Self {
        self.keep(Operation::wait)
    }

    /// The status of one that is over.
    pub fn status(&self) -> Option<MPI_Status> {
        if let Some(Extra::Over(status, _)) = self.extra.as_deref() { Some(*status) } else { None }
    }

    /// A receive that has met its match goes on, since a cancelled one must leave its buffer as it
    /// was. So does a send, which a probe may have promised to its receiver.
    pub fn cancel(self) -> Self {
        let goes_on = self.capacity == NO_RECEIVE || self.operation.is_matched();
        if goes_on { self } else { self.keep(Operation::cancel) }
    }

    fn keep(self, how: fn(Operation) -> nearwire::Result<Status, Box<Error>>) -> Self {
        let mut status = MPI_Status::EMPTY;
        let result = self.end(how, |found| status = found);
        Self::ended(status, result)
    }

    #[inline(always)]
    fn end(
        self,
        how: impl FnOnce(Operation) -> nearwire::Result<Status, Box<Error>>,
        report: impl Report,
    ) -> Result {
        let Self { operation, capacity, extra } = self;
        let status = match how(operation) {
            Ok(status) => status,
            Err(error) => return failed(*error, report),
        };
        match extra.map(|extra| *extra) {
            Some(Extra::Over(status, result)) => {
                report(status);
                return result;
            }
            Some(Extra::Staged { bytes, target }) if capacity != NO_RECEIVE => {
                target.unpack(&bytes[..status.bytes.min(capacity)]);
            }
            _ => {}
        }
        if capacity == NO_RECEIVE {
            report(MPI_Status::EMPTY);
            return Ok(());
        }
        received(status, capacity, report)
    }
}

#[inline(always)]
fn received(status: Status, capacity: usize, report: impl Report) -> Result {
    report(MPI_Status { len: status.bytes.min(capacity).to_ne_bytes(), ..MPI_Status::of(status) });
    if status.bytes <= capacity { Ok(()) } else { Err(truncated(status, capacity)) }
}

#[cold]
fn failed(error: Error, report: impl Report) -> Result {
    let is_cancelled = matches!(error, Error::Cancelled);
    report(MPI_Status { is_cancelled: is_cancelled.into(), ..MPI_Status::EMPTY });
    if is_cancelled { Ok(()) } else { Err(error.into()) }
}

#[cold]
fn truncated(Status { source, tag, bytes: len, .. }: Status, capacity: usize) -> Failure {
    let reason = format_args!(
        "the message from rank {source} with tag {tag} has {len} bytes, but the buffer holds {capacity}"
    );
    Failure::new(MPI_ERR_TRUNCATE, reason)
}

impl Matched {
    /// Takes the message that a probe has just found.
    pub fn new(comm: Rc<Comm>, found: Status) -> Result<Self> {
        let (bytes, extra) = Extra::stage(Staging::new(found.bytes)?, Data::NONE);
        let source = comm.group.channel(found.source)?;
        Ok(Self { transfer: Transfer::receive_into(&source, found.tag, bytes, extra)?, comm })
    }

    pub fn deliver_to(mut self, target: Data) -> Transfer {
        self.transfer.capacity = self.transfer.capacity.min(target.len());
        if let Some(Extra::Staged { target: place, .. }) = self.transfer.extra.as_deref_mut() {
            *place = target;
        }
        self.transfer
    }
}
