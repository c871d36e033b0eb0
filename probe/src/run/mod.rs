//! `gpuherd-probe run`.

mod curves;
mod group;
mod measure;
mod mps;
mod neighbour;
mod output;
mod report;
mod site;
mod workload;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use gpuherd_protocol::sharing::{ProbeUpload, Resource};

use self::measure::Plan;
use self::report::Findings;
use self::workload::Workload;
use crate::cli::RunFlags;
use crate::gpu::Gpu;
use crate::{terminal, upload};

pub fn run(flags: RunFlags) -> Result<()> {
    // Made first, so that a missing token is known before an hour of measuring.
    let client = flags.upload.is_some().then(|| flags.connection.client()).transpose()?;
    let gpu = Gpu::find_unused(&flags.device.gpu)?;
    let wanted =
        |resource: &Resource| flags.resources.is_empty() || flags.resources.contains(resource);
    let plan = Plan {
        workload: Workload {
            command: &flags.command,
            latency_after: flags.latency_after.as_deref(),
            timeout: Duration::from_secs(flags.timeout_seconds),
        },
        resources: Resource::ALL.into_iter().filter(wanted).collect(),
        intensities: Vec::from_iter(BTreeSet::from_iter(flags.intensities)),
        repeats: flags.repeats as usize,
        wants_mps: !flags.no_mps,
    };
    let mut findings = Findings::default();
    let measured = measure::measure(&plan, &gpu, &mut findings);
    if findings.curves.is_empty() {
        return measured;
    }

    let text = findings.text(&gpu.model, flags.latency_after.is_some());
    let profile = flags.upload.unwrap_or_default();
    let result = ProbeUpload { profile, model: gpu.model, probe: findings.probe() };
    let json = serde_json::to_string(&result)?;
    if flags.json {
        terminal::say(&text);
    }
    let printed = terminal::print(if flags.json { &json } else { &text });
    measured.context("stopped early, so these are only the finished curves")?;
    if let Some(client) = client {
        upload::send(&client, &result).with_context(|| {
            if !flags.json {
                terminal::say(&json);
            }
            "the upload failed; save the JSON and pass it to `gpuherd-probe upload`"
        })?;
    }
    printed
}
