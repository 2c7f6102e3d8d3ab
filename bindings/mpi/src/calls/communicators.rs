//! Making, asking and freeing communicators.

use nearwire_bindings_common::sort_key;

use super::prelude::*;
use super::{groups, info};
use crate::transfer::send_tag;

#[apply(export)]
fn MPI_Comm_rank(comm: MPI_Comm, rank: Out<c_int>) -> Result {
    rank.set(comm_of(comm)?.group.rank() as c_int)
}

#[apply(export)]
fn MPI_Comm_size(comm: MPI_Comm, size: Out<c_int>) -> Result {
    size.set(comm_of(comm)?.group.size() as c_int)
}

#[apply(export)]
fn MPI_Comm_group(comm: MPI_Comm, group: Out<MPI_Group>) -> Result {
    groups::store(group, comm_of(comm)?.group.world_ranks().iter().copied())
}

#[apply(export)]
fn MPI_Comm_compare(comm1: MPI_Comm, comm2: MPI_Comm, result: Out<c_int>) -> Result {
    let likeness =
        groups::compare(comm_of(comm1)?.group.world_ranks(), comm_of(comm2)?.group.world_ranks());
    result.set(if likeness == MPI_IDENT && comm1 != comm2 { MPI_CONGRUENT } else { likeness })
}

#[apply(export)]
fn MPI_Comm_test_inter(comm: MPI_Comm, flag: Out<c_int>) -> Result {
    comm_of(comm).and_then(|_| flag.set(0))
}

fn duplicate(comm: &Comm, newcomm: Out<MPI_Comm>) -> Result {
    newcomm.set(MPI_COMM_NULL)?;
    let handle = comm.child(Some(comm.group.duplicate()?), comm.grid.clone())?;
    if let Err(failure) = comm.copy_attributes_to(&*comm_of(handle)?) {
        return free(handle).and(Err(failure));
    }
    newcomm.set(handle)
}

#[apply(export)]
fn MPI_Comm_dup(comm: MPI_Comm, newcomm: Out<MPI_Comm>) -> Result {
    duplicate(&*comm_of(comm)?, newcomm)
}

#[apply(export)]
fn MPI_Comm_dup_with_info(comm: MPI_Comm, info: MPI_Info, newcomm: Out<MPI_Comm>) -> Result {
    info::check(info)?;
    duplicate(&*comm_of(comm)?, newcomm)
}

#[apply(export)]
fn MPI_Comm_split(comm: MPI_Comm, color: c_int, key: c_int, newcomm: Out<MPI_Comm>) -> Result {
    let comm = comm_of(comm)?;
    ensure!(color >= 0 || color == MPI_UNDEFINED, MPI_ERR_ARG, "the color {color} is negative");
    newcomm.check()?;
    let group = comm.group.split(color as usize, sort_key(key))?;
    newcomm.set(comm.child((color != MPI_UNDEFINED).then_some(group), None)?)
}

/// No part of the hardware but the node is known, so asking for another gives `MPI_COMM_NULL`.
#[apply(export)]
fn MPI_Comm_split_type(
    comm: MPI_Comm,
    split_type: c_int,
    key: c_int,
    info: MPI_Info,
    newcomm: Out<MPI_Comm>,
) -> Result {
    let comm = comm_of(comm)?;
    let is_known =
        matches!(split_type, MPI_UNDEFINED | MPI_COMM_TYPE_SHARED..=MPI_COMM_TYPE_RESOURCE_GUIDED);
    ensure!(is_known, MPI_ERR_ARG, "{split_type} is not a type of split");
    info::check(info).and(newcomm.check())?;
    let is_guided = matches!(split_type, MPI_COMM_TYPE_HW_GUIDED | MPI_COMM_TYPE_RESOURCE_GUIDED);
    let resource = info::hint(info, b"mpi_hw_resource_type").ok().flatten().filter(|_| is_guided);
    let is_shared = split_type == MPI_COMM_TYPE_SHARED
        || resource.is_some_and(|resource| resource == b"mpi_shared_memory");
    let group = comm.group.split_by_node(sort_key(key))?.split(is_shared.into(), 0)?;
    newcomm.set(comm.child(is_shared.then_some(group), None)?)
}

/// Only the members have anything to agree on.
fn create(comm: &Comm, group: MPI_Group, newcomm: Out<MPI_Comm>) -> Result {
    let known = groups::ranks_in(comm.group.world_ranks());
    let ranks: Option<Vec<_>> =
        groups::members(group)?.iter().map(|member| known.get(member).copied()).collect();
    let ranks = ranks.ok_or_else(|| {
        Failure::new(MPI_ERR_GROUP, "the group has a member that the communicator lacks")
    })?;
    newcomm.check()?;
    let group =
        ranks.contains(&comm.group.rank()).then(|| comm.group.subgroup(&ranks)).transpose()?;
    newcomm.set(comm.child(group, None)?)
}

#[apply(export)]
fn MPI_Comm_create(comm: MPI_Comm, group: MPI_Group, newcomm: Out<MPI_Comm>) -> Result {
    create(&*comm_of(comm)?, group, newcomm)
}

/// The tag tells apart calls that threads make at once, which they cannot here.
#[apply(export)]
fn MPI_Comm_create_group(
    comm: MPI_Comm,
    group: MPI_Group,
    tag: c_int,
    newcomm: Out<MPI_Comm>,
) -> Result {
    send_tag(tag)?;
    create(&*comm_of(comm)?, group, newcomm)
}

fn free(handle: MPI_Comm) -> Result {
    let comms = &library()?.comms;
    let comm = comms.get(handle)?.clone();
    comm.delete_attributes().map_err(|failure| failure.on(&comm))?;
    comms.remove(handle).map(drop)
}

#[apply(export)]
fn MPI_Comm_free(comm: Out<MPI_Comm>) -> Result {
    free(comm.get()?)?;
    comm.set(MPI_COMM_NULL)
}

#[apply(export)]
fn MPI_Comm_set_name(comm: MPI_Comm, comm_name: In<c_char>) -> Result {
    comm_of(comm)?.name.replace(comm_name.text()?.trim_ascii_end().into());
    Ok(())
}

#[apply(export)]
fn MPI_Comm_get_name(comm: MPI_Comm, comm_name: Out<c_char>, resultlen: Out<c_int>) -> Result {
    let name = if comm == MPI_COMM_NULL {
        b"MPI_COMM_NULL".into()
    } else {
        comm_of(comm)?.name.borrow().clone()
    };
    // SAFETY: the caller's promise.
    resultlen.set(unsafe { comm_name.set_text(&name, MPI_MAX_OBJECT_NAME) }?)
}
