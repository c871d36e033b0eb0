//! Findings that an organisation does not want to hear of. They are still kept, and listed apart.

use chrono::{DateTime, Utc};
use gpuherd_protocol::Tags;
use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use utoipa::ToSchema;

use super::rules;
use crate::accounts::OrganisationId;
use crate::error::{Error, Result, check_deleted, check_tags, check_text, require};
use crate::telemetry::Store;

/// Every list of findings reads them all.
const MOST_MUTES: i64 = 200;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema, sqlx::FromRow)]
#[serde(deny_unknown_fields)]
pub struct NewMute {
    /// Left out, it mutes every rule.
    pub rule: Option<String>,
    /// A finding must have all of them.
    #[sqlx(json)]
    #[schema(value_type = BTreeMap<String, String>)]
    pub tags: Tags,
    pub reason: String,
    /// Left out, it lasts until it is deleted.
    pub until: Option<DateTime<Utc>>,
}

#[derive(Clone, Debug, Serialize, ToSchema, sqlx::FromRow)]
pub struct Mute {
    pub id: i64,
    #[serde(flatten)]
    #[sqlx(flatten)]
    pub terms: NewMute,
    pub created_at: DateTime<Utc>,
}

/// Those in force, oldest first.
pub async fn list(store: &Store, organisation: OrganisationId) -> Result<Vec<Mute>> {
    let query = sqlx::query_as(
        "SELECT * FROM mutes WHERE organisation_id = $1 AND coalesce(until > $2, true) ORDER BY id",
    );
    Ok(query.bind(organisation).bind(store.clock.now()).fetch_all(&store.pool).await?)
}

pub async fn create(store: &Store, organisation: OrganisationId, new: NewMute) -> Result<Mute> {
    let (NewMute { rule, tags, reason, until }, now) = (new, store.clock.now());
    rule.as_deref().map(rules::find).transpose().map_err(|why| Error::Invalid(why.to_string()))?;
    require!(
        !tags.is_empty(),
        "tags: is empty; give one such as team:vision, or turn the rule off"
    );
    check_tags(format_args!("tags"), &tags)?;
    check_text(format_args!("reason"), reason.trim())?;
    require!(
        until.is_none_or(|until| until > now),
        "until: has passed; give a later time, or none"
    );
    let query = sqlx::query_as(
        "WITH expired AS (DELETE FROM mutes WHERE organisation_id = $1 AND until <= $6)
         INSERT INTO mutes (organisation_id, rule, tags, reason, until, created_at)
         SELECT $1, $2, $3, $4, $5, $6
         WHERE (SELECT count(*) FROM mutes WHERE organisation_id = $1 AND coalesce(until > $6, true)) < $7
         RETURNING *",
    );
    let query =
        query.bind(organisation).bind(rule).bind(Json(tags)).bind(reason.trim()).bind(until);
    let full = || Error::Invalid(format!("there are {MOST_MUTES} mutes; delete one"));
    query.bind(now).bind(MOST_MUTES).fetch_optional(&store.pool).await?.ok_or_else(full)
}

pub async fn delete(store: &Store, organisation: OrganisationId, id: i64) -> Result<()> {
    let query = sqlx::query("DELETE FROM mutes WHERE organisation_id = $1 AND id = $2");
    check_deleted(&query.bind(organisation).bind(id).execute(&store.pool).await?, "mute", id)
}
