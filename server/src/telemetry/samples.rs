//! Reads samples, whether they are in chunks or still in the log.

use std::collections::BTreeSet;

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use gpuherd_protocol::{Metric, limits};
use rustc_hash::FxHashMap;
use sqlx::PgConnection;
use tokio::task::spawn_blocking;

use super::chunk::{self, Chunk};
use super::{Entry, HOUR, HostPlace, Rollup, RollupBuilder, Store, StoredSample, Window};
use crate::accounts::OrganisationId;
use crate::error::{Error, Result};

/// How far a sample can reach back, and so how far ahead its arrival can change another's length.
pub(super) const REACH_SECONDS: i64 = *limits::INTERVAL_SECONDS.end() as i64;

/// The host, the time, the interval and the payload. Those before the window come without payloads,
/// only to say when each host last reported.
type Row = (i64, i64, i32, Option<Vec<u8>>);
/// The host, the hour, the times and the data, which is left out likewise.
type ChunkRow = (i64, i64, Vec<u8>, Option<Vec<u8>>);

/// In time order, and with the seconds that each counts for.
pub async fn of_host(
    store: &Store,
    organisation: OrganisationId,
    host: HostPlace,
    window: Window,
) -> Result<Vec<(Entry, u32)>> {
    let mut snapshot = store.snapshot().await?;
    read(&mut snapshot, organisation, host.block, Some(host.id), window).await?.try_collect().await
}

/// Each of one host's samples as a rollup of its own, with the time that it covers.
pub async fn singles(
    store: &Store,
    organisation: OrganisationId,
    (host, window): (HostPlace, Window),
    metrics: &[Metric],
) -> Result<impl Iterator<Item = (Window, Rollup)>> {
    let single = |(entry, counted_seconds): (Entry, u32)| {
        let mut builder = RollupBuilder::default();
        builder.add_sample(&entry.sample, entry.interval_seconds, counted_seconds);
        (
            Window { from: entry.time - i64::from(counted_seconds), to: entry.time },
            builder.finish_with(metrics),
        )
    };
    Ok(of_host(store, organisation, host, window).await?.into_iter().map(single))
}

pub async fn blocks(store: &Store, organisation: OrganisationId) -> Result<Vec<i32>> {
    let query = sqlx::query_scalar(
        "SELECT DISTINCT block FROM hosts WHERE organisation_id = $1 ORDER BY 1",
    );
    Ok(query.bind(organisation).fetch_all(&store.pool).await?)
}

/// Each hour of the window in which a host of the block may have samples, oldest first.
pub async fn host_hours(
    store: &Store,
    organisation: OrganisationId,
    block: i32,
    window: Window,
) -> Result<Vec<(HostPlace, Window)>> {
    let query = sqlx::query_as(
        "SELECT hour, host_id FROM chunks
         WHERE organisation_id = $1 AND block = $2 AND hour + 3600 > $3 AND hour < $4
         UNION
         SELECT (time - 1) / 3600 * 3600, host_id FROM samples
         WHERE organisation_id = $1 AND block = $2 AND time > $3 AND time <= $4
         ORDER BY 1, 2",
    );
    let rows = query
        .bind(organisation)
        .bind(block)
        .bind(window.from)
        .bind(window.to)
        .fetch_all(&store.pool)
        .await?;
    let place = |(from, id)| {
        (HostPlace { id, block }, Window { from, to: from + HOUR }.intersection(window))
    };
    Ok(rows.into_iter().map(place).collect())
}

/// Of the hours that meet the window.
pub(super) async fn compacted_times(
    db: &mut PgConnection,
    organisation: OrganisationId,
    host: HostPlace,
    window: Window,
) -> Result<BTreeSet<i64>> {
    let query = sqlx::query_as::<_, (i64, Vec<u8>)>(
        "SELECT hour, times FROM chunks
         WHERE organisation_id = $1 AND block = $2 AND host_id = $3 AND hour > $4 - 3600 AND hour < $5",
    );
    let query =
        query.bind(organisation).bind(host.block).bind(host.id).bind(window.from).bind(window.to);
    let mut all = BTreeSet::new();
    for (hour, times) in query.fetch_all(db).await? {
        all.extend(chunk::times(hour, &times)?);
    }
    Ok(all)
}

