//! The C structs that the program holds. Their addresses are looked up and never trusted, so that
//! the use of a destroyed object is reported.

use std::any::type_name;
use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use rustix::io::{Errno, Result};

use crate::counters::LIVE_OBJECTS;

/// The address of a C struct.
pub type Handle = usize;

/// Owns a C struct that the program may read at any time.
pub struct Published<C>(*mut C);

// SAFETY: the struct is plain data on the heap, tied to no thread.
unsafe impl<C> Send for Published<C> {}

impl<C> Published<C> {
    pub fn new(value: C) -> Self {
        LIVE_OBJECTS.add(1);
        Self(Box::into_raw(Box::new(value)))
    }

    pub fn pointer(&self) -> *mut C {
        self.0
    }
}

impl<C> Drop for Published<C> {
    fn drop(&mut self) {
        LIVE_OBJECTS.subtract(1);
        // SAFETY: `new` made the pointer from a box, and only this frees it.
        drop(unsafe { Box::from_raw(self.0) });
    }
}

/// The live objects of one kind.
pub struct Table<T>(BTreeMap<Handle, T>);

impl<T> Table<T> {
    pub fn find<C>(&mut self, pointer: *mut C) -> Result<&mut T> {
        match self.0.get_mut(&pointer.addr()) {
            Some(object) => Ok(object),
            None => violation!(Errno::INVAL, "{pointer:p} is no live {}", type_name::<C>()),
        }
    }

    pub fn take<C>(&mut self, pointer: *mut C) -> Result<T> {
        self.find(pointer)?;
        Ok(self.0.remove(&pointer.addr()).expect("it was just found"))
    }

    /// For an object that something else keeps alive.
    pub fn held(&mut self, handle: Handle) -> &mut T {
        self.0.get_mut(&handle).expect("an object in use cannot be destroyed")
    }
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Deref for Table<T> {
    type Target = BTreeMap<Handle, T>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T> DerefMut for Table<T> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}
