//! Completion queues and their channels.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;

use crate::ffi::*;
use crate::objects::{Handle, Published, Table};

pub const LARGEST_QUEUE: i32 = 1 << 22;

#[derive(Default)]
pub struct Completions {
    pub queues: Table<CompletionQueue>,
    pub channels: Table<Channel>,
}

pub struct CompletionQueue {
    pub published: Published<ibv_cq>,
    pub context: Handle,
    pub channel: Option<Handle>,
    pub capacity: usize,
    pub entries: VecDeque<Completion>,
    pub has_overrun: bool,
    pub notify: Notify,
    pub unacknowledged_events: u32,
}

/// Which completion raises the next event.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Notify {
    Never,
    Solicited,
    Any,
}

pub struct Completion {
    pub request_id: u64,
    pub queue_pair: u32,
    /// The opcode and the length, or why there are none.
    pub outcome: Result<(ibv_wc_opcode, u32), ibv_wc_status>,
    pub is_solicited: bool,
    pub frees: Frees,
}

/// The room that polling a completion makes.
pub enum Frees {
    /// The send queue, up to and including the request with this serial number.
    Requests(u64),
    /// One entry of this shared receive queue.
    Receive(Handle),
}

pub struct Channel {
    pub _published: Published<ibv_comp_channel>,
    pub context: Handle,
    /// A semaphore that always counts the entries of `events`.
    pub descriptor: OwnedFd,
    /// The queues that raised them.
    pub events: VecDeque<Handle>,
}

impl Completions {
    pub fn add(&mut self, handle: Handle, completion: Completion) {
        let queue = self.queues.held(handle);
        let needed = match completion.is_solicited || completion.outcome.is_err() {
            true => Notify::Solicited,
            false => Notify::Any,
        };
        if queue.entries.len() < queue.capacity {
            queue.entries.push_back(completion);
        } else if !std::mem::replace(&mut queue.has_overrun, true) {
            let capacity = queue.capacity;
            crate::violation::report(format_args!("a completion queue of {capacity} overran"));
        }
        if queue.notify >= needed {
            queue.notify = Notify::Never;
            if let Some(channel) = queue.channel {
                self.channels.held(channel).raise(handle);
            }
        }
    }
}

impl Completion {
    pub fn to_c(&self) -> ibv_wc {
        let (status, (opcode, byte_len)) = match self.outcome {
            Ok(valid) => (IBV_WC_SUCCESS, valid),
            // Nonsense shows up a program that relies on these fields after a failure.
            Err(status) => (status, (0x7f, u32::MAX)),
        };
        let (wr_id, qp_num) = (self.request_id, self.queue_pair);
        ibv_wc { wr_id, status, opcode, byte_len, qp_num, ..ibv_wc::default() }
    }
}

impl Channel {
    fn raise(&mut self, queue: Handle) {
        self.events.push_back(queue);
        rustix::io::write(&self.descriptor, &1u64.to_ne_bytes()).expect("the channel is open");
    }

    /// Removes the oldest event whose queue is `wanted`.
    pub fn take_event(&mut self, wanted: impl Fn(Handle) -> bool) -> Option<Handle> {
        let position = self.events.iter().position(|&queue| wanted(queue))?;
        rustix::io::read(&self.descriptor, &mut [0; 8]).expect("the channel counts its events");
        self.events.remove(position)
    }
}
