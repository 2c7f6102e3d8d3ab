//! The client's side of PMI-1: lines of `key=value` words on a socket that the launcher left open.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

use super::exchange::{Exchange, decode};
use super::wait_readable;
use crate::sys::unix::inherited_descriptor;
use crate::{Deadline, Error, Result};

const LONGEST_LINE: usize = 4096;

pub struct Pmi {
    socket: OwnedFd,
    deadline: Deadline,
    rank: usize,
    /// The name of the job's store.
    pub job: String,
    round: u32,
}

struct Reply(String);

impl Reply {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.split_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
    }
}

impl Pmi {
    pub fn open(descriptor: usize, rank: usize, deadline: Deadline) -> Result<Self> {
        let socket = inherited_descriptor(descriptor.try_into().unwrap_or(-1)).map_err(|error| {
            Error::Startup(format!(
                "PMI_FD={descriptor} is unusable: {error}; if a rank started this program, unset the \
                 PMI_ variables for it"
            ))
        })?;
        let pmi = Self { socket, deadline, rank, job: String::new(), round: 0 };
        pmi.ask("init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        let reply = pmi.ask("get_my_kvsname", "my_kvsname")?;
        let job = reply.get("kvsname").ok_or_else(|| unexpected(&reply, "kvsname"))?.into();
        Ok(Self { job, ..pmi })
    }

    /// Whether the launcher says that it has started every rank on one node.
    pub fn is_one_node(&self) -> Result<bool> {
        self.tell(&format!("get kvsname={} key=PMI_process_mapping", self.job))?;
        let reply = self.read_line("get_result")?;
        let blocks = reply.get("value").and_then(|mapping| mapping.strip_prefix("(vector,(0,1,"));
        Ok(blocks.is_some_and(|rest| !rest.contains('(')))
    }

    fn ask(&self, request: &str, answer: &str) -> Result<Reply> {
        self.tell(request)?;
        self.hear(answer)
    }

    fn tell(&self, request: &str) -> Result<()> {
        // Slurm takes one read for one request, so a request must be one write.
        let line = format!("cmd={request}\n");
        let sent =
            rustix::io::retry_on_intr(|| send(&self.socket, line.as_bytes(), SendFlags::NOSIGNAL));
        sent.map(drop).map_err(|error| {
            Error::Startup(format!(
                "cannot write to PMI_FD: {error}; only one program of each rank can join the job"
            ))
        })
    }

    fn hear(&self, answer: &str) -> Result<Reply> {
        let reply = self.read_line(answer)?;
        // Only `nearwire run` says this.
        if let Some(rank) = reply.get("missing").and_then(|rank| rank.parse().ok()) {
            return Err(Error::MissingRanks { ranks: vec![rank] });
        }
        if reply.get("cmd") != Some(answer) || reply.get("rc").is_some_and(|code| code != "0") {
            return Err(unexpected(&reply, answer));
        }
        Ok(reply)
    }

    fn read_line(&self, answer: &str) -> Result<Reply> {
        let failure =
            |what: &str| Error::Startup(format!("the launcher {what} before PMI {answer}"));
        let (mut line, mut len) = ([0; LONGEST_LINE], 0);
        while !line[..len].ends_with(b"\n") {
            if !wait_readable([self.socket.as_fd()], self.deadline)? {
                return Err(match answer {
                    "barrier_out" => {
                        Error::Startup("not every rank joined; see whether they started and called init, or raise NEARWIRE_START_TIMEOUT".into())
                    }
                    _ => failure("let NEARWIRE_START_TIMEOUT pass"),
                });
            }
            match recv(&self.socket, &mut line[len..], RecvFlags::DONTWAIT) {
                Err(Errno::AGAIN) => {}
                _ if len == LONGEST_LINE => return Err(failure("sent an endless line")),
                Ok((0, _)) | Err(_) => return Err(failure("closed the connection")),
                Ok((more, _)) => len += more,
            }
        }
        Ok(Reply(String::from_utf8_lossy(&line[..len]).into()))
    }
}

impl Exchange for Pmi {
    fn allgather(&mut self, own: &[u8], all: &mut [u8]) -> Result<()> {
        self.round += 1;
        let key = |rank| format!("kvsname={} key=nearwire-{}-{rank}", self.job, self.round);
        self.ask(&format!("put {} value={}", key(self.rank), hex::encode(own)), "put_result")?;
        self.ask("barrier_in", "barrier_out")?;
        all.chunks_mut(own.len()).enumerate().try_for_each(|(rank, part)| {
            let reply = self.ask(&format!("get {}", key(rank)), "get_result")?;
            decode(rank, reply.get("value").unwrap_or_default().as_bytes(), part)
        })
    }

    fn enter_barrier(&mut self, _: usize) -> Result<()> {
        self.tell("barrier_in")
    }

    fn barrier_socket(&self) -> Option<BorrowedFd<'_>> {
        Some(self.socket.as_fd())
    }

    fn leave_barrier(&mut self) -> Result<()> {
        self.hear("barrier_out").map(drop)
    }

    /// Some launchers end the job if a rank exits without this, so it is not left until exit.
    fn finish(&mut self) -> Result<()> {
        self.ask("finalize", "finalize_ack").map(drop)
    }
}

fn unexpected(reply: &Reply, wanted: &str) -> Error {
    Error::Startup(format!("expected PMI {wanted}, but the launcher said {:?}", reply.0.trim()))
}
