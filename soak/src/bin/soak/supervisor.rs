//! Starts the processes, deals the blows, and watches for a hang or a leak.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::Options;
use crate::ledger::Ledger;

const CLIENTS: usize = 3;
/// Only tells a hang from a slow machine.
const WATCHDOG: Duration = Duration::from_secs(120);
/// What the heap's smallest blocks, which share their pages, may come to hold in a longer run.
const SLACK: u64 = 2 << 20;

struct Soak<'a> {
    options: &'a Options,
    file: NamedTempFile,
    ledger: &'static Ledger,
    address: String,
    /// The hub is first.
    processes: Vec<Child>,
    random: fastrand::Rng,
    started: u64,
    kills: u64,
    stops: u64,
    signals: u64,
}

fn signal(process: &Child, signal: Signal) -> Result<()> {
    Ok(kill_process(Pid::from_child(process), signal)?)
}

impl Soak<'_> {
    fn command(&self, role: &str) -> Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg(role).arg(self.file.path()).arg(&self.address);
        command.env("NEARWIRE_TRANSPORTS", if self.options.tcp { "tcp" } else { "shm" });
        command.env("NEARWIRE_TOKEN", self.file.path()).env("NEARWIRE_INTERFACES", "lo");
        Ok(command)
    }

    fn start_client(&mut self) -> Result<()> {
        self.started += 1;
        let number = u64::from(self.options.seed) << 24 | self.started;
        self.ledger.account(number).sent.store(0, Relaxed);
        self.processes.push(self.command("client")?.arg(number.to_string()).spawn()?);
        // One in ten is struck while it connects.
        if self.random.u8(..10) == 0 {
            sleep(Duration::from_micros(self.random.u64(..2000)));
            self.processes.last_mut().context("it was just started")?.kill()?;
        }
        Ok(())
    }

    fn reap(&mut self) -> Result<()> {
        for index in (0..self.processes.len()).rev() {
            let Some(_) = self.processes[index].try_wait()? else { continue };
            let status = self.processes.remove(index).wait()?;
            ensure!(index > 0, "the hub has ended: {status}");
            // One that was signalled before it had its handler counts as killed too.
            let is_killed = [Signal::KILL, Signal::USR1]
                .iter()
                .any(|signal| status.signal() == Some(signal.as_raw()));
            ensure!(is_killed || status.success(), "a client has failed: {status}");
            self.kills += u64::from(is_killed);
        }
        Ok(())
    }

    fn strike(&mut self, is_kill_due: bool) -> Result<()> {
        let index = self.random.usize(..self.processes.len());
        let process = &mut self.processes[index];
        match self.random.u8(..10) {
            ..3 if is_kill_due && index > 0 => process.kill()?,
            3 => {
                signal(process, Signal::STOP)?;
                sleep(Duration::from_micros(self.random.u64(..30_000)));
                signal(process, Signal::CONT)?;
                self.stops += 1;
            }
            _ => {
                signal(process, Signal::USR1)?;
                self.signals += 1;
            }
        }
        Ok(())
    }

    /// Runs until this share of the messages and the kills is done, and then lets the clients finish.
    fn run_until(&mut self, share: f64) -> Result<()> {
        let (mut checked, mut since) = (0, Instant::now());
        loop {
            self.reap()?;
            let now_checked = self.ledger.checked.load(Relaxed);
            if std::mem::replace(&mut checked, now_checked) != now_checked {
                since = Instant::now();
            }
            ensure!(since.elapsed() < WATCHDOG, "no message has come for {WATCHDOG:?}");
            let [messages, kills] = [
                (checked, self.options.messages),
                (self.ledger.deaths.load(Relaxed), self.options.kills),
            ]
            .map(|(done, wanted)| (done + 1) as f64 / (wanted + 1) as f64);
            if messages.min(kills) < share {
                (self.processes.len()..=CLIENTS).try_for_each(|_| self.start_client())?;
                self.strike(kills < messages)?;
            } else if self.processes.len() == 1 && self.ledger.connected.load(Relaxed) == 0 {
                return Ok(());
            }
            sleep(Duration::from_micros(self.random.u64(..10_000)));
        }
    }

    /// The hub's open files and its bytes of memory, once it has had time to let go of what it can.
    fn footprint(&self) -> Result<(usize, u64)> {
        sleep(Duration::from_secs(3));
        let folder = format!("/proc/{}", self.processes[0].id());
        let status = std::fs::read_to_string(format!("{folder}/status"))?;
        let resident = status.lines().find_map(|line| {
            line.strip_prefix("VmRSS:")?.strip_suffix("kB")?.trim().parse::<u64>().ok()
        });
        Ok((
            std::fs::read_dir(format!("{folder}/fd"))?.count(),
            resident.context("no VmRSS")? << 10,
        ))
    }
}

pub fn run(options: &Options) -> Result<()> {
    let (file, start) = (NamedTempFile::new()?, Instant::now());
    let address = if options.tcp {
        "127.0.0.1:0".into()
    } else {
        format!("local:soak-{}", std::process::id())
    };
    let (ledger, random) =
        (Ledger::open(file.path())?, fastrand::Rng::with_seed(options.seed.into()));
    let processes = Vec::new();
    let mut soak = Soak {
        options,
        file,
        ledger,
        address,
        processes,
        random,
        started: 0,
        kills: 0,
        stops: 0,
        signals: 0,
    };
    let mut hub = soak.command("hub")?.stdout(Stdio::piped()).spawn()?;
    let output = BufReader::new(hub.stdout.take().context("it is piped")?);
    soak.address = output.lines().next().context("the hub did not start")??;
    soak.processes.push(hub);

    soak.run_until(0.2)?;
    let early = soak.footprint()?;
    soak.run_until(1.0)?;
    let late = soak.footprint()?;
    let Soak { started, kills, stops, signals, .. } = soak;
    let (checked, deaths) = (ledger.checked.load(Relaxed), ledger.deaths.load(Relaxed));
    println!(
        "{checked} messages checked in {:.0?}, with {started} clients, {kills} kills ({deaths} in mid-talk), {stops} stops \
         and {signals} signals\nthe hub had {} open files and {} KiB after a fifth of that, and {} and {} KiB at the end",
        start.elapsed(),
        early.0,
        early.1 >> 10,
        late.0,
        late.1 >> 10
    );
    ensure!(ledger.withdrawals.load(Relaxed) > 0, "no send was withdrawn, so run for longer");
    ensure!(late.0 <= early.0 && late.1 <= early.1 + SLACK, "the hub has grown");
    Ok(())
}
