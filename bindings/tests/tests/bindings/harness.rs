//! What the tests are written with.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;

use tempfile::TempDir;

pub const STRICT: [&str; 5] = ["-pedantic", "-Wall", "-Wextra", "-Werror", "-O1"];
/// Seconds. It only tells a hang from a slow machine.
const WATCHDOG: &str = "240";

pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

pub fn program(name: &str) -> PathBuf {
    source("bindings/tests/programs").join(name)
}

/// A file of the installation. That has been moved, and has a space in its path.
pub fn installed(path: &str) -> PathBuf {
    static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
        let [first, moved] =
            ["first", "moved here"].map(|name| Path::new(env!("CARGO_TARGET_TMPDIR")).join(name));
        let prefix = format!("PREFIX={}", first.display());
        succeed(Command::new("make").args(["install", &prefix]).current_dir(source("")));
        let _ = std::fs::remove_dir_all(&moved);
        std::fs::rename(first, &moved).map(|()| moved).unwrap()
    });
    PREFIX.join(path)
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

pub fn run(command: &mut Command) -> Output {
    command.stdin(Stdio::null()).output().unwrap_or_else(|error| panic!("{command:?}: {error}"))
}

/// Returns what it printed.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = run(command);
    assert!(status.success(), "{command:?}: {status}\n{}\n{}", text(&stdout), text(&stderr));
    text(&stdout)
}

/// A program, in a folder that goes with it.
pub struct Built(TempDir);

impl Built {
    #[track_caller]
    pub fn by(compiler: &mut Command) -> Self {
        let built = Self(tempfile::tempdir().unwrap());
        succeed(compiler.current_dir(&built.0).arg("-o").arg(built.path()));
        built
    }

    /// From C source that a test has written.
    #[track_caller]
    pub fn from_text(compiler: &mut Command, text: &str) -> Self {
        let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
        std::fs::write(&file, text).unwrap();
        Self::by(compiler.arg(file.path()))
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().join("program")
    }
}

/// A launcher, to be given `-n` and a program. The loader finds the C API's library.
pub fn launcher(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("timeout");
    command.arg(WATCHDOG).arg(program).env("NEARWIRE_INTERFACES", "lo");
    command.env("LD_LIBRARY_PATH", installed("lib"));
    command
}

pub fn job(ranks: usize, program: &Path) -> Command {
    let mut command = launcher(installed("bin/nearwire"));
    command.args(["run", "--no-bind", "--keep-going", "-n", &ranks.to_string()]).arg(program);
    command
}

/// Runs a test program over shared memory, and over TCP.
#[track_caller]
pub fn passes(ranks: usize, built: &Built) {
    for variables in [&[][..], &[("NEARWIRE_TRANSPORTS", "tcp")]] {
        let output = succeed(job(ranks, &built.path()).envs(variables.iter().copied()));
        assert_eq!(output.matches("passed\n").count(), ranks, "{output}");
    }
}

/// The functions that a library exports, if their names start with `prefix`.
pub fn exports(library: &str, prefix: &str) -> Vec<String> {
    let symbols =
        succeed(Command::new("nm").args(["-Dj", "--defined-only"]).arg(installed(library)));
    symbols.lines().filter(|name| name.starts_with(prefix)).map(String::from).collect()
}

/// A call of a function of the header, with 0 for each argument.
pub fn call_with_zeroes(header: &str, name: &str) -> String {
    let declared = [format!(" {name}("), format!(" {name}, (")]
        .into_iter()
        .find_map(|start| header.rsplit_once(&start));
    let (parameters, _) = declared.and_then(|(_, rest)| rest.split_once(')')).expect(name);
    let count = if parameters == "void" { 0 } else { parameters.split(',').count() };
    format!("{name}({})", vec!["0"; count].join(", "))
}
