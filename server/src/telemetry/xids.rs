//! Faults that the driver logged, one row each. Their counts go through the rollups like any metric.

use chrono::{DateTime, Utc};
use gpuherd_protocol::{Sample, Xid};
use serde::Serialize;
use sqlx::types::Json;
use utoipa::ToSchema;

use super::xid_codes::{self, XidClass, XidMeaning};
use super::{HostPlace, Store, Window};
use crate::accounts::OrganisationId;
use crate::clock::from_unix;
use crate::error::Result;
use crate::gate::Slot;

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

#[derive(Clone, Debug)]
pub struct BriefXid {
    /// Its number.
    pub host: i64,
    pub uuid: String,
    pub time: i64,
    pub code: u16,
    pub class: XidClass,
}

/// Returns whether any is a hardware fault.
pub async fn record(
    store: &Store,
    organisation: OrganisationId,
    host: HostPlace,
    samples: &[Sample],
    slot: &mut Slot,
) -> Result<bool> {
    let read = samples.iter().flat_map(|sample| &sample.devices).map(|own| (&own.uuid, &own.xids));
    let unread = samples.iter().flat_map(|sample| &sample.unread).map(|own| (&own.uuid, &own.xids));
    let xids = read.chain(unread).flat_map(|(uuid, xids)| xids.iter().map(move |xid| (uuid, xid)));
    let kept_from = store.clock.unix() - store.retention.rollup_seconds();
    let kept = xids.filter(|(_, xid)| xid.time.timestamp() >= kept_from);
    let (uuids, xids): (Vec<&str>, Vec<_>) = kept.map(|(id, xid)| (id.as_str(), Json(xid))).unzip();
    let class = |xid: &Xid| xid_codes::explain(xid.code, &xid.message).class;
    let has_fault = xids.iter().any(|Json(xid)| class(xid) == XidClass::Hardware);
    if !xids.is_empty() {
        slot.take().await?;
        let insert = sqlx::query(
            "INSERT INTO xids (organisation_id, host_id, uuid, time, code, message)
             SELECT $1, $2, new.uuid, time, code, coalesce(message, '')
             FROM unnest($3::text[], $4::jsonb[]) AS new (uuid, entry),
                  jsonb_populate_record(NULL::xids, entry)
             ORDER BY 3, 4, 5 ON CONFLICT DO NOTHING",
        );
        insert.bind(organisation).bind(host.id).bind(uuids).bind(xids).execute(&store.pool).await?;
    }
    Ok(has_fault)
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

/// The newest of each GPU and code in each quarter-hour, so that one GPU's storm hides no other's fault.
pub async fn digest(
    store: &Store,
    organisation: OrganisationId,
    window: Window,
) -> Result<Vec<BriefXid>> {
    const MOST: i64 = 100_000;
    let query = sqlx::query_as(
        "SELECT DISTINCT ON (date_bin('15 min', time, 'epoch'), uuid, code, class)
                host_id, uuid, extract(epoch FROM time)::bigint, code, message
         FROM xids, concat(message LIKE '%Fatal%', message LIKE '%caused by%') AS class
         WHERE organisation_id = $1 AND time > $2 AND time <= $3
         ORDER BY date_bin('15 min', time, 'epoch') DESC, uuid, code, class, time DESC LIMIT $4",
    );
    let query = query.bind(organisation).bind(from_unix(window.from)).bind(from_unix(window.to));
    let brief = |(host, uuid, time, code, message): (_, _, _, i32, String)| {
        let (code, class) = (code as u16, xid_codes::explain(code as u16, &message).class);
        BriefXid { host, uuid, time, code, class }
    };
    Ok(query.bind(MOST).fetch_all(&store.pool).await?.into_iter().map(brief).collect())
}

pub(super) async fn forget_before(store: &Store, time: i64) -> Result<()> {
    sqlx::query("DELETE FROM xids WHERE time < $1")
        .bind(from_unix(time))
        .execute(&store.pool)
        .await?;
    Ok(())
}
