//! The `bookings` table: who had each GPU, and the constraint against giving one out twice.

use std::collections::BTreeSet;
use std::sync::Arc;

use gpuherd_protocol::Tags;
use gpuherd_scheduler::WHOLE;
use sqlx::{PgConnection, PgPool};

use super::record::Record;
use super::request;
use crate::accounts::OrganisationId;
use crate::error::Result;
use crate::telemetry::Window;

/// For one read. A month's batch from a host whose every GPU changed hands each few minutes is under it.
pub const MOST_READ: usize = 100_000;

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct Booking {
    pub host_key: String,
    pub uuid: String,
    pub allocation_id: i64,
    pub preemptible: bool,
    #[sqlx(try_from = "i32")]
    pub thousandths: u32,
    pub since: i64,
    /// The largest number while it lasts.
    pub until: i64,
    pub team: String,
    pub name: Option<String>,
    #[sqlx(json)]
    pub tags: Tags,
}

impl Booking {
    /// `None` if it has all of the GPU.
    pub fn fraction(&self) -> Option<f64> {
        (self.thousandths < WHOLE).then(|| f64::from(self.thousandths) / f64::from(WHOLE))
    }

    pub fn meets(&self, window: Window) -> bool {
        self.until >= window.from && self.since <= window.to
    }

    /// Whether the sample of this GPU that ends at this time is its own.
    pub fn covers(&self, uuid: &str, time: i64) -> bool {
        (self.since..self.until).contains(&time) && self.uuid == uuid
    }
}

/// A GPU that an allocation has now. Promotion ends one and begins another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Open {
    uuid: Arc<str>,
    host_key: Arc<str>,
    allocation_id: i64,
    preemptible: bool,
    thousandths: u32,
}

pub(super) fn open_for(record: &Record) -> impl Iterator<Item = Open> {
    let (allocation_id, preemptible) = (record.id as i64, !record.progress.reserved);
    let thousandths = request::thousandths(&record.request);
    record.held().iter().flat_map(move |held| {
        held.devices.iter().map(move |uuid| Open {
            uuid: Arc::clone(uuid),
            host_key: Arc::clone(&held.host_id),
            allocation_id,
            preemptible,
            thousandths,
        })
    })
}

/// Ends those that are only in `before`, then begins those that are only in `after`.
pub(super) async fn write(
    db: &mut PgConnection,
    organisation: OrganisationId,
    now: i64,
    [before, after]: [&BTreeSet<Open>; 2],
) -> Result<()> {
    // One lookup for each. As a join on a young table, it compares each with every open booking.
    const END: &str = "
        UPDATE bookings SET until = $2 WHERE ctid = ANY(ARRAY(
            SELECT (SELECT ctid FROM bookings
                    WHERE organisation_id = $1 AND until = 9223372036854775807
                      AND uuid = ended.uuid AND host_key = ended.host AND allocation_id = ended.id)
            FROM unnest($3::text[], $4::text[], $5::bigint[], $6::boolean[], $7::integer[])
                AS ended (uuid, host, id)))";
    const BEGIN: &str = "
        INSERT INTO bookings (organisation_id, since, uuid, host_key, allocation_id, preemptible, thousandths)
        SELECT $1, $2, * FROM unnest($3::text[], $4::text[], $5::bigint[], $6::boolean[], $7::integer[])";
    for (statement, changed) in [(END, before - after), (BEGIN, after - before)] {
        if changed.is_empty() {
            continue;
        }
        sqlx::query(statement)
            .bind(organisation)
            .bind(now)
            .bind(Vec::from_iter(changed.iter().map(|open| &*open.uuid)))
            .bind(Vec::from_iter(changed.iter().map(|open| &*open.host_key)))
            .bind(Vec::from_iter(changed.iter().map(|open| open.allocation_id)))
            .bind(Vec::from_iter(changed.iter().map(|open| open.preemptible)))
            .bind(Vec::from_iter(changed.iter().map(|open| open.thousandths.cast_signed())))
            .execute(&mut *db)
            .await?;
    }
    Ok(())
}

/// Those on these hosts that touch the window, newest first.
pub async fn on_hosts(
    pool: &PgPool,
    organisation: OrganisationId,
    hosts: &[&str],
    window: Window,
) -> Result<Vec<Booking>> {
    let query = sqlx::query_as(
        "SELECT host_key, uuid, allocation_id, preemptible, thousandths, bookings.since, until, team,
                request ->> 'name' AS name, coalesce(request -> 'tags', '{}') AS tags
         FROM bookings JOIN allocations ON allocations.organisation_id = $1 AND id = allocation_id
         WHERE bookings.organisation_id = $1 AND host_key = ANY($2)
           AND until >= $3 AND bookings.since <= $4
         ORDER BY until DESC LIMIT $5",
    );
    let query = query.bind(organisation).bind(hosts).bind(window.from).bind(window.to);
    Ok(query.bind(MOST_READ as i64).fetch_all(pool).await?)
}
