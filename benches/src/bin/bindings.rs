//! Times calls of the C API and of the MPI layer, in their shared libraries, beside the Rust calls.
//!
//!     nearwire run -n 2 -- target/release/bindings
//!
//! Messages to the rank itself never wait, so those rows show the cost of the calls alone.

#![allow(unsafe_code, reason = "calls into C")]

use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::ptr::null_mut;

use libloading::Library;
use nearwire::{Channel, Config, Sum};
use nearwire_benches::{Arena, WINDOW, agree_over, ping_pong, window};

type Pointer = *mut c_void;

const NW_DOUBLE: c_int = 109;
const NW_SUM: c_int = 200;
const NW_FOREVER: f64 = 1e30;
const MPI_SUM: usize = 0x21;
const MPI_COMM_WORLD: usize = 0x101;
const MPI_COMM_SELF: usize = 0x102;
const MPI_DOUBLE: usize = 0x214;
const MPI_BYTE: usize = 0x247;

/// Looks up a function, and gives a closure that calls it and checks its result.
macro_rules! function {
    ($library:expr, $name:ident($($argument:ident: $type:ty),* $(,)?)) => {{
        // SAFETY: this is its type in the header.
        let function = *unsafe { $library.get::<unsafe extern "C" fn($($type),*) -> c_int>(stringify!($name)) }.unwrap();
        // SAFETY: the rows pass live handles, and buffers of the stated lengths.
        move |$($argument: $type),*| assert!(unsafe { function($($argument),*) } == 0)
    }};
}

fn open(name: &str) -> Library {
    // SAFETY: our own libraries, which run nothing when loaded.
    unsafe { Library::new(std::env::current_exe().unwrap().with_file_name(name)) }.unwrap()
}

fn address<T>(value: &mut T) -> Pointer {
    std::ptr::from_mut(black_box(value)).cast()
}

/// The calls that the rows are made of. `P` names a peer.
struct Binding<P, S, R, E, B, A> {
    name: &'static str,
    peers: [P; 2],
    send: S,
    receive: R,
    /// Starts a receive and a send, and waits for each.
    exchange: E,
    barrier: B,
    /// Within this rank, or between the two.
    allreduce: A,
}

