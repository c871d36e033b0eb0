//! The `allocations` table.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use gpuherd_protocol::scheduling::{Placement, Reason, Request, State};
use gpuherd_scheduler::{JobId, Millis, Phase, PoolName};
use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use sqlx::{PgConnection, PgExecutor};

use super::nodes;
use super::speed::Speed;
use crate::accounts::OrganisationId;
use crate::error::Result;

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct Record {
    #[sqlx(try_from = "i64")]
    pub id: JobId,
    pub idempotency_key: Option<String>,
    #[sqlx(json)]
    pub request: Request,
    #[sqlx(json)]
    pub progress: Progress,
}

/// Plain times are on the scheduler's clock, which stops while the service is down.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub version: u64,
    /// `None` once it has ended.
    pub phase: Option<Phase>,
    pub reserved: bool,
    pub submitted: Millis,
    pub since: Millis,
    pub lease_until: Millis,
    pub evictions: u32,
    /// Held, or claimed while it is queued.
    pub parts: Vec<Held>,
    pub reason: Reason,
    pub submitted_at: DateTime<Utc>,
    pub since_at: DateTime<Utc>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tie: Option<Tie>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub speed: Option<Speed>,
}

/// What ties an allocation to a unit of the cluster that its request names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tie {
    pub key: String,
    pub group: String,
    /// Its jobs, as agents name them.
    pub workloads: Vec<String>,
    pub is_shielded: bool,
    pub reclaims_idle: bool,
    pub note: Option<Reason>,
}

/// GPUs on one host, by names that outlast any numbering.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Held {
    pub host_id: Arc<str>,
    pub host: Arc<str>,
    pub pool: PoolName,
    pub devices: Vec<Arc<str>>,
    pub release_by: Option<Millis>,
}

/// Which allocations to list, newest first.
#[derive(Clone, Debug)]
pub struct Listing {
    pub states: Vec<State>,
    pub team: Option<String>,
    /// A whole id, team or tag value, or a part of a name.
    pub search: Option<String>,
    pub before: Option<JobId>,
    pub limit: usize,
}

/// When the scheduler's clock, which is `paused` behind, will show this time if the service stays up.
pub fn wall_time(time: Millis, paused: Millis) -> DateTime<Utc> {
    DateTime::from_timestamp_millis(time + paused).unwrap_or_default()
}

impl Held {
    pub fn placement(&self, paused: Millis) -> Placement {
        Placement {
            host: self.host.to_string(),
            host_id: self.host_id.to_string(),
            devices: self
                .devices
                .iter()
                .filter(|own| !nodes::is_slot(own))
                .map(ToString::to_string)
                .collect(),
            release_by: self.release_by.map(|time| wall_time(time, paused)),
        }
    }
}

impl Record {
    pub fn state(&self) -> State {
        match self.progress.phase {
            None => State::Ended,
            Some(Phase::Waiting | Phase::Claiming(_)) => State::Queued,
            Some(Phase::Running) => State::Running,
            Some(Phase::Yielding | Phase::Ending) => State::Releasing,
        }
    }

    /// Not what it only claims.
    pub fn held(&self) -> &[Held] {
        if self.state() == State::Queued { &[] } else { &self.progress.parts }
    }
}

/// The live ones, or with a revision all that have changed since.
pub async fn load(
    db: &mut PgConnection,
    organisation: OrganisationId,
    after_revision: Option<i64>,
) -> Result<Vec<Record>> {
    let query = match after_revision {
        None => sqlx::query_as(
            "SELECT * FROM allocations WHERE organisation_id = $1 AND state <> 'ended'",
        )
        .bind(organisation),
        Some(revision) => {
            sqlx::query_as("SELECT * FROM allocations WHERE organisation_id = $1 AND revision > $2")
                .bind(organisation)
                .bind(revision)
        }
    };
    Ok(query.fetch_all(db).await?)
}

/// An allocation that has ended is no longer in memory, and its key still names it.
pub async fn ended_with_keys(
    db: &mut PgConnection,
    organisation: OrganisationId,
    keys: &[&str],
) -> Result<Vec<Record>> {
    // The limit makes it one lookup for each key, whatever Postgres believes of the table's size.
    let query = sqlx::query_as(
        "SELECT found.* FROM unnest($2) AS key, LATERAL (
             SELECT * FROM allocations WHERE organisation_id = $1 AND idempotency_key = key LIMIT 1
         ) AS found WHERE state = 'ended'",
    );
    Ok(query.bind(organisation).bind(keys).fetch_all(db).await?)
}

