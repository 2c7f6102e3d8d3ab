//! Starting between nodes, mixing transports, and `HOST:PORT` addresses. All on loopback.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::JoinHandle;
use std::time::Duration;

use nearwire::{Config, Error, Peer, Result, Transport, connect, listen};

use crate::harness::*;
use crate::os;

fn config(transports: &str) -> Result<Config> {
    Config::default().set("token", TOKEN)?.set("interfaces", "lo")?.set("transports", transports)
}

#[test]
fn one_job_mixes_all_three_transports() {
    let script = r#"case $PMI_RANK in 0|1) T=shm,verbs,tcp;; 2) T=verbs,tcp;; *) T=tcp;; esac
        NEARWIRE_TRANSPORTS=$T exec "$@""#;
    job(4).over(Carrier::Simulated).through(script).run(|world| {
        trade_with_all(&world)?;
        for rank in 0..4 {
            let expected = match rank.max(world.rank()) {
                _ if rank == world.rank() => Transport::SharedMemory,
                0 | 1 => Transport::SharedMemory,
                2 => Transport::Verbs,
                _ => Transport::Tcp,
            };
            assert_eq!(world.channel(rank)?.transport(), expected);
        }
        Ok(())
    });
}

#[test]
fn a_receiver_that_keeps_up_takes_one_long_message_unasked_and_no_more() {
    const LEN: usize = 300_000;
    job(2).over(Carrier::Tcp).run(|world| {
        let (is_sender, other) = pair(&world);
        if is_sender {
            other.send(0, &contents(0, LEN))?;
            other.recv_into(1, &mut ())?;
            other.send(0, &contents(1, LEN))?;
            let third = other.send_deadline(0, &contents(2, LEN), Duration::from_millis(100));
            assert_fails!(third, Error::Timeout { withdrawn: true, .. });
            other.send(1, &())?;
            return other.send(0, &contents(3, LEN));
        }
        assert_contents(&other.recv(0)?, 0, LEN);
        other.sendrecv(1, &(), &other, 1, &mut ())?;
        [1, 3].into_iter().try_for_each(|number| {
            other.recv(0).map(|message| assert_contents(&message, number, LEN))
        })
    });
}

#[test]
fn a_pair_with_no_transport_in_common_says_what_each_has() {
    let script = r#"[ $PMI_RANK = 0 ] || export NEARWIRE_TRANSPORTS=tcp; exec "$@""#;
    job(2).over(Carrier::Simulated).through(script).run_before_init(|_| {
        assert_mentions(
            nearwire::init().unwrap_err(),
            &["cannot reach rank", "verbs", "tcp", "NEARWIRE_TRANSPORTS"],
        );
        Ok(())
    });
}

#[test]
fn a_large_job_connects_on_first_use_even_when_calls_cross() {
    for carrier in [Carrier::Tcp, Carrier::Simulated] {
        job(8).over(carrier).set("PRECONNECT", "0").run(|world| {
            let sockets =
                || os::descriptors().iter().filter(|(_, name)| name.contains("socket")).count();
            let before = sockets();
            meet(&world, "started");
            trade_with_all(&world)?;
            assert!(before < 8 && sockets() >= before + 14, "{before}, then {}", sockets());
            meet(&world, "counted");
            Ok(())
        });
    }
}

#[test]
fn a_wait_for_a_rank_that_was_never_connected_ends_when_it_does() {
    job(4).over(Carrier::Tcp).set("PRECONNECT", "0").losing(1).run(|world| {
        meet(&world, "started");
        match world.rank() {
            0 => assert_fails!(
                world.channel(1)?.recv::<u8>(0),
                Error::Closed { peer: Peer::Rank(1), .. } | Error::PeerLost { peer: Peer::Rank(1) }
            ),
            1 => os::die(),
            2 => {}
            _ => assert_fails!(
                world.any().recv::<u8>(0),
                Error::Closed { .. } | Error::PeerLost { .. }
            ),
        }
        Ok(())
    });
}

