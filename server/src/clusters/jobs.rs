//! The `cluster_jobs` table. A report lists every live job, and only those that have changed are written.

use std::hash::{DefaultHasher, Hash, Hasher};

use chrono::{DateTime, Utc};
use foldhash::HashMap;
use gpuherd_protocol::Tags;
use gpuherd_protocol::clusters::{Job, JobState, Orders, Report};
use serde::Serialize;
use sqlx::types::Json;
use sqlx::{PgConnection, PgPool};

use super::load::{Models, Start};
use crate::accounts::OrganisationId;
use crate::error::Result;
use crate::telemetry::Window;

/// Slurm's times end here.
const LATEST: i64 = u32::MAX as i64;

/// Times are Unix seconds.
pub(super) struct Seen<'a> {
    pub report: &'a Report,
    pub orders: &'a Orders,
    pub models: &'a Models<'a>,
    pub now: i64,
    pub last_reported: i64,
}

#[derive(sqlx::FromRow)]
struct Known {
    id: String,
    submitted_at: i64,
    digest: i64,
    state: String,
    queued_at: i64,
    started_at: Option<i64>,
}

#[derive(Serialize)]
struct Row<'a> {
    id: &'a str,
    submitted_at: i64,
    digest: i64,
    workload: &'a str,
    name: &'a str,
    state: JobState,
    gpus: u32,
    model: &'a str,
    tags: &'a Tags,
    reason: Option<&'a str>,
    allocation: Option<&'a str>,
    queued_at: i64,
    started_at: Option<i64>,
    ended_at: Option<i64>,
}

/// One that held GPUs, for a what-if. Times are Unix seconds.
#[derive(sqlx::FromRow)]
pub struct Past {
    #[sqlx(json)]
    pub tags: Tags,
    pub gpus: i64,
    pub queued_at: i64,
    pub started_at: i64,
    /// The window's end, if it was running then.
    pub until: i64,
}

fn unix(time: DateTime<Utc>) -> i64 {
    time.timestamp().clamp(0, LATEST)
}

/// Returns the starts that are news.
pub(super) async fn record(
    db: &mut PgConnection,
    organisation: OrganisationId,
    cluster: &str,
    seen: &Seen<'_>,
) -> Result<Vec<Start>> {
    let Seen { report, orders, .. } = *seen;
    let allocations = report
        .units
        .iter()
        .filter_map(|unit| Some((unit, orders.units.get(&unit.key)?.allocation.as_deref()?)));
    let allocations = HashMap::from_iter(
        allocations.flat_map(|(unit, id)| unit.jobs.iter().map(move |job| (job, id))),
    );
    let known = known(db, organisation, cluster, report).await?;
    let mut unlisted =
        HashMap::from_iter(known.iter().map(|own| ((&*own.id, own.submitted_at), own)));
    let (mut rows, mut starts) = (Vec::new(), Vec::new());
    for job in &report.jobs {
        let before = unlisted.remove(&(&*job.id, unix(job.submitted_at)));
        let row = seen.row(job, allocations.get(&job.id).copied(), before);
        if before.is_some_and(|own| own.digest == row.digest) {
            continue;
        }
        if let Some(time) =
            row.started_at.filter(|_| before.is_none_or(|own| own.started_at.is_none()))
        {
            starts.push(Start {
                model: row.model.to_owned(),
                time,
                waited_seconds: time - row.queued_at,
            });
        }
        rows.push(row);
    }
    write(db, organisation, cluster, &rows).await?;
    let gone =
        Vec::from_iter(unlisted.into_values().filter(|own| own.state != JobState::Ended.name()));
    end(db, organisation, cluster, &gone, seen.last_reported).await?;
    Ok(starts)
}

impl<'a> Seen<'a> {
    fn row(&self, job: &'a Job, allocation: Option<&'a str>, before: Option<&Known>) -> Row<'a> {
        let (model, mut hasher) = (self.models.of(job), DefaultHasher::new());
        (job, model, allocation).hash(&mut hasher);
        let started_at = job.started_at.map(unix).or(before.and_then(|own| own.started_at));
        let unblocked_at = before.map(|own| {
            if own.state == JobState::Blocked.name() { self.now } else { own.queued_at }
        });
        let queued_at =
            job.eligible_at.map(unix).or(unblocked_at).unwrap_or(unix(job.submitted_at));
        let ended_at = (job.state == JobState::Ended).then(|| job.ended_at.map_or(self.now, unix));
        Row {
            id: &job.id,
            submitted_at: unix(job.submitted_at),
            digest: hasher.finish().cast_signed(),
            workload: job.workload(),
            name: &job.name,
            state: job.state,
            gpus: job.gpus,
            model,
            tags: &job.tags,
            reason: job.reason.as_deref(),
            allocation,
            queued_at: queued_at.min(started_at.unwrap_or(LATEST)),
            started_at,
            ended_at: ended_at.map(|time| time.max(started_at.unwrap_or(0))),
        }
    }
}

