//! The latest state of each host, and when it was silent.

use chrono::{DateTime, Utc};
use futures_util::{Stream, TryStreamExt};
use gpuherd_protocol::{Host, Tags};
use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use utoipa::ToSchema;

use super::inventory::Gpu;
use super::{DAY, GONE_AFTER_SECONDS, HostPlace, SILENT_AFTER_SECONDS, Store, Window};
use crate::accounts::OrganisationId;
use crate::database::cut_to_page;
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema, sqlx::Type)]
#[serde(rename_all = "snake_case")]
#[sqlx(type_name = "text", rename_all = "snake_case")]
pub enum Presence {
    Present,
    /// No sample for three intervals, and at least two minutes.
    Silent,
    /// Somebody said so, or it is ephemeral and has been silent for 15 minutes.
    Gone,
}

/// What a host's silence means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, sqlx::Type)]
#[serde(rename_all = "snake_case")]
#[sqlx(type_name = "text", rename_all = "snake_case")]
pub enum Life {
    /// It should always report.
    Permanent,
    /// Autoscaled or spot: it is gone after 15 silent minutes.
    Ephemeral,
    /// A workstation: it may be switched off, and stays out of the headline waste.
    Personal,
}

impl Life {
    pub const ALL: [Self; 3] = [Self::Permanent, Self::Ephemeral, Self::Personal];

    pub fn name(self) -> &'static str {
        match self {
            Self::Permanent => "permanent",
            Self::Ephemeral => "ephemeral",
            Self::Personal => "personal",
        }
    }
}

/// A host as its newest sample described it.
#[derive(Debug, Serialize, ToSchema, sqlx::FromRow)]
pub struct HostStatus {
    #[serde(flatten)]
    #[sqlx(json, rename = "description")]
    pub host: Host,
    pub presence: Presence,
    pub life: Life,
    pub last_sample_at: DateTime<Utc>,
    /// GPUs in the newest sample that had any.
    pub device_count: i32,
    /// As it last listed them, with those that are lost.
    #[sqlx(json)]
    pub devices: Vec<Gpu>,
    #[serde(skip)]
    pub number: i64,
    #[serde(skip)]
    #[sqlx(flatten)]
    pub trace: Trace,
}

/// What the rules need to know of a host, beyond what it says of itself.
#[derive(Debug, Default, sqlx::FromRow)]
pub struct Trace {
    pub block: i32,
    pub interval_seconds: i32,
    pub received_at: i64,
    /// Of its newest sample that had GPUs.
    pub last_reading: Option<i64>,
    /// In its newest sample.
    pub workload_ids: Vec<i64>,
}

/// What a query needs to know of a host.
#[derive(Debug, sqlx::FromRow)]
pub struct HostBrief {
    /// The number that was asked for. An imported host answers as its agent's, if it has one.
    pub asked: i64,
    pub number: i64,
    pub id: String,
    pub name: String,
    pub personal: bool,
    #[sqlx(json(nullable))]
    pub assigned_tags: Option<Tags>,
}

/// Fields that are left out stay as they are.
#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct HostChange {
    pub life: Option<Life>,
    /// Gone since its last sample, and until it reports again.
    pub gone: Option<bool>,
}

