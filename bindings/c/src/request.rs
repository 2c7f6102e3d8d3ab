//! Nonblocking sends and receives.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use nearwire::{Failed, Request, Result, Status, raw};

use crate::arguments::{self, array, bytes, create, deadline, given, invalid, nw_status};
use crate::channel::{nw_channel, receiver, sender};
use crate::error::guard;
use crate::pool::{Pooled, pooled};

/// A send or a receive that is under way. It moves during any wait on its endpoint.
pub struct nw_request(Request<()>);
pooled!(nw_request);

type Ending = fn(Request<()>) -> Result<(Status, ()), Failed<()>>;

#[inline(always)]
fn end(
    request: &mut Option<Box<nw_request>>,
    how: Ending,
    status: Option<&mut MaybeUninit<nw_status>>,
) -> Result<()> {
    if let Some(request) = request.take() {
        nw_status::store(status, how(request.unboxed().0)?.0);
    }
    Ok(())
}

fn live(requests: &[Option<Box<nw_request>>]) -> impl Iterator<Item = &Request<()>> + Clone {
    requests.iter().flatten().map(|request| &request.0)
}

/// Where the n-th of the [`live`] ones is.
fn position_of(requests: &[Option<Box<nw_request>>], n: usize) -> usize {
    let mut positions = (0..requests.len()).filter(|&position| requests[position].is_some());
    positions.nth(n).expect("it is one of those given")
}

/// Starts to send. `data` must stay as it is until the request has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_isend(
    channel: Option<&nw_channel>,
    tag: c_int,
    data: *const c_void,
    len: usize,
    request: Option<&mut MaybeUninit<Option<Box<nw_request>>>>,
) -> c_int {
    // SAFETY: the caller's promise.
    let start = || unsafe {
        raw::isend(sender(channel)?, arguments::tag(tag)?, bytes("data", data, len)?, false)
    };
    guard(|| create("request", request, || nw_request::boxed(|| start().map(nw_request))))
}

/// Starts to receive. `buffer` must be left alone until the request has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_irecv(
    channel: Option<&nw_channel>,
    tag: c_int,
    buffer: *mut c_void,
    capacity: usize,
    request: Option<&mut MaybeUninit<Option<Box<nw_request>>>>,
) -> c_int {
    let start = || {
        let buffer = bytes("buffer", buffer, capacity)?;
        // SAFETY: the caller's promise.
        unsafe { raw::irecv(receiver(channel)?, arguments::tag(tag)?, buffer, false) }
    };
    guard(|| create("request", request, || nw_request::boxed(|| start().map(nw_request))))
}

/// Waits for the request, and ends it.
#[unsafe(no_mangle)]
pub extern "C" fn nw_wait(
    request: Option<&mut Option<Box<nw_request>>>,
    status: Option<&mut MaybeUninit<nw_status>>,
) -> c_int {
    guard(|| end(given("request", request)?, Request::wait, status))
}

/// Waits for the requests, and ends them all. As soon as one fails, it ends only that one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_wait_all(
    requests: *mut Option<Box<nw_request>>,
    count: usize,
    statuses: *mut MaybeUninit<nw_status>,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let requests = unsafe { array("requests", requests, count)?.as_mut() };
        if let Some(failed) = nearwire::wait_all(live(requests))? {
            return end(&mut requests[position_of(requests, failed)], Request::wait, None);
        }
        requests.iter_mut().enumerate().try_for_each(|(position, request)| {
            // SAFETY: the caller's promise: there is no status, or one for each request.
            let status = (!statuses.is_null()).then(|| unsafe { &mut *statuses.add(position) });
            end(request, Request::wait, status)
        })
    })
}

/// Waits until one of the requests has succeeded or failed, ends it, and gives its position, from 0.
/// If none has when the time runs out, they all go on, and the position is `count`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_wait_any(
    requests: *mut Option<Box<nw_request>>,
    count: usize,
    timeout: f64,
    position: Option<&mut MaybeUninit<usize>>,
    status: Option<&mut MaybeUninit<nw_status>>,
) -> c_int {
    guard(|| {
        let position = given("position", position)?.write(count);
        // SAFETY: the caller's promise.
        let requests = unsafe { array("requests", requests, count)?.as_mut() };
        if requests.iter().all(Option::is_none) {
            return Err(invalid("requests", "has none that is under way"));
        }
        *position =
            position_of(requests, nearwire::wait_any_deadline(live(requests), deadline(timeout)?)?);
        end(&mut requests[*position], Request::wait, status)
    })
}

/// Makes progress. If the request has succeeded or failed, ends it and sets `is_done` to 1, else to 0.
#[unsafe(no_mangle)]
pub extern "C" fn nw_test(
    request: Option<&mut Option<Box<nw_request>>>,
    is_done: Option<&mut MaybeUninit<c_int>>,
    status: Option<&mut MaybeUninit<nw_status>>,
) -> c_int {
    guard(|| {
        let (request, is_done) = (given("request", request)?, given("is_done", is_done)?);
        match is_done.write(request.as_ref().is_none_or(|request| request.0.test()).into()) {
            0 => Ok(()),
            _ => end(request, Request::wait, status),
        }
    })
}

/// Ends the request now. Unless it is complete, that gives NW_ERR_CANCELLED: a send is withdrawn, and
/// a receive leaves its message for the next.
#[unsafe(no_mangle)]
pub extern "C" fn nw_cancel(
    request: Option<&mut Option<Box<nw_request>>>,
    status: Option<&mut MaybeUninit<nw_status>>,
) -> c_int {
    guard(|| end(given("request", request)?, Request::cancel, status))
}
