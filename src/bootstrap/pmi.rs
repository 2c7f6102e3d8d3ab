//! The client's side of PMI-1: lines of `key=value` words on a socket that the launcher left open.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

use super::wait_readable;
use crate::{Deadline, Error, Result};

const LONGEST_LINE: usize = 4096;

pub struct Pmi {
    socket: OwnedFd,
    deadline: Deadline,
}

struct Reply(String);

impl Reply {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.split_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
    }
}

impl Pmi {
    /// Greets the launcher, and returns the job's name too.
    pub fn open(socket: OwnedFd, deadline: Deadline) -> Result<(Self, String)> {
        let pmi = Self { socket, deadline };
        pmi.ask("init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        let reply = pmi.ask("get_my_kvsname", "my_kvsname")?;
        let name = reply.get("kvsname").ok_or_else(|| unexpected(&reply, "kvsname"))?;
        Ok((pmi, name.into()))
    }

    /// Returns at once. The socket becomes readable when every rank has entered.
    pub fn enter_barrier(&self) -> Result<()> {
        self.tell("barrier_in")
    }

    pub fn leave_barrier(&self) -> Result<()> {
        self.hear("barrier_out").map(drop)
    }

    /// Some launchers end the job if a rank exits without this, so it is not left until exit.
    pub fn finalize(self) -> Result<()> {
        self.ask("finalize", "finalize_ack").map(drop)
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
        sent.map(drop).map_err(|error| Error::Startup(format!("cannot write to PMI_FD: {error}")))
    }

    fn hear(&self, answer: &str) -> Result<Reply> {
        let failure =
            |what: &str| Error::Startup(format!("the launcher {what} before PMI {answer}"));
        let (mut line, mut len) = ([0; LONGEST_LINE], 0);
        while !line[..len].ends_with(b"\n") {
            if !wait_readable([self.socket.as_fd()], self.deadline)? {
                return Err(failure("let NEARWIRE_START_TIMEOUT pass"));
            }
            match recv(&self.socket, &mut line[len..], RecvFlags::DONTWAIT) {
                Err(Errno::AGAIN) => {}
                _ if len == LONGEST_LINE => return Err(failure("sent an endless line")),
                Ok((0, _)) | Err(_) => return Err(failure("closed the connection")),
                Ok((more, _)) => len += more,
            }
        }
        let reply = Reply(String::from_utf8_lossy(&line[..len]).into());
        if reply.get("cmd") != Some(answer) || reply.get("rc").is_some_and(|code| code != "0") {
            return Err(unexpected(&reply, answer));
        }
        Ok(reply)
    }
}

impl AsFd for Pmi {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

fn unexpected(reply: &Reply, wanted: &str) -> Error {
    Error::Startup(format!("expected PMI {wanted}, but the launcher said {:?}", reply.0.trim()))
}
