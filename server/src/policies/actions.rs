//! The history of what the policies did, which is also all that they remember.

use chrono::{DateTime, Utc};
use gpuherd_scheduler::JobId;
use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use sqlx::{PgExecutor, PgPool};
use utoipa::ToSchema;

use crate::accounts::OrganisationId;
use crate::database::cut_to_page;
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, sqlx::Type)]
#[serde(rename_all = "snake_case")]
#[sqlx(type_name = "text", rename_all = "snake_case")]
pub enum ActionKind {
    /// Undoing it lifts the cordon.
    Cordon,
    /// The breaker kept a cordon from being made. There is nothing to undo.
    HoldBack,
    /// Undoing it makes a cordon that only a person lifts.
    Return,
    /// Undoing it extends the allocation.
    Warn,
    /// Undoing it ends the extension.
    Extend,
    /// Undoing it submits the same request again.
    Reclaim,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema, sqlx::FromRow)]
pub struct Action {
    pub id: i64,
    pub time: DateTime<Utc>,
    #[sqlx(rename = "finding_id")]
    pub finding: i64,
    pub kind: ActionKind,
    /// It changed nothing.
    pub dry_run: bool,
    pub text: String,
    #[sqlx(json)]
    pub target: Target,
    /// When a warning or an extension runs out, or the earliest that a cordon may be lifted.
    pub until: Option<DateTime<Utc>>,
    /// Null while it is in force.
    pub ended_at: Option<DateTime<Utc>>,
    pub undone: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
#[schema(as = ActionTarget)]
pub enum Target {
    Hardware(Hardware),
    Allocation {
        #[schema(value_type = u64)]
        allocation: JobId,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = ActionHardware)]
pub struct Hardware {
    pub host: String,
    pub host_id: String,
    /// A UUID. Null for the whole host.
    pub device: Option<String>,
    /// Its id, where one was made.
    pub cordon: Option<i64>,
    /// Those that were on it when it was cordoned.
    #[serde(default)]
    #[schema(value_type = Vec<u64>)]
    pub allocations: Vec<JobId>,
    /// In the last week, since a person last cleared it.
    pub faults: u32,
    pub last_fault_at: DateTime<Utc>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ActionList {
    /// Latest first.
    pub actions: Vec<Action>,
    /// Pass it back as `cursor` for the next page.
    pub next: Option<String>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ActionQuery {
    pub finding: Option<i64>,
    pub allocation: Option<JobId>,
    /// An id.
    pub before: Option<i64>,
    pub limit: usize,
}

/// What a policy wants done.
#[derive(Debug)]
pub(super) enum Step {
    Take(Action),
    /// Changes only the history.
    Amend(Action),
}

impl ActionKind {
    /// What undoing it does, for a button.
    pub fn undoing(self) -> &'static str {
        match self {
            Self::Cordon | Self::HoldBack => "Lift the cordon",
            Self::Return => "Cordon again",
            Self::Warn => "Extend",
            Self::Extend => "End the extension",
            Self::Reclaim => "Submit again",
        }
    }
}

impl Action {
    /// The allocations that it is about, or that it moved.
    pub fn allocations(&self) -> &[JobId] {
        match &self.target {
            Target::Allocation { allocation } => std::slice::from_ref(allocation),
            Target::Hardware(own) if self.kind == ActionKind::Cordon => &own.allocations,
            Target::Hardware(_) => &[],
        }
    }

    /// In force from now. It gets its id when it is stored.
    pub(super) fn new(
        kind: ActionKind,
        finding: i64,
        target: Target,
        text: String,
        now: DateTime<Utc>,
    ) -> Self {
        Self {
            id: 0,
            time: now,
            finding,
            kind,
            dry_run: false,
            text,
            target,
            until: None,
            ended_at: None,
            undone: false,
        }
    }

    pub fn hardware(&self) -> Option<&Hardware> {
        if let Target::Hardware(hardware) = &self.target { Some(hardware) } else { None }
    }

    pub fn allocation(&self) -> Option<JobId> {
        if let Target::Allocation { allocation } = self.target { Some(allocation) } else { None }
    }

    pub fn is_in_force(&self) -> bool {
        self.ended_at.is_none()
    }

    pub fn can_be_undone(&self) -> bool {
        !self.dry_run
            && !self.undone
            && match self.kind {
                ActionKind::HoldBack => false,
                ActionKind::Return | ActionKind::Reclaim => true,
                ActionKind::Cordon | ActionKind::Warn | ActionKind::Extend => self.is_in_force(),
            }
    }

