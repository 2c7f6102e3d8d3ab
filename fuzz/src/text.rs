//! Settings, addresses, and both ends of PMI.

#[path = "../../src/bin/nearwire/run/pmi.rs"]
mod server;

use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use arbitrary::{Arbitrary, Unstructured};
use nearwire::fuzzing::{Address, Exchange, HostPort, Pmi, SETTINGS};
use nearwire::{Config, Deadline};
use rustix::net::{AddressFamily, SendFlags, SocketFlags, SocketType};

/// Text made of arbitrary bytes and of words that the parsers know.
#[derive(Arbitrary)]
enum Part<'a> {
    Bytes(&'a [u8]),
    Word(u8),
    Number(u64, u8),
}

const WORDS: &str = "\n|\n| |=|:|,|.|-|[|]|cmd=| rc=0| rc=-1| value=| key=| kvsname=|init pmi_version=1|put|get|\
    get_maxes|barrier_in|finalize|response_to_init|my_kvsname|get_result|put_result|barrier_out|finalize_ack|\
    (vector,(0,1,|local|unix|::1|k|MiB|eb|ms|min|h|years|e|never|auto|shm|verbs|tcp|kernel|00ff";

fn text(parts: &[Part]) -> Vec<u8> {
    let words: Vec<_> = WORDS.split('|').collect();
    let bytes = |part: &Part| match *part {
        Part::Bytes(bytes) => bytes.to_vec(),
        Part::Word(index) => words[usize::from(index) % words.len()].into(),
        Part::Number(number, shift) => (number >> (shift % 64)).to_string().into(),
    };
    parts.iter().flat_map(bytes).collect()
}

fn settings(text: &[u8]) {
    let text = String::from_utf8_lossy(text);
    let _ = Config::default().set(&text, "1");
    for name in SETTINGS.iter().map(|setting| setting.name) {
        let result = Config::default().set(name, &text);
        let loud = Config::default()
            .set(&name.to_lowercase(), &format!(" {} ", text.to_ascii_uppercase()));
        assert_eq!(result.is_ok(), loud.is_ok(), "letter case or spaces matter to {name}");
        result.err().inspect(|error| assert!(error.to_string().contains(name), "{error}"));
    }
}

/// Nothing is looked up, or listened at.
fn addresses(text: &[u8]) {
    let text = String::from_utf8_lossy(text);
    let (is_local, split) = (Address::parse(&text).is_ok(), HostPort::split(&text));
    assert!(!(is_local && HostPort::is_one(&text)), "the address has two meanings");
    split.inspect(|(host, _)| assert!(text.contains(host))).ok();
}

fn launcher_answers(text: &[u8]) {
    // This kind of socket gives one line to each read, as a launcher that is asked would.
    let flags = SocketFlags::NONBLOCK;
    let (ours, theirs) =
        rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None).unwrap();
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        let _ = rustix::net::send(&theirs, line, SendFlags::empty());
    }
    let _ = Pmi::open(ours.as_raw_fd() as usize, 0, Deadline::Now).and_then(|mut pmi| {
        pmi.is_one_node()?;
        pmi.allgather(&[0; 2], &mut [0; 4])?;
        pmi.finish()
    });
}

fn rank_asks(text: &[u8]) {
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    let server = server::serve(vec![theirs]).unwrap();
    let mut reader = ours.try_clone().unwrap();
    let mut answers = Vec::new();
    std::thread::scope(|scope| {
        scope
            .spawn(|| ours.write_all(text).and_then(|()| ours.shutdown(std::net::Shutdown::Write)));
        let _ = reader.read_to_end(&mut answers);
    });
    server.join().unwrap().unwrap();
    assert!(answers.split_inclusive(|&byte| byte == b'\n').all(|line| line.starts_with(b"cmd=")));
}

pub fn run(data: &[u8]) {
    let mut data = Unstructured::new(data);
    let reader = *data.choose(&[settings, addresses, launcher_answers, rank_asks]).unwrap();
    reader(&text(&crate::sequence(&mut data, 200)));
}
