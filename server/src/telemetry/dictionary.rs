//! Small numbers for hosts, devices, tag sets and workloads, so that samples and rollups need not
//! repeat them. An id never changes its meaning, which makes both directions safe to cache.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::sync::Arc;

use anyhow::Context;
use foldhash::HashMap;
use gpuherd_protocol::Tags;
use ring::digest::{SHA256, digest};
use serde::Serialize;
use sqlx::PgPool;
use sqlx::types::Json;

use super::cache::Cache;
use super::{DAY, Level, coverage};
use crate::accounts::{OrganisationId, limits};
use crate::clock::Clock;
use crate::error::Result;
use crate::gate::Slot;

/// A rebuild reads a whole block: larger blocks make late data dearer, and smaller ones queries.
pub(super) const HOSTS_PER_BLOCK: i64 = 256;
/// For each cache. Room for 100,000 GPUs and their jobs.
const CACHED_ENTRIES: usize = 400_000;

pub type Digest = [u8; 16];

#[derive(Clone, Copy, Debug, sqlx::FromRow)]
pub struct HostPlace {
    pub id: i64,
    pub block: i32,
}

#[derive(Serialize)]
pub struct NewDevice<'a> {
    pub host_id: i64,
    pub tag_set_id: i64,
    pub uuid: &'a str,
    pub index: u16,
    pub memory_total_bytes: Option<u64>,
    pub core_count: Option<u32>,
}

#[derive(Default, Serialize)]
pub struct NewWorkload<'a> {
    pub cluster: &'a str,
    pub key: &'a str,
    pub kind: Option<&'a str>,
    pub name: Option<&'a str>,
    pub tag_set_id: i64,
    pub blocks: [i32; 1],
    pub first_time: i64,
    pub last_time: i64,
}

/// A GPU on one host under one set of tags. The same GPU can have several entries over time.
#[derive(Debug, sqlx::FromRow)]
pub struct DeviceEntry {
    pub id: i64,
    pub host_id: i64,
    pub uuid: String,
    /// Stands for the UUID, and is quicker to compare.
    pub gpu: Digest,
    pub index: i32,
    pub memory_total_bytes: Option<i64>,
    pub core_count: Option<i64>,
    pub tag_set_id: i64,
    /// The host's tags, and `model`.
    #[sqlx(skip)]
    pub tags: Arc<Tags>,
}

impl DeviceEntry {
    /// Equal for those that differ only in their UUID and index.
    pub fn kind(&self) -> impl Eq + Hash + use<> {
        (self.host_id, self.tag_set_id, self.memory_total_bytes, self.core_count)
    }
}

struct Lookup<'e, T> {
    /// Of every entry, in order.
    digests: Vec<Digest>,
    ids: HashMap<Digest, i64>,
    /// Sorted, so that two batches lock rows in the same order.
    new: BTreeMap<Digest, Json<&'e T>>,
}

/// A lookup takes its caller's slot only if it needs the database.
pub struct Dictionary {
    pool: PgPool,
    clock: Clock,
    /// With the time at which the limit on hosts last let each in.
    hosts: Cache<String, (HostPlace, i64)>,
    ids: Cache<Digest, i64>,
    tag_sets: Cache<i64, Arc<Tags>>,
    devices: Cache<i64, Arc<DeviceEntry>>,
}

impl Dictionary {
    pub(super) fn new(pool: PgPool, clock: Clock) -> Self {
        let (hosts, ids) = (Cache::new(CACHED_ENTRIES), Cache::new(CACHED_ENTRIES));
        Self {
            pool,
            clock,
            hosts,
            ids,
            tag_sets: Cache::new(CACHED_ENTRIES),
            devices: Cache::new(CACHED_ENTRIES),
        }
    }

    pub async fn host_place(
        &self,
        organisation: OrganisationId,
        key: &str,
        slot: &mut Slot,
    ) -> Result<HostPlace> {
        let now = self.clock.unix();
        if let Some((place, _)) =
            self.hosts.get(organisation, key.to_owned()).filter(|own| now - own.1 < DAY)
        {
            return Ok(place);
        }
        slot.take().await?;
        limits::admit_host(&self.pool, organisation, key, now).await?;
        let place = sqlx::query_as(
            "WITH known AS (SELECT id, block FROM hosts WHERE organisation_id = $1 AND key = $2),
             last AS (SELECT greatest(max(block), 0) AS block FROM hosts WHERE organisation_id = $1),
             new AS (
                 INSERT INTO hosts (organisation_id, key, block, received_at)
                 SELECT $1, $2, block + (
                     SELECT count(*) >= $3 FROM hosts WHERE organisation_id = $1 AND block = last.block)::integer, $4
                 FROM last WHERE NOT EXISTS (TABLE known)
                 ON CONFLICT (organisation_id, key) DO UPDATE SET key = $2
                 RETURNING id, block)
             TABLE known UNION ALL TABLE new",
        )
        .bind(organisation)
        .bind(key)
        .bind(HOSTS_PER_BLOCK)
        .bind(now)
        .fetch_one(&self.pool)
        .await?;
        self.hosts.insert(organisation, key.to_owned(), (place, now));
        Ok(place)
    }

