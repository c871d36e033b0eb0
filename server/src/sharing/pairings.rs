//! The `pairings` table: how workloads fared beside each other.

use chrono::{DateTime, TimeDelta, Utc};
use gpuherd_protocol::sharing::Mode;
use gpuherd_scheduler::Pairing;
use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use sqlx::{PgConnection, PgExecutor, PgPool};
use utoipa::ToSchema;

use crate::accounts::OrganisationId;
use crate::error::Result;

/// Code changes, and a pair that is kept apart could never show that it has.
const LIFE: TimeDelta = TimeDelta::days(90);
/// For one workload. The worst are kept.
const MOST_NEIGHBOURS: i64 = 200;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = ObservedPair)]
pub struct Observation {
    /// The profile of the workload that reported.
    pub name: String,
    pub neighbour: String,
    pub model: String,
    pub mode: Mode,
    pub slowdown: f64,
    pub observed_at: DateTime<Utc>,
}

impl Observation {
    pub fn pairing(&self) -> Pairing {
        Pairing {
            neighbour: self.neighbour.clone(),
            model: self.model.clone(),
            mode: self.mode,
            slowdown: self.slowdown,
        }
    }
}

/// Worst first.
pub async fn of(
    db: impl PgExecutor<'_>,
    organisation: OrganisationId,
    names: &[String],
) -> Result<Vec<Observation>> {
    let query = sqlx::query_scalar(
        "SELECT to_jsonb(pairings) FROM pairings WHERE organisation_id = $1 AND name = ANY($2) ORDER BY slowdown DESC, neighbour",
    );
    let rows: Vec<Json<Observation>> = query.bind(organisation).bind(names).fetch_all(db).await?;
    Ok(rows.into_iter().map(|Json(seen)| seen).collect())
}

pub async fn save(
    db: &mut PgConnection,
    organisation: OrganisationId,
    seen: &Observation,
) -> Result<()> {
    let query = sqlx::query(
        "WITH surplus AS (
             DELETE FROM pairings WHERE ctid = ANY(ARRAY(
                 SELECT ctid FROM pairings WHERE organisation_id = $1 AND name = $2 AND neighbour <> $3
                 ORDER BY slowdown DESC OFFSET $8 - 1)))
         INSERT INTO pairings VALUES ($1, $2, $3, $4, $5, $6, $7)
         ON CONFLICT (organisation_id, name, neighbour, model, mode) DO UPDATE SET slowdown = $6, observed_at = $7
         WHERE pairings.slowdown <= $6",
    );
    let query = query.bind(organisation).bind(&seen.name).bind(&seen.neighbour).bind(&seen.model);
    let query = query.bind(seen.mode.name()).bind(seen.slowdown).bind(seen.observed_at);
    Ok(query.bind(MOST_NEIGHBOURS).execute(db).await.map(drop)?)
}

pub(super) async fn forget_old(
    pool: &PgPool,
    organisation: OrganisationId,
    now: DateTime<Utc>,
) -> Result<()> {
    let query = sqlx::query("DELETE FROM pairings WHERE organisation_id = $1 AND observed_at < $2");
    Ok(query.bind(organisation).bind(now - LIFE).execute(pool).await.map(drop)?)
}
