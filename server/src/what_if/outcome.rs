//! What a comparison found.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::question::Sharing;
use crate::money::Currency;

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = WhatIfOutcome)]
pub struct Outcome {
    /// What was replayed, in words.
    pub source: String,
    /// With `model`, the pool, if there is one.
    pub cluster: Option<String>,
    pub model: Option<String>,
    pub jobs: usize,
    pub days: f64,
    /// Of the jobs, those whose submission is known. The rest are taken to have been submitted as they started.
    pub jobs_with_queue_times: usize,
    pub currency: Currency,
    /// Null if there is no price, or costs are hidden.
    pub per_gpu_hour: Option<f64>,
    pub price_estimated: bool,
    pub scenarios: Vec<ScenarioOutcome>,
    /// For today's fleet, in proportion to each team's use, with room for its largest job.
    pub suggested_quotas: Vec<SuggestedQuota>,
    pub assumptions: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ScenarioKind {
    Silos,
    Shared,
    SuggestedQuotas,
    /// It is missing if no fleet meets the target.
    SmallestFleet,
    Asked,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ScenarioOutcome {
    pub name: String,
    pub kind: ScenarioKind,
    pub sharing: Sharing,
    pub demand_percent: u32,
    /// Of all of its GPUs, for 8,760 hours.
    pub yearly_cost: Option<f64>,
    /// Jobs that are larger than their silo or than the fleet. The figures leave them out.
    pub unfit_jobs: usize,
    /// Discarded and restart time, over capacity.
    pub lost_work_percent: Option<f64>,
    #[serde(flatten)]
    pub figures: ReplayFigures,
    pub teams: Vec<TeamOutcome>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TeamOutcome {
    pub team: String,
    #[serde(flatten)]
    pub figures: ReplayFigures,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct ReplayFigures {
    /// For a team, its quota or its silo.
    pub gpus: u32,
    pub jobs: usize,
    /// Allocated time whose work was kept, and not device activity. A borrower's can pass 100.
    pub utilization_percent: Option<f64>,
    pub mean_wait_minutes: Option<f64>,
    pub p95_wait_minutes: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SuggestedQuota {
    pub team: String,
    pub gpus: u32,
}

impl Outcome {
    pub fn scenario(&self, kind: ScenarioKind) -> Option<&ScenarioOutcome> {
        self.scenarios.iter().find(|own| own.kind == kind)
    }

    pub(super) fn hide_costs(&mut self) {
        (self.per_gpu_hour, self.price_estimated) = (None, false);
        self.scenarios.iter_mut().for_each(|own| own.yearly_cost = None);
    }
}
