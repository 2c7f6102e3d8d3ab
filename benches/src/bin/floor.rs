//! The public API beside the bare hardware. Arguments select rows by a part of their name.
//!
//!     nearwire run -n 2 -- target/release/floor
//!
//! In a "touched" row the sender writes, and the receiver reads, every byte.

use std::ptr::NonNull;

use nearwire::{Channel, Tag, World};
use nearwire_benches::bare::{Bare, LARGEST};
use nearwire_benches::{Arena, WINDOW, agree_over, consume, ping_pong, produce, window};

const DATA: Tag = 1;
const SIZES: [usize; 7] = [256, 4 << 10, 12_000, 64 << 10, 300_000, 1 << 20, LARGEST];

struct Bench<A> {
    arena: Arena<A>,
    world: World,
    channel: Channel,
    bare: Bare,
    leads: bool,
}

fn main() -> nearwire::Result<()> {
    let world = nearwire::init()?;
    assert_eq!(world.size(), 2, "start this with `nearwire run -n 2 --`");
    let (leads, channel) = (world.rank() == 0, world.channel(1 - world.rank())?);
    let (arena, bare) = (
        Arena::new(leads, agree_over(&channel, leads), ["nearwire", "bare"]),
        Bare::new(&channel, leads),
    );
    let mut bench = Bench { arena, world, channel: channel.clone(), bare, leads };
    bench.small();
    for row in [Bench::copied, Bench::streamed, Bench::loaned, Bench::windowed, Bench::allocated] {
        SIZES.into_iter().for_each(|len| row(&mut bench, len));
    }
    Ok(())
}

impl<A: FnMut(f64) -> f64> Bench<A> {
    fn small(&mut self) {
        let Self { arena, world, channel, bare, leads } = self;
        let (leads, any, mut value) = (*leads, world.any(), 0u64);
        let send = |value: &mut u64| channel.send(DATA, value).unwrap();
        let receive = |value: &mut u64| _ = channel.recv_into(DATA, value).unwrap();
        let receive_any = |value: &mut u64| _ = any.recv_into(DATA, value).unwrap();
        let mut ring = || ping_pong(leads, bare, Bare::push, Bare::pop);
        arena.duel(
            "8 B latency / ring",
            2,
            || ping_pong(leads, &mut value, send, receive),
            &mut ring,
        );
        arena.duel(
            "8 B latency, any source / ring",
            2,
            || ping_pong(leads, &mut value, send, receive_any),
            &mut ring,
        );
        let lend = |value: &mut u64| {
            let mut loan = channel.loan(1).unwrap();
            loan[0] = *value;
            loan.send(DATA).unwrap();
        };
        let view = |value: &mut u64| *value = channel.recv(DATA).unwrap()[0];
        arena.duel(
            "8 B latency, loan / ring",
            2,
            || ping_pong(leads, &mut value, lend, view),
            &mut ring,
        );

        let mut ring_window = || window(leads, bare, Bare::push, Bare::pop);
        arena.duel(
            "8 B stream / ring_window",
            WINDOW,
            || window(leads, &mut value, send, receive),
            &mut ring_window,
        );
        let mut values = [0u64; WINDOW as usize];
        let scoped = || {
            let requests = world.scope(|scope| {
                values.iter_mut().try_for_each(|value| match leads {
                    true => scope.isend(channel, DATA, value).map(drop),
                    false => scope.irecv(channel, DATA, value).map(drop),
                })
            });
            requests.unwrap();
            if leads { receive(&mut value) } else { send(&mut value) }
        };
        arena.duel("8 B stream, nonblocking / ring_window", WINDOW, scoped, &mut ring_window);
        arena.duel("barrier / exchange", 1, || world.barrier().unwrap(), || bare.meet());
    }

    fn copied(&mut self, len: usize) {
        let Self { arena, channel, bare, leads, .. } = self;
        let mut buffers = (vec![1; len], vec![1; len]);
        let (send, receive) = touched(channel);
        let (bare_send, bare_receive) = bare_touched(len);
        let ours = || ping_pong(*leads, &mut buffers, send, receive);
        let name = format!("{len} B latency, touched / two_copy");
        arena.duel(&name, 2, ours, || ping_pong(*leads, bare, bare_send, bare_receive));
    }

    fn streamed(&mut self, len: usize) {
        let Self { arena, channel, bare, leads, .. } = self;
        let mut buffers = (vec![1; len], vec![1; len]);
        let (send, receive) = touched(channel);
        let (bare_send, bare_receive) = bare_touched(len);
        // A long window of large messages would outlast a slice many times over.
        let count = (LARGEST / len).clamp(1, WINDOW as usize) as u32;
        let ours = || {
            (0..count)
                .for_each(|_| if *leads { send(&mut buffers) } else { receive(&mut buffers) });
            acknowledge(channel, *leads);
        };
        let theirs = || {
            (0..count).for_each(|_| if *leads { bare_send(bare) } else { bare_receive(bare) });
            if *leads { bare.pop() } else { bare.push() }
        };
        arena.duel(&format!("{len} B stream, touched / two_copy"), count, ours, theirs);
    }

