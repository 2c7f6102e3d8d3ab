//! The calls of `peers/calls.h`: in a shared object, or in nearwire's Rust API.
//!
//! A window of requests shares one buffer, as in the OSU benchmarks, so buffers are raw.

use std::ffi::c_int;
use std::path::Path;
use std::ptr::NonNull;

use bytemuck::{cast_slice, cast_slice_mut};
use libloading::Library;
use nearwire::{Channel, Receiver, Sum, World, raw};

pub const ANY_SOURCE: c_int = -1;

/// Part of a buffer that is never freed, and whose contents do not matter.
#[derive(Clone, Copy)]
pub struct Bytes {
    pub start: *mut u8,
    pub len: usize,
}

impl Bytes {
    #[inline(always)]
    fn raw(self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(NonNull::new(self.start).unwrap(), self.len)
    }

    #[inline(always)]
    fn get(self) -> &'static mut [u8] {
        // SAFETY: the buffer lives on, and no call gets the same one twice.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Collective {
    Broadcast,
    Reduce,
    Allreduce,
    Scan,
    ReduceScatter,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
}

pub const COLLECTIVES: [(Collective, &str); 9] = [
    (Collective::Broadcast, "broadcast"),
    (Collective::Reduce, "reduce"),
    (Collective::Allreduce, "allreduce"),
    (Collective::Scan, "scan"),
    (Collective::ReduceScatter, "reduce_scatter"),
    (Collective::Gather, "gather"),
    (Collective::Scatter, "scatter"),
    (Collective::Allgather, "allgather"),
    (Collective::Alltoall, "alltoall"),
];

pub trait Interface {
    fn alloc(&self, len: usize) -> *mut u8;
    fn send(&self, peer: c_int, tag: c_int, data: Bytes);
    fn receive(&self, peer: c_int, tag: c_int, buffer: Bytes);
    fn exchange(&self, peer: c_int, tag: c_int, data: Bytes, buffer: Bytes);
    fn start_send(&mut self, peer: c_int, tag: c_int, data: Bytes);
    fn start_receive(&mut self, peer: c_int, tag: c_int, buffer: Bytes);
    fn wait_all(&mut self);
    fn lend(&self, peer: c_int, tag: c_int, spare: Bytes, fill: impl FnOnce(Bytes));
    fn view(&self, peer: c_int, tag: c_int, spare: Bytes, read: impl FnOnce(Bytes));
    fn barrier(&self);
    /// The buffers have the length of one rank's part, and room behind that for the others'.
    fn collective(&self, which: Collective, data: Bytes, result: Bytes);
    /// The send and the receive.
    fn strided(&self) -> Option<[Transfer; 2]>;
}

pub type Transfer = extern "C" fn(c_int, c_int, *mut u8, usize);

