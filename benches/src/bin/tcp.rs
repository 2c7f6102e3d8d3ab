//! The public API over TCP on loopback, beside a bare socket that is polled without a pause.
//!
//!     nearwire run -n 2 -- target/release/tcp

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};

use nearwire::{Channel, Config, Tag};
use nearwire_benches::{Arena, WINDOW, agree_over, ping_pong, window};

const DATA: Tag = 1;

fn main() -> nearwire::Result<()> {
    let world = Config::from_env()?.set("transports", "tcp")?.set("interfaces", "lo")?.init()?;
    assert_eq!(world.size(), 2, "start this with `nearwire run -n 2 --`");
    let (leads, channel) = (world.rank() == 0, world.channel(1 - world.rank())?);
    let socket = bare_socket(&channel, leads).unwrap();
    let mut arena = Arena::new(leads, agree_over(&channel, leads), ["nearwire", "bare"]);
    let send = |bytes: &mut Vec<u8>| channel.send(DATA, bytes).unwrap();
    let receive = |bytes: &mut Vec<u8>| _ = channel.recv_into(DATA, bytes).unwrap();
    let write = |bytes: &mut Vec<u8>| until_done(bytes, |rest| (&socket).write(rest));
    let read = |bytes: &mut Vec<u8>| until_done(bytes, |rest| (&socket).read(rest));
    for len in [8, 1000, 12_000, 64 << 10, 1 << 20, 4 << 20] {
        let (ours, theirs) = (&mut vec![1; len], &mut vec![1; len]);
        arena.duel(
            &format!("{len} B latency, TCP / socket"),
            2,
            || ping_pong(leads, ours, send, receive),
            || ping_pong(leads, theirs, write, read),
        );
        if len <= 64 << 10 {
            arena.duel(
                &format!("{len} B stream, TCP / socket"),
                WINDOW,
                || window(leads, ours, send, receive),
                || window(leads, theirs, write, read),
            );
        }
    }
    Ok(())
}

fn bare_socket(channel: &Channel, leads: bool) -> Result<TcpStream, Box<dyn std::error::Error>> {
    let socket = if leads {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        channel.send(DATA, &listener.local_addr()?.port())?;
        listener.accept()?.0
    } else {
        TcpStream::connect((Ipv4Addr::LOCALHOST, channel.recv::<u16>(DATA)?[0]))?
    };
    socket.set_nodelay(true)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

fn until_done(mut rest: &mut [u8], mut step: impl FnMut(&mut [u8]) -> std::io::Result<usize>) {
    while !rest.is_empty() {
        match step(rest) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            count => rest = &mut rest[count.unwrap()..],
        }
    }
}