#[test]
fn a_close_says_so_if_the_peer_went_with_sends_undelivered() {
    job(2).over(Carrier::Tcp).losing(1).run(|world| {
        let (is_sender, other) = pair(&world);
        let pid = swap_pids(&other);
        if !is_sender {
            await_event("full");
            os::die();
        }
        while other.try_send(0, &[0u8; 8000]).is_ok() {}
        announce("full");
        eventually(|| os::has_ended(pid));
        assert_died(world.close(), 1);
        Ok(())
    });
}

#[test]
fn a_send_whose_end_went_out_during_other_calls_succeeds_after_its_peer_has_closed() {
    job(3).over(Carrier::Tcp).run(|world| {
        let [first, second, third] = [0, 1, 2].map(|rank| world.channel(rank).unwrap());
        match world.rank() {
            0 => {
                let mut sends = (1..)
                    .map(|count: usize| (count, second.isend(0, contents(0, 200_000)).unwrap()));
                let (count, last) = sends.find(|(_, send)| !send.test()).unwrap();
                std::fs::write(shared_path("count"), count.to_ne_bytes()).unwrap();
                announce("full");
                // These push out what the socket did not take, and make no pass.
                for _ in (0..200).take_while(|_| !shared_path("closed").exists()) {
                    third.send(0, &())?;
                    std::thread::sleep(Duration::from_millis(5));
                }
                last.wait()?;
                announce("done");
            }
            1 => {
                await_event("full");
                let count = std::fs::read(shared_path("count")).unwrap().try_into().unwrap();
                (0..usize::from_ne_bytes(count)).try_for_each(|_| first.recv::<u8>(0).map(drop))?;
                world.close()?;
                announce("closed");
            }
            _ => await_event("done"),
        }
        Ok(())
    });
}

#[test]
fn a_crowd_of_callers_all_get_in_past_strangers_that_fill_the_reception() {
    job(1).run_before_init(|_| {
        let hard = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
        os::limit(rustix::process::Resource::Nofile, hard.unwrap_or(1 << 20));
        let listener = config("tcp")?.listen("127.0.0.1:0")?;
        let _silent: Vec<_> =
            (0..600).map(|_| TcpStream::connect(listener.address()).unwrap()).collect();
        let call = |_| {
            let address = listener.address().to_string();
            std::thread::spawn(move || config("tcp")?.connect(&address)?.send(0, &()))
        };
        let callers: Vec<_> = (0..300).map(call).collect();
        (0..300).try_for_each(|_| listener.accept()?.recv::<u8>(0).map(drop))?;
        callers.into_iter().try_for_each(|caller| caller.join().unwrap())
    });
}

/// Has rank 0 find a free port, and starts every rank's job there instead of under the launcher.
fn at_root(rank: usize, size: usize, host: &str) -> String {
    if rank == 0 {
        let address = TcpListener::bind(format!("{host}:0")).unwrap().local_addr().unwrap();
        std::fs::write(shared_path("root"), address.to_string()).unwrap();
        announce("chosen");
    }
    await_event("chosen");
    let root = std::fs::read_to_string(shared_path("root")).unwrap();
    job_variables(rank, size, &root).iter().for_each(|(name, value)| os::set_variable(name, value));
    root
}

fn connect_once_it_listens(address: &str) -> TcpStream {
    let mut socket = None;
    eventually(|| TcpStream::connect(address).map(|made| socket = Some(made)).is_ok());
    socket.unwrap()
}

/// Passes bytes on, each read after a delay, and returns them all.
fn relay(mut from: TcpStream, mut to: TcpStream, delay: Duration) -> JoinHandle<Vec<u8>> {
    std::thread::spawn(move || {
        let (mut heard, mut space) = (Vec::new(), [0; 1000]);
        while let Ok(len @ 1..) = from.read(&mut space) {
            heard.extend(&space[..len]);
            std::thread::sleep(delay);
            let _ = to.write_all(&space[..len]);
        }
        let _ = to.shutdown(std::net::Shutdown::Write);
        heard
    })
}

