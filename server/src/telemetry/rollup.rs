//! Sums of samples, one cell for each device, owner and workload.
//!
//! Time is kept as a weight: seconds times the part's size. Integers make a sum the same in any
//! order. A cell spans at most six hours of one device and a reading fits 32 bits, so no sum
//! passes 64.

use gpuherd_protocol::{Aggregation, Metric};
use rustc_hash::FxHashMap;

use super::sample::{Reading, State, StoredSample};

/// Precision steps in 100% of SM activity.
pub const SM_STEPS: u64 = 1_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Key {
    device: i64,
    owner: i64,
    workload: i64,
}

/// Weight in each state. `T` is a number for one cell, and a column for a whole rollup.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Time<T = u64> {
    /// What the next three leave of it is active. A graph of a metric needs only this.
    pub total: T,
    pub idle: T,
    pub unknown: T,
    pub unallocated: T,
    /// Active weight times SM activity in steps.
    pub effective: T,
    /// Active weight whose SM activity is an estimate.
    pub estimated: T,
}

/// One number for each cell. Many are zero throughout, and then hold nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Column(pub(super) Vec<u64>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MetricColumns {
    pub metric: Metric,
    /// Steps times weight for a mean, steps times size for a sum, and steps for a maximum.
    pub value: Column,
    /// Weight that had no reading.
    pub missing: Column,
    /// Weight whose reading was an estimate.
    pub estimated: Column,
}

/// One block of hosts over one bucket. The columns run side by side, sorted by device.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rollup {
    pub cells: usize,
    pub devices: Column,
    pub owners: Column,
    pub workloads: Column,
    pub time: Time<Column>,
    /// Only metrics that some cell has.
    pub metrics: Vec<MetricColumns>,
}

#[derive(Default)]
pub struct RollupBuilder {
    places: FxHashMap<Key, usize>,
    cells: Vec<Cell>,
}

struct Cell {
    time: Time,
    metrics: [MetricSums; Metric::COUNT],
}

#[derive(Clone, Copy, Default)]
struct MetricSums {
    value: u64,
    present: u64,
    estimated: u64,
}

impl<T> Time<T> {
    pub fn fields(&self) -> [&T; 6] {
        let Self { total, idle, unknown, unallocated, effective, estimated } = self;
        [total, idle, unknown, unallocated, effective, estimated]
    }

    pub fn from_fields(fields: [T; 6]) -> Self {
        let [total, idle, unknown, unallocated, effective, estimated] = fields;
        Self { total, idle, unknown, unallocated, effective, estimated }
    }
}

impl Time {
    #[inline]
    pub fn active(&self) -> u64 {
        self.total - self.idle - self.unknown - self.unallocated
    }

    #[inline]
    pub fn add(&mut self, other: &Self) {
        self.total += other.total;
        self.idle += other.idle;
        self.unknown += other.unknown;
        self.unallocated += other.unallocated;
        self.effective += other.effective;
        self.estimated += other.estimated;
    }
}

impl Time<Column> {
    #[inline]
    pub fn at(&self, cell: usize) -> Time {
        Time {
            total: self.total.at(cell),
            idle: self.idle.at(cell),
            unknown: self.unknown.at(cell),
            unallocated: self.unallocated.at(cell),
            effective: self.effective.at(cell),
            estimated: self.estimated.at(cell),
        }
    }
}

impl Column {
    #[inline]
    pub fn at(&self, cell: usize) -> u64 {
        self.0.get(cell).copied().unwrap_or(0)
    }

    #[inline]
    pub fn id_at(&self, cell: usize) -> i64 {
        self.at(cell).cast_signed()
    }

