//! What is known of each workload, apart from its figures.

use chrono::{DateTime, Utc};
use gpuherd_protocol::Tags;
use serde::Serialize;
use utoipa::ToSchema;

use super::{Level, SILENT_AFTER_SECONDS, Store, Window};
use crate::accounts::OrganisationId;
use crate::error::Result;

#[derive(Clone, Debug, Serialize, ToSchema, sqlx::FromRow)]
pub struct WorkloadEntry {
    /// gpuherd's own, for `/workloads/{number}` and the `workload` parameter.
    pub number: i64,
    /// As its host gave it, such as a job id.
    pub id: String,
    pub cluster: Option<String>,
    /// Null if no batch has described it.
    pub kind: Option<String>,
    pub name: String,
    /// Its own newest tags.
    #[sqlx(json)]
    #[schema(value_type = BTreeMap<String, String>)]
    pub tags: Tags,
    pub started_at: DateTime<Utc>,
    /// When it was last seen. Null while it runs.
    pub ended_at: Option<DateTime<Utc>>,
    #[serde(skip)]
    pub blocks: Vec<i32>,
}

/// A workload runs while the newest sample of some present host has it.
pub async fn entries(
    store: &Store,
    organisation: OrganisationId,
    numbers: &[i64],
) -> Result<Vec<WorkloadEntry>> {
    let query = sqlx::query_as(
        "WITH seen AS (
             SELECT workload, max(last_sample_time) AS time,
                    bool_or($3 - last_sample_time < greatest(3 * interval_seconds, $4)) AS running
             FROM hosts, unnest(workload_ids) AS workload
             WHERE organisation_id = $1 AND workload = ANY($2) GROUP BY workload)
         SELECT workloads.id AS number, key AS id, nullif(cluster, '') AS cluster, kind,
                coalesce(name, key) AS name, tags, blocks, to_timestamp(first_time) AS started_at,
                CASE WHEN running IS NOT TRUE THEN to_timestamp(greatest(last_time, seen.time)) END
                    AS ended_at
         FROM workloads JOIN tag_sets ON tag_sets.id = tag_set_id
         LEFT JOIN seen ON workload = workloads.id
         WHERE workloads.organisation_id = $1 AND workloads.id = ANY($2)",
    );
    let query = query.bind(organisation).bind(numbers).bind(store.clock.unix());
    Ok(query.bind(SILENT_AFTER_SECONDS).fetch_all(&store.pool).await?)
}

/// The newest that match, with when each started. One word that is some workloads' whole id, or the
/// whole value of one of their tags, finds just those. Otherwise each word must be somewhere in a
/// workload's name, id or tags.
pub async fn search(
    store: &Store,
    organisation: OrganisationId,
    words: &[String],
    window: Window,
    limit: usize,
) -> Result<Vec<(i64, i64)>> {
    const EXACT: &str = "
        SELECT id, first_time FROM (
            SELECT id, first_time, last_time FROM workloads WHERE organisation_id = $1 AND key = ANY($2)
            UNION
            SELECT id, first_time, last_time FROM workloads WHERE tag_set_id = ANY(ARRAY(
                SELECT id FROM tag_sets WHERE organisation_id = $1 AND EXISTS (
                    SELECT FROM jsonb_each_text(tags) WHERE lower(value) = ANY($2))))) AS found
        WHERE last_time > $3 AND first_time < $4
        ORDER BY first_time DESC LIMIT $5";
    // Tag sets are far fewer than workloads, so each word is looked for in them first.
    const ANYWHERE: &str = "
        WITH words AS MATERIALIZED (
            SELECT lower(word) AS word, (
                SELECT range_agg(int8range(id, id, '[]')) FROM tag_sets
                WHERE organisation_id = $1 AND EXISTS (
                    SELECT FROM jsonb_each_text(tags)
                    WHERE strpos(lower(key || ':' || value), lower(word)) > 0)) AS owners
            FROM unnest($2) AS word)
        SELECT id, first_time FROM workloads
        WHERE organisation_id = $1 AND last_time > $3 AND first_time < $4
          AND NOT EXISTS (
              SELECT FROM words WHERE (owners @> tag_set_id) IS NOT TRUE
                AND strpos(lower(key || ' ' || coalesce(name, '')), word) = 0)
        ORDER BY first_time DESC LIMIT $5";
    let find = |sql: &'static str| {
        let query = sqlx::query_as(sql).bind(organisation).bind(words);
        let query = query.bind(window.from - Level::Quarter.seconds()).bind(window.to);
        query.bind(limit as i64).fetch_all(&store.pool)
    };
    let exact = if words.len() == 1 { find(EXACT).await? } else { Vec::new() };
    Ok(if exact.is_empty() { find(ANYWHERE).await? } else { exact })
}

/// A workload's first and last moments, in Unix seconds.
#[derive(sqlx::FromRow)]
pub struct Lifetime {
    pub number: i64,
    pub first_time: i64,
    pub last_time: i64,
    /// Where it is one of gpuherd's own.
    pub allocation: Option<i64>,
}

/// Lighter than [`entries`], for hundreds of thousands.
pub async fn lives(
    store: &Store,
    organisation: OrganisationId,
    numbers: &[i64],
) -> Result<Vec<Lifetime>> {
    let query = sqlx::query_as(
        "WITH seen AS (SELECT workload, max(last_sample_time) AS time
                       FROM hosts, unnest(workload_ids) AS workload WHERE organisation_id = $1 GROUP BY workload)
         SELECT id AS number, first_time, greatest(last_time, seen.time) AS last_time,
                CASE WHEN kind = 'allocation' THEN substring(key FROM '^allocation-([0-9]{1,18})$')::bigint END AS allocation
         FROM workloads LEFT JOIN seen ON workload = id
         WHERE organisation_id = $1 AND id = ANY($2) ORDER BY id",
    );
    Ok(query.bind(organisation).bind(numbers).fetch_all(&store.pool).await?)
}
