//! Tags that people give to hosts, by name. They apply when a query runs, and so to history too, and yield
//! to the tags that a host's agent sends.

use std::collections::BTreeMap;

use gpuherd_protocol::Tags;
use sqlx::types::Json;
use sqlx::{PgConnection, PgExecutor};

use crate::accounts::OrganisationId;
use crate::error::Result;

/// By the hosts' name.
pub async fn all(
    db: impl PgExecutor<'_>,
    organisation: OrganisationId,
) -> Result<BTreeMap<String, Tags>> {
    let query = sqlx::query_as("SELECT host, tags FROM assigned_tags WHERE organisation_id = $1");
    let rows: Vec<(String, Json<Tags>)> = query.bind(organisation).fetch_all(db).await?;
    Ok(rows.into_iter().map(|(host, Json(tags))| (host, tags)).collect())
}

/// Each host's id and name, and the tags that its agent sent last.
pub async fn reported(
    db: impl PgExecutor<'_>,
    organisation: OrganisationId,
) -> Result<Vec<(String, String, Json<Tags>)>> {
    let query = sqlx::query_as(
        "SELECT key, description ->> 'name', coalesce(description -> 'tags', '{}') FROM hosts
         WHERE organisation_id = $1 AND description IS NOT NULL AND same_as IS NULL",
    );
    Ok(query.bind(organisation).fetch_all(db).await?)
}

/// They replace all that those hosts were given before.
pub async fn set(
    db: &mut PgConnection,
    organisation: OrganisationId,
    hosts: &BTreeMap<String, Tags>,
) -> Result<()> {
    let query = sqlx::query(
        "WITH given AS (SELECT key AS host, value AS tags FROM jsonb_each($2)),
              emptied AS (DELETE FROM assigned_tags WHERE organisation_id = $1
                          AND host IN (SELECT host FROM given WHERE tags = '{}')),
              searchable AS (INSERT INTO tags SELECT DISTINCT $1, key, value FROM given, jsonb_each_text(tags)
                             ORDER BY 2, 3 ON CONFLICT DO NOTHING),
              rescheduled AS (UPDATE hosts SET changed_by = pg_current_xact_id()::text::bigint
                              WHERE organisation_id = $1 AND description ->> 'name' IN (SELECT host FROM given))
         INSERT INTO assigned_tags SELECT $1, host, tags FROM given WHERE tags <> '{}'
         ON CONFLICT (organisation_id, host) DO UPDATE SET tags = excluded.tags",
    );
    Ok(query.bind(organisation).bind(Json(hosts)).execute(db).await.map(drop)?)
}
