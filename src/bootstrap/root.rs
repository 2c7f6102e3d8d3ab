//! Start-up with no launcher: every rank calls rank 0 at `NEARWIRE_ROOT`, which gathers for all.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::exchange::Exchange;
use super::node::VERDICT_TIME;
use super::refusal::Refusal;
use super::tcp::HostPort;
use crate::config::Secret;
use crate::sys::poller::Poller;
use crate::sys::socket::Socket;
use crate::transport::net::{Connection, Credentials, Pipe, Reception};
use crate::{Config, Deadline, Error, Result};

/// In place of a job's number, which the ranks have yet to agree on.
const PURPOSE: u64 = 1;
const PART_LEN: usize = 8 << 10;

#[derive(Serialize, Deserialize)]
enum Note {
    Own {
        size: usize,
        bytes: Vec<u8>,
    },
    /// A rank's deadline has passed. It would like to know whom it was waiting for.
    OutOfTime,
    Part(Vec<u8>),
    Refused(Refusal),
}

pub fn open(
    address: &str,
    secret: Secret,
    rank: usize,
    size: usize,
    config: &Config,
    deadline: Deadline,
) -> Result<Box<dyn Exchange>> {
    let (address, poller) = (HostPort::resolve(address)?, Poller::new()?);
    let us = Credentials::new(secret, PURPOSE, rank, config);
    if rank == 0 {
        let reception = Reception::new(address.listen()?, &poller)?;
        let pipes = std::iter::repeat_with(|| None).take(size).collect();
        return Ok(Box::new(Root {
            us,
            poller,
            reception,
            pipes,
            unused: Default::default(),
            deadline,
        }));
    }
    let pipe = address
        .call(&us, &poller, deadline, deadline)
        .map_err(|error| {
            let advice = "see its output, firewalls and NEARWIRE_START_TIMEOUT";
            Error::Startup(format!("could not join rank 0 at NEARWIRE_ROOT ({error}); {advice}"))
        })?
        .control;
    Ok(Box::new(Member { address, poller, pipe, size, deadline }))
}

struct Member {
    address: HostPort,
    poller: Poller,
    pipe: Pipe,
    size: usize,
    deadline: Deadline,
}

impl Member {
    fn hear(&mut self, deadline: Deadline) -> Result<Option<Note>> {
        let note = self.address.hear(&mut self.pipe, &self.poller, deadline);
        note.map_err(|error| Error::Startup(format!("rank 0 has ended; see its output: {error}")))
    }
}

impl Exchange for Member {
    fn allgather(&mut self, own: &[u8], all: &mut [u8]) -> Result<()> {
        self.pipe.send(&Note::Own { size: self.size, bytes: own.into() });
        for part in all.chunks_mut(PART_LEN) {
            let mut note = self.hear(self.deadline)?;
            if note.is_none() {
                self.pipe.send(&Note::OutOfTime);
                note = self.hear(VERDICT_TIME.into())?;
            }
            match note {
                Some(Note::Part(bytes)) if bytes.len() == part.len() => {
                    part.copy_from_slice(&bytes)
                }
                Some(Note::Refused(refusal)) => return Err(refusal.into()),
                _ => return Err(Error::MissingRanks { ranks: vec![0] }),
            }
        }
        Ok(())
    }
}

struct Root {
    us: Credentials,
    poller: Poller,
    reception: Reception,
    /// By rank.
    pipes: Vec<Option<Pipe>>,
    /// The second connection of each rank that has yet to speak. Its end could overtake our welcome,
    /// and the rank would take that for a refusal.
    unused: FxHashMap<usize, Socket>,
    deadline: Deadline,
}

impl Root {
    fn admit(&mut self) -> Result<()> {
        let (visitors, result) = self.reception.visitors(&self.us, &self.poller);
        for visitor in visitors {
            let (rank, size) = (visitor.rank(), self.pipes.len());
            match self.pipes.get_mut(rank).filter(|pipe| pipe.is_none() && rank > 0) {
                Some(pipe) => {
                    let Connection { control, data, .. } = visitor.welcome();
                    self.unused.insert(rank, data);
                    self.poller.add_socket(&pipe.insert(control).socket, rank as u64)?;
                }
                None => {
                    visitor.refuse(format!("rank {rank} is taken, or not in its job of {size}"))
                }
            }
        }
        result
    }

    fn collect(&mut self, len: usize, all: &mut [u8]) -> Result<()> {
        let size = self.pipes.len();
        let mut missing: std::collections::BTreeSet<_> = (1..size).collect();
        let mut tokens: Vec<_> = (1..size as u64).chain([Poller::WAKE]).collect();
        loop {
            let mut is_late = self.deadline.has_passed();
            for token in tokens.drain(..) {
                let rank = token as usize;
                if token == Poller::WAKE {
                    self.admit()?;
                }
                while let Some(Some(pipe)) = self.pipes.get_mut(rank) {
                    match pipe.receive() {
                        Ok(None) => break,
                        Ok(Some(Note::Own { size: theirs, bytes }))
                            if (theirs, bytes.len()) == (size, len) =>
                        {
                            all[rank * len..][..len].copy_from_slice(&bytes);
                            missing.remove(&rank);
                            self.unused.remove(&rank);
                        }
                        Ok(Some(Note::OutOfTime)) => is_late = true,
                        Ok(Some(_)) => {
                            return Err(Error::Startup(format!(
                                "rank {rank} and rank 0 disagree on NEARWIRE_SIZE"
                            )));
                        }
                        Err(_) => {
                            return Err(Error::Startup(format!(
                                "rank {rank} has ended; see its output"
                            )));
                        }
                    }
                }
            }
            if missing.is_empty() {
                return Ok(());
            }
            if is_late {
                return Err(Error::MissingRanks { ranks: missing.into_iter().collect() });
            }
            self.poller.wait(self.deadline.remaining(), |token| tokens.push(token));
        }
    }
}

impl Exchange for Root {
    fn allgather(&mut self, own: &[u8], all: &mut [u8]) -> Result<()> {
        all[..own.len()].copy_from_slice(own);
        let collected = self.collect(own.len(), all);
        let notes = match &collected {
            Ok(()) => all.chunks(PART_LEN).map(|part| Note::Part(part.into())).collect(),
            Err(error) => vec![Note::Refused(Refusal::new(error, "rank 0"))],
        };
        // One rank at a time, so that only one copy is ever waiting here.
        for pipe in self.pipes.iter_mut().flatten() {
            notes.iter().for_each(|note| pipe.send(note));
            while !pipe.flush() && !pipe.has_failed() && !self.deadline.has_passed() {
                self.poller.wait(self.deadline.remaining(), drop);
            }
        }
        collected
    }
}
