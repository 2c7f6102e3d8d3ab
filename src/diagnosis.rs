//! What this host offers, and what stands in the way. `nearwire doctor` prints it.

use rustix::process::{Resource, getrlimit};
use serde::Serialize;

use crate::bootstrap::launcher::Launcher;
use crate::bootstrap::network::interfaces;
use crate::config::SETTINGS;
use crate::sync::enable_asymmetric_fences;
use crate::sys::process::ThisProcess;
use crate::transport::shm::Card;
use crate::transport::verbs::{LOCKED_MEMORY, Port, Survey};
use crate::{Config, Transport};

/// The findings of [`diagnose`].
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// What [`init`](crate::init) would find.
    pub launcher: Option<String>,
    /// What would be tried first with a peer on another node, if anything is allowed.
    pub between_nodes: Option<String>,
    /// Every port of every RDMA device that opens.
    pub ports: Vec<Port>,
    /// The port and GID that would be tried first.
    pub chosen: Option<String>,
    /// Why there is none.
    pub no_rdma_because: Option<String>,
    /// Where a job on several nodes would listen.
    pub interfaces: Vec<String>,
    /// In bytes. `None` is no limit.
    pub locked_memory_limit: Option<u64>,
    /// `None` is no limit.
    pub open_files_limit: Option<u64>,
    /// Whether one rank may have the kernel copy from another.
    pub kernel_copy: bool,
    /// Whether `membarrier` is allowed, which spares each small send a fence.
    pub membarrier: bool,
    /// Each setting's name, value and meaning. A token is hidden.
    pub settings: Vec<[String; 3]>,
    /// What fails or is slower than it could be, each with its remedy.
    pub problems: Vec<String>,
}

/// Looks at this host as an endpoint with the environment's settings would. It sends nothing.
pub fn diagnose() -> Diagnosis {
    let (config, bad_settings) = Config::from_env_or_defaults();
    let mut problems: Vec<_> = bad_settings.iter().map(ToString::to_string).collect();
    let mut note = |error: crate::Error| problems.push(error.to_string());
    let launcher = Launcher::detect().map_err(&mut note).ok();
    if let Some(Launcher::Root { .. }) = launcher {
        config.secret("NEARWIRE_ROOT").map_err(&mut note).ok();
    }
    Card::create(0, 1).map_err(&mut note).ok();
    let interfaces = interfaces(&config).map_err(&mut note).unwrap_or_default();

    let survey = Survey::take(&config.verbs);
    let chosen = survey.paths.first().filter(|_| config.transports.verbs);
    let no_rdma_because = chosen.is_none().then(|| match config.transports.verbs {
        true => survey.problems.join("; "),
        false => "NEARWIRE_TRANSPORTS leaves out verbs".into(),
    });
    if config.transports.verbs && (survey.has_devices || !config.transports.tcp) {
        problems.extend(survey.problems.iter().cloned());
    }
    let [locked_memory_limit, open_files_limit] =
        [Resource::Memlock, Resource::Nofile].map(|resource| getrlimit(resource).current);
    let failure = chosen.and_then(|path| survey.try_out(path).err());
    let verbs = chosen.filter(|_| failure.is_none()).map(|_| Transport::Verbs);
    problems.extend(failure);
    if let Some(limit @ ..1024) = open_files_limit {
        problems.push(format!(
                "the limit on open files is {limit}, and a rank needs up to 4 for each local peer and 2 for each remote one; raise `ulimit -n`"
            ));
    }
    if let Some(limit) =
        locked_memory_limit.filter(|&limit| verbs.is_some() && limit < 16 * LOCKED_MEMORY)
    {
        problems.push(format!(
                "the limit on locked memory is {} KiB, so RDMA copies large messages that it could write directly; raise `ulimit -l`",
                limit >> 10
            ));
    }

    let kernel_copy = kernel_copy_problem().map(|problem| problems.push(problem.into())).is_none();
    let membarrier = enable_asymmetric_fences();
    if !membarrier {
        problems.push("membarrier is refused, which lowers the rate of small messages; allow it in the sandbox".into());
    }
    Diagnosis {
        launcher: launcher.map(|launcher| launcher.to_string()),
        between_nodes: verbs
            .or(config.transports.tcp.then_some(Transport::Tcp))
            .map(|transport| transport.to_string()),
        chosen: chosen.map(ToString::to_string),
        ports: survey.ports,
        no_rdma_because,
        interfaces: interfaces.iter().map(|(name, address)| format!("{name} {address}")).collect(),
        locked_memory_limit,
        open_files_limit,
        kernel_copy,
        membarrier,
        settings: SETTINGS
            .iter()
            .zip(config.values())
            .map(|(setting, value)| [setting.name, value, setting.help].map(String::from))
            .collect(),
        problems,
    }
}

fn kernel_copy_problem() -> Option<&'static str> {
    if !ThisProcess::get().is_ok_and(|process| process.identity().is_reachable()) {
        return Some(
            "process_vm_readv is refused, so large nonblocking sends are copied twice; allow it in the sandbox, or send from `alloc` buffers",
        );
    }
    // A process may always read itself, so that says nothing of what Yama allows between ranks.
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let is_allowed = match scope.trim() {
        "" | "0" => true,
        "1" | "2" => rustix::process::geteuid().is_root(),
        _ => false,
    };
    (!is_allowed).then_some("Yama forbids copies between ranks, so large nonblocking sends are copied twice; set kernel.yama.ptrace_scope to 0, or send from `alloc` buffers")
}
