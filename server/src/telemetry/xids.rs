//! Faults that the driver logged, one row each. Their counts go through the rollups like any metric.

use chrono::{DateTime, Utc};
use gpuherd_protocol::Sample;
use serde::Serialize;
use sqlx::types::Json;
use utoipa::ToSchema;

use super::xid_codes::{self, XidMeaning};
use super::{HostPlace, Store, Window};
use crate::accounts::OrganisationId;
use crate::clock::from_unix;
use crate::error::Result;

#[derive(Debug, Serialize, ToSchema)]
pub struct LoggedXid {
    pub time: DateTime<Utc>,
    /// The host's id.
    pub host: String,
    pub uuid: String,
    pub code: u16,
    /// The driver's own words, where the agent could read the kernel log.
    pub message: String,
    #[serde(flatten)]
    pub explained: XidMeaning,
}

pub async fn record(
    store: &Store,
    organisation: OrganisationId,
    host: HostPlace,
    samples: &[Sample],
) -> Result<()> {
    let read = samples.iter().flat_map(|sample| &sample.devices).map(|own| (&own.uuid, &own.xids));
    let unread = samples.iter().flat_map(|sample| &sample.unread).map(|own| (&own.uuid, &own.xids));
    let xids = read.chain(unread).flat_map(|(uuid, xids)| xids.iter().map(move |xid| (uuid, xid)));
    let kept_from = store.clock.unix() - store.retention.rollup_seconds();
    let kept = xids.filter(|(_, xid)| xid.time.timestamp() >= kept_from);
    let (uuids, xids): (Vec<&str>, Vec<_>) = kept.map(|(id, xid)| (id.as_str(), Json(xid))).unzip();
    if !xids.is_empty() {
        let insert = sqlx::query(
            "INSERT INTO xids (organisation_id, host_id, uuid, time, code, message)
             SELECT $1, $2, new.uuid, time, code, coalesce(message, '')
             FROM unnest($3::text[], $4::jsonb[]) AS new (uuid, entry),
                  jsonb_populate_record(NULL::xids, entry)
             ORDER BY 3, 4, 5 ON CONFLICT DO NOTHING",
        );
        insert.bind(organisation).bind(host.id).bind(uuids).bind(xids).execute(&store.pool).await?;
    }
    Ok(())
}

/// Newest first. An empty list of hosts or devices is all of them.
pub async fn list(
    store: &Store,
    organisation: OrganisationId,
    window: Window,
    (hosts, uuids): (&[String], &[String]),
    limit: usize,
) -> Result<Vec<LoggedXid>> {
    let query = sqlx::query_as(
        "SELECT time, key AS host, uuid, code, message FROM xids JOIN hosts ON id = host_id
         WHERE xids.organisation_id = $1 AND time > $2 AND time <= $3
           AND (cardinality($4) = 0 OR key = ANY($4)) AND (cardinality($5) = 0 OR uuid = ANY($5))
         ORDER BY time DESC LIMIT $6",
    );
    let query = query.bind(organisation).bind(from_unix(window.from)).bind(from_unix(window.to));
    let rows = query.bind(hosts).bind(uuids).bind(limit as i64).fetch_all(&store.pool).await?;
    let logged = |(time, host, uuid, code, message): (_, _, _, i32, String)| {
        let code = code as u16;
        LoggedXid { time, host, uuid, code, explained: xid_codes::explain(code, &message), message }
    };
    Ok(rows.into_iter().map(logged).collect())
}

pub(super) async fn forget_before(store: &Store, time: i64) -> Result<()> {
    sqlx::query("DELETE FROM xids WHERE time < $1")
        .bind(from_unix(time))
        .execute(&store.pool)
        .await?;
    Ok(())
}
