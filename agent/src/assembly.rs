//! Puts what the sources found into the wire format.

use std::collections::BTreeMap;

use gpuherd_protocol::{
    Batch, Cause, Device, DeviceSample, Host, Metric, Problem, Readings, Sample, Slice, Tags,
    Unread, limits,
};

use crate::cadence::Span;
use crate::holders::{Attributed, Place};
use crate::host;
use crate::survey::{Gpu, Survey};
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
        samples.push(DeviceSample { xids: own.xids, ..device_sample(at, gpu, &mut attributed) });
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

fn device_sample(at: usize, gpu: Gpu, attributed: &mut Attributed) -> DeviceSample {
    let mut holders =
        |slice| attributed.holders.remove(&Place { gpu: at, slice }).unwrap_or_default();
    let is_sliced = gpu.slices.is_some();
    let slices = gpu.slices.into_iter().flatten().enumerate().map(|(at, slice)| Slice {
        id: format!("{}g-{}", slice.units, slice.instance_id),
        share: slice.share,
        holders: holders(Some(at)),
        metrics: slice.usage.measured.readings.rounded(),
        estimated: slice.usage.measured.estimated,
    });
    let mut slices = Vec::from_iter(slices);
    // In MIG mode with no slice a GPU can run nothing, and must not look free for work.
    if is_sliced && slices.is_empty() {
        slices.push(Slice { id: "unsliced".into(), share: 1.0, ..Slice::default() });
    }
    DeviceSample {
        uuid: gpu.device.uuid,
        holders: holders(None),
        metrics: gpu.usage.measured.readings.rounded(),
        estimated: gpu.usage.measured.estimated,
        slices,
        xids: Vec::new(),
    }
}
