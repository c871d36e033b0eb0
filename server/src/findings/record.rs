//! Findings as a pass reads and writes them.

use gpuherd_protocol::Tags;
use sqlx::types::Json;
use sqlx::{PgConnection, PgPool};

use super::case::Member;
use super::finding::{Description, Resolution};
use super::rule::Severity;
use crate::accounts::OrganisationId;
use crate::error::Result;
use crate::telemetry::DAY;

/// Times are Unix seconds.
#[derive(Clone, Debug, Default, sqlx::FromRow, serde::Serialize)]
pub struct Record {
    /// 0 until it is stored.
    pub id: i64,
    pub rule: String,
    pub key: String,
    pub first_seen: i64,
    pub last_seen: i64,
    /// `None` while it waits out its hold time.
    pub opened_at: Option<i64>,
    pub revision: i32,
    #[sqlx(json)]
    pub description: Description,
    #[sqlx(json)]
    pub members: Vec<Member>,
    pub gravity: i16,
    pub monthly_saving: Option<f64>,
    #[sqlx(json)]
    pub tags: Tags,
    /// It is not read back. In a record that this pass has not described it is empty, and not written.
    #[sqlx(skip)]
    pub reach: Vec<String>,
    /// Snoozed or muted.
    #[sqlx(skip)]
    pub is_quiet: bool,
    #[sqlx(skip)]
    pub is_changed: bool,
}

/// A finding that cleared, whose evidence must not open it again.
#[derive(Clone, Debug, sqlx::FromRow)]
pub struct Cleared {
    pub rule: String,
    pub key: String,
    pub last_seen: i64,
    pub resolved_at: i64,
    #[sqlx(json)]
    pub devices: Vec<String>,
}

pub fn gravity(severity: Severity) -> i16 {
    severity as i16
}

pub async fn unresolved(db: &PgPool, organisation: OrganisationId) -> Result<Vec<Record>> {
    let query = sqlx::query_as(
        "SELECT id, rule, key, revision, description, members, gravity, monthly_saving, tags,
                extract(epoch FROM first_seen)::bigint AS first_seen,
                extract(epoch FROM last_seen)::bigint AS last_seen,
                extract(epoch FROM opened_at)::bigint AS opened_at
         FROM findings WHERE organisation_id = $1 AND resolved_at IS NULL",
    );
    Ok(query.bind(organisation).fetch_all(db).await?)
}

/// As far back as a pass reads metrics.
pub async fn cleared(db: &PgPool, organisation: OrganisationId, now: i64) -> Result<Vec<Cleared>> {
    let query = sqlx::query_as(
        "SELECT rule, key, description -> 'devices' AS devices,
                extract(epoch FROM last_seen)::bigint AS last_seen,
                extract(epoch FROM resolved_at)::bigint AS resolved_at
         FROM findings
         WHERE organisation_id = $1 AND resolved_at > to_timestamp($2) AND resolution = 'cleared'
         ORDER BY findings.resolved_at DESC LIMIT 20000",
    );
    Ok(query.bind(organisation).bind(now - 2 * DAY).fetch_all(db).await?)
}

/// One that never opened leaves no trace.
pub async fn resolve(
    db: &mut PgConnection,
    closed: &[(Record, Resolution)],
    now: i64,
) -> Result<()> {
    if closed.is_empty() {
        return Ok(());
    }
    let (ids, resolutions): (Vec<_>, Vec<_>) =
        closed.iter().map(|(record, why)| (record.id, Json(why))).unzip();
    let query = sqlx::query(
        "WITH pending AS (DELETE FROM findings WHERE id = ANY($1) AND opened_at IS NULL)
         UPDATE findings SET resolved_at = to_timestamp($3), resolution = why #>> '{}', members = '[]'
         FROM unnest($1, $2) AS closed (id, why)
         WHERE findings.id = closed.id AND opened_at IS NOT NULL",
    );
    query.bind(ids).bind(resolutions).bind(now).execute(db).await?;
    Ok(())
}

/// Writes those that changed, and gives the new ones their ids.
pub async fn save(
    db: &mut PgConnection,
    organisation: OrganisationId,
    records: &mut [Record],
) -> Result<()> {
    const WRITTEN_TOGETHER: usize = 200;
    let mut changed = Vec::from_iter(records.iter_mut().filter(|record| record.is_changed));
    for batch in changed.chunks_mut(WRITTEN_TOGETHER) {
        let query = sqlx::query_as(
            "WITH new AS (
                 SELECT * FROM jsonb_to_recordset($2) AS new (
                     id bigint, rule text, key text, first_seen bigint, last_seen bigint,
                     opened_at bigint, revision integer, description jsonb, members jsonb,
                     gravity smallint, monthly_saving double precision, tags jsonb, reach text[])
             ), changed AS (
                 UPDATE findings SET
                     first_seen = to_timestamp(new.first_seen), last_seen = to_timestamp(new.last_seen),
                     opened_at = to_timestamp(new.opened_at), revision = new.revision,
                     acknowledged_at = CASE WHEN findings.revision = new.revision THEN acknowledged_at END,
                     snoozed_until = CASE WHEN findings.revision = new.revision THEN snoozed_until END,
                     description = new.description, members = new.members, gravity = new.gravity,
                     monthly_saving = new.monthly_saving, tags = new.tags,
                     reach = coalesce(nullif(new.reach, '{}'), findings.reach)
                 FROM new WHERE findings.id = new.id AND organisation_id = $1)
             INSERT INTO findings (organisation_id, rule, key, first_seen, last_seen, opened_at,
                                   description, members, gravity, monthly_saving, tags, reach)
             SELECT $1, rule, key, to_timestamp(first_seen), to_timestamp(last_seen),
                    to_timestamp(opened_at), description, members, gravity, monthly_saving, tags, reach
             FROM new WHERE id = 0 RETURNING id, rule, key",
        );
        let query = query.bind(organisation).bind(serde_json::json!(batch));
        let added: Vec<(i64, String, String)> = query.fetch_all(&mut *db).await?;
        for (id, rule, key) in added {
            let own = batch.iter_mut().find(|own| own.rule == rule && own.key == key);
            own.into_iter().for_each(|own| own.id = id);
        }
    }
    Ok(())
}
