//! Starting processes, and waiting for things.

use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

pub const NEARWIRE: &str = env!("CARGO_BIN_EXE_nearwire");
/// Only tells a hang from a slow machine.
const WATCHDOG: Duration = Duration::from_secs(240);

pub fn nearwire(arguments: &[&str]) -> Command {
    let mut command = Command::new(NEARWIRE);
    command.args(arguments).stdin(Stdio::null()).env("NEARWIRE_INTERFACES", "lo");
    command
}

/// Builds one target that cargo does not build for every run of the suite, and gives its file.
pub fn build(target: &[&str]) -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--locked", "--profile=test", "--message-format=json-render-diagnostics"]);
    let output = cargo.args(target).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    let file = |message: serde_json::Value| message["filenames"][0].as_str().map(PathBuf::from);
    messages.map(Result::unwrap).filter_map(file).last().unwrap()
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
