//! Attributes of communicators.

use super::prelude::*;
use crate::codes::codes;
use crate::comm::Keyval;

fn keyval_of(number: c_int) -> Result<Keyval> {
    let keyval = library()?.keyvals.borrow().get(&number).copied();
    keyval.ok_or_else(|| {
        Failure::new(MPI_ERR_KEYVAL, format_args!("{number} is not a key that the program made"))
    })
}

#[apply(export)]
fn MPI_Comm_create_keyval(
    comm_copy_attr_fn: Option<MPI_Comm_copy_attr_function>,
    comm_delete_attr_fn: Option<MPI_Comm_delete_attr_function>,
    comm_keyval: Out<c_int>,
    extra_state: Address,
) -> Result {
    let library = library()?;
    ensure!(library.last_keyval.get() < c_int::MAX, MPI_ERR_OTHER, "all keys have been used");
    let number = library.last_keyval.get() + 1;
    comm_keyval.set(number)?;
    library.last_keyval.set(number);
    let keyval =
        Keyval { number, copy: comm_copy_attr_fn, delete: comm_delete_attr_fn, extra_state };
    library.keyvals.borrow_mut().insert(number, keyval);
    Ok(())
}

#[apply(export)]
fn MPI_Comm_free_keyval(comm_keyval: Out<c_int>) -> Result {
    let number = keyval_of(comm_keyval.get()?)?.number;
    library()?.keyvals.borrow_mut().remove(&number);
    comm_keyval.set(MPI_KEYVAL_INVALID)
}

#[apply(export)]
fn MPI_Comm_set_attr(comm: MPI_Comm, comm_keyval: c_int, attribute_val: Address) -> Result {
    let (comm, keyval) = (comm_of(comm)?, keyval_of(comm_keyval)?);
    comm.delete_attribute(comm_keyval)?;
    comm.attributes.borrow_mut().push((keyval, attribute_val));
    Ok(())
}

fn get(comm: MPI_Comm, comm_keyval: c_int, attribute_val: Slot, flag: Out<c_int>) -> Result {
    let fixed = |value: &'static c_int| Some(std::ptr::from_ref(value).cast_mut().cast());
    let value = match (comm_keyval, comm_of(comm)?.attribute(comm_keyval)) {
        (_, Some((_, value))) => Some(value),
        (MPI_TAG_UB, _) => fixed(&c_int::MAX),
        (MPI_IO, _) => fixed(&MPI_ANY_SOURCE),
        (MPI_HOST, _) => fixed(&MPI_PROC_NULL),
        (MPI_WTIME_IS_GLOBAL, _) => fixed(&0),
        (MPI_LASTUSEDCODE, _) => {
            let last = &library()?.last_code;
            last.set(codes().last());
            Some(last.as_ptr().cast())
        }
        (MPI_APPNUM | MPI_UNIVERSE_SIZE, _) => None,
        _ => keyval_of(comm_keyval).map(|_| None)?,
    };
    flag.set(value.is_some().into())?;
    value.map_or(Ok(()), |value| attribute_val.set(value))
}

#[apply(export)]
fn MPI_Comm_get_attr(
    comm: MPI_Comm,
    comm_keyval: c_int,
    attribute_val: Slot,
    flag: Out<c_int>,
) -> Result {
    get(comm, comm_keyval, attribute_val, flag)
}

/// The old name, by which many programs still ask for `MPI_TAG_UB`.
#[apply(export)]
fn MPI_Attr_get(comm: MPI_Comm, keyval: c_int, attribute_val: Slot, flag: Out<c_int>) -> Result {
    get(comm, keyval, attribute_val, flag)
}

#[apply(export)]
fn MPI_Comm_delete_attr(comm: MPI_Comm, comm_keyval: c_int) -> Result {
    let comm = comm_of(comm)?;
    if comm.attribute(comm_keyval).is_none() {
        keyval_of(comm_keyval)?;
    }
    comm.delete_attribute(comm_keyval)
}
