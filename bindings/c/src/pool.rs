//! Reuses the memory of short-lived handles, since `malloc` costs more than a small send.

use std::cell::RefCell;
use std::mem::MaybeUninit;
use std::thread::LocalKey;

const MOST_KEPT: usize = 1024;

pub type Spare<T> = RefCell<Vec<Box<MaybeUninit<T>>>>;

/// A type whose boxes are reused.
pub trait Pooled: Sized + 'static {
    const SPARE: &LocalKey<Spare<Self>>;

    #[inline(always)]
    fn boxed(self) -> Box<Self> {
        let spare = Self::SPARE.try_with(|spare| spare.borrow_mut().pop());
        Box::write(spare.ok().flatten().unwrap_or_else(Box::new_uninit), self)
    }

    #[inline(always)]
    fn unboxed(self: Box<Self>) -> Self {
        // SAFETY: `MaybeUninit<Self>` has the layout of `Self`.
        let memory = unsafe { Box::<MaybeUninit<Self>>::from_raw(Box::into_raw(self).cast()) };
        // SAFETY: it holds a value, which is read only here.
        let value = unsafe { memory.assume_init_read() };
        let _ = Self::SPARE.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            if spare.len() < MOST_KEPT {
                spare.push(memory);
            }
        });
        value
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
