//! The command line.

mod connection;
mod group;
mod lists;
mod run;
mod serve;
mod simulate;
mod table;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::service;

const SERVE_HELP: &str = "\
Environment:
  DATABASE_URL             Use this PostgreSQL, 15 or later, instead of running one
  GPUHERD_BOOTSTRAP_TOKEN  On an empty database, make an admin API token with this secret

Examples:
  gpuherd serve
  gpuherd serve --listen 0.0.0.0:8443 --tls-generate --public-url https://gpus.example.com:8443";

const RUN_HELP: &str = "\
The command gets CUDA_VISIBLE_DEVICES and GPUHERD_ALLOCATION_ID. On notice its process group gets
SIGTERM, and after the grace SIGKILL. The exit status is the command's.

Example:
  gpuherd run --team vision --gpus 2 -- python train.py";

const SIMULATE_HELP: &str = "\
Example:
  gpuherd simulate --jobs jobs.csv --teams teams.csv --window 86400..604800";

/// Shows what a GPU fleet costs and wastes, and lends its idle GPUs between teams.
#[derive(Parser)]
#[command(name = "gpuherd", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the service
    #[command(after_help = SERVE_HELP)]
    Serve(serve::Flags),
    /// Run the service with a simulated fleet, and print a link that opens it signed in
    Demo(serve::Flags),
    /// Wait for GPUs on this host, and run a command on them
    #[command(after_help = RUN_HELP)]
    Run(run::Flags),
    /// List what runs and what waits, and why
    Queue(lists::QueueFlags),
    /// End allocations, whether they run or wait
    Cancel(lists::CancelFlags),
    /// List each team's quota, use, borrowing and lending
    Teams(lists::TeamsFlags),
    /// Replay a trace of jobs, with teams on their own hosts and with sharing
    #[command(after_help = SIMULATE_HELP)]
    Simulate(simulate::Flags),
}

impl Cli {
    pub async fn run(self) -> Result<ExitCode> {
        match self.command {
            Command::Serve(flags) => service::run(flags.settings(false)?).await?,
            Command::Demo(flags) => service::run(flags.settings(true)?).await?,
            Command::Run(flags) => return run::run(flags).await,
            Command::Queue(flags) => lists::queue(flags).await?,
            Command::Cancel(flags) => return lists::cancel(flags).await,
            Command::Teams(flags) => lists::teams(flags).await?,
            Command::Simulate(flags) => simulate::run(&flags)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
