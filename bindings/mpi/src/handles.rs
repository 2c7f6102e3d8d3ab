//! The objects behind handles.
//!
//! A handle holds a slot's number, its generation and the kind of object. So one that was freed, was
//! never made, or is of another kind is an error, and never a wild pointer.

use std::cell::{Ref, RefCell, RefMut};
use std::ffi::c_int;
use std::marker::PhantomData;

use slotmap::{DefaultKey, Key, KeyData, SlotMap};

use crate::abi::*;
use crate::error::{Failure, Result};

pub trait Handle: Copy + From<usize> + Into<usize> {
    /// The class of the error for a wrong one. It also tells the kinds apart.
    const CLASS: c_int;
    const NOUN: &str;

    /// Its constant in the header, or else its value.
    fn name(self) -> String;

    #[cold]
    fn invalid(self) -> Failure {
        let (name, noun) = (self.name(), Self::NOUN);
        Failure::new(Self::CLASS, format_args!("{name} is not {noun} that this call can take"))
    }
}

macro_rules! kinds {
    ($($type:ty: $class:ident, $noun:literal;)*) => {$(
        impl Handle for $type {
            const CLASS: c_int = $class;
            const NOUN: &str = $noun;

            fn name(self) -> String {
                let known = Self::NAMES.iter().rfind(|(handle, _)| *handle == self);
                known.map_or_else(|| format!("{:#x}", self.0), |(_, name)| name.to_string())
            }
        }
    )*};
}

kinds! {
    MPI_Comm: MPI_ERR_COMM, "a communicator";
    MPI_Group: MPI_ERR_GROUP, "a group";
    MPI_Datatype: MPI_ERR_TYPE, "a datatype";
    MPI_Op: MPI_ERR_OP, "an operator";
    MPI_Request: MPI_ERR_REQUEST, "a request";
    MPI_Message: MPI_ERR_ARG, "a message";
    MPI_Info: MPI_ERR_INFO, "an info object";
    MPI_Errhandler: MPI_ERR_ERRHANDLER, "an error handler";
}

pub struct Table<H, T>(RefCell<SlotMap<DefaultKey, T>>, PhantomData<H>);

impl<H, T> Default for Table<H, T> {
    fn default() -> Self {
        Self(RefCell::default(), PhantomData)
    }
}

impl<H: Handle, T> Table<H, T> {
    /// Lies above any slot's number that memory allows.
    const KIND: usize = (H::CLASS as usize) << 26;

    #[inline(always)]
    fn key(handle: H) -> DefaultKey {
        let bits = (handle.into() ^ Self::KIND) as u64;
        // With the top bit set it is no slot's, and neither is slot 0.
        let version = (bits >> 32 << 1 | 1) << 32;
        KeyData::from_ffi(if bits >> 63 == 0 { version | u64::from(bits as u32) } else { 0 }).into()
    }

    /// A live version is odd. Leaving that bit out keeps the top one for an `Immediate`.
    #[inline(always)]
    fn handle(key: DefaultKey) -> H {
        let bits = key.data().as_ffi();
        ((bits >> 33 << 32 | u64::from(bits as u32)) as usize ^ Self::KIND).into()
    }

    #[inline(always)]
    pub fn insert(&self, object: T) -> H {
        Self::handle(self.0.borrow_mut().insert(object))
    }

    /// For an object that knows its own handle.
    #[inline(always)]
    pub fn insert_with(&self, make: impl FnOnce(H) -> T) -> H {
        Self::handle(self.0.borrow_mut().insert_with_key(|key| make(Self::handle(key))))
    }

    #[inline(always)]
    pub fn get(&self, handle: H) -> Result<Ref<'_, T>> {
        Ref::filter_map(self.0.borrow(), |slots| slots.get(Self::key(handle)))
            .map_err(|_| handle.invalid())
    }

    #[inline(always)]
    pub fn get_mut(&self, handle: H) -> Result<RefMut<'_, T>> {
        let slots = self.0.borrow_mut();
        RefMut::filter_map(slots, |slots| slots.get_mut(Self::key(handle)))
            .map_err(|_| handle.invalid())
    }

    #[inline(always)]
    pub fn remove(&self, handle: H) -> Result<T> {
        self.0.borrow_mut().remove(Self::key(handle)).ok_or_else(|| handle.invalid())
    }

    pub fn find(&self, is_wanted: impl Fn(&T) -> bool) -> Option<H> {
        self.0
            .borrow()
            .iter()
            .find(|(_, object)| is_wanted(object))
            .map(|(key, _)| Self::handle(key))
    }

    /// Runs `body` with a way to look up many objects at once.
    #[inline(always)]
    pub fn view<R>(&self, body: impl FnOnce(View<H, T>) -> R) -> R {
        body(View(&self.0.borrow(), PhantomData))
    }
}

pub struct View<'a, H, T>(&'a SlotMap<DefaultKey, T>, PhantomData<H>);

impl<H, T> Copy for View<'_, H, T> {}

impl<H, T> Clone for View<'_, H, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<'a, H: Handle, T> View<'a, H, T> {
    #[inline(always)]
    pub fn get(&self, handle: H) -> Option<&'a T> {
        self.0.get(Table::<H, T>::key(handle))
    }
}

#[cfg(test)]
mod tests {
    use nearwire::raw::Immediate;

    use super::*;

    #[test]
    fn a_slot_that_has_been_reused_for_ever_is_no_immediate_request() {
        for version in [1, 3, (1 << 31) - 1, (1 << 31) + 1, u32::MAX] {
            let key = KeyData::from_ffi(u64::from(version) << 32 | 5).into();
            let handle = Table::<MPI_Request, ()>::handle(key);
            assert!(Immediate::from_handle(handle.into()).is_none());
            assert_eq!(Table::<MPI_Request, ()>::key(handle), key);
        }
    }
}
