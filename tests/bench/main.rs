//! `make bench`: generated loads against the release build. `docs/performance.md` has the method.

mod agent;
mod allocations;
mod connector;
mod costs;
mod fleet;
mod growth;
mod history;
mod load;
mod outage;
mod overload;
mod packing;
mod peers;
mod planner;
mod rules;
mod scale;
mod sharing;
mod site;
mod telemetry;
mod usage;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Parser, ValueEnum};

/// The generator shares the cores with what it measures.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures the agent, ingest, memory, queries, rules, scheduling, sharing, costs and a connector, and fails if a target is missed.
#[derive(Parser)]
struct Flags {
    /// Run only this part
    #[arg(long)]
    only: Option<Part>,
    #[arg(long, default_value_t = 10_000)]
    gpus: u64,
    /// Length of the live phase in which CPU is measured
    #[arg(long, default_value_t = 60)]
    seconds: i64,
    /// Afterwards, keep the server and the fleet running for up to this long, to look at the pages
    #[arg(long, default_value_t = 0)]
    stay_minutes: u64,
    /// How long the largest fleet pushes for
    #[arg(long, default_value_t = 30)]
    minutes: u64,
    /// Beside the peers, a fleet of this size has a day of history, and one of --gpus an hour
    #[arg(long, default_value_t = 400)]
    day_gpus: u64,
    /// The folder of the openb trace's CSV files, to measure packing
    #[arg(long, value_name = "DIR")]
    openb: Option<PathBuf>,
    /// Gavel's simulation_throughputs.json, to measure the sharing model
    #[arg(long, value_name = "FILE")]
    gavel: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    Agent,
    Planner,
    Sharing,
    Allocations,
    Overload,
    Telemetry,
    Costs,
    Connector,
    Outage,
    Growth,
    /// Only when it is named: 100,000 GPUs
    Scale,
    /// Only when it is named: the same work on Prometheus and VictoriaMetrics
    Peers,
    /// Only when it is named: the whole database after a month of one host's samples
    Disk,
}

#[derive(Default)]
struct Report {
    missed: bool,
}

impl Report {
    fn line(&mut self, what: &str, value: f64, unit: &str, most: Option<f64>) {
        let verdict = most.map_or(String::new(), |most| {
            self.missed |= value > most;
            format!("{} (at most {most})", if value > most { "MISSED" } else { "met" })
        });
        println!("  {what:<44}{value:>12.2} {unit:<12}{verdict}");
    }

    fn rate(&mut self, what: &str, value: f64, least: f64) {
        self.at_least(what, value, "a second", Some(least));
    }

    fn at_least(&mut self, what: &str, value: f64, unit: &str, least: Option<f64>) {
        let verdict = least.map_or(String::new(), |least| {
            self.missed |= value < least;
            format!("{} (at least {least})", if value < least { "MISSED" } else { "met" })
        });
        println!("  {what:<44}{value:>12.2} {unit:<12}{verdict}");
    }

    /// Returns the median, in milliseconds.
    fn latency(&mut self, what: &str, mut times: Vec<Duration>, most_p95: Option<f64>) -> f64 {
        times.sort_unstable();
        for (percent, most) in [(50, None), (95, most_p95)] {
            let time = times[(times.len() * percent).div_ceil(100) - 1];
            let what = format!("{what}, p{percent} of {}", times.len());
            self.line(&what, time.as_secs_f64() * 1e3, "ms", most);
        }
        times[times.len().div_ceil(2) - 1].as_secs_f64() * 1e3
    }
}

fn main() -> Result<ExitCode> {
    let (flags, mut report) = (Flags::parse(), Report::default());
    let runs = |part| flags.only.is_none_or(|only| only == part);
    usage::allow_many_connections()?;
    if runs(Part::Agent) {
        agent::measure(&mut report)?;
    }
    if runs(Part::Planner) {
        planner::measure(&mut report);
    }
    if runs(Part::Sharing) {
        sharing::measure_speed(&mut report);
        match &flags.gavel {
            Some(file) => sharing::measure_accuracy(file, &mut report)?,
            None => println!("The model's accuracy is not measured without --gavel"),
        }
        match &flags.openb {
            Some(folder) => packing::measure(folder, &mut report)?,
            None => println!("Packing is not measured without --openb"),
        }
    }
    if runs(Part::Allocations) {
        allocations::measure(&mut report)?;
    }
    if runs(Part::Overload) {
        overload::measure(&flags, &mut report)?;
    }
    if runs(Part::Telemetry) {
        telemetry::measure(&flags, &mut report)?;
    }
    if runs(Part::Costs) {
        costs::measure(&flags, &mut report)?;
    }
    if runs(Part::Connector) {
        connector::measure(&mut report)?;
    }
    if runs(Part::Outage) {
        outage::measure(&flags, &mut report)?;
    }
    if runs(Part::Growth) {
        growth::measure(&mut report)?;
    }
    if flags.only == Some(Part::Scale) {
        scale::measure(&flags, &mut report)?;
    }
    if flags.only == Some(Part::Peers) {
        peers::measure(&flags, &mut report)?;
    }
    if flags.only == Some(Part::Disk) {
        peers::measure_month(&mut report)?;
    }
    Ok(if report.missed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
