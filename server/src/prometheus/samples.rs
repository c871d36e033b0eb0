//! From one host's series to batches of samples.

use std::collections::BTreeMap;

use gpuherd_protocol::dcgm::{self, Origin};
use gpuherd_protocol::gpu::Gpu;
use gpuherd_protocol::{
    Batch, Device, DeviceSample, Holder, Host, Readings, Sample, Workload, limits,
};

use super::holders::{self, ExporterPods};
use super::series::{self, AllSeries, Point};
use crate::clock::from_unix;
use crate::telemetry::Window;

/// How often dcgm-exporter takes new readings, unless it is told otherwise.
pub const STEP_SECONDS: i64 = 30;
/// Of readings of a GPU, a slice or a holder. With the longest names, a batch then fills half a body.
const ENTRIES_PER_BATCH: usize = 5_000;

#[derive(Default)]
pub struct Assembled {
    pub batches: Vec<Batch>,
    /// Blank, or impossible.
    pub dropped_readings: u64,
}

struct Row<'a> {
    origin: Origin,
    points: &'a [Point],
    /// Equal for the copies of one reading: those of two scrapers, or of a shared GPU's holders.
    reading: usize,
}

/// One sample for each step of the window in which there was a scrape. Its edges are on whole steps.
pub fn assemble(host: &Host, all: &AllSeries, window: Window) -> Assembled {
    let rows = rows(all);
    let usual_ms = series::usual_interval_ms(all).unwrap_or(STEP_SECONDS * 1_000);
    let (mut packer, mut dropped_readings) = (Packer::default(), 0);
    let (mut totals, mut newest_ms) = (BTreeMap::<String, Readings>::new(), 0);
    // The step before the window gives only the counts of errors to start from.
    for time in (window.from..=window.to).step_by(STEP_SECONDS as usize) {
        let scraped = scraped(&rows, time * 1_000, usual_ms);
        let mut snapshot = dcgm::read(scraped.rows);
        // Nobody knows when errors came that were counted during a gap.
        totals.retain(|uuid, _| snapshot.gpus.iter().any(|gpu| gpu.device.uuid == *uuid));
        for gpu in &mut snapshot.gpus {
            gpu.settle(STEP_SECONDS as u32);
            let last = totals.entry(gpu.device.uuid.clone()).or_default();
            // Another scraper's older count would look like a reset.
            if scraped.newest_ms >= newest_ms {
                gpu.count_errors(last);
            }
        }
        newest_ms = newest_ms.max(scraped.newest_ms);
        if time > window.from && !snapshot.gpus.is_empty() {
            dropped_readings +=
                scraped.blanks + snapshot.gpus.iter().map(Gpu::discarded).sum::<u64>();
            packer.add(time, snapshot);
        }
    }
    Assembled { batches: packer.finish(host), dropped_readings }
}

fn rows(all: &AllSeries) -> Vec<Row<'_>> {
    let (exporters, mut readings) = (ExporterPods::among(all), BTreeMap::new());
    let rows = all.iter().filter_map(|(labels, points)| {
        let (origin, next) = (exporters.origin(labels)?, readings.len());
        let key = (origin.uuid.clone(), origin.instance, origin.field);
        Some(Row { origin, points, reading: *readings.entry(key).or_insert(next) })
    });
    rows.collect()
}

struct Scraped<'a> {
    rows: Vec<(&'a Origin, f64)>,
    newest_ms: i64,
    blanks: u64,
}

/// Of a reading's copies the nearest gives the value, since the largest would make GPUs look busier
/// than they were. The others still tell of holders, which one scraper may leave out.
fn scraped<'a>(rows: &'a [Row], moment_ms: i64, usual_ms: i64) -> Scraped<'a> {
    let point = |row: &'a Row| Some((row, series::point_at(row.points, moment_ms, usual_ms)?));
    let points = Vec::from_iter(rows.iter().filter_map(point));
    let mut nearest_ms = vec![i64::MAX; rows.len()];
    for (row, point) in &points {
        nearest_ms[row.reading] = nearest_ms[row.reading].min(point.time_ms);
    }
    let mut scraped = Scraped { rows: Vec::with_capacity(points.len()), newest_ms: 0, blanks: 0 };
    for (row, Point { time_ms, value }) in points {
        let is_nearest = time_ms == nearest_ms[row.reading];
        scraped.rows.push((&row.origin, if is_nearest { value } else { f64::NAN }));
        if is_nearest {
            scraped.newest_ms = scraped.newest_ms.max(time_ms);
            scraped.blanks += u64::from(dcgm::is_blank(value));
        }
    }
    scraped
}

