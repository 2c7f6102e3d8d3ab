//! Lets the engine hold a caller's buffer past the call that handed it over.
//!
//! A [`Region`] is the buffer without its lifetime. It cannot dangle, for one of two reasons:
//! - It came from a [`Lease`], which does not end while any of its regions exists.
//! - Its owner was moved into a [`Held`], which leaks it unless shown that the region has ended.
//!
//! So `mem::forget` and panics in the program can cost a leak, and nothing worse.

use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::NonNull;

pub struct Region {
    bytes: NonNull<[u8]>,
    writable: bool,
    lease: Option<NonNull<Cell<usize>>>,
}

/// Proof that a region no longer exists. It has that one's address, by which a mix-up would show.
pub struct Ended(usize, PhantomData<*const ()>);

impl Region {
    #[inline]
    fn new(bytes: NonNull<[u8]>, writable: bool, lease: Option<&Cell<usize>>) -> Self {
        lease.inspect(|regions| regions.set(regions.get() + 1));
        Self { bytes, writable, lease: lease.map(NonNull::from) }
    }

    /// # Safety
    /// Until the region ends, `bytes` must stay valid and unchanged by others, and if `writable`,
    /// unread by them too.
    #[inline]
    pub unsafe fn from_raw(bytes: NonNull<[u8]>, writable: bool) -> (Self, Held<()>) {
        Self::new(bytes, writable, None).held_by(MaybeUninit::new(()))
    }

    /// The bytes that `view` finds in `owner`, to read.
    pub fn owning<B: 'static>(owner: B, view: fn(&B) -> &[u8]) -> (Self, Held<Box<B>>) {
        let owner = MaybeUninit::new(Box::new(owner));
        // SAFETY: just initialised.
        let bytes = view(unsafe { owner.assume_init_ref() }).into();
        Self::new(bytes, false, None).held_by(owner)
    }

    /// The bytes that `view` finds in `owner`, to write.
    pub fn owning_mut<B: 'static>(owner: B, view: fn(&mut B) -> &mut [u8]) -> (Self, Held<Box<B>>) {
        let mut owner = MaybeUninit::new(Box::new(owner));
        // SAFETY: just initialised.
        let bytes = view(unsafe { owner.assume_init_mut() }).into();
        Self::new(bytes, true, None).held_by(owner)
    }

    #[inline]
    fn held_by<B>(self, owner: MaybeUninit<B>) -> (Self, Held<B>) {
        let held = Held { owner, address: self.address(), this_thread: PhantomData };
        (self, held)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn address(&self) -> usize {
        self.bytes.as_ptr().expose_provenance()
    }

    /// Only the part asked for is ever referred to, because a peer may be writing another.
    #[inline]
    fn part(&self, range: Range<usize>) -> NonNull<[u8]> {
        assert!(range.start <= range.end && range.end <= self.len());
        // SAFETY: the range is within the buffer.
        NonNull::slice_from_raw_parts(unsafe { self.bytes.cast().add(range.start) }, range.len())
    }

    #[inline]
    pub fn get(&self, range: Range<usize>) -> &[u8] {
        // SAFETY: the buffer outlives the region, as the module header argues.
        unsafe { self.part(range).as_ref() }
    }

    #[inline]
    pub fn get_mut(&mut self, range: Range<usize>) -> &mut [u8] {
        assert!(self.writable);
        // SAFETY: as in `get`, and a writable region was made from a unique reference.
        unsafe { self.part(range).as_mut() }
    }

    #[inline]
    pub fn end(self) -> Ended {
        Ended(self.address(), PhantomData)
    }
}

impl Drop for Region {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: a lease does not end before its regions do.
        if let Some(regions) = self.lease.map(|regions| unsafe { regions.as_ref() }) {
            regions.set(regions.get() - 1);
        }
    }
}

/// The owner of a region's bytes, out of reach until the region ends.
pub struct Held<B> {
    // `MaybeUninit` keeps moves from asserting that a box or a `&mut` is the only way to the bytes.
    owner: MaybeUninit<B>,
    address: usize,
    this_thread: PhantomData<*const ()>,
}

impl<B> Held<B> {
    #[inline]
    pub fn release(self, ended: Ended) -> B {
        assert!(self.address == ended.0, "the proof is for another region");
        // SAFETY: initialised when `self` was made, and nothing else refers to its bytes now.
        unsafe { self.owner.assume_init() }
    }
}

/// Makes regions from references that live for `'env`.
pub struct Lease<'env> {
    regions: Cell<usize>,
    invariant: PhantomData<&'env mut &'env ()>,
}

impl<'env> Lease<'env> {
    /// Runs `body`, which must have ended all its regions by the time it returns or unwinds.
    #[inline]
    pub fn run<R>(body: impl FnOnce(&Self) -> R) -> R {
        body(&Self { regions: Cell::new(0), invariant: PhantomData })
    }

    #[inline]
    pub fn read(&self, bytes: &'env [u8]) -> Region {
        Region::new(bytes.into(), false, Some(&self.regions))
    }

    #[inline]
    pub fn write(&self, bytes: &'env mut [u8]) -> Region {
        Region::new(bytes.into(), true, Some(&self.regions))
    }

    /// As [`Self::read`], keeping the reference so that it can be handed back.
    #[inline]
    pub fn read_held<P: ?Sized>(
        &self,
        owner: &'env P,
        bytes: &'env [u8],
    ) -> (Region, Held<&'env P>) {
        self.read(bytes).held_by(MaybeUninit::new(owner))
    }

    /// As [`Self::write`], keeping the reference so that it can be handed back.
    #[inline]
    pub fn write_held<P: ?Sized>(
        &self,
        owner: &'env mut P,
        view: fn(&mut P) -> &mut [u8],
    ) -> (Region, Held<&'env mut P>) {
        let mut owner = MaybeUninit::new(owner);
        // SAFETY: just initialised.
        let bytes = view(unsafe { owner.assume_init_mut() }).into();
        Region::new(bytes, true, Some(&self.regions)).held_by(owner)
    }
}

impl Drop for Lease<'_> {
    #[inline]
    fn drop(&mut self) {
        // Only a bug in the engine gets here, and going on would let it write to freed memory.
        if self.regions.get() != 0 {
            std::process::abort();
        }
    }
}
