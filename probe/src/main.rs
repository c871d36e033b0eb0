//! Measures how a GPU workload slows beside a stressor of each shared resource.

mod cli;
mod cuda;
mod gpu;
mod interrupt;
mod progress;
mod rate;
mod run;
mod selftest;
mod stress;
mod stressors;
mod terminal;
mod upload;

use std::process::ExitCode;

use anyhow::Result;
use gpuherd_client::manual;

use crate::cli::Cli;

fn main() -> ExitCode {
    let Err(error) = carry_out(manual::parse()) else { return ExitCode::SUCCESS };
    terminal::say(&format!("gpuherd-probe: {error:#}"));
    interrupt::exit_code().unwrap_or(ExitCode::FAILURE)
}

fn carry_out(cli: Cli) -> Result<()> {
    match cli {
        Cli::Run(flags) => interrupt::catch().and_then(|()| run::run(flags)),
        Cli::Selftest(flags) => interrupt::catch().and_then(|()| selftest::run(&flags)),
        Cli::Stress(flags) => interrupt::catch().and_then(|()| stress::run(&flags)),
        Cli::Upload(flags) => upload::from_file(flags),
    }
}
