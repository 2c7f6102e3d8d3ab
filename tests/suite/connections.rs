//! `listen` and `connect`.

use std::os::fd::OwnedFd;
use std::time::Duration;

use nearwire::{Error, Result, connect, connect_deadline, listen};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketType};

use crate::harness::*;
use crate::os;

const PATIENTLY: Duration = Duration::from_secs(200);

fn path_address() -> String {
    format!("unix:{}", shared_path("socket").display())
}

fn name_address() -> String {
    format!(" Local: {}", shared_path("name").display())
}

fn raw_socket() -> (OwnedFd, SocketAddrUnix) {
    let socket = net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap();
    (socket, SocketAddrUnix::new(shared_path("socket")).unwrap())
}

fn stranger(first_packet: Option<&[u8]>) -> OwnedFd {
    let (socket, address) = raw_socket();
    net::connect(&socket, &address).unwrap();
    first_packet.map(|packet| net::send(&socket, packet, SendFlags::empty()).unwrap());
    socket
}

fn preamble(version: u32) -> Vec<u8> {
    [&b"nearwire"[..], &version.to_ne_bytes(), &[0; 4]].concat()
}

#[test]
fn a_listener_serves_many_clients_at_either_kind_of_address() {
    for address in [name_address, path_address] {
        job(4).run_before_init(|rank| {
            if rank > 0 {
                let server = connect_deadline(&address(), PATIENTLY)?;
                for len in COURSES {
                    server.send(0, &contents(rank, len))?;
                    assert_contents(&server.recv(1)?, rank, len);
                }
                return server.close();
            }
            let listener = listen(&address())?;
            assert_mentions(listen(&address()).unwrap_err(), &["already listening"]);
            let clients = [(); 3].map(|()| listener.accept().unwrap());
            for _ in 0..3 * COURSES.len() {
                let message = listener.any().recv::<u8>(0)?;
                clients[message.status().source].send(1, &message)?;
            }
            assert_fails!(listener.any().probe(0), Error::Closed { clean: true, .. });
            assert!(listener.try_accept()?.is_none());
            drop(listener);
            assert!(!shared_path("socket").exists());
            Ok(())
        });
    }
}

#[test]
fn clients_that_come_and_go_cost_nothing_and_never_see_each_others_messages() {
    job(2).run_before_init(|rank| {
        if rank == 1 {
            return (0..300).try_for_each(|number| {
                let server = connect_deadline(&name_address(), PATIENTLY)?;
                server.send(1, &"left unread".as_bytes().repeat(number))?;
                server.send(0, &contents(number, number * 100))?;
                server.recv::<usize>(0).map(|echo| assert_eq!(*echo, [number]))
            });
        }
        let listener = listen(&name_address())?;
        for number in 0..300 {
            let client = listener.accept()?;
            assert_contents(&client.recv(0)?, number, number * 100);
            assert_eq!(client.probe(1)?.bytes, number * 11);
            client.send(0, &number)?;
        }
        assert!(os::descriptors().len() < 30 && os::shared_memory() < 4 << 20);
        Ok(())
    });
}

#[test]
fn the_file_of_a_killed_listener_is_reclaimed() {
    job(2).losing(1).run(|world| {
        let (is_survivor, other) = pair(&world);
        if !is_survivor {
            let _listener = listen(&path_address())?;
            os::die();
        }
        assert_fails!(other.probe(0), Error::Closed { .. });
        assert!(shared_path("socket").exists());
        assert_mentions(connect(&path_address()).unwrap_err(), &["nobody is listening"]);
        listen(&path_address()).map(drop)
    });
}

#[test]
fn of_two_listeners_that_find_a_stale_path_only_one_gets_it() {
    job(1).run_before_init(|_| {
        for _ in 0..300 {
            let (stale, address) = raw_socket();
            net::bind(&stale, &address).unwrap();
            drop(stale);
            let gate = std::sync::Barrier::new(2);
            let contend = || {
                gate.wait();
                let listener = listen(&path_address());
                gate.wait();
                listener.is_ok()
            };
            let wins = std::thread::scope(|threads| {
                [threads.spawn(contend), threads.spawn(contend)]
                    .map(|thread| thread.join().unwrap())
            });
            assert_ne!(wins[0], wins[1]);
        }
        Ok(())
    });
}

