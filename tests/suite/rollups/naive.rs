//! The definitions in `docs/definitions.md`, applied to each sample in the plainest way. It shares
//! no code with the server.

use std::collections::{BTreeMap, BTreeSet};

use gpuherd_protocol::{Batch, Holder, Metric, Readings, Sample, Tags};

use super::PRICE_CHANGE;

const ACTIVE: usize = 0;
const IDLE: usize = 1;
const UNKNOWN: usize = 2;
const UNALLOCATED: usize = 3;

#[derive(Clone)]
pub struct Part {
    pub time: i64,
    pub host: String,
    pub uuid: String,
    pub tags: Tags,
    hours: f64,
    state: usize,
    effective_share: f64,
    readings: BTreeMap<Metric, f64>,
}

pub fn parts(sent: &[Batch]) -> Vec<Part> {
    let mut first_copies: BTreeMap<(&str, i64), (&Batch, &Sample)> = BTreeMap::new();
    for batch in sent {
        for sample in &batch.samples {
            let identity = (batch.host.id.as_str(), sample.time.timestamp());
            first_copies.entry(identity).or_insert((batch, sample));
        }
    }
    let (mut parts, mut last_times) = (Vec::new(), BTreeMap::new());
    for ((host, time), (batch, sample)) in first_copies {
        let since_last = last_times.insert(host, time).map_or(i64::MAX, |last| time - last);
        let hours = since_last.min(sample.interval_seconds.into()) as f64 / 3600.0;
        for device in &sample.devices {
            let mut whole = Part {
                time,
                host: host.into(),
                uuid: device.uuid.clone(),
                tags: batch.host.tags.clone(),
                hours,
                state: UNALLOCATED,
                effective_share: 0.0,
                readings: valid(&sample.metrics),
            };
            if device.slices.is_empty() {
                parts.extend(split(whole, batch, &device.holders, &device.metrics));
                continue;
            }
            whole.readings.extend(valid(&device.metrics).remove_entry(&Metric::Power));
            for slice in &device.slices {
                let part = Part { hours: hours * slice.share, ..whole.clone() };
                parts.extend(split(part, batch, &slice.holders, &slice.metrics));
            }
            let sliced: f64 = device.slices.iter().map(|slice| slice.share).sum();
            parts.push(Part { hours: hours * (1.0 - sliced), ..whole });
        }
    }
    parts
}

fn valid(readings: &Readings) -> BTreeMap<Metric, f64> {
    readings.iter().filter(|&(_, value)| value >= 0.0).collect()
}

fn split(mut whole: Part, batch: &Batch, holders: &[Holder], readings: &Readings) -> Vec<Part> {
    whole.readings.extend(valid(readings));
    let [graphics, encoder, sm] =
        [Metric::GraphicsActivity, Metric::EncoderActivity, Metric::SmActivity]
            .map(|metric| whole.readings.get(&metric).copied());
    let activity = graphics.unwrap_or(0.0).max(encoder.unwrap_or(0.0));
    whole.state = match (activity >= 1.0, holders.is_empty(), graphics) {
        (true, ..) => ACTIVE,
        (false, true, _) => UNALLOCATED,
        (false, false, Some(_)) => IDLE,
        (false, false, None) => UNKNOWN,
    };
    if whole.state == ACTIVE {
        whole.effective_share = sm.unwrap_or(activity) / 100.0;
    }
    if holders.is_empty() {
        return vec![whole];
    }
    let stated: Option<f64> = holders.iter().map(|holder| holder.share).sum();
    let part = |holder: &Holder| {
        let mut part = whole.clone();
        part.hours *= stated.map_or(1.0 / holders.len() as f64, |sum| holder.share.unwrap() / sum);
        let workload = batch.workloads.iter().find(|workload| workload.id == holder.workload);
        // A holder's `cluster` never wins.
        let team = workload.and_then(|workload| workload.tags.get("team"));
        part.tags.extend(team.map(|team| ("team".into(), team.clone())));
        part
    };
    holders.iter().map(part).collect()
}

impl Part {
    pub fn matches(&self, filter: &[&str]) -> bool {
        filter.iter().all(|wanted| {
            let (key, _) = wanted.split_once(':').unwrap();
            self.tags.get(key).is_some_and(|own| filter.contains(&format!("{key}:{own}").as_str()))
        })
    }
}

#[derive(Debug, Default)]
pub struct Sums {
    /// Active, idle, unknown and unallocated.
    pub hours: [f64; 4],
    pub cost: [f64; 4],
    pub effective: f64,
    /// Total, allocated, active and effective.
    pub devices: [u32; 4],
}

impl Sums {
    pub fn of(parts: &[Part]) -> Self {
        let mut sums = Self::default();
        for part in parts {
            sums.hours[part.state] += part.hours;
            sums.cost[part.state] += part.hours * if part.time > PRICE_CHANGE { 3.0 } else { 2.0 };
            sums.effective += part.hours * part.effective_share;
        }
        for uuid in BTreeSet::from_iter(parts.iter().map(|part| &part.uuid)) {
            let own = || parts.iter().filter(|part| part.uuid == *uuid);
            let above_half: f64 = own().map(|part| part.hours * (part.effective_share - 0.5)).sum();
            sums.devices[0] += 1;
            sums.devices[1] += u32::from(own().any(|part| part.state != UNALLOCATED));
            sums.devices[2] += u32::from(own().any(|part| part.state == ACTIVE));
            sums.devices[3] += u32::from(above_half > 1e-12);
        }
        sums
    }
}

pub fn mean(parts: &[Part], metric: Metric) -> Option<f64> {
    let present =
        || parts.iter().filter_map(|part| Some((part.hours, part.readings.get(&metric)?)));
    let hours: f64 = present().map(|(hours, _)| hours).sum();
    (hours > 0.0).then(|| present().map(|(hours, value)| hours * value).sum::<f64>() / hours)
}
