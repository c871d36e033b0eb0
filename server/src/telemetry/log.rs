//! The `samples` table.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{Stream, StreamExt, TryStreamExt};
use gpuherd_protocol::{Host, limits};
use rustc_hash::FxHashMap;
use sqlx::PgConnection;
use sqlx::types::Json;

use super::coverage::{self, LIVE_SECONDS, Sources, Times};
use super::inventory::Inventory;
use super::{HostPlace, Rollup, RollupBuilder, SILENT_AFTER_SECONDS, Store, StoredSample, Window};
use crate::accounts::OrganisationId;
use crate::error::Result;

/// How far a sample can reach back, and so how far ahead its arrival can change another's length.
const REACH_SECONDS: i64 = *limits::INTERVAL_SECONDS.end() as i64;
/// A sample that began this recently can overlap no import, even if replicas' clocks differ by a minute.
const FRESH_SECONDS: i64 = LIVE_SECONDS - 60;

pub struct Entry {
    pub time: i64,
    pub interval_seconds: u32,
    pub sample: StoredSample,
}

impl Entry {
    pub(super) fn window(&self) -> Window {
        Window { from: self.time - i64::from(self.interval_seconds), to: self.time }
    }

    pub(super) fn gpu_seconds(&self) -> i64 {
        i64::from(self.interval_seconds) * self.sample.devices.len() as i64
    }

    /// Removes each device for which any of this time is known.
    pub(super) fn leave_out(&mut self, known: &BTreeMap<i64, Times>) {
        let window = self.window();
        let is_known = |id| known.get(&id).is_some_and(|times| times.overlaps(window));
        self.sample.devices.retain(|device| !is_known(device.device));
    }

    pub(super) fn window_of(entries: &[Self]) -> Option<Window> {
        let join = |a: Window, b: Window| Window { from: a.from.min(b.from), to: a.to.max(b.to) };
        entries.iter().map(Self::window).reduce(join)
    }

    pub(super) fn device_ids(entries: &[Self]) -> Vec<i64> {
        let devices = entries.iter().flat_map(|entry| &entry.sample.devices);
        Vec::from_iter(BTreeSet::from_iter(devices.map(|device| device.device)))
    }
}

/// Commits an agent's entries, which have distinct times, and returns how many were new. A GPU is
/// left out of those that an import has covered.
///
/// One statement updates the host, logs the samples and marks their buckets. A late sample can
/// shorten the one after it, so the marks run on to that one. Updating the host first makes its
/// batches take turns, so whichever of two neighbours commits second knows of the other.
///
/// It also dates the end of each workload that has left the host. One that is locked is being dated
/// by another of its hosts.
pub async fn append(
    store: &Store,
    organisation: OrganisationId,
    place: HostPlace,
    host: &Host,
    inventory: Option<Inventory>,
    mut entries: Vec<Entry>,
) -> Result<usize> {
    let Some(newest) = entries.iter().max_by_key(|entry| entry.time) else { return Ok(0) };
    let has_gpus = |entry: &&Entry| !entry.sample.devices.is_empty();
    let with_gpus = entries.iter().filter(has_gpus).max_by_key(|entry| entry.time);
    let device_ids: Option<Vec<i64>> =
        with_gpus.map(|entry| entry.sample.devices.iter().map(|device| device.device).collect());
    let parts = newest.sample.devices.iter().flat_map(|device| &device.parts);
    let workload_ids = BTreeSet::from_iter(parts.map(|part| part.workload).filter(|&id| id != 0));
    let (newest_time, newest_seconds) = (newest.time, newest.interval_seconds);
    let have_gpus = Vec::from_iter(entries.iter().map(|entry| has_gpus(&entry)));

    let mut late = None;
    let is_late = |window: &Window| window.from < store.clock.unix() - FRESH_SECONDS;
    if let Some(window) = Entry::window_of(&entries).filter(is_late) {
        let (db, ids) = (late.insert(store.pool.begin().await?), Entry::device_ids(&entries));
        let imported = coverage::hold(db, organisation, &ids, window, Sources::Imports).await?;
        entries.iter_mut().for_each(|entry| entry.leave_out(&imported));
    }
    let payloads = entries.iter().map(|entry| entry.sample.pack());
    let query = sqlx::query_scalar::<_, i64>(
        "WITH entries AS (
             SELECT * FROM unnest($4::bigint[], $5::integer[], $6::bytea[], $7::boolean[])
                 AS entry (time, seconds, payload, has_gpus)
         ), host AS (
             UPDATE hosts SET
                 last_sample_time = greatest(last_sample_time, $8),
                 received_at = $16,
                 last_long_sample_time = greatest(
                     last_long_sample_time, (SELECT max(time) FROM entries WHERE seconds > 60)),
                 description = CASE WHEN last_sample_time >= $8 THEN description ELSE $9 END,
                 interval_seconds = CASE WHEN last_sample_time >= $8 THEN interval_seconds ELSE $10 END,
                 device_ids = CASE WHEN upper(reported) >= $8 + $12 THEN device_ids
                                   ELSE coalesce($11, device_ids) END,
                 inventory = CASE WHEN upper(reported) >= $8 + $12 THEN inventory
                                  ELSE coalesce($15, inventory) END,
                 changed_by = CASE
                     WHEN description = $9 AND inventory IS NOT DISTINCT FROM coalesce($15, inventory)
                      AND upper(reported) > $8 THEN changed_by
                     ELSE pg_current_xact_id()::text::bigint END,
                 workload_ids = CASE WHEN last_sample_time >= $8 THEN workload_ids ELSE $14 END,
                 reported = reported + (
                     SELECT coalesce(range_agg(int8range(time - seconds, time + $12)), '{}')
                     FROM entries WHERE has_gpus)
             WHERE organisation_id = $1 AND id = $3
             RETURNING last_sample_time
         ), ended AS (
             UPDATE workloads SET last_time = greatest(last_time, left_at) FROM (
                 SELECT workloads.id, last_sample_time AS left_at
                 FROM hosts JOIN workloads ON workloads.id = ANY(workload_ids)
                 WHERE hosts.id = $3 AND last_sample_time < $8 AND NOT workload_ids <@ $14
                   AND workloads.id <> ALL($14)
                 FOR UPDATE OF workloads SKIP LOCKED) AS departed
             WHERE workloads.id = departed.id
         ), added AS (
             INSERT INTO samples (organisation_id, block, time, host_id, interval_seconds, payload)
             SELECT $1, $2, time, $3, seconds, payload FROM host, entries
             ON CONFLICT DO NOTHING
             RETURNING time
         ), marks AS (
             INSERT INTO dirty (organisation_id, block, level, bucket, minutes)
             SELECT $1, $2, 900, minute / 15 * 900, bit_or(1 << (minute % 15)::integer)
             FROM host, added, generate_series(
                 (time - 1) / 60, (least(time + $13 - 1, last_sample_time) - 1) / 60) AS minute
             GROUP BY minute / 15
         )
         SELECT count(*) FROM added",
    )
    .bind(organisation)
    .bind(place.block)
    .bind(place.id)
    .bind(Vec::from_iter(entries.iter().map(|entry| entry.time)))
    .bind(Vec::from_iter(entries.iter().map(|entry| entry.interval_seconds.cast_signed())))
    .bind(payloads.collect::<anyhow::Result<Vec<_>>>()?)
    .bind(have_gpus)
    .bind(newest_time)
    .bind(Json(host))
    .bind(newest_seconds.cast_signed())
    .bind(device_ids)
    .bind(SILENT_AFTER_SECONDS)
    .bind(REACH_SECONDS)
    .bind(Vec::from_iter(workload_ids))
    .bind(inventory.map(Json))
    .bind(store.clock.unix());
    let Some(mut db) = late else { return Ok(query.fetch_one(&store.pool).await? as usize) };
    let added = query.fetch_one(&mut *db).await?;
    db.commit().await?;
    Ok(added as usize)
}

