//! Reads from the rollups what workloads did while they had a GPU to themselves. A GPU's counters are
//! not told apart by process, so no other time says anything of one workload.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::TryStreamExt;
use gpuherd_protocol::{Metric, Readings};
use rustc_hash::FxHashMap;

use super::sources::{COUNTERS, Live};
use crate::accounts::OrganisationId;
use crate::clock::from_unix;
use crate::error::Result;
use crate::telemetry::rollups::{Plan, Scan};
use crate::telemetry::{
    DeviceEntry, HOUR, Level, MetricColumns, Rollup, Store, WHOLE, Wanted, Window,
};

/// Less would be mostly its start-up.
const LEAST_ACTIVE_SECONDS: u64 = 600;
const MEANS: usize = 2 + COUNTERS.len();

/// One workload on one GPU, in one hour.
pub struct Hour {
    pub workload: i64,
    pub device: Arc<DeviceEntry>,
    pub seconds: i64,
    /// In a window of an hour: it had no other GPU, not even an idle one.
    pub had_no_other: bool,
    pub live: Live,
}

/// In the rollups' weights and steps.
#[derive(Default)]
struct Sums {
    total: u64,
    active: u64,
    /// Each with the weight that had a true reading.
    means: [(u64, u64); MEANS],
    peak_memory: Option<u64>,
}

/// By workload, device, and hours before the window's end.
type Tally = FxHashMap<(i64, i64, i64), Sums>;

fn means() -> impl Iterator<Item = Metric> {
    [Metric::GraphicsActivity, Metric::SmActivity].into_iter().chain(COUNTERS.map(|own| own.1))
}

impl Hour {
    pub fn model(&self) -> &str {
        self.device.tags.get("model").map_or("", String::as_str)
    }
}

/// For every workload, or for one with the blocks that it ran in.
pub async fn hours(
    store: &Store,
    organisation: OrganisationId,
    (window, coarsest): (Window, Level),
    only: Option<(i64, &[i32])>,
) -> Result<Vec<Hour>> {
    let metrics = means().chain([Metric::WorkloadPeakMemory]).collect();
    let wanted = Wanted { states: true, workloads: true, owners: false, metrics, merged: false };
    let plan =
        Plan { window, coarsest, cuts: Vec::new(), blocks: only.map(|own| own.1.to_vec()), wanted };
    let (mut scan, mut tally) = (Scan::begin(store, organisation, &plan).await?, Tally::default());
    let mut rows = scan.rows();
    while let Some(own) = rows.try_next().await? {
        add(
            &mut tally,
            &own.rollup,
            (window.to - own.window.from - 1) / HOUR,
            only.map(|own| own.0),
        );
    }
    drop(rows);
    drop(scan);
    let mut places = FxHashMap::<i64, u32>::default();
    tally.keys().for_each(|key| *places.entry(key.0).or_default() += 1);
    tally.retain(|_, sums| sums.active >= LEAST_ACTIVE_SECONDS * u64::from(WHOLE));
    let ids = Vec::from_iter(BTreeSet::from_iter(tally.keys().map(|key| key.1)));
    let devices = FxHashMap::from_iter(store.dictionary.devices(organisation, &ids).await?);
    let hour = |((workload, device, hours_before), sums): (_, Sums)| {
        let device = Arc::clone(devices.get(&device)?);
        let live = Live {
            at: from_unix(window.to - hours_before * HOUR),
            memory_total_bytes: device
                .memory_total_bytes
                .map(i64::cast_unsigned)
                .filter(|&bytes| bytes > 0),
            ..sums.live()
        };
        Some(Hour {
            workload,
            device,
            seconds: (sums.total / u64::from(WHOLE)) as i64,
            had_no_other: places.get(&workload) == Some(&1),
            live,
        })
    };
    let mut hours = Vec::from_iter(tally.into_iter().filter_map(hour));
    hours.sort_by_key(|own| (own.live.at, own.device.id, own.workload));
    Ok(hours)
}

fn add(tally: &mut Tally, rollup: &Rollup, hours_before: i64, only: Option<i64>) {
    let column = |metric| rollup.metrics.iter().find(|own| own.metric == metric);
    let (columns, memory) =
        (Vec::from_iter(means().map(column)), column(Metric::WorkloadPeakMemory));
    for cell in 0..rollup.cells {
        // Cells are sorted by device. A sharer, another slice or an unsliced rest would be beside it.
        let (device, workload) = (rollup.devices.id_at(cell), rollup.workloads.id_at(cell));
        let beside = [cell.wrapping_sub(1), cell + 1].map(|other| rollup.devices.id_at(other));
        if workload == 0 || beside.contains(&device) || only.is_some_and(|own| own != workload) {
            continue;
        }
        let (sums, time) =
            (tally.entry((workload, device, hours_before)).or_default(), rollup.time.at(cell));
        // Time before its first work is start-up, and would make it look light.
        if sums.active + time.active() == 0 {
            continue;
        }
        (sums.total, sums.active) = (sums.total + time.total, sums.active + time.active());
        let present = |own: &MetricColumns| time.total.saturating_sub(own.missing.at(cell));
        for ((sum, weight), own) in sums.means.iter_mut().zip(&columns) {
            if let Some(own) = own.filter(|own| own.estimated.at(cell) == 0) {
                (*sum, *weight) = (*sum + own.value.at(cell), *weight + present(own));
            }
        }
        sums.peak_memory = sums
            .peak_memory
            .max(memory.filter(|own| present(own) > 0).map(|own| own.value.at(cell)));
    }
}

impl Sums {
    /// A mean is absent unless half of the time had it.
    fn live(&self) -> Live {
        let known = means().zip(self.means).filter(|(_, (_, weight))| 2 * weight >= self.total);
        let mean = |(metric, (sum, weight)): (Metric, (u64, u64))| {
            (metric, sum as f64 / weight as f64 * metric.spec().precision)
        };
        let bytes =
            |steps: u64| (steps as f64 * Metric::WorkloadPeakMemory.spec().precision) as u64;
        Live {
            metrics: Readings::from_iter(known.map(mean)).rounded(),
            peak_memory_bytes: self.peak_memory.map(bytes),
            ..Live::default()
        }
    }
}
