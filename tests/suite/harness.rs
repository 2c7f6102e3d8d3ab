//! Runs a test's body as the ranks of a real job.
//!
//! The test program starts itself again under `nearwire run`, with only the calling test selected.
//! There, the same call runs the body instead.

use std::cell::Cell;
use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nearwire::{Channel, Result, World};

pub const NEARWIRE: &str = env!("CARGO_BIN_EXE_nearwire");
/// Only tells a hang from a slow machine.
const WATCHDOG: Duration = Duration::from_secs(240);
const JOB_NUMBER: &str = "SUITE_JOB";
const DIRECTORY: &str = "SUITE_DIRECTORY";

/// A size for each course that a message can take.
pub const COURSES: [usize; 6] = [0, 8, 1000, 20_000, 100_000, 3_000_000];

#[derive(Clone, Default)]
pub struct Job {
    ranks: usize,
    settings: Vec<(String, String)>,
    wrapper: Vec<String>,
    doomed: Vec<usize>,
}

pub fn job(ranks: usize) -> Job {
    Job { ranks, ..Job::default() }
}

impl Job {
    pub fn set(mut self, setting: &str, value: &str) -> Self {
        self.settings.push((format!("NEARWIRE_{setting}"), value.into()));
        self
    }

    /// Starts each rank through a shell script, which gets the rank's command as `"$@"`.
    pub fn through(self, script: &str) -> Self {
        Self { wrapper: ["sh", "-c", script, "sh"].map(String::from).into(), ..self }
    }

    /// Expects this rank not to reach the end of the body.
    pub fn losing(mut self, rank: usize) -> Self {
        self.doomed.push(rank);
        self
    }

    /// Runs the job once for each way in which messages can move.
    pub fn run_each_way(self, body: impl Fn(World) -> Result<()>) {
        for way in ["auto", "pipeline", "kernel"] {
            self.clone().set("LARGE_COPY", way).run(&body);
        }
    }

    pub fn run(self, body: impl FnOnce(World) -> Result<()>) {
        self.run_before_init(|_| body(nearwire::init()?));
    }

    /// The body gets its rank, and calls `init` itself if it wants to.
    pub fn run_before_init(self, body: impl FnOnce(usize) -> Result<()>) {
        thread_local!(static JOBS: Cell<u32> = const { Cell::new(0) });
        let number = JOBS.replace(JOBS.get() + 1).to_string();
        match std::env::var(JOB_NUMBER) {
            Err(_) => self.launch(&number),
            Ok(wanted) if wanted == number => {
                let rank = std::env::var("PMI_RANK").unwrap().parse().unwrap();
                body(rank).unwrap();
                println!("[rank {rank} passed]");
                std::process::exit(0);
            }
            Ok(_) => {}
        }
    }

    fn launch(self, number: &str) {
        let directory = tempfile::tempdir().unwrap();
        let mut command = nearwire(&["run", "--no-bind", "-n", &self.ranks.to_string()]);
        command.args((!self.doomed.is_empty()).then_some("--keep-going")).arg("--");
        command.args(&self.wrapper).arg(std::env::current_exe().unwrap());
        command.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
        command.env(JOB_NUMBER, number).env(DIRECTORY, directory.path());
        let Outcome { stdout, stderr, .. } = run(command.envs(self.settings.clone()));
        let has_passed = |rank: usize| stdout.contains(&format!("[rank {rank} passed]"));
        assert!(
            (0..self.ranks).all(|rank| has_passed(rank) != self.doomed.contains(&rank))
                && !stderr.contains("assertion"),
            "job {number} with {:?}:\n{stdout}\n{stderr}",
            self.settings
        );
    }
}

pub fn nearwire(arguments: &[&str]) -> Command {
    let mut command = Command::new(NEARWIRE);
    command.args(arguments).stdin(Stdio::null());
    command
}

#[derive(Debug)]
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

/// A process whose output is being collected. It is killed on drop.
pub struct Running {
    pub child: Child,
    output: tempfile::TempDir,
}

pub fn start(command: &mut Command) -> Running {
    let output = tempfile::tempdir().unwrap();
    let file = |name| File::create(output.path().join(name)).unwrap();
    Running { child: command.stdout(file("out")).stderr(file("err")).spawn().unwrap(), output }
}

pub fn run(command: &mut Command) -> Outcome {
    start(command).finish()
}

impl Running {
    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.output.path().join(name)).unwrap()).into()
    }

    /// Waits for this many lines of output.
    pub fn lines(&self, count: usize) -> Vec<String> {
        eventually(|| self.read("out").matches('\n').count() >= count);
        self.read("out").lines().map(String::from).collect()
    }

    pub fn finish(mut self) -> Outcome {
        if !comes_true(|| self.child.try_wait().unwrap().is_some()) {
            panic!("the process hangs:\n{}\n{}", self.read("out"), self.read("err"));
        }
        let status = self.child.wait().unwrap();
        Outcome { status, stdout: self.read("out"), stderr: self.read("err") }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn comes_true(mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > WATCHDOG {
            return false;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    true
}

#[track_caller]
pub fn eventually(condition: impl FnMut() -> bool) {
    assert!(comes_true(condition), "the condition never came true");
}

/// A path that all ranks of this job share.
pub fn shared_path(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os(DIRECTORY).unwrap()).join(name)
}

/// Lets ranks order their steps without entering the library.
pub fn announce(event: &str) {
    File::create(shared_path(event)).unwrap();
}

#[track_caller]
pub fn await_event(event: &str) {
    eventually(|| shared_path(event).exists());
}

/// A barrier that does not enter the library.
pub fn meet(world: &World, event: &str) {
    announce(&format!("{event} at {}", world.rank()));
    (0..world.size()).for_each(|rank| await_event(&format!("{event} at {rank}")));
}

/// In a job of two: whether this is rank 0, and the channel to the other.
pub fn pair(world: &World) -> (bool, Channel) {
    (world.rank() == 0, world.channel(1 - world.rank()).unwrap())
}

/// The other rank's process id.
pub fn swap_pids(channel: &Channel) -> u32 {
    let mut pid = 0;
    channel.sendrecv(0, &std::process::id(), channel, 0, &mut pid).unwrap();
    pid
}

/// Bytes that differ for each number and at each offset.
pub fn contents(number: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(number as u64).fill(&mut bytes);
    bytes
}

#[track_caller]
pub fn assert_contents(bytes: &[u8], number: usize, len: usize) {
    assert_eq!(bytes.len(), len, "the length of message {number}");
    assert!(bytes == contents(number, len), "assertion: message {number} of {len} bytes is wrong");
}

/// Asserts that a result is an error of the given pattern.
macro_rules! assert_fails {
    ($result:expr, $pattern:pat $(if $guard:expr)?) => {
        match $result.map(drop).map_err(nearwire::Error::from) {
            Err($pattern) $(if $guard)? => {}
            other => panic!("assertion: expected {}, got {other:?}", stringify!($pattern)),
        }
    };
}
pub(crate) use assert_fails;

#[track_caller]
pub fn assert_mentions(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "assertion: {parts:?} in {text:?}");
}
