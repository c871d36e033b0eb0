//! Who changed what. Nothing in the product edits an entry, and they last as long as rollups.

use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::Value;
use sqlx::types::Json;
use sqlx::{PgConnection, PgExecutor, PgPool};
use tracing::{error, info};
use utoipa::ToSchema;

use super::{Access, OrganisationId};
use crate::error::Result;

/// Whoever has the database, on the command line.
pub const OPERATOR: &str = "the operator";

#[derive(Debug, Serialize, ToSchema, sqlx::FromRow)]
#[schema(as = AuditEntry)]
pub struct Entry {
    pub id: i64,
    pub time: DateTime<Utc>,
    /// An address, a token's name and id, or `the operator`.
    pub actor: String,
    /// Such as `price.create`.
    pub action: String,
    /// What was made or changed, as it then was, or the id of what was deleted. Never a secret.
    #[schema(value_type = Object)]
    pub detail: Value,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct AuditLog {
    /// Latest first.
    pub entries: Vec<Entry>,
    /// Pass it back as `cursor` for the next page.
    pub next: Option<String>,
}

/// For a change that has been committed. It stands even if this fails, so the server's log has it too.
pub async fn record(
    pool: &PgPool,
    access: &Access,
    action: &str,
    detail: &(impl Serialize + Sync),
) {
    if let Err(error) = insert(pool, (access.organisation, &access.actor), action, detail).await {
        error!(action, "a change is missing from the audit log: {}", error.with_causes());
    }
}

/// In each organisation that the user is in.
pub(super) async fn insert_of_user(
    db: &mut PgConnection,
    user: i32,
    actor: &str,
    action: &str,
    email: &str,
) -> Result<()> {
    let query = sqlx::query_scalar("SELECT organisation_id FROM members WHERE user_id = $1");
    for organisation in query.bind(user).fetch_all(&mut *db).await? {
        insert(&mut *db, (organisation, actor), action, &serde_json::json!({"email": email}))
            .await?;
    }
    Ok(())
}

pub(super) async fn insert(
    db: impl PgExecutor<'_>,
    (organisation, actor): (OrganisationId, &str),
    action: &str,
    detail: &(impl Serialize + Sync),
) -> Result<()> {
    let mut detail = serde_json::to_value(detail).map_err(anyhow::Error::from)?;
    detail.as_object_mut().map(|fields| fields.remove("secret"));
    info!(organisation = organisation.number(), actor, action, %detail, "changed");
    let query = sqlx::query(
        "INSERT INTO audit_entries (organisation_id, time, actor, action, detail) VALUES ($1, now(), $2, $3, $4)",
    );
    query.bind(organisation).bind(actor).bind(action).bind(Json(detail)).execute(db).await?;
    Ok(())
}

/// `search` is looked for in the actor, the action and the detail.
pub async fn page(
    pool: &PgPool,
    organisation: OrganisationId,
    search: &str,
    before: Option<i64>,
    limit: usize,
) -> Result<AuditLog> {
    let query = sqlx::query_as(
        "SELECT * FROM audit_entries WHERE organisation_id = $1 AND id < $2
           AND strpos(lower(concat_ws(' ', actor, action, detail)), lower($3)) > 0 ORDER BY id DESC LIMIT $4",
    );
    let query = query.bind(organisation).bind(before.unwrap_or(i64::MAX)).bind(search);
    let mut entries: Vec<Entry> = query.bind(limit as i64 + 1).fetch_all(pool).await?;
    let next = (entries.len() > limit).then(|| entries[limit - 1].id.to_string());
    entries.truncate(limit);
    Ok(AuditLog { entries, next })
}
