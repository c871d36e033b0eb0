//! The last batch by Prometheus' conventions: base units, ratios, counters that end in `_total`, and
//! descriptions in `_info` series. A GPU's series has its UUID alone, so a new pod starts no new one.

use std::collections::BTreeMap;
use std::fmt::Write;

use gpuherd_protocol::{Aggregation, Batch, Holder, Metric, Readings};

use crate::collector::Collected;

/// Tags that are safe as labels, whatever the user has chosen besides.
const WORKLOAD_TAGS: [&str; 6] = ["team", "user", "namespace", "owner", "account", "partition"];

#[derive(Default)]
pub struct Page {
    batch: Batch,
    /// Of the metrics that add up, since the agent started, by UUID.
    totals: BTreeMap<String, Readings>,
    discarded: u64,
}

type Labels<'a> = [(&'a str, &'a str)];

/// Each family's text, by name. The format wants a family's lines together.
#[derive(Default)]
struct Families(BTreeMap<String, String>);

impl Page {
    pub fn update(&mut self, collected: &Collected) {
        self.batch = collected.batch.clone();
        self.discarded += collected.discarded;
        self.totals.retain(|uuid, _| self.batch.devices.iter().any(|device| device.uuid == *uuid));
        for device in self.batch.samples.iter().flat_map(|sample| &sample.devices) {
            let totals = self.totals.entry(device.uuid.clone()).or_default();
            for (metric, value) in device.metrics.iter().filter(|&(metric, _)| adds_up(metric)) {
                totals.set(metric, totals.get(metric).unwrap_or(0.0) + value);
            }
        }
    }

    pub fn render(&self) -> String {
        let (mut out, host) = (Families::default(), &self.batch.host);
        let version = [("version", env!("CARGO_PKG_VERSION"))];
        out.add("agent_build_info", "The agent's version.", &version, 1.0);
        out.add(
            "agent_discarded_readings_total",
            "Impossible readings that were left out.",
            &[],
            self.discarded as f64,
        );
        let codes = host.problems.iter().chain(&host.advice).map(|problem| &*problem.code);
        for code in std::collections::BTreeSet::from_iter(codes) {
            out.add(
                "agent_problem",
                "A check that fails; see gpuherd-agent doctor.",
                &[("code", code)],
                1.0,
            );
        }
        let Some(sample) = self.batch.samples.last() else { return out.text() };
        out.add(
            "agent_sample_timestamp_seconds",
            "When the last sample ended.",
            &[],
            sample.time.timestamp() as f64,
        );
        out.readings("host", &[], &sample.metrics);

        for device in &self.batch.devices {
            let (uuid, index) = (("uuid", &*device.uuid), device.index.to_string());
            let facts = [
                uuid,
                ("index", &index),
                ("model", &device.model),
                ("pci_address", device.wiring.pci_address.as_deref().unwrap_or_default()),
                ("hostname", &host.name),
                ("driver_version", host.driver_version.as_deref().unwrap_or_default()),
            ];
            out.add("gpu_info", "What and where the GPU is.", &facts, 1.0);
            let read = sample.devices.iter().find(|own| own.uuid == device.uuid);
            out.add(
                "gpu_up",
                "Whether the GPU gave a reading.",
                &[uuid],
                f64::from(read.is_some()),
            );
            if let Some(bytes) = device.memory_total_bytes {
                out.add("gpu_memory_size_bytes", "All of the GPU's memory.", &[uuid], bytes as f64);
            }
            let mut readings = read.map(|read| read.metrics.clone()).unwrap_or_default();
            let totals = self.totals.get(&device.uuid).into_iter().flat_map(Readings::iter);
            totals.for_each(|(metric, total)| readings.set(metric, total));
            out.readings("gpu", &[uuid], &readings);
            let Some(read) = read else { continue };
            for metric in read.estimated.iter().filter_map(|name| Metric::from_name(name)) {
                let name = format!("gpuherd_{}", name_and_scale("gpu", metric).0);
                out.add(
                    "gpu_estimated",
                    "A reading that is an estimate.",
                    &[uuid, ("metric", &name)],
                    1.0,
                );
            }
            out.holders(&[uuid], &read.holders);
            for slice in &read.slices {
                let labels = [uuid, ("slice", &slice.id)];
                out.add(
                    "slice_size_ratio",
                    "A MIG slice's share of its GPU.",
                    &labels,
                    slice.share,
                );
                out.readings("slice", &labels, &slice.metrics);
                out.holders(&labels, &slice.holders);
            }
        }
        for workload in &self.batch.workloads {
            let own =
                [("workload", &*workload.id), ("kind", &workload.kind), ("name", &workload.name)];
            let tags =
                WORKLOAD_TAGS.iter().filter_map(|&key| Some((key, &**workload.tags.get(key)?)));
            out.add(
                "workload_info",
                "What a holder is, and whose.",
                &Vec::from_iter(own.into_iter().chain(tags)),
                1.0,
            );
        }
        out.text()
    }
}

impl Families {
    fn add(&mut self, name: &str, help: &str, labels: &Labels, value: f64) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let heading = || format!("# HELP gpuherd_{name} {help}\n# TYPE gpuherd_{name} {kind}\n");
        let pairs = Vec::from_iter(
            labels.iter().map(|(key, value)| format!("{key}=\"{}\"", escaped(value))),
        );
        let braced =
            if pairs.is_empty() { String::new() } else { format!("{{{}}}", pairs.join(",")) };
        let text = self.0.entry(name.to_owned()).or_insert_with(heading);
        writeln!(text, "gpuherd_{name}{braced} {value}").ok();
    }

    fn readings(&mut self, subject: &str, labels: &Labels, readings: &Readings) {
        for (metric, value) in readings.iter() {
            let (name, scale) = name_and_scale(subject, metric);
            let help = metric.spec().meaning;
            let help = if adds_up(metric) {
                &help.replace("in the interval", "since the agent started")
            } else {
                help
            };
            // Rounded again, since 71.5% is not exactly 0.715.
            self.add(&name, help, labels, (value * scale * 1e4).round() / 1e4);
        }
    }

    fn holders(&mut self, place: &Labels, holders: &[Holder]) {
        for holder in holders {
            let labels = [place, &[("workload", &*holder.workload)]].concat();
            self.add("holder_info", "A workload that holds the GPU.", &labels, 1.0);
            if let Some(share) = holder.share {
                self.add(
                    "holder_booked_ratio",
                    "The share that the holder booked.",
                    &labels,
                    share,
                );
            }
            self.readings("holder", &labels, &holder.metrics);
        }
    }

    fn text(self) -> String {
        self.0.into_values().collect()
    }
}

fn adds_up(metric: Metric) -> bool {
    metric.spec().aggregation == Aggregation::Sum
}

fn name_and_scale(subject: &str, metric: Metric) -> (String, f64) {
    // `total` is kept for counters.
    let name = metric
        .name()
        .trim_start_matches("host_")
        .replace("cpu_total", "cpu_busy")
        .replace("_total", "_size");
    let (name, scale) = match (name.strip_suffix("_percent"), name.strip_suffix("_megahertz")) {
        (Some(stem), _) => (format!("{stem}_ratio"), 0.01),
        (_, Some(stem)) => (format!("{stem}_hertz"), 1e6),
        _ if adds_up(metric) => (name + "_total", 1.0),
        _ => (name, 1.0),
    };
    (format!("{subject}_{name}"), scale)
}

pub fn escaped(value: &str) -> String {
    value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}
