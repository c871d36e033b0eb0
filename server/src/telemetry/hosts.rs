//! The latest state of each host, and when it was silent.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use gpuherd_protocol::Host;
use serde::Serialize;
use sqlx::types::Json;
use utoipa::ToSchema;

use super::{Store, Window};
use crate::accounts::OrganisationId;
use crate::clock::from_unix;
use crate::error::Result;

/// A host is silent after three intervals, and never sooner than this.
pub(super) const SILENT_AFTER_SECONDS: i64 = 120;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    Present,
    /// No sample for three intervals, and at least two minutes.
    Silent,
}

/// A host as its newest sample described it.
#[derive(Debug, Serialize, ToSchema)]
pub struct HostStatus {
    #[serde(flatten)]
    pub host: Host,
    pub presence: Presence,
    pub last_sample_at: DateTime<Utc>,
    /// GPUs in the newest sample that had any.
    pub device_count: i32,
    #[serde(skip)]
    pub number: i64,
}

/// A stretch in which a host reported no GPUs, with the GPUs that it last had.
pub struct Silence {
    pub host_id: i64,
    pub window: Window,
    pub device_ids: Vec<i64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Which {
    All,
    /// Silent, or reporting a problem.
    Troubled,
}

/// In the order first seen, starting after the host numbered `after`.
pub async fn list(
    store: &Store,
    organisation: OrganisationId,
    which: Which,
    after: i64,
    limit: usize,
) -> Result<Vec<HostStatus>> {
    let rows: Vec<(i64, Json<Host>, i64, i32, bool)> = sqlx::query_as(
        "SELECT id, description, last_sample_time, cardinality(device_ids), silent
         FROM hosts, LATERAL (
             SELECT $2 - last_sample_time >= greatest(3 * interval_seconds, $3)) AS state (silent)
         WHERE organisation_id = $1 AND id > $4 AND description IS NOT NULL
           AND ($5 OR silent OR description ? 'problems')
         ORDER BY id LIMIT $6",
    )
    .bind(organisation)
    .bind(store.clock.unix())
    .bind(SILENT_AFTER_SECONDS)
    .bind(after)
    .bind(which == Which::All)
    .bind(limit as i64)
    .fetch_all(&store.pool)
    .await?;
    let status = |(number, Json(host), time, device_count, silent)| HostStatus {
        host,
        presence: if silent { Presence::Silent } else { Presence::Present },
        last_sample_at: from_unix(time),
        device_count,
        number,
    };
    Ok(rows.into_iter().map(status).collect())
}

/// Each host's own id and its name, by number.
pub async fn names(
    store: &Store,
    organisation: OrganisationId,
    numbers: &[i64],
) -> Result<HashMap<i64, (String, String)>> {
    let rows: Vec<(i64, String, String)> = sqlx::query_as(
        "SELECT id, key, coalesce(description ->> 'name', key) FROM hosts
         WHERE organisation_id = $1 AND id = ANY($2)",
    )
    .bind(organisation)
    .bind(numbers)
    .fetch_all(&store.pool)
    .await?;
    Ok(rows.into_iter().map(|(number, key, name)| (number, (key, name))).collect())
}

/// Every gap since a host's first GPU sample that was long enough to make it silent, whole, and cut
/// to the window.
pub async fn silences(
    store: &Store,
    organisation: OrganisationId,
    window: Window,
) -> Result<Vec<Silence>> {
    let rows: Vec<(i64, Vec<i64>, i64, i64)> = sqlx::query_as(
        "SELECT id, device_ids, greatest(since, $2), least(until, $3)
         FROM hosts,
              unnest(int8multirange(int8range(lower(reported), NULL)) - reported) AS gap,
              LATERAL (SELECT lower(gap) - $5, least(upper(gap), $4)) AS silence (since, until)
         WHERE organisation_id = $1 AND NOT isempty(reported)
           AND until - since >= greatest(3 * interval_seconds, $5)
           AND since < $3 AND until > $2",
    )
    .bind(organisation)
    .bind(window.from)
    .bind(window.to)
    .bind(store.clock.unix())
    .bind(SILENT_AFTER_SECONDS)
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
