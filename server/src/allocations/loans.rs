//! The `loans` table: each team's quota, borrowing and lending over time, for statements.

use gpuherd_protocol::scheduling::{Pool, TeamUse};
use serde::Serialize;
use sqlx::types::Json;
use sqlx::{PgConnection, PgPool};

use crate::accounts::OrganisationId;
use crate::error::Result;
use crate::telemetry::{DAY, HOUR, Level, Window};

/// Work goes on through an outage, but a longer gap is more likely a time with no teams.
const LONGEST_GAP_MS: i64 = 7 * DAY * 1_000;

/// One team in one pool, in GPU-seconds.
#[derive(Clone, Debug, Default, Serialize, sqlx::FromRow)]
pub struct Loan {
    /// The start of an hour. From [`between`], a period's place.
    pub bucket: i64,
    pub cluster: String,
    pub model: String,
    pub team: String,
    pub quota: f64,
    /// Held beyond its own quota, by work that can be preempted.
    pub borrowed: f64,
    pub lent: f64,
}

/// Takes the pools to have stood as they do from one time to the other, in milliseconds. Where nobody has a
/// quota, nobody borrows.
pub(super) fn accrue(pools: &[Pool], from_ms: i64, to_ms: i64) -> Vec<Loan> {
    let mut loans = Vec::new();
    if !(1..=LONGEST_GAP_MS).contains(&(to_ms - from_ms)) {
        return loans;
    }
    for bucket in (Level::Hour.floor(from_ms / 1_000)..=(to_ms - 1) / 1_000).step_by(HOUR as usize)
    {
        let seconds =
            (to_ms.min((bucket + HOUR) * 1_000) - from_ms.max(bucket * 1_000)) as f64 / 1e3;
        for pool in pools.iter().filter(|pool| pool.quota_gpus > 0) {
            for own @ &TeamUse { ref team, quota_gpus, reserved_gpus, lent_gpus, .. } in &pool.teams
            {
                let borrowed = (own.booked_on_loan()
                    - f64::from(quota_gpus.saturating_sub(reserved_gpus)))
                .max(0.0);
                loans.extend((quota_gpus > 0 || borrowed > 0.0).then(|| Loan {
                    cluster: pool.cluster.clone(),
                    model: pool.model.clone(),
                    team: team.clone(),
                    quota: f64::from(quota_gpus) * seconds,
                    borrowed: borrowed * seconds,
                    lent: lent_gpus * seconds,
                    bucket,
                }));
            }
        }
    }
    loans
}

pub(super) async fn add(
    db: &mut PgConnection,
    organisation: OrganisationId,
    loans: &[Loan],
) -> Result<()> {
    let query = sqlx::query(
        "INSERT INTO loans SELECT $1, * FROM jsonb_to_recordset($2) AS new (
             bucket bigint, cluster text, model text, team text, quota float8, borrowed float8, lent float8)
         ON CONFLICT (organisation_id, bucket, cluster, model, team) DO UPDATE
         SET quota = loans.quota + excluded.quota, borrowed = loans.borrowed + excluded.borrowed,
             lent = loans.lent + excluded.lent",
    );
    Ok(query.bind(organisation).bind(Json(loans)).execute(db).await.map(drop)?)
}

/// Summed for each period between the edges. An hour counts in the period in which it starts.
pub async fn between(
    pool: &PgPool,
    organisation: OrganisationId,
    edges: &[i64],
    window: Window,
) -> Result<Vec<Loan>> {
    let query = sqlx::query_as(
        "SELECT (width_bucket(bucket, $2) - 1)::bigint AS bucket, cluster, model, team,
                sum(quota) AS quota, sum(borrowed) AS borrowed, sum(lent) AS lent
         FROM loans WHERE organisation_id = $1 AND bucket >= $3 AND bucket < $4
         GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4",
    );
    Ok(query
        .bind(organisation)
        .bind(edges)
        .bind(window.from)
        .bind(window.to)
        .fetch_all(pool)
        .await?)
}