/// Each of one host's samples as a rollup of its own, with the time that it covers.
pub async fn singles(
    store: &Store,
    organisation: OrganisationId,
    host: HostPlace,
    window: Window,
) -> Result<Vec<(Window, Rollup)>> {
    let mut db = store.pool.acquire().await?;
    let single = |(entry, counted_seconds): (Entry, u32)| {
        let mut builder = RollupBuilder::default();
        builder.add_sample(&entry.sample, entry.interval_seconds, counted_seconds);
        (Window { from: entry.time - i64::from(counted_seconds), to: entry.time }, builder.finish())
    };
    read(&mut db, organisation, host.block, Some(host.id), window)
        .map_ok(single)
        .try_collect()
        .await
}

/// A block's samples, or one host's, in time order and with the seconds that each counts for.
pub(super) fn read(
    db: &mut PgConnection,
    organisation: OrganisationId,
    block: i32,
    host_id: Option<i64>,
    window: Window,
) -> impl Stream<Item = Result<(Entry, u32)>> {
    // Rows before the window come without payloads, only to say when each host last reported.
    let rows = sqlx::query_as::<_, (i64, i64, i32, Option<Vec<u8>>)>(
        "SELECT host_id, time, interval_seconds, CASE WHEN time > $3 THEN payload END
         FROM samples
         WHERE organisation_id = $1 AND block = $2 AND time > $3 - $5 AND time <= $4
           AND (host_id = $6 OR $6 IS NULL)
         ORDER BY time",
    )
    .bind(organisation)
    .bind(block)
    .bind(window.from)
    .bind(window.to)
    .bind(REACH_SECONDS)
    .bind(host_id)
    .fetch(db);
    let mut last_times = FxHashMap::default();
    let mut counted = move |row: sqlx::Result<(i64, i64, i32, Option<Vec<u8>>)>| {
        let (host, time, interval_seconds, payload) = row?;
        let since_last = last_times.insert(host, time).map_or(i64::MAX, |last| time - last);
        let Some(payload) = payload else { return Ok(None) };
        let counted_seconds = since_last.min(interval_seconds.into()) as u32;
        let sample = StoredSample::unpack(&payload)?;
        let entry = Entry { time, interval_seconds: interval_seconds.cast_unsigned(), sample };
        Ok(Some((entry, counted_seconds)))
    };
    rows.filter_map(move |row| std::future::ready(counted(row).transpose()))
}
