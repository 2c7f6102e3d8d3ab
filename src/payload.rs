//! What can be sent and received.

use std::ops::{Deref, DerefMut};

use bytemuck::Pod;

/// Tell the compiler's inference the three kinds of payload apart. Never named by callers.
#[allow(missing_debug_implementations, reason = "no value of these exists")]
mod kind {
    pub struct Value;
    pub struct Slice;
    pub struct Owner;
}

/// Keeps other crates from adding payloads, so that their methods can change.
pub trait Sealed<Kind> {}
impl<T: Pod> Sealed<kind::Value> for T {}
impl<T: Pod> Sealed<kind::Slice> for [T] {}
impl<T: Pod, O: Deref<Target = [T]>> Sealed<kind::Owner> for O {}

/// A [`Pod`] value, a slice of them, or whatever derefs to such a slice: a `Vec`, a `Box`, a
/// [`Buffer`](crate::Buffer) or a [`Message`](crate::Message). `Kind` is always inferred.
///
/// A struct of your own is one if it has no padding, and derives these two:
///
/// ```
/// #[derive(Clone, Copy, nearwire::Pod, nearwire::Zeroable)]
/// #[bytemuck(crate = "nearwire::bytemuck")]
/// #[repr(C)]
/// struct Particle {
///     position: [f64; 3],
///     id: u64,
/// }
/// # let world = nearwire::init()?;
/// # let channel = world.channel(0)?;
/// channel.send(1, &vec![Particle { position: [0.5; 3], id: 7 }; 10])?;
/// assert_eq!(channel.recv::<Particle>(1)?[9].id, 7);
/// # Ok::<(), nearwire::Error>(())
/// ```
pub trait Payload<Kind>: Sealed<Kind> {
    /// What an [`Operator`](crate::Operator) combines: the value, or an item of the slice.
    type Element: Pod;

    #[doc(hidden)]
    fn payload(&self) -> &[u8];
}

/// A [`Payload`] that can be received into.
pub trait PayloadMut<Kind>: Payload<Kind> {
    #[doc(hidden)]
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