/// A stretch in which a host reported no GPUs, with the GPUs that it last had.
pub struct Silence {
    pub host_id: i64,
    pub window: Window,
    pub device_ids: Vec<i64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Which<'a> {
    All,
    /// Silent when it should not be, or reporting a problem.
    Troubled,
    /// With this text in its name, in any case.
    Named(&'a str),
    Id(&'a str),
}

/// How long a host may be quiet before it is silent.
pub fn patience_seconds(interval_seconds: i32) -> i64 {
    SILENT_AFTER_SECONDS.max(3 * i64::from(interval_seconds))
}

/// In the order first seen, starting after the host numbered `after`.
pub async fn list(
    store: &Store,
    organisation: OrganisationId,
    which: Which<'_>,
    after: i64,
    limit: usize,
) -> Result<Vec<HostStatus>> {
    let query = sqlx::query_as(
        "SELECT id AS number, presence, kind.life,
                coalesce((SELECT jsonb_set(description, '{tags}', tags || coalesce(description -> 'tags', '{}'))
                          FROM assigned_tags WHERE organisation_id = $1 AND host = description ->> 'name'),
                         description) AS description,
                to_timestamp(last_sample_time) AS last_sample_at,
                cardinality(device_ids) AS device_count,
                coalesce(inventory -> 'gpus', '[]') AS devices,
                block, interval_seconds, received_at, upper(reported) - $3 AS last_reading,
                workload_ids
         FROM hosts,
              coalesce(hosts.life, CASE WHEN description ? 'ephemeral' THEN 'ephemeral'
                                        ELSE 'permanent' END) AS kind (life),
              LATERAL (SELECT CASE
                  WHEN last_sample_time = ANY(gone_after) THEN 'gone'
                  WHEN kind.life = 'ephemeral' AND $2 - last_sample_time >= $7 THEN 'gone'
                  WHEN $2 - last_sample_time >= greatest(3 * interval_seconds, $3) THEN 'silent'
                  ELSE 'present' END) AS state (presence)
         WHERE organisation_id = $1 AND id > $4 AND description IS NOT NULL
           AND (same_as IS NULL OR $9::text IS NOT NULL)
           AND (NOT $5 OR presence = 'silent' AND kind.life = 'permanent'
                       OR presence = 'present' AND description ? 'problems')
           AND ($8::text IS NULL OR strpos(lower(description ->> 'name'), lower($8)) > 0)
           AND ($9::text IS NULL OR key = $9)
         ORDER BY id LIMIT $6",
    )
    .bind(organisation)
    .bind(store.clock.unix())
    .bind(SILENT_AFTER_SECONDS)
    .bind(after)
    .bind(which == Which::Troubled)
    .bind(limit as i64)
    .bind(GONE_AFTER_SECONDS)
    .bind(if let Which::Named(text) = which { Some(text) } else { None })
    .bind(if let Which::Id(id) = which { Some(id) } else { None });
    Ok(query.fetch_all(&store.pool).await?)
}

/// One page of [`list`], and the cursor of the next.
pub async fn page(
    store: &Store,
    organisation: OrganisationId,
    which: Which<'_>,
    after: i64,
    limit: usize,
) -> Result<(Vec<HostStatus>, Option<String>)> {
    let mut hosts = list(store, organisation, which, after, limit + 1).await?;
    let next = cut_to_page(&mut hosts, limit).map(|host| host.number.to_string());
    Ok((hosts, next))
}

pub async fn get(store: &Store, organisation: OrganisationId, id: &str) -> Result<HostStatus> {
    let missing = || Error::NotFound(format!("host: none has the id {id:?}; search for its name"));
    list(store, organisation, Which::Id(id), 0, 1).await?.pop().ok_or_else(missing)
}

/// The host that last listed this GPU, if one still does.
pub async fn with_gpu(
    store: &Store,
    organisation: OrganisationId,
    uuid: &str,
) -> Result<Option<HostStatus>> {
    let query = sqlx::query_scalar(
        "SELECT key FROM hosts
         WHERE id IN (SELECT host_id FROM devices WHERE organisation_id = $1 AND uuid = $2)
           AND inventory -> 'gpus' @> jsonb_build_array(jsonb_build_object('uuid', $2))
         ORDER BY last_sample_time DESC LIMIT 1",
    );
    let id: Option<String> =
        query.bind(organisation).bind(uuid).fetch_optional(&store.pool).await?;
    let Some(id) = id else { return Ok(None) };
    Ok(list(store, organisation, Which::Id(&id), 0, 1).await?.pop())
}

/// Those that are not gone and have a sample in the last day. One whose clock is behind looks silent.
pub fn recent(
    store: &Store,
    organisation: OrganisationId,
) -> impl Stream<Item = sqlx::Result<Host>> {
    let query = sqlx::query_scalar(
        "SELECT description FROM hosts
         WHERE organisation_id = $1 AND last_sample_time <> ALL(gone_after)
           AND $2 - last_sample_time
               < CASE WHEN coalesce(life = 'ephemeral', description ? 'ephemeral') THEN $3 ELSE $4 END",
    );
    let query =
        query.bind(organisation).bind(store.clock.unix()).bind(GONE_AFTER_SECONDS).bind(DAY);
    query.fetch(&store.pool).map_ok(|Json(host)| host)
}

pub async fn change(
    store: &Store,
    organisation: OrganisationId,
    id: &str,
    change: HostChange,
) -> Result<HostStatus> {
    let query = sqlx::query(
        "UPDATE hosts SET changed_by = pg_current_xact_id()::text::bigint,
             life = coalesce($3, life), gone_after = CASE
             WHEN $4 IS NULL OR imported IS NOT NULL THEN gone_after
             WHEN $4 THEN array_remove(gone_after, last_sample_time) || last_sample_time
             ELSE array_remove(gone_after, last_sample_time) END
         WHERE organisation_id = $1 AND key = $2 AND description IS NOT NULL",
    );
    query
        .bind(organisation)
        .bind(id)
        .bind(change.life)
        .bind(change.gone)
        .execute(&store.pool)
        .await?;
    get(store, organisation, id).await
}

/// Those of them that have missed a sample.
pub async fn mark_gone_if_quiet(
    store: &Store,
    organisation: OrganisationId,
    ids: &[&str],
) -> Result<()> {
    let query = sqlx::query(
        "UPDATE hosts SET changed_by = pg_current_xact_id()::text::bigint, gone_after = gone_after || last_sample_time
         WHERE organisation_id = $1 AND key = ANY($2) AND imported IS NULL
           AND last_sample_time <> ALL(gone_after) AND $3 - last_sample_time > 2 * interval_seconds",
    );
    query.bind(organisation).bind(ids).bind(store.clock.unix()).execute(&store.pool).await?;
    Ok(())
}

pub async fn briefs(
    store: &Store,
    organisation: OrganisationId,
    numbers: &[i64],
) -> Result<Vec<HostBrief>> {
    let query = sqlx::query_as(
        "WITH asked AS NOT MATERIALIZED (SELECT * FROM hosts WHERE organisation_id = $1 AND id = ANY($2))
         SELECT asked, id AS number, key AS id, coalesce(name, key) AS name,
                life IS NOT DISTINCT FROM 'personal' AS personal, tags AS assigned_tags
         FROM (SELECT id, id, key, description ->> 'name', life FROM asked WHERE same_as IS NULL
               UNION ALL
               SELECT asked.id, agent.id, agent.key, agent.description ->> 'name', agent.life
               FROM asked JOIN hosts AS agent ON agent.id = asked.same_as
               WHERE asked.same_as IS NOT NULL) AS shown (asked, id, key, name, life)
         LEFT JOIN assigned_tags ON organisation_id = $1 AND host = name",
    );
    Ok(query.bind(organisation).bind(numbers).fetch_all(&store.pool).await?)
}

/// The hosts with these ids, and those that have ever had one of these GPUs. An imported host counts
/// only if it has samples in the window.
pub async fn places(
    store: &Store,
    organisation: OrganisationId,
    ids: &[String],
    uuids: &[String],
    window: Window,
) -> Result<Vec<HostPlace>> {
    let query = sqlx::query_as(
        "WITH named AS (SELECT id FROM hosts WHERE organisation_id = $1 AND key = ANY($2))
         SELECT id, block FROM hosts WHERE coalesce(imported && int8range($4, $5), true) AND id IN (
             TABLE named
             UNION SELECT id FROM hosts WHERE same_as IN (TABLE named)
             UNION SELECT host_id FROM devices WHERE organisation_id = $1 AND uuid = ANY($3))",
    );
    let query = query.bind(organisation).bind(ids).bind(uuids);
    Ok(query.bind(window.from).bind(window.to).fetch_all(&store.pool).await?)
}

/// Whether any sample after `from` is longer than a minute.
pub async fn has_long_samples(
    store: &Store,
    organisation: OrganisationId,
    from: i64,
) -> Result<bool> {
    let query = sqlx::query_scalar(
        "SELECT EXISTS (SELECT FROM hosts WHERE organisation_id = $1 AND last_long_sample_time > $2)",
    );
    Ok(query.bind(organisation).bind(from).fetch_one(&store.pool).await?)
}

/// The part of the window between the fleet's first sample and its last.
pub async fn reported_part(
    store: &Store,
    organisation: OrganisationId,
    window: Window,
) -> Result<Window> {
    let query = sqlx::query_as(
        "SELECT greatest(min(lower(coalesce(imported, reported))), $2), least(max(last_sample_time), $3)
         FROM hosts WHERE organisation_id = $1",
    );
    let (from, to) =
        query.bind(organisation).bind(window.from).bind(window.to).fetch_one(&store.pool).await?;
    Ok(Window { from, to })
}

/// Every gap since a host's first GPU sample that was long enough to make it silent, cut to the
/// window and less what an import has filled. A gone host accrues nothing, and a personal one may be off.
pub async fn silences(
    store: &Store,
    organisation: OrganisationId,
    window: Window,
) -> Result<Vec<Silence>> {
    let rows: Vec<(i64, Vec<i64>, i64, i64)> = sqlx::query_as(
        "SELECT id, device_ids, lower(unknown), upper(unknown) FROM (
         SELECT id, device_ids, int8multirange(int8range(greatest(since, $2), least(until, $3)))
         FROM hosts,
              unnest(int8multirange(int8range(lower(reported), NULL)) - reported) AS gap,
              LATERAL (SELECT lower(gap) - $5, least(upper(gap), $4, CASE
                  WHEN coalesce(life = 'ephemeral', description ? 'ephemeral')
                  THEN lower(gap) - $5 + $6 END)) AS silence (since, until)
         WHERE organisation_id = $1 AND NOT isempty(reported)
           AND life IS DISTINCT FROM 'personal'
           -- Most hosts reported throughout, which is quick to see.
           AND NOT reported @> int8range(least(greatest($2, lower(reported)), $3, $4),
                                         least($3 + $5, $4 + 1))
           AND NOT int8range(since, upper(gap)) @> ANY(gone_after)
           AND until - since >= greatest(3 * interval_seconds, $5)
           AND since < $3 AND until > $2) AS silent (id, device_ids, quiet),
         unnest(quiet - (SELECT coalesce(range_agg(imported), '{}') FROM hosts
                         WHERE same_as = silent.id)) AS unknown",
    )
    .bind(organisation)
    .bind(window.from)
    .bind(window.to)
    .bind(store.clock.unix())
    .bind(SILENT_AFTER_SECONDS)
    .bind(GONE_AFTER_SECONDS)
    .fetch_all(&store.pool)
    .await?;
    let silence = |(host_id, device_ids, from, to)| Silence {
        host_id,
        window: Window { from, to },
        device_ids,
    };
    Ok(rows.into_iter().map(silence).collect())
}

/// The models in the fleet now, by name.
pub async fn models(store: &Store, organisation: OrganisationId) -> Result<Vec<String>> {
    let models = sqlx::query_scalar(
        "SELECT DISTINCT tags ->> 'model' FROM hosts
         JOIN devices ON devices.id = ANY(device_ids)
         JOIN tag_sets ON tag_sets.id = tag_set_id
         WHERE hosts.organisation_id = $1 ORDER BY 1 LIMIT 1000",
    );
    Ok(models.bind(organisation).fetch_all(&store.pool).await?)
}
