//! Imported samples in the log.
//!
//! They have hosts of their own, so an import changes nothing that an agent has said. Such a host is
//! always gone: it has no silences, findings or pool. And those hosts have blocks of their own, so an
//! import can go back to days of which the agents' samples are dropped.

use gpuherd_protocol::Host;
use gpuherd_protocol::history::HistoryReceipt;
use sqlx::PgConnection;
use sqlx::types::Json;

use super::coverage::{self, Sources, Times};
use super::dictionary::HOSTS_PER_BLOCK;
use super::{Entry, HostPlace, Level, Store, Window};
use crate::accounts::OrganisationId;
use crate::error::{Error, Result};

/// Of an imported host's id. No agent may use it.
pub const ID_PREFIX: &str = "imported:";
/// For each host that the organisation may have at once, since history has those that came and went.
const IMPORTED_PER_HOST: i64 = 10;

/// Imported hosts do not count against the limit on hosts, where they would shut agents out.
pub async fn place(store: &Store, organisation: OrganisationId, id: &str) -> Result<HostPlace> {
    let key = format!("{ID_PREFIX}{id}");
    let known =
        sqlx::query_as("SELECT id, block FROM hosts WHERE organisation_id = $1 AND key = $2");
    if let Some(place) = known.bind(organisation).bind(&key).fetch_optional(&store.pool).await? {
        return Ok(place);
    }
    let query = sqlx::query_as(
        "INSERT INTO hosts (organisation_id, key, block, imported)
         SELECT $1, $2, -1 - count(*) / $3, '{}' FROM hosts
         WHERE organisation_id = $1 AND imported IS NOT NULL
         HAVING coalesce(count(*) < (SELECT hosts * $4 FROM organisations WHERE id = $1), true)
         ON CONFLICT (organisation_id, key) DO UPDATE SET key = $2
         RETURNING id, block",
    );
    let query = query.bind(organisation).bind(&key).bind(HOSTS_PER_BLOCK).bind(IMPORTED_PER_HOST);
    query.fetch_optional(&store.pool).await?.ok_or_else(|| {
        Error::Conflict(format!(
            "hosts: the organisation has imported {IMPORTED_PER_HOST} times its limit of hosts; \
             ask the operator to raise it"
        ))
    })
}

/// Commits what is not known yet of the entries, which are oldest first and do not overlap.
pub async fn append(
    store: &Store,
    organisation: OrganisationId,
    place: HostPlace,
    host: &Host,
    mut entries: Vec<Entry>,
) -> Result<HistoryReceipt> {
    let mut receipt = HistoryReceipt::default();
    let Some(window) = Entry::window_of(&entries) else { return Ok(receipt) };
    let mut db = store.pool.begin().await?;
    let device_ids = Entry::device_ids(&entries);
    let known =
        coverage::hold(&mut db, organisation, &device_ids, window, Sources::AgentsAndImports)
            .await?;
    let (taken, sealed) = closed_times(&mut db, organisation, place, window).await?;
    entries.retain_mut(|entry| {
        let before = entry.gpu_seconds();
        entry.leave_out(&known);
        receipt.known_gpu_seconds += before - entry.gpu_seconds();
        let fate = match entry.window() {
            own if sealed.overlaps(own) => &mut receipt.sealed_gpu_seconds,
            own if taken.overlaps(own) => &mut receipt.clashing_gpu_seconds,
            _ => {
                receipt.added_gpu_seconds += entry.gpu_seconds();
                return !entry.sample.devices.is_empty();
            }
        };
        *fate += entry.gpu_seconds();
        false
    });
    write(&mut db, organisation, place, host, &entries).await?;
    db.commit().await?;
    Ok(receipt)
}

