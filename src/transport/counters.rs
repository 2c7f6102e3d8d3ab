//! What an end has done with one peer.

use std::ops::Add;

/// A number of messages, and of their bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// How many.
    pub messages: u64,
    /// Their total length.
    pub bytes: u64,
}

impl Traffic {
    #[inline(always)]
    pub(crate) fn count(&mut self, len: usize) {
        self.messages += 1;
        self.bytes = self.bytes.wrapping_add(len as u64);
    }
}

/// What this end has done with one peer, from [`Channel::counters`](crate::Channel::counters).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Sent whole: messages of up to 8 KiB (within a node, 32), loans, and `try_send`s.
    pub eager: Traffic,
    /// Sent as an offer, whose bytes follow in one of the four ways below.
    pub rendezvous: Traffic,
    /// Bytes sent or received as a stream: through shared memory, registered slots or a socket.
    pub pipelined: u64,
    /// Bytes that this end had the kernel copy, straight between private buffers.
    pub kernel_copied: u64,
    /// Bytes that this end copied straight from or to an [`alloc`](crate::Group::alloc) buffer.
    pub heap_copied: u64,
    /// Bytes that this end sent by RDMA write, straight between the two buffers.
    pub rdma_written: u64,
    /// Times that sending had to wait for room, or for the first connection.
    pub stalls: u64,
    /// Times that a working queue pair failed, and TCP took over. At most one.
    pub fail_overs: u64,
    /// Work requests posted to the queue pair.
    pub work_requests: u64,
    /// Those of them that asked for a completion.
    pub signalled: u64,
    /// Buffers registered with the RDMA device.
    pub registrations: u64,
}

macro_rules! add_by_field {
    ($type:ty: $($field:ident)*) => {
        /// Field by field, as for a total over all peers.
        impl Add for $type {
            type Output = Self;

            fn add(self, other: Self) -> Self {
                Self { $($field: self.$field + other.$field,)* }
            }
        }
    };
}

add_by_field!(Traffic: messages bytes);
add_by_field!(Counters: eager rendezvous pipelined kernel_copied heap_copied rdma_written stalls
    fail_overs work_requests signalled registrations);
