//! Strangers who say arbitrary things to a listener, or answer a caller with them. None may get in.
//!
//! The user's own processes do get in, so one with an arbitrary card only must not do harm.

use std::fs::File;
use std::io::{IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use arbitrary::{Arbitrary, Unstructured};
use nearwire::fuzzing::{Address, Preamble};
use nearwire::{Config, Error, Listener};
use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg, sockopt};

#[derive(Arbitrary)]
enum Words<'a> {
    Raw(&'a [u8]),
    /// Behind a right preamble, which on TCP has their length.
    Framed(&'a [u8]),
    /// Behind a preamble with any number in it.
    Announced(u32, &'a [u8]),
    /// A well-formed message of the TCP handshake: its variant, and fields that fill any of them.
    Greeting(u8, [u8; 32]),
}

impl Words<'_> {
    fn bytes(&self) -> Vec<u8> {
        let framed = |word, body: &[u8]| [bytemuck::bytes_of(&Preamble::new(word)), body].concat();
        match *self {
            Self::Raw(bytes) => bytes.into(),
            Self::Framed(body) => framed(body.len() as u32, body),
            Self::Announced(word, body) => framed(word >> (word % 32), body),
            Self::Greeting(variant, fields) => framed(33, &[&[variant % 6], &fields[..]].concat()),
        }
    }
}

/// What a card may have in the place of each of its descriptors.
#[derive(Arbitrary)]
enum Descriptor<'a> {
    Memory { len: u32, seals: u8, start: &'a [u8] },
    Event { is_set: bool },
    Null,
}

impl Descriptor<'_> {
    fn open(&self) -> OwnedFd {
        match *self {
            Self::Memory { len, seals, start } => {
                let file = File::from(memfd_create("card", MemfdFlags::ALLOW_SEALING).unwrap());
                file.write_all_at(start, 0).unwrap();
                file.set_len((len >> (len % 32)).into()).unwrap();
                fcntl_add_seals(&file, SealFlags::from_bits_retain(u32::from(seals % 32))).unwrap();
                file.into()
            }
            Self::Event { is_set } => eventfd(is_set.into(), EventfdFlags::NONBLOCK).unwrap(),
            Self::Null => File::open("/dev/null").unwrap().into(),
        }
    }
}

fn config() -> Config {
    let config = crate::config().set("token", "known to no stranger").unwrap();
    config.set("transports", "shm,tcp").unwrap().set("start_timeout", "200 ms").unwrap()
}

fn assert_nobody_is_accepted(listener: &Listener) {
    match listener.try_accept() {
        Ok(None) | Err(Error::Version { .. }) => {}
        other => panic!("a stranger caused {other:?}"),
    }
}

/// A reset leaves no port in TIME_WAIT, of which there would soon be too many.
fn abrupt(stream: TcpStream) -> TcpStream {
    sockopt::set_socket_linger(&stream, Some(Duration::ZERO)).unwrap();
    stream.set_nodelay(true).map(|()| stream).unwrap()
}

fn call_a_port(script: &[(bool, Words)]) {
    thread_local!(static LISTENER: Listener = config().listen("127.0.0.1:0").unwrap());
    LISTENER.with(|listener| {
        let mut streams = [(); 2].map(|()| abrupt(TcpStream::connect(listener.address()).unwrap()));
        for (is_second, words) in script {
            let _ = streams[usize::from(*is_second)].write_all(&words.bytes());
            assert_nobody_is_accepted(listener);
        }
        drop(streams);
        assert_nobody_is_accepted(listener);
    });
}

/// A new listener, and two sockets that have called it.
fn meet_locally() -> (Listener, [OwnedFd; 2]) {
    let name = format!("local:fuzz-{}", std::process::id());
    let listener = config().listen(&name).unwrap();
    (listener, [(); 2].map(|()| Address::parse(&name).unwrap().connect().unwrap().unwrap()))
}

fn show_a_card(data: &mut Unstructured) {
    let Ok((identity, link, fences)) = data.arbitrary::<([u32; 6], u32, u32)>() else { return };
    let details = [&identity[..], &[link >> (link % 32), fences], &[!0; 32]].concat();
    // The variant, and the 160 bytes of the details as a varint.
    let body = [&[0, 160, 1], bytemuck::cast_slice(&details)].concat();
    let packet = Words::Announced(0, &body).bytes();
    let files: Vec<_> = crate::sequence(data, 4).iter().map(Descriptor::open).collect();
    let descriptors: Vec<_> = files.iter().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    let (listener, [socket, _]) = meet_locally();
    sendmsg(&socket, &[IoSlice::new(&packet)], &mut control, SendFlags::NOSIGNAL).unwrap();
    let Ok(Some(channel)) = listener.try_accept() else { return };
    for len in [8, 1000, 20_000, 8] {
        let _ = channel.try_send(0, &vec![0u8; len]);
        // A file that could shrink under our mappings would be a SIGBUS.
        files.iter().for_each(|file| _ = rustix::fs::ftruncate(file, 0));
        assert!(!matches!(channel.try_recv::<u8>(0), Ok(Some(_))), "nothing was sent");
    }
}

fn call_a_name(script: &[(bool, Words)]) {
    let (listener, sockets) = meet_locally();
    for (is_second, words) in script {
        let _ = rustix::net::send(
            &sockets[usize::from(*is_second)],
            &words.bytes(),
            SendFlags::NOSIGNAL,
        );
        assert_nobody_is_accepted(&listener);
    }
}

fn answer_a_caller(script: &[(bool, Words)]) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let answer: Vec<_> = script.iter().flat_map(|(_, words)| words.bytes()).collect();
    let stranger = std::thread::spawn(move || {
        let mut stream = abrupt(listener.accept().unwrap().0);
        let _ = stream.write_all(&answer).and_then(|()| stream.shutdown(std::net::Shutdown::Write));
        let _ = stream.read_to_end(&mut Vec::new());
    });
    assert!(config().connect(&address).is_err(), "a stranger passed for the listener");
    stranger.join().unwrap();
}

pub fn run(data: &[u8]) {
    let mut data = Unstructured::new(data);
    let strangers = [call_a_port, call_a_name, answer_a_caller];
    match strangers.get(data.choose_index(4).unwrap()) {
        Some(stranger) => stranger(&crate::sequence(&mut data, 8)),
        None => show_a_card(&mut data),
    }
}