    pub fn is_zero(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<u64> for Column {
    fn from_iter<I: IntoIterator<Item = u64>>(values: I) -> Self {
        let values = Vec::from_iter(values);
        Self(if values.iter().any(|&value| value != 0) { values } else { Vec::new() })
    }
}

impl Rollup {
    /// With one cell for each owner and `stand_in` device, and no workloads. `None` if a sum would
    /// pass 64 bits, which takes readings near the top of their range.
    pub fn merged(&self, stand_in: impl Fn(i64) -> i64) -> Option<Self> {
        let key = |cell| (stand_in(self.devices.id_at(cell)) as u64, self.owners.at(cell));
        let each = Vec::from_iter((0..self.cells).map(key));
        let mut keys = each.clone();
        keys.sort_unstable();
        keys.dedup();
        let places = Vec::from_iter(each.iter().map(|key| keys.partition_point(|own| own < key)));
        let fold = |column: &Column, with: fn(u64, u64) -> Option<u64>| {
            let mut merged = vec![0; if column.is_zero() { 0 } else { keys.len() }];
            for (&place, &value) in places.iter().zip(&column.0) {
                merged[place] = with(merged[place], value)?;
            }
            Some(Column(merged))
        };
        let sum = |column| fold(column, u64::checked_add);
        let mut metrics = Vec::new();
        for &MetricColumns { metric, ref value, ref missing, ref estimated } in &self.metrics {
            let value = match metric.spec().aggregation {
                Aggregation::Max => fold(value, |a, b| Some(a.max(b)))?,
                _ => sum(value)?,
            };
            let (missing, estimated) = (sum(missing)?, sum(estimated)?);
            metrics.push(MetricColumns { metric, value, missing, estimated });
        }
        let time = self.time.fields().into_iter().map(sum).collect::<Option<Vec<_>>>()?;
        Some(Self {
            cells: keys.len(),
            devices: keys.iter().map(|key| key.0).collect(),
            owners: keys.iter().map(|key| key.1).collect(),
            workloads: Column::default(),
            time: Time::from_fields(time.try_into().ok()?),
            metrics,
        })
    }
}

impl RollupBuilder {
    /// `counted_seconds` is the interval, less any overlap with the host's previous sample.
    pub fn add_sample(
        &mut self,
        sample: &StoredSample,
        interval_seconds: u32,
        counted_seconds: u32,
    ) {
        for device in &sample.devices {
            for part in &device.parts {
                let key = Key { device: device.device, owner: part.owner, workload: part.workload };
                let cell = self.cell(key);
                let weight = u64::from(part.size) * u64::from(counted_seconds);
                for (metric, reading) in sample.readings(device, part) {
                    let weighted = u64::from(reading.steps) * weight;
                    let sums = &mut cell.metrics[metric as usize];
                    sums.value = match metric.spec().aggregation {
                        Aggregation::Mean => sums.value + weighted,
                        Aggregation::Sum => sums.value + weighted / u64::from(interval_seconds),
                        Aggregation::Max => sums.value.max(reading.steps.into()),
                    };
                    sums.present += weight;
                    sums.estimated += if reading.estimated() { weight } else { 0 };
                }
                cell.time.total += weight;
                match part.state {
                    State::Active => {
                        let (steps, estimated) = sm_activity(sample.readings(device, part));
                        cell.time.effective += weight * u64::from(steps);
                        cell.time.estimated += if estimated { weight } else { 0 };
                    }
                    State::Idle => cell.time.idle += weight,
                    State::Unknown => cell.time.unknown += weight,
                    State::Unallocated => cell.time.unallocated += weight,
                }
            }
        }
    }

    pub fn add_rollup(&mut self, rollup: &Rollup) {
        for at in 0..rollup.cells {
            let [device, owner, workload] =
                [&rollup.devices, &rollup.owners, &rollup.workloads].map(|ids| ids.id_at(at));
            let (cell, time) = (self.cell(Key { device, owner, workload }), rollup.time.at(at));
            cell.time.add(&time);
            for columns in &rollup.metrics {
                let sums = &mut cell.metrics[columns.metric as usize];
                sums.value = match columns.metric.spec().aggregation {
                    Aggregation::Max => sums.value.max(columns.value.at(at)),
                    _ => sums.value + columns.value.at(at),
                };
                sums.present += time.total.saturating_sub(columns.missing.at(at));
                sums.estimated += columns.estimated.at(at);
            }
        }
    }

    pub fn finish(self) -> Rollup {
        self.finish_with(Metric::ALL)
    }

    pub fn finish_with(self, metrics: &[Metric]) -> Rollup {
        let mut order: Vec<(Key, usize)> = self.places.into_iter().collect();
        order.sort_unstable();
        let ids = |id: fn(&Key) -> i64| order.iter().map(|(key, _)| id(key) as u64).collect();
        let cells = || order.iter().map(|&(_, place)| &self.cells[place]);
        let columns = |&metric: &Metric| {
            let sums = || cells().map(|cell| (cell.metrics[metric as usize], cell.time.total));
            sums().any(|(sums, _)| sums.present > 0).then(|| MetricColumns {
                metric,
                value: sums().map(|(sums, _)| sums.value).collect(),
                missing: sums().map(|(sums, total)| total - sums.present).collect(),
                estimated: sums().map(|(sums, _)| sums.estimated).collect(),
            })
        };
        let field = |field: usize| cells().map(|cell| *cell.time.fields()[field]).collect();
        Rollup {
            cells: order.len(),
            devices: ids(|key| key.device),
            owners: ids(|key| key.owner),
            workloads: ids(|key| key.workload),
            time: Time::from_fields(std::array::from_fn(field)),
            metrics: metrics.iter().filter_map(columns).collect(),
        }
    }

    fn cell(&mut self, key: Key) -> &mut Cell {
        let place = *self.places.entry(key).or_insert_with(|| {
            let metrics = [MetricSums::default(); Metric::COUNT];
            self.cells.push(Cell { time: Time::default(), metrics });
            self.cells.len() - 1
        });
        &mut self.cells[place]
    }
}

/// In steps, and whether it is an estimate. Without a reading, activity stands in.
fn sm_activity(readings: impl Iterator<Item = (Metric, Reading)>) -> (u32, bool) {
    let mut activity = 0;
    for (metric, reading) in readings {
        match metric {
            Metric::SmActivity => return (reading.steps, reading.estimated()),
            Metric::GraphicsActivity | Metric::EncoderActivity | Metric::DecoderActivity => {
                activity = activity.max(reading.steps);
            }
            _ => {}
        }
    }
    (activity, true)
}

#[cfg(test)]
mod tests {
    use super::super::{Level, WHOLE};
    use super::*;

    #[test]
    fn the_largest_cell_fits_64_bits() {
        let weight = Level::SixHours.seconds() as u64 * u64::from(WHOLE);
        assert!(weight.checked_mul(u32::MAX.into()).is_some());
    }

    #[test]
    fn merging_adds_cells_unless_a_sum_would_overflow() {
        let of = |values: [u64; 3]| Rollup {
            cells: 3,
            devices: Column(vec![1, 2, 3]),
            owners: Column(vec![7, 7, 8]),
            time: Time { total: Column(values.into()), ..Time::default() },
            ..Rollup::default()
        };
        let merged = of([1, 2, 4]).merged(|_| 1).unwrap();
        assert_eq!((merged.owners.0, merged.time.total.0), (vec![7, 8], vec![3, 4]));
        assert_eq!(of([u64::MAX, 1, 0]).merged(|_| 1), None);
    }

    #[test]
    fn sm_steps_match_the_catalogue() {
        assert_eq!(Metric::SmActivity.to_steps(100.0).map(u64::from), Some(SM_STEPS));
    }
}
