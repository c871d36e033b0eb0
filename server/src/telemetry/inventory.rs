//! What each host has to offer the scheduler, from its newest sample.

use std::sync::Arc;

use gpuherd_protocol::{Tags, Wiring};
use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use sqlx::types::Json;
use utoipa::ToSchema;

use super::{GONE_AFTER_SECONDS, SILENT_AFTER_SECONDS};
use crate::accounts::OrganisationId;
use crate::error::Result;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    /// By index.
    pub gpus: Vec<Gpu>,
    pub cpu_count: Option<u32>,
    pub memory_bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = HostDevice)]
pub struct Gpu {
    #[schema(value_type = String)]
    pub uuid: Arc<str>,
    pub index: u16,
    pub model: String,
    pub nvlink_group: Option<u16>,
    #[serde(default, skip_serializing_if = "Wiring::is_unknown")]
    pub wiring: Wiring,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovery_action: Option<String>,
    pub condition: Condition,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_bytes: Option<u64>,
    /// The MIG slices that can be booked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub slices: Vec<Slice>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = HostSlice)]
pub struct Slice {
    #[schema(value_type = String)]
    pub uuid: Arc<str>,
    pub profile: String,
    /// Of the GPU's compute.
    pub thousandths: u32,
    pub condition: Condition,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    Ready,
    /// Held by work that is no allocation's, or cut into MIG slices.
    Taken,
    /// Lost: the host lists it and has no reading of it.
    Missing,
}

#[derive(Debug, PartialEq)]
pub struct InventoriedHost {
    pub id: Arc<str>,
    pub name: Arc<str>,
    pub tags: Arc<Tags>,
    pub inventory: Inventory,
}

/// Hosts in no list join no pool: they are gone, personal, or another scheduler's.
#[derive(Debug, Default, PartialEq, Eq, sqlx::FromRow)]
pub struct Standings {
    pub present: Vec<i64>,
    /// Silent, but the service has not been back long enough to expect a word from them.
    pub awaited: Vec<i64>,
    pub silent: Vec<i64>,
    /// Several hosts have all gone quiet. The fault is then more likely on the way to this service, and
    /// their work has nowhere to move to anyway.
    pub is_cut_off: bool,
}

impl Standings {
    pub fn has(&self, host: i64) -> bool {
        [&self.present, &self.awaited, &self.silent]
            .iter()
            .any(|list| list.binary_search(&host).is_ok())
    }
}

/// The hosts that transactions from `horizon` on have changed, by number. Transactions commit in any
/// order, so the caller takes the oldest one still running before it reads, and passes that next time.
pub async fn changed_since(
    db: &mut PgConnection,
    organisation: OrganisationId,
    horizon: i64,
) -> Result<Vec<(i64, InventoriedHost)>> {
    type Row = (i64, String, String, Json<Tags>, Json<Inventory>);
    let query = sqlx::query_as(
        "SELECT id, key, description ->> 'name',
                coalesce((SELECT tags FROM assigned_tags WHERE organisation_id = $1 AND host = description ->> 'name'), '{}')
                    || coalesce(description -> 'tags', '{}'), inventory
         FROM hosts WHERE organisation_id = $1 AND changed_by >= $2 AND inventory IS NOT NULL",
    );
    let rows: Vec<Row> = query.bind(organisation).bind(horizon).fetch_all(db).await?;
    let host = |(number, id, name, Json(tags), Json(inventory)): Row| {
        (number, InventoriedHost { id: id.into(), name: name.into(), tags: tags.into(), inventory })
    };
    Ok(rows.into_iter().map(host).collect())
}

/// A host that reports no GPUs is as good as silent here. Silence counts only from `resumed_at`, since
/// no host can report to a service that is down.
pub async fn standings(
    db: &mut PgConnection,
    organisation: OrganisationId,
    now: i64,
    resumed_at: i64,
) -> Result<Standings> {
    let query = sqlx::query_as(
        "SELECT coalesce(array_agg(id ORDER BY id) FILTER (WHERE quiet < patience), '{}') AS present,
                coalesce(array_agg(id ORDER BY id)
                         FILTER (WHERE quiet >= patience AND missed < patience), '{}') AS awaited,
                coalesce(array_agg(id ORDER BY id) FILTER (WHERE missed >= patience), '{}') AS silent,
                count(*) >= 3 AND bool_and(quiet >= patience * 3 / 4) AS is_cut_off
         FROM hosts,
              LATERAL (SELECT $2 - (upper(reported) - $4), greatest(3 * interval_seconds, $4))
                  AS silence (quiet, patience),
              least(quiet, $2 - $3) AS missed
         WHERE organisation_id = $1 AND inventory IS NOT NULL
           AND life IS DISTINCT FROM 'personal' AND NOT description ? 'managed_by'
           AND last_sample_time <> ALL(gone_after)
           AND NOT (coalesce(life = 'ephemeral', description ? 'ephemeral') AND missed >= $5)",
    );
    let query = query.bind(organisation).bind(now).bind(resumed_at);
    Ok(query.bind(SILENT_AFTER_SECONDS).bind(GONE_AFTER_SECONDS).fetch_one(db).await?)
}
