//! Runs a test's body as the ranks of a real job.
//!
//! The test program starts itself again as each rank, with only the calling test selected. There,
//! the same call runs the body instead.
//!
//! Under `scripts/rdma-vm --nodes 2`, both guests run the same tests, and each starts every other rank.

use std::cell::Cell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use nearwire::{Result, Transport, World};

use super::{Outcome, meet, nearwire, run, start};

const JOB_NUMBER: &str = "SUITE_JOB";
const CARRIER: &str = "SUITE_CARRIER";
pub const DIRECTORY: &str = "SUITE_DIRECTORY";
pub const TOKEN: &str = "a secret of the suite";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Carrier {
    #[default]
    Shm,
    Tcp,
    /// Verbs, on the device of `verbs-tests/simulator`.
    Simulated,
    /// Verbs, on Soft-RoCE between two guests.
    Guests,
}

/// In a rank: what its job runs over.
pub fn carrier() -> Carrier {
    let all = [Carrier::Shm, Carrier::Tcp, Carrier::Simulated, Carrier::Guests];
    all[std::env::var(CARRIER).unwrap().parse::<usize>().unwrap()]
}

/// In a rank: as much of `count` as its carrier gets through in a few seconds.
pub fn effort(count: usize) -> usize {
    count.div_ceil([1, 4, 10, 200][carrier() as usize])
}

/// Which guest this is, if any.
pub fn guest() -> Option<usize> {
    std::env::var("RDMA_DEV").and(std::env::var("NODE")).ok()?.parse().ok()
}

#[derive(Clone, Default)]
pub struct Job {
    ranks: usize,
    carrier: Carrier,
    variables: Vec<(String, String)>,
    wrapper: Vec<String>,
    doomed: Vec<usize>,
}

pub fn job(ranks: usize) -> Job {
    Job { ranks, ..Job::default() }
}

