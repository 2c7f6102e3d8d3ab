//! The pointers that MPI functions take. Only C makes them, so each is null or as valid as the
//! standard demands.

use std::ffi::{CStr, c_char, c_int, c_void};

use crate::abi::*;
use crate::error::{Failure, Result, ensure};

/// A buffer to send from.
pub type Source = *const c_void;
/// A buffer to receive into, or any other `void *`.
pub type Address = *mut c_void;

/// Points to a result, or to the first of several.
#[repr(transparent)]
pub struct Out<T>(*mut T);

/// Points to the first of several arguments.
#[repr(transparent)]
pub struct In<T>(*const T);

macro_rules! copy {
    ($($name:ident)*) => {$(
        impl<T> Copy for $name<T> {}
        impl<T> Clone for $name<T> {
            fn clone(&self) -> Self {
                *self
            }
        }
    )*};
}
copy!(In Out);

#[inline(always)]
pub fn count(count: c_int) -> Result<usize> {
    ensure!(count >= 0, MPI_ERR_COUNT, "the count {count} is negative");
    Ok(count as usize)
}

/// For a result that an `int` may be too small for.
pub fn int_or_undefined(number: impl TryInto<c_int>) -> c_int {
    number.try_into().unwrap_or(MPI_UNDEFINED)
}

impl<T: Copy> Out<T> {
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// Fails now if a later [`Self::set`] would.
    #[inline(always)]
    pub fn check(self) -> Result {
        ensure!(!self.is_null(), MPI_ERR_ARG, "a pointer to a result is null");
        Ok(())
    }

    #[inline(always)]
    pub fn set(self, value: T) -> Result {
        // SAFETY: it is not null, and so valid.
        self.check().map(|()| unsafe { self.0.write(value) })
    }

    /// For an argument that is read too.
    #[inline(always)]
    pub fn get(self) -> Result<T> {
        // SAFETY: it is not null, and so valid.
        self.check().map(|()| unsafe { self.0.read() })
    }

    /// Some of its entries. If it is null, as `MPI_STATUSES_IGNORE` is, so are they.
    ///
    /// # Safety
    /// Unless it is null, it must have as many as are taken.
    #[inline(always)]
    pub unsafe fn entries(
        self,
        indices: std::ops::Range<usize>,
    ) -> impl Iterator<Item = Self> + Clone {
        indices
            .map(move |index| if self.is_null() { self } else { Self(self.0.wrapping_add(index)) })
    }

    /// # Safety
    /// Unless it is null, it must have room for the values.
    pub unsafe fn fill(self, values: impl IntoIterator<Item = T>) -> Result {
        // SAFETY: the caller's promise.
        values
            .into_iter()
            .zip(unsafe { self.entries(0..usize::MAX) })
            .try_for_each(|(value, out)| out.set(value))
    }

    pub fn as_input(self) -> In<T> {
        In(self.0)
    }
}

impl Out<c_char> {
    /// Stores as much of the text as fits, with its terminator. Returns how much that is.
    ///
    /// # Safety
    /// Unless it is null, it must have `capacity` bytes, which is at least 1.
    pub unsafe fn set_text(self, text: &[u8], capacity: c_int) -> Result<c_int> {
        let text = &text[..text.len().min(capacity as usize - 1)];
        // SAFETY: the caller's promise.
        unsafe { self.fill(text.iter().chain(&[0]).map(|&byte| byte as c_char)) }?;
        Ok(text.len() as c_int)
    }
}

impl Out<MPI_Status> {
    /// Leaves `MPI_ERROR` as it is, as the standard demands. Null is `MPI_STATUS_IGNORE`.
    #[inline(always)]
    pub fn report(self, status: MPI_Status) {
        if !self.is_null() {
            // SAFETY: it is not null, and so valid.
            let place = unsafe { &mut *self.0 };
            (place.source, place.tag) = (status.source, status.tag);
            (place.len, place.is_cancelled) = (status.len, status.is_cancelled);
        }
    }

    pub fn report_error(self, class: c_int) {
        if !self.is_null() {
            // SAFETY: it is not null, and so valid.
            unsafe { (*self.0).error = class };
        }
    }
}

impl<T: Copy> In<T> {
    pub fn get(self) -> Result<T> {
        // SAFETY: unless it is null, it has one entry at least.
        unsafe { self.slice(1) }.map(|values| values[0])
    }

    /// # Safety
    /// Unless it is null, it must have `len` entries, which stay as they are during `'a`.
    #[inline]
    pub unsafe fn slice<'a>(self, len: usize) -> Result<&'a [T]> {
        if len == 0 {
            return Ok(&[]);
        }
        ensure!(!self.0.is_null(), MPI_ERR_ARG, "a pointer to an argument is null");
        // SAFETY: the caller's promise.
        Ok(unsafe { std::slice::from_raw_parts(self.0, len) })
    }
}

impl In<c_char> {
    pub fn text(self) -> Result<Vec<u8>> {
        // SAFETY: it is not null, and so a string.
        self.get().map(|_| unsafe { CStr::from_ptr(self.0) }.to_bytes().into())
    }
}

pub fn function<F>(pointer: Option<F>) -> Result<F> {
    pointer.ok_or_else(|| Failure::new(MPI_ERR_ARG, "the function is null"))
}

/// Where to store an address. The standard declares it `void *`, so that callers need no cast.
pub type Slot = Out<Address>;
