//! Sends and receives, from their arguments to their status.

use std::borrow::Cow;
use std::ffi::c_int;
use std::ptr::NonNull;
use std::rc::Rc;

use nearwire::{ANY_TAG, Channel, Error, Failed, Receiver, Status, Tag, Transport, raw};
use nearwire_bindings_common::Immediate;

use crate::abi::*;
use crate::comm::Comm;
use crate::data::{Data, zeroed};
use crate::error::{Failure, Result, ensure};
use crate::library::library;
use crate::pointers::Source;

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
        Self::new(status.source as c_int, status.tag as c_int, status.len)
    }

    /// That of a request which was complete from the start, and so is in no table.
    #[inline(always)]
    pub fn in_handle(handle: MPI_Request) -> Option<Self> {
        let Immediate { source, tag, len } = Immediate::unpack(handle.into())?;
        Some(Self::new(source as c_int, tag as c_int, len))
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
    /// A loan does not wait for its receive, and a longer message must, or many would fill the
    /// receiver's limit on unmatched ones.
    const LARGEST: usize = 256 << 10;
    #[inline(never)]
    fn lend(channel: &Channel, tag: Tag, data: &Data) -> Option<()> {
        let suits = data.len() <= LARGEST && channel.transport() == Transport::SharedMemory;
        let mut loan = suits.then(|| channel.loan(data.len()))?.ok()?;
        data.pack(&mut loan);
        loan.try_send(tag).ok()
    }
    data.is_scattered() && lend(channel, tag, data).is_some()
}

/// Unpacks a message from where it lies.
#[inline(never)]
pub fn receive_packed(source: &Receiver, tag: Tag, data: &Data) -> Outcome {
    match source.recv(tag) {
        Ok(message) => {
            data.unpack(&message);
            received(message.status(), data.len())
        }
        Err(error) => (MPI_Status::EMPTY, Err(error.into())),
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

/// A send or a receive that has been started.
pub struct Transfer {
    /// Before `staging`, so that it is dropped first.
    stage: Stage,
    /// For a receive, the bytes that the program has room for.
    capacity: Option<usize>,
    staging: Option<Box<Staging>>,
}

enum Stage {
    Running(nearwire::Request<()>),
    Over(Box<Outcome>),
}

/// The bytes that nearwire moves in place of the program's, and for a receive where they belong.
struct Staging {
    bytes: Vec<u8>,
    target: Data,
}

/// A failed receive can have a status too.
pub type Outcome = (MPI_Status, Result);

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
        let packed = match self.kind {
            Kind::Buffered => {
                let room = library.attached.get().map_or(0, |(address, len)| match address {
                    BUFFER_AUTOMATIC => usize::MAX,
                    _ => len as usize,
                });
                let len = self.data.len();
                ensure!(
                    len <= room,
                    MPI_ERR_BUFFER,
                    "the message has {len} bytes, and the attached buffer {room}"
                );
                Cow::Owned(self.data.to_vec()?)
            }
            _ => self.data.read()?,
        };
        let (bytes, staging) = match packed {
            Cow::Borrowed(bytes) => (NonNull::from(bytes), None),
            Cow::Owned(bytes) => Staging::new(bytes, Data::NONE),
        };
        // SAFETY: the program leaves its buffer alone until the request ends, and ours outlives that.
        let request = unsafe { raw::isend(channel, tag, bytes, self.kind == Kind::Synchronous) }?;
        let transfer = Transfer { stage: Stage::Running(request), capacity: None, staging };
        if self.kind != Kind::Buffered {
            return Ok(transfer);
        }
        library.orphans.adopt_buffered(transfer);
        Ok(Transfer::over(MPI_Status::EMPTY))
    }
}

impl Staging {
    fn new(bytes: Vec<u8>, target: Data) -> (NonNull<[u8]>, Option<Box<Self>>) {
        let mut staging = Box::new(Self { bytes, target });
        (NonNull::from(&mut staging.bytes[..]), Some(staging))
    }
}

impl Transfer {
    pub fn over(status: MPI_Status) -> Self {
        Self { stage: Stage::Over(Box::new((status, Ok(())))), capacity: None, staging: None }
    }

    #[inline(always)]
    pub fn receive(source: &Receiver, tag: Tag, data: &Data) -> Result<Self> {
        let (bytes, staging) = match *data {
            Data::Contiguous(bytes) => (bytes, None),
            _ => Staging::new(zeroed(data.len())?, data.clone()),
        };
        Self::receive_into(source, tag, bytes, staging)
    }

