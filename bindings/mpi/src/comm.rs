//! A communicator: a group of nearwire's, and what MPI hangs on it.

use std::cell::{Cell, OnceCell, RefCell};
use std::ffi::c_int;
use std::ptr::null_mut;
use std::rc::Rc;

use nearwire::{Channel, Group, Receiver};

use crate::abi::*;
use crate::error::{Failure, Result, ensure};
use crate::handler::Handler;
use crate::library::library;
use crate::pointers::Address;

pub struct Comm {
    pub handle: MPI_Comm,
    pub group: Group,
    any: Receiver,
    channels: Box<[OnceCell<Box<Channel>>]>,
    /// `None` until the program sets one, here or on an ancestor.
    pub handler: Cell<Option<Handler>>,
    pub name: RefCell<Vec<u8>>,
    /// Oldest first.
    pub attributes: RefCell<Vec<(Keyval, Address)>>,
    pub grid: Option<Vec<Axis>>,
}

/// One dimension of a Cartesian topology.
#[derive(Clone, Copy)]
pub struct Axis {
    pub len: c_int,
    pub is_periodic: bool,
}

/// A key for attributes, with its callbacks.
#[derive(Clone, Copy)]
pub struct Keyval {
    pub number: c_int,
    pub copy: Option<MPI_Comm_copy_attr_function>,
    pub delete: Option<MPI_Comm_delete_attr_function>,
    pub extra_state: Address,
}

impl Comm {
    pub fn new(handle: MPI_Comm, group: Group, grid: Option<Vec<Axis>>) -> Self {
        Self {
            handle,
            any: group.any(),
            channels: vec![OnceCell::new(); group.size()].into(),
            group,
            handler: Cell::new(None),
            name: RefCell::default(),
            attributes: RefCell::default(),
            grid,
        }
    }

    /// The handle of a new communicator that has this one's error handler, or null for no group.
    pub fn child(&self, group: Option<Group>, grid: Option<Vec<Axis>>) -> Result<MPI_Comm> {
        let Some(group) = group else { return Ok(MPI_COMM_NULL) };
        Ok(library()?.comms.insert_with(|handle| {
            Rc::new(Self { handler: self.handler.clone(), ..Self::new(handle, group, grid) })
        }))
    }

    /// `class` is the error for a number that is no rank.
    #[inline(always)]
    pub fn rank(&self, number: c_int, class: c_int) -> Result<usize> {
        let size = self.channels.len();
        ensure!(
            (number as usize) < size,
            class,
            "there is no rank {number}: the communicator has {size}"
        );
        Ok(number as usize)
    }

    /// `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    pub fn destination(&self, rank: c_int) -> Result<Option<&Channel>> {
        match self.channels.get(rank as usize).and_then(OnceCell::get) {
            Some(channel) => Ok(Some(channel)),
            None => self.open_channel(rank),
        }
    }

    #[cold]
    fn open_channel(&self, rank: c_int) -> Result<Option<&Channel>> {
        if rank == MPI_PROC_NULL {
            return Ok(None);
        }
        let channel = self.group.channel(self.rank(rank, MPI_ERR_RANK)?)?;
        Ok(Some(self.channels[channel.peer()].get_or_init(|| channel.into())))
    }

    /// `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    pub fn source(&self, rank: c_int) -> Result<Option<&Receiver>> {
        if rank == MPI_ANY_SOURCE {
            Ok(Some(&self.any))
        } else {
            Ok(self.destination(rank)?.map(|channel| &**channel))
        }
    }

    pub fn attribute(&self, number: c_int) -> Option<(Keyval, Address)> {
        self.attributes.borrow().iter().copied().find(|(keyval, _)| keyval.number == number)
    }

    /// The callbacks may change the attributes, so nothing stays borrowed while one runs.
    pub fn delete_attribute(&self, number: c_int) -> Result {
        if let Some((Keyval { delete: Some(delete), extra_state, .. }, value)) =
            self.attribute(number)
        {
            // SAFETY: the promise of whoever made the key.
            check_callback(unsafe { delete(self.handle, number, value, extra_state) })?;
        }
        self.attributes.borrow_mut().retain(|(keyval, _)| keyval.number != number);
        Ok(())
    }

    pub fn delete_attributes(&self) -> Result {
        let newest = || self.attributes.borrow().last().map(|(keyval, _)| keyval.number);
        std::iter::from_fn(newest).try_for_each(|number| self.delete_attribute(number))
    }

    pub fn copy_attributes_to(&self, duplicate: &Self) -> Result {
        let attributes = self.attributes.borrow().clone();
        for (keyval @ Keyval { number, copy, extra_state, .. }, value) in attributes {
            let (mut copied, mut is_kept) = (null_mut(), 0);
            match copy {
                None => {}
                Some(copy) if copy as usize == COMM_DUP_FN => (copied, is_kept) = (value, 1),
                // SAFETY: the promise of whoever made the key.
                Some(copy) => check_callback(unsafe {
                    copy(self.handle, number, extra_state, value, &raw mut copied, &raw mut is_kept)
                })?,
            }
            duplicate.attributes.borrow_mut().extend((is_kept != 0).then_some((keyval, copied)));
        }
        Ok(())
    }
}

fn check_callback(code: c_int) -> Result {
    if code == MPI_SUCCESS {
        Ok(())
    } else {
        Err(Failure::new(code, "an attribute's callback failed"))
    }
}