fn main() -> nearwire::Result<()> {
    let (c, mpi) = (open("libnearwire_c.so"), open("libmpi_abi.so"));
    let (mut rank, mut size) = (0, 0);
    function!(mpi, MPI_Init(argc: Pointer, argv: Pointer))(null_mut(), null_mut());
    function!(mpi, MPI_Comm_rank(comm: usize, rank: *mut c_int))(MPI_COMM_WORLD, &raw mut rank);
    function!(mpi, MPI_Comm_size(comm: usize, size: *mut c_int))(MPI_COMM_WORLD, &raw mut size);
    assert_eq!(size, 2, "run this on two ranks");

    type Allgather<'a> = &'a dyn Fn(*const u8, *mut u8, usize);
    extern "C" fn forward(
        own: *const u8,
        all: *mut u8,
        len: usize,
        allgather: &Allgather,
    ) -> c_int {
        allgather(own, all, len);
        0
    }
    let gather = function!(
        mpi,
        MPI_Allgather(a: *const u8, b: c_int, c: usize, d: *mut u8, e: c_int, f: usize, g: usize)
    );
    let allgather: Allgather = &|own, all, len| {
        gather(own, len as c_int, MPI_BYTE, all, len as c_int, MPI_BYTE, MPI_COMM_WORLD)
    };
    let world = Config::from_env()?.init_with(rank as usize, 2, |own, all| {
        allgather(own.as_ptr(), all.as_mut_ptr(), own.len());
        Ok::<_, String>(())
    })?;
    let mut group = null_mut();
    let start = function!(
        c,
        nw_init_with(a: Pointer, b: c_int, c: c_int, d: *const (), e: &Allgather, f: *mut Pointer)
    );
    start(null_mut(), rank, 2, forward as *const (), &allgather, &raw mut group);

    let peers = [rank, 1 - rank];
    let channels = peers.map(|peer| world.channel(peer as usize).unwrap());
    let mut arena = Arena::new(rank == 0, agree_over(&channels[1], rank == 0), ["binding", "Rust"]);

    let c_peers = peers.map(|peer| {
        let mut channel = null_mut();
        function!(c, nw_channel_new(a: Pointer, b: c_int, c: *mut Pointer))(
            group,
            peer,
            &raw mut channel,
        );
        channel
    });
    let mut groups = [null_mut(), group];
    function!(c, nw_subgroup(a: Pointer, b: &c_int, c: usize, d: *mut Pointer))(
        group,
        &rank,
        1,
        &raw mut groups[0],
    );
    let send = function!(c, nw_send(a: Pointer, b: c_int, c: Pointer, d: usize));
    let recv = function!(c, nw_recv(a: Pointer, b: c_int, c: Pointer, d: usize, e: Pointer));
    let isend = function!(c, nw_isend(a: Pointer, b: c_int, c: Pointer, d: usize, e: *mut Pointer));
    let irecv = function!(c, nw_irecv(a: Pointer, b: c_int, c: Pointer, d: usize, e: *mut Pointer));
    let wait = function!(c, nw_wait(a: *mut Pointer, b: Pointer));
    let barrier = function!(c, nw_barrier(a: Pointer));
    let allreduce = function!(
        c,
        nw_allreduce(a: Pointer, b: Pointer, c: Pointer, d: usize, e: c_int, f: c_int)
    );
    let binding = Binding {
        name: "C",
        peers: c_peers,
        send: |to, data| send(to, 0, data, 8),
        receive: |from, buffer| recv(from, 0, buffer, 8, null_mut()),
        exchange: |peer, data, buffer| {
            let mut requests = [null_mut(); 2];
            irecv(peer, 0, buffer, 8, &raw mut requests[0]);
            isend(peer, 0, data, 8, &raw mut requests[1]);
            requests.iter_mut().for_each(|request| wait(request, null_mut()));
        },
        barrier: || barrier(group),
        allreduce: |index: usize, data, result| {
            allreduce(groups[index], data, result, 1, NW_DOUBLE, NW_SUM)
        },
    };
    binding.race(&mut arena, &world, &channels);

    let loan = function!(c, nw_loan_new(a: Pointer, b: usize, c: *mut Pointer, d: *mut Pointer));
    let publish = function!(c, nw_loan_send(a: *mut Pointer, b: c_int, c: usize, d: f64));
    let view = function!(
        c,
        nw_recv_in_place(
            a: Pointer,
            b: c_int,
            c: f64,
            d: *mut Pointer,
            e: *mut Pointer,
            f: Pointer,
        )
    );
    let release = function!(c, nw_message_free(a: *mut Pointer));
    let in_c = || {
        let (mut handle, mut data) = (null_mut(), null_mut());
        loan(c_peers[0], 256, &raw mut handle, &raw mut data);
        publish(&raw mut handle, 0, 256, NW_FOREVER);
        view(c_peers[0], 0, NW_FOREVER, &raw mut handle, &raw mut data, null_mut());
        release(&raw mut handle);
    };
    arena.duel("C: to itself, each of 4 calls of a loan", 4, in_c, || {
        channels[0].loan::<u8>(256).unwrap().send(0).unwrap();
        black_box(channels[0].recv::<u8>(0).unwrap().as_ptr());
    });

    let send =
        function!(mpi, MPI_Send(a: Pointer, b: c_int, c: usize, d: c_int, e: c_int, f: usize));
    let recv = function!(
        mpi,
        MPI_Recv(a: Pointer, b: c_int, c: usize, d: c_int, e: c_int, f: usize, g: Pointer)
    );
    let isend = function!(
        mpi,
        MPI_Isend(a: Pointer, b: c_int, c: usize, d: c_int, e: c_int, f: usize, g: *mut usize)
    );
    let irecv = function!(
        mpi,
        MPI_Irecv(a: Pointer, b: c_int, c: usize, d: c_int, e: c_int, f: usize, g: *mut usize)
    );
    let wait = function!(mpi, MPI_Wait(a: *mut usize, b: Pointer));
    let barrier = function!(mpi, MPI_Barrier(a: usize));
    let allreduce = function!(
        mpi,
        MPI_Allreduce(a: Pointer, b: Pointer, c: c_int, d: usize, e: usize, f: usize)
    );
    let binding = Binding {
        name: "MPI",
        peers,
        send: |to, data| send(data, 1, MPI_DOUBLE, to, 0, MPI_COMM_WORLD),
        receive: |from, buffer| recv(buffer, 1, MPI_DOUBLE, from, 0, MPI_COMM_WORLD, null_mut()),
        exchange: |peer, data, buffer| {
            let mut requests = [0; 2];
            irecv(buffer, 1, MPI_DOUBLE, peer, 0, MPI_COMM_WORLD, &raw mut requests[0]);
            isend(data, 1, MPI_DOUBLE, peer, 0, MPI_COMM_WORLD, &raw mut requests[1]);
            requests.iter_mut().for_each(|request| wait(request, null_mut()));
        },
        barrier: || barrier(MPI_COMM_WORLD),
        allreduce: |index: usize, data, result| {
            allreduce(data, result, 1, MPI_DOUBLE, MPI_SUM, [MPI_COMM_SELF, MPI_COMM_WORLD][index])
        },
    };
    binding.race(&mut arena, &world, &channels);

    function!(c, nw_finalize(a: *mut Pointer))(&raw mut group);
    function!(mpi, MPI_Finalize())();
    // Their threads' destructors run at exit.
    std::mem::forget((c, mpi));
    Ok(())
}

