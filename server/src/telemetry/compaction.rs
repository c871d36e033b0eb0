//! Moves each hour that has ended from the log into chunks, one for each host. Late samples wait in the
//! log like any others, and are then merged into their chunk.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tokio::task::spawn_blocking;
use tracing::warn;

use super::chunk::{self, Chunk};
use super::rebuild::{self, try_lock};
use super::rollups::Address;
use super::{Entry, HOUR, Level, Store, StoredSample, Window};
use crate::accounts::OrganisationId;
use crate::database::within;
use crate::error::Result;

/// After its hour. Ingest looks in the chunks only for samples that are over a few minutes old.
const SETTLE_SECONDS: i64 = 900;
/// Of the log, for one transaction, which keeps rebuilds out of its block.
const BYTES_AT_ONCE: i64 = 8 << 20;
/// A host's hour that is larger stays in the log. Eight GPUs at 10 s take a tenth of it.
const MOST_BYTES: i64 = 8 << 20;
const PAUSE: Duration = Duration::from_secs(30);
/// It takes at most a third of the time, so that ingest and queries keep a core.
const REST_FOR_WORK: u32 = 2;
const LONGEST_STEP: Duration = Duration::from_secs(120);

/// The host, the time, the interval and the payload.
type LogRow = (i64, i64, i32, Vec<u8>);

pub async fn forever(store: &Store) {
    loop {
        tokio::time::sleep(PAUSE).await;
        if let Err(error) = rounds(store, REST_FOR_WORK).await {
            warn!("samples were not compacted: {}", error.with_causes());
        }
    }
}

/// Compacts all that is due, but for blocks that another replica is working on.
pub async fn catch_up(store: &Store) -> Result<()> {
    rounds(store, 0).await
}

/// Each block gets an hour in each round, so that neither a long import nor a failure holds up the others.
async fn rounds(store: &Store, rest_for_work: u32) -> Result<()> {
    let (mut has_more, mut failure) = (true, None);
    while std::mem::take(&mut has_more) {
        let blocks = sqlx::query_as("SELECT DISTINCT organisation_id, block FROM hosts");
        for (organisation, block) in within(LONGEST_STEP, blocks.fetch_all(&store.pool)).await? {
            let settled = Level::Hour.floor(store.clock.unix() - SETTLE_SECONDS);
            let mut left = Window { from: store.oldest_kept() - HOUR, to: settled };
            while let Some(bucket) =
                within(LONGEST_STEP, first_hour(store, organisation, block, left)).await?
            {
                left.from = bucket + HOUR;
                let at =
                    Address { organisation_id: organisation, block, level: Level::Hour, bucket };
                match compact_hour(store, at, rest_for_work).await {
                    Ok(true) => (has_more, left.from) = (true, left.to),
                    Ok(false) => {}
                    Err(error) => failure = Some(error),
                }
            }
        }
    }
    failure.map_or(Ok(()), Err)
}

async fn first_hour(
    store: &Store,
    organisation: OrganisationId,
    block: i32,
    window: Window,
) -> Result<Option<i64>> {
    let query = sqlx::query_scalar(
        "SELECT min(time) FROM samples WHERE organisation_id = $1 AND block = $2 AND time > $3 AND time <= $4",
    );
    let time: Option<i64> = query
        .bind(organisation)
        .bind(block)
        .bind(window.from)
        .bind(window.to)
        .fetch_one(&store.pool)
        .await?;
    Ok(time.map(|time| Level::Hour.bucket_of(time)))
}

/// Whether it compacted any of it.
async fn compact_hour(store: &Store, at: Address, rest_for_work: u32) -> Result<bool> {
    let mut did_some = false;
    for hosts in within(LONGEST_STEP, groups(store, at)).await? {
        let started = Instant::now();
        did_some |= within(LONGEST_STEP, compact(store, at, &hosts)).await?;
        tokio::time::sleep(started.elapsed() * rest_for_work).await;
    }
    Ok(did_some)
}

