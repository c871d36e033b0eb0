//! A group's running sums. Time and money stay whole numbers, and are divided once, at the end.

use std::collections::BTreeMap;

use gpuherd_protocol::{Aggregation, Metric, Readings};

use super::coverage::Cover;
use super::figures::{Cost, Devices, Figures, GpuHours, Value};
use super::priced::{GPU_HOUR, Priced, gpu_hours};
use crate::cost::{MICROS, Rate};
use crate::money::Currency;
use crate::telemetry::{SM_STEPS, Time, WHOLE};

const JOULES_PER_KWH: f64 = 3.6e6;

pub const ACTIVE: usize = 0;
pub const IDLE: usize = 1;
pub const UNKNOWN: usize = 2;
pub const UNALLOCATED: usize = 3;

#[derive(Clone, Debug, Default)]
pub struct Totals {
    /// By state.
    weights: [u64; 4],
    /// The same, times the price in micros. One team's month passes 64 bits.
    costs: [u128; 4],
    personal_waste: u128,
    effective: u128,
    pub effective_estimated: bool,
    committed: u64,
    estimated_price: u64,
    unpriced: u64,
    metrics: Vec<MetricTotal>,
    pub energy_kwh: Sum,
    pub co2e_tonnes: Sum,
    pub devices: Devices,
    pub cores: Capacity,
    pub memory_bytes: Capacity,
    /// How long the fleet reported for, which is what totals are averaged over.
    pub seconds: Option<i64>,
    pub currency: Currency,
}

/// One metric over some time on like devices. A float, since a year's sum passes 64 bits.
#[derive(Clone, Copy, Debug, Default)]
pub struct Measured {
    /// As in a rollup's column.
    pub value: f64,
    /// Weight that had a reading.
    pub present: u64,
    pub estimated: bool,
}

#[derive(Clone, Copy, Debug)]
struct MetricTotal {
    metric: Metric,
    measured: Measured,
    /// Cores or bytes, times weight, on the devices whose size is known.
    used: f64,
    capacity: f64,
}

/// A sum that remembers whether any of its terms was unknown.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sum {
    known: Option<f64>,
    estimated: bool,
    partial: bool,
}

/// Cores or bytes, on the devices whose size is known.
#[derive(Clone, Copy, Debug, Default)]
pub struct Capacity {
    size_times_weight: f64,
    weight: u64,
}

/// What a device's time is worth. Devices on the same terms form a class, and are added together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Terms {
    /// For the time that no commitment covers.
    pub rate: Option<Rate>,
    /// Its place in the price book.
    pub commitment: Option<usize>,
    pub micrograms_per_kwh: Option<u64>,
    pub core_count: Option<i64>,
    pub memory_total_bytes: Option<i64>,
    pub personal: bool,
}

/// In kWh, with the weight that it is known for. Power stands in where energy was not counted.
#[inline]
pub fn energy(counted: Measured, power: Measured) -> (f64, u64) {
    let uncounted = power.present.saturating_sub(counted.present);
    let from_power = power.value * uncounted as f64 / power.present.max(1) as f64;
    let joules = Metric::Energy.from_steps(counted.value) + Metric::Power.from_steps(from_power);
    (joules / f64::from(WHOLE) / JOULES_PER_KWH, counted.present + uncounted)
}

/// How far down the funnel one GPU got, in a word, since a query can hold millions. The top is its
/// effective time less half of its total time, and the two lowest bits are "allocated" and "active".
#[derive(Clone, Copy, Debug)]
pub struct GpuMark(i64);

impl GpuMark {
    pub const NONE: Self = Self(0);

    #[inline]
    pub fn of(time: &Time) -> Self {
        let margin = time.effective.cast_signed() - (time.total * (SM_STEPS / 2)).cast_signed();
        Self(
            margin << 2
                | i64::from(time.total > time.unallocated) << 1
                | i64::from(time.active() > 0),
        )
    }

    #[inline]
    pub fn merge(&mut self, other: Self) {
        self.0 = ((self.0 & !3) + (other.0 & !3)) | (self.0 | other.0) & 3;
    }

    pub fn count_in(self, devices: &mut Devices) {
        devices.total += 1;
        devices.allocated += u32::from(self.0 & 2 != 0);
        devices.active += u32::from(self.0 & 1 != 0);
        devices.effective += u32::from(self.0 >> 2 > 0);
    }
}

impl Capacity {
    fn of(size: Option<i64>, weight: u64) -> Self {
        size.map_or_else(Self::default, |size| Self {
            size_times_weight: size as f64 * weight as f64,
            weight,
        })
    }

    fn merge(&mut self, other: Self) {
        self.size_times_weight += other.size_times_weight;
        self.weight += other.weight;
    }
}

