//! Appends to the log, where samples wait until their hour is compacted.

use std::collections::{BTreeMap, BTreeSet};

use gpuherd_protocol::Host;
use ring::digest::{SHA256, digest};
use sqlx::PgExecutor;
use sqlx::types::Json;

use super::coverage::{self, LIVE_SECONDS, Sources, Times};
use super::inventory::Inventory;
use super::samples::{self, REACH_SECONDS};
use super::steady::Steady;
use super::{Digest, Entry, HostPlace, SILENT_AFTER_SECONDS, Store, Window, retention};
use crate::accounts::OrganisationId;
use crate::error::Result;

/// A sample that began this recently can overlap no import, even if replicas' clocks differ by a minute.
const FRESH_SECONDS: i64 = LIVE_SECONDS - 60;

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
        entries.iter().map(Self::window).reduce(Window::hull)
    }

    pub(super) fn device_ids(entries: &[Self]) -> Vec<i64> {
        let devices = entries.iter().flat_map(|entry| &entry.sample.devices);
        Vec::from_iter(BTreeSet::from_iter(devices.map(|device| device.device)))
    }
}

/// Commits an agent's entries, which have distinct times, and returns how many were new. A GPU is
/// left out of those that an import has covered.
pub async fn append(
    store: &Store,
    organisation: OrganisationId,
    arrival: Arrival<'_>,
    mut entries: Vec<Entry>,
) -> Result<usize> {
    let (now, place) = (store.clock.unix(), arrival.place);
    let Some(window) =
        Entry::window_of(&entries).filter(|window| window.from < now - FRESH_SECONDS)
    else {
        return write(&store.pool, (organisation, now), &arrival, &entries).await;
    };
    // The log's key stops only the repeats of what is still in it. An insert waits for a compaction that
    // is taking its twin away, so a look afterwards misses none.
    loop {
        let (mut db, ids) = (store.pool.begin().await?, Entry::device_ids(&entries));
        retention::hold_floor(store, &mut db, window).await?;
        let imported =
            coverage::hold(&mut db, organisation, &ids, window, Sources::Imports).await?;
        entries.iter_mut().for_each(|entry| entry.leave_out(&imported));
        let added = write(&mut *db, (organisation, now), &arrival, &entries).await?;
        let compacted = samples::compacted_times(&mut db, organisation, place, window).await?;
        if entries.extract_if(.., |entry| compacted.contains(&entry.time)).count() == 0 {
            db.commit().await?;
            return Ok(added);
        }
        db.rollback().await?;
    }
}

/// What a batch says of its host, before any of it is left out.
pub struct Arrival<'a> {
    place: HostPlace,
    host: &'a Host,
    inventory: Option<Inventory>,
    newest_time: i64,
    newest_seconds: u32,
    device_ids: Option<Vec<i64>>,
    workload_ids: BTreeSet<i64>,
    times_with_gpus: BTreeSet<i64>,
}

impl<'a> Arrival<'a> {
    /// `None` with no entries.
    pub fn of(
        place: HostPlace,
        host: &'a Host,
        inventory: Option<Inventory>,
        entries: &[Entry],
    ) -> Option<Self> {
        let newest = entries.iter().max_by_key(|entry| entry.time)?;
        let with_gpus = || entries.iter().filter(|entry| !entry.sample.devices.is_empty());
        let ids = |entry: &Entry| entry.sample.devices.iter().map(|device| device.device).collect();
        let parts = newest.sample.devices.iter().flat_map(|device| &device.parts);
        Some(Self {
            place,
            host,
            inventory,
            newest_time: newest.time,
            newest_seconds: newest.interval_seconds,
            device_ids: with_gpus().max_by_key(|entry| entry.time).map(ids),
            workload_ids: parts.map(|part| part.workload).filter(|&id| id != 0).collect(),
            times_with_gpus: with_gpus().map(|entry| entry.time).collect(),
        })
    }

    /// If the entries are one fresh and short sample.
    pub fn steady(&self, entries: &[Entry], now: i64) -> Result<Option<Steady>> {
        let ([entry @ Entry { time, interval_seconds: ..=60, .. }], Some(digest)) =
            (entries, self.digest()?)
        else {
            return Ok(None);
        };
        if entry.window().from < now - FRESH_SECONDS {
            return Ok(None);
        }
        let (time, interval_seconds) = (*time, entry.interval_seconds);
        Ok(Some(Steady {
            place: self.place,
            digest,
            time,
            interval_seconds,
            payload: entry.sample.pack()?,
        }))
    }

    /// `None` if the newest sample has no GPUs, since the host's row then keeps some of an older one.
    fn digest(&self) -> anyhow::Result<Option<Digest>> {
        let Self { host, inventory, device_ids, workload_ids, .. } = self;
        if inventory.is_none() || !self.times_with_gpus.contains(&self.newest_time) {
            return Ok(None);
        }
        let said = serde_json::to_vec(&(host, inventory, device_ids, workload_ids))?;
        Ok(digest(&SHA256, &said).as_ref().first_chunk().copied())
    }
}

/// One statement updates the host, logs the samples and marks their buckets. A late sample can
/// shorten the one after it, so the marks run on to that one. Updating the host first makes its
/// batches take turns, so whichever of two neighbours commits second knows of the other.
///
/// It also dates the end of each workload that has left the host. One that is locked is being dated
/// by another of its hosts.
async fn write(
    db: impl PgExecutor<'_>,
    (organisation, now): (OrganisationId, i64),
    arrival: &Arrival<'_>,
    entries: &[Entry],
) -> Result<usize> {
    let Arrival {
        place,
        host,
        inventory,
        newest_time,
        newest_seconds,
        device_ids,
        workload_ids,
        times_with_gpus,
    } = arrival;
    let have_gpus =
        Vec::from_iter(entries.iter().map(|entry| times_with_gpus.contains(&entry.time)));
    let payloads = entries.iter().map(|entry| entry.sample.pack());
    let query = sqlx::query_scalar::<_, i64>(
        "WITH entries AS (
             SELECT * FROM unnest($4::bigint[], $5::integer[], $6::bytea[], $7::boolean[])
                 AS entry (time, seconds, payload, has_gpus)
         ), host AS (
             UPDATE hosts SET
                 last_sample_time = greatest(last_sample_time, $8),
                 received_at = $16,
                 digest = CASE WHEN last_sample_time >= $8 THEN digest ELSE $17 END,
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
    .bind(Vec::from_iter(workload_ids.iter().copied()))
    .bind(inventory.as_ref().map(Json))
    .bind(now)
    .bind(arrival.digest()?);
    Ok(query.fetch_one(db).await? as usize)
}