/// Of the hosts that have samples in the log. None while those are not rolled up, which is quicker from there.
async fn groups(store: &Store, at: Address) -> Result<Vec<Vec<i64>>> {
    if rebuild::is_pending(
        &store.pool,
        at.organisation_id,
        Window { from: at.bucket, to: at.bucket + HOUR },
    )
    .await?
    {
        return Ok(Vec::new());
    }
    let query = sqlx::query_scalar(
        "WITH logged AS (
             SELECT host_id, sum(octet_length(payload)) AS bytes FROM samples
             WHERE organisation_id = $1 AND block = $2 AND time > $3 AND time <= $3 + 3600 GROUP BY host_id
         ), sizes AS (
             SELECT logged.host_id, bytes + coalesce(log_bytes, 0) AS bytes FROM logged LEFT JOIN chunks
             ON (organisation_id, block, hour, chunks.host_id) = ($1, $2, $3, logged.host_id))
         SELECT array_agg(host_id)
         FROM (SELECT host_id, sum(bytes) OVER (ORDER BY host_id) AS so_far FROM sizes WHERE bytes <= $5) AS running
         GROUP BY so_far::bigint / $4",
    );
    let query = query.bind(at.organisation_id).bind(at.block).bind(at.bucket);
    Ok(query.bind(BYTES_AT_ONCE).bind(MOST_BYTES).fetch_all(&store.pool).await?)
}

/// False if another has the block.
async fn compact(store: &Store, at: Address, hosts: &[i64]) -> Result<bool> {
    const TAKE: &str = "
        DELETE FROM samples
        WHERE organisation_id = $1 AND block = $2 AND time > $3 AND time <= $3 + 3600 AND host_id = ANY($4)
        RETURNING host_id, time, interval_seconds, payload";
    const EARLIER: &str = "
        SELECT host_id, times, data FROM chunks
        WHERE organisation_id = $1 AND block = $2 AND hour = $3 AND host_id = ANY($4)";
    const WRITE: &str = "
        INSERT INTO chunks (organisation_id, block, hour, host_id, sample_count, times, data, log_bytes)
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
        ON CONFLICT (organisation_id, block, hour, host_id) DO UPDATE
        SET sample_count = $5, times = $6, data = $7, log_bytes = chunks.log_bytes + $8";
    let Address { organisation_id, block, bucket: hour, .. } = at;
    let mut db = store.pool.begin().await?;
    if !try_lock(&mut db, at).await? {
        return Ok(false);
    }
    let mut by_host = BTreeMap::<i64, (Option<Chunk>, Vec<LogRow>)>::new();
    let taken =
        sqlx::query_as::<_, LogRow>(TAKE).bind(organisation_id).bind(block).bind(hour).bind(hosts);
    taken
        .fetch_all(&mut *db)
        .await?
        .into_iter()
        .for_each(|row| by_host.entry(row.0).or_default().1.push(row));
    let earlier = sqlx::query_as(EARLIER).bind(organisation_id).bind(block).bind(hour).bind(hosts);
    for (host, times, data) in earlier.fetch_all(&mut *db).await? {
        by_host.entry(host).and_modify(|own| own.0 = Some(Chunk { times, data }));
    }
    for (host, (earlier, rows)) in by_host {
        let log_bytes: i64 = rows.iter().map(|row| row.3.len() as i64).sum();
        let (count, Chunk { times, data }) =
            spawn_blocking(move || merge(hour, earlier, rows)).await??;
        let write = sqlx::query(WRITE).bind(organisation_id).bind(block).bind(hour).bind(host);
        write.bind(count).bind(times).bind(data).bind(log_bytes).execute(&mut *db).await?;
    }
    db.commit().await?;
    Ok(true)
}

/// With the number of its samples. Of two with one time, the chunk's stands.
fn merge(hour: i64, earlier: Option<Chunk>, rows: Vec<LogRow>) -> anyhow::Result<(i32, Chunk)> {
    let whole = Window { from: hour, to: hour + HOUR };
    let mut entries = earlier.map_or(Ok(Vec::new()), |own| chunk::unpack(hour, &own, whole))?;
    for (_, time, seconds, payload) in rows {
        entries.push(Entry {
            time,
            interval_seconds: seconds.cast_unsigned(),
            sample: StoredSample::unpack(&payload)?,
        });
    }
    entries.sort_by_key(|entry| entry.time);
    entries.dedup_by_key(|entry| entry.time);
    Ok((entries.len().try_into()?, chunk::pack(hour, entries)?))
}
