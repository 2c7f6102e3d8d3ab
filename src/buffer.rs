//! Memory that peers can reach: long-lived buffers, and loans that become messages.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;

use crate::endpoint::Endpoint;
use crate::message::element_size;
use crate::transport::Block;
use crate::{Channel, Deadline, Error, Failed, Result, Tag};

/// A slice of `T` in the endpoint's heap.
struct Slice<T> {
    /// `None` once it has been sent or freed.
    block: Option<Block>,
    bytes: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Slice<T> {
    #[inline]
    fn new(endpoint: &Endpoint, len: usize) -> Result<Self> {
        let bytes = len.saturating_mul(element_size::<T>()?);
        let block = Some(endpoint.engine()?.allocate(bytes)?);
        Ok(Self { block, bytes, element: PhantomData })
    }

    #[inline]
    fn get(&self) -> &[T] {
        let block = self.block.as_ref();
        block.map_or(&[], |block| bytemuck::cast_slice(&block.bytes()[..self.bytes]))
    }

    #[inline]
    fn get_mut(&mut self) -> &mut [T] {
        let Some(block) = &mut self.block else { return &mut [] };
        bytemuck::cast_slice_mut(&mut block.bytes_mut()[..self.bytes])
    }
}

/// A long-lived buffer from [`Group::alloc`](crate::Group::alloc). It derefs to `[T]`.
///
/// A large message sent from any part of it is copied once, in user space.
pub struct Buffer<T> {
    slice: Slice<T>,
    endpoint: Endpoint,
}

impl<T: Pod> Buffer<T> {
    pub(crate) fn zeroed(endpoint: &Endpoint, len: usize) -> Result<Self> {
        let mut slice = Slice::new(endpoint, len)?;
        bytemuck::fill_zeroes(slice.get_mut());
        Ok(Self { slice, endpoint: endpoint.clone() })
    }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        if let (Some(block), Ok(mut engine)) = (self.slice.block.take(), self.endpoint.engine()) {
            engine.free(block, false);
        }
    }
}

/// A message that is written where its receiver will read it, from [`Channel::loan`].
///
/// It derefs to `[T]`, and starts with arbitrary contents. Dropping it sends nothing.
#[must_use = "a loan does nothing until it is sent"]
pub struct Loan<T> {
    slice: Slice<T>,
    channel: Channel,
}

#[allow(clippy::result_large_err, reason = "boxing would allocate on every full ring")]
impl<T: Pod> Loan<T> {
    #[inline]
    pub(crate) fn new(channel: &Channel, len: usize) -> Result<Self> {
        Ok(Self { slice: Slice::new(&channel.endpoint, len)?, channel: channel.clone() })
    }

    /// Shortens the message to at most `len` elements.
    pub fn truncate(&mut self, len: usize) {
        self.slice.bytes = self.slice.bytes.min(len.saturating_mul(size_of::<T>()));
    }

    /// Sends the message. Whatever its size, this waits only for credit, never for a receive.
    #[inline]
    pub fn send(mut self, tag: Tag) -> Result<()> {
        self.publish(tag, Deadline::Never)
    }

    /// As [`Self::send`], but gives the loan back with [`Error::Full`] rather than wait.
    pub fn try_send(self, tag: Tag) -> Result<(), Failed<Self>> {
        let sent = self.send_deadline(tag, Deadline::Now);
        sent.map_err(|Failed { error, buffer }| Failed { error: error.into_full(), buffer })
    }

    /// As [`Self::send`], but gives the loan back with [`Error::Timeout`] at the deadline.
    pub fn send_deadline(
        mut self,
        tag: Tag,
        deadline: impl Into<Deadline>,
    ) -> Result<(), Failed<Self>> {
        self.publish(tag, deadline.into()).map_err(|error| Failed { error, buffer: self })
    }

    #[inline]
    pub(crate) fn publish(&mut self, tag: Tag, deadline: Deadline) -> Result<(), Error> {
        let (peer, label) = (self.channel.source, self.channel.label(tag)?);
        if self.slice.block.is_none() {
            return Err(Error::InvalidArgument("the loan has been sent already".into()));
        }
        self.channel.endpoint.check_not_forked()?;
        if self.channel.send_by_lane(label, bytemuck::cast_slice(self), true) {
            self.give_back();
            return Ok(());
        }
        let mut engine = self.channel.endpoint.engine_even_if_forked();
        engine.wait_for_room(peer, self.slice.bytes, deadline)?;
        let block = self.slice.block.take().expect("checked above");
        engine.send_block(peer, label, block, self.slice.bytes);
        engine.wait_for_flush(peer, deadline)
    }
}

impl<T> Drop for Loan<T> {
    #[inline]
    fn drop(&mut self) {
        self.give_back();
    }
}

impl<T> Loan<T> {
    #[inline]
    fn give_back(&mut self) {
        if let Some(block) = self.slice.block.take()
            && let Ok(mut engine) = self.channel.endpoint.engine()
        {
            engine.free(block, true);
        }
    }
}

macro_rules! behave_as_slice {
    ($name:ident) => {
        impl<T: Pod> Deref for $name<T> {
            type Target = [T];

            #[inline]
            fn deref(&self) -> &[T] {
                self.slice.get()
            }
        }

        impl<T: Pod> DerefMut for $name<T> {
            #[inline]
            fn deref_mut(&mut self) -> &mut [T] {
                self.slice.get_mut()
            }
        }

        impl<T: Pod> AsRef<[T]> for $name<T> {
            fn as_ref(&self) -> &[T] {
                self
            }
        }

        impl<T: Pod> AsMut<[T]> for $name<T> {
            fn as_mut(&mut self) -> &mut [T] {
                self
            }
        }

        impl<T> fmt::Debug for $name<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).field("bytes", &self.slice.bytes).finish()
            }
        }
    };
}

behave_as_slice!(Buffer);
behave_as_slice!(Loan);
