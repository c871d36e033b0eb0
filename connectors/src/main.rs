//! Runs beside a cluster. Each pass surveys it, reports that to gpuherd, and takes the steps that
//! follow from the reply. What must outlast a restart is written on the pod or the job itself.

mod groups;
mod kubernetes;
mod link;
mod pace;
mod slurm;
mod trim;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use gpuherd_client::manual;
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

const KUBERNETES_HELP: &str = "\
Example:
  gpuherd-connector kubernetes run --cluster east --server https://gpus.example.com";

const SLURM_HELP: &str = "\
Example:
  gpuherd-connector slurm run --cluster east --server https://gpus.example.com";

/// Reports a cluster's queue to gpuherd and, where it is told to, lets gpuherd schedule it
#[derive(Parser)]
#[command(version, after_help = KUBERNETES_HELP)]
struct Cli {
    #[command(subcommand)]
    system: System,
}

#[derive(Subcommand)]
enum System {
    /// Pods. The cluster is found as kubectl finds it, or from inside a pod
    #[command(subcommand, after_help = KUBERNETES_HELP)]
    Kubernetes(kubernetes::Command),
    /// Slurm jobs, through squeue, sinfo, scontrol and scancel on the PATH
    #[command(subcommand, after_help = SLURM_HELP)]
    Slurm(slurm::Command),
}

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    // The libraries would repeat each failure, at every attempt.
    let own = Targets::new().with_target(env!("CARGO_CRATE_NAME"), LevelFilter::INFO);
    tracing_subscriber::registry().with(log.log_internal_errors(false)).with(own).init();
    gpuherd_client::install_crypto();
    let outcome = match manual::parse::<Cli>().system {
        System::Kubernetes(command) => kubernetes::execute(command, stop_signal()).await,
        System::Slurm(command) => slurm::execute(command, stop_signal()).await,
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("gpuherd-connector: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// A pass can be cut off anywhere, so nothing is finished first.
async fn stop_signal() -> Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    info!("stopping");
    Ok(())
}