/// Connections that say nothing, nonsense, a length beyond reason, and half a message.
fn strangers(address: &str) -> Vec<TcpStream> {
    let preamble = |len: u32| [&b"nearwire"[..], &1u32.to_le_bytes(), &len.to_le_bytes()].concat();
    let words = [
        vec![],
        b"GET / HTTP/1.1\r\n\r\n".into(),
        preamble(u32::MAX),
        preamble(50),
        [preamble(2), vec![9, 9]].concat(),
    ];
    let speak = |words: &Vec<u8>| {
        let mut socket = connect_once_it_listens(address);
        socket.write_all(words).map(|()| socket).unwrap()
    };
    words.iter().cycle().take(100).map(speak).collect()
}

#[test]
fn four_variables_start_a_job_that_strangers_do_not_delay() {
    for (host, transports) in [("127.0.0.1", "tcp"), ("[::1]", "tcp"), ("127.0.0.1", "shm")] {
        job(3).set("TRANSPORTS", transports).run_before_init(|rank| {
            let root = at_root(rank, 3, host);
            let _strangers = (rank == 2).then(|| strangers(&root));
            let world = nearwire::init()?;
            assert_eq!(world.channel((rank + 1) % 3)?.transport().to_string(), transports);
            trade_with_all(&world)
        });
    }
}

/// On a real network, the end of one connection can overtake a message on the other.
#[test]
fn at_a_root_a_rank_gets_in_although_its_first_connection_is_slow() {
    job(2).run_before_init(|rank| {
        let root = at_root(rank, 2, "127.0.0.1");
        if rank == 1 {
            let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
            os::set_variable("NEARWIRE_ROOT", &proxy.local_addr().unwrap().to_string());
            std::thread::spawn(move || {
                for (client, delay) in proxy.incoming().zip([100, 0].into_iter().cycle()) {
                    let (client, server) = (client.unwrap(), connect_once_it_listens(&root));
                    relay(client.try_clone().unwrap(), server.try_clone().unwrap(), Duration::ZERO);
                    relay(server, client, Duration::from_millis(delay));
                }
            });
        }
        nearwire::init()?.barrier()
    });
}

#[test]
fn at_a_root_a_wrong_secret_is_refused_and_the_missing_rank_named() {
    job(3).set("START_TIMEOUT", "3s").run_before_init(|rank| {
        at_root(rank, 3, "127.0.0.1");
        announce(&format!("ready {rank}"));
        (0..3).for_each(|rank| await_event(&format!("ready {rank}")));
        if rank == 2 {
            os::set_variable("NEARWIRE_TOKEN", &TOKEN.to_uppercase());
            assert_mentions(
                nearwire::init().unwrap_err(),
                &["different secrets", "NEARWIRE_TOKEN"],
            );
        } else {
            assert_fails!(nearwire::init(), Error::MissingRanks { ranks } if ranks == [2]);
        }
        Ok(())
    });
}

#[test]
fn a_program_that_already_has_ranks_starts_from_its_own_allgather() {
    for transports in ["shm", "tcp"] {
        job(3).run(|host| {
            let allgather = |own: &[u8], all: &mut [u8]| {
                (0..3).try_for_each(|rank| host.channel(rank)?.send(0, own))?;
                all.chunks_mut(own.len())
                    .enumerate()
                    .try_for_each(|(rank, part)| host.channel(rank)?.recv_into(0, part).map(drop))
            };
            let world = config(transports)?.init_with(host.rank(), 3, allgather)?;
            assert_eq!(world.channel((world.rank() + 1) % 3)?.transport().to_string(), transports);
            trade_with_all(&world)
        });
    }
    let broken = Config::default().init_with(0, 2, |_, _| Err("no route"));
    assert_mentions(broken.unwrap_err(), &["allgather failed: no route"]);
}