#[test]
fn strangers_do_not_keep_a_client_out() {
    job(1).run_before_init(|_| {
        let listener = listen(&path_address())?;
        let garbage = [None, Some(&b"GET / HTTP/1.1\r\n\r\n"[..]), Some(b"x"), Some(&[0; 50_000])];
        let _strangers: Vec<_> = garbage.repeat(50).into_iter().map(stranger).collect();
        let client = std::thread::spawn(|| connect(&path_address())?.send(0, &7u8));
        let ticket = listener.accept_ticket()?;
        let server = std::thread::spawn(move || Ok::<_, Error>(ticket.open()?.recv::<u8>(0)?[0]));
        assert_eq!(server.join().unwrap()?, 7);
        client.join().unwrap()
    });
}

#[test]
fn ends_of_different_versions_refuse_each_other_and_show_both() {
    job(1).run_before_init(|_| {
        let listener = listen(&path_address())?;
        let (client, mut answer) = (stranger(Some(&preamble(999))), [0; 100]);
        let Err(Error::Version { ours, theirs: 999, .. }) = listener.accept() else { panic!() };
        net::recv(&client, &mut answer, RecvFlags::empty()).unwrap();
        assert_eq!(answer[..12], preamble(ours)[..12]);
        drop(listener);

        let (server, address) = raw_socket();
        net::bind(&server, &address).and_then(|()| net::listen(&server, 1)).unwrap();
        let server = std::thread::spawn(move || {
            let client = net::accept(&server).unwrap();
            net::send(&client, &preamble(999), SendFlags::empty()).map(|_| client)
        });
        let error = connect(&path_address()).unwrap_err();
        assert_mentions(error, &[&format!("version {ours}"), "999"]);
        drop(server.join());
        Ok(())
    });
}

#[test]
fn another_user_is_refused() {
    if !rustix::process::geteuid().is_root() {
        return eprintln!("skipped: only root can be two users");
    }
    job(2).run(|world| {
        use std::os::unix::fs::PermissionsExt;
        let (is_server, other) = pair(&world);
        if !is_server {
            other.recv_into(0, &mut ())?;
            assert!(os::leave_root());
            assert_mentions(connect(&path_address()).unwrap_err(), &["another user"]);
            // The listener must not count on the client's own check.
            let (client, mut answer) = (stranger(None), [0; 100]);
            other.send(0, &())?;
            assert_eq!(net::recv(&client, &mut answer, RecvFlags::empty()).unwrap().0, 0);
            return Ok(());
        }
        let listener = listen(&path_address())?;
        for path in ["", "socket"].map(shared_path) {
            std::fs::set_permissions(path, PermissionsExt::from_mode(0o777)).unwrap();
        }
        other.sendrecv(0, &(), &other, 0, &mut ())?;
        assert!(listener.try_accept()?.is_none());
        assert_fails!(other.probe(0), Error::Closed { clean: true, .. });
        Ok(())
    });
}

#[test]
fn bad_addresses_name_their_cause() -> Result<()> {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (address, cause) in [
        ("", "expected local:NAME, unix:PATH or HOST:PORT"),
        ("solver", "expected local:NAME, unix:PATH or HOST:PORT"),
        ("local:", "must have 1 to 80"),
        (&format!("unix:/{}", "x".repeat(200)), "must have 1 to 107"),
        ("local:a\0b", "NUL"),
        ("unix:/no/such/directory/socket", "No such file"),
        (&format!("unix:{}", file.path().display()), "not a socket"),
    ] {
        assert_mentions(listen(address).unwrap_err(), &[cause]);
    }
    assert!(file.path().exists());
    let address = format!("local:unanswered-{}", std::process::id());
    assert_mentions(connect(&address).unwrap_err(), &[&address, "nobody is listening"]);
    let listener = listen(&address)?;
    let unanswered = connect_deadline(&address, Duration::from_millis(20));
    assert_mentions(unanswered.unwrap_err(), &["did not accept in time"]);
    assert!(listener.try_accept()?.is_none());
    Ok(())
}
