//! What a rule sees: one GPU, or one holder's part of it, over one step of time.

use gpuherd_protocol::{Aggregation, Metric};

use super::roster::{Gpu, Host};
use crate::telemetry::xids::BriefXid;
use crate::telemetry::{HOUR, MetricColumns, Rollup, WHOLE};

const PER_WEIGHT: f32 = 1.0 / WHOLE as f32;

/// Seconds of a whole GPU.
#[derive(Clone, Copy, Debug, Default)]
pub struct Times {
    pub total: f32,
    pub active: f32,
    pub idle: f32,
    pub unallocated: f32,
    /// Active, for work that nobody gave the GPU to.
    pub unbooked: f32,
}

/// One step's sums, with a slot for each GPU or for each holder's part.
pub struct Sums {
    pub times: Vec<Times>,
    /// By metric. Only those that some rule reads have one.
    columns: Vec<Option<Column>>,
}

#[derive(Clone, Default)]
struct Column {
    /// Each slot's sum, and the seconds that had a reading.
    cells: Vec<[f32; 2]>,
    /// Empty until a reading is an estimate.
    estimated: Vec<bool>,
}

#[derive(Clone, Copy)]
pub struct Seen<'a> {
    pub gpu: &'a Gpu,
    pub host: &'a Host,
    /// When the step began.
    pub from: i64,
    /// It is all of the GPU, for all of the step.
    pub is_whole: bool,
    /// Its workload is also on a host that had fallen silent by then.
    pub has_unseen_part: bool,
    /// Oldest first.
    pub xids: &'a [BriefXid],
    pub(super) sums: &'a Sums,
    pub(super) slot: usize,
}

impl Sums {
    pub fn new(metrics: impl IntoIterator<Item = Metric>) -> Self {
        let mut columns = vec![None; Metric::COUNT];
        metrics.into_iter().for_each(|metric| columns[metric as usize] = Some(Column::default()));
        Self { times: Vec::new(), columns }
    }

    pub fn clear(&mut self) {
        self.times.fill(Times::default());
        for column in self.columns.iter_mut().flatten() {
            column.cells.clear();
            column.estimated.clear();
        }
    }

    /// `places` are each a cell of the rollup, and the slot that it is added to.
    pub fn add(&mut self, rollup: &Rollup, places: &[(usize, usize)], slots: usize) {
        self.times.resize(slots, Times::default());
        let seconds = |weight: u64| weight as i64 as f32 * PER_WEIGHT;
        for &(cell, slot) in places {
            let (time, own) = (rollup.time.at(cell), &mut self.times[slot]);
            own.total += seconds(time.total);
            own.active += seconds(time.active());
            own.idle += seconds(time.idle);
            own.unallocated += seconds(time.unallocated);
        }
        for MetricColumns { metric, value, missing, estimated } in &rollup.metrics {
            let Some(column) = &mut self.columns[*metric as usize] else { continue };
            column.cells.resize(slots, [0.0; 2]);
            let is_peak = metric.spec().aggregation == Aggregation::Max;
            for &(cell, slot) in places {
                let ([sum, present], value) = (&mut column.cells[slot], value.at(cell));
                *sum = if is_peak { sum.max(value as f32) } else { *sum + seconds(value) };
                *present += seconds(rollup.time.total.at(cell).saturating_sub(missing.at(cell)));
            }
            if !estimated.is_zero() {
                column.estimated.resize(slots, false);
                places
                    .iter()
                    .for_each(|&(cell, at)| column.estimated[at] |= estimated.at(cell) > 0);
            }
        }
    }
}

impl Seen<'_> {
    pub fn times(&self) -> Times {
        self.sums.times.get(self.slot).copied().unwrap_or_default()
    }

    /// As the catalogue combines it: a mean, a sum or a peak. It is absent unless half of the time
    /// had it. A fault counts however briefly it showed.
    pub fn get(&self, metric: Metric) -> Option<f32> {
        let column = self.sums.columns[metric as usize].as_ref();
        debug_assert!(column.is_some(), "the rule does not list {metric:?} among what it reads");
        let (&[sum, present], spec) = (column?.cells.get(self.slot)?, metric.spec());
        let is_enough = present > 0.0 && 2.0 * present >= self.sums.times[self.slot].total;
        match spec.aggregation {
            Aggregation::Mean => is_enough.then(|| sum / present * spec.precision as f32),
            _ => (is_enough || sum > 0.0).then_some(sum * spec.precision as f32),
        }
    }

    /// Absent where it is only an estimate.
    pub fn measured(&self, metric: Metric) -> Option<f32> {
        let column = self.sums.columns[metric as usize].as_ref();
        let is_estimate = column.is_some_and(|own| own.estimated.get(self.slot) == Some(&true));
        self.get(metric).filter(|_| !is_estimate)
    }

    /// Of a metric that counts.
    pub fn per_hour(&self, metric: Metric) -> Option<f32> {
        Some(self.get(metric)? * HOUR as f32 / self.times().total)
    }

    /// `None` unless this is all of the GPU, since a part says nothing of the card's own readings.
    pub fn whole(&self) -> Option<&Self> {
        self.is_whole.then_some(self)
    }

    pub fn is_active(&self) -> bool {
        self.times().active > 0.0
    }

    /// Whether it was held and did nothing at all. `None` if its activity was often not reported.
    pub fn is_idle(&self) -> Option<bool> {
        let Times { total, idle, .. } = self.times();
        if self.is_active() { Some(false) } else { (idle >= 0.9 * total).then_some(true) }
    }

    /// Of its limit, or without that reading of its model's usual one.
    pub fn power_percent(&self) -> Option<f32> {
        let limit = self.get(Metric::PowerLimit).filter(|&watts| watts > 0.0);
        let limit = limit.or(self.gpu.model.map(|model| model.watts))?;
        Some(100.0 * self.whole()?.get(Metric::Power)? / limit)
    }

    /// The largest of those that are present.
    pub fn most(&self, metrics: &[Metric]) -> Option<f32> {
        metrics.iter().filter_map(|&metric| self.get(metric)).reduce(f32::max)
    }
}

pub fn median(values: impl IntoIterator<Item = f32>) -> Option<f32> {
    let mut values = Vec::from_iter(values);
    let middle = values.len() / 2;
    (!values.is_empty()).then(|| *values.select_nth_unstable_by(middle, f32::total_cmp).1)
}