    #[must_use]
    pub(super) fn ended(&self, now: DateTime<Utc>) -> Self {
        Self { ended_at: self.ended_at.or(Some(now)), ..self.clone() }
    }
}

pub async fn page(
    pool: &PgPool,
    organisation: OrganisationId,
    query: ActionQuery,
) -> Result<ActionList> {
    let ActionQuery { finding, allocation, before, limit } = query;
    let query = sqlx::query_as(
        "SELECT * FROM actions
         WHERE organisation_id = $1 AND id < $2 AND coalesce(finding_id = $3, true)
           AND ($4::text IS NULL OR target ->> 'allocation' = $4)
         ORDER BY id DESC LIMIT $5",
    );
    let query = query.bind(organisation).bind(before.unwrap_or(i64::MAX)).bind(finding);
    let query = query.bind(allocation.map(|id| id.to_string())).bind(limit as i64 + 1);
    let mut actions: Vec<Action> = query.fetch_all(pool).await?;
    let next = cut_to_page(&mut actions, limit).map(|last| last.id.to_string());
    Ok(ActionList { actions, next })
}

pub async fn get(db: impl PgExecutor<'_>, organisation: OrganisationId, id: i64) -> Result<Action> {
    let query = sqlx::query_as("SELECT * FROM actions WHERE organisation_id = $1 AND id = $2");
    let missing = || Error::NotFound(format!("id: there is no action {id}; list them to find it"));
    query.bind(organisation).bind(id).fetch_optional(db).await?.ok_or_else(missing)
}

/// The warning that a link's secret belongs to.
pub async fn with_secret(pool: &PgPool, secret: &str) -> Result<(OrganisationId, Action)> {
    let query = sqlx::query_as("SELECT organisation_id, id FROM actions WHERE secret = $1");
    let missing =
        || Error::NotFound("This link is not known. Use the one in the newest warning.".into());
    let (organisation, id) = query.bind(secret).fetch_optional(pool).await?.ok_or_else(missing)?;
    Ok((organisation, get(pool, organisation, id).await?))
}

/// Those in force, cordons and returns that ended after `since`, and those of findings that are open. Oldest first.
pub(super) async fn recent(
    db: impl PgExecutor<'_>,
    organisation: OrganisationId,
    since: DateTime<Utc>,
) -> Result<Vec<Action>> {
    let query = sqlx::query_as(
        "SELECT actions.* FROM actions JOIN findings ON findings.id = finding_id
         WHERE actions.organisation_id = $1
           AND (ended_at IS NULL OR kind IN ('cordon', 'return') AND (ended_at > $2 OR resolved_at IS NULL))
         ORDER BY actions.id",
    );
    Ok(query.bind(organisation).bind(since).fetch_all(db).await?)
}

pub(super) async fn insert(
    db: impl PgExecutor<'_>,
    organisation: OrganisationId,
    action: &Action,
    secret: Option<String>,
) -> Result<Action> {
    let Action { time, finding, kind, dry_run, text, target, until, ended_at, .. } = action;
    let query = sqlx::query_as(
        "INSERT INTO actions (organisation_id, time, finding_id, kind, dry_run, text, target, until, ended_at, secret, announced)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $5) RETURNING *",
    );
    let query =
        query.bind(organisation).bind(time).bind(finding).bind(kind).bind(dry_run).bind(text);
    Ok(query.bind(Json(target)).bind(until).bind(ended_at).bind(secret).fetch_one(db).await?)
}

/// A cordon that loses its end is news again.
pub(super) async fn amend(db: impl PgExecutor<'_>, action: &Action) -> Result<()> {
    let Action { id, finding, text, target, until, ended_at, undone, .. } = action;
    let query = sqlx::query(
        "UPDATE actions SET finding_id = $2, text = $3, target = $4, until = $5, ended_at = $6, undone = $7,
             announced = announced AND (dry_run OR until IS NULL OR $5 IS NOT NULL)
         WHERE id = $1",
    );
    let query =
        query.bind(id).bind(finding).bind(text).bind(Json(target)).bind(until).bind(ended_at);
    query.bind(undone).execute(db).await?;
    Ok(())
}

/// Those that nobody has been told of yet, each with its link's secret. They are not given again.
pub async fn take_news(
    db: impl PgExecutor<'_>,
    organisation: OrganisationId,
) -> Result<Vec<(Action, Option<String>)>> {
    #[derive(sqlx::FromRow)]
    struct Row {
        #[sqlx(flatten)]
        action: Action,
        secret: Option<String>,
    }
    let query = sqlx::query_as(
        "WITH news AS (UPDATE actions SET announced = true WHERE organisation_id = $1 AND NOT announced RETURNING *)
         SELECT * FROM news ORDER BY id",
    );
    let rows: Vec<Row> = query.bind(organisation).fetch_all(db).await?;
    Ok(rows.into_iter().map(|row| (row.action, row.secret)).collect())
}
