//! Numbers that are far too large are refused, with no attempt to find memory for them.

use std::io::{Read, Write};
use std::net::TcpStream;

use nearwire::{Config, Error};
use rustix::process::Resource;

use crate::harness::*;
use crate::os;

const CAP: u64 = 1 << 30;

#[test]
fn a_length_or_a_rank_count_is_refused_under_a_cap_on_memory() {
    job(2).run(|world| {
        os::limit(Resource::As, CAP);
        let (_, other) = pair(&world);
        for len in [2 << 30, 1 << 40, usize::MAX / 8, usize::MAX] {
            assert_fails!(other.loan::<u64>(len), Error::Limit { .. });
            assert_fails!(world.alloc::<u64>(len), Error::Limit { .. });
            let start = Config::default().init_with(0, len, |_, _| Err("it went on to gather"));
            assert_mentions(start.unwrap_err(), &["ranks in a job", "262144"]);
            assert_fails!(
                world.allgatherv(&[0u8], &mut [0; 2], &[1, len]),
                Error::InvalidArgument(_)
            );
        }
        trade(&world, COURSES)
    });
    let mut check = std::process::Command::new("sh");
    check.args(["-c", r#"ulimit -v 1048576 && exec "$0" check"#, NEARWIRE]);
    let outcome = run(check.envs(job_variables(0, 1 << 40, "127.0.0.1:1")));
    assert!(is_a_rank() || outcome.stderr.contains("ranks in a job"), "{outcome:?}");
}

#[test]
fn a_message_is_refused_under_a_cap_on_memory_and_those_around_it_arrive() {
    job(2).run_everywhere(|world| {
        let (is_sender, other) = pair(&world);
        if is_sender {
            // Its pages are never touched, so it takes no memory here either.
            let huge = other.isend(1, vec![0u8; 3 << 30])?;
            other.send(2, &7u8)?;
            other.recv::<u8>(3)?;
            assert_fails!(huge.cancel(), Error::Cancelled);
        } else {
            os::limit(Resource::As, CAP);
            assert_mentions(other.recv::<u8>(1).unwrap_err(), &["out of memory"]);
            assert_fails!(other.recv_into(1, &mut 0u8), Error::TooLong { len, .. } if len == 3 << 30);
            assert_eq!(other.recv::<u8>(2)?[0], 7);
            other.send(3, &())?;
        }
        world.barrier()
    });
}

#[test]
fn a_frame_of_a_handshake_is_refused_under_a_cap_on_memory() {
    job(1).set("TOKEN", TOKEN).set("TRANSPORTS", "tcp").run(|_| {
        os::limit(Resource::As, CAP);
        let listener = nearwire::listen("127.0.0.1:0")?;
        // The answer to a wrong version starts with the right one.
        let hear = |said: &[u8]| {
            let mut stranger = TcpStream::connect(listener.address()).unwrap();
            stranger.write_all(said).and_then(|()| stranger.set_nonblocking(true)).unwrap();
            let mut answer = Vec::new();
            eventually(|| {
                listener.try_accept().unwrap().is_none()
                    && stranger.read_to_end(&mut answer).is_ok()
            });
            answer
        };
        let preamble = hear(b"nearwire\xff\xff\xff\xff\0\0\0\0");
        assert_eq!(hear(&[&preamble[..12], &u32::MAX.to_ne_bytes()].concat()), b"");
        Ok(())
    });
}
