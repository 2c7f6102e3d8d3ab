//! The `nearwire` program.

mod bench;
mod check;
mod doctor;
mod run;
mod size;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;

/// Launches, checks and measures nearwire jobs.
#[derive(Parser)]
#[command(name = "nearwire", version)]
enum Command {
    Run(run::Options),
    Check(check::Options),
    Bench(bench::Options),
    Doctor(doctor::Options),
}

fn main() -> ExitCode {
    env_logger::Builder::from_env(env_logger::Env::new().default_filter_or("warn"))
        .format(|line, record| writeln!(line, "nearwire: {}", record.args()))
        .init();
    let outcome = match Command::parse() {
        Command::Run(options) => run::run(&options, run::Output::WholeLines),
        Command::Check(options) => check::check(&options),
        Command::Bench(options) => bench::bench(&options),
        Command::Doctor(options) => doctor::doctor(&options),
    };
    outcome.unwrap_or_else(|error| {
        // In one write, so that the lines of ranks that fail together do not mix.
        let _ = std::io::stderr().write_all(format!("nearwire: {error:#}\n").as_bytes());
        ExitCode::FAILURE
    })
}
