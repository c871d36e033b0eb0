//! Lists of the jobs that connectors have reported.

use chrono::{DateTime, Utc};
use gpuherd_protocol::Tags;
use gpuherd_protocol::clusters::JobState;
use serde::Serialize;
use utoipa::ToSchema;

use crate::accounts::OrganisationId;
use crate::error::{Result, require};
use crate::ownership::{self, TEAM};
use crate::telemetry::Store;

const MOST_SKIPPED: usize = 100_000;

#[derive(Clone, Debug, Default)]
pub struct JobQuery {
    pub state: JobState,
    pub cluster: Option<String>,
    /// Text in its name or id, or one of its tags' whole value.
    pub search: Option<String>,
    pub limit: usize,
    pub skip: usize,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct JobList {
    pub jobs: Vec<ClusterJob>,
    /// Pass it back as `cursor` for the next page.
    pub next: Option<String>,
}

/// One attempt of a pod or a Slurm job. Its times are the cluster's own.
#[derive(Debug, Serialize, ToSchema, sqlx::FromRow)]
pub struct ClusterJob {
    pub cluster: String,
    pub id: String,
    pub name: String,
    #[sqlx(json)]
    pub state: JobState,
    pub gpus: i64,
    /// Of its nodes or, while it waits, of one that could take it.
    pub model: String,
    /// Its allocation's, else its own tag, else by the team rules.
    pub team: Option<String>,
    #[sqlx(json)]
    #[schema(value_type = BTreeMap<String, String>)]
    pub tags: Tags,
    /// Why it waits.
    pub reason: Option<String>,
    /// Where gpuherd schedules it.
    pub allocation: Option<String>,
    /// Its number, for `/workloads/{number}`, once an agent has seen it.
    pub workload: Option<i64>,
    pub submitted_at: DateTime<Utc>,
    pub started_at: Option<DateTime<Utc>>,
    pub ended_at: Option<DateTime<Utc>>,
    /// From when it could first have run until it started, or until the last report. Null while it is blocked.
    pub wait_seconds: Option<i64>,
}

/// Those that wait, longest first. The others, latest first.
pub async fn list(
    store: &Store,
    organisation: OrganisationId,
    query: &JobQuery,
) -> Result<JobList> {
    require!(
        query.skip <= MOST_SKIPPED,
        "cursor: is past the first {MOST_SKIPPED} jobs; search or filter instead"
    );
    let (state, order) = match query.state {
        JobState::Ended => ("state = 'ended'", "ended_at DESC, id"),
        JobState::Running => ("state <> 'ended'", "started_at DESC, id"),
        JobState::Waiting | JobState::Blocked => ("state <> 'ended'", "queued_at, id"),
    };
    let sql = format!(
        "SELECT cluster, id, job.name, to_jsonb(state) AS state, gpus, model, tags, reason, allocation,
                (SELECT team FROM allocations AS own
                 WHERE own.organisation_id = $1 AND own.id = allocation::bigint) AS team,
                (SELECT own.id FROM workloads AS own
                 WHERE own.organisation_id = $1 AND key = workload AND own.cluster = job.cluster) AS workload,
                to_timestamp(submitted_at) AS submitted_at, to_timestamp(job.started_at) AS started_at,
                to_timestamp(job.ended_at) AS ended_at,
                CASE WHEN state <> 'blocked' THEN greatest(coalesce(job.started_at, reported_at) - queued_at, 0) END
                    AS wait_seconds
         FROM (SELECT *, row_number() OVER (ORDER BY {order}) AS place FROM cluster_jobs
               WHERE organisation_id = $1 AND {state} AND state = $2 AND (cluster = $3 OR $3 IS NULL)
                 AND ($4::text IS NULL OR strpos(lower(name || ' ' || id), lower($4)) > 0
                      OR EXISTS (SELECT FROM jsonb_each_text(tags) WHERE lower(value) = lower($4)))
               ORDER BY {order} LIMIT $5 OFFSET $6) AS job
         LEFT JOIN clusters ON clusters.organisation_id = $1 AND clusters.name = cluster
         ORDER BY place"
    );
    let found =
        sqlx::query_as(sqlx::AssertSqlSafe(sql)).bind(organisation).bind(query.state.name());
    let found = found
        .bind(&query.cluster)
        .bind(&query.search)
        .bind(query.limit as i64 + 1)
        .bind(query.skip as i64);
    let mut jobs: Vec<ClusterJob> = found.fetch_all(&store.pool).await?;
    let next = (jobs.len() > query.limit).then(|| (query.skip + query.limit).to_string());
    jobs.truncate(query.limit);
    let rules = ownership::book(&store.pool, organisation).await?;
    for job in jobs.iter_mut().filter(|job| job.team.is_none()) {
        let time = job.ended_at.unwrap_or_else(|| store.clock.now()).timestamp();
        job.team = rules.apply(&job.tags, time).get(TEAM).cloned();
    }
    Ok(JobList { jobs, next })
}
