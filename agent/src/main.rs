//! Reads a host's GPUs and pushes their telemetry: sources, attribution, the spool, then the server.

mod assembly;
mod cadence;
mod cli;
mod collector;
mod dcgm;
mod doctor;
mod driver;
mod errand;
mod exporter;
mod fetch;
mod holders;
mod host;
mod nvml;
mod pause;
mod push;
mod roster;
mod settings;
mod sources;
mod spool;
mod state;
mod stuck;
mod survey;
#[cfg(test)]
mod testing;
mod xids;

use std::io::Write;
use std::ops::ControlFlow;
use std::process::ExitCode;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gpuherd_client::manual;
use gpuherd_protocol::Batch;
use nix::sys::signal::{SigSet, Signal};
use tracing::level_filters::LevelFilter;
use tracing::{error, info};

use crate::cli::{Cli, Command, RunFlags};
use crate::collector::{Collected, Pace};
use crate::exporter::Exporter;
use crate::settings::Sampling;
use crate::spool::Spool;
use crate::state::State;

/// A short first interval lets a new host show at once.
const HEARTBEAT: Pace = Pace {
    first_interval_seconds: 1,
    for_driver: driver::READ_PATIENCE,
    for_others: Duration::from_secs(2),
};

fn main() -> ExitCode {
    let command = manual::parse::<Cli>().command;
    // The doctor's report has all that the log would say.
    let level =
        if matches!(command, Command::Doctor(_)) { LevelFilter::OFF } else { LevelFilter::INFO };
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
    // Reporting that the log cannot be written, as on a full disk, would panic.
    log.with_max_level(level).log_internal_errors(false).init();
    match execute(command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("gpuherd-agent: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command) -> Result<()> {
    match command {
        Command::Run(flags) => run(&flags),
        Command::Once(flags) => {
            let batch = one_batch(&settings::for_one_batch(&flags)?)?;
            print(&serde_json::to_string_pretty(&batch)?)?;
            ensure!(
                batch.samples.iter().any(|own| !own.devices.is_empty()),
                "no GPU could be read"
            );
            Ok(())
        }
        Command::Doctor(flags) => {
            let sampling = settings::for_one_batch(&flags.sampling)?;
            let (report, failures) =
                doctor::examine(&sampling, &one_batch(&sampling)?, settings::delivery(&flags));
            print(report.trim_end())?;
            ensure!(failures == 0, "{failures} of the checks failed");
            Ok(())
        }
        Command::Pause { folder, for_seconds } => {
            let until = pause::pause(&settings::spool_dir(&folder)?, for_seconds)?;
            print(&format!(
                "The agent has let go of the driver until {until}, or `gpuherd-agent resume`."
            ))
        }
        Command::Resume(folder) => match pause::resume(&settings::spool_dir(&folder)?)? {
            true => print("The agent reads the GPUs again."),
            false => print("The agent was not paused."),
        },
        Command::Forget(folder) => {
            roster::forget_lost(&settings::spool_dir(&folder)?)?;
            print("From its next sample on, the agent lists only the GPUs that answer.")
        }
        Command::ReadNvml { library, host_root, skipped } => {
            nvml::serve(&library, &host_root, &skipped)
        }
    }
}

fn print(text: &str) -> Result<()> {
    writeln!(std::io::stdout(), "{text}").context("cannot print")
}

fn one_batch(sampling: &Sampling) -> Result<Batch> {
    let pace = Pace {
        first_interval_seconds: sampling.interval_seconds,
        for_driver: driver::OPEN_PATIENCE,
        for_others: Duration::from_secs(35),
    };
    collector::collect(sampling, pace, Vec::new, |collected| ControlFlow::Break(collected.batch))
}

fn run(flags: &RunFlags) -> Result<()> {
    // Blocked before any thread starts, so that only the wait below receives them.
    let stop = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
    stop.thread_block()?;
    exit_on_panic();

    // Every setting is checked before anything is written.
    settings::sampling(&flags.sampling, State::reading)?;
    let delivery = settings::delivery(flags)?;
    let spool_dir = settings::spool_dir(&flags.sampling.folder)?;
    let client = Arc::new(push::Client::new(&delivery.connection, State::writing(&spool_dir))?);
    let spool = Arc::new(Spool::open(&spool_dir, delivery.spool_max_bytes)?);
    let sampling = settings::sampling(&flags.sampling, State::writing)?;
    let exporter = delivery.metrics_address.map(Exporter::listen).transpose()?;
    info!(
        "sampling {} every {} s for {}; samples that wait: {}, in {}",
        sampling.host.name,
        sampling.interval_seconds,
        delivery.connection.server,
        spool.waiting(),
        spool_dir.display(),
    );
    if !nix::unistd::geteuid().is_root() {
        info!("{}; `gpuherd-agent doctor` says which", doctor::WITHOUT_ROOT);
    }

    let (courier, outbox) = (Arc::clone(&client), Arc::clone(&spool));
    thread::spawn(move || push::forever(&courier, &outbox));
    thread::spawn(move || {
        let problems = || spool.problems().into_iter().chain(client.clock_problem()).collect();
        let emit = |collected: Collected| {
            exporter.iter().for_each(|exporter| exporter.publish(&collected));
            if let Err(error) = spool.add(&collected.batch) {
                error!("a sample was lost: {error:#}");
            }
            ControlFlow::<std::convert::Infallible>::Continue(())
        };
        let Err(error) = collector::collect(&sampling, HEARTBEAT, problems, emit);
        error!("{error:#}");
        std::process::exit(1);
    });

    // Files appear by rename, so there is nothing to finish, even if the driver has hung.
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
