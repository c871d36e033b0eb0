//! Puts what the sources found into the wire format.

use std::collections::BTreeMap;

use gpuherd_protocol::{
    Batch, Cause, Device, DeviceSample, Host, Metric, Problem, Readings, Sample, Tags, Unread,
    limits,
};

use crate::cadence::Span;
use crate::holders::{Attributed, Place};
use crate::host;
use crate::survey::Survey;
use crate::xids::Faults;

pub struct Parts {
    /// As configured, which beats what is detected.
    pub host: Host,
    pub detected_tags: Tags,
    pub span: Span,
    pub host_readings: Readings,
    /// With those that the survey lacks.
    pub devices: Vec<Device>,
    pub survey: Survey,
    pub is_whole: bool,
    pub has_kernel_log: bool,
    pub faults: BTreeMap<String, Faults>,
    pub attributed: Attributed,
    pub problems: Vec<Problem>,
}

pub fn batch(parts: Parts) -> Batch {
    let Parts { mut host, devices, survey, mut faults, mut attributed, mut problems, .. } = parts;
    for (key, value) in attributed.host_tags.iter().chain(&parts.detected_tags) {
        host::tag(&mut host.tags, key, value);
    }
    host.ephemeral |= host.tags.get("spot").is_some_and(|spot| spot == "true");
    host.managed_by = attributed.managed_by.map(str::to_owned);
    host.driver_version = survey.driver_version;
    problems.sort_by_key(|problem| Cause::from_code(&problem.code));
    problems.truncate(limits::PROBLEMS);
    let is_grave =
        |problem: &Problem| Cause::from_code(&problem.code).is_some_and(Cause::loses_readings);
    (host.problems, host.advice) = problems.into_iter().partition(is_grave);

    let mut samples = Vec::new();
    for (at, mut gpu) in survey.gpus.into_iter().enumerate() {
        let own = faults.remove(&gpu.device.uuid).unwrap_or_default();
        // No Xid is a count of zero only where one would have been heard of.
        let has_address = gpu.device.wiring.pci_address.is_some();
        if own.new > 0 || gpu.is_watched || (parts.has_kernel_log && has_address) {
            gpu.usage.measured.fill(Metric::XidErrors, || Some(own.new as f64));
        }
        let holders =
            |slice| attributed.holders.remove(&Place { gpu: at, slice }).unwrap_or_default();
        samples.push(DeviceSample { xids: own.xids, ..gpu.into_sample(holders) });
    }
    let unread = devices.iter().filter(|device| samples.iter().all(|own| own.uuid != device.uuid));
    let unread = unread.map(|device| Unread {
        uuid: device.uuid.clone(),
        lost: parts.is_whole,
        xids: faults.remove(&device.uuid).unwrap_or_default().xids,
    });
    let sample = Sample {
        time: parts.span.end,
        interval_seconds: parts.span.seconds,
        metrics: parts.host_readings.rounded(),
        unread: unread.collect(),
        devices: samples,
    };
    Batch { host, devices, workloads: attributed.workloads, samples: vec![sample] }
}