#[test]
fn a_host_and_port_lead_to_the_best_transport_that_both_allow() {
    for (host, transports, best) in [
        ("127.0.0.1", "shm,verbs,tcp", "shm"),
        ("[::1]", "verbs,tcp", "verbs"),
        ("localhost", "tcp", "tcp"),
    ] {
        job(3).over(Carrier::Simulated).run_before_init(|rank| {
            if rank > 0 {
                await_event("listening");
                let address = std::fs::read_to_string(shared_path("address")).unwrap();
                let _strangers = strangers(&address);
                let server = config(transports)?.connect(&address)?;
                for len in COURSES {
                    server.send(0, &contents(rank, len))?;
                    assert_contents(&server.recv(1)?, rank, len);
                }
                assert_eq!(server.transport().to_string(), best);
                return server.close();
            }
            let listener = config("shm,verbs,tcp")?.listen(&format!("{host}:0"))?;
            std::fs::write(shared_path("address"), listener.address()).unwrap();
            announce("listening");
            let echo = |client: nearwire::Channel| {
                COURSES.iter().try_for_each(|_| client.send(1, &client.recv::<u8>(0)?))?;
                assert_fails!(client.probe(0), Error::Closed { clean: true, .. });
                Ok(())
            };
            let ticket = listener.accept_ticket()?;
            let thread = std::thread::spawn(move || echo(ticket.open()?));
            echo(listener.accept()?).and(thread.join().unwrap())
        });
    }
}

#[test]
fn remote_clients_that_come_and_go_leave_nothing_open() {
    job(1).run_before_init(|_| {
        let listener = config("tcp")?.listen("127.0.0.1:0")?;
        let (address, before) = (listener.address().to_string(), os::descriptors().len());
        let clients = std::thread::spawn(move || {
            (0..100u32).try_for_each(|number| config("tcp")?.connect(&address)?.send(0, &number))
        });
        for number in 0..100u32 {
            assert_eq!(*listener.accept()?.recv::<u32>(0)?, [number]);
        }
        clients.join().unwrap()?;
        assert_eq!(os::descriptors().len(), before);
        Ok(())
    });
}

#[test]
fn the_secret_never_crosses_the_connection() -> Result<()> {
    let (listener, tap) =
        (config("tcp")?.listen("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0").unwrap());
    let (server, address) = (listener.address().to_string(), tap.local_addr().unwrap());
    let tapping = std::thread::spawn(move || {
        let ends = tap
            .incoming()
            .take(2)
            .map(|client| [client.unwrap(), TcpStream::connect(&server).unwrap()]);
        let relays = ends.flat_map(|[a, b]| {
            [(a.try_clone().unwrap(), b.try_clone().unwrap()), (b, a)]
                .map(|(from, to)| relay(from, to, Duration::ZERO))
        });
        relays
            .collect::<Vec<_>>()
            .into_iter()
            .flat_map(|relay| relay.join().unwrap())
            .collect::<Vec<u8>>()
    });
    let client = std::thread::spawn(move || {
        let server = config("tcp")?.connect(&address.to_string())?;
        server.send(0, b"in plain text").and_then(|()| server.recv::<u8>(0).map(drop))
    });
    let channel = listener.accept()?;
    channel.send(0, &channel.recv::<u8>(0)?)?;
    client.join().unwrap()?;
    drop(channel);
    let heard = String::from_utf8_lossy(&tapping.join().unwrap()).into_owned();
    assert!(heard.contains("in plain text") && !heard.contains(TOKEN));
    Ok(())
}

