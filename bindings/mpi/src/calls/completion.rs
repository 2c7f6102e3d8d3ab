//! The wait and test families, and the other calls on requests.

use nearwire::raw::Operation;
use nearwire::{Deadline, Error};

use super::prelude::*;
use crate::handles::View;
use crate::transfer::{Request, Transfer};

/// Waits for a request and ends it, or makes it inactive if it is persistent.
#[inline(always)]
fn complete(request: Out<MPI_Request>, status: Out<MPI_Status>) -> Result {
    let Some(found) = MPI_Status::in_handle(request.get()?) else {
        return complete_in_table(request, status);
    };
    status.report(found);
    request.set(MPI_REQUEST_NULL)
}

/// Apart, so that a loop over requests that are mostly immediate stays in registers.
#[inline(never)]
fn complete_in_table(request: Out<MPI_Request>, status: Out<MPI_Status>) -> Result {
    let (handle, requests) = (request.get()?, &library()?.requests);
    if handle != MPI_REQUEST_NULL {
        let mut found = requests.get_mut(handle)?;
        let (comm, transfer) = if found.plan.is_some() {
            (found.comm.clone(), found.transfer.take())
        } else {
            drop(found);
            request.set(MPI_REQUEST_NULL)?;
            let Request { comm, transfer, .. } = requests.remove(handle)?;
            (comm, transfer)
        };
        if let Some(transfer) = transfer {
            let result = transfer.finish(
                #[inline(always)]
                |found| status.report(found),
            );
            library()?.orphans.catch_up();
            return result.map_err(|failure| failure.on(&comm));
        }
    }
    status.report(MPI_Status::EMPTY);
    status.report_error(MPI_SUCCESS);
    Ok(())
}

#[inline(always)]
fn is_immediate(handle: MPI_Request) -> bool {
    MPI_Status::in_handle(handle).is_some()
}

fn is_complete(handle: MPI_Request) -> Result<bool> {
    Ok(handle == MPI_REQUEST_NULL
        || is_immediate(handle)
        || library()?.requests.get(handle)?.transfer.as_ref().is_none_or(Transfer::test))
}

/// An array of requests, whose handles have all been found valid.
#[derive(Clone, Copy)]
struct Requests {
    first: Out<MPI_Request>,
    count: usize,
}

enum Ready {
    NoneActive,
    NoneYet,
    At(usize),
}

impl Requests {
    /// # Safety
    /// Unless it is null, `first` must have `count` entries, for as long as the result is used.
    #[inline(always)]
    unsafe fn new(count: c_int, first: Out<MPI_Request>) -> Result<Self> {
        let (requests, table) =
            (Self { first, count: pointers::count(count)? }, &library()?.requests);
        for entry in requests.entries() {
            if entry.get()? != MPI_REQUEST_NULL && !is_immediate(entry.get()?) {
                table.get(entry.get()?)?;
            }
        }
        Ok(requests)
    }

    #[inline(always)]
    fn entries(self) -> impl Iterator<Item = Out<MPI_Request>> + Clone {
        // SAFETY: the promise that `new` took.
        unsafe { self.first.entries(0..self.count) }
    }

