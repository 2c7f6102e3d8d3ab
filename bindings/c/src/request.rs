//! Nonblocking sends and receives.

use std::ffi::{c_int, c_void};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr;

use nearwire::raw::{self, Immediate, Operation};
use nearwire::{Deadline, Error, Result, Status};

use crate::arguments::{self, array, bytes, deadline, given, invalid, nw_status};
use crate::channel::{nw_channel, receiver, sender};
use crate::error::guard;
use crate::pool::{Pooled, pooled};

/// A send or a receive that is under way. It moves during any wait on its endpoint.
pub struct nw_request(Operation);
pooled!(nw_request);

/// Null, an [`Immediate`], or a box.
#[repr(transparent)]
struct Handle(*mut nw_request);

impl Handle {
    /// # Safety
    /// The pointer must be null or a live handle.
    #[inline(always)]
    unsafe fn at(request: Option<&mut *mut nw_request>) -> Result<&mut Self> {
        // SAFETY: `Self` is transparent, and the caller's promise is its invariant.
        given("request", request).map(|pointer| unsafe { &mut *ptr::from_mut(pointer).cast() })
    }

    /// Stores a new one, or null if there is none.
    #[inline(always)]
    fn start(
        place: Option<&mut MaybeUninit<*mut nw_request>>,
        start: impl FnOnce() -> Result<Operation>,
    ) -> Result<()> {
        #[inline(never)]
        fn boxed(request: Operation) -> *mut nw_request {
            Box::into_raw(Box::write(nw_request::memory(), nw_request(request)))
        }
        let place = given("request", place)?.write(ptr::null_mut());
        let request = ManuallyDrop::new(start()?);
        *place = match request.immediate() {
            Some(immediate) => ptr::without_provenance_mut(immediate.handle()),
            None => boxed(ManuallyDrop::into_inner(request)),
        };
        Ok(())
    }

    #[inline(always)]
    fn is_immediate(&self) -> bool {
        Immediate::from_handle(self.0.addr()).is_some()
    }

    #[inline(always)]
    fn request(&self) -> Option<&Operation> {
        if self.is_immediate() {
            return None;
        }
        // SAFETY: any other handle is null or a box.
        unsafe { self.0.as_ref() }.map(|request| &request.0)
    }

    #[inline(always)]
    fn end(
        &mut self,
        how: impl FnOnce(Operation) -> Result<Status, Box<Error>>,
        status: Option<&mut MaybeUninit<nw_status>>,
    ) -> Result<()> {
        /// Apart, so that a loop over handles that are mostly immediate stays in registers.
        #[inline(never)]
        fn end_boxed(
            request: Box<nw_request>,
            how: impl FnOnce(Operation) -> Result<Status, Box<Error>>,
            status: Option<&mut MaybeUninit<nw_status>>,
        ) -> Result<(), Box<Error>> {
            how(request.unboxed().0).map(|found| nw_status::store(status, found))
        }
        let handle = std::mem::replace(&mut self.0, ptr::null_mut());
        if let Some(immediate) = Immediate::from_handle(handle.addr()) {
            nw_status::store(status, immediate.status());
        } else if !handle.is_null() {
            // SAFETY: it is a box, which nothing else refers to now.
            end_boxed(unsafe { Box::from_raw(handle) }, how, status).map_err(|error| *error)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn wait(&mut self, status: Option<&mut MaybeUninit<nw_status>>) -> Result<()> {
        self.end(
            #[inline(always)]
            |request| request.wait(),
            status,
        )
    }
}

fn live(requests: &[Handle]) -> impl Iterator<Item = &Operation> + Clone {
    requests.iter().filter_map(Handle::request)
}

/// Where the n-th of the [`live`] ones is.
fn position_of(requests: &[Handle], n: usize) -> usize {
    let mut positions =
        (0..requests.len()).filter(|&position| requests[position].request().is_some());
    positions.nth(n).expect("it is one of those given")
}

/// Starts to send. `data` must stay as it is until the request has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_isend(
    channel: Option<&nw_channel>,
    tag: c_int,
    data: *const c_void,
    len: usize,
    request: Option<&mut MaybeUninit<*mut nw_request>>,
) -> c_int {
    // SAFETY: the caller's promise.
    let start = || unsafe {
        raw::isend(sender(channel)?, arguments::tag(tag)?, bytes("data", data, len)?, false)
    };
    guard(|| Handle::start(request, start))
}

/// Starts to receive. `buffer` must be left alone until the request has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_irecv(
    channel: Option<&nw_channel>,
    tag: c_int,
    buffer: *mut c_void,
    capacity: usize,
    request: Option<&mut MaybeUninit<*mut nw_request>>,
) -> c_int {
    let start = || {
        let buffer = bytes("buffer", buffer, capacity)?;
        // SAFETY: the caller's promise.
        unsafe { raw::irecv(receiver(channel)?, arguments::tag(tag)?, buffer, false) }
    };
    guard(|| Handle::start(request, start))
}