/// When the host already has samples, and the quarter-hours that its block can no longer rebuild.
async fn closed_times(
    db: &mut PgConnection,
    organisation: OrganisationId,
    place: HostPlace,
    window: Window,
) -> Result<(Times, Times)> {
    let lock = sqlx::query("SELECT FROM hosts WHERE id = $1 FOR NO KEY UPDATE");
    lock.bind(place.id).execute(&mut *db).await?;
    let query = sqlx::query_as::<_, (bool, i64, i64)>(
        "SELECT false, lower(part), upper(part)
         FROM hosts, unnest(imported * int8multirange(int8range($4, $5))) AS part WHERE id = $3
         UNION
         SELECT true, lower(part), upper(part)
         FROM hosts, unnest(dropped * int8multirange(int8range($4, $5))) AS part
         WHERE organisation_id = $1 AND block = $2",
    );
    let quarters = |Window { from, to }| Window {
        from: Level::Quarter.floor(from),
        to: Level::Quarter.ceil(to),
    };
    let Window { from, to } = quarters(window);
    let query = query.bind(organisation).bind(place.block).bind(place.id).bind(from).bind(to);
    let (mut taken, mut sealed) = (Times::default(), Times::default());
    for (is_dropped, from, to) in query.fetch_all(db).await? {
        match is_dropped {
            true => sealed.add(quarters(Window { from, to })),
            false => taken.add(Window { from, to }),
        }
    }
    Ok((taken, sealed))
}

async fn write(
    db: &mut PgConnection,
    organisation: OrganisationId,
    place: HostPlace,
    host: &Host,
    entries: &[Entry],
) -> Result<()> {
    let Some(newest) = entries.last() else { return Ok(()) };
    let host = Host { id: format!("{ID_PREFIX}{}", host.id), ..host.clone() };
    let payloads = entries.iter().map(|entry| entry.sample.pack());
    let readings = entries
        .iter()
        .flat_map(|entry| entry.sample.devices.iter().map(|device| (device.device, entry.time)));
    let (read_devices, read_times): (Vec<_>, Vec<_>) = readings.unzip();
    sqlx::query(
        "WITH entries AS (
             SELECT * FROM unnest($4::bigint[], $5::integer[], $6::bytea[]) AS entry (time, seconds, payload)
         ), host AS (
             UPDATE hosts SET
                 last_sample_time = greatest(last_sample_time, $7),
                 gone_after = ARRAY[greatest(last_sample_time, $7)],
                 last_long_sample_time = greatest(
                     last_long_sample_time, (SELECT max(time) FROM entries WHERE seconds > 60)),
                 description = CASE WHEN last_sample_time >= $7 THEN description ELSE $8 END,
                 device_ids = CASE WHEN last_sample_time >= $7 THEN device_ids ELSE $9 END,
                 imported = imported + (SELECT range_agg(int8range(time - seconds, time)) FROM entries)
             WHERE organisation_id = $1 AND id = $3
         ), covered AS (
             UPDATE devices SET imported = imported + added
             FROM (SELECT device, range_agg(int8range(time - seconds, time)) AS added
                   FROM unnest($10::bigint[], $11::bigint[]) AS reading (device, time)
                   JOIN entries USING (time) GROUP BY device) AS new
             WHERE organisation_id = $1 AND id = device
         ), added AS (
             INSERT INTO samples (organisation_id, block, time, host_id, interval_seconds, payload)
             SELECT $1, $2, time, $3, seconds, payload FROM entries
         )
         INSERT INTO dirty (organisation_id, block, level, bucket, minutes)
         SELECT $1, $2, 900, minute / 15 * 900, bit_or(1 << (minute % 15)::integer)
         FROM (SELECT (time - 1) / 60 AS minute FROM entries) AS marked GROUP BY minute / 15",
    )
    .bind(organisation)
    .bind(place.block)
    .bind(place.id)
    .bind(Vec::from_iter(entries.iter().map(|entry| entry.time)))
    .bind(Vec::from_iter(entries.iter().map(|entry| entry.interval_seconds.cast_signed())))
    .bind(payloads.collect::<anyhow::Result<Vec<_>>>()?)
    .bind(newest.time)
    .bind(Json(host))
    .bind(Entry::device_ids(std::slice::from_ref(newest)))
    .bind(read_devices)
    .bind(read_times)
    .execute(db)
    .await?;
    Ok(())
}

/// Notes that the samples with `start < time <= end` are being dropped.
pub(super) async fn seal(db: &mut PgConnection, start: i64, end: i64) -> Result<()> {
    let query = sqlx::query(
        "UPDATE hosts SET dropped = dropped + imported * day
         FROM int8multirange(int8range($1, $2)) AS day WHERE imported && day",
    );
    query.bind(start).bind(end).execute(db).await?;
    Ok(())
}
