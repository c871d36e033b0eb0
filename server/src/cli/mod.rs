//! The command line.

mod config;
mod database;
mod group;
mod import;
mod lists;
mod operate;
mod organisations;
mod progress;
mod prometheus;
mod run;
mod secret;
mod serve;
mod simulate;
mod table;
mod trace;

use std::process::ExitCode;

use anyhow::Result;
use clap::{FromArgMatches, Parser, Subcommand};
use gpuherd_client::manual;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use self::database::DatabaseFlags;
use self::serve::LogFormat;
use crate::service;

const HELP: &str = "\
Examples:
  gpuherd demo
  gpuherd serve --listen 0.0.0.0:8443 --tls-generate
  gpuherd run --team vision --gpus 2 -- python train.py";

const SERVE_HELP: &str = "\
Give secrets as files or variables, since other users can see flags.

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
  gpuherd simulate --jobs jobs.csv --teams teams.csv --window 86400..604800

A Slurm site needs only its accounting:
  SLURM_TIME_FORMAT=%s sacct --allusers --allocations --duplicates --parsable2 --starttime=now-30days \\
    --format=JobID,Account,User,Partition,Submit,Eligible,Start,End,ElapsedRaw,State,AllocTRES > jobs.txt
  gpuherd simulate --jobs jobs.txt --gpus 256 --target-wait-minutes 30";

const IMPORT_HELP: &str = "\
It needs an admin's token.

Examples:
  gpuherd import prices prices.xlsx
  gpuherd import prices prices.xlsx --apply";

/// Shows what a GPU fleet costs and wastes, and lends its idle GPUs between teams.
#[derive(Parser)]
#[command(name = "gpuherd", version, after_help = HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the service
    #[command(after_help = SERVE_HELP)]
    Serve(serve::Flags),
    /// Run the service with a simulated fleet, and print a link that opens it signed in
    #[command(after_help = "Example:\n  gpuherd demo --listen 127.0.0.1:9000")]
    Demo(serve::Flags),
    /// Wait for GPUs on this host, and run a command on them
    #[command(after_help = RUN_HELP)]
    Run(run::Flags),
    /// List what runs and what waits, and why
    #[command(after_help = "Example:\n  gpuherd queue --team vision")]
    Queue(lists::QueueFlags),
    /// End allocations, whether they run or wait
    #[command(after_help = "Example:\n  gpuherd cancel 41 42")]
    Cancel(lists::CancelFlags),
    /// List each team's quota, use, borrowing and lending
    #[command(after_help = "Example:\n  gpuherd teams --json")]
    Teams(lists::TeamsFlags),
    /// Replay a trace of jobs, with teams on their own hosts and with sharing
    #[command(after_help = SIMULATE_HELP)]
    Simulate(simulate::Flags),
    /// Load prices, quotas, team rules, host tags or jobs from a file, or history from Prometheus
    #[command(subcommand, after_help = IMPORT_HELP)]
    Import(import::Source),
    /// Check the settings of serve, and print each with its source and without secrets
    #[command(after_help = "Example:\n  gpuherd config --config server.toml")]
    Config(serve::Flags),
    /// Exit with 0 if the server with these settings is ready on this machine
    #[command(after_help = "Example:\n  gpuherd health --listen 0.0.0.0:8443 --tls-generate")]
    Health(serve::Flags),
    /// Bring the database up to this release, as serve does when it starts
    #[command(
        after_help = "Example:\n  gpuherd migrate --database-url-file /etc/gpuherd/database-url"
    )]
    Migrate(DatabaseFlags),
    /// Write the whole database to one file, while the service runs
    #[command(after_help = "Example:\n  gpuherd backup /var/backups/gpuherd-$(date +%F).zst")]
    Backup(operate::BackupFlags),
    /// Fill an empty database from a backup, with the service stopped
    #[command(after_help = "Example:\n  gpuherd restore /var/backups/gpuherd-2026-12-01.zst")]
    Restore(operate::RestoreFlags),
    /// Give an account a new password, and end its sign-ins
    #[command(after_help = "Example:\n  gpuherd reset-password admin@example.com")]
    ResetPassword(operate::ResetFlags),
    /// Delete an account, with its memberships and personal tokens
    #[command(after_help = "Example:\n  gpuherd delete-account leaver@example.com")]
    DeleteAccount(operate::AccountFlags),
    /// List the organisations, or make, limit or delete one
    #[command(after_help = "Example:\n  gpuherd organisations")]
    Organisations(organisations::Flags),
}

pub async fn run() -> Result<ExitCode> {
    let matches = config::parse(manual::command::<Cli>())?;
    manual::answer::<Cli>(&matches);
    let command = Cli::from_arg_matches(&matches)?.command;
    start_log(&command);
    match command {
        Command::Serve(flags) => service::run(flags.settings(false)?).await?,
        Command::Demo(flags) => service::run(flags.settings(true)?).await?,
        Command::Run(flags) => return run::run(flags).await,
        Command::Queue(flags) => lists::queue(flags).await?,
        Command::Cancel(flags) => return lists::cancel(flags).await,
        Command::Teams(flags) => lists::teams(flags).await?,
        Command::Simulate(flags) => simulate::run(&flags)?,
        Command::Import(source) => import::run(source).await?,
        Command::Config(flags) => {
            table::print(&config::describe(&matches)?)?;
            flags.settings(false)?;
        }
        Command::Health(flags) => operate::health(&flags).await?,
        Command::Migrate(flags) => operate::migrate(&flags).await?,
        Command::Backup(flags) => operate::backup(flags).await?,
        Command::Restore(flags) => {
            operate::restore(flags, config::is_typed(&matches, "data_dir")).await?
        }
        Command::ResetPassword(flags) => operate::reset_password(flags).await?,
        Command::DeleteAccount(flags) => operate::delete_account(flags).await?,
        Command::Organisations(flags) => organisations::run(flags).await?,
    }
    Ok(ExitCode::SUCCESS)
}

fn start_log(command: &Command) {
    let (level, format) = match command {
        Command::Serve(flags) | Command::Demo(flags) => (Level::INFO, flags.log_format),
        Command::Run(_) => (Level::INFO, LogFormat::Text),
        _ => (Level::WARN, LogFormat::Text),
    };
    // sqlx would log each slow statement in full, and every notice from Postgres.
    let levels = Targets::new().with_default(level).with_target("sqlx", Level::ERROR);
    // Reporting that the log cannot be written, as on a full disk, would panic.
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(levels).init();
}