/// Waits for the request, and ends it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_wait(
    request: Option<&mut *mut nw_request>,
    status: Option<&mut MaybeUninit<nw_status>>,
) -> c_int {
    // SAFETY: the caller's promise.
    guard(|| unsafe { Handle::at(request) }?.wait(status))
}

/// Waits for the requests, and ends them all. As soon as one fails, it ends only that one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_wait_all(
    requests: *mut *mut nw_request,
    count: usize,
    statuses: *mut MaybeUninit<nw_status>,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let requests = unsafe { array("requests", requests.cast::<Handle>(), count)?.as_mut() };
        if Operation::wait_all(live(requests), Deadline::Never)?.is_some() {
            let has_failed =
                |handle: &&mut Handle| handle.request().is_some_and(Operation::has_failed);
            return requests.iter_mut().find(has_failed).expect("one has failed").wait(None);
        }
        for (position, request) in requests.iter_mut().enumerate() {
            // SAFETY: the caller's promise: there is no status, or one for each request.
            request.wait((!statuses.is_null()).then(|| unsafe { &mut *statuses.add(position) }))?;
        }
        Ok(())
    })
}

/// Waits until one of the requests has succeeded or failed, ends it, and gives its position, from 0.
/// If none has when the time runs out, they all go on, and the position is `count`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_wait_any(
    requests: *mut *mut nw_request,
    count: usize,
    timeout: f64,
    position: Option<&mut MaybeUninit<usize>>,
    status: Option<&mut MaybeUninit<nw_status>>,
) -> c_int {
    guard(|| {
        let position = given("position", position)?.write(count);
        // SAFETY: the caller's promise.
        let requests = unsafe { array("requests", requests.cast::<Handle>(), count)?.as_mut() };
        if requests.iter().all(|request| request.0.is_null()) {
            return Err(invalid("requests", "has none that is under way"));
        }
        let deadline = deadline(timeout)?;
        *position = match requests.iter().position(Handle::is_immediate) {
            Some(position) => position,
            None => position_of(requests, Operation::wait_any(live(requests), deadline)?),
        };
        requests[*position].wait(status)
    })
}

/// Makes progress. If the request has succeeded or failed, ends it and sets `is_done` to 1, else to 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_test(
    request: Option<&mut *mut nw_request>,
    is_done: Option<&mut MaybeUninit<c_int>>,
    status: Option<&mut MaybeUninit<nw_status>>,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (request, is_done) = (unsafe { Handle::at(request) }?, given("is_done", is_done)?);
        match is_done.write(request.request().is_none_or(Operation::test).into()) {
            0 => Ok(()),
            _ => request.wait(status),
        }
    })
}

/// Ends the request now. Unless it is complete, that gives NW_ERR_CANCELLED: a send is withdrawn, and
/// a receive leaves its message for the next.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_cancel(
    request: Option<&mut *mut nw_request>,
    status: Option<&mut MaybeUninit<nw_status>>,
) -> c_int {
    // SAFETY: the caller's promise.
    guard(|| unsafe { Handle::at(request) }?.end(Operation::cancel, status))
}
