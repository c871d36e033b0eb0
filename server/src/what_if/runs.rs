//! The `what_ifs` table: a queue that any server works on, and the results.

use chrono::{DateTime, Utc};
use serde::Serialize;
use sqlx::PgPool;
use sqlx::types::Json;
use utoipa::ToSchema;

use super::outcome::Outcome;
use super::question::Question;
use super::{pools, traces};
use crate::accounts::{Access, Audience, OrganisationId};
use crate::database::Lock;
use crate::error::{Error, Result};
use crate::telemetry::Store;

const MOST_UNFINISHED: i64 = 3;
const MOST_KEPT: i64 = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema, sqlx::Type)]
#[serde(rename_all = "snake_case")]
#[sqlx(type_name = "text", rename_all = "snake_case")]
#[schema(as = WhatIfState)]
pub enum RunState {
    Queued,
    Running,
    Done,
    Failed,
    Cancelled,
}

#[derive(Clone, Debug, Serialize, ToSchema, sqlx::FromRow)]
#[schema(as = WhatIf)]
pub struct Run {
    pub id: i64,
    pub state: RunState,
    pub progress_percent: i32,
    #[sqlx(json)]
    pub question: Question,
    /// Once it is done. A list leaves it out.
    #[sqlx(json(nullable))]
    pub outcome: Option<Outcome>,
    /// Why it failed.
    pub failure: Option<String>,
    pub asked_by: String,
    pub asked_at: DateTime<Utc>,
}

impl Run {
    pub fn is_unfinished(&self) -> bool {
        matches!(self.state, RunState::Queued | RunState::Running)
    }

    pub fn can_be_cancelled_by(&self, caller: &Access) -> bool {
        caller.is_admin() || caller.actor == self.asked_by
    }

    fn shown_to(mut self, audience: Audience) -> Self {
        if !audience.sees_costs {
            self.question.per_gpu_hour = None;
            self.outcome.iter_mut().for_each(Outcome::hide_costs);
        }
        self
    }
}

pub async fn start(store: &Store, by: &Access, mut question: Question) -> Result<Run> {
    question.check()?;
    let organisation = by.organisation;
    if let Some(id) = question.trace {
        traces::entry(&store.pool, organisation, id).await?;
    }
    if question.trace.is_none() || question.names_a_pool() {
        let names = [question.cluster.as_deref(), question.model.as_deref()];
        let pool = pools::find(&store.pool, organisation, names).await?.name;
        (question.cluster, question.model) = (Some(pool.cluster), Some(pool.model));
    }
    let mut db = store.pool.begin().await?;
    Lock::WhatIfs.hold_for(&mut db, organisation.number()).await?;
    let query = sqlx::query_as(
        "WITH old AS (DELETE FROM what_ifs WHERE state NOT IN ('queued', 'running') AND id IN (
             SELECT id FROM what_ifs WHERE organisation_id = $1 ORDER BY id DESC OFFSET $6 - 1))
         INSERT INTO what_ifs (organisation_id, question, state, asked_by, asked_at) SELECT $1, $2, 'queued', $3, $4
         WHERE (SELECT count(*) FROM what_ifs WHERE organisation_id = $1 AND state IN ('queued', 'running')) < $5
         RETURNING *",
    );
    let query =
        query.bind(organisation).bind(Json(question)).bind(&by.actor).bind(store.clock.now());
    let run: Option<Run> =
        query.bind(MOST_UNFINISHED).bind(MOST_KEPT).fetch_optional(&mut *db).await?;
    let run = run.ok_or_else(|| Error::Limited {
        why: format!(
            "{MOST_UNFINISHED} what-ifs are under way already; wait for one, or cancel it"
        ),
        retry_seconds: 5,
    })?;
    db.commit().await?;
    Ok(run.shown_to(by.audience()))
}