impl Sum {
    fn merge(&mut self, other: Self) {
        self.known = other.known.map(|term| self.known.unwrap_or(0.0) + term).or(self.known);
        self.estimated |= other.estimated;
        self.partial |= other.partial;
    }

    pub fn value(&self) -> Option<Value> {
        Some(Value { number: self.known?, estimated: self.estimated, partial: self.partial })
    }
}

impl MetricTotal {
    fn add(&mut self, more: Measured) {
        let own = &mut self.measured;
        own.value = match self.metric.spec().aggregation {
            Aggregation::Max => own.value.max(more.value),
            _ => own.value + more.value,
        };
        own.present += more.present;
        own.estimated |= more.estimated;
    }
}

impl Totals {
    pub fn new(metrics: &[Metric]) -> Self {
        let empty = |&metric| MetricTotal {
            metric,
            measured: Measured::default(),
            used: 0.0,
            capacity: 0.0,
        };
        Self { metrics: metrics.iter().map(empty).collect(), ..Self::default() }
    }

    /// The readings are in the order of the metrics that this was made with.
    pub fn add(
        &mut self,
        time: &Time,
        readings: impl Iterator<Item = Measured>,
        (terms, cover): (&Terms, Option<Cover>),
    ) {
        self.add_time(time, terms, cover);
        self.cores.merge(Capacity::of(terms.core_count, time.total));
        self.memory_bytes.merge(Capacity::of(terms.memory_total_bytes, time.total));
        self.add_readings(readings, time.total, terms);
    }

    fn add_time(&mut self, time: &Time, terms: &Terms, cover: Option<Cover>) {
        let weights = [time.active(), time.idle, time.unknown, time.unallocated];
        for (state, weight) in weights.into_iter().enumerate() {
            let priced = Priced::new(weight, terms.rate, cover);
            self.weights[state] += weight;
            self.costs[state] += priced.cost;
            self.committed += priced.committed;
            self.estimated_price += priced.estimated;
            self.unpriced += priced.unpriced;
            if terms.personal && [IDLE, UNALLOCATED].contains(&state) {
                self.personal_waste += priced.cost;
            }
        }
        self.effective += u128::from(time.effective);
        self.effective_estimated |= time.estimated > 0;
    }

    fn add_readings(
        &mut self,
        readings: impl Iterator<Item = Measured>,
        weight: u64,
        terms: &Terms,
    ) {
        let (mut energy, mut power) = (None, Measured::default());
        for (total, reading) in self.metrics.iter_mut().zip(readings) {
            total.add(reading);
            let mut of_capacity = |size: Option<i64>, used: fn(f64, f64) -> f64| {
                if let Some(size) = size.map(|size| size as f64) {
                    total.used += used(total.metric.from_steps(reading.value), size);
                    total.capacity += reading.present as f64 * size;
                }
            };
            match total.metric {
                Metric::SmActivity | Metric::WorkloadSmActivity => {
                    of_capacity(terms.core_count, |percent, cores| percent / 100.0 * cores);
                }
                Metric::MemoryUsed => of_capacity(terms.memory_total_bytes, |bytes, _| bytes),
                Metric::Energy => energy = Some(reading),
                Metric::Power => power = reading,
                _ => {}
            }
        }
        if let Some(energy) = energy {
            self.add_energy(energy, power, weight, terms);
        }
    }

    fn add_energy(&mut self, counted: Measured, power: Measured, weight: u64, terms: &Terms) {
        let (kwh, known_weight) = energy(counted, power);
        let kwh = (known_weight > 0).then_some(kwh);
        let partial = known_weight < weight;
        self.energy_kwh.merge(Sum {
            known: kwh,
            estimated: counted.estimated || known_weight > counted.present,
            partial,
        });
        let tonnes = kwh.zip(terms.micrograms_per_kwh).map(|(kwh, rate)| kwh * rate as f64 / 1e12);
        self.co2e_tonnes.merge(Sum {
            known: tonnes,
            estimated: true,
            partial: partial || tonnes.is_none(),
        });
    }

    /// Everything but the GPUs, which two groups may share.
    pub fn merge(&mut self, other: &Self) {
        for state in 0..4 {
            self.weights[state] += other.weights[state];
            self.costs[state] += other.costs[state];
        }
        self.personal_waste += other.personal_waste;
        self.effective += other.effective;
        self.effective_estimated |= other.effective_estimated;
        self.committed += other.committed;
        self.estimated_price += other.estimated_price;
        self.unpriced += other.unpriced;
        for (own, more) in self.metrics.iter_mut().zip(&other.metrics) {
            own.add(more.measured);
            own.used += more.used;
            own.capacity += more.capacity;
        }
        self.energy_kwh.merge(other.energy_kwh);
        self.co2e_tonnes.merge(other.co2e_tonnes);
        self.cores.merge(other.cores);
        self.memory_bytes.merge(other.memory_bytes);
    }

