//! Channels, and their blocking calls.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use nearwire::{Channel, Deadline, Error, Receiver, Result};

use crate::arguments::{
    self, NW_ANY_SOURCE, bytes, create, deadline, given, index, invalid, nw_status,
    source_and_target,
};
use crate::error::guard;
use crate::group::{nw_group, ranks_of};

/// The way to and from one peer, or from any.
pub struct nw_channel {
    receiver: Receiver,
    sender: Option<Channel>,
    is_connection: bool,
}

impl nw_channel {
    pub fn of_connection(channel: Channel) -> Box<Self> {
        Self::of_peer(channel, true)
    }

    fn of_peer(channel: Channel, is_connection: bool) -> Box<Self> {
        Box::new(Self { receiver: Receiver::clone(&channel), sender: Some(channel), is_connection })
    }

    pub fn of_any(receiver: Receiver) -> Box<Self> {
        Box::new(Self { receiver, sender: None, is_connection: false })
    }
}

#[inline(always)]
pub fn sender(channel: Option<&nw_channel>) -> Result<&Channel> {
    let sender = given("channel", channel)?.sender.as_ref();
    sender.ok_or_else(|| invalid("channel", "is one from any source, which cannot send"))
}

#[inline(always)]
pub fn receiver(channel: Option<&nw_channel>) -> Result<&Receiver> {
    given("channel", channel).map(|channel| &channel.receiver)
}

/// The channel to a rank, which may be this one or NW_ANY_SOURCE.
#[unsafe(no_mangle)]
pub extern "C" fn nw_channel_new(
    group: Option<&nw_group>,
    rank: c_int,
    channel: Option<&mut MaybeUninit<Option<Box<nw_channel>>>>,
) -> c_int {
    let open = || match rank {
        NW_ANY_SOURCE => Ok(nw_channel::of_any(ranks_of(group)?.any())),
        _ => Ok(nw_channel::of_peer(ranks_of(group)?.channel(index("rank", rank)?)?, false)),
    };
    guard(|| create("channel", channel, open))
}

/// Ends the handle. If it is a connection, that closes; an error means that a send was not delivered.
#[unsafe(no_mangle)]
pub extern "C" fn nw_channel_free(channel: Option<&mut Option<Box<nw_channel>>>) -> c_int {
    guard(|| {
        let connection = given("channel", channel)?.take().filter(|channel| channel.is_connection);
        connection.and_then(|channel| channel.sender).map_or(Ok(()), Channel::close)
    })
}

/// Sends a message, and returns once `data` may be reused. Above 8 KiB, that may take a receive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_send(
    channel: Option<&nw_channel>,
    tag: c_int,
    data: *const c_void,
    len: usize,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let data = unsafe { bytes("data", data, len)?.as_ref() };
        sender(channel)?.send(arguments::tag(tag)?, data)
    })
}

/// As nw_send. When the time runs out, the message is withdrawn.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_send_timeout(
    channel: Option<&nw_channel>,
    tag: c_int,
    data: *const c_void,
    len: usize,
    timeout: f64,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let data = unsafe { bytes("data", data, len)?.as_ref() };
        sender(channel)?.send_deadline(arguments::tag(tag)?, data, deadline(timeout)?)
    })
}

/// Sends a copy of the whole message now, whatever its size, or nothing and NW_ERR_FULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_try_send(
    channel: Option<&nw_channel>,
    tag: c_int,
    data: *const c_void,
    len: usize,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let data = unsafe { bytes("data", data, len)?.as_ref() };
        sender(channel)?.try_send(arguments::tag(tag)?, data)
    })
}

/// As nw_send_timeout, but returns only after a receive has matched the message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_ssend(
    channel: Option<&nw_channel>,
    tag: c_int,
    data: *const c_void,
    len: usize,
    timeout: f64,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let data = unsafe { bytes("data", data, len)?.as_ref() };
        sender(channel)?.ssend_deadline(arguments::tag(tag)?, data, deadline(timeout)?)
    })
}

/// # Safety
/// As for [`nw_recv`].
#[inline(always)]
unsafe fn receive(
    channel: Option<&nw_channel>,
    tag: c_int,
    buffer: *mut c_void,
    capacity: usize,
    deadline: Deadline,
    status: Option<&mut MaybeUninit<nw_status>>,
) -> Result<()> {
    // SAFETY: the caller's promise.
    let buffer = unsafe { bytes("buffer", buffer, capacity)?.as_mut() };
    let received = receiver(channel)?.recv_into_deadline(arguments::tag(tag)?, buffer, deadline);
    received.map(|received| nw_status::store(status, received))
}

/// Receives the oldest message with this tag into the start of `buffer`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_recv(
    channel: Option<&nw_channel>,
    tag: c_int,
    buffer: *mut c_void,
    capacity: usize,
    status: Option<&mut MaybeUninit<nw_status>>,
) -> c_int {
    // SAFETY: the caller's promise.
    guard(|| unsafe { receive(channel, tag, buffer, capacity, Deadline::Never, status) })
}

/// As nw_recv. When the time runs out, the next receive gets the message whole.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_recv_timeout(
    channel: Option<&nw_channel>,
    tag: c_int,
    buffer: *mut c_void,
    capacity: usize,
    timeout: f64,
    status: Option<&mut MaybeUninit<nw_status>>,
) -> c_int {
    // SAFETY: the caller's promise.
    guard(|| unsafe { receive(channel, tag, buffer, capacity, deadline(timeout)?, status) })
}

/// Waits for a message and describes it, without receiving it.
#[unsafe(no_mangle)]
pub extern "C" fn nw_probe(
    channel: Option<&nw_channel>,
    tag: c_int,
    timeout: f64,
    status: Option<&mut MaybeUninit<nw_status>>,
) -> c_int {
    guard(|| {
        let found = receiver(channel)?.probe_deadline(arguments::tag(tag)?, deadline(timeout)?);
        found.map(|found| nw_status::store(status, found))
    })
}

/// Sends to one peer while it receives from another, so that neither waits for the other.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_sendrecv(
    to: Option<&nw_channel>,
    tag: c_int,
    data: *const c_void,
    len: usize,
    from: Option<&nw_channel>,
    from_tag: c_int,
    buffer: *mut c_void,
    capacity: usize,
    timeout: f64,
    status: Option<&mut MaybeUninit<nw_status>>,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (data, buffer) =
            unsafe { source_and_target(("data", data, len), ("buffer", buffer, capacity)) }?;
        let (tag, from_tag) = (arguments::tag(tag)?, arguments::tag(from_tag)?);
        let result = sender(to)?.sendrecv_deadline(
            tag,
            data,
            receiver(from)?,
            from_tag,
            buffer,
            deadline(timeout)?,
        );
        if let Ok(received) | Err(Error::OnlyReceived { received, .. }) = result {
            nw_status::store(status, received);
        }
        result.map(drop)
    })
}
