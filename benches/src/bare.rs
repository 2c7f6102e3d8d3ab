//! What two cores can do with no library in the way: no tags, no sleeping, no failure handling.

use std::cell::UnsafeCell;
use std::fs::File;
use std::hint::black_box;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;
use memmap2::MmapMut;
use nearwire::Channel;

pub const LARGEST: usize = 4 << 20;
const SLOTS: usize = 256;
const CHUNK: usize = 32 << 10;
const CHUNKS: usize = 8;

/// A slot carries its own sequence number, so a message costs one cache line.
#[repr(C, align(64))]
struct Slot {
    sequence: AtomicU64,
    payload: AtomicU64,
}

#[repr(C, align(4096))]
struct Area<const LEN: usize>(UnsafeCell<[u8; LEN]>);

/// What one side writes.
#[repr(C)]
struct Half {
    written: CachePadded<AtomicU64>,
    read: CachePadded<AtomicU64>,
    ring: [Slot; SLOTS],
    chunks: [Area<CHUNK>; CHUNKS],
    buffers: [Area<LARGEST>; 2],
}

impl<const LEN: usize> Area<LEN> {
    #[allow(clippy::mut_from_ref)]
    fn part(&self, start: usize, len: usize) -> &mut [u8] {
        assert!(start + len <= LEN);
        // SAFETY: in range, and each kernel waits for its turn before it touches an area.
        unsafe { std::slice::from_raw_parts_mut(self.0.get().cast::<u8>().add(start), len) }
    }
}

pub struct Bare {
    ours: &'static Half,
    theirs: &'static Half,
    is_leader: bool,
    sent: u64,
    received: u64,
    chunks_out: u64,
    chunks_in: u64,
    /// Private, and aligned to a page.
    pub outgoing: MmapMut,
    pub incoming: MmapMut,
    /// The other side's pid, and the addresses of its `outgoing` and `incoming`.
    other: [usize; 3],
}

impl Bare {
    pub fn new(channel: &Channel, is_leader: bool) -> Self {
        let file =
            File::from(rustix::fs::memfd_create("bare", rustix::fs::MemfdFlags::CLOEXEC).unwrap());
        file.set_len(size_of::<Half>() as u64).unwrap();
        let [mut outgoing, mut incoming] = [(); 2].map(|()| MmapMut::map_anon(LARGEST).unwrap());
        outgoing.fill(1);
        incoming.fill(1);
        let addresses =
            (outgoing.as_ptr().expose_provenance(), incoming.as_mut_ptr().expose_provenance());
        let (own, mut other) = (
            [std::process::id() as usize, addresses.0, addresses.1, file.as_raw_fd() as usize],
            [0usize; 4],
        );
        channel.sendrecv(0, &own, channel, 0, &mut other).unwrap();
        let [pid, their_outgoing, their_incoming, descriptor] = other;
        let their_file =
            File::options().read(true).write(true).open(format!("/proc/{pid}/fd/{descriptor}"));
        let [ours, theirs] = [&file, &their_file.unwrap()].map(|file| {
            let map = Box::leak(Box::new(memmap2::MmapRaw::map_raw(file).unwrap()));
            // SAFETY: the mapping is never unmapped, is as large as a `Half`, and zeroes are valid.
            unsafe { &*map.as_ptr().cast::<Half>() }
        });
        channel.sendrecv(0, &(), channel, 0, &mut ()).unwrap();
        let other = [pid, their_outgoing, their_incoming];
        Self {
            ours,
            theirs,
            is_leader,
            sent: 0,
            received: 0,
            chunks_out: 0,
            chunks_in: 0,
            outgoing,
            incoming,
            other,
        }
    }

    #[inline(always)]
    pub fn push(&mut self) {
        let slot = &self.ours.ring[self.sent as usize % SLOTS];
        self.sent += 1;
        slot.payload.store(self.sent, Relaxed);
        slot.sequence.store(self.sent, Release);
    }

    #[inline(always)]
    pub fn pop(&mut self) {
        let slot = &self.theirs.ring[self.received as usize % SLOTS];
        self.received += 1;
        let expected = self.received;
        #[expect(clippy::missing_spin_loop, reason = "a pause would make the floor slower")]
        while slot.sequence.load(Acquire) != expected {}
        black_box(slot.payload.load(Relaxed));
    }

    pub fn meet(&mut self) {
        self.push();
        self.pop();
    }

    /// The first of two copies through a small ring of chunks, overlapped on the two cores.
    pub fn chunked_send(&mut self, len: usize) {
        for chunk in self.outgoing[..len].chunks(CHUNK) {
            while self.ours.read.load(Acquire) + (CHUNKS as u64) <= self.chunks_out {}
            self.ours.chunks[self.chunks_out as usize % CHUNKS]
                .part(0, chunk.len())
                .copy_from_slice(chunk);
            self.chunks_out += 1;
            self.ours.written.store(self.chunks_out, Release);
        }
    }

    pub fn chunked_receive(&mut self, len: usize) {
        for chunk in self.incoming[..len].chunks_mut(CHUNK) {
            while self.theirs.written.load(Acquire) <= self.chunks_in {}
            chunk.copy_from_slice(
                self.theirs.chunks[self.chunks_in as usize % CHUNKS].part(0, chunk.len()),
            );
            self.chunks_in += 1;
            self.theirs.read.store(self.chunks_in, Release);
        }
    }

    /// This side's half of one copy by the kernel, from the leader.
    pub fn kernel_copy_half(&mut self, len: usize) {
        let ([pid, their_outgoing, their_incoming], half) = (self.other, len / 2);
        let span = |address: usize| libc::iovec {
            iov_base: std::ptr::with_exposed_provenance_mut(address),
            iov_len: half,
        };
        // SAFETY: each range lies within a buffer of `LARGEST` bytes that is kept for this.
        let copied = unsafe {
            if self.is_leader {
                let source = span(self.outgoing.as_ptr().expose_provenance());
                libc::process_vm_writev(pid as i32, &source, 1, &span(their_incoming), 1, 0)
            } else {
                let target = span(self.incoming.as_mut_ptr().expose_provenance() + half);
                libc::process_vm_readv(pid as i32, &target, 1, &span(their_outgoing + half), 1, 0)
            }
        };
        assert_eq!(copied, half as isize, "{}", std::io::Error::last_os_error());
    }

    /// This side's half of one copy in user space, between buffers that both have mapped.
    pub fn heap_copy_half(&mut self, is_sender: bool, len: usize) {
        let (from, to) =
            if is_sender { (self.ours, self.theirs) } else { (self.theirs, self.ours) };
        let start = usize::from(self.is_leader) * (len / 2);
        self.meet();
        to.buffers[1].part(start, len / 2).copy_from_slice(from.buffers[0].part(start, len / 2));
        self.meet();
    }

    /// Shared memory: our buffer to send from (0) or to receive into (1).
    pub fn buffer(&mut self, index: usize, len: usize) -> &mut [u8] {
        self.ours.buffers[index].part(0, len)
    }

    pub fn their_outgoing(&mut self, len: usize) -> &[u8] {
        self.theirs.buffers[0].part(0, len)
    }
}