impl Job {
    pub fn set(self, setting: &str, value: &str) -> Self {
        self.env(&format!("NEARWIRE_{setting}"), value)
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// Allows only that carrier's transport, unless a later `set` says otherwise.
    pub fn over(self, carrier: Carrier) -> Self {
        let job = Self { carrier, ..self };
        job.set("TRANSPORTS", ["shm", "tcp", "verbs", "verbs"][carrier as usize])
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

    /// Runs the job once for each way in which messages can move: every transport that is at hand,
    /// and in shared memory each choice of copy.
    pub fn run_everywhere(self, body: impl Fn(World) -> Result<()>) {
        let jobs = match guest() {
            Some(_) => vec![self.over(Carrier::Guests)],
            None => {
                let copies =
                    ["auto", "pipeline", "kernel"].map(|way| self.clone().set("LARGE_COPY", way));
                let remote =
                    [Carrier::Tcp, Carrier::Simulated].map(|carrier| self.clone().over(carrier));
                copies.into_iter().chain(remote).collect()
            }
        };
        for job in jobs {
            let stderr = job.run(|world| connect_all(&world).and_then(|()| body(world)));
            assert!(!stderr.contains("over TCP"), "{stderr}");
        }
    }

    /// For a test that gains nothing from the guests.
    pub fn run_unless_guest(self, body: impl FnOnce(World) -> Result<()>) {
        if guest().is_none() {
            self.run(body);
        }
    }

    /// Returns what the ranks wrote to stderr.
    pub fn run(self, body: impl FnOnce(World) -> Result<()>) -> String {
        self.run_before_init(|_| body(nearwire::init()?))
    }

    /// The body gets its rank, and calls `init` itself if it wants to.
    pub fn run_before_init(self, body: impl FnOnce(usize) -> Result<()>) -> String {
        thread_local!(static JOBS: Cell<u32> = const { Cell::new(0) });
        let number = JOBS.replace(JOBS.get() + 1).to_string();
        match std::env::var(JOB_NUMBER) {
            Err(_) => self.launch(&number),
            Ok(wanted) if wanted == number => {
                let rank = std::env::var("NEARWIRE_RANK").or(std::env::var("PMI_RANK"));
                let rank = rank.unwrap().parse().unwrap();
                body(rank).unwrap();
                println!("[rank {rank} passed]");
                std::process::exit(0);
            }
            Ok(_) => String::new(),
        }
    }

    fn launch(self, number: &str) -> String {
        let test = std::thread::current().name().unwrap().to_string();
        let program = std::env::current_exe().unwrap().display().to_string();
        let words = [&self.wrapper[..], &[program, "--exact".into(), test.clone()]].concat();
        let prepare = |mut command: Command, directory: &Path| {
            command.args(["--nocapture", "--include-ignored"]).env(JOB_NUMBER, number);
            command.env(CARRIER, (self.carrier as usize).to_string()).env(DIRECTORY, directory);
            if self.carrier == Carrier::Simulated {
                command.env("LD_LIBRARY_PATH", simulator_in(directory));
            }
            command.envs(self.variables.clone());
            command
        };
        let scratch = tempfile::tempdir().unwrap();
        let outcomes: Vec<_> = if let Some(node) = guest() {
            let mut hasher = DefaultHasher::new();
            (&test, number).hash(&mut hasher);
            let directory =
                PathBuf::from(format!("{}/{}", std::env::var("SHARED").unwrap(), hasher.finish()));
            std::fs::create_dir_all(&directory).unwrap();
            std::fs::set_permissions(
                &directory,
                std::os::unix::fs::PermissionsExt::from_mode(0o777),
            )
            .unwrap();
            let root = format!("node0:{}", 2000 + hasher.finish() % 30_000);
            let start_rank = |rank: usize| {
                let mut command = Command::new(&words[0]);
                command.args(&words[1..]).envs(job_variables(rank, self.ranks, &root));
                command.env("NEARWIRE_START_TIMEOUT", "3 min");
                (rank..rank + 1, start(&mut prepare(command, &directory)))
            };
            let running: Vec<_> = (node..self.ranks).step_by(2).map(start_rank).collect();
            running.into_iter().map(|(ranks, running)| (ranks, running.finish())).collect()
        } else {
            let mut command = nearwire(&["run", "--no-bind", "-n", &self.ranks.to_string()]);
            command.args((!self.doomed.is_empty()).then_some("--keep-going")).arg("--").args(words);
            vec![(0..self.ranks, run(&mut prepare(command, scratch.path())))]
        };
        let check = |(mut ranks, Outcome { stdout, stderr, .. }): (std::ops::Range<usize>, _)| {
            let has_passed = |rank: usize| stdout.contains(&format!("[rank {rank} passed]"));
            assert!(
                ranks.all(|rank| has_passed(rank) != self.doomed.contains(&rank))
                    && !stderr.contains("assertion"),
                "job {number} over {:?} with {:?}:\n{stdout}\n{stderr}",
                self.carrier,
                self.variables
            );
            print!("{stdout}");
            stderr
        };
        outcomes.into_iter().map(check).collect()
    }
}

/// Whether this process is a rank, where a job that is not its own returns nothing to look at.
pub fn is_a_rank() -> bool {
    std::env::var_os(JOB_NUMBER).is_some()
}

/// All that a rank needs where there is no launcher.
pub fn job_variables(rank: usize, size: usize, root: &str) -> [(String, String); 4] {
    let values = [
        ("RANK", rank.to_string()),
        ("SIZE", size.to_string()),
        ("ROOT", root.into()),
        ("TOKEN", TOKEN.into()),
    ];
    values.map(|(name, value)| (format!("NEARWIRE_{name}"), value))
}

/// Makes `directory` one where the loader finds the simulator as libibverbs.
pub fn simulator_in(directory: &Path) -> &Path {
    static SIMULATOR: LazyLock<PathBuf> =
        LazyLock::new(|| super::build(&["--package", "nearwire-simulated-verbs"]));
    std::os::unix::fs::symlink(&*SIMULATOR, directory.join("libibverbs.so.1")).unwrap();
    directory
}

/// Over verbs a first send waits for its peer to enter the library, which a test's may not.
pub fn connect_all(world: &World) -> Result<()> {
    let (rank, size) = (world.rank(), world.size());
    if matches!(carrier(), Carrier::Simulated | Carrier::Guests) {
        for shift in 1..size {
            let (to, from) = (
                world.channel((rank + shift) % size)?,
                world.channel((rank + size - shift) % size)?,
            );
            to.sendrecv(0, &(), &from, 0, &mut ())?;
            assert_eq!((to.transport(), to.counters().fail_overs), (Transport::Verbs, 0));
        }
        meet(world, "connected");
    }
    Ok(())
}