#[derive(Default)]
struct Packer {
    driver_version: Option<String>,
    devices: BTreeMap<String, Device>,
    batches: Vec<(Vec<Sample>, BTreeMap<String, Workload>)>,
    entries_in_last: usize,
}

impl Packer {
    fn add(&mut self, time: i64, snapshot: dcgm::Snapshot) {
        let dcgm::Snapshot { gpus, held, driver_version, .. } = snapshot;
        self.driver_version = driver_version.map(str::to_owned);
        let slices = gpus.iter().flat_map(|gpu| gpu.slices.iter().flatten()).count();
        let entries = gpus.len() + slices + held.len();
        let is_full = |(samples, _): &(Vec<_>, _)| {
            samples.len() == limits::SAMPLES || self.entries_in_last + entries > ENTRIES_PER_BATCH
        };
        let (mut samples, mut workloads) =
            self.batches.pop_if(|last| !is_full(last)).unwrap_or_default();
        self.entries_in_last = entries + if samples.is_empty() { 0 } else { self.entries_in_last };
        let devices = gpus.into_iter().map(|gpu| {
            let known =
                self.devices.entry(gpu.device.uuid.clone()).or_insert_with(|| gpu.device.clone());
            // It is a sum of rounded parts, and each new value would make a new device entry.
            known.memory_total_bytes = known.memory_total_bytes.max(gpu.device.memory_total_bytes);
            device_sample(gpu, &held, &mut workloads)
        });
        samples.push(Sample {
            time: from_unix(time),
            interval_seconds: STEP_SECONDS as u32,
            devices: devices.collect(),
            ..Sample::default()
        });
        self.batches.push((samples, workloads));
    }

    fn finish(self, host: &Host) -> Vec<Batch> {
        let batches = self.batches.into_iter().map(|(samples, workloads)| Batch {
            host: Host { driver_version: self.driver_version.clone(), ..host.clone() },
            devices: self.devices.values().cloned().collect(),
            workloads: workloads.into_values().collect(),
            samples,
        });
        batches.collect()
    }
}

fn device_sample(
    gpu: Gpu,
    held: &[&Origin],
    workloads: &mut BTreeMap<String, Workload>,
) -> DeviceSample {
    let held = Vec::from_iter(held.iter().filter(|origin| origin.uuid == gpu.device.uuid));
    let instance_ids = Vec::from_iter(gpu.slices.iter().flatten().map(|slice| slice.instance_id));
    gpu.into_sample(|slice| {
        // Who holds a whole GPU holds all of its slices.
        let id = slice.map(|at| instance_ids[at]);
        let here = held.iter().filter(|own| own.instance.is_none_or(|own| Some(own.id) == id));
        let holder = |workload: Workload| {
            let id = workloads.entry(workload.id.clone()).or_insert(workload).id.clone();
            Holder { workload: id, ..Holder::default() }
        };
        here.filter_map(|own| holders::workload(own)).take(limits::HOLDERS).map(holder).collect()
    })
}

#[cfg(test)]
mod tests {
    use gpuherd_protocol::Metric;

    use super::*;
    use crate::prometheus::series::Labels;

    /// Each is a field, more labels as `a=b c=d`, the first scrape's time, and values 30 s apart.
    fn assembled(series: &[(&str, &str, i64, &[f64])]) -> Assembled {
        let all = series.iter().map(|&(field, labels, first, values)| {
            let text = format!("__name__=DCGM_FI_{field} UUID=a {labels}");
            let pairs = text.split_whitespace().map(|pair| pair.split_once('=').unwrap());
            let times = (first..).step_by(30).map(|time| time * 1_000);
            let points = times.zip(values).map(|(time_ms, &value)| Point { time_ms, value });
            (Labels(pairs.map(|(a, b)| (a.into(), b.into())).collect()), points.collect())
        });
        assemble(&Host::default(), &all.collect(), Window { from: 0, to: 90_000 })
    }

    fn gpus(assembled: &Assembled) -> impl Iterator<Item = &DeviceSample> {
        assembled.batches.iter().flat_map(|own| &own.samples).flat_map(|own| &own.devices)
    }

    fn readings(assembled: &Assembled, metric: Metric) -> Vec<Option<f64>> {
        gpus(assembled).map(|gpu| gpu.metrics.get(metric)).collect()
    }

