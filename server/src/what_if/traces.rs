//! Imported jobs, kept to be replayed.

use chrono::{DateTime, Utc};
use gpuherd_scheduler::simulate::TraceJob;
use serde::Serialize;
use sqlx::{PgConnection, PgExecutor, PgPool};
use utoipa::ToSchema;

use crate::accounts::OrganisationId;
use crate::error::{Error, Result, check_deleted, check_text, require};

/// Each replay of so many takes about half a minute.
pub const MOST_JOBS: usize = 500_000;
pub const MOST_TEAMS: usize = 1_000;
const MOST_TRACES: i64 = 20;

#[derive(Clone, Debug, Serialize, ToSchema, sqlx::FromRow)]
pub struct TraceEntry {
    pub id: i64,
    pub name: String,
    pub created_at: DateTime<Utc>,
    pub job_count: i32,
    /// The mean, where the file had start times.
    pub observed_wait_minutes: Option<f64>,
}

/// Each job's team is a place in `teams`.
#[derive(Debug, Default)]
pub struct Jobs {
    pub teams: Vec<String>,
    pub jobs: Vec<TraceJob>,
}

impl Jobs {
    /// Its place, which is made if need be.
    pub fn team(&mut self, name: &str) -> Result<usize> {
        if let Some(place) = self.teams.iter().position(|own| own == name) {
            return Ok(place);
        }
        require!(
            self.teams.len() < MOST_TEAMS,
            "team: there are over {MOST_TEAMS}; map some to the same one"
        );
        self.teams.push(name.to_owned());
        Ok(self.teams.len() - 1)
    }
}

/// It replaces any trace of the same name.
pub async fn save(
    db: &mut PgConnection,
    organisation: OrganisationId,
    (name, observed_wait_minutes): (&str, Option<f64>),
    Jobs { teams, jobs }: &Jobs,
    now: DateTime<Utc>,
) -> Result<()> {
    check_text(format_args!("name"), name)?;
    teams.iter().try_for_each(|team| check_text(format_args!("team"), team))?;
    let query = sqlx::query("DELETE FROM traces WHERE organisation_id = $1 AND name = $2");
    query.bind(organisation).bind(name).execute(&mut *db).await?;
    let saved = sqlx::query(
        "INSERT INTO traces (organisation_id, name, created_at, job_count, observed_wait_minutes,
                             teams, job_teams, submitted_ms, duration_ms, gpus)
         SELECT $1, $2, $3, cardinality($6), $4, $5, $6, $7, $8, $9
         WHERE (SELECT count(*) FROM traces WHERE organisation_id = $1) < $10",
    )
    .bind(organisation)
    .bind(name)
    .bind(now)
    .bind(observed_wait_minutes)
    .bind(teams)
    .bind(Vec::from_iter(jobs.iter().map(|job| job.team as i32)))
    .bind(Vec::from_iter(jobs.iter().map(|job| job.submitted)))
    .bind(Vec::from_iter(jobs.iter().map(|job| job.duration)))
    .bind(Vec::from_iter(jobs.iter().map(|job| job.gpus.cast_signed())))
    .bind(MOST_TRACES)
    .execute(db)
    .await?;
    require!(saved.rows_affected() == 1, "there are {MOST_TRACES} traces already; delete one");
    Ok(())
}

/// Newest first.
pub async fn list(
    db: impl PgExecutor<'_>,
    organisation: OrganisationId,
) -> Result<Vec<TraceEntry>> {
    let query = sqlx::query_as(
        "SELECT id, name, created_at, job_count, observed_wait_minutes FROM traces
         WHERE organisation_id = $1 ORDER BY id DESC",
    );
    Ok(query.bind(organisation).fetch_all(db).await?)
}

pub(super) async fn entry(
    pool: &PgPool,
    organisation: OrganisationId,
    id: i64,
) -> Result<TraceEntry> {
    let missing = || Error::Invalid(format!("trace: there is no trace {id}; list them to find it"));
    list(pool, organisation).await?.into_iter().find(|own| own.id == id).ok_or_else(missing)
}

/// It is empty if the trace has been deleted.
pub(super) async fn load(pool: &PgPool, organisation: OrganisationId, id: i64) -> Result<Jobs> {
    type Row = (Vec<String>, Vec<i32>, Vec<i64>, Vec<i64>, Vec<i32>);
    let query = sqlx::query_as(
        "SELECT teams, job_teams, submitted_ms, duration_ms, gpus FROM traces WHERE organisation_id = $1 AND id = $2",
    );
    let row: Option<Row> = query.bind(organisation).bind(id).fetch_optional(pool).await?;
    let (teams, job_teams, submitted, durations, gpus) = row.unwrap_or_default();
    let columns = job_teams.into_iter().zip(submitted).zip(durations).zip(gpus);
    let jobs = columns.map(|(((team, submitted), duration), gpus)| TraceJob {
        team: team as usize,
        gpus: gpus.cast_unsigned(),
        submitted,
        duration,
    });
    Ok(Jobs { teams, jobs: jobs.collect() })
}

pub async fn delete(pool: &PgPool, organisation: OrganisationId, id: i64) -> Result<()> {
    let query = sqlx::query("DELETE FROM traces WHERE organisation_id = $1 AND id = $2");
    check_deleted(&query.bind(organisation).bind(id).execute(pool).await?, "trace", id)
}
