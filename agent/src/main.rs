//! Reads a host's GPUs and pushes their telemetry: sources, then the spool, then the server.

mod cadence;
mod collector;
mod gpu;
mod host;
mod process;
mod push;
mod settings;
mod spool;

use std::io::Write;
use std::ops::ControlFlow;
use std::process::ExitCode;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result, bail};
use clap::Parser;
use nix::sys::signal::{SigSet, Signal};
use tracing::{error, info};

use crate::settings::{Cli, Command, Delivery, Sampling};
use crate::spool::Spool;

fn main() -> ExitCode {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    match execute(Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("gpuherd-agent: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command) -> Result<()> {
    match command {
        Command::Once(flags) => once(&flags.resolve()?),
        Command::Run(flags) => {
            let (sampling, delivery) = flags.resolve()?;
            run(sampling, &delivery)
        }
    }
}

fn once(sampling: &Sampling) -> Result<()> {
    let batch = collector::collect(sampling, sampling.interval_seconds, ControlFlow::Break);
    let json = serde_json::to_string_pretty(&batch)?;
    writeln!(std::io::stdout(), "{json}").context("cannot print the batch")?;
    if batch.devices.is_empty() {
        bail!("no GPU could be read");
    }
    Ok(())
}

fn run(sampling: Sampling, delivery: &Delivery) -> Result<()> {
    // Blocked before any thread starts, so that only the wait below receives them.
    let stop = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
    stop.thread_block()?;
    exit_on_panic();

    let client = push::Client::new(&delivery.connection)?;
    let spool = Arc::new(Spool::open(&delivery.spool_dir, delivery.spool_max_bytes)?);
    info!(
        "sampling {} every {} s for {}; {} samples wait in {}",
        sampling.host.name,
        sampling.interval_seconds,
        delivery.connection.server,
        spool.waiting(),
        delivery.spool_dir.display(),
    );

    let outbox = Arc::clone(&spool);
    thread::spawn(move || push::forever(&client, &outbox));
    thread::spawn(move || {
        // A short first interval lets a new host show at once.
        collector::collect(&sampling, 1, |batch| {
            if let Err(error) = spool.add(&batch) {
                error!("a sample was lost: {error:#}");
            }
            ControlFlow::<()>::Continue(())
        });
    });

    // Spool files appear by rename, so there is nothing to finish, even if the driver has hung.
    info!("stopping on {}", stop.wait()?);
    Ok(())
}

/// An agent with one dead thread would look alive and deliver nothing.
fn exit_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(101);
    }));
}