pub async fn get(pool: &PgPool, audience: Audience, id: i64) -> Result<Run> {
    let query = sqlx::query_as("SELECT * FROM what_ifs WHERE organisation_id = $1 AND id = $2");
    let run: Option<Run> = query.bind(audience.organisation).bind(id).fetch_optional(pool).await?;
    let missing = || {
        Error::NotFound(format!("id: there is no what-if {id}; only the last {MOST_KEPT} are kept"))
    };
    Ok(run.ok_or_else(missing)?.shown_to(audience))
}

/// Newest first.
pub async fn list(pool: &PgPool, audience: Audience) -> Result<Vec<Run>> {
    let query = sqlx::query_as(
        "SELECT id, state, progress_percent, question, NULL::jsonb AS outcome, failure, asked_by, asked_at
         FROM what_ifs WHERE organisation_id = $1 ORDER BY id DESC",
    );
    let runs: Vec<Run> = query.bind(audience.organisation).fetch_all(pool).await?;
    Ok(runs.into_iter().map(|run| run.shown_to(audience)).collect())
}

/// One that has finished stays as it is.
pub async fn cancel(pool: &PgPool, by: &Access, id: i64) -> Result<Run> {
    if !get(pool, by.audience(), id).await?.can_be_cancelled_by(by) {
        return Err(Error::Forbidden(
            "only whoever asked it, or an admin, can cancel a what-if".into(),
        ));
    }
    let query = sqlx::query(
        "UPDATE what_ifs SET state = 'cancelled' WHERE organisation_id = $1 AND id = $2 AND state IN ('queued', 'running')",
    );
    query.bind(by.organisation).bind(id).execute(pool).await?;
    get(pool, by.audience(), id).await
}

/// One server's turn at a run.
#[derive(sqlx::FromRow)]
pub(super) struct Claim {
    id: i64,
    pub attempts: i32,
    pub organisation_id: OrganisationId,
    #[sqlx(json)]
    pub question: Question,
}

impl Claim {
    /// One that waits, or whose server has gone quiet. The organisation that was served longest ago goes first.
    pub async fn next(pool: &PgPool) -> Result<Option<Self>> {
        let query = sqlx::query_as(
            "UPDATE what_ifs SET state = 'running', attempts = attempts + 1, progress_percent = 0, alive_at = now()
             WHERE id = (SELECT id FROM what_ifs AS own
                         WHERE state IN ('queued', 'running') AND coalesce(alive_at < now() - interval '20 s', true)
                         ORDER BY (SELECT max(alive_at) FROM what_ifs WHERE organisation_id = own.organisation_id) NULLS FIRST, id
                         LIMIT 1 FOR UPDATE SKIP LOCKED)
             RETURNING id, attempts, organisation_id, question",
        );
        Ok(query.fetch_optional(pool).await?)
    }

    /// False once it has been cancelled, or another server has it.
    pub async fn renew(&self, pool: &PgPool, progress_percent: u8) -> Result<bool> {
        let query = sqlx::query(
            "UPDATE what_ifs SET progress_percent = $3, alive_at = now() WHERE id = $1 AND attempts = $2 AND state = 'running'",
        );
        let query = query.bind(self.id).bind(self.attempts).bind(i32::from(progress_percent));
        Ok(query.execute(pool).await?.rows_affected() == 1)
    }

    pub async fn finish(&self, pool: &PgPool, result: Result<Outcome, String>) -> Result<()> {
        let query = sqlx::query(
            "UPDATE what_ifs SET state = $3, outcome = $4, failure = $5,
                 progress_percent = CASE WHEN $5 IS NULL THEN 100 ELSE progress_percent END
             WHERE id = $1 AND attempts = $2 AND state = 'running'",
        );
        let state = if result.is_ok() { RunState::Done } else { RunState::Failed };
        let query = query.bind(self.id).bind(self.attempts).bind(state);
        Ok(query
            .bind(result.as_ref().ok().map(Json))
            .bind(result.as_ref().err())
            .execute(pool)
            .await
            .map(drop)?)
    }
}
