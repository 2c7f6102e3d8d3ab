//! `nearwire bench`: latency, message rate and bandwidth between two ranks, and collectives of all.

mod collectives;
mod messages;
mod plot;
mod report;

use std::fs::File;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use collectives::Call;
use indicatif::{ProgressBar, ProgressStyle};
use messages::{Case, Path};
use nearwire::{Transport, World};
use report::Report;

use crate::run;
use crate::size::Size;

const LARGEST_SIZE: usize = 1 << 30;

/// Measures latency, message rate, bandwidth and collectives. Alone, it starts its own two ranks.
///
/// Under a launcher, messages go from rank 0 to the first rank on another node, or else to rank 1.
#[derive(clap::Args)]
pub struct Options {
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Also draw the results, as SVG
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    /// Measure only messages, or only collectives
    #[arg(long, ignore_case = true)]
    only: Option<Part>,
    /// About how long to take in all, in seconds. Very large sizes take longer
    #[arg(long, default_value = "20", value_parser = seconds, allow_negative_numbers = true)]
    seconds: Duration,
    /// Message sizes of up to 1 GiB, separated by commas
    #[arg(long, value_delimiter = ',', value_parser = size, default_value = "8,64,256,1k,4k,16k,64k,256k,1m,4m")]
    sizes: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    Messages,
    Collectives,
}

fn seconds(text: &str) -> Result<Duration, String> {
    let time = nearwire::cli::parse_duration(&text.trim().to_lowercase()).ok();
    let time = time.filter(|time| (0.01..=86_400.0).contains(&time.as_secs_f64()));
    time.ok_or("expected from 0.01 to 86400 seconds, or a time such as 2 min".into())
}

fn size(text: &str) -> Result<usize, String> {
    let size = nearwire::cli::parse_size(text)?;
    if size <= LARGEST_SIZE { Ok(size) } else { Err("the largest size is 1 GiB".into()) }
}

pub fn bench(options: &Options) -> Result<ExitCode> {
    let has_size = options.sizes.iter().any(|&size| size > 0);
    ensure!(has_size || options.plot.is_none(), "a plot needs a size above 0");
    let world = nearwire::init()?;
    if world.size() == 1 {
        let command =
            std::iter::once(std::env::current_exe()?.into()).chain(std::env::args_os().skip(1));
        let job = run::Options {
            ranks: 2,
            keep_going: false,
            no_bind: false,
            command: command.collect(),
        };
        drop(world);
        return run::run(&job, run::Output::Direct);
    }
    let plot = options.plot.as_ref().filter(|_| world.rank() == 0);
    let unwritable = |path: &PathBuf| format!("cannot write {}", path.display());
    if let Some(path) = plot {
        // Now, so that a wrong path wastes no time; and without harm to a plot that is there.
        let is_new = path.symlink_metadata().is_err();
        File::options().append(true).create(true).open(path).with_context(|| unwritable(path))?;
        is_new.then(|| std::fs::remove_file(path)).transpose()?;
    }
    let report = measure(&world, options)?;
    if world.rank() == 0 {
        report.print(options.json)?;
    }
    if let Some(path) = plot {
        std::fs::write(path, plot::svg(&report)?).with_context(|| unwritable(path))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// All ranks call this. Only rank 0's report is whole.
fn measure(world: &World, options: &Options) -> Result<Report> {
    let (mut sizes, mut cases) = (options.sizes.clone(), Vec::new());
    sizes.sort();
    sizes.dedup();
    for path in [Path::Copy, Path::Loan, Path::Alloc] {
        for touched in [true, false] {
            cases.extend(sizes.iter().map(|&bytes| Case { path, touched, bytes }));
        }
    }
    let mut calls = Call::all(&sizes, world.size());
    match options.only {
        Some(Part::Messages) => calls.clear(),
        Some(Part::Collectives) => cases.clear(),
        None => {}
    }
    let is_remote = |&rank: &usize| {
        world.channel(rank).is_ok_and(|to| to.transport() != Transport::SharedMemory)
    };
    let mut partner = (1..world.size()).find(is_remote).unwrap_or(1);
    world.broadcast(0, &mut partner)?;
    let is_leader = world.rank() == 0;
    let channel = world.channel(if is_leader { partner } else { 0 })?;

    let count = cases.len() + calls.len();
    let progress = if is_leader { ProgressBar::new(count as u64) } else { ProgressBar::hidden() };
    progress.set_style(ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}")?);
    let (time, mut results, mut collectives) = (options.seconds / count as u32, vec![], vec![]);
    for case in cases.into_iter().filter(|_| is_leader || world.rank() == partner) {
        progress.set_message(case.to_string());
        results.extend(case.measure(&channel, is_leader, time)?);
        progress.inc(1);
    }
    world.barrier()?;
    for call in calls {
        progress.set_message(format!("{}, {}", call.series(), Size(call.bytes)));
        collectives.push(call.measure(world, time)?);
        progress.inc(1);
    }
    progress.finish_and_clear();
    let (version, transport) = (env!("CARGO_PKG_VERSION"), channel.transport().to_string());
    Ok(Report { version, ranks: world.size(), partner, transport, results, collectives })
}
