//! The `clusters` table: each cluster as its connector last reported it.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use gpuherd_protocol::clusters::{Report, System};
use serde::Serialize;
use sqlx::types::Json;
use sqlx::{PgConnection, PgPool};
use utoipa::ToSchema;

pub use super::load::ClusterPool;
use crate::accounts::OrganisationId;
use crate::allocations::nodes::Identity;
use crate::error::{Error, Result};
use crate::telemetry::{HOUR, SILENT_AFTER_SECONDS, Store, hosts};

const MOST_CLUSTERS: i64 = 200;
/// After this much silence, another cluster may take over a name.
const NAME_KEPT_SECONDS: i64 = 600;

#[derive(Debug, Serialize, ToSchema, sqlx::FromRow)]
pub struct Cluster {
    pub name: String,
    #[sqlx(json)]
    pub system: System,
    pub first_reported_at: DateTime<Utc>,
    pub reported_at: DateTime<Utc>,
    /// Its connector has not reported for two minutes. Its jobs are shown as they were then.
    pub silent: bool,
    /// Waiting jobs that did not fit its last report.
    pub omitted_jobs: i64,
    #[sqlx(json)]
    pub pools: Vec<ClusterPool>,
}

/// Times are Unix seconds.
#[derive(sqlx::FromRow)]
pub(super) struct Row {
    #[sqlx(json)]
    system: System,
    instance: String,
    pub reported_at: i64,
    pub sampled_at: i64,
    omitted_jobs: i64,
    #[sqlx(json)]
    pools: Vec<ClusterPool>,
    /// The ids of its nodes' agents.
    agents: Vec<String>,
    /// Those whose nodes were lately removed, each with when.
    #[sqlx(json)]
    departed: BTreeMap<String, i64>,
}

impl Row {
    pub fn after(
        mut self,
        report: &Report,
        nodes: &[Identity],
        pools: Vec<ClusterPool>,
        now: i64,
        is_sampled: bool,
    ) -> Self {
        let mut agents = Vec::from_iter(nodes.iter().filter_map(|node| node.agent.clone()));
        agents.sort_unstable();
        self.departed.extend(self.agents.into_iter().map(|id| (id, now)));
        self.departed.retain(|id, time| agents.binary_search(id).is_err() && now - *time < HOUR);
        Self {
            system: report.system,
            instance: report.instance.clone(),
            reported_at: now,
            sampled_at: if is_sampled { now } else { self.sampled_at },
            omitted_jobs: report.omitted_jobs.into(),
            pools,
            agents,
            departed: self.departed,
        }
    }

    /// An agent can outlive its node by some samples, and each of those would bring its host back.
    pub async fn mark_the_departed_gone(
        &self,
        store: &Store,
        organisation: OrganisationId,
    ) -> Result<()> {
        match self.departed.is_empty() {
            true => Ok(()),
            false => {
                hosts::mark_gone_if_quiet(
                    store,
                    organisation,
                    &Vec::from_iter(self.departed.keys().map(String::as_str)),
                )
                .await
            }
        }
    }
}

/// Makes the row if there is none.
pub(super) async fn lock(
    db: &mut PgConnection,
    organisation: OrganisationId,
    name: &str,
    report: &Report,
    now: i64,
) -> Result<Row> {
    let query = sqlx::query(
        "INSERT INTO clusters (organisation_id, name, system, instance, first_reported_at, reported_at)
         SELECT $1, $2, $3, $4, $5, $5 WHERE (SELECT count(*) FROM clusters WHERE organisation_id = $1) < $6
         ON CONFLICT DO NOTHING",
    );
    let query =
        query.bind(organisation).bind(name).bind(Json(report.system)).bind(&report.instance);
    query.bind(now).bind(MOST_CLUSTERS).execute(&mut *db).await?;
    let query = sqlx::query_as(
        "SELECT * FROM clusters WHERE organisation_id = $1 AND name = $2 FOR UPDATE",
    );
    let full =
        || Error::Conflict(format!("name: there are {MOST_CLUSTERS} clusters already; remove one"));
    let row: Row =
        query.bind(organisation).bind(name).fetch_optional(db).await?.ok_or_else(full)?;
    if (row.system, &row.instance) != (report.system, &report.instance)
        && now - row.reported_at < NAME_KEPT_SECONDS
    {
        return Err(Error::Conflict(format!(
            "name: another cluster reports as {name:?}; give this one a name of its own, or remove the other"
        )));
    }
    Ok(row)
}

pub(super) async fn write(
    db: &mut PgConnection,
    organisation: OrganisationId,
    name: &str,
    row: &Row,
) -> Result<()> {
    // A long list that is set to itself is not stored again.
    let query = sqlx::query(
        "UPDATE clusters SET system = $3, instance = $4, reported_at = $5, sampled_at = $6, omitted_jobs = $7,
             pools = $8, agents = CASE WHEN agents = $9 THEN agents ELSE $9 END, departed = $10
         WHERE organisation_id = $1 AND name = $2",
    );
    let query = query.bind(organisation).bind(name).bind(Json(row.system)).bind(&row.instance);
    let query = query
        .bind(row.reported_at)
        .bind(row.sampled_at)
        .bind(row.omitted_jobs)
        .bind(Json(&row.pools));
    query.bind(&row.agents).bind(Json(&row.departed)).execute(db).await?;
    Ok(())
}

/// Returns when it last reported.
pub(super) async fn delete(
    db: &mut PgConnection,
    organisation: OrganisationId,
    name: &str,
) -> Result<i64> {
    let query = sqlx::query_scalar(
        "DELETE FROM clusters WHERE organisation_id = $1 AND name = $2 RETURNING reported_at",
    );
    let missing = || {
        Error::NotFound(format!(
            "name: no connector has reported a cluster {name:?}; list them to find it"
        ))
    };
    query.bind(organisation).bind(name).fetch_optional(db).await?.ok_or_else(missing)
}

/// By name.
pub async fn list(pool: &PgPool, organisation: OrganisationId, now: i64) -> Result<Vec<Cluster>> {
    let query = sqlx::query_as(
        "SELECT name, system, to_timestamp(first_reported_at) AS first_reported_at,
                to_timestamp(reported_at) AS reported_at, $2 - reported_at >= $3 AS silent, omitted_jobs, pools
         FROM clusters WHERE organisation_id = $1 ORDER BY name",
    );
    Ok(query.bind(organisation).bind(now).bind(SILENT_AFTER_SECONDS).fetch_all(pool).await?)
}
