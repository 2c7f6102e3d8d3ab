//! Clients trade random traffic with a hub, while a supervisor stops, signals and kills them.
//!
//! Each end checks every byte and the order of what it receives. A client notes each completed send in
//! a ledger, against which the hub checks what it had received by the time that the client was gone.

#[allow(unsafe_code, reason = "counters in shared memory")]
mod ledger;
mod roles;
mod supervisor;

use std::path::PathBuf;

use clap::Parser;

/// Runs random traffic under random stops, kills and signals, and accounts for every message.
#[derive(Parser)]
struct Options {
    /// Go on until this many messages have been checked
    #[arg(long, default_value_t = 20_000_000)]
    messages: u64,
    /// And until this many clients have been killed
    #[arg(long, default_value_t = 100)]
    kills: u64,
    /// Run over TCP on loopback, rather than shared memory
    #[arg(long)]
    tcp: bool,
    /// Gives each client's traffic. Where the blows land is up to the system
    #[arg(long, default_value_t = fastrand::u32(..))]
    seed: u32,
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(clap::Subcommand)]
enum Role {
    #[command(hide = true)]
    Hub { ledger: PathBuf, address: String },
    #[command(hide = true)]
    Client { ledger: PathBuf, address: String, number: u64 },
}

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    match &options.role {
        None => supervisor::run(&options)
            .inspect_err(|_| eprintln!("repeat with --seed {}", options.seed)),
        Some(Role::Hub { ledger, address }) => roles::hub(roles::start(ledger)?, address),
        Some(Role::Client { ledger, address, number }) => {
            roles::client(roles::start(ledger)?, address, *number)
        }
    }
}
