//! `nearwire doctor`: what this host offers, and what stands in the way.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use nearwire::cli::{Diagnosis, diagnose};

use crate::size::Size;

/// Shows RDMA devices, limits, the launcher and the settings, with a remedy for each problem.
#[derive(clap::Args)]
pub struct Options {
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

pub fn doctor(options: &Options) -> Result<ExitCode> {
    let diagnosis = diagnose();
    // In one write, so that the reports of several ranks do not mix.
    let mut report = Vec::new();
    if options.json {
        serde_json::to_writer_pretty(&mut report, &diagnosis)?;
        writeln!(report)?;
    } else {
        describe(&mut report, &diagnosis)?;
    }
    io::stdout().write_all(&report)?;
    Ok(ExitCode::SUCCESS)
}

fn describe(out: &mut impl Write, diagnosis: &Diagnosis) -> io::Result<()> {
    let or = |text: &Option<String>, otherwise: &str| text.clone().unwrap_or(otherwise.into());
    let allowed = |is_allowed| if is_allowed { "allowed" } else { "refused" }.to_string();
    let locked = diagnosis.locked_memory_limit.map(|bytes| Size(bytes as usize).to_string());
    for (name, value) in [
        ("Launcher", or(&diagnosis.launcher, "unusable")),
        ("Between nodes", or(&diagnosis.between_nodes, "nothing")),
        ("RDMA", or(&diagnosis.chosen, &format!("none: {}", or(&diagnosis.no_rdma_because, "")))),
        ("Interfaces", diagnosis.interfaces.join(", ")),
        ("Locked memory", or(&locked, "unlimited")),
        ("Open files", or(&diagnosis.open_files_limit.map(|files| files.to_string()), "unlimited")),
        ("Kernel copy", allowed(diagnosis.kernel_copy)),
        ("membarrier", allowed(diagnosis.membarrier)),
    ] {
        writeln!(out, "{name:<16}{value}")?;
    }
    for port in &diagnosis.ports {
        let state = if port.is_active { "active" } else { "not active" };
        writeln!(out, "\n{} port {}: {state}, MTU {}", port.device, port.number, port.mtu)?;
        port.gids.iter().try_for_each(|gid| writeln!(out, "  {gid}"))?;
    }
    writeln!(out, "\nSettings")?;
    diagnosis.settings.iter().try_for_each(|[name, value, meaning]| {
        writeln!(out, "  {name}={value}\n      {meaning}")
    })?;
    writeln!(out, "\n{}", if diagnosis.problems.is_empty() { "No problems." } else { "Problems" })?;
    diagnosis.problems.iter().try_for_each(|problem| writeln!(out, "  - {problem}"))
}
