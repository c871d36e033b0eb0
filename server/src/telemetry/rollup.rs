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
pub struct Key {
    pub device: i64,
    pub owner: i64,
    pub workload: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Time {
    pub active: u64,
    pub idle: u64,
    pub unknown: u64,
    pub unallocated: u64,
    /// Active weight times SM activity in steps.
    pub effective: u64,
    /// Active weight whose SM activity is an estimate.
    pub estimated: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MetricSums {
    /// Steps times weight for a mean, and steps times size for a sum.
    pub sum: u64,
    /// Weight that had a reading.
    pub present: u64,
    /// Weight whose reading was an estimate.
    pub estimated: u64,
}

/// One block of hosts over one bucket. The vectors run side by side, sorted by key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rollup {
    pub keys: Vec<Key>,
    pub times: Vec<Time>,
    /// Only metrics that some cell has.
    pub metrics: Vec<(Metric, Vec<MetricSums>)>,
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

impl Time {
    pub fn total(&self) -> u64 {
        self.active + self.idle + self.unknown + self.unallocated
    }

    fn add(&mut self, other: &Self) {
        self.active += other.active;
        self.idle += other.idle;
        self.unknown += other.unknown;
        self.unallocated += other.unallocated;
        self.effective += other.effective;
        self.estimated += other.estimated;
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
                    sums.sum += match metric.spec().aggregation {
                        Aggregation::Mean => weighted,
                        Aggregation::Sum => weighted / u64::from(interval_seconds),
                    };
                    sums.present += weight;
                    sums.estimated += if reading.estimated() { weight } else { 0 };
                }
                match part.state {
                    State::Active => {
                        let (steps, estimated) = sm_activity(sample.readings(device, part));
                        cell.time.active += weight;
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
        for (at, (&key, time)) in rollup.keys.iter().zip(&rollup.times).enumerate() {
            let cell = self.cell(key);
            cell.time.add(time);
            for (metric, column) in &rollup.metrics {
                let (sums, more) = (&mut cell.metrics[*metric as usize], column[at]);
                sums.sum += more.sum;
                sums.present += more.present;
                sums.estimated += more.estimated;
            }
        }
    }

    pub fn finish(self) -> Rollup {
        let mut order: Vec<(Key, usize)> = self.places.into_iter().collect();
        order.sort_unstable();
        let cells = || order.iter().map(|&(_, place)| &self.cells[place]);
        let column = |metric: Metric| cells().map(|cell| cell.metrics[metric as usize]).collect();
        let metrics = (Metric::ALL.iter())
            .map(|&metric| -> (Metric, Vec<MetricSums>) { (metric, column(metric)) })
            .filter(|(_, column)| column.iter().any(|sums| sums.present > 0))
            .collect();
        Rollup {
            keys: order.iter().map(|&(key, _)| key).collect(),
            times: cells().map(|cell| cell.time).collect(),
            metrics,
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
    fn sm_steps_match_the_catalogue() {
        assert_eq!(Metric::SmActivity.to_steps(100.0).map(u64::from), Some(SM_STEPS));
    }
}
