//! Running sums of time and money. They stay whole numbers, and are divided once, at the end.

use super::figures::{Cost, Devices, Figures, GpuHours};
use crate::cost::{CURRENCY, MICROS, Rate};
use crate::telemetry::{HOUR, SM_STEPS, Time, WHOLE};

const GPU_HOUR: f64 = WHOLE as f64 * HOUR as f64;

#[derive(Clone, Debug, Default)]
pub struct Totals {
    /// Active, idle, unknown and unallocated.
    weights: [u64; 4],
    /// The same, times the price in micros. One team's month passes 64 bits.
    costs: [u128; 4],
    effective: u128,
    effective_estimated: bool,
    estimated_price: u64,
    unpriced: u64,
}

/// One GPU's time, which decides how far down the funnel it is counted.
#[derive(Clone, Copy, Debug, Default)]
pub struct GpuTime {
    total: u64,
    allocated: u64,
    active: u64,
    effective: u64,
}

impl Totals {
    pub fn add(&mut self, time: &Time, rate: Option<Rate>) {
        let micros = rate.map_or(0, |rate| rate.micros_per_gpu_hour);
        let weights = [time.active, time.idle, time.unknown, time.unallocated];
        for (state, weight) in weights.into_iter().enumerate() {
            self.weights[state] += weight;
            self.costs[state] += u128::from(weight) * u128::from(micros);
        }
        self.effective += u128::from(time.effective);
        self.effective_estimated |= time.estimated > 0;
        match rate {
            None => self.unpriced += time.total(),
            Some(rate) if rate.estimated => self.estimated_price += time.total(),
            Some(_) => {}
        }
    }

    pub fn merge(&mut self, other: &Self) {
        for state in 0..4 {
            self.weights[state] += other.weights[state];
            self.costs[state] += other.costs[state];
        }
        self.effective += other.effective;
        self.effective_estimated |= other.effective_estimated;
        self.estimated_price += other.estimated_price;
        self.unpriced += other.unpriced;
    }

    /// Wasted money, then wasted time, which is all that unpriced GPUs have. For ordering only.
    pub fn waste(&self) -> (u128, u64) {
        (self.costs[1] + self.costs[3], self.weights[1] + self.weights[3])
    }

    pub fn figures(&self, devices: Devices) -> Figures {
        let hours = |weight: u64| weight as f64 / GPU_HOUR;
        let [active, idle, unknown, unallocated] = self.weights;
        let total = active + idle + unknown + unallocated;
        let gpu_hours = GpuHours {
            total: hours(total),
            allocated: hours(total - unallocated),
            active: hours(active),
            effective: self.effective as f64 / (GPU_HOUR * SM_STEPS as f64),
            idle: hours(idle),
            unknown: hours(unknown),
            unallocated: hours(unallocated),
        };
        let priced = total == 0 || self.unpriced < total;
        let money = |cost: u128| priced.then(|| cost as f64 / (GPU_HOUR * MICROS));
        let [active, idle, unknown, unallocated] = self.costs;
        let cost = Cost {
            currency: CURRENCY,
            total: money(active + idle + unknown + unallocated),
            active: money(active),
            idle: money(idle),
            unknown: money(unknown),
            unallocated: money(unallocated),
            waste: money(idle + unallocated),
            estimated_gpu_hours: hours(self.estimated_price),
            unpriced_gpu_hours: hours(self.unpriced),
        };
        Figures { devices, gpu_hours, cost, effective_estimated: self.effective_estimated }
    }
}

impl GpuTime {
    pub fn add(&mut self, time: &Time) {
        let total = time.total();
        let allocated = total - time.unallocated;
        self.merge(&Self { total, allocated, active: time.active, effective: time.effective });
    }

    pub fn merge(&mut self, other: &Self) {
        self.total += other.total;
        self.allocated += other.allocated;
        self.active += other.active;
        self.effective += other.effective;
    }

    pub fn count_in(&self, devices: &mut Devices) {
        devices.total += u32::from(self.total > 0);
        devices.allocated += u32::from(self.allocated > 0);
        devices.active += u32::from(self.active > 0);
        devices.effective += u32::from(self.effective > self.total * (SM_STEPS / 2));
    }
}