    fn loaned(&mut self, len: usize) {
        let Self { arena, channel, bare, leads, .. } = self;
        let lend = |(): &mut ()| {
            let mut loan = channel.loan(len).unwrap();
            produce(&mut loan);
            loan.send(DATA).unwrap();
        };
        let view = |(): &mut ()| consume(&channel.recv(DATA).unwrap());
        let bare_lend = |bare: &mut Bare| {
            produce(bare.buffer(0, len));
            bare.push();
        };
        let bare_view = |bare: &mut Bare| {
            bare.pop();
            consume(bare.their_outgoing(len));
        };
        let name = format!("{len} B latency, loan, touched / loan");
        arena.duel(
            &name,
            2,
            || ping_pong(*leads, &mut (), lend, view),
            || ping_pong(*leads, bare, bare_lend, bare_view),
        );
    }

    /// As in the OSU benchmarks, a whole window of requests uses one buffer. That takes the raw form.
    #[allow(unsafe_code)]
    fn windowed(&mut self, len: usize) {
        let Self { arena, channel, bare, leads, .. } = self;
        let (mut buffer, mut requests) = (vec![1u8; len], Vec::<nearwire::raw::Operation>::new());
        let bytes = NonNull::from(&mut buffer[..]);
        let ours = || {
            // SAFETY: the buffer outlives the requests, and nothing reads what they write.
            let start = |_| unsafe {
                match *leads {
                    true => nearwire::raw::isend(channel, DATA, bytes, false).unwrap(),
                    false => nearwire::raw::irecv(channel, DATA, bytes, false).unwrap(),
                }
            };
            requests.extend((0..WINDOW).map(start));
            requests.drain(..).for_each(|request| _ = request.wait().unwrap());
            acknowledge(channel, *leads);
        };
        let theirs = || {
            bare.meet();
            (0..WINDOW).for_each(|_| bare.kernel_copy_half(len));
            bare.meet();
        };
        arena.duel(&format!("{len} B window, untouched / cma_both"), WINDOW, ours, theirs);
    }

    fn allocated(&mut self, len: usize) {
        let Self { arena, channel, bare, leads, .. } = self;
        let mut buffers = (channel.alloc::<u8>(len).unwrap(), channel.alloc::<u8>(len).unwrap());
        let send =
            |buffers: &mut (nearwire::Buffer<u8>, _)| channel.send(DATA, &buffers.0).unwrap();
        let receive = |buffers: &mut (_, nearwire::Buffer<u8>)| {
            _ = channel.recv_into(DATA, &mut buffers.1).unwrap()
        };
        let theirs = || {
            ping_pong(
                *leads,
                bare,
                |bare| bare.heap_copy_half(true, len),
                |bare| bare.heap_copy_half(false, len),
            )
        };
        let name = format!("{len} B latency, alloc, untouched / heap_both");
        arena.duel(&name, 2, || ping_pong(*leads, &mut buffers, send, receive), theirs);

        let (send, receive) = touched(channel);
        let bare_send = |bare: &mut Bare| {
            produce(bare.buffer(0, len));
            bare.heap_copy_half(true, len);
        };
        let bare_receive = |bare: &mut Bare| {
            bare.heap_copy_half(false, len);
            consume(bare.buffer(1, len));
        };
        let name = format!("{len} B latency, alloc, touched / heap_both");
        arena.duel(
            &name,
            2,
            || ping_pong(*leads, &mut buffers, send, receive),
            || ping_pong(*leads, bare, bare_send, bare_receive),
        );
    }
}

fn acknowledge(channel: &Channel, leads: bool) {
    if leads { channel.recv_into(DATA, &mut ()).map(drop) } else { channel.send(DATA, &()) }
        .unwrap();
}

type Buffers<B> = (B, B);

/// A send from the first of two buffers, and a receive into the second.
fn touched<B: std::ops::DerefMut<Target = [u8]>>(
    channel: &Channel,
) -> (impl Fn(&mut Buffers<B>) + Copy, impl Fn(&mut Buffers<B>) + Copy) {
    let send = |(outgoing, _): &mut (B, B)| {
        produce(outgoing);
        channel.send(DATA, &outgoing[..]).unwrap();
    };
    let receive = |(_, incoming): &mut (B, B)| {
        channel.recv_into(DATA, &mut incoming[..]).unwrap();
        consume(incoming);
    };
    (send, receive)
}

fn bare_touched(len: usize) -> (impl Fn(&mut Bare) + Copy, impl Fn(&mut Bare) + Copy) {
    let send = move |bare: &mut Bare| {
        produce(&mut bare.outgoing[..len]);
        bare.chunked_send(len);
    };
    let receive = move |bare: &mut Bare| {
        bare.chunked_receive(len);
        consume(&bare.incoming[..len]);
    };
    (send, receive)
}
