//! What can be asked.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::cost::prices::checked_rate;
use crate::error::{Result, check_text, require};

const MOST_SCENARIOS: usize = 6;
const MOST_GPUS: u32 = 100_000;

/// Today's silos, sharing, suggested quotas and the smallest fleet are always compared.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[schema(as = WhatIfQuestion)]
pub struct Question {
    /// An imported trace's id. Left out, the pool's own history is replayed.
    pub trace: Option<i64>,
    /// With `model`, the pool. By default the largest, or for a trace none.
    pub cluster: Option<String>,
    pub model: Option<String>,
    /// Of history, from 1 to 366.
    pub days: u32,
    /// Today's fleet. By default the most that the pool had at once. A trace with no pool needs it.
    pub gpus: Option<u32>,
    /// By default the pool's usual host, or 8.
    pub gpus_per_host: Option<u32>,
    /// By default the pool's mean.
    pub per_gpu_hour: Option<f64>,
    /// The mean wait that the smallest fleet must keep to.
    pub target_wait_minutes: f64,
    /// That the smallest fleet must serve. Today's is 100.
    pub demand_percent: u32,
    /// Up to six more.
    pub scenarios: Vec<ScenarioQuestion>,
}

/// What is left out is as today, with sharing.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ScenarioQuestion {
    pub name: Option<String>,
    pub sharing: Sharing,
    /// It is rounded up to whole hosts.
    pub gpus: Option<u32>,
    /// From 10 to 500.
    pub demand_percent: Option<u32>,
    /// GPUs by team. Teams that are not named have none.
    pub quotas: Option<BTreeMap<String, u32>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Sharing {
    /// Each team keeps to its own GPUs.
    Silos,
    /// Each team's GPUs are its quota, and it borrows any that are idle.
    #[default]
    Shared,
}

impl Default for Question {
    fn default() -> Self {
        Self {
            trace: None,
            cluster: None,
            model: None,
            days: 30,
            gpus: None,
            gpus_per_host: None,
            per_gpu_hour: None,
            target_wait_minutes: 30.0,
            demand_percent: 100,
            scenarios: Vec::new(),
        }
    }
}

fn check_size(place: &str, gpus: Option<u32>, demand_percent: Option<u32>) -> Result<()> {
    let (gpus, percent) = (gpus.unwrap_or(1), demand_percent.unwrap_or(100));
    require!((1..=MOST_GPUS).contains(&gpus), "{place}gpus: is {gpus}; give 1 to {MOST_GPUS}");
    require!((10..=500).contains(&percent), "{place}demand_percent: is {percent}; give 10 to 500");
    Ok(())
}

impl Question {
    pub(super) fn check(&self) -> Result<()> {
        let (days, per_host, target) =
            (self.days, self.gpus_per_host.unwrap_or(8), self.target_wait_minutes);
        require!((1..=366).contains(&days), "days: is {days}; give 1 to 366");
        require!((1..=64).contains(&per_host), "gpus_per_host: is {per_host}; give 1 to 64");
        require!(
            (0.0..=1e5).contains(&target),
            "target_wait_minutes: is {target}; give 0 to 100000"
        );
        self.per_gpu_hour.map(checked_rate).transpose()?;
        check_size("", self.gpus, Some(self.demand_percent))?;
        for (field, text) in [("cluster", &self.cluster), ("model", &self.model)] {
            text.iter()
                .filter(|text| !text.is_empty())
                .try_for_each(|text| check_text(format_args!("{field}"), text))?;
        }
        require!(
            self.trace.is_none() || self.names_a_pool() || self.gpus.is_some(),
            "gpus: is needed to replay a trace; give today's number, or name a pool"
        );
        require!(
            self.scenarios.len() <= MOST_SCENARIOS,
            "scenarios: has {}; give at most {MOST_SCENARIOS}",
            self.scenarios.len()
        );
        for (at, own) in self.scenarios.iter().enumerate() {
            check_size(&format!("scenarios[{at}]."), own.gpus, own.demand_percent)?;
            let mut names = own.name.iter().chain(own.quotas.iter().flat_map(BTreeMap::keys));
            names
                .try_for_each(|name| check_text(format_args!("scenarios[{at}] (a name)"), name))?;
        }
        Ok(())
    }

    pub(super) fn names_a_pool(&self) -> bool {
        self.cluster.is_some() || self.model.is_some()
    }
}
