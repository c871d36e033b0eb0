//! Adds cells into groups, in two steps. Cells first go into leaves, one for each device and group,
//! with plain additions. Prices, sizes and distinct GPUs are then applied once for each leaf.

use gpuherd_protocol::{Aggregation, Metric};
use rustc_hash::FxHashMap;

use super::known::{Cells, Known};
use super::sieve::{Kept, Sieve};
use super::totals::{GpuMark, Measured, Totals};
use crate::error::{Error, Result};
use crate::telemetry::{Rollup, Time};

/// Beyond one for each device. Past this the leaves are folded and made afresh.
const SPARE_LEAVES: usize = 50_000;
/// About 70 MB: a month of 10,000 GPUs that each serve ten users a day.
const MOST_PAIRS: usize = 3_600_000;
const NO_LEAF: (u32, u32) = (u32::MAX, 0);

/// How much of a tally will be read. Each costs more than the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    /// Only stored metrics, so a group's devices can share one leaf.
    Metrics,
    /// Also what depends on states, prices and sizes.
    Devices,
    /// Also how many distinct GPUs there were.
    Gpus,
}

pub struct Tally<'a> {
    detail: Detail,
    pub sieve: Sieve<'a>,
    metrics: Vec<Metric>,
    kept: Vec<Kept>,
    leaves: Vec<Leaf>,
    /// For each metric, side by side with `leaves`.
    readings: Vec<Vec<LeafReading>>,
    leaf_numbers: FxHashMap<(u32, u32), u32>,
    /// Each device's last group and leaf, which the next cell nearly always shares.
    last_leaves: Vec<(u32, u32)>,
    /// By group and GPU. `None` when nobody will ask how many there were.
    marks: Option<FxHashMap<(u32, u32), GpuMark>>,
    groups: Vec<Option<Group>>,
}

pub struct Group {
    pub totals: Totals,
    /// The bucket and the device of its newest cell.
    pub newest: (i64, u32),
    /// One GPU of each model.
    pub models: Vec<u32>,
}

struct Leaf {
    device: u32,
    group: u32,
    newest_bucket: i64,
    time: Time,
}

#[derive(Clone, Copy, Default)]
struct LeafReading {
    value: f64,
    missing: u64,
    estimated: u64,
}

impl<'a> Tally<'a> {
    pub fn new(sieve: Sieve<'a>, metrics: Vec<Metric>, detail: Detail) -> Self {
        Self {
            detail,
            sieve,
            readings: vec![Vec::new(); metrics.len()],
            metrics,
            kept: Vec::new(),
            leaves: Vec::new(),
            leaf_numbers: FxHashMap::default(),
            last_leaves: Vec::new(),
            marks: (detail == Detail::Gpus).then(FxHashMap::default),
            groups: Vec::new(),
        }
    }

    pub fn add(&mut self, known: &Known, cells: &Cells) -> Result<()> {
        let crowded = self.leaves.len() > known.devices.len() + SPARE_LEAVES;
        if crowded || self.sieve.expires_at(cells.bucket) {
            self.fold(known)?;
        }
        if crowded {
            self.leaves.clear();
            self.leaf_numbers.clear();
            self.last_leaves.clear();
        }
        self.sieve.sift(known, cells, &mut self.kept)?;
        self.last_leaves.resize(known.devices.len(), NO_LEAF);
        // From here on, a kept cell's `group` is its leaf.
        for Kept { cell, device, group } in &mut self.kept {
            let last = &mut self.last_leaves[*device as usize];
            if last.0 != *group {
                let apart = if self.detail == Detail::Metrics { 0 } else { *device };
                let leaf = self.leaf_numbers.entry((apart, *group)).or_insert_with(|| {
                    let (device, group, time) = (*device, *group, Time::default());
                    self.leaves.push(Leaf { device, group, newest_bucket: 0, time });
                    self.leaves.len() as u32 - 1
                });
                *last = (*group, *leaf);
            }
            *group = last.1;
            let leaf = &mut self.leaves[last.1 as usize];
            leaf.time.add(&cells.rollup.time.at(*cell as usize));
            leaf.newest_bucket = cells.bucket;
        }
        for (&metric, readings) in self.metrics.iter().zip(&mut self.readings) {
            readings.resize(self.leaves.len(), LeafReading::default());
            add_readings(readings, &self.kept, &cells.rollup, metric);
        }
        Ok(())
    }

