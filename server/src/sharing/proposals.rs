//! Running workloads that could do with fewer GPUs, and the table that keeps them between reviews.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use gpuherd_protocol::sharing::Mode;
use gpuherd_scheduler::sharing::{self, Sharer};
use gpuherd_scheduler::{Knowledge, PoolName};
use serde::{Deserialize, Serialize};
use sqlx::PgPool;
use sqlx::types::Json;
use utoipa::ToSchema;

use super::advice::rounded;
use super::alone::Hour;
use super::{BUDGET_PERCENT, runs};
use crate::accounts::OrganisationId;
use crate::error::Result;
use crate::models;
use crate::ownership::TEAM;
use crate::telemetry::workloads::WorkloadEntry;

/// The least busy of a pool. Trying them takes time with the square of their number.
const MOST_TRIED: usize = 400;
const MOST_KEPT: usize = 2_000;

/// Workloads that each have a GPU, and are likely safe together on one at a budget of 20%.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = SharingProposal)]
pub struct Proposal {
    pub cluster: String,
    pub model: String,
    pub mode: Mode,
    /// The busiest first.
    pub members: Vec<Member>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = ProposedWorkload)]
pub struct Member {
    /// Its number.
    pub workload: i64,
    pub name: String,
    pub team: Option<String>,
    pub profile: String,
    pub started_at: DateTime<Utc>,
    /// The UUID of the GPU that it has now.
    pub device: String,
    pub slowdown: f64,
    /// Under MIG, such as `1g.10gb`.
    pub slice: Option<String>,
}

pub(super) struct Candidate {
    pub member: Member,
    pool: PoolName,
    memory_total_bytes: Option<u64>,
}

impl Candidate {
    pub fn new(hour: &Hour, workload: &WorkloadEntry) -> Self {
        let (tags, profile) = (&hour.device.tags, runs::name_of(workload));
        let member = Member {
            workload: workload.number,
            name: workload.name.clone(),
            team: workload.tags.get(TEAM).or(tags.get(TEAM)).cloned(),
            profile,
            started_at: workload.started_at,
            device: hour.device.uuid.clone(),
            ..Member::default()
        };
        let pool = PoolName {
            cluster: tags.get("cluster").cloned().unwrap_or_default(),
            model: hour.model().into(),
        };
        Self { member, pool, memory_total_bytes: hour.live.memory_total_bytes }
    }
}

impl Proposal {
    pub fn freed_gpus(&self) -> usize {
        self.members.len().saturating_sub(1)
    }
}

pub(super) fn find(candidates: Vec<Candidate>, known: &Knowledge) -> Vec<Proposal> {
    let (mut by_pool, mut found) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for Candidate { member, pool, memory_total_bytes } in candidates {
        if let Some(profile) = known.profile(&member.profile, &pool.model) {
            by_pool.entry((pool, memory_total_bytes)).or_default().push((member, profile));
        }
    }
    for ((PoolName { cluster, model }, memory), mut all) in by_pool {
        all.sort_by(|a, b| a.1.busy.unwrap_or(1.0).total_cmp(&b.1.busy.unwrap_or(1.0)));
        all.truncate(MOST_TRIED);
        let most_slowdown = 1.0 + BUDGET_PERCENT / 100.0;
        let sharers = Vec::from_iter(all.iter().map(|&(_, profile)| Sharer {
            profile,
            most_slowdown,
            is_latency_critical: false,
        }));
        let observed = |a: usize, b: usize| {
            known.observed([&all[a].0.profile, &all[b].0.profile], &model, Mode::TimeSlice)
        };
        let has_mig = models::find(&model).is_some_and(|own| own.has_mig);
        for sharing::Proposal { mode, members } in
            sharing::propose((memory, has_mig), &sharers, observed)
        {
            let member = |(at, outcome): (usize, sharing::Outcome)| Member {
                slowdown: rounded(outcome.estimate.slowdown),
                slice: outcome.slice.map(|slice| slice.name(memory)),
                ..all[at].0.clone()
            };
            found.push(Proposal {
                cluster: cluster.clone(),
                model: model.clone(),
                mode,
                members: members.into_iter().map(member).collect(),
            });
        }
    }
    found.sort_by_key(|own| std::cmp::Reverse(own.freed_gpus()));
    found.truncate(MOST_KEPT);
    found
}

/// Those that free most come first.
pub async fn load(pool: &PgPool, organisation: OrganisationId) -> Result<Vec<Proposal>> {
    let query = sqlx::query_scalar("SELECT proposals FROM proposals WHERE organisation_id = $1");
    Ok(query.bind(organisation).fetch_optional(pool).await?.map_or(Vec::new(), |Json(all)| all))
}

pub(super) async fn save(
    pool: &PgPool,
    organisation: OrganisationId,
    all: &[Proposal],
) -> Result<()> {
    let query = sqlx::query(
        "INSERT INTO proposals VALUES ($1, $2)
         ON CONFLICT (organisation_id) DO UPDATE SET proposals = $2 WHERE proposals.proposals <> $2",
    );
    Ok(query.bind(organisation).bind(Json(all)).execute(pool).await.map(drop)?)
}
