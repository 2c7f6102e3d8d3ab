//! Error handlers, classes and texts.

use super::prelude::*;
use crate::codes::codes;
use crate::handler::Handler;

fn handler_of(handle: MPI_Errhandler) -> Result<Handler> {
    match handle {
        MPI_ERRORS_ARE_FATAL | MPI_ERRORS_ABORT | MPI_ERRORS_RETURN => {
            Ok(Handler::Predefined(handle))
        }
        _ => Ok(Handler::Custom(handle, *library()?.handlers.get(handle)?)),
    }
}

fn describe(code: c_int) -> Result<(c_int, Vec<u8>)> {
    codes()
        .describe(code)
        .ok_or_else(|| Failure::new(MPI_ERR_ARG, format_args!("{code} is not an error code")))
}

/// There is one handle for each function, for good, so that no count of its users is needed.
#[apply(export)]
fn MPI_Comm_create_errhandler(
    comm_errhandler_fn: Option<MPI_Comm_errhandler_function>,
    errhandler: Out<MPI_Errhandler>,
) -> Result {
    let (function, handlers) = (pointers::function(comm_errhandler_fn)?, &library()?.handlers);
    let known = handlers.find(|known| std::ptr::fn_addr_eq(*known, function));
    errhandler.set(known.unwrap_or_else(|| handlers.insert(function)))
}

#[apply(export)]
fn MPI_Comm_set_errhandler(comm: MPI_Comm, errhandler: MPI_Errhandler) -> Result {
    comm_of(comm)?.handler.set(Some(handler_of(errhandler)?));
    Ok(())
}

#[apply(export)]
fn MPI_Comm_get_errhandler(comm: MPI_Comm, errhandler: Out<MPI_Errhandler>) -> Result {
    let (Handler::Predefined(handle) | Handler::Custom(handle, _)) =
        comm_of(comm)?.handler.get().unwrap_or(Handler::FATAL);
    errhandler.set(handle)
}

#[apply(export)]
fn MPI_Comm_call_errhandler(comm: MPI_Comm, errorcode: c_int) -> Result {
    let text = format!("the program called MPI_Comm_call_errhandler with code {errorcode}");
    comm_of(comm)?.handler.get().unwrap_or(Handler::FATAL).invoke(comm, errorcode, &text);
    Ok(())
}

#[apply(export)]
fn MPI_Errhandler_free(errhandler: Out<MPI_Errhandler>) -> Result {
    handler_of(errhandler.get()?)?;
    errhandler.set(MPI_ERRHANDLER_NULL)
}

#[apply(export)]
fn MPI_Error_class(errorcode: c_int, errorclass: Out<c_int>) -> Result {
    errorclass.set(describe(errorcode)?.0)
}

#[apply(export)]
fn MPI_Error_string(errorcode: c_int, string: Out<c_char>, resultlen: Out<c_int>) -> Result {
    // SAFETY: the caller's promise.
    resultlen.set(unsafe { string.set_text(&describe(errorcode)?.1, MPI_MAX_ERROR_STRING) }?)
}

#[apply(export)]
fn MPI_Add_error_class(errorclass: Out<c_int>) -> Result {
    errorclass.set(codes().add(None))
}

#[apply(export)]
fn MPI_Add_error_code(errorclass: c_int, errorcode: Out<c_int>) -> Result {
    ensure!(
        describe(errorclass)?.0 == errorclass,
        MPI_ERR_ARG,
        "{errorclass} is not an error class"
    );
    errorcode.set(codes().add(Some(errorclass)))
}

#[apply(export)]
fn MPI_Add_error_string(errorcode: c_int, string: In<c_char>) -> Result {
    let text = string.text()?;
    let is_added = codes().added.get_mut(&errorcode).map(|added| added.1 = text).is_some();
    ensure!(is_added, MPI_ERR_ARG, "{errorcode} is not a code that the program added");
    Ok(())
}
