//! The answers, as the API sends them and the pages show them.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use gpuherd_protocol::{Readings, Tags};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::money::Currency;

#[derive(Debug, Serialize, ToSchema)]
pub struct Funnel {
    /// The window used. It counts samples with `from < time <= to`.
    pub from: DateTime<Utc>,
    pub to: DateTime<Utc>,
    #[serde(flatten)]
    pub figures: Figures,
    pub unreported: Unreported,
    /// Those in force in the window whose GPUs the filter passes all of. Their unused part is in no other figure.
    pub commitments: Vec<CommitmentUse>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Table {
    /// The window used. It counts samples with `from < time <= to`.
    pub from: DateTime<Utc>,
    pub to: DateTime<Utc>,
    pub rows: Vec<Row>,
    /// Rows on all pages together.
    pub row_count: usize,
    /// Pass it back as `cursor` for the next page.
    pub next: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Row {
    /// The host's name, the device's UUID or the tag's value. Null for untagged parts.
    pub name: Option<String>,
    /// For a host or a device.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<RowHost>,
    /// For a device: its place on the host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index: Option<i32>,
    pub models: Vec<String>,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct RowHost {
    pub id: String,
    pub name: String,
    /// As they were last in the window, with a device's `model`.
    #[serde(serialize_with = "shared_tags")]
    #[schema(value_type = BTreeMap<String, String>)]
    pub tags: Arc<Tags>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Figures {
    pub devices: Devices,
    pub gpu_hours: GpuHours,
    pub cost: Cost,
    /// Whether some of the SM activity behind `effective` is an estimate.
    pub effective_estimated: bool,
    /// Means per device, weighted by seconds times part.
    pub metrics: Readings,
    /// Sums of the metrics that accrue, such as energy, and peaks.
    pub totals: Readings,
    /// Figures that are worked out from others, such as `core_utilization_percent`.
    pub derived: BTreeMap<&'static str, f64>,
    /// Those of the three above that rest partly on estimates.
    pub estimated_metrics: Vec<&'static str>,
    /// Those that leave out some GPUs, for want of a price or a carbon factor.
    pub partial_metrics: Vec<&'static str>,
}

impl Figures {
    /// Of a GPU-hour, over the hours that have a price.
    pub fn mean_price(&self) -> Option<f64> {
        let priced_hours = self.gpu_hours.total - self.cost.unpriced_gpu_hours;
        self.cost
            .total
            .filter(|_| priced_hours > 0.0)
            .map(|cost| (cost / priced_hours * 1e4).round() / 1e4)
    }
}

fn shared_tags<S: serde::Serializer>(tags: &Arc<Tags>, serializer: S) -> Result<S::Ok, S::Error> {
    tags.as_ref().serialize(serializer)
}

/// Distinct physical GPUs. Counts of different rows must not be added.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
pub struct Devices {
    /// Reported at least once.
    pub total: u32,
    /// Allocated at least once.
    pub allocated: u32,
    /// Active at least once.
    pub active: u32,
    /// With effective hours above half of their total hours.
    pub effective: u32,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct GpuHours {
    pub total: f64,
    /// Active, idle and unknown.
    pub allocated: f64,
    /// With 1% activity or more.
    pub active: f64,
    /// Active time weighted by SM activity.
    pub effective: f64,
    /// Held, with under 1% activity.
    pub idle: f64,
    /// Held, with no activity reported.
    pub unknown: f64,
    /// Neither held nor active.
    pub unallocated: f64,
}

/// The cost of the hours that have a price. Amounts are null when there are hours and none has.
#[derive(Debug, Serialize, ToSchema)]
pub struct Cost {
    pub currency: Currency,
    pub total: Option<f64>,
    pub active: Option<f64>,
    pub idle: Option<f64>,
    pub unknown: Option<f64>,
    pub unallocated: Option<f64>,
    /// Idle plus unallocated.
    pub waste: Option<f64>,
    /// The part of `waste` on personal hosts, which the overview's headline leaves out.
    pub personal_waste: Option<f64>,
    /// Hours at a commitment's price.
    pub committed_gpu_hours: f64,
    /// Hours at a built-in price.
    pub estimated_gpu_hours: f64,
    /// Hours with no price, which the amounts leave out.
    pub unpriced_gpu_hours: f64,
}

/// Time in which hosts were silent. It is in none of the other figures.
#[derive(Debug, Serialize, ToSchema)]
pub struct Unreported {
    pub hosts: usize,
    pub gpu_hours: f64,
    /// Null when there are hours and none has a price.
    pub cost: Option<f64>,
    /// Hours that `cost` leaves out, since they are in a commitment's unused part.
    pub committed_gpu_hours: f64,
    /// Hours at a built-in price.
    pub estimated_gpu_hours: f64,
    /// Hours with no price, which `cost` leaves out.
    pub unpriced_gpu_hours: f64,
}

/// One commitment over a window.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CommitmentUse {
    pub id: i64,
    pub name: String,
    pub gpus: u32,
    pub ends_at: DateTime<Utc>,
    /// Reported, in any state, and at its price.
    pub covered_gpu_hours: f64,
    /// Paid for, with no GPU reporting.
    pub unused_gpu_hours: f64,
    pub unused_cost: f64,
}

/// One figure, with how far it can be trusted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Value {
    pub number: f64,
    pub estimated: bool,
    /// It leaves out some GPUs, so the truth is at least this.
    pub partial: bool,
}

impl Value {
    pub(super) fn exact(number: impl Into<f64>) -> Option<Self> {
        Self::estimate(number.into(), false)
    }

    pub(super) fn estimate(number: f64, estimated: bool) -> Option<Self> {
        Some(Self { number, estimated, partial: false })
    }

    pub(super) fn times(self, factor: f64) -> Self {
        Self { number: self.number * factor, ..self }
    }

    pub(super) fn sum(a: Option<Self>, b: Option<Self>) -> Option<Self> {
        match (a, b) {
            (Some(a), Some(b)) => Self::estimate(a.number + b.number, a.estimated || b.estimated),
            _ => a.or(b).map(|one| Self { partial: true, ..one }),
        }
    }
}
