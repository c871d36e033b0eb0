//! The `profiles` table.

use chrono::{DateTime, TimeDelta, Utc};
use serde::Serialize;
use sqlx::types::Json;
use sqlx::{PgExecutor, PgPool};

use super::sources::Sources;
use crate::accounts::OrganisationId;
use crate::database::cut_to_page;
use crate::error::{Error, Result};

const MOST_UPLOADED: i64 = 10_000;
/// Of those with nothing but live counters, the newest are kept, for this long.
const MOST_LEARNED: i64 = 100_000;
const LEARNED_LIFE: TimeDelta = TimeDelta::days(90);
const MOST_SEARCHED_BYTES: usize = 200;

#[derive(Clone, Debug, Default, Serialize, sqlx::FromRow)]
pub struct Entry {
    /// `None` until it is stored.
    pub id: Option<i64>,
    pub name: String,
    pub model: String,
    #[sqlx(json)]
    pub sources: Sources,
}

#[derive(Clone, Debug, Default)]
pub struct Listing<'a> {
    /// Somewhere in its name or its model.
    pub search: &'a str,
    pub before: Option<i64>,
    pub limit: usize,
}

impl Entry {
    pub fn new(name: &str, model: &str) -> Self {
        Self { name: name.into(), model: model.into(), ..Self::default() }
    }
}

/// On every model.
pub async fn named(
    db: impl PgExecutor<'_>,
    organisation: OrganisationId,
    names: &[String],
) -> Result<Vec<Entry>> {
    let query =
        sqlx::query_as("SELECT * FROM profiles WHERE organisation_id = $1 AND name = ANY($2)");
    Ok(query.bind(organisation).bind(names).fetch_all(db).await?)
}

/// It is empty if nothing is known.
pub async fn get(
    pool: &PgPool,
    organisation: OrganisationId,
    name: &str,
    model: &str,
) -> Result<Entry> {
    let query = sqlx::query_as(
        "SELECT * FROM profiles WHERE organisation_id = $1 AND name = $2 AND model = $3",
    );
    let found = query.bind(organisation).bind(name).bind(model).fetch_optional(pool).await?;
    Ok(found.unwrap_or_else(|| Entry::new(name, model)))
}

pub async fn by_id(pool: &PgPool, organisation: OrganisationId, id: i64) -> Result<Entry> {
    let query = sqlx::query_as("SELECT * FROM profiles WHERE organisation_id = $1 AND id = $2");
    let found = query.bind(organisation).bind(id).fetch_optional(pool).await?;
    found.ok_or_else(|| {
        Error::NotFound(format!("id: there is no profile {id}; list them to find it"))
    })
}

/// Newest first, with the id to go on from if there are more.
pub async fn list(
    pool: &PgPool,
    organisation: OrganisationId,
    listing: Listing<'_>,
) -> Result<(Vec<Entry>, Option<i64>)> {
    let query = sqlx::query_as(
        "SELECT * FROM profiles WHERE organisation_id = $1 AND id < $2
           AND strpos(lower(name || ' ' || model), lower($3)) > 0 ORDER BY id DESC LIMIT $4",
    );
    let Listing { search, before, limit } = listing;
    let search = search[..search.floor_char_boundary(MOST_SEARCHED_BYTES)].replace('\0', " ");
    let query = query.bind(organisation).bind(before.unwrap_or(i64::MAX)).bind(search);
    let mut entries: Vec<Entry> = query.bind(limit as i64 + 1).fetch_all(pool).await?;
    let next = cut_to_page(&mut entries, limit).and_then(|own| own.id);
    Ok((entries, next))
}

/// Each replaces just the sources that it has.
pub(super) async fn save(
    pool: &PgPool,
    organisation: OrganisationId,
    entries: &[Entry],
    now: DateTime<Utc>,
) -> Result<()> {
    let query = sqlx::query(
        "INSERT INTO profiles (organisation_id, name, model, sources, is_uploaded, updated_at)
         SELECT $1, name, model, sources, sources - 'live' <> '{}', $3
         FROM jsonb_to_recordset($2) AS new (name text, model text, sources jsonb)
         ON CONFLICT (organisation_id, name, model) DO UPDATE
         SET sources = profiles.sources || excluded.sources, updated_at = $3,
             is_uploaded = profiles.is_uploaded OR excluded.is_uploaded",
    );
    Ok(query.bind(organisation).bind(Json(entries)).bind(now).execute(pool).await.map(drop)?)
}

pub(super) async fn check_room(
    pool: &PgPool,
    organisation: OrganisationId,
    entry: &Entry,
) -> Result<()> {
    let query = sqlx::query_scalar(
        "SELECT count(*) < $4 FROM profiles WHERE organisation_id = $1 AND is_uploaded AND (name, model) <> ($2, $3)",
    );
    let query = query.bind(organisation).bind(&entry.name).bind(&entry.model).bind(MOST_UPLOADED);
    match query.fetch_one(pool).await? {
        true => Ok(()),
        false => Err(Error::Conflict(format!(
            "profile: {MOST_UPLOADED} have uploads already; delete some"
        ))),
    }
}

/// With what was seen of it beside others.
pub(super) async fn delete(
    pool: &PgPool,
    organisation: OrganisationId,
    entry: &Entry,
) -> Result<()> {
    let query = sqlx::query(
        "WITH pairs AS (DELETE FROM pairings WHERE organisation_id = $1 AND $2 IN (name, neighbour) AND model = $3)
         DELETE FROM profiles WHERE organisation_id = $1 AND name = $2 AND model = $3",
    );
    Ok(query
        .bind(organisation)
        .bind(&entry.name)
        .bind(&entry.model)
        .execute(pool)
        .await
        .map(drop)?)
}

pub(super) async fn forget_old(
    pool: &PgPool,
    organisation: OrganisationId,
    now: DateTime<Utc>,
) -> Result<()> {
    let query = sqlx::query(
        "DELETE FROM profiles WHERE organisation_id = $1 AND NOT is_uploaded AND updated_at < greatest($2, (
             SELECT updated_at FROM profiles WHERE organisation_id = $1 AND NOT is_uploaded
             ORDER BY updated_at DESC OFFSET $3 LIMIT 1))",
    );
    Ok(query
        .bind(organisation)
        .bind(now - LEARNED_LIFE)
        .bind(MOST_LEARNED)
        .execute(pool)
        .await
        .map(drop)?)
}
