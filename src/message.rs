//! What a receive gives back.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use bytemuck::Pod;

use crate::bytes::ALIGNMENT;
use crate::engine::Envelope;
use crate::transport::{Label, Payload};
use crate::{Error, Result};

/// A number that the sender gives a message, and by which a receive picks one.
pub type Tag = u32;

/// In a receive or a probe, matches every tag. It cannot be sent.
pub const ANY_TAG: Tag = Tag::MAX;

/// Describes a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The sender's rank in the group, or its connection's number. For a send, the receiver's.
    pub source: usize,
    /// The tag that it was sent with.
    pub tag: Tag,
    /// Its length in bytes.
    pub len: usize,
}

impl Status {
    #[inline]
    pub(crate) fn of(envelope: Envelope, len: usize) -> Self {
        Self { source: envelope.source(), tag: envelope.tag, len }
    }

    #[inline]
    pub(crate) fn sent(peer: usize, label: Label, len: usize) -> Self {
        Self { source: peer, tag: label.tag, len }
    }

    /// Its length in whole elements of type `T`.
    pub fn count<T>(&self) -> usize {
        self.len.checked_div(size_of::<T>()).unwrap_or(0)
    }
}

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
    payload: Payload,
    status: Status,
    element: PhantomData<T>,
}

impl<T> Message<T> {
    #[inline]
    pub(crate) fn new(status: Status, payload: Payload) -> Self {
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
        if self.status.len == 0 { &[] } else { bytemuck::cast_slice(&self.payload) }
    }
}

impl<T> fmt::Debug for Message<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Message").field(&self.status).finish()
    }
}
