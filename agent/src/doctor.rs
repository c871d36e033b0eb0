//! `gpuherd-agent doctor`: one sample's problems, and the way to the server, as a list of checks.

use std::fmt::Write;
use std::path::Path;

use anyhow::Result;
use gpuherd_protocol::{Batch, Cause, Problem, checks};
use nix::unistd::{AccessFlags, access, geteuid};

use crate::push::{Client, Outcome};
use crate::settings::{Delivery, Sampling};
use crate::state::State;

pub const WITHOUT_ROOT: &str = "not root: the kubelet's socket and a MIG slice's processes are usually \
                                out of reach, as are the kernel log and containers' names without \
                                capabilities";

enum Verdict {
    Passed(String),
    /// Each with its fix.
    Failed(Vec<String>),
    Skipped(&'static str),
}

/// The report, and how many checks failed.
pub fn examine(sampling: &Sampling, batch: &Batch, delivery: Result<Delivery>) -> (String, usize) {
    use Cause::*;
    let host = &batch.host;
    let mut problems = [&host.problems[..], &host.advice].concat();
    problems.extend(checks::of_description(host, env!("CARGO_PKG_VERSION")));
    let unless = |causes: &[Cause], otherwise: Verdict| {
        let is_own = |own: &&Problem| causes.iter().any(|cause| cause.code() == own.code);
        let found = Vec::from_iter(problems.iter().filter(is_own).map(|own| own.message.clone()));
        if found.is_empty() { otherwise } else { Verdict::Failed(found) }
    };
    let passed = |text: &str| Verdict::Passed(text.to_owned());
    let when = |applies: bool, text: &str, why_not| {
        if applies { passed(text) } else { Verdict::Skipped(why_not) }
    };
    let is_under = |scheduler| host.managed_by.as_deref() == Some(scheduler);
    let gpus = batch.samples.iter().map(|sample| sample.devices.len()).sum::<usize>();
    let version = host.driver_version.as_deref().unwrap_or("unknown");
    let (server, clock) = reach_server(batch, delivery, sampling.state.clone());
    let holders = format!("found {}", batch.workloads.len());
    let checks = [
        (
            "Driver",
            unless(
                &[
                    GpuLost,
                    DriverHung,
                    NoDriver,
                    NoGpus,
                    GpuUnreadable,
                    Paused,
                    MissingSymbol,
                    OldDriver,
                ],
                passed(&format!("version {version}; GPUs read: {gpus}")),
            ),
        ),
        ("Permissions", passed(if geteuid().is_root() { "root" } else { WITHOUT_ROOT })),
        (
            "Kernel log",
            unless(
                &[KernelLogUnreadable],
                when(sampling.reads_kernel_log, "readable", "switched off"),
            ),
        ),
        ("PID namespace", unless(&[ProcessesHidden], passed("the host's processes are visible"))),
        (
            "Kubelet",
            unless(
                &[KubeletFailing],
                when(is_under("kubernetes"), "this host is a node", "not a Kubernetes node"),
            ),
        ),
        (
            "API server",
            unless(
                &[KubeApiFailing],
                when(is_under("kubernetes"), "nothing is refused", "not a Kubernetes node"),
            ),
        ),
        (
            "Slurm",
            unless(
                &[SlurmFailing, SlurmUncontained],
                when(is_under("slurm"), "this host is a node", "not a Slurm node"),
            ),
        ),
        (
            "Holders",
            unless(&[AttributionOff, UnmatchedBooking, ContainersUnnamed], passed(&holders)),
        ),
        (
            "dcgm-exporter",
            unless(&[DcgmFailing], when(sampling.dcgm_url.is_some(), "answers", "no --dcgm-url")),
        ),
        (
            "Tags",
            unless(
                &[MissingTags],
                passed(&Vec::from_iter(host.tags.keys().map(String::as_str)).join(", ")),
            ),
        ),
        ("Spool", spool(&sampling.spool_dir)),
        ("Server", server),
        ("Clock", clock),
    ];

    let (mut report, mut failures) = (String::new(), 0);
    for (name, verdict) in checks {
        let (mark, lines) = match verdict {
            Verdict::Passed(text) => ("ok", vec![text]),
            Verdict::Failed(lines) => ("FAILED", lines),
            Verdict::Skipped(why) => ("-", vec![why.to_owned()]),
        };
        failures += usize::from(mark == "FAILED");
        writeln!(report, "{mark:<7}{name:<15}{}", lines.join(&format!("\n{:22}", ""))).ok();
    }
    (report, failures)
}

fn spool(dir: &Path) -> Verdict {
    let existing = dir.ancestors().find(|dir| dir.exists()).unwrap_or(Path::new("."));
    let has_room =
        nix::sys::statvfs::statvfs(existing).map_or(true, |disk| disk.blocks_available() > 0);
    let fault = match access(existing, AccessFlags::W_OK) {
        Ok(()) if !existing.is_dir() => "it is not a folder",
        Ok(()) if has_room => return Verdict::Passed(dir.display().to_string()),
        Ok(()) => "the disk is full",
        Err(error) => error.desc(),
    };
    Verdict::Failed(vec![format!(
        "cannot write to {} ({fault}); correct that, or pass --spool-dir",
        dir.display()
    )])
}

/// A batch with no sample goes the whole way, and stores nothing.
fn reach_server(batch: &Batch, delivery: Result<Delivery>, state: State) -> (Verdict, Verdict) {
    let unknown = Verdict::Skipped("the server gave no time to compare with");
    let connected =
        delivery.and_then(|own| Ok((Client::new(&own.connection, state)?, own.connection.server)));
    let (client, server) = match connected {
        Ok(connected) => connected,
        Err(error) => return (Verdict::Failed(vec![format!("{error:#}")]), unknown),
    };
    let reached = match client.send(&Batch { samples: Vec::new(), ..batch.clone() }) {
        Outcome::Delivered(_) => Verdict::Passed(format!("{server} accepts the token")),
        Outcome::Refused(reason)
        | Outcome::Failed(reason)
        | Outcome::Unavailable { reason, .. } => {
            Verdict::Failed(vec![format!("{reason}; check --server, the token and any firewall")])
        }
    };
    let clock = match (client.clock_problem(), client.seconds_ahead()) {
        (Some(problem), _) => Verdict::Failed(vec![problem.message]),
        (None, Some(seconds)) => {
            Verdict::Passed(format!("within {} s of the server's", seconds.abs() + 1))
        }
        (None, None) => unknown,
    };
    (reached, clock)
}