    pub async fn tag_set_ids(
        &self,
        organisation: OrganisationId,
        sets: &[&Tags],
        slot: &mut Slot,
    ) -> Result<Vec<i64>> {
        const UPSERT: &str = "
            WITH each_tag AS (
                INSERT INTO tags SELECT DISTINCT $1::integer, key, value
                FROM unnest($3::jsonb[]) AS entry, jsonb_each_text(entry)
                ORDER BY key, value ON CONFLICT DO NOTHING)
            INSERT INTO tag_sets (organisation_id, digest, tags)
            SELECT $1, digest, entry FROM unnest($2::bytea[], $3::jsonb[]) AS new (digest, entry)
            ON CONFLICT (organisation_id, digest) DO UPDATE SET digest = excluded.digest
            RETURNING digest, id";
        let lookup = self.look_up(organisation, "tag_sets", sets, |&set| set)?;
        let tags = BTreeSet::from_iter(
            lookup.new.values().flat_map(|set| set.iter()).map(|(key, value)| (&**key, &**value)),
        );
        if !tags.is_empty() {
            slot.take().await?;
            limits::admit_tags(
                &self.pool,
                organisation,
                tags.into_iter().unzip(),
                self.clock.unix(),
            )
            .await?;
        }
        self.intern(organisation, UPSERT, lookup, slot).await
    }

    pub async fn device_ids(
        &self,
        organisation: OrganisationId,
        devices: &[NewDevice<'_>],
        slot: &mut Slot,
    ) -> Result<Vec<i64>> {
        const UPSERT: &str = "
            INSERT INTO devices (organisation_id, digest, host_id, tag_set_id, uuid, index,
                                 memory_total_bytes, core_count)
            SELECT $1, new.digest, host_id, tag_set_id, uuid, index, memory_total_bytes, core_count
            FROM unnest($2::bytea[], $3::jsonb[]) AS new (digest, entry),
                 jsonb_populate_record(NULL::devices, entry)
            ON CONFLICT (organisation_id, digest) DO UPDATE SET digest = excluded.digest
            RETURNING digest, id";
        let lookup = self.look_up(organisation, "devices", devices, |device| device)?;
        let new_uuids = BTreeSet::from_iter(lookup.new.values().map(|device| device.0.uuid));
        let ids = self.intern(organisation, UPSERT, lookup, slot).await?;
        if !new_uuids.is_empty() {
            coverage::join_hosts(&self.pool, organisation, new_uuids).await?;
        }
        Ok(ids)
    }

    /// The keys must be distinct. A workload keeps its id when its description changes.
    pub async fn workload_ids<'a>(
        &self,
        organisation: OrganisationId,
        workloads: &[NewWorkload<'a>],
        live_on: Option<HostPlace>,
        slot: &mut Slot,
    ) -> Result<Vec<i64>> {
        const UPSERT: &str = "
            INSERT INTO workloads (organisation_id, digest, cluster, key, kind, name, tag_set_id,
                                   blocks, first_time, last_time)
            SELECT $1, new.digest, cluster, key, kind, name, tag_set_id, blocks, first_time, last_time
            FROM unnest($2::bytea[], $3::jsonb[]) AS new (digest, entry),
                 jsonb_populate_record(NULL::workloads, entry)
            ORDER BY key
            ON CONFLICT (organisation_id, key, cluster) DO UPDATE
            SET digest = excluded.digest,
                kind = coalesce(excluded.kind, workloads.kind),
                -- An import, whose blocks are negative, knows less of a workload than any agent.
                name = CASE WHEN 0 > ALL(excluded.blocks) THEN coalesce(workloads.name, excluded.name)
                            ELSE coalesce(excluded.name, workloads.name) END,
                tag_set_id = CASE
                    WHEN excluded.kind IS NOT NULL
                     AND (workloads.kind IS NULL OR 0 > ALL(workloads.blocks)
                          OR excluded.last_time >= workloads.last_time AND 0 <= ALL(excluded.blocks))
                    THEN excluded.tag_set_id ELSE workloads.tag_set_id END,
                blocks = CASE WHEN excluded.blocks <@ workloads.blocks THEN workloads.blocks
                              ELSE workloads.blocks || excluded.blocks END,
                first_time = least(excluded.first_time, workloads.first_time),
                last_time = greatest(excluded.last_time, workloads.last_time)
            RETURNING digest, id";
        // For live samples, a workload's row is written every quarter of an hour, and not by all hosts at once.
        let rough = |time| {
            live_on.map_or(time, |host| Level::Quarter.bucket_of(time + 10 * (host.id % 90)))
        };
        let identity = |workload: &NewWorkload<'a>| NewWorkload {
            first_time: rough(workload.first_time),
            last_time: rough(workload.last_time),
            ..*workload
        };
        let lookup = self.look_up(organisation, "workloads", workloads, identity)?;
        self.intern(organisation, UPSERT, lookup, slot).await
    }

