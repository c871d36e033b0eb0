//! Adds cells into groups, in two steps. Cells first go into leaves, one for each group and class of
//! device, with plain additions. Prices and sizes are then applied once for each leaf.

use gpuherd_protocol::{Aggregation, Metric};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::coverage::Coverage;
use super::known::{Cells, Known};
use super::sieve::{Kept, Sieve};
use super::totals::{GpuMark, Measured, Totals};
use crate::error::{Error, Result};
use crate::telemetry::{Level, Rollup, SM_STEPS, Time, WHOLE};

/// Of a group and a GPU. About 70 MB: a month of 10,000 GPUs that each serve ten users a day.
const MOST_PAIRS: usize = 3_600_000;
/// More cells than this could take a leaf's effective time past 64 bits.
const CELLS_BETWEEN_FOLDS: u64 =
    (1 << 63) / (Level::SixHours.seconds() as u64 * WHOLE as u64 * SM_STEPS);

/// One GPU's, in order of group. Most have one.
type Marks = SmallVec<[(u32, GpuMark); 1]>;

pub struct Tally<'a> {
    pub sieve: Sieve<'a>,
    coverage: &'a Coverage,
    /// The start and the end of a time in which commitments cover the same shares.
    covered: (i64, i64),
    metrics: Vec<Metric>,
    kept: Vec<Kept>,
    leaves: Vec<Leaf>,
    /// For each metric, side by side with `leaves`.
    readings: Vec<Vec<LeafReading>>,
    /// By class and group.
    leaf_numbers: FxHashMap<(u32, u32), u32>,
    unfolded_cells: u64,
    /// For each device.
    runs: Vec<Run>,
    /// For each GPU. `None` when nobody will ask how many GPUs there were.
    marks: Option<Vec<Marks>>,
    pairs: usize,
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
    class: u32,
    group: u32,
    newest: (i64, u32),
    time: Time,
}

#[derive(Clone, Copy, Default)]
struct LeafReading {
    value: f64,
    missing: u64,
    estimated: u64,
}

/// A device's cells since it last changed group. Its next cell nearly always continues the run.
#[derive(Clone, Copy)]
struct Run {
    group: u32,
    leaf: u32,
    mark: GpuMark,
}

const NO_RUN: Run = Run { group: u32::MAX, leaf: 0, mark: GpuMark::NONE };

impl<'a> Tally<'a> {
    pub fn new(
        sieve: Sieve<'a>,
        coverage: &'a Coverage,
        metrics: Vec<Metric>,
        count_gpus: bool,
    ) -> Self {
        Self {
            sieve,
            coverage,
            covered: (i64::MIN, i64::MIN),
            readings: vec![Vec::new(); metrics.len()],
            metrics,
            kept: Vec::new(),
            leaves: Vec::new(),
            leaf_numbers: FxHashMap::default(),
            unfolded_cells: 0,
            runs: Vec::new(),
            marks: count_gpus.then(Vec::new),
            pairs: 0,
            groups: Vec::new(),
        }
    }

    pub fn add(&mut self, known: &Known, cells: &Cells) -> Result<()> {
        if self.sieve.expires_at(cells.bucket) {
            self.fold();
            self.end_runs(known);
        } else if self.unfolded_cells > CELLS_BETWEEN_FOLDS || cells.bucket >= self.covered.1 {
            self.fold();
        }
        if cells.bucket >= self.covered.1 {
            let changes = &self.coverage.changes;
            let next = changes.get(changes.partition_point(|&change| change <= cells.bucket));
            self.covered = (cells.bucket, next.copied().unwrap_or(i64::MAX));
        }
        let mut kept = std::mem::take(&mut self.kept);
        self.sieve.sift(known, cells, &mut kept)?;
        self.unfolded_cells += kept.len() as u64;
        self.runs.resize(known.devices.len(), NO_RUN);
        self.marks.iter_mut().for_each(|marks| marks.resize_with(known.devices.len(), Marks::new));
        for Kept { cell, device, group } in &mut kept {
            if self.runs[*device as usize].group != *group {
                self.start_run(known, *device, *group);
            }
            let (run, time) =
                (&mut self.runs[*device as usize], cells.rollup.time.at(*cell as usize));
            run.mark.merge(GpuMark::of(&time));
            let leaf = &mut self.leaves[run.leaf as usize];
            leaf.time.add(&time);
            leaf.newest = (cells.bucket, *device);
            // From here on, a kept cell's `group` is its leaf.
            *group = run.leaf;
        }
        for (&metric, readings) in self.metrics.iter().zip(&mut self.readings) {
            readings.resize(self.leaves.len(), LeafReading::default());
            add_readings(readings, &kept, &cells.rollup, metric);
        }
        self.kept = kept;
        match self.pairs {
            MOST_PAIRS.. => Err(Error::Malformed(
                "group: has too many values on too many GPUs; choose a shorter window".into(),
            )),
            _ => Ok(()),
        }
    }

