//! What is timed, written once for every contender.

use std::ffi::c_int;
use std::time::{Duration, Instant};

use nearwire_benches::{WINDOW, ping_pong, window};

use crate::interface::{ANY_SOURCE, Bytes, Collective, Interface};

/// Room in each buffer.
pub const CAPACITY: usize = 16 << 20;
const TAG: c_int = 1;
/// How long a rank that is late, or computes, stays out of the library.
const ABSENCE: Duration = Duration::from_micros(20);

/// In a *touched* workload the sender writes, and the receiver reads, every byte.
#[derive(Clone, Copy, PartialEq)]
pub enum Workload {
    Latency,
    AnySource,
    /// Between buffers from the library's allocator.
    Allocated,
    Touched,
    /// As `Touched`, from an odd address to another.
    Unaligned,
    /// As `Touched`, with no copy where the library has loans.
    Loaned,
    /// Between every other 8 bytes of the buffers.
    Strided,
    /// Blocking and touched, one way.
    Stream,
    /// Nonblocking and untouched, one way.
    Window,
    BothWays,
    /// A touched `sendrecv`.
    Exchange,
    /// The receiver comes after the message.
    Late,
    /// Each side computes between the start of a touched transfer and the wait for it.
    Computing,
    Barrier,
    Collective(Collective),
    MasterAndWorkers,
    Halo,
}

impl Workload {
    /// How many messages, or calls, a step counts as.
    pub fn messages(self) -> u32 {
        match self {
            Self::Latency | Self::AnySource | Self::Allocated | Self::Touched => 2,
            Self::Unaligned | Self::Loaned | Self::Strided => 2,
            Self::Stream | Self::Window | Self::BothWays => WINDOW,
            _ => 1,
        }
    }
}

/// What all contenders of one rank share.
#[derive(Clone, Copy)]
pub struct Place {
    pub rank: c_int,
    pub size: c_int,
    /// To send from, and to receive into.
    pub private: [*mut u8; 2],
    pub produce: extern "C" fn(*mut u8, usize),
    pub consume: extern "C" fn(*mut u8, usize),
}

pub struct Contender<I> {
    pub calls: I,
    place: Place,
    allocated: [*mut u8; 2],
}

fn compute() {
    let start = Instant::now();
    while start.elapsed() < ABSENCE {}
}

impl<I: Interface> Contender<I> {
    pub fn new(calls: I, place: Place) -> Self {
        let allocated = [(); 2].map(|()| calls.alloc(CAPACITY / 4));
        allocated.iter().for_each(|&buffer| (place.produce)(buffer, CAPACITY / 4));
        Self { calls, place, allocated }
    }

    pub fn can_run(&self, workload: Workload) -> bool {
        workload != Workload::Strided || self.calls.strided().is_some()
    }

    pub fn run(&mut self, workload: Workload, len: usize, steps: u32) {
        let Place { rank, size, private, produce, consume } = self.place;
        let [data, buffer] = match workload {
            Workload::Allocated => self.allocated,
            Workload::Unaligned => [private[0].wrapping_add(3), private[1].wrapping_add(21)],
            _ => private,
        }
        .map(|start| Bytes { start, len });
        let (leads, other, nothing) = (rank == 0, 1 - rank, Bytes { len: 0, ..data });
        let produce = |bytes: Bytes| produce(bytes.start, bytes.len);
        let consume = |bytes: Bytes| consume(bytes.start, bytes.len);
        let send = |calls: &mut I| calls.send(other, TAG, data);
        let receive = |calls: &mut I| calls.receive(other, TAG, buffer);
        let write_and_send = |calls: &mut I| (produce(data), send(calls)).1;
        let receive_and_read = |calls: &mut I| (receive(calls), consume(buffer)).1;
        let start = |calls: &mut I| match leads {
            true => calls.start_send(other, TAG, data),
            false => calls.start_receive(other, TAG, buffer),
        };
        let acknowledge = |calls: &mut I| match leads {
            true => calls.receive(other, TAG, nothing),
            false => calls.send(other, TAG, nothing),
        };
        let calls = &mut self.calls;
        macro_rules! repeat {
            ($($step:tt)*) => { for _ in 0..steps { $($step)* } };
        }
        match workload {
            Workload::Latency | Workload::Allocated => {
                repeat!(ping_pong(leads, calls, send, receive))
            }
            Workload::AnySource => {
                repeat!(
                    ping_pong(leads, calls, send, |calls| calls.receive(ANY_SOURCE, TAG, buffer))
                )
            }
            Workload::Touched | Workload::Unaligned => {
                repeat!(ping_pong(leads, calls, write_and_send, receive_and_read))
            }
            Workload::Loaned => repeat!(ping_pong(
                leads,
                calls,
                |calls| calls.lend(other, TAG, data, produce),
                |calls| calls.view(other, TAG, buffer, consume),
            )),
            Workload::Strided => {
                let [send, receive] = calls.strided().unwrap();
                repeat!(ping_pong(
                    leads,
                    calls,
                    |_| send(other, TAG, data.start, len),
                    |_| receive(other, TAG, buffer.start, len),
                ))
            }
            Workload::Stream => repeat!(window(leads, calls, write_and_send, receive_and_read)),
            Workload::Window => repeat! {
                (0..WINDOW).for_each(|_| start(calls));
                calls.wait_all();
                acknowledge(calls);
            },
            Workload::BothWays => repeat! {
                (0..WINDOW).for_each(|_| calls.start_receive(other, TAG, buffer));
                (0..WINDOW).for_each(|_| calls.start_send(other, TAG, data));
                calls.wait_all();
            },
            Workload::Exchange => repeat! {
                produce(data);
                calls.exchange(other, TAG, data, buffer);
                consume(buffer);
            },
            Workload::Late => repeat! {
                if leads { write_and_send(calls) } else { (compute(), receive_and_read(calls)).1 }
                acknowledge(calls);
            },
            Workload::Computing => repeat! {
                leads.then(|| produce(data));
                start(calls);
                compute();
                calls.wait_all();
                (!leads).then(|| consume(buffer));
                acknowledge(calls);
            },
            Workload::Barrier => repeat!(calls.barrier()),
            Workload::Collective(which) => repeat!(calls.collective(which, data, buffer)),
            Workload::MasterAndWorkers if leads => repeat! {
                (1..size).for_each(|worker| calls.receive(worker, TAG, buffer));
                (1..size).for_each(|worker| calls.send(worker, TAG, data));
            },
            Workload::MasterAndWorkers => repeat! {
                calls.send(0, TAG, data);
                calls.receive(0, TAG, buffer);
            },
            Workload::Halo => {
                let (left, right) = ((rank + size - 1) % size, (rank + 1) % size);
                let second = |bytes: Bytes| Bytes { start: bytes.start.wrapping_add(len), len };
                let both = |bytes: Bytes| Bytes { len: 2 * len, ..bytes };
                repeat! {
                    calls.start_receive(left, TAG, buffer);
                    calls.start_receive(right, TAG + 1, second(buffer));
                    produce(both(data));
                    calls.start_send(right, TAG, data);
                    calls.start_send(left, TAG + 1, second(data));
                    calls.wait_all();
                    consume(both(buffer));
                }
            }
        }
        // In these a rank can finish before the others, who may need it to stay in the library.
        if matches!(
            workload,
            Workload::Collective(_) | Workload::BothWays | Workload::Exchange | Workload::Halo
        ) {
            calls.barrier();
        }
    }
}