    /// An entry is new unless one with the same `identity` was written.
    fn look_up<'e, T, I: Serialize>(
        &self,
        organisation: OrganisationId,
        table: &str,
        entries: &'e [T],
        identity: impl Fn(&'e T) -> I,
    ) -> Result<Lookup<'e, T>> {
        let mut lookup =
            Lookup { digests: Vec::new(), ids: HashMap::default(), new: BTreeMap::new() };
        for entry in entries {
            let bytes =
                postcard::to_stdvec(&(table, identity(entry))).map_err(anyhow::Error::from)?;
            let key: Digest = *digest(&SHA256, &bytes).as_ref().first_chunk().context("digest")?;
            match self.ids.get(organisation, key) {
                Some(id) => _ = lookup.ids.insert(key, id),
                None => _ = lookup.new.insert(key, Json(entry)),
            }
            lookup.digests.push(key);
        }
        Ok(lookup)
    }

    /// Writes the new entries, and returns every entry's id.
    async fn intern<T: Serialize + Sync>(
        &self,
        organisation: OrganisationId,
        upsert: &'static str,
        Lookup { digests, mut ids, new }: Lookup<'_, T>,
        slot: &mut Slot,
    ) -> Result<Vec<i64>> {
        if !new.is_empty() {
            slot.take().await?;
            let (keys, entries): (Vec<Digest>, Vec<Json<&T>>) = new.into_iter().unzip();
            let query = sqlx::query_as(upsert).bind(organisation).bind(keys).bind(entries);
            let rows: Vec<(Digest, i64)> = query.fetch_all(&self.pool).await?;
            rows.iter().for_each(|&(key, id)| self.ids.insert(organisation, key, id));
            ids.extend(rows);
        }
        digests.iter().map(|key| Ok(*ids.get(key).context("an entry got no id")?)).collect()
    }

    /// Ids commit out of order across replicas, so unknown ones are fetched one by one and never
    /// as "all above the last".
    pub async fn tag_sets(
        &self,
        organisation: OrganisationId,
        ids: &[i64],
    ) -> Result<Vec<(i64, Arc<Tags>)>> {
        let (mut found, missing) = self.tag_sets.split(organisation, ids);
        if !missing.is_empty() {
            let rows: Vec<(i64, Json<Tags>)> = sqlx::query_as(
                "SELECT id, tags FROM tag_sets WHERE organisation_id = $1 AND id = ANY($2)",
            )
            .bind(organisation)
            .bind(missing)
            .fetch_all(&self.pool)
            .await?;
            for (id, Json(tags)) in rows {
                let tags = Arc::new(tags);
                self.tag_sets.insert(organisation, id, Arc::clone(&tags));
                found.push((id, tags));
            }
        }
        Ok(found)
    }

    pub async fn devices(
        &self,
        organisation: OrganisationId,
        ids: &[i64],
    ) -> Result<Vec<(i64, Arc<DeviceEntry>)>> {
        let (mut found, missing) = self.devices.split(organisation, ids);
        if !missing.is_empty() {
            let rows: Vec<DeviceEntry> = sqlx::query_as(
                "SELECT id, host_id, tag_set_id, uuid, index, memory_total_bytes, core_count,
                        substring(sha256(convert_to(uuid, 'UTF8')) FOR 16) AS gpu
                 FROM devices WHERE organisation_id = $1 AND id = ANY($2)",
            )
            .bind(organisation)
            .bind(missing)
            .fetch_all(&self.pool)
            .await?;
            let set_ids: Vec<i64> = rows.iter().map(|row| row.tag_set_id).collect();
            let sets = HashMap::<_, _>::from_iter(self.tag_sets(organisation, &set_ids).await?);
            for row in rows {
                let tags = sets.get(&row.tag_set_id).context("a device has no tag set")?;
                let (id, entry) = (row.id, Arc::new(DeviceEntry { tags: Arc::clone(tags), ..row }));
                self.devices.insert(organisation, id, Arc::clone(&entry));
                found.push((id, entry));
            }
        }
        Ok(found)
    }
}