impl<P: Copy, S, R, E, B, A> Binding<P, S, R, E, B, A>
where
    S: Fn(P, Pointer),
    R: Fn(P, Pointer),
    E: Fn(P, Pointer, Pointer),
    B: Fn(),
    A: Fn(usize, Pointer, Pointer),
{
    fn race(
        &self,
        arena: &mut Arena<impl FnMut(f64) -> f64>,
        world: &nearwire::World,
        channels: &[Channel; 2],
    ) {
        let (is_leader, row) = (world.rank() == 0, |name| format!("{}: {name}", self.name));
        let [mut a, mut b, mut c, mut d] = [0.0f64; 4];
        let (peer, channel) = (|index: usize| self.peers[index], |index: usize| &channels[index]);
        let send = |to| move |value: &mut f64| (self.send)(peer(to), address(value));
        let receive = |from| move |value: &mut f64| (self.receive)(peer(from), address(value));
        let rust_send =
            |to| move |value: &mut f64| channel(to).send(0, black_box(&*value)).unwrap();
        let rust_receive =
            |from| move |value: &mut f64| _ = channel(from).recv_into(0, black_box(value)).unwrap();
        arena.duel(
            &row("to itself, each of send and receive"),
            2,
            || ping_pong(true, &mut a, send(0), receive(0)),
            || ping_pong(true, &mut b, rust_send(0), rust_receive(0)),
        );
        arena.duel(
            &row("to itself, each of 2 starts and 2 waits"),
            4,
            || (self.exchange)(peer(0), address(&mut a), address(&mut b)),
            || {
                let done = world.scope(|scope| {
                    let receive = scope.irecv(channel(0), 0, &mut c)?;
                    let send = scope.isend(channel(0), 0, &d)?;
                    receive.wait()?;
                    Ok(send.wait().map(drop)?)
                });
                done.unwrap();
            },
        );
        arena.duel(
            &row("8 B latency"),
            2,
            || ping_pong(is_leader, &mut a, send(1), receive(1)),
            || ping_pong(is_leader, &mut b, rust_send(1), rust_receive(1)),
        );
        arena.duel(
            &row("8 B stream"),
            WINDOW,
            || window(is_leader, &mut a, send(1), receive(1)),
            || window(is_leader, &mut b, rust_send(1), rust_receive(1)),
        );
        arena.duel(&row("barrier"), 1, &self.barrier, || world.barrier().unwrap());
        let groups = [world.subgroup(&[world.rank()]).unwrap(), nearwire::Group::clone(world)];
        for (index, name) in ["alone, 8 B allreduce", "8 B allreduce"].into_iter().enumerate() {
            arena.duel(
                &row(name),
                1,
                || (self.allreduce)(index, address(&mut a), address(&mut b)),
                || groups[index].allreduce_into(black_box(&c), &mut d, Sum).unwrap(),
            );
        }
    }
}
