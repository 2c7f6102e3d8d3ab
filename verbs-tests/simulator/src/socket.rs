//! Nonblocking packet sockets that wake the adapter.
//!
//! The kernel copies payloads straight from and to the program's memory, so a region that was
//! unmapped too early gives `EFAULT` instead of a crash.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

use bytemuck::Pod;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags};

use crate::adapter::Task;
use crate::packet::Header;

const FLAGS: SocketFlags = SocketFlags::NONBLOCK.union(SocketFlags::CLOEXEC);
const READABLE: EventFlags = EventFlags::IN.union(EventFlags::ET);

pub struct Socket {
    descriptor: OwnedFd,
    epoll: Arc<OwnedFd>,
    task: Task,
    awaits_room: bool,
}

fn address_of(adapter: u32) -> Result<SocketAddrUnix> {
    SocketAddrUnix::new_abstract_name(format!("nearwire-simulated-verbs-{adapter}").as_bytes())
}

fn open() -> Result<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, net::SocketType::SEQPACKET, FLAGS, None)
}

impl Socket {
    pub fn listen(epoll: &Arc<OwnedFd>, adapter: u32) -> Result<Self> {
        let descriptor = open()?;
        net::bind(&descriptor, &address_of(adapter)?)?;
        net::listen(&descriptor, i32::MAX)?;
        Self::watch(descriptor, epoll, Task::Accept)
    }

    pub fn connect(epoll: &Arc<OwnedFd>, adapter: u32, task: Task) -> Result<Self> {
        let descriptor = open()?;
        net::connect(&descriptor, &address_of(adapter)?)?;
        Self::watch(descriptor, epoll, task)
    }

    pub fn accept(&self, task: Task) -> Result<Self> {
        Self::watch(net::accept_with(&self.descriptor, FLAGS)?, &self.epoll, task)
    }

    fn watch(descriptor: OwnedFd, epoll: &Arc<OwnedFd>, task: Task) -> Result<Self> {
        epoll::add(epoll, &descriptor, EventData::new_u64(task.to_token()), READABLE)?;
        Ok(Self { descriptor, epoll: epoll.clone(), task, awaits_room: false })
    }

    pub fn hand_to(&mut self, task: Task) {
        self.task = task;
        self.update_watch();
    }

    fn update_watch(&self) {
        let events = if self.awaits_room { READABLE | EventFlags::OUT } else { READABLE };
        let data = EventData::new_u64(self.task.to_token());
        epoll::modify(&self.epoll, &self.descriptor, data, events).expect("it is watched");
    }

    pub fn send<T: Pod>(&self, value: &T) -> Result<()> {
        net::send(&self.descriptor, bytemuck::bytes_of(value), SendFlags::NOSIGNAL).map(drop)
    }

    /// Reads the start of the next packet. `EPIPE` means that there will be no more.
    pub fn receive<T: Pod>(&self, flags: RecvFlags) -> Result<T> {
        let (mut value, mut has_seen_end) = (T::zeroed(), false);
        loop {
            match net::recv(&self.descriptor, bytemuck::bytes_of_mut(&mut value), flags) {
                Ok((0, _)) if has_seen_end => return Err(Errno::PIPE),
                // The kernel looks for a packet, then for the end, and both may come in between.
                Ok((0, _)) => has_seen_end = true,
                Ok(_) => return Ok(value),
                // A reset is reported ahead of the packets that came before it.
                Err(Errno::CONNRESET) => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Sends `header` and the payload at `address`. After `EAGAIN`, room wakes the task.
    pub fn send_packet(&mut self, mut header: Header, address: u64) -> Result<()> {
        let outcome = with_message(&mut header, address, |message| {
            // SAFETY: the call only reads, and the kernel checks the payload's address.
            unsafe { libc::sendmsg(self.descriptor.as_raw_fd(), message, libc::MSG_NOSIGNAL) }
        });
        if self.awaits_room != (outcome == Err(Errno::AGAIN)) {
            self.awaits_room = !self.awaits_room;
            self.update_watch();
        }
        outcome
    }

    /// Takes the packet whose `header` was peeked at, and puts its payload at `address`.
    ///
    /// # Safety
    ///
    /// The program must have given the device those bytes to write.
    pub unsafe fn receive_packet(&self, mut header: Header, address: u64) -> Result<()> {
        loop {
            let outcome = with_message(&mut header, address, |message| {
                // SAFETY: the header is a local copy, and the caller vouches for the payload.
                unsafe { libc::recvmsg(self.descriptor.as_raw_fd(), message, 0) }
            });
            if outcome != Err(Errno::CONNRESET) {
                return outcome;
            }
        }
    }

    pub fn peer_has_hung_up(&self) -> bool {
        let mut polled = [PollFd::new(&self.descriptor, PollFlags::RDHUP)];
        rustix::event::poll(&mut polled, Some(&Timespec::default())) == Ok(1)
    }
}

fn with_message(
    header: &mut Header,
    address: u64,
    call: impl FnOnce(&mut libc::msghdr) -> isize,
) -> Result<()> {
    let payload = libc::iovec { iov_base: address as _, iov_len: header.payload_length as usize };
    let header = libc::iovec { iov_base: (&raw mut *header).cast(), iov_len: size_of::<Header>() };
    let mut parts = [header, payload];
    // SAFETY: all zeros is an empty message.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    message.msg_iov = parts.as_mut_ptr();
    message.msg_iovlen = 2;
    match call(&mut message) {
        0.. => Ok(()),
        _ => Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)),
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // Closing alone does neither while a forked child holds a copy of the descriptor.
        let _ = epoll::delete(&self.epoll, &self.descriptor);
        let _ = net::shutdown(&self.descriptor, net::Shutdown::Both);
    }
}
