//! Reuses the memory of short-lived handles, since `malloc` costs more than a small send.

use std::cell::RefCell;
use std::mem::MaybeUninit;
use std::thread::LocalKey;

use nearwire::Result;

const MOST_KEPT: usize = 1024;

pub type Spare<T> = RefCell<Vec<Box<MaybeUninit<T>>>>;

/// A type whose boxes are reused.
pub trait Pooled: Sized + 'static {
    const SPARE: &LocalKey<Spare<Self>>;

    /// Finds the memory first, so that the value can be made where it will stay.
    #[inline(always)]
    fn boxed(make: impl FnOnce() -> Result<Self>) -> Result<Box<Self>> {
        let memory = Self::memory();
        Ok(Box::write(memory, make()?))
    }

    #[inline(always)]
    fn memory() -> Box<MaybeUninit<Self>> {
        let spare = Self::SPARE.try_with(
            #[inline(always)]
            |spare| spare.borrow_mut().pop(),
        );
        spare.ok().flatten().unwrap_or_else(Box::new_uninit)
    }

    #[inline(always)]
    fn unboxed(self: Box<Self>) -> Self {
        // SAFETY: it holds a value, which is read only here.
        self.recycle(|memory| unsafe { memory.assume_init_read() })
    }

    #[inline(always)]
    fn free(self: Box<Self>) {
        // SAFETY: it holds a value, which is dropped only here.
        self.recycle(|memory| unsafe { memory.assume_init_drop() });
    }

    #[inline(always)]
    fn recycle<R>(self: Box<Self>, empty: impl FnOnce(&mut MaybeUninit<Self>) -> R) -> R {
        // SAFETY: `MaybeUninit<Self>` has the layout of `Self`.
        let mut memory = unsafe { Box::<MaybeUninit<Self>>::from_raw(Box::into_raw(self).cast()) };
        let result = empty(&mut memory);
        let _ = Self::SPARE.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            if spare.len() < MOST_KEPT {
                spare.push(memory);
            }
        });
        result
    }
}

macro_rules! pooled {
    ($type:ty) => {
        impl $crate::pool::Pooled for $type {
            const SPARE: &std::thread::LocalKey<$crate::pool::Spare<Self>> = {
                thread_local!(static SPARE: $crate::pool::Spare<$type> = const { std::cell::RefCell::new(Vec::new()) });
                &SPARE
            };
        }
    };
}
pub(crate) use pooled;