    #[inline(always)]
    fn receive_into(
        source: &Receiver,
        tag: Tag,
        bytes: NonNull<[u8]>,
        staging: Option<Box<Staging>>,
    ) -> Result<Self> {
        // SAFETY: the program leaves its buffer alone until the request ends, and ours outlives that.
        let request = unsafe { raw::irecv(source, tag, bytes, true) }?;
        Ok(Self { stage: Stage::Running(request), capacity: Some(bytes.len()), staging })
    }

    /// `None` if there is nothing to wait for.
    #[inline(always)]
    pub fn running(&self) -> Option<&nearwire::Request<()>> {
        if let Stage::Running(request) = &self.stage { Some(request) } else { None }
    }

    /// A handle that can take its place, if it was complete from the start.
    #[inline(always)]
    pub fn as_handle(&self) -> Option<MPI_Request> {
        let status = raw::immediate_status(self.running().filter(|_| self.staging.is_none())?)?;
        Immediate::pack(status).map(Into::into)
    }

    pub fn needs_unpacking(&self) -> bool {
        self.capacity.is_some() && self.staging.is_some()
    }

    pub fn is_done(&self) -> bool {
        self.running().is_none_or(nearwire::Request::is_done)
    }

    pub fn test(&self) -> bool {
        self.running().is_none_or(nearwire::Request::test)
    }

    /// Waits for it, and stores what it has received.
    #[inline(always)]
    pub fn finish(self) -> Outcome {
        self.end(
            #[inline(always)]
            |request| request.wait(),
        )
    }

    /// As [`Self::finish`], but keeps the outcome for later.
    pub fn settle(self) -> Self {
        Self { stage: Stage::Over(self.finish().into()), capacity: None, staging: None }
    }

    /// The status of one that is over.
    pub fn status(&self) -> Option<MPI_Status> {
        if let Stage::Over(outcome) = &self.stage { Some(outcome.0) } else { None }
    }

    /// A receive that has met its match goes on, since a cancelled one must leave its buffer as it
    /// was. So does a send, which a probe may have promised to its receiver.
    pub fn cancel(self) -> Self {
        if self.capacity.is_none() || self.running().is_none_or(raw::is_matched) {
            return self;
        }
        Self {
            stage: Stage::Over(self.end(nearwire::Request::cancel).into()),
            capacity: None,
            staging: None,
        }
    }

    #[inline(always)]
    fn end(
        self,
        how: impl FnOnce(nearwire::Request<()>) -> std::result::Result<(Status, ()), Failed<()>>,
    ) -> Outcome {
        let status = match self.stage {
            Stage::Over(outcome) => return *outcome,
            Stage::Running(request) => match how(request) {
                Ok((status, ())) => status,
                Err(Failed { error: Error::Cancelled, .. }) => {
                    return (MPI_Status { is_cancelled: 1, ..MPI_Status::EMPTY }, Ok(()));
                }
                Err(failed) => return (MPI_Status::EMPTY, Err(failed.error.into())),
            },
        };
        let Some(capacity) = self.capacity else { return (MPI_Status::EMPTY, Ok(())) };
        if let Some(staging) = self.staging {
            staging.target.unpack(&staging.bytes[..status.len.min(capacity)]);
        }
        received(status, capacity)
    }
}

#[inline(always)]
fn received(status: Status, capacity: usize) -> Outcome {
    let reported = MPI_Status::of(status);
    if status.len <= capacity {
        return (reported, Ok(()));
    }
    (MPI_Status { len: capacity.to_ne_bytes(), ..reported }, Err(truncated(status, capacity)))
}

#[cold]
fn truncated(Status { source, tag, len, .. }: Status, capacity: usize) -> Failure {
    let reason = format_args!(
        "the message from rank {source} with tag {tag} has {len} bytes, but the buffer holds {capacity}"
    );
    Failure::new(MPI_ERR_TRUNCATE, reason)
}

impl Matched {
    /// Takes the message that a probe has just found.
    pub fn new(comm: Rc<Comm>, found: Status) -> Result<Self> {
        let (bytes, staging) = Staging::new(zeroed(found.len)?, Data::NONE);
        let source = comm.group.channel(found.source)?;
        Ok(Self { transfer: Transfer::receive_into(&source, found.tag, bytes, staging)?, comm })
    }

    pub fn deliver_to(mut self, target: Data) -> Transfer {
        self.transfer.capacity = self.transfer.capacity.min(Some(target.len()));
        self.transfer.staging.iter_mut().for_each(|staging| staging.target = target.clone());
        self.transfer
    }
}