    /// The groups since the last call, by the sieve's numbers, and all of them together. `seconds`
    /// is the time that they are averages over, if that is known.
    pub fn take(&mut self, known: &Known, seconds: Option<i64>) -> (Vec<Option<Group>>, Totals) {
        self.fold();
        let mut groups = std::mem::take(&mut self.groups);
        let mut whole = Totals::new(&self.metrics);
        for group in groups.iter_mut().flatten() {
            (group.totals.seconds, group.totals.currency) = (seconds, self.sieve.currency());
            whole.merge(&group.totals);
        }
        (whole.seconds, whole.currency) = (seconds, self.sieve.currency());
        if self.marks.is_some() {
            self.end_runs(known);
        }
        let Some(marks) = &mut self.marks else { return (groups, whole) };
        let model = |gpu: u32| known.devices[gpu as usize].model;
        for (gpu, own) in (0..).zip(marks).filter(|(_, own)| !own.is_empty()) {
            let mut in_all = GpuMark::NONE;
            for (number, mark) in own.drain(..) {
                in_all.merge(mark);
                let Some(group) = &mut groups[number as usize] else { continue };
                mark.count_in(&mut group.totals.devices);
                if group.models.iter().all(|&other| model(other) != model(gpu)) {
                    group.models.push(gpu);
                }
            }
            in_all.count_in(&mut whole.devices);
        }
        self.pairs = 0;
        (groups, whole)
    }

    fn start_run(&mut self, known: &Known, device: u32, group: u32) {
        self.end_run(known, device as usize);
        let class = self.sieve.devices[device as usize].class;
        let leaf = *self.leaf_numbers.entry((class, group)).or_insert_with(|| {
            self.leaves.push(Leaf { class, group, newest: (0, device), time: Time::default() });
            self.leaves.len() as u32 - 1
        });
        self.runs[device as usize] = Run { group, leaf, mark: GpuMark::NONE };
    }

    fn end_run(&mut self, known: &Known, device: usize) {
        let Run { group, mark, .. } = std::mem::replace(&mut self.runs[device], NO_RUN);
        if let Some(marks) = self.marks.as_mut().filter(|_| group != NO_RUN.group) {
            let own = &mut marks[known.devices[device].gpu as usize];
            match own.binary_search_by_key(&group, |&(group, _)| group) {
                Ok(at) => own[at].1.merge(mark),
                Err(at) => {
                    own.insert(at, (group, mark));
                    self.pairs += 1;
                }
            }
        }
    }

    fn end_runs(&mut self, known: &Known) {
        (0..self.runs.len()).for_each(|device| self.end_run(known, device));
    }

    /// Empties the leaves into the groups.
    fn fold(&mut self) {
        self.unfolded_cells = 0;
        self.groups.resize_with(self.sieve.keys.len(), || None);
        for (at, leaf) in self.leaves.iter_mut().enumerate().filter(|(_, leaf)| leaf.time.total > 0)
        {
            let (time, terms) =
                (std::mem::take(&mut leaf.time), &self.sieve.classes[leaf.class as usize]);
            let group = self.groups[leaf.group as usize].get_or_insert_with(|| Group {
                totals: Totals::new(&self.metrics),
                newest: leaf.newest,
                models: Vec::new(),
            });
            group.newest = group.newest.max(leaf.newest);
            let readings = self.readings.iter_mut().map(|readings| {
                let LeafReading { value, missing, estimated } = std::mem::take(&mut readings[at]);
                Measured {
                    value,
                    present: time.total.saturating_sub(missing),
                    estimated: estimated > 0,
                }
            });
            let cover = self.coverage.cover(terms.commitment, self.covered.0);
            group.totals.add(&time, readings, (terms, cover));
        }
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
