//! Info objects, which hold hints. Any thread may use them, before `MPI_Init` too.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use super::prelude::*;
use crate::handles::Table;

/// Keys and values, oldest first.
type Hints = Vec<(Vec<u8>, Vec<u8>)>;

fn infos() -> MutexGuard<'static, Table<MPI_Info, Hints>> {
    static INFOS: LazyLock<Mutex<Table<MPI_Info, Hints>>> = LazyLock::new(Mutex::default);
    INFOS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn with<R>(info: MPI_Info, body: impl FnOnce(&Hints) -> R) -> Result<R> {
    if info == MPI_INFO_ENV {
        Ok(body(&Hints::new()))
    } else {
        infos().get(info).map(|hints| body(&hints))
    }
}

/// For a call that takes hints.
pub fn check(info: MPI_Info) -> Result {
    if info == MPI_INFO_NULL { Ok(()) } else { with(info, |_| ()) }
}

pub fn hint(info: MPI_Info, key: &[u8]) -> Result<Option<Vec<u8>>> {
    with(info, |hints| hints.iter().find(|(known, _)| known == key).map(|(_, value)| value.clone()))
}

fn key_of(key: In<c_char>) -> Result<Vec<u8>> {
    let key = key.text()?;
    ensure!(
        (1..MPI_MAX_INFO_KEY as usize).contains(&key.len()),
        MPI_ERR_INFO_KEY,
        "the key is empty or too long"
    );
    Ok(key)
}

#[apply(export)]
fn MPI_Info_create(info: Out<MPI_Info>) -> Result {
    info.check()?;
    info.set(infos().insert(Hints::new()))
}

#[apply(export)]
fn MPI_Info_dup(info: MPI_Info, newinfo: Out<MPI_Info>) -> Result {
    newinfo.check()?;
    let hints = with(info, Hints::clone)?;
    newinfo.set(infos().insert(hints))
}

#[apply(export)]
fn MPI_Info_free(info: Out<MPI_Info>) -> Result {
    infos().remove(info.get()?)?;
    info.set(MPI_INFO_NULL)
}

#[apply(export)]
fn MPI_Info_set(info: MPI_Info, key: In<c_char>, value: In<c_char>) -> Result {
    let (key, value) = (key_of(key)?, value.text()?);
    ensure!(value.len() <= MPI_MAX_INFO_VAL as usize, MPI_ERR_INFO_VALUE, "the value is too long");
    let infos = infos();
    let mut hints = infos.get_mut(info)?;
    match hints.iter_mut().find(|(known, _)| *known == key) {
        Some(hint) => hint.1 = value,
        None => hints.push((key, value)),
    }
    Ok(())
}

#[apply(export)]
fn MPI_Info_delete(info: MPI_Info, key: In<c_char>) -> Result {
    let key = key_of(key)?;
    ensure!(hint(info, &key)?.is_some(), MPI_ERR_INFO_NOKEY, "the key is not set");
    infos().get_mut(info)?.retain(|(known, _)| *known != key);
    Ok(())
}

/// Stores as much of the value as fits in `capacity` bytes, and returns how many it needs.
///
/// # Safety
/// Unless it is null, `value` must have that many.
unsafe fn get(
    info: MPI_Info,
    key: In<c_char>,
    capacity: c_int,
    value: Out<c_char>,
    flag: Out<c_int>,
) -> Result<Option<c_int>> {
    ensure!(capacity >= 0, MPI_ERR_ARG, "the length of the buffer is negative");
    let key = key_of(key)?;
    let found = hint(info, &key)?;
    flag.set(found.is_some().into())?;
    if let Some(text) = found.as_ref().filter(|_| capacity > 0) {
        // SAFETY: the caller's promise.
        unsafe { value.set_text(text, capacity) }?;
    }
    Ok(found.map(|text| text.len() as c_int + 1))
}

#[apply(export)]
fn MPI_Info_get_string(
    info: MPI_Info,
    key: In<c_char>,
    buflen: Out<c_int>,
    value: Out<c_char>,
    flag: Out<c_int>,
) -> Result {
    // SAFETY: the caller's promise.
    unsafe { get(info, key, buflen.get()?, value, flag) }?
        .map_or(Ok(()), |needed| buflen.set(needed))
}

#[apply(export)]
fn MPI_Info_get(
    info: MPI_Info,
    key: In<c_char>,
    valuelen: c_int,
    value: Out<c_char>,
    flag: Out<c_int>,
) -> Result {
    let capacity = if valuelen < 0 { valuelen } else { valuelen.saturating_add(1) };
    // SAFETY: the caller's promise; `valuelen` leaves out the terminator.
    unsafe { get(info, key, capacity, value, flag) }.map(drop)
}

#[apply(export)]
fn MPI_Info_get_nkeys(info: MPI_Info, nkeys: Out<c_int>) -> Result {
    nkeys.set(with(info, Hints::len)? as c_int)
}

#[apply(export)]
fn MPI_Info_get_nthkey(info: MPI_Info, n: c_int, key: Out<c_char>) -> Result {
    let found = with(info, |hints| hints.get(n as usize).map(|(key, _)| key.clone()))?;
    let found =
        found.ok_or_else(|| Failure::new(MPI_ERR_ARG, format_args!("there is no key {n}")))?;
    // SAFETY: the caller's promise.
    unsafe { key.set_text(&found, MPI_MAX_INFO_KEY) }.map(drop)
}

#[apply(export)]
fn MPI_Info_get_valuelen(
    info: MPI_Info,
    key: In<c_char>,
    valuelen: Out<c_int>,
    flag: Out<c_int>,
) -> Result {
    let found = hint(info, &key_of(key)?)?;
    flag.set(found.is_some().into())?;
    found.map_or(Ok(()), |text| valuelen.set(text.len() as c_int))
}

#[apply(export)]
fn MPI_Comm_set_info(comm: MPI_Comm, info: MPI_Info) -> Result {
    comm_of(comm).and_then(|_| check(info))
}

#[apply(export)]
fn MPI_Comm_get_info(comm: MPI_Comm, info_used: Out<MPI_Info>) -> Result {
    comm_of(comm).and_then(|_| info_used.check())?;
    info_used.set(infos().insert(Hints::new()))
}
