//! Strangers who say arbitrary things to a listener, or answer a caller with them. None may get in.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use arbitrary::{Arbitrary, Unstructured};
use nearwire::fuzzing::{Address, Preamble};
use nearwire::{Config, Error, Listener};
use rustix::net::{SendFlags, sockopt};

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

fn call_a_name(script: &[(bool, Words)]) {
    let name = format!("local:fuzz-{}", std::process::id());
    let listener = config().listen(&name).unwrap();
    let sockets = [(); 2].map(|()| Address::parse(&name).unwrap().connect().unwrap().unwrap());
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
    let role = *data.choose(&[call_a_port, call_a_name, answer_a_caller]).unwrap();
    role(&crate::sequence(&mut data, 8));
}