    /// The groups since the last call, by the sieve's numbers, and all of them together.
    pub fn take(&mut self, known: &Known) -> Result<(Vec<Option<Group>>, Totals)> {
        self.fold(known)?;
        let mut groups = std::mem::take(&mut self.groups);
        let mut whole = Totals::new(&self.metrics);
        groups.iter().flatten().for_each(|group| whole.merge(&group.totals));
        let Some(marks) = &mut self.marks else { return Ok((groups, whole)) };
        let entry = |gpu: u32| &known.devices[gpu as usize].entry;
        let same_model = |a: u32, b: u32| {
            entry(a).tag_set_id == entry(b).tag_set_id
                || entry(a).tags.get("model") == entry(b).tags.get("model")
        };
        let mut gpus: Vec<Option<GpuMark>> = vec![None; known.devices.len()];
        for ((number, gpu), mark) in marks.drain() {
            gpus[gpu as usize].get_or_insert_default().merge(mark);
            if let Some(group) = &mut groups[number as usize] {
                group.totals.count_gpu(mark, entry(gpu));
                if !group.models.iter().any(|&other| same_model(other, gpu)) {
                    group.models.push(gpu);
                }
            }
        }
        for (gpu, mark) in (0..).zip(gpus) {
            mark.inspect(|&mark| whole.count_gpu(mark, entry(gpu)));
        }
        Ok((groups, whole))
    }

    /// Empties the leaves into the groups, on the terms that held while they were filled.
    fn fold(&mut self, known: &Known) -> Result<()> {
        self.groups.resize_with(self.sieve.keys.len(), || None);
        for (at, leaf) in self.leaves.iter_mut().enumerate() {
            let (time, newest) =
                (std::mem::take(&mut leaf.time), (leaf.newest_bucket, leaf.device));
            if time.total == 0 {
                continue;
            }
            let device = &known.devices[leaf.device as usize];
            let terms = &self.sieve.devices[leaf.device as usize].terms;
            let group = self.groups[leaf.group as usize].get_or_insert_with(|| Group {
                totals: Totals::new(&self.metrics),
                newest,
                models: Vec::new(),
            });
            group.newest = group.newest.max(newest);
            group.totals.add_time(&time, terms);
            let readings = self.readings.iter_mut().map(|readings| {
                let LeafReading { value, missing, estimated } = std::mem::take(&mut readings[at]);
                Measured {
                    value,
                    present: time.total.saturating_sub(missing),
                    estimated: estimated > 0,
                }
            });
            group.totals.add_readings(readings, &device.entry, terms);
            if let Some(marks) = &mut self.marks {
                marks.entry((leaf.group, device.gpu)).or_default().merge(GpuMark::of(&time));
                if marks.len() > MOST_PAIRS {
                    return Err(Error::Malformed(
                        "group: has too many values on too many GPUs; choose a shorter window"
                            .into(),
                    ));
                }
            }
        }
        Ok(())
    }
}

/// A column at a time, since most of them are zero throughout and can be skipped.
fn add_readings(readings: &mut [LeafReading], kept: &[Kept], rollup: &Rollup, metric: Metric) {
    fn each(readings: &mut [LeafReading], kept: &[Kept], add: impl Fn(&mut LeafReading, usize)) {
        kept.iter().for_each(|kept| add(&mut readings[kept.group as usize], kept.cell as usize));
    }
    let Some(columns) = rollup.metrics.iter().find(|columns| columns.metric == metric) else {
        return each(readings, kept, |leaf, cell| leaf.missing += rollup.time.total.at(cell));
    };
    let value = |cell| columns.value.at(cell) as f64;
    if metric.spec().aggregation == Aggregation::Max {
        each(readings, kept, |leaf, cell| leaf.value = leaf.value.max(value(cell)));
    } else if !columns.value.is_zero() {
        each(readings, kept, |leaf, cell| leaf.value += value(cell));
    }
    if !columns.missing.is_zero() {
        each(readings, kept, |leaf, cell| leaf.missing += columns.missing.at(cell));
    }
    if !columns.estimated.is_zero() {
        each(readings, kept, |leaf, cell| leaf.estimated |= columns.estimated.at(cell));
    }
}
