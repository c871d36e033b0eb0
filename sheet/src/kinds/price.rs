//! What GPUs cost: by the hour, as owned hardware, or under a commitment.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};

#[derive(Clone, Debug, PartialEq)]
pub struct Price {
    pub model: Option<String>,
    /// The tags that a host must have.
    pub tags: BTreeMap<String, String>,
    pub rate: Rate,
    /// On a whole hour.
    pub from: Option<DateTime<Utc>>,
    /// On a whole hour, which is not included.
    pub to: Option<DateTime<Utc>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rate {
    PerGpuHour(f64),
    /// All for one GPU.
    Owned {
        purchase_cost: f64,
        life_years: f64,
        running_cost_per_year: f64,
    },
    /// Its price has both `from` and `to`.
    Commitment {
        gpus: u32,
        per_gpu_hour: f64,
    },
}