/// A block's samples, or one host's, in time order and with the seconds that each counts for. The caller
/// has a snapshot or the block's lock, so that none moves between the two tables meanwhile.
pub(super) async fn read(
    db: &mut PgConnection,
    organisation: OrganisationId,
    block: i32,
    host_id: Option<i64>,
    window: Window,
) -> Result<impl Stream<Item = Result<(Entry, u32)>>> {
    const CHUNKS: &str = "
        SELECT host_id, hour, times, CASE WHEN hour + 3600 > $3 THEN data END FROM chunks
        WHERE organisation_id = $1 AND block = $2 AND hour > $3 - $5 - 3600 AND hour < $4
          AND (host_id = $6 OR $6 IS NULL)";
    const LOG: &str = "
        SELECT host_id, time, interval_seconds, CASE WHEN time > $3 THEN payload END FROM samples
        WHERE organisation_id = $1 AND block = $2 AND time <= $4 AND (host_id = $6 OR $6 IS NULL)
          AND time > CASE WHEN $7 THEN $3 - $5 ELSE (
              SELECT least(min(time - interval_seconds), $3) FROM samples
              WHERE organisation_id = $1 AND block = $2 AND time > $3 AND time <= least($4, $3 + $5)
                AND (host_id = $6 OR $6 IS NULL)) END
        ORDER BY time";
    let query = |sql: &'static str| {
        sqlx::query(sql)
            .bind(organisation)
            .bind(block)
            .bind(window.from)
            .bind(window.to)
            .bind(REACH_SECONDS)
            .bind(host_id)
    };
    let chunks: Vec<ChunkRow> =
        query(CHUNKS).try_map(|row| sqlx::FromRow::from_row(&row)).fetch_all(&mut *db).await?;
    // Most samples reach back 10 s, and then so need the read. Those in chunks are not known yet.
    let logged = query(LOG)
        .bind(chunks.iter().any(|chunk| chunk.3.is_some()))
        .try_map(|row| <Row as sqlx::FromRow<_>>::from_row(&row))
        .fetch(db)
        .err_into::<Error>();
    let mut compacted =
        spawn_blocking(move || expand(chunks, window)).await??.into_iter().peekable();
    // Of two with one time the chunk's comes first, and stands.
    let rows = logged.map(Some).chain(stream::iter([None])).flat_map(move |next| {
        let until =
            next.as_ref().map_or(i64::MAX, |row| row.as_ref().map_or(i64::MIN, |row| row.1));
        let earlier =
            Vec::from_iter(std::iter::from_fn(|| compacted.next_if(|row| row.1 <= until)));
        stream::iter(earlier.into_iter().map(Ok).chain(next))
    });
    let mut last_times = FxHashMap::default();
    let mut counted = move |row: Result<Row>| {
        let (host, time, interval_seconds, payload) = row?;
        let since_last = last_times.insert(host, time).map_or(i64::MAX, |last| time - last);
        let Some(payload) = payload.filter(|_| since_last > 0) else { return Ok(None) };
        let counted_seconds = since_last.min(interval_seconds.into()) as u32;
        let sample = StoredSample::unpack(&payload)?;
        let entry = Entry { time, interval_seconds: interval_seconds.cast_unsigned(), sample };
        Ok(Some((entry, counted_seconds)))
    };
    Ok(rows.filter_map(move |row| std::future::ready(counted(row).transpose())))
}

/// In time order. They are packed as in the log, where they take a fifth of the memory.
fn expand(chunks: Vec<ChunkRow>, window: Window) -> anyhow::Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (host, hour, times, data) in chunks {
        let before = chunk::times(hour, &times)?.into_iter().rfind(|&time| time <= window.from);
        rows.extend(before.map(|time| (host, time, 0, None)));
        let Some(data) = data else { continue };
        for Entry { time, interval_seconds, sample } in
            chunk::unpack(hour, &Chunk { times, data }, window)?
        {
            rows.push((host, time, interval_seconds.cast_signed(), Some(sample.pack()?)));
        }
    }
    rows.sort_by_key(|row| row.1);
    Ok(rows)
}