    fn holders(holders: &[Holder]) -> String {
        Vec::from_iter(holders.iter().map(|holder| &*holder.workload)).join(" ")
    }

    #[test]
    fn two_scrapers_count_once_and_the_larger_value_is_not_preferred() {
        let both = assembled(&[
            ("DEV_GPU_UTIL", "replica=0", 35, &[0.0, 90.0, 0.0]),
            ("DEV_GPU_UTIL", "replica=1 hpc_job=7", 50, &[90.0, 0.0, 90.0, 50.0]),
        ]);
        assert_eq!(readings(&both, Metric::GraphicsActivity), [0.0, 90.0, 0.0, 50.0].map(Some));
        assert!(gpus(&both).all(|gpu| holders(&gpu.holders) == "7"));
    }

    #[test]
    fn blank_and_impossible_values_are_absent_and_counted() {
        let values = [9.223_372_036_854_775e18, f64::NAN, 808.0, 0.0];
        let odd = assembled(&[("DEV_GPU_UTIL", "", 30, &values)]);
        assert_eq!(readings(&odd, Metric::GraphicsActivity), [None, None, None, Some(0.0)]);
        assert_eq!(odd.dropped_readings, 3);
    }

    #[test]
    fn errors_are_counted_across_a_reset_and_a_new_pod_but_not_across_a_gap() {
        let counted = assembled(&[
            ("DEV_ECC_SBE_VOL_TOTAL", "pod=a", 0, &[5.0, 7.0, 1.0]),
            ("DEV_ECC_SBE_VOL_TOTAL", "pod=b", 90, &[4.0]),
            ("DEV_ECC_SBE_VOL_TOTAL", "pod=c", 600, &[50.0, 50.0]),
        ]);
        let expected = [Some(2.0), Some(1.0), Some(3.0), None, Some(0.0)];
        assert_eq!(readings(&counted, Metric::EccCorrected), expected);
    }

    #[test]
    fn the_exporters_own_pod_holds_nothing() {
        let labels = [
            "pod=gpus-x namespace=monitoring",
            "pod=gpus-x namespace=monitoring exported_pod=a exported_namespace=ml",
            "pod=other namespace=monitoring pod_name=b pod_namespace=ml",
            "pod=nvidia-dcgm-exporter-x namespace=gpu-operator",
            "pod=nvidia-dcgm-exporter-x namespace=gpu-operator hpc_job=7",
            "pod=c namespace=ml pod_uid=1f",
        ];
        let series = (1..).zip(labels).map(|(at, own)| ("DEV_GPU_UTIL", own, at * 30, &[0.0][..]));
        let all = assembled(&Vec::from_iter(series));
        let held = Vec::from_iter(gpus(&all).map(|gpu| holders(&gpu.holders)));
        assert_eq!(held, ["", "pod-ml/a", "pod-ml/b", "", "7", "pod-1f"]);
    }

    #[test]
    fn slices_have_their_own_holders_and_the_card_its_power_once() {
        let (large, small) =
            ("GPU_I_ID=1 GPU_I_PROFILE=3g.40gb hpc_job=7", "GPU_I_ID=9 GPU_I_PROFILE=1g.10gb");
        let sliced = assembled(&[
            ("DEV_POWER_USAGE", large, 30, &[200.0]),
            ("DEV_POWER_USAGE", small, 30, &[200.0]),
        ]);
        assert_eq!(readings(&sliced, Metric::Energy), [Some(6_000.0)]);
        let slices = gpus(&sliced).flat_map(|gpu| &gpu.slices);
        let slices = Vec::from_iter(slices.map(|own| (own.share, holders(&own.holders))));
        assert_eq!(slices, [(3.0 / 7.0, "7".into()), (1.0 / 7.0, String::new())]);
    }

    #[test]
    fn batches_stay_within_the_servers_limits() {
        let sizes = |series: &[_]| {
            Vec::from_iter(assembled(series).batches.iter().map(|batch| batch.samples.len()))
        };
        let jobs = Vec::from_iter((0..9).map(|job| format!("hpc_job={job}")));
        let shared = jobs.iter().map(|job| ("DEV_GPU_UTIL", &**job, 30, &[0.0; 1_100][..]));
        let shared = Vec::from_iter(shared);
        assert_eq!((sizes(&shared[..1]), sizes(&shared)), (vec![1_000, 100], vec![500, 500, 100]));
    }
}
