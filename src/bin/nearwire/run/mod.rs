//! `nearwire run`: starts the ranks of a job on this node, and sees them all to their end.

mod cores;
mod output;
mod pmi;
mod ranks;
#[allow(unsafe_code, reason = "the program's lowest layer")]
mod sys;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use anyhow::Result;
pub use ranks::Output;
use ranks::Ranks;
use rustix::process::Signal;
use signal_hook::consts::*;
use signal_hook::low_level::{raise, signal_name};

/// Starts N copies of a program on this node.
#[derive(clap::Args)]
pub struct Options {
    /// How many ranks to start
    #[arg(short = 'n', long, value_name = "N", allow_negative_numbers = true)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=4096))]
    pub ranks: u32,
    /// When a rank fails, let the others go on
    #[arg(long)]
    pub keep_going: bool,
    /// Do not give each rank its own share of the cores
    #[arg(long)]
    pub no_bind: bool,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

const ENDING_SIGNALS: [i32; 4] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT];
const OTHER_SIGNALS: [i32; 5] = [SIGCHLD, SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT];
/// After a failure, time for the other ranks to say what they saw.
const TIME_TO_REPORT: Duration = Duration::from_millis(300);
const TIME_TO_TERMINATE: Duration = Duration::from_secs(2);

pub fn run(options: &Options, output: Output) -> Result<ExitCode> {
    // A rank that found a bad setting would only say the same thing N times.
    nearwire::Config::from_env()?;
    let mut signals =
        signal_hook::iterator::Signals::new(ENDING_SIGNALS.iter().chain(&OTHER_SIGNALS))?;
    let ranks = match Ranks::start(options, output) {
        Ok(ranks) => ranks,
        Err(error) => {
            output::report(format_args!("{error:#}"));
            let kind = error.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
            let here = std::path::Path::new(".").join(&options.command[0]);
            if kind == Some(ErrorKind::NotFound)
                && here.is_file()
                && !options.command[0].as_encoded_bytes().contains(&b'/')
            {
                output::report(format_args!("it is not in PATH; did you mean {}?", here.display()));
            }
            return Ok(if kind == Some(ErrorKind::NotFound) { 127 } else { 126 }.into());
        }
    };
    let (sender, events) = channel();
    std::thread::Builder::new()
        .spawn(move || signals.forever().try_for_each(|signal| sender.send(signal)))?;
    let supervisor = Supervisor {
        ranks,
        keep_going: options.keep_going,
        next_blow: None,
        sent: Vec::new(),
        code: None,
    };
    supervisor.supervise(&events).map(ExitCode::from)
}

struct Supervisor {
    ranks: Ranks,
    keep_going: bool,
    /// What to send to the ranks that are left, and when.
    next_blow: Option<(Instant, Signal)>,
    /// Signals that we sent to end the job. A rank that dies of one has not failed by itself.
    sent: Vec<i32>,
    /// Our exit code, and when the first rank failed.
    code: Option<(u8, Instant)>,
}

impl Supervisor {
    fn supervise(mut self, signals: &Receiver<i32>) -> Result<u8> {
        loop {
            let mut ended = self.ranks.reap()?;
            // Of ranks that end together, one that was killed is the likelier cause.
            ended.sort_by_key(|(_, status)| status.signal().is_none());
            ended.into_iter().for_each(|(rank, status)| self.on_end(rank, status));
            if self.ranks.running() == 0 {
                self.ranks.finish();
                return Ok(self.code.map_or(0, |(code, _)| code));
            }
            let wait =
                self.next_blow.map(|(time, _)| time.saturating_duration_since(Instant::now()));
            match signals.recv_timeout(wait.unwrap_or(Duration::MAX)) {
                Ok(signal) => self.on_signal(signal)?,
                Err(_) => self.strike(),
            }
        }
    }

    fn on_end(&mut self, rank: usize, status: ExitStatus) {
        let (code, how) = match (status.code(), status.signal()) {
            (Some(0), _) | (None, None) => return,
            (Some(code), _) => (code, format!("exited with code {code}")),
            (None, Some(signal)) => {
                let core = if status.core_dumped() { " (core dumped)" } else { "" };
                let name = signal_name(signal).map_or(format!("signal {signal}"), String::from);
                (128 + signal, format!("was killed by {name}{core}"))
            }
        };
        // Ranks that merely saw a peer fail tend to exit with 1, and may well do so before it has.
        let (first, since) = self.code.get_or_insert((code as u8, Instant::now()));
        if *first == 1 && self.sent.is_empty() && since.elapsed() < TIME_TO_REPORT {
            *first = code as u8;
        }
        if status.signal().is_none_or(|signal| !self.sent.contains(&signal)) {
            output::report(format_args!("rank {rank} {how}"));
        }
        // After a signal from the user, ranks may take their time, to write a checkpoint for one.
        if !self.keep_going && self.sent.is_empty() {
            self.next_blow.get_or_insert((Instant::now() + TIME_TO_REPORT, Signal::TERM));
        }
    }

    fn on_signal(&mut self, number: i32) -> Result<()> {
        let Some(signal) = Signal::from_named_raw(number).filter(|_| number != SIGCHLD) else {
            return Ok(());
        };
        if !ENDING_SIGNALS.contains(&number) {
            self.ranks.signal(signal);
            if number == SIGTSTP {
                raise(SIGSTOP)?;
            }
            return Ok(());
        }
        // Some tools send their signal twice, so a repeat still leaves time to act on the first.
        if self.sent.contains(&number) {
            self.next_blow.get_or_insert((Instant::now() + TIME_TO_TERMINATE, Signal::KILL));
        }
        self.end_with(signal);
        Ok(())
    }

    fn strike(&mut self) {
        let Some((_, signal)) = self.next_blow.take() else { return };
        if signal == Signal::TERM {
            let left = self.ranks.running();
            output::report(format_args!(
                "ending {left} other rank{}",
                if left == 1 { "" } else { "s" }
            ));
            self.next_blow = Some((Instant::now() + TIME_TO_TERMINATE, Signal::KILL));
        }
        self.end_with(signal);
    }

    fn end_with(&mut self, signal: Signal) {
        self.sent.push(signal.as_raw());
        self.ranks.signal(signal);
        // A stopped rank would not act on it.
        self.ranks.signal(Signal::CONT);
    }
}
