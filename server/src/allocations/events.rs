//! The `events` table: every decision and every change, with its reason.

use chrono::{DateTime, Utc};
use gpuherd_protocol::scheduling::{Placement, Reason, State};
use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use sqlx::{PgConnection, PgPool};
use utoipa::ToSchema;

use crate::accounts::OrganisationId;
use crate::error::Result;

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Event {
    /// Counts up with no gaps, in the order of commit.
    pub id: i64,
    pub time: DateTime<Utc>,
    /// For an allocation: `submitted`, `waiting`, `claimed`, `claim_dropped`, `started`, `promoted`,
    /// `grew`, `notice`, `shrank`, `requeued`, `ended`, `idle_warning`, `extended`, `slowed`, `shielded` or
    /// `unshielded`. Otherwise `team`, `cordon` or `settings`.
    pub kind: String,
    pub team: Option<String>,
    pub allocation: Option<String>,
    /// The allocation's state and placement once the pass that made this event was over.
    pub state: Option<State>,
    pub placement: Vec<Placement>,
    pub reason: Reason,
}

#[derive(Clone, Debug, Default)]
pub struct EventQuery {
    /// Without it, the latest ones.
    pub after: Option<i64>,
    pub team: Option<String>,
    pub allocation: Option<i64>,
    pub limit: usize,
}

pub(super) async fn write(
    db: &mut PgConnection,
    organisation: OrganisationId,
    events: &[Event],
) -> Result<()> {
    let query = sqlx::query(
        "INSERT INTO events (organisation_id, id, time, team, allocation_id, event)
         SELECT $1, (event -> 'id')::bigint, (event ->> 'time')::timestamptz, event ->> 'team',
                (event ->> 'allocation')::bigint, event
         FROM jsonb_array_elements($2) AS event",
    );
    query.bind(organisation).bind(Json(events)).execute(db).await?;
    Ok(())
}

/// Oldest first.
pub async fn list(
    pool: &PgPool,
    organisation: OrganisationId,
    query: &EventQuery,
) -> Result<Vec<Event>> {
    let mut sql = sqlx::QueryBuilder::new("SELECT event FROM events WHERE organisation_id = ");
    sql.push_bind(organisation).push(" AND id > ").push_bind(query.after.unwrap_or(0));
    if let Some(team) = &query.team {
        sql.push(" AND team = ").push_bind(team);
    }
    if let Some(id) = query.allocation {
        sql.push(" AND allocation_id = ").push_bind(id);
    }
    sql.push(if query.after.is_some() { " ORDER BY id" } else { " ORDER BY id DESC" });
    sql.push(" LIMIT ").push_bind(query.limit as i64);
    let found: Vec<Json<Event>> = sql.build_query_scalar().fetch_all(pool).await?;
    let mut events = Vec::from_iter(found.into_iter().map(|Json(event)| event));
    events.sort_unstable_by_key(|event| event.id);
    Ok(events)
}
