//! The fleet's samples as an expert would give them to Prometheus. Readings have no owner among their labels, so
//! jobs that come and go churn only the holders' own four series.

use std::collections::{BTreeMap, HashMap};

use gpuherd::telemetry::Window;
use gpuherd_protocol::{Batch, Metric};

use super::questions::COLUMNS;
use crate::fleet::{self, INTERVAL_SECONDS};

type Labels = Vec<(&'static str, String)>;
/// Its name, and its places among the batch's devices and workloads.
type Key = (&'static str, Option<usize>, Option<usize>);

/// The body of a remote write, before it is compressed.
#[derive(Default)]
pub struct Write {
    pub bytes: Vec<u8>,
}

/// What recording rules would have written. They are worked out here, which costs the peers nothing.
pub struct Rules {
    /// The hosts' sums are over steps of this length from this time, and the teams' over minutes.
    from: i64,
    step_seconds: i64,
    sums: BTreeMap<(String, &'static str, String), BTreeMap<i64, f64>>,
}

impl Write {
    pub fn add_host(&mut self, host: u64, window: Window, rules: Option<&mut Rules>) {
        let ends = (window.from..=window.to).step_by(INTERVAL_SECONDS as usize).skip(1);
        let batch = fleet::batch(
            host,
            ends.filter(|&end| !fleet::is_silent(host, end))
                .map(|end| (end, INTERVAL_SECONDS as u32)),
        );
        let all = series(&batch);
        rules.into_iter().for_each(|rules| rules.add(&batch, &all));
        for ((name, device, workload), points) in all {
            let (host, device, workload) = (
                &batch.host,
                device.map(|at| &batch.devices[at]),
                workload.map(|at| &batch.workloads[at]),
            );
            let mut labels = vec![("__name__", name.to_owned()), ("host", host.name.clone())];
            labels.extend(["cluster", "provider", "rack"].map(|key| (key, host.tags[key].clone())));
            labels.extend(
                device
                    .into_iter()
                    .flat_map(|own| [("gpu", own.uuid.clone()), ("model", own.model.clone())]),
            );
            labels.extend(workload.into_iter().flat_map(|own| {
                [
                    ("workload", own.id.clone()),
                    ("team", own.tags["team"].clone()),
                    ("user", own.tags["user"].clone()),
                ]
            }));
            self.add(labels, points);
        }
    }

    fn add(&mut self, mut labels: Labels, points: impl IntoIterator<Item = (i64, f64)>) {
        let (mut series, mut inner) = (Vec::new(), Vec::new());
        labels.sort();
        for (name, value) in labels {
            inner.clear();
            field(&mut inner, 1, name.as_bytes());
            field(&mut inner, 2, value.as_bytes());
            field(&mut series, 1, &inner);
        }
        for (time, value) in points {
            // A double as field 1, and a varint as field 2.
            inner.clear();
            inner.extend([0x09].into_iter().chain(value.to_le_bytes()).chain([0x10]));
            varint(&mut inner, time.cast_unsigned() * 1_000);
            field(&mut series, 2, &inner);
        }
        field(&mut self.bytes, 1, &series);
    }
}

fn series(batch: &Batch) -> HashMap<Key, Vec<(i64, f64)>> {
    let mut all = HashMap::<Key, Vec<_>>::new();
    for sample in &batch.samples {
        let mut add =
            |key, value| all.entry(key).or_default().push((sample.time.timestamp(), value));
        sample.metrics.iter().for_each(|(metric, value)| add((metric.name(), None, None), value));
        for (at, gpu) in sample.devices.iter().enumerate() {
            gpu.metrics
                .iter()
                .for_each(|(metric, value)| add((metric.name(), Some(at), None), value));
            let reading = |metric| gpu.metrics.get(metric).unwrap_or(0.0);
            let active = f64::from(reading(Metric::GraphicsActivity) >= 1.0);
            for holder in &gpu.holders {
                let (workload, share) = (
                    batch.workloads.iter().position(|own| own.id == holder.workload),
                    holder.share.unwrap_or(1.0),
                );
                for (name, whole) in [
                    ("active_gpus", active),
                    ("idle_gpus", 1.0 - active),
                    (Metric::WorkloadSmActivity.name(), reading(Metric::SmActivity)),
                    (Metric::WorkloadMemory.name(), reading(Metric::MemoryUsed)),
                ] {
                    add((name, Some(at), workload), share * whole);
                }
            }
        }
    }
    all
}

impl Rules {
    pub fn new(from: i64, step_seconds: i64) -> Self {
        Self { from, step_seconds, sums: BTreeMap::new() }
    }

    fn add(&mut self, batch: &Batch, all: &HashMap<Key, Vec<(i64, f64)>>) {
        for (&(name, _, workload), points) in all {
            let mut sum = |rule: String,
                           (label, value): (&'static str, &String),
                           step: i64,
                           of: fn(f64) -> f64| {
                let sums = self.sums.entry((rule, label, value.clone())).or_default();
                for &(time, own) in points {
                    *sums
                        .entry(self.from + (time - self.from + step - 1) / step * step)
                        .or_default() += of(own);
                }
            };
            let (host, step) = (("host", &batch.host.name), self.step_seconds);
            if name.ends_with("_gpus") || COLUMNS.iter().any(|own| own.name() == name) {
                sum(format!("host:{name}:sum"), host, step, |own| own);
            }
            if name == COLUMNS[0].name() {
                sum("host:samples:sum".into(), host, step, |_| 1.0);
            }
            if let ("idle_gpus", Some(at)) = (name, workload) {
                sum(
                    "team:idle_gpus:sum".into(),
                    ("team", &batch.workloads[at].tags["team"]),
                    60,
                    |own| own,
                );
            }
        }
    }

    /// The sums whose steps have ended.
    pub fn take(&mut self, until: i64) -> Write {
        let mut write = Write::default();
        for ((rule, label, value), sums) in &mut self.sums {
            let later = sums.split_off(&(until + 1));
            let ended = std::mem::replace(sums, later);
            if !ended.is_empty() {
                write.add(vec![("__name__", rule.clone()), (label, value.clone())], ended);
            }
        }
        write
    }
}

/// One of Protocol Buffers' fields that have a length.
fn field(to: &mut Vec<u8>, number: u8, bytes: &[u8]) {
    to.push(number << 3 | 2);
    varint(to, bytes.len() as u64);
    to.extend_from_slice(bytes);
}

fn varint(to: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        to.push(number as u8 | 0x80);
        number >>= 7;
    }
    to.push(number as u8);
}
