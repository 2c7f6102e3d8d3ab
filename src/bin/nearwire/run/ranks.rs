//! The ranks' processes.

use std::io::{IsTerminal, PipeWriter, pipe};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process_group, setrlimit};
use rustix::thread::CpuSet;

use super::output::Forwarder;
use super::{Options, cores, pmi, sys};

/// Where the ranks' output goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Output {
    /// Through us, so that the lines of different ranks do not mix.
    WholeLines,
    /// Straight to ours, so that a rank can tell whether that is a terminal.
    Direct,
}

pub struct Ranks {
    /// `None` once reaped.
    children: Vec<Option<Child>>,
    /// Closing one kills all that its rank has started. Our own death closes them too.
    lifelines: Vec<PipeWriter>,
    forwarder: Forwarder,
}

impl Ranks {
    pub fn start(options: &Options, output: Output) -> Result<Self> {
        let size = options.ranks as usize;
        raise_file_limit(size)?;
        let shares = if options.no_bind { None } else { cores::share_out(size)? };
        let (mut children, mut lifelines, mut sockets) = (Vec::new(), Vec::new(), Vec::new());
        for rank in 0..size {
            let cores = shares.as_ref().map(|shares| shares[rank]);
            let (child, lifeline, socket) = spawn(options, rank, cores, output)
                .with_context(|| format!("cannot start {:?} as rank {rank}", options.command[0]))?;
            children.push(child);
            lifelines.push(lifeline);
            sockets.push(socket);
        }
        if let Some(mut input) = children[0].stdin.take() {
            std::thread::Builder::new()
                .spawn(move || std::io::copy(&mut std::io::stdin(), &mut input))?;
        }
        pmi::serve(sockets)?;
        let forwarder = Forwarder::start(&mut children)?;
        Ok(Self { children: children.into_iter().map(Some).collect(), lifelines, forwarder })
    }

    pub fn running(&self) -> usize {
        self.children.iter().flatten().count()
    }

    /// The ranks that have ended since the last call.
    pub fn reap(&mut self) -> Result<Vec<(usize, ExitStatus)>> {
        let mut ended = Vec::new();
        for (rank, slot) in self.children.iter_mut().enumerate() {
            if let Some(status) = slot.as_mut().map(Child::try_wait).transpose()?.flatten() {
                ended.push((rank, status));
                *slot = None;
            }
        }
        Ok(ended)
    }

    /// Signals each running rank, and whatever it has started.
    pub fn signal(&self, signal: Signal) {
        for pid in self.children.iter().flatten().map(Pid::from_child) {
            // A rank that has left its group can still be reached by itself.
            let _ = kill_process_group(pid, signal)
                .or_else(|_| rustix::process::kill_process(pid, signal));
        }
    }

    pub fn finish(self) {
        drop(self.lifelines);
        self.forwarder.finish();
    }
}

fn spawn(
    options: &Options,
    rank: usize,
    cores: Option<CpuSet>,
    output: Output,
) -> std::io::Result<(Child, PipeWriter, UnixStream)> {
    let ((ours, theirs), (tether, lifeline)) = (UnixStream::pair()?, pipe()?);
    let stream = || if output == Output::Direct { Stdio::inherit() } else { Stdio::piped() };
    let mut command = Command::new(&options.command[0]);
    command
        .args(&options.command[1..])
        .env_remove("NEARWIRE_ROOT")
        .env("PMI_FD", theirs.as_raw_fd().to_string())
        .env("PMI_RANK", rank.to_string())
        .env("PMI_SIZE", options.ranks.to_string())
        .process_group(0)
        .stdout(stream())
        .stderr(stream())
        .stdin(match rank {
            // Outside the terminal's own process group, reading it would stop the rank.
            0 if std::io::stdin().is_terminal()
                && sys::is_in_foreground()
                && output != Output::Direct =>
            {
                Stdio::piped()
            }
            0 if !std::io::stdin().is_terminal() => Stdio::inherit(),
            _ => Stdio::null(),
        });
    sys::prepare(&mut command, OwnedFd::from(theirs), tether.into(), cores);
    Ok((command.spawn()?, lifeline, ours))
}

/// We hold four descriptors for each rank, and so at most does each rank, which inherits the limit.
fn raise_file_limit(ranks: usize) -> Result<()> {
    let (least, ample) = (ranks as u64 * 4 + 24, ranks as u64 * 4 + 512);
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let hard = maximum.unwrap_or(u64::MAX);
    if hard < least {
        bail!(
            "the limit on open files (ulimit -n) is {hard}, and {ranks} ranks need at least {least}"
        );
    }
    if current.is_some_and(|soft| soft < ample) {
        setrlimit(Resource::Nofile, Rlimit { current: Some(ample.min(hard)), maximum })?;
    }
    Ok(())
}