/// A shared object that stays loaded.
pub struct Object(&'static Library);

impl Object {
    pub fn open(path: &Path) -> Self {
        // SAFETY: the benchmark's own objects, and the libraries under test.
        Self(Box::leak(unsafe { Library::new(path) }.unwrap().into()))
    }

    /// `F` must be its type in `calls.h` or `touch.c`.
    pub fn function<F: Copy>(&self, name: &str) -> Option<F> {
        // SAFETY: each caller below names the type that the C source gives it.
        unsafe { self.0.get::<F>(format!("bench_{name}")) }.ok().map(|function| *function)
    }
}

macro_rules! shared {
    ($($name:ident: $type:ty,)*) => {
        pub struct Shared {
            $(pub $name: $type,)*
            collectives: [extern "C" fn(*mut u8, *mut u8, usize); COLLECTIVES.len()],
            strided: Option<[Transfer; 2]>,
        }

        impl Shared {
            pub fn open(path: &Path) -> Self {
                let object = Object::open(path);
                let strided = object.function("send_strided").zip(object.function("receive_strided"));
                Self {
                    $($name: object.function(stringify!($name)).unwrap(),)*
                    collectives: COLLECTIVES.map(|(_, name)| object.function(name).unwrap()),
                    strided: strided.map(Into::into),
                }
            }
        }
    };
}

shared! {
    start: extern "C" fn(),
    finish: extern "C" fn(),
    alloc: extern "C" fn(usize) -> *mut u8,
    send: Transfer,
    receive: Transfer,
    exchange: extern "C" fn(c_int, c_int, *mut u8, *mut u8, usize),
    start_send: Transfer,
    start_receive: Transfer,
    wait_all: extern "C" fn(),
    loan: extern "C" fn(c_int, *mut u8, usize) -> *mut u8,
    send_loan: Transfer,
    view: extern "C" fn(c_int, c_int, *mut u8, usize) -> *mut u8,
    end_view: extern "C" fn(),
    barrier: extern "C" fn(),
}

impl Interface for Shared {
    fn alloc(&self, len: usize) -> *mut u8 {
        (self.alloc)(len)
    }

    fn send(&self, peer: c_int, tag: c_int, data: Bytes) {
        (self.send)(peer, tag, data.start, data.len);
    }

    fn receive(&self, peer: c_int, tag: c_int, buffer: Bytes) {
        (self.receive)(peer, tag, buffer.start, buffer.len);
    }

    fn exchange(&self, peer: c_int, tag: c_int, data: Bytes, buffer: Bytes) {
        (self.exchange)(peer, tag, data.start, buffer.start, data.len);
    }

    fn start_send(&mut self, peer: c_int, tag: c_int, data: Bytes) {
        (self.start_send)(peer, tag, data.start, data.len);
    }

    fn start_receive(&mut self, peer: c_int, tag: c_int, buffer: Bytes) {
        (self.start_receive)(peer, tag, buffer.start, buffer.len);
    }

    fn wait_all(&mut self) {
        (self.wait_all)();
    }

    fn lend(&self, peer: c_int, tag: c_int, spare: Bytes, fill: impl FnOnce(Bytes)) {
        let start = (self.loan)(peer, spare.start, spare.len);
        fill(Bytes { start, ..spare });
        (self.send_loan)(peer, tag, start, spare.len);
    }

    fn view(&self, peer: c_int, tag: c_int, spare: Bytes, read: impl FnOnce(Bytes)) {
        read(Bytes { start: (self.view)(peer, tag, spare.start, spare.len), ..spare });
        (self.end_view)();
    }

    fn barrier(&self) {
        (self.barrier)();
    }

    fn collective(&self, which: Collective, data: Bytes, result: Bytes) {
        self.collectives[which as usize](data.start, result.start, data.len);
    }

    fn strided(&self) -> Option<[Transfer; 2]> {
        self.strided
    }
}

pub struct Rust {
    world: World,
    channels: Vec<Channel>,
    any: Receiver,
    requests: Vec<raw::Operation>,
}

impl Rust {
    pub fn new(world: World) -> Self {
        let channels = (0..world.size()).map(|rank| world.channel(rank).unwrap()).collect();
        Self { channels, any: world.any(), requests: Vec::new(), world }
    }

    #[inline(always)]
    fn to(&self, peer: c_int) -> &Channel {
        &self.channels[peer as usize]
    }
}

impl Interface for Rust {
    fn alloc(&self, len: usize) -> *mut u8 {
        Box::leak(Box::new(self.world.alloc::<u8>(len).unwrap())).as_mut_ptr()
    }

    #[inline(always)]
    fn send(&self, peer: c_int, tag: c_int, data: Bytes) {
        self.to(peer).send(tag as _, data.get()).unwrap();
    }

    #[inline(always)]
    fn receive(&self, peer: c_int, tag: c_int, buffer: Bytes) {
        let source = if peer == ANY_SOURCE { &self.any } else { self.to(peer) };
        source.recv_into(tag as _, buffer.get()).unwrap();
    }

    fn exchange(&self, peer: c_int, tag: c_int, data: Bytes, buffer: Bytes) {
        let other = self.to(peer);
        other.sendrecv(tag as _, data.get(), other, tag as _, buffer.get()).unwrap();
    }

    #[inline(always)]
    fn start_send(&mut self, peer: c_int, tag: c_int, data: Bytes) {
        // SAFETY: the buffer lives on, and is left alone until `wait_all`.
        let request = unsafe { raw::isend(self.to(peer), tag as _, data.raw(), false) };
        self.requests.push(request.unwrap());
    }

    #[inline(always)]
    fn start_receive(&mut self, peer: c_int, tag: c_int, buffer: Bytes) {
        // SAFETY: as in `start_send`.
        let request = unsafe { raw::irecv(self.to(peer), tag as _, buffer.raw(), false) };
        self.requests.push(request.unwrap());
    }

    fn wait_all(&mut self) {
        self.requests.drain(..).for_each(|request| _ = request.wait().unwrap());
    }

    #[inline(always)]
    fn lend(&self, peer: c_int, tag: c_int, spare: Bytes, fill: impl FnOnce(Bytes)) {
        let mut loan = self.to(peer).loan::<u8>(spare.len).unwrap();
        fill(Bytes { start: loan.as_mut_ptr(), ..spare });
        loan.send(tag as _).unwrap();
    }

    #[inline(always)]
    fn view(&self, peer: c_int, tag: c_int, spare: Bytes, read: impl FnOnce(Bytes)) {
        let message = self.to(peer).recv::<u8>(tag as _).unwrap();
        read(Bytes { start: message.as_ptr().cast_mut(), ..spare });
    }

    fn barrier(&self) {
        self.world.barrier().unwrap();
    }

    #[inline(always)]
    fn collective(&self, which: Collective, data: Bytes, result: Bytes) {
        let world = &self.world;
        let all = |part: Bytes| Bytes { len: part.len * world.size(), ..part };
        let from = |bytes: Bytes| cast_slice::<u8, i64>(bytes.get());
        let to = |bytes: Bytes| cast_slice_mut::<u8, i64>(bytes.get());
        match which {
            Collective::Broadcast => world.broadcast(0, to(result)),
            Collective::Reduce => world.reduce(0, from(data), to(result), Sum),
            Collective::Allreduce => world.allreduce_into(from(data), to(result), Sum),
            Collective::Scan => world.scan(to(result), Sum),
            Collective::ReduceScatter => world.reduce_scatter(from(all(data)), to(result), Sum),
            Collective::Gather => world.gather(0, from(data), to(all(result))),
            Collective::Scatter => world.scatter(0, from(all(data)), to(result)),
            Collective::Allgather => world.allgather(from(data), to(all(result))),
            Collective::Alltoall => world.alltoall(from(all(data)), to(all(result))),
        }
        .unwrap();
    }

    fn strided(&self) -> Option<[Transfer; 2]> {
        None
    }
}
