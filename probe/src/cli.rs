//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, value_parser};
use gpuherd_client::ConnectionFlags;
use gpuherd_protocol::sharing::Resource;

use crate::stressors::Intensity;

const UNTRIED: &str = "This program has not yet run on a real GPU, only against a stand-in for the \
                       driver. Run `gpuherd-probe selftest` before you trust its figures.";

fn untried(example: &str) -> String {
    format!("{UNTRIED}\n\nExample:\n  {example}")
}

/// Measures how a GPU workload slows beside a stressor of each shared resource
#[derive(Parser)]
#[command(name = "gpuherd-probe", version, after_help = untried("gpuherd-probe selftest"))]
pub enum Cli {
    /// Run a command alone and beside each stressor, and print its sensitivity curves
    #[command(after_help = untried("gpuherd-probe run --gpu 1 -- python train.py --steps 200"))]
    Run(RunFlags),
    /// Run stressor against stressor, and show whether each loads its own resource
    #[command(after_help = untried("gpuherd-probe selftest --gpu 1"))]
    Selftest(SelftestFlags),
    /// Upload what `run --json` printed
    #[command(after_help = "Example:\n  gpuherd-probe upload curves.json --profile vision/train")]
    Upload(UploadFlags),
    /// The second process of `run`
    #[command(hide = true)]
    Stress(StressFlags),
}

#[derive(Args)]
pub struct GpuFlag {
    /// The GPU, by its index in nvidia-smi or its UUID; of a list, the first
    #[arg(long, env = "CUDA_VISIBLE_DEVICES", default_value = "0")]
    pub gpu: String,
}

#[derive(Args)]
pub struct RunFlags {
    #[command(flatten)]
    pub device: GpuFlag,
    /// Do not time the command, but read a latency after each TEXT that it prints, in any one unit
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    pub latency_after: Option<String>,
    /// Runs for each point, of which the median counts
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..=100))]
    pub repeats: u32,
    /// Only these stressors
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = resource())]
    pub resources: Vec<Resource>,
    /// Percentages of each stressor's strongest setting
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "25,50,75,100")]
    pub intensities: Vec<Intensity>,
    /// The longest that one run may take
    #[arg(long, default_value_t = 1_800, value_parser = value_parser!(u64).range(1..=86_400))]
    pub timeout_seconds: u64,
    /// Start no MPS daemon, and so measure time-slicing
    #[arg(long)]
    pub no_mps: bool,
    /// Print the result as JSON, and the curves on standard error
    #[arg(long)]
    pub json: bool,
    /// Send the result to gpuherd, for the profile of this name
    #[arg(long, value_name = "PROFILE_NAME", value_parser = NonEmptyStringValueParser::new())]
    pub upload: Option<String>,
    /// The workload, which must do the same work each time and then end
    #[arg(last = true, required = true)]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub connection: ConnectionFlags,
}

#[derive(Args)]
pub struct SelftestFlags {
    #[command(flatten)]
    pub device: GpuFlag,
    /// How long each pair is measured
    #[arg(long, default_value_t = 200, value_parser = value_parser!(u32).range(10..=10_000))]
    pub window_ms: u32,
}

#[derive(Args)]
pub struct UploadFlags {
    /// What it printed
    pub file: PathBuf,
    /// The profile's name, in place of the file's
    #[arg(long, value_name = "PROFILE_NAME")]
    pub profile: Option<String>,
    #[command(flatten)]
    pub connection: ConnectionFlags,
}

#[derive(Args)]
pub struct StressFlags {
    pub uuid: String,
    #[arg(value_parser = resource())]
    pub resource: Resource,
    pub intensity: Intensity,
}

fn resource() -> impl TypedValueParser<Value = Resource> {
    PossibleValuesParser::new(Resource::ALL.map(Resource::name)).try_map(|name| {
        Resource::ALL.into_iter().find(|resource| resource.name() == name).ok_or("no such resource")
    })
}