pub async fn recent_requests(
    db: &mut PgConnection,
    organisation: OrganisationId,
    count: i64,
) -> Result<Vec<Request>> {
    let query = sqlx::query_scalar(
        "SELECT request FROM allocations WHERE organisation_id = $1 ORDER BY id DESC LIMIT $2",
    );
    let requests: Vec<Json<Request>> = query.bind(organisation).bind(count).fetch_all(db).await?;
    Ok(requests.into_iter().map(|Json(request)| request).collect())
}

pub async fn get(
    db: impl PgExecutor<'_>,
    organisation: OrganisationId,
    id: JobId,
) -> Result<Option<Record>> {
    let query = sqlx::query_as("SELECT * FROM allocations WHERE organisation_id = $1 AND id = $2");
    Ok(query.bind(organisation).bind(id as i64).fetch_optional(db).await?)
}

pub async fn list(
    db: impl PgExecutor<'_>,
    organisation: OrganisationId,
    listing: &Listing,
) -> Result<Vec<Record>> {
    // It spells out the condition of the index of live allocations.
    let live = if listing.states.contains(&State::Ended) { "" } else { "AND state <> 'ended'" };
    let query = sqlx::query_as(sqlx::AssertSqlSafe(format!(
        "SELECT * FROM allocations WHERE organisation_id = $1 AND id < $2 {live}
           AND state = ANY($3) AND (team = $4 OR $4 IS NULL)
           AND ($6::text IS NULL OR lower($6) IN (id::text, lower(team))
                OR strpos(lower(request ->> 'name'), lower($6)) > 0
                OR EXISTS (SELECT FROM jsonb_each_text(request -> 'tags') WHERE lower(value) = lower($6)))
         ORDER BY id DESC LIMIT $5"
    )));
    let query = query
        .bind(organisation)
        .bind(listing.before.map_or(i64::MAX, |id| id as i64))
        .bind(Vec::from_iter(listing.states.iter().map(|state| state.name())))
        .bind(&listing.team)
        .bind(listing.limit as i64)
        .bind(&listing.search);
    Ok(query.fetch_all(db).await?)
}

pub async fn write(
    db: &mut PgConnection,
    organisation: OrganisationId,
    revision: i64,
    records: &[&Record],
) -> Result<()> {
    let each = || records.iter();
    sqlx::query(
        "INSERT INTO allocations
             (organisation_id, revision, id, team, state, since, idempotency_key, request, progress)
         SELECT $1, $2, * FROM unnest($3::bigint[], $4::text[], $5::text[], $6::timestamptz[],
                                      $7::text[], $8::jsonb[], $9::jsonb[])
         ON CONFLICT (organisation_id, id) DO UPDATE
         SET revision = $2, state = excluded.state, since = excluded.since,
             progress = excluded.progress",
    )
    .bind(organisation)
    .bind(revision)
    .bind(Vec::from_iter(each().map(|record| record.id as i64)))
    .bind(Vec::from_iter(each().map(|record| record.request.team.as_str())))
    .bind(Vec::from_iter(each().map(|record| record.state().name())))
    .bind(Vec::from_iter(each().map(|record| record.progress.since_at)))
    .bind(Vec::from_iter(each().map(|record| record.idempotency_key.as_deref())))
    .bind(Vec::from_iter(each().map(|record| Json(&record.request))))
    .bind(Vec::from_iter(each().map(|record| Json(&record.progress))))
    .execute(db)
    .await?;
    Ok(())
}

/// Of each of these allocations: its id, when it was asked for in Unix milliseconds, and for how many GPUs.
pub async fn submissions(
    db: impl PgExecutor<'_>,
    organisation: OrganisationId,
    ids: &[i64],
) -> Result<Vec<(i64, i64, i64)>> {
    let query = sqlx::query_as(
        "SELECT id, (extract(epoch FROM (progress ->> 'submitted_at')::timestamptz) * 1000)::bigint,
                (request ->> 'gpus_per_host')::bigint * coalesce(request ->> 'hosts', request ->> 'min_hosts', '1')::bigint
         FROM allocations WHERE organisation_id = $1 AND id = ANY($2)",
    );
    Ok(query.bind(organisation).bind(ids).fetch_all(db).await?)
}