async fn live(
    db: &mut PgConnection,
    organisation: OrganisationId,
    cluster: &str,
) -> Result<Vec<Known>> {
    let query = sqlx::query_as(
        "SELECT id, submitted_at, digest, state, queued_at, started_at FROM cluster_jobs
         WHERE organisation_id = $1 AND cluster = $2 AND state <> 'ended'",
    );
    Ok(query.bind(organisation).bind(cluster).fetch_all(db).await?)
}

/// The live ones, and any ended one that the report lists.
async fn known(
    db: &mut PgConnection,
    organisation: OrganisationId,
    cluster: &str,
    report: &Report,
) -> Result<Vec<Known>> {
    let mut known = live(db, organisation, cluster).await?;
    let live = foldhash::HashSet::from_iter(known.iter().map(|own| (&own.id, own.submitted_at)));
    let others = report
        .jobs
        .iter()
        .map(|job| (&job.id, unix(job.submitted_at)))
        .filter(|key| !live.contains(key));
    let (ids, times): (Vec<&str>, Vec<i64>) = others.map(|(id, time)| (&**id, time)).unzip();
    if !ids.is_empty() {
        // The limit makes it one lookup for each, whatever Postgres believes of the table's size.
        let query = sqlx::query_as(
            "SELECT found.* FROM unnest($3::text[], $4::bigint[]) AS asked (id, time), LATERAL (
                 SELECT id, submitted_at, digest, state, queued_at, started_at FROM cluster_jobs
                 WHERE organisation_id = $1 AND cluster = $2 AND id = asked.id AND submitted_at = time LIMIT 1) AS found",
        );
        let ended =
            query.bind(organisation).bind(cluster).bind(ids).bind(times).fetch_all(db).await?;
        known.extend(ended);
    }
    Ok(known)
}

async fn write(
    db: &mut PgConnection,
    organisation: OrganisationId,
    cluster: &str,
    rows: &[Row<'_>],
) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let query = sqlx::query(
        "INSERT INTO cluster_jobs
         SELECT $1, $2, * FROM jsonb_to_recordset($3) AS job (
             id text, submitted_at bigint, digest bigint, workload text, name text, state text, gpus bigint, model text,
             tags jsonb, reason text, allocation text, queued_at bigint, started_at bigint, ended_at bigint)
         ON CONFLICT (organisation_id, cluster, id, submitted_at) DO UPDATE
         SET digest = excluded.digest, workload = excluded.workload, name = excluded.name, state = excluded.state,
             gpus = excluded.gpus, model = excluded.model, tags = excluded.tags, reason = excluded.reason,
             allocation = coalesce(excluded.allocation, cluster_jobs.allocation), queued_at = excluded.queued_at,
             started_at = excluded.started_at, ended_at = excluded.ended_at",
    );
    query.bind(organisation).bind(cluster).bind(Json(rows)).execute(db).await?;
    Ok(())
}

/// At the last time that they are known to have run. One that never started is forgotten.
async fn end(
    db: &mut PgConnection,
    organisation: OrganisationId,
    cluster: &str,
    jobs: &[&Known],
    time: i64,
) -> Result<()> {
    if jobs.is_empty() {
        return Ok(());
    }
    let query = sqlx::query(
        "WITH gone AS MATERIALIZED (SELECT ARRAY(
                  SELECT (SELECT ctid FROM cluster_jobs
                          WHERE organisation_id = $1 AND cluster = $2 AND id = asked.id AND submitted_at = time)
                  FROM unnest($3::text[], $4::bigint[]) AS asked (id, time)) AS places),
              forgotten AS (DELETE FROM cluster_jobs WHERE ctid = ANY((TABLE gone)::tid[]) AND started_at IS NULL)
         UPDATE cluster_jobs SET state = 'ended', digest = 0, ended_at = greatest(started_at, $5)
         WHERE ctid = ANY((TABLE gone)::tid[]) AND started_at IS NOT NULL",
    );
    let (ids, times): (Vec<&str>, Vec<i64>) =
        jobs.iter().map(|own| (&*own.id, own.submitted_at)).unzip();
    query.bind(organisation).bind(cluster).bind(ids).bind(times).bind(time).execute(db).await?;
    Ok(())
}

pub(super) async fn end_all(
    db: &mut PgConnection,
    organisation: OrganisationId,
    cluster: &str,
    time: i64,
) -> Result<()> {
    let live = live(db, organisation, cluster).await?;
    end(db, organisation, cluster, &Vec::from_iter(&live), time).await
}

/// Those of one pool that ran in the window, oldest first.
pub async fn past(
    pool: &PgPool,
    organisation: OrganisationId,
    [cluster, model]: [&str; 2],
    window: Window,
    limit: usize,
) -> Result<Vec<Past>> {
    let query = sqlx::query_as(
        "SELECT tags, gpus, queued_at, started_at, least(ended_at, $5) AS until FROM cluster_jobs
         WHERE organisation_id = $1 AND cluster = $2 AND model = $3 AND started_at <= $5
           AND (state <> 'ended' OR ended_at >= $4)
         ORDER BY queued_at, id LIMIT $6",
    );
    let query =
        query.bind(organisation).bind(cluster).bind(model).bind(window.from).bind(window.to);
    Ok(query.bind(limit as i64).fetch_all(pool).await?)
}
