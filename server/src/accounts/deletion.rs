//! Deleting an organisation, and clearing away what has expired.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use sqlx::{AssertSqlSafe, PgPool};
use tracing::{info, warn};

use super::{Access, OrganisationId, organisations};
use crate::clock::Clock;
use crate::database::{tables, within};
use crate::error::{Result, require};

/// Keeps each transaction short.
const ROWS_AT_ONCE: u64 = 10_000;
/// Work that was under way can still write for a while, so the clearing is repeated for this long.
const SETTLING: TimeDelta = TimeDelta::minutes(5);
/// The next pass goes on where this one was stopped.
const LONGEST_PASS: Duration = Duration::from_secs(600);

/// Shuts everybody out at once. [`forever`] then removes its rows. `name` must be its name.
pub async fn delete(pool: &PgPool, by: &Access, name: &str, now: DateTime<Utc>) -> Result<()> {
    let organisation = organisations::get(pool, by.organisation).await?;
    organisation.check_real()?;
    require!(
        name == organisation.name,
        "name: is not the organisation's; give that, to show that you mean it"
    );
    let query = sqlx::query(
        "WITH marked AS (UPDATE organisations SET deleted_at = $2, first = false, name = '' WHERE id = $1)
         DELETE FROM users WHERE id IN (SELECT user_id FROM members WHERE organisation_id = $1)
           AND NOT EXISTS (SELECT FROM members JOIN organisations ON organisations.id = organisation_id
                           WHERE user_id = users.id AND organisation_id <> $1 AND deleted_at IS NULL)",
    );
    query.bind(organisation.id).bind(now).execute(pool).await?;
    // Its audit log goes with it.
    info!(
        organisation = organisation.id.number(),
        actor = by.actor,
        action = "organisation.delete",
        name,
        "changed"
    );
    Ok(())
}

pub async fn forever(pool: &PgPool, clock: &Clock, audit_life: TimeDelta) {
    loop {
        tokio::time::sleep(Duration::from_secs(10)).await;
        if let Err(error) = within(LONGEST_PASS, clear(pool, clock.now(), audit_life)).await {
            warn!("deleted and expired rows were not cleared: {}", error.with_causes());
            tokio::time::sleep(Duration::from_secs(50)).await;
        }
    }
}

pub async fn clear(pool: &PgPool, now: DateTime<Utc>, audit_life: TimeDelta) -> Result<()> {
    let query = sqlx::query(
        "WITH sign_ins AS (DELETE FROM sign_ins WHERE expires_at <= $1),
              invitations AS (DELETE FROM invitations WHERE expires_at <= $1),
              attempts AS (DELETE FROM attempts WHERE expires_at <= $1)
         DELETE FROM audit_entries WHERE time < $2",
    );
    query.bind(now).bind(now - audit_life).execute(pool).await?;
    let query =
        sqlx::query_as("SELECT id, deleted_at FROM organisations WHERE deleted_at IS NOT NULL");
    let deleted: Vec<(OrganisationId, DateTime<Utc>)> = query.fetch_all(pool).await?;
    for (organisation, since) in deleted {
        for table in tables::of_tenants().rev() {
            empty(pool, organisation, table).await?;
        }
        if now - since > SETTLING {
            sqlx::query("DELETE FROM organisations WHERE id = $1")
                .bind(organisation)
                .execute(pool)
                .await?;
            info!(organisation = organisation.number(), "a deleted organisation's data is gone");
        }
    }
    Ok(())
}

async fn empty(pool: &PgPool, organisation: OrganisationId, table: &str) -> Result<()> {
    // Partition by partition, since a `ctid` names a row only within one.
    let query = sqlx::query_scalar(
        "SELECT oid::regclass::text FROM pg_class WHERE relkind = 'r'
           AND (oid = $1::regclass OR oid IN (SELECT relid FROM pg_partition_tree($1::regclass)))",
    );
    let parts: Vec<String> = query.bind(table).fetch_all(pool).await?;
    for part in parts {
        // Another replica may delete the same rows, so only seeing none shows that none is left.
        let sql = format!(
            "WITH batch AS (SELECT ARRAY(SELECT ctid FROM {part} WHERE organisation_id = $1 LIMIT {ROWS_AT_ONCE}) AS rows),
                  gone AS (DELETE FROM {part} WHERE ctid = ANY((SELECT rows FROM batch)::tid[]))
             SELECT cardinality(rows) > 0 FROM batch"
        );
        while sqlx::query_scalar(AssertSqlSafe(&*sql)).bind(organisation).fetch_one(pool).await? {}
    }
    Ok(())
}