    /// Each that is active, with its position.
    #[inline(always)]
    fn active<'a>(
        self,
        table: View<'a, MPI_Request, Request>,
    ) -> impl Iterator<Item = (usize, &'a Transfer)> + Clone {
        let transfer =
            move |entry: Out<MPI_Request>| table.get(entry.get().ok()?)?.transfer.as_ref();
        self.entries().enumerate().filter_map(move |(index, entry)| Some((index, transfer(entry)?)))
    }

    /// The positions of those that are active and complete.
    fn done(self, table: View<MPI_Request, Request>) -> impl Iterator<Item = usize> {
        let is_done = move |handle| {
            let transfer = || table.get(handle)?.transfer.as_ref();
            is_immediate(handle) || transfer().is_some_and(Transfer::is_done)
        };
        (0..self.count).filter(move |&index| self.entry(index).get().is_ok_and(is_done))
    }

    /// One that is active and complete.
    fn ready(self, deadline: Deadline) -> Result<Ready> {
        library()?.requests.view(|table| {
            if let Some(index) = self.done(table).next() {
                return Ok(Ready::At(index));
            }
            let mut active = self.active(table);
            let running = active.clone().map(|(_, transfer)| transfer.operation());
            if running.clone().next().is_none() {
                return Ok(Ready::NoneActive);
            }
            match Operation::wait_any(running, deadline) {
                Ok(position) => {
                    Ok(active.nth(position).map_or(Ready::NoneYet, |(index, _)| Ready::At(index)))
                }
                Err(Error::Timeout { .. }) => Ok(Ready::NoneYet),
                Err(error) => Err(error.into()),
            }
        })
    }

    /// Waits until all are complete, or one has failed. True for the former.
    #[inline(always)]
    fn settle(self) -> Result<bool> {
        library()?.requests.view(|table| {
            let running = self.active(table).map(|(_, transfer)| transfer.operation());
            Ok(Operation::wait_all(running, Deadline::Never)?.is_none())
        })
    }

    #[inline(always)]
    fn entry(self, index: usize) -> Out<MPI_Request> {
        // SAFETY: the promise that `new` took.
        unsafe { self.first.entries(index..self.count) }.next().expect("it is within the array")
    }

    /// Completes those at these positions; but unless `are_done`, leaves those that are still under
    /// way. If one has failed, each status tells how its own request went.
    ///
    /// # Safety
    /// Unless it is null, `statuses` must have an entry for each position.
    #[inline(always)]
    unsafe fn complete_all(
        self,
        indices: impl Iterator<Item = usize>,
        are_done: bool,
        statuses: Out<MPI_Status>,
    ) -> Result {
        let mut first_failure = None;
        // SAFETY: the caller's promise.
        let statuses = unsafe { statuses.entries(0..self.count) };
        for (done, (index, status)) in indices.zip(statuses.clone()).enumerate() {
            let entry = self.entry(index);
            if !are_done && !is_complete(entry.get()?)? {
                status.report_error(MPI_ERR_PENDING);
            } else if let Err(failure) = complete(entry, status) {
                if are_done && first_failure.is_none() {
                    statuses
                        .clone()
                        .take(done)
                        .for_each(|earlier| earlier.report_error(MPI_SUCCESS));
                }
                status.report_error(failure.class());
                first_failure.get_or_insert(failure);
            } else if !are_done || first_failure.is_some() {
                status.report_error(MPI_SUCCESS);
            }
        }
        first_failure.map_or(Ok(()), |failure| Err(failure.in_status()))
    }

    fn complete_any(
        self,
        deadline: Deadline,
        index: Out<c_int>,
        status: Out<MPI_Status>,
        flag: Option<Out<c_int>>,
    ) -> Result {
        index.set(MPI_UNDEFINED).and(flag.map_or(Ok(()), Out::check))?;
        let ready = self.ready(deadline)?;
        if let Some(flag) = flag {
            flag.set(library()?.polled(!matches!(ready, Ready::NoneYet)))?;
        }
        match ready {
            Ready::NoneYet => {}
            Ready::NoneActive => status.report(MPI_Status::EMPTY),
            Ready::At(position) => {
                index.set(position as c_int).and(complete(self.entry(position), status))?
            }
        }
        Ok(())
    }

    /// # Safety
    /// Unless they are null, `indices` and `statuses` must have an entry for each request.
    unsafe fn complete_some(
        self,
        deadline: Deadline,
        outcount: Out<c_int>,
        indices: Out<c_int>,
        statuses: Out<MPI_Status>,
    ) -> Result {
        outcount.check()?;
        if let Ready::NoneActive = self.ready(deadline)? {
            return outcount.set(MPI_UNDEFINED);
        }
        let found: Vec<_> = library()?.requests.view(|table| self.done(table).collect());
        library()?.polled(!found.is_empty());
        outcount.set(found.len() as c_int)?;
        // SAFETY: the caller's promise.
        unsafe {
            indices.fill(found.iter().map(|&index| index as c_int))?;
            self.complete_all(found.into_iter(), true, statuses)
        }
    }
}

#[apply(export)]
fn MPI_Wait(request: Out<MPI_Request>, status: Out<MPI_Status>) -> Result {
    library()?;
    complete(request, status)
}

#[apply(export)]
fn MPI_Test(request: Out<MPI_Request>, flag: Out<c_int>, status: Out<MPI_Status>) -> Result {
    let is_complete = is_complete(request.get()?)?;
    flag.set(library()?.polled(is_complete))?;
    if is_complete { complete(request, status) } else { Ok(()) }
}

