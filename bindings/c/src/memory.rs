//! Memory that peers can reach: loans, messages read in place, and long-lived buffers.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use nearwire::{Buffer, Loan, Message, raw};

use crate::arguments::{self, create, deadline, given, invalid, nw_status};
use crate::channel::{nw_channel, receiver, sender};
use crate::error::guard;
use crate::pool::{Pooled, pooled};

/// A message that is written where its receiver will read it.
pub struct nw_loan(Loan<u8>);
pooled!(nw_loan);

/// A received message, read where it lies.
pub struct nw_message(Message<u8>);
pooled!(nw_message);

/// A long-lived buffer that peers can reach.
pub struct nw_buffer(Buffer<u8>);

/// Room for a message that is never copied, with arbitrary contents, aligned to 64 bytes.
#[unsafe(no_mangle)]
pub extern "C" fn nw_loan_new(
    channel: Option<&nw_channel>,
    len: usize,
    loan: Option<&mut MaybeUninit<Option<Box<nw_loan>>>>,
    data: Option<&mut MaybeUninit<*mut c_void>>,
) -> c_int {
    guard(|| {
        create("loan", loan, || {
            let (data, mut loan) =
                (given("data", data)?, nw_loan::boxed(|| sender(channel)?.loan(len).map(nw_loan))?);
            data.write(loan.0.as_mut_ptr().cast());
            Ok(loan)
        })
    })
}

/// Sends the first `len` bytes and ends the loan. That waits only for credit, never for a receive.
/// After an error, the loan is still yours, and no longer than `len`.
#[unsafe(no_mangle)]
pub extern "C" fn nw_loan_send(
    loan: Option<&mut Option<Box<nw_loan>>>,
    tag: c_int,
    len: usize,
    timeout: f64,
) -> c_int {
    guard(|| {
        let (handle, tag, deadline) =
            (given("loan", loan)?, arguments::tag(tag)?, deadline(timeout)?);
        let loan = &mut given("loan", handle.as_mut())?.0;
        if len > loan.len() {
            return Err(invalid("len", "is more than the loan has"));
        }
        loan.truncate(len);
        raw::send_loan(loan, tag, deadline)
            .map(|()| handle.take().into_iter().for_each(Pooled::free))
    })
}

/// Ends a loan without sending it.
#[unsafe(no_mangle)]
pub extern "C" fn nw_loan_free(loan: Option<&mut Option<Box<nw_loan>>>) -> c_int {
    guard(|| given("loan", loan).map(|loan| *loan = None))
}

/// Receives a message of any length, and gives it where it lies, aligned to 32 bytes. Within a node,
/// a loan or a message of up to 32 KiB is copied only if it is very short. Keep it as long as you like.
#[unsafe(no_mangle)]
pub extern "C" fn nw_recv_in_place(
    channel: Option<&nw_channel>,
    tag: c_int,
    timeout: f64,
    message: Option<&mut MaybeUninit<Option<Box<nw_message>>>>,
    data: Option<&mut MaybeUninit<*const c_void>>,
    status: Option<&mut MaybeUninit<nw_status>>,
) -> c_int {
    guard(|| {
        create("message", message, || {
            let data = given("data", data)?;
            let (receiver, tag, deadline) =
                (receiver(channel)?, arguments::tag(tag)?, deadline(timeout)?);
            // A small message lies within its handle, so that is put in its place first.
            let message =
                nw_message::boxed(|| receiver.recv_deadline(tag, deadline).map(nw_message))?;
            data.write(if message.0.is_empty() {
                std::ptr::null()
            } else {
                message.0.as_ptr().cast()
            });
            nw_status::store(status, message.0.status());
            Ok(message)
        })
    })
}

/// Ends the handle, and with it the message's bytes.
#[unsafe(no_mangle)]
pub extern "C" fn nw_message_free(message: Option<&mut Option<Box<nw_message>>>) -> c_int {
    guard(|| {
        given("message", message).map(|message| message.take().into_iter().for_each(Pooled::free))
    })
}

/// Zeroed memory, aligned to 64 bytes, from which a large message is copied only once. It serves all
/// channels of this one's endpoint.
#[unsafe(no_mangle)]
pub extern "C" fn nw_alloc(
    channel: Option<&nw_channel>,
    len: usize,
    buffer: Option<&mut MaybeUninit<Option<Box<nw_buffer>>>>,
    data: Option<&mut MaybeUninit<*mut c_void>>,
) -> c_int {
    guard(|| {
        create("buffer", buffer, || {
            let (data, mut buffer) =
                (given("data", data)?, Box::new(nw_buffer(receiver(channel)?.alloc(len)?)));
            data.write(buffer.0.as_mut_ptr().cast());
            Ok(buffer)
        })
    })
}

/// Ends the handle, and with it the memory.
#[unsafe(no_mangle)]
pub extern "C" fn nw_buffer_free(buffer: Option<&mut Option<Box<nw_buffer>>>) -> c_int {
    guard(|| given("buffer", buffer).map(|buffer| *buffer = None))
}