#[test]
fn a_wrong_secret_or_version_is_refused_at_a_host_and_port() -> Result<()> {
    let listener = config("tcp")?.listen("127.0.0.1:0")?;
    let (address, newer) = (
        listener.address().to_string(),
        [&b"nearwire"[..], &999u32.to_le_bytes(), &[0; 4]].concat(),
    );
    let clients = std::thread::spawn(move || {
        let refusal = config("shm,tcp")?.set("token", "another")?.connect(&address).unwrap_err();
        assert_mentions(refusal, &[&address, "different secrets"]);
        let (mut client, mut answer) = (TcpStream::connect(&address).unwrap(), [0; 12]);
        client.write_all(&newer).and_then(|()| client.read_exact(&mut answer)).unwrap();
        assert!(answer.starts_with(b"nearwire") && answer != newer[..12]);

        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = server.local_addr().unwrap().to_string();
        let server = std::thread::spawn(move || {
            let greet = |client: std::io::Result<TcpStream>| {
                client.inspect(|mut client| client.write_all(&newer).unwrap())
            };
            server.incoming().take(2).map(greet).collect::<Vec<_>>()
        });
        assert_fails!(config("tcp")?.connect(&address), Error::Version { theirs: 999, .. });
        drop(server.join());
        Ok(())
    });
    while !clients.is_finished() {
        assert_fails!(listener.accept_deadline(Duration::from_millis(10)), Error::Timeout { .. });
    }
    clients.join().unwrap()
}

#[test]
fn bad_network_addresses_and_variables_name_their_cause() -> Result<()> {
    assert_mentions(listen("127.0.0.1:0").unwrap_err(), &["needs NEARWIRE_TOKEN"]);
    assert_mentions(connect("127.0.0.1:0").unwrap_err(), &["needs NEARWIRE_TOKEN"]);
    let (config, taken) = (config("tcp")?, TcpListener::bind("127.0.0.1:0").unwrap());
    let taken_address = taken.local_addr().unwrap().to_string();
    for (address, cause) in [
        ("127.0.0.1:70000", "0 to 65535"),
        ("::1:5", "brackets"),
        (":5", "expected a name"),
        (&taken_address, "already listening"),
    ] {
        assert_mentions(config.listen(address).unwrap_err(), &[cause]);
    }
    assert_mentions(
        config.connect_deadline(&taken_address, Duration::from_millis(50)).unwrap_err(),
        &["did not answer in time"],
    );
    for (variables, cause) in [
        (&[("NEARWIRE_RANK", "1"), ("NEARWIRE_SIZE", "2")][..], "set NEARWIRE_ROOT"),
        (
            &[("NEARWIRE_ROOT", "127.0.0.1:0"), ("NEARWIRE_RANK", "0"), ("NEARWIRE_SIZE", "2")],
            "NEARWIRE_ROOT=\"127.0.0.1:0\" is not valid",
        ),
        (&[("PMI_PORT", "localhost:1")], "-pmi-port"),
        (&[("SLURM_PROCID", "0"), ("SLURM_STEP_NUM_TASKS", "2")], "srun --mpi=pmi2"),
        (&[("NEARWIRE_ROOT", "127.0.0.1:1")], "NEARWIRE_RANK is not"),
        (
            &[("NEARWIRE_ROOT", "127.0.0.1:1"), ("NEARWIRE_RANK", "2"), ("NEARWIRE_SIZE", "2")],
            "not below",
        ),
        (
            &[("NEARWIRE_ROOT", "127.0.0.1:1"), ("NEARWIRE_RANK", "0"), ("NEARWIRE_SIZE", "2")],
            "needs NEARWIRE_TOKEN",
        ),
    ] {
        assert_mentions(run(nearwire(&["check"]).envs(variables.iter().copied())).stderr, &[cause]);
    }
    let mut unknown = nearwire(&["run", "-n", "2", NEARWIRE, "check"]);
    unknown.env("NEARWIRE_TRANSPORTS", "tcp").env("NEARWIRE_INTERFACES", "nowhere0");
    assert_mentions(run(&mut unknown).stderr, &["NEARWIRE_INTERFACES", "nowhere0", "lo"]);
    Ok(())
}