#[apply(export)]
fn MPI_Waitall(count: c_int, requests: Out<MPI_Request>, statuses: Out<MPI_Status>) -> Result {
    // SAFETY: the caller's promise.
    unsafe {
        let requests = Requests::new(count, requests)?;
        requests.complete_all(0..requests.count, requests.settle()?, statuses)
    }
}

#[apply(export)]
fn MPI_Testall(
    count: c_int,
    requests: Out<MPI_Request>,
    flag: Out<c_int>,
    statuses: Out<MPI_Status>,
) -> Result {
    // SAFETY: the caller's promise.
    let requests = unsafe { Requests::new(count, requests) }?;
    let mut answers = requests.entries().map(|entry| is_complete(entry.get()?));
    let are_complete = answers.find(|answer| !matches!(answer, Ok(true))).unwrap_or(Ok(true))?;
    flag.set(library()?.polled(are_complete))?;
    if are_complete {
        // SAFETY: the caller's promise.
        unsafe { requests.complete_all(0..requests.count, true, statuses) }
    } else {
        Ok(())
    }
}

#[apply(export)]
fn MPI_Waitany(
    count: c_int,
    requests: Out<MPI_Request>,
    indx: Out<c_int>,
    status: Out<MPI_Status>,
) -> Result {
    // SAFETY: the caller's promise.
    unsafe { Requests::new(count, requests) }?.complete_any(Deadline::Never, indx, status, None)
}

#[apply(export)]
fn MPI_Testany(
    count: c_int,
    requests: Out<MPI_Request>,
    indx: Out<c_int>,
    flag: Out<c_int>,
    status: Out<MPI_Status>,
) -> Result {
    // SAFETY: the caller's promise.
    unsafe { Requests::new(count, requests) }?.complete_any(Deadline::Now, indx, status, Some(flag))
}

#[apply(export)]
fn MPI_Waitsome(
    incount: c_int,
    requests: Out<MPI_Request>,
    outcount: Out<c_int>,
    indices: Out<c_int>,
    statuses: Out<MPI_Status>,
) -> Result {
    // SAFETY: the caller's promise.
    unsafe {
        Requests::new(incount, requests)?.complete_some(
            Deadline::Never,
            outcount,
            indices,
            statuses,
        )
    }
}

#[apply(export)]
fn MPI_Testsome(
    incount: c_int,
    requests: Out<MPI_Request>,
    outcount: Out<c_int>,
    indices: Out<c_int>,
    statuses: Out<MPI_Status>,
) -> Result {
    // SAFETY: the caller's promise.
    unsafe {
        Requests::new(incount, requests)?.complete_some(Deadline::Now, outcount, indices, statuses)
    }
}

#[apply(export)]
fn MPI_Request_get_status(
    request: MPI_Request,
    flag: Out<c_int>,
    status: Out<MPI_Status>,
) -> Result {
    let (library, is_complete) = (library()?, is_complete(request)?);
    if is_complete {
        let found = library.requests.get_mut(request).ok().and_then(|mut request| {
            request.transfer = request.transfer.take().map(Transfer::settle);
            request.transfer.as_ref()?.status()
        });
        status.report(found.or(MPI_Status::in_handle(request)).unwrap_or(MPI_Status::EMPTY));
    }
    flag.set(library.polled(is_complete))
}

#[apply(export)]
fn MPI_Request_free(request: Out<MPI_Request>) -> Result {
    let library = library()?;
    if !is_immediate(request.get()?)
        && let Some(transfer) = library.requests.remove(request.get()?)?.transfer
    {
        library.orphans.adopt(transfer);
    }
    request.set(MPI_REQUEST_NULL)
}

#[apply(export)]
fn MPI_Cancel(request: Out<MPI_Request>) -> Result {
    let (library, handle) = (library()?, request.get()?);
    if !is_immediate(handle) {
        let mut request = library.requests.get_mut(handle)?;
        request.transfer = request.transfer.take().map(Transfer::cancel);
    }
    Ok(())
}

#[apply(export)]
fn MPI_Test_cancelled(status: In<MPI_Status>, flag: Out<c_int>) -> Result {
    flag.set(status.get()?.is_cancelled)
}
