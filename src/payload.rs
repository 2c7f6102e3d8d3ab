//! What can be sent and received.

use std::ops::{Deref, DerefMut};

use bytemuck::Pod;

/// Tell the compiler's inference the three kinds of payload apart. Never named by callers.
mod kind {
    pub struct Value;
    pub struct Slice;
    pub struct Owner;
}

/// A [`Pod`] value, a slice of them, or an owner of such a slice: a `Vec`, a `Box`, a
/// [`Buffer`](crate::Buffer) or a [`Message`](crate::Message). `Kind` is always inferred.
pub trait Payload<Kind> {
    /// What an [`Operator`](crate::Operator) combines: the value, or an item of the slice.
    type Element: Pod;

    /// The bytes to send.
    fn payload(&self) -> &[u8];
}

/// A [`Payload`] that can be received into.
pub trait PayloadMut<Kind>: Payload<Kind> {
    /// The bytes to overwrite.
    fn payload_mut(&mut self) -> &mut [u8];
}

impl<T: Pod> Payload<kind::Value> for T {
    type Element = T;

    #[inline]
    fn payload(&self) -> &[u8] {
        bytemuck::bytes_of(self)
    }
}

impl<T: Pod> PayloadMut<kind::Value> for T {
    #[inline]
    fn payload_mut(&mut self) -> &mut [u8] {
        bytemuck::bytes_of_mut(self)
    }
}

impl<T: Pod> Payload<kind::Slice> for [T] {
    type Element = T;

    #[inline]
    fn payload(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }
}

impl<T: Pod> PayloadMut<kind::Slice> for [T] {
    #[inline]
    fn payload_mut(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(self)
    }
}

impl<T: Pod, O: Deref<Target = [T]>> Payload<kind::Owner> for O {
    type Element = T;

    #[inline]
    fn payload(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }
}

impl<T: Pod, O: DerefMut<Target = [T]>> PayloadMut<kind::Owner> for O {
    #[inline]
    fn payload_mut(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(self)
    }
}
