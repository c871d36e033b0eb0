//! What one organisation may take of a server that it shares. The operator sets them.

use std::fmt::Display;

use serde::Serialize;
use sqlx::{PgExecutor, PgPool};
use utoipa::ToSchema;

use super::OrganisationId;
use crate::error::{Error, Result};
use crate::gate::{Shares, Turn};

const DAY_SECONDS: i64 = 86_400;
/// The limit may be raised at any moment, so agents keep asking.
const RETRY_SECONDS: u64 = 60;

/// Null is no limit.
#[derive(Clone, Copy, Debug, Serialize, ToSchema, sqlx::FromRow)]
pub struct Limits {
    /// On each replica, with bursts of ten seconds' worth. Admins, agents, those who schedule and all others
    /// each have this much, so that a flood from one kind shuts no other out.
    pub requests_per_second: Option<i32>,
    /// That have reported in the last day.
    pub hosts: Option<i32>,
    /// Pairs of a key and a value that it never had before, in a day of UTC.
    pub new_tags_per_day: Option<i32>,
    /// Requests on each replica, apart from pushes and allocations. More wait their turn.
    pub concurrent_queries: i32,
}

impl Limits {
    pub const OF_THE_FIRST: Self = Self {
        requests_per_second: None,
        hosts: None,
        new_tags_per_day: Some(1_000_000),
        concurrent_queries: 8,
    };
    pub const USUAL: Self = Self {
        requests_per_second: Some(200),
        hosts: Some(1_000),
        new_tags_per_day: Some(50_000),
        // Of the four fleet queries that a replica runs at once, it leaves one.
        concurrent_queries: 3,
    };

    pub async fn await_turn(self, organisation: OrganisationId) -> Result<Turn> {
        static QUERIES: Shares = Shares::new();
        let turn =
            QUERIES.enter(organisation.number(), self.concurrent_queries.max(1) as usize).await;
        turn.ok_or_else(|| {
            reached("concurrent_queries", self.concurrent_queries, "ask for less at once", 1)
        })
    }

    pub async fn store(self, db: impl PgExecutor<'_>, organisation: OrganisationId) -> Result<()> {
        let query = sqlx::query(
            "UPDATE organisations SET requests_per_second = $2, hosts = $3, new_tags_per_day = $4,
                                      concurrent_queries = $5 WHERE id = $1",
        );
        let query = query.bind(organisation).bind(self.requests_per_second).bind(self.hosts);
        query.bind(self.new_tags_per_day).bind(self.concurrent_queries).execute(db).await?;
        Ok(())
    }
}

/// `limit` is the name of a field of [`Limits`].
pub fn reached(limit: &str, value: impl Display, fix: &str, retry_seconds: u64) -> Error {
    let why = format!(
        "{limit}: the organisation is at its limit of {value}; {fix}, or ask the operator to raise it"
    );
    Error::Limited { why, retry_seconds }
}

/// Refuses a host that has not reported for a day, if the others fill the limit. `now` is in Unix seconds.
pub async fn admit_host(
    pool: &PgPool,
    organisation: OrganisationId,
    key: &str,
    now: i64,
) -> Result<()> {
    let query = sqlx::query_scalar::<_, i32>(
        "SELECT hosts FROM organisations WHERE id = $1 AND CASE WHEN hosts IS NOT NULL THEN
             NOT EXISTS (SELECT FROM hosts WHERE organisation_id = $1 AND key = $2 AND received_at > $3)
             AND hosts <= (SELECT count(*) FROM hosts WHERE organisation_id = $1 AND received_at > $3) END",
    );
    match query.bind(organisation).bind(key).bind(now - DAY_SECONDS).fetch_optional(pool).await? {
        Some(most) => Err(reached("hosts", most, "stop another host for a day", RETRY_SECONDS)),
        None => Ok(()),
    }
}

/// Counts those of the distinct tags that are new, or refuses them all.
pub async fn admit_tags(
    pool: &PgPool,
    organisation: OrganisationId,
    (keys, values): (Vec<&str>, Vec<&str>),
    now: i64,
) -> Result<()> {
    let query = sqlx::query_scalar::<_, i32>(
        "WITH new AS (
             SELECT count(*) FROM unnest($2::text[], $3::text[]) AS sent (key, value) WHERE NOT EXISTS (
                 SELECT FROM tags WHERE organisation_id = $1 AND (tags.key, tags.value) = (sent.key, sent.value))
         ), counted AS (
             UPDATE organisations SET tag_day = $4, tag_count = tag_count * (tag_day = $4)::integer + count
             FROM new WHERE id = $1 AND count > 0
               AND coalesce(tag_count * (tag_day = $4)::integer + count <= new_tags_per_day, true)
             RETURNING id)
         SELECT new_tags_per_day FROM organisations, new
         WHERE id = $1 AND count > 0 AND NOT EXISTS (SELECT FROM counted)",
    );
    let query = query.bind(organisation).bind(keys).bind(values).bind(now / DAY_SECONDS);
    let fix = "stop sending tags that differ for every job";
    match query.fetch_optional(pool).await? {
        Some(most) => Err(reached("new_tags_per_day", most, fix, RETRY_SECONDS)),
        None => Ok(()),
    }
}

/// How much of the limits on hosts and tags is taken.
pub async fn taken(pool: &PgPool, organisation: OrganisationId, now: i64) -> Result<(i64, i64)> {
    let query = sqlx::query_as(
        "SELECT (SELECT count(*) FROM hosts WHERE organisation_id = $1 AND received_at > $2),
                tag_count * (tag_day = $3)::integer FROM organisations WHERE id = $1",
    );
    Ok(query
        .bind(organisation)
        .bind(now - DAY_SECONDS)
        .bind(now / DAY_SECONDS)
        .fetch_one(pool)
        .await?)
}
