//! What a receive gives back.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use bytemuck::Pod;

use crate::bytes::ALIGNMENT;
use crate::transport::Content;
use crate::{Error, Result, Status};

/// The size of `T`, if slices of it can lie in nearwire's memory.
#[inline]
pub(crate) fn element_size<T>() -> Result<usize> {
    if size_of::<T>() > 0 && align_of::<T>() <= ALIGNMENT {
        return Ok(size_of::<T>());
    }
    Err(Error::InvalidArgument(format!(
        "{} has size {} and alignment {}, but an element needs a size, and an alignment of at most \
         {ALIGNMENT}",
        std::any::type_name::<T>(),
        size_of::<T>(),
        align_of::<T>()
    )))
}

/// A received message, read where it lies. It derefs to `[T]`.
///
/// Keep it as long as you like: it delays no other message, and outlives its sender.
pub struct Message<T> {
    payload: Content,
    status: Status,
    element: PhantomData<T>,
}

impl<T> Message<T> {
    #[inline]
    pub(crate) fn new(status: Status, payload: Content) -> Self {
        Self { payload, status, element: PhantomData }
    }

    /// Its source, tag and length in bytes.
    pub fn status(&self) -> Status {
        self.status
    }
}

impl<T: Pod> Deref for Message<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        if self.status.bytes == 0 { &[] } else { bytemuck::cast_slice(&self.payload) }
    }
}

impl<T: Pod> AsRef<[T]> for Message<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T> fmt::Debug for Message<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Message").field(&self.status).finish()
    }
}
