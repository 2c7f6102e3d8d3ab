//! Serves PMI-1: a store of keys and values, and a barrier.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::thread::JoinHandle;

use rustix::event::{PollFd, PollFlags, poll};

const LONGEST_KEY: usize = 64;
const LONGEST_VALUE: usize = 1024;
const LONGEST_LINE: usize = 4096;

struct Client {
    rank: usize,
    socket: UnixStream,
    line: Vec<u8>,
    is_in_barrier: bool,
}

struct Server {
    size: usize,
    /// Names the job's meeting point, so it must differ from every other job's.
    name: String,
    store: HashMap<String, String>,
}

/// Serves the ranks, in order, from a thread of its own.
pub fn serve(sockets: Vec<UnixStream>) -> io::Result<JoinHandle<io::Result<()>>> {
    let size = sockets.len();
    let name = format!("nearwire-{:016x}", RandomState::new().hash_one(std::process::id()));
    let store = [("PMI_process_mapping".into(), format!("(vector,(0,1,{size}))"))].into();
    let client = |(rank, socket)| Client { rank, socket, line: Vec::new(), is_in_barrier: false };
    let clients = sockets.into_iter().enumerate().map(client);
    let (server, clients) = (Server { size, name, store }, clients.collect());
    std::thread::Builder::new().spawn(move || server.run(clients))
}

impl Server {
    fn run(mut self, mut clients: Vec<Client>) -> io::Result<()> {
        while !clients.is_empty() {
            let mut watched: Vec<_> =
                clients.iter().map(|client| PollFd::new(&client.socket, PollFlags::IN)).collect();
            rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
            let ready: Vec<_> = watched.iter().map(|socket| !socket.revents().is_empty()).collect();
            let mut ready = ready.into_iter();
            clients.retain_mut(|client| ready.next() == Some(false) || self.listen_to(client));
            if clients.iter().all(|client| client.is_in_barrier) {
                // If a rank has left, the barrier can never open. The rest are told the first such.
                if clients.len() < self.size {
                    let gone = clients
                        .iter()
                        .zip(0..)
                        .take_while(|(client, rank)| client.rank == *rank)
                        .count();
                    let answer = format!("cmd=barrier_out rc=-1 missing={gone}\n");
                    clients
                        .iter_mut()
                        .for_each(|client| drop(client.socket.write_all(answer.as_bytes())));
                    break;
                }
                for client in &mut clients {
                    client.is_in_barrier = false;
                    let _ = client.socket.write_all(b"cmd=barrier_out\n");
                }
            }
        }
        Ok(())
    }

    /// False once the client has gone.
    fn listen_to(&mut self, client: &mut Client) -> bool {
        let mut space = [0; LONGEST_LINE];
        let Ok(len @ 1..) = client.socket.read(&mut space) else { return false };
        client.line.extend(&space[..len]);
        while let Some(newline) = client.line.iter().position(|&byte| byte == b'\n') {
            let line: Vec<_> = client.line.drain(..=newline).collect();
            match self.answer(&String::from_utf8_lossy(&line)) {
                Some(answer) => drop(client.socket.write_all(format!("cmd={answer}\n").as_bytes())),
                None => client.is_in_barrier = true,
            }
        }
        client.line.len() < LONGEST_LINE
    }

    /// `None` for entering the barrier, whose answer comes later.
    fn answer(&mut self, request: &str) -> Option<String> {
        let words: HashMap<_, _> =
            request.split_whitespace().filter_map(|word| word.split_once('=')).collect();
        let word = |key| words.get(key).copied().unwrap_or_default();
        Some(match word("cmd") {
            "init" => {
                let code = if word("pmi_version") == "1" { 0 } else { -1 };
                format!("response_to_init pmi_version=1 pmi_subversion=1 rc={code}")
            }
            "get_maxes" => format!(
                "maxes kvsname_max=256 keylen_max={LONGEST_KEY} vallen_max={LONGEST_VALUE} rc=0"
            ),
            "get_appnum" => "appnum appnum=0 rc=0".into(),
            "get_universe_size" => format!("universe_size size={} rc=0", self.size),
            "get_my_kvsname" => format!("my_kvsname kvsname={} rc=0", self.name),
            "put" if word("key").len() > LONGEST_KEY || word("value").len() > LONGEST_VALUE => {
                "put_result rc=-1 msg=too_long".into()
            }
            "put" => {
                self.store.insert(word("key").into(), word("value").into());
                "put_result rc=0".into()
            }
            "get" => match self.store.get(word("key")) {
                Some(value) => format!("get_result rc=0 value={value}"),
                None => "get_result rc=-1 msg=key_not_found".into(),
            },
            "barrier_in" => return None,
            "finalize" => "finalize_ack rc=0".into(),
            _ => "error rc=-1 msg=unknown_command".into(),
        })
    }
}