    pub fn weight(&self) -> u64 {
        self.weights.iter().sum()
    }

    pub fn wasted_weight(&self) -> u64 {
        self.weights[IDLE] + self.weights[UNALLOCATED]
    }

    pub fn hours(&self) -> f64 {
        gpu_hours(self.weight())
    }

    /// The GPUs that it had at an average moment. A window's edges cut some samples and lag behind
    /// others, so a figure within 2% of its count of GPUs is that count.
    pub fn average_gpus(&self) -> Option<f64> {
        let average =
            self.weight() as f64 / f64::from(WHOLE) / self.seconds.filter(|&s| s > 0)? as f64;
        let count = f64::from(self.devices.total);
        Some(if average > 0.98 * count { count } else { average })
    }

    /// Over all of its GPUs, at an average moment.
    pub fn limit(&self, of: Capacity) -> Option<Value> {
        let number = (of.size_times_weight / self.weight() as f64 * self.average_gpus()?).round();
        (of.weight > 0).then_some(Value {
            number,
            estimated: false,
            partial: of.weight < self.weight(),
        })
    }

    pub fn used(&self, metric: Metric, of: Capacity) -> Option<Value> {
        let (share, limit) = (self.share_of_capacity(metric)?, self.limit(of)?);
        Some(Value { number: share.number * limit.number, estimated: share.estimated, ..limit })
    }

    pub fn share(&self, state: usize) -> Option<f64> {
        (self.weight() > 0).then(|| self.weights[state] as f64 / self.weight() as f64)
    }

    pub fn cost(&self, states: &[usize]) -> Option<Value> {
        self.money(states.iter().map(|&state| self.costs[state]).sum())
    }

    pub fn headline_waste(&self) -> Option<Value> {
        self.money(self.costs[IDLE] + self.costs[UNALLOCATED] - self.personal_waste)
    }

    fn money(&self, cost: u128) -> Option<Value> {
        (self.weight() == 0 || self.unpriced < self.weight()).then(|| Value {
            number: cost as f64 / (GPU_HOUR * MICROS),
            estimated: self.estimated_price > 0 && cost > 0,
            partial: self.unpriced > 0,
        })
    }

    fn total(&self, metric: Metric) -> Option<&MetricTotal> {
        self.metrics.iter().find(|total| total.metric == metric && total.measured.present > 0)
    }

    pub fn metric(&self, metric: Metric) -> Option<Value> {
        let Measured { value, present, estimated } = self.total(metric)?.measured;
        let divisor = match metric.spec().aggregation {
            Aggregation::Mean => present as f64,
            Aggregation::Sum => WHOLE.into(),
            Aggregation::Max => 1.0,
        };
        Value::estimate(metric.from_steps(value / divisor), estimated)
    }

    /// From 0 to 1: of the cores for SM activity, and of the memory for memory.
    pub fn share_of_capacity(&self, metric: Metric) -> Option<Value> {
        let total = self.total(metric).filter(|total| total.capacity > 0.0)?;
        Value::estimate(total.used / total.capacity, total.measured.estimated)
    }

    /// Hours, cost and device counts, with no measures.
    pub fn bare_figures(&self) -> Figures {
        let hours = gpu_hours;
        let [active, idle, unknown, unallocated] = self.weights.map(hours);
        let cost = |states: &[usize]| self.cost(states).map(|value| value.number);
        Figures {
            devices: self.devices,
            gpu_hours: GpuHours {
                total: self.hours(),
                allocated: hours(self.weight() - self.weights[UNALLOCATED]),
                effective: self.effective as f64 / (GPU_HOUR * SM_STEPS as f64),
                active,
                idle,
                unknown,
                unallocated,
            },
            cost: Cost {
                currency: self.currency,
                total: cost(&[ACTIVE, IDLE, UNKNOWN, UNALLOCATED]),
                active: cost(&[ACTIVE]),
                idle: cost(&[IDLE]),
                unknown: cost(&[UNKNOWN]),
                unallocated: cost(&[UNALLOCATED]),
                waste: cost(&[IDLE, UNALLOCATED]),
                personal_waste: self.money(self.personal_waste).map(|value| value.number),
                committed_gpu_hours: hours(self.committed),
                estimated_gpu_hours: hours(self.estimated_price),
                unpriced_gpu_hours: hours(self.unpriced),
            },
            effective_estimated: self.effective_estimated,
            metrics: Readings::default(),
            totals: Readings::default(),
            derived: BTreeMap::new(),
            estimated_metrics: Vec::new(),
            partial_metrics: Vec::new(),
        }
    }
}
