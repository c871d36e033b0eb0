//! Time at its price.

use super::coverage::Cover;
use crate::cost::{MICROS, Rate};
use crate::telemetry::{HOUR, WHOLE};

/// In weight.
pub const GPU_HOUR: f64 = WHOLE as f64 * HOUR as f64;

/// Some time, and what it costs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Priced {
    pub weight: u64,
    /// Weight times the price in micros.
    pub cost: u128,
    /// The weights at a commitment's price, at a built-in one, and at none.
    pub committed: u64,
    pub estimated: u64,
    pub unpriced: u64,
}

impl Priced {
    #[inline]
    pub fn new(weight: u64, rate: Option<Rate>, cover: Option<Cover>) -> Self {
        let cost = |weight: u64, rate: Option<Rate>| {
            u128::from(weight) * u128::from(rate.map_or(0, |rate| rate.micros_per_gpu_hour))
        };
        let committed = cover.map_or(0, |cover| cover.part_of(weight));
        let rest = weight - committed;
        Self {
            cost: cost(committed, cover.map(|cover| cover.rate)) + cost(rest, rate),
            estimated: if rate.is_some_and(|rate| rate.estimated) { rest } else { 0 },
            unpriced: if rate.is_none() { rest } else { 0 },
            weight,
            committed,
        }
    }

    #[inline]
    pub fn add(&mut self, other: Self) {
        self.weight += other.weight;
        self.cost += other.cost;
        self.committed += other.committed;
        self.estimated += other.estimated;
        self.unpriced += other.unpriced;
    }

    pub fn amount(&self) -> f64 {
        self.cost as f64 / (GPU_HOUR * MICROS)
    }

    /// `None` if there is time and none of it has a price.
    pub fn known_amount(&self) -> Option<f64> {
        (self.weight == 0 || self.unpriced < self.weight).then(|| self.amount())
    }
}

pub fn gpu_hours(weight: u64) -> f64 {
    weight as f64 / GPU_HOUR
}
