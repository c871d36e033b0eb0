//! Whether the service keeps up, and how much room it takes.

use std::path::Path;

use serde::Serialize;
use utoipa::ToSchema;

use crate::accounts::OrganisationId;
use crate::accounts::limits::{self, Limits};
use crate::accounts::organisations::Organisation;
use crate::database::schema;
use crate::error::Result;
use crate::telemetry::Store;

/// A host that has sent nothing for longer is silent, not late.
const RECENT_SECONDS: i64 = 600;

#[derive(Debug, Serialize, ToSchema)]
pub struct Status {
    #[serde(flatten)]
    pub lags: Lags,
    pub limits: Limits,
    /// What counts against `limits.hosts`.
    pub hosts_in_a_day: i64,
    pub new_tags_today: i64,
    /// Only for the first organisation, which is the operator's.
    pub server: Option<ServerStatus>,
}

#[derive(Debug, Serialize, ToSchema, sqlx::FromRow)]
pub struct Lags {
    /// Those that have sent a batch in the last ten minutes.
    pub reporting_hosts: i64,
    /// The age of a host's newest sample when its last batch came, at the slowest of those hosts.
    pub ingest_lag_seconds: Option<f64>,
    pub median_ingest_lag_seconds: Option<f64>,
    /// Since the last batch of any host.
    pub quiet_seconds: Option<f64>,
    /// How long the oldest sample that no query shows yet has waited.
    pub rollup_lag_seconds: f64,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ServerStatus {
    pub version: &'static str,
    pub schema: i64,
    pub postgres_version: String,
    pub organisations: i64,
    /// Over all organisations.
    pub lags: Lags,
    pub disk: Disk,
}

#[derive(Debug, Serialize, ToSchema, sqlx::FromRow)]
pub struct Disk {
    /// The whole database, without the write-ahead log.
    pub database_bytes: i64,
    pub sample_bytes: i64,
    pub rollup_bytes: i64,
    /// Known only where the server runs its own Postgres.
    #[sqlx(skip)]
    pub free_bytes: Option<i64>,
}

impl Disk {
    pub fn parts(&self) -> [(&'static str, i64); 3] {
        let rest = (self.database_bytes - self.sample_bytes - self.rollup_bytes).max(0);
        [("samples", self.sample_bytes), ("rollups", self.rollup_bytes), ("other", rest)]
    }
}

pub async fn of(
    store: &Store,
    organisation: &Organisation,
    own_database: Option<&Path>,
) -> Result<Status> {
    let (hosts_in_a_day, new_tags_today) =
        limits::taken(&store.pool, organisation.id, store.clock.unix()).await?;
    Ok(Status {
        lags: lags(store, Some(organisation.id)).await?,
        limits: organisation.limits,
        hosts_in_a_day,
        new_tags_today,
        server: if organisation.is_operators() {
            Some(of_server(store, own_database).await?)
        } else {
            None
        },
    })
}

async fn of_server(store: &Store, own_database: Option<&Path>) -> Result<ServerStatus> {
    let query = sqlx::query_as(
        "SELECT split_part(current_setting('server_version'), ' ', 1), count(*) FROM organisations WHERE deleted_at IS NULL",
    );
    let (postgres_version, organisations) = query.fetch_one(&store.pool).await?;
    Ok(ServerStatus {
        version: env!("CARGO_PKG_VERSION"),
        schema: schema::newest(),
        postgres_version,
        organisations,
        lags: lags(store, None).await?,
        disk: disk(store, own_database).await?,
    })
}

/// Of one organisation, or of all.
pub async fn lags(store: &Store, organisation: Option<OrganisationId>) -> Result<Lags> {
    let query = sqlx::query_as(
        "SELECT count(lag) AS reporting_hosts, max(lag) AS ingest_lag_seconds,
                percentile_disc(0.5) WITHIN GROUP (ORDER BY lag) AS median_ingest_lag_seconds,
                $2 - max(least(received_at, $2))::float8 AS quiet_seconds,
                (SELECT greatest(round(extract(epoch FROM now() - min(marked_at)), 1), 0)::float8 FROM dirty
                 WHERE minutes <> 0 AND (organisation_id = $1 OR $1 IS NULL)) AS rollup_lag_seconds
         FROM hosts, LATERAL (SELECT CASE WHEN received_at > $2 - $3
                              THEN greatest(received_at - last_sample_time, 0)::float8 END) AS late (lag)
         WHERE last_sample_time IS NOT NULL AND imported IS NULL AND (organisation_id = $1 OR $1 IS NULL)",
    );
    Ok(query
        .bind(organisation)
        .bind(store.clock.unix())
        .bind(RECENT_SECONDS)
        .fetch_one(&store.pool)
        .await?)
}

pub async fn disk(store: &Store, own_database: Option<&Path>) -> Result<Disk> {
    let query = sqlx::query_as(
        "SELECT pg_database_size(current_database()) AS database_bytes,
                pg_total_relation_size('samples')
                    + (SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_partition_tree('chunks')) AS sample_bytes,
                (SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_partition_tree('rollups')) AS rollup_bytes",
    );
    let room = own_database.and_then(|dir| nix::sys::statvfs::statvfs(dir).ok());
    let free_bytes = room.map(|disk| disk.blocks_available() as i64 * disk.fragment_size() as i64);
    Ok(Disk { free_bytes, ..query.fetch_one(&store.pool).await? })
}
