//! `nearwire bench`: latency, message rate and bandwidth between two ranks.

mod measure;
mod report;

pub use report::Size;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use measure::{Case, Path};

use crate::run;

const LARGEST_SIZE: usize = 1 << 30;

/// Measures latency, message rate and bandwidth. Alone, it starts its own two ranks.
#[derive(clap::Args)]
pub struct Options {
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// About how long to take in all, in seconds
    #[arg(long, default_value = "20", value_parser = seconds, allow_negative_numbers = true)]
    seconds: Duration,
    /// Message sizes, separated by commas
    #[arg(long, value_delimiter = ',', value_parser = size, default_value = "8,64,256,1k,4k,16k,64k,256k,1m,4m")]
    sizes: Vec<usize>,
}

fn seconds(text: &str) -> Result<Duration, String> {
    let number = text.trim().trim_end_matches(['s', 'S', ' ']).parse().ok();
    let number = number.filter(|number| (0.01..=86_400.0).contains(number));
    number.map(Duration::from_secs_f64).ok_or("expected a number from 0.01 to 86400".into())
}

fn size(text: &str) -> Result<usize, String> {
    let size = nearwire::parse_size(text)?;
    if size <= LARGEST_SIZE { Ok(size) } else { Err("the largest size is 1 GiB".into()) }
}

pub fn bench(options: &Options) -> Result<ExitCode> {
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
    ensure!(world.size() == 2, "bench runs on 2 ranks, and this job has {}", world.size());
    let (is_leader, channel) = (world.rank() == 0, world.channel(1 - world.rank())?);
    let mut cases = Vec::new();
    for path in [Path::Copy, Path::Loan, Path::Alloc] {
        for touched in [true, false] {
            cases.extend(options.sizes.iter().map(|&bytes| Case { path, touched, bytes }));
        }
    }
    let progress =
        if is_leader { ProgressBar::new(cases.len() as u64) } else { ProgressBar::hidden() };
    progress.set_style(ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}")?);
    let (time, mut rows) = (options.seconds / cases.len() as u32, Vec::new());
    for case in cases {
        progress.set_message(case.to_string());
        rows.extend(case.measure(&channel, is_leader, time)?);
        progress.inc(1);
    }
    progress.finish_and_clear();
    if is_leader {
        report::Report::new(channel.transport(), rows).print(options.json)?;
    }
    Ok(ExitCode::SUCCESS)
}
