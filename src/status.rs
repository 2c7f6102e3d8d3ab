//! What describes a message.

/// A number that the sender gives a message, and by which a receive picks one.
pub type Tag = u32;

/// In a receive or a probe, matches every tag. It cannot be sent.
pub const ANY_TAG: Tag = Tag::MAX;

/// Describes a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Status {
    /// The sender's rank in the group, or its connection's number. For a send, the receiver's.
    pub source: usize,
    /// The tag that it was sent with.
    pub tag: Tag,
    /// Its length. [`Self::count`] gives that in elements.
    pub bytes: usize,
}

impl Status {
    /// Its length in whole elements of type `T`.
    pub fn count<T>(&self) -> usize {
        self.bytes.checked_div(size_of::<T>()).unwrap_or(0)
    }
}
