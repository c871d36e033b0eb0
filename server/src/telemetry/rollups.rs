//! The `rollups` table.

use std::sync::Arc;

use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use rustc_hash::FxHashMap;
use sqlx::{PgConnection, Postgres, Transaction};
use tokio::task::spawn_blocking;

use super::cover::{self, Span};
use super::{Level, PackedRollup, Rollup, Store, Wanted, Window};
use crate::accounts::OrganisationId;
use crate::error::{Error, Result};

/// Handing rows to another thread one by one costs nearly as much as decoding the small ones.
const ROWS_DECODED_TOGETHER: usize = 5;

/// The bucket, the core, and each wanted metric if the row has it.
type StoredRow = (i64, Vec<u8>, Vec<Option<Vec<u8>>>);

/// Names one row.
#[derive(Clone, Copy, Debug, sqlx::FromRow)]
pub struct Address {
    pub organisation_id: OrganisationId,
    pub block: i32,
    pub level: Level,
    pub bucket: i64,
}

/// A bucket's two rows: as it is, and merged.
pub struct Rows(Address, [PackedRollup; 2]);

impl Rows {
    pub async fn pack(store: &Store, at: Address, rollup: Rollup) -> Result<Self> {
        let mut ids = Vec::from_iter((0..rollup.cells).map(|cell| rollup.devices.id_at(cell)));
        ids.dedup();
        let mut first_of_kind = FxHashMap::default();
        let mut stand_ins = FxHashMap::default();
        for (id, entry) in store.dictionary.devices(at.organisation_id, &ids).await? {
            let kind =
                (entry.host_id, entry.tag_set_id, entry.memory_total_bytes, entry.core_count);
            stand_ins.insert(id, *first_of_kind.entry(kind).or_insert(id));
        }
        let pack = move || {
            let merged = rollup.merged(|device| stand_ins.get(&device).copied().unwrap_or(device));
            Ok(Self(
                at,
                [rollup.pack(at.level)?, merged.as_ref().unwrap_or(&rollup).pack(at.level)?],
            ))
        };
        spawn_blocking(pack).await?
    }

    pub async fn write(self, db: &mut PgConnection) -> Result<()> {
        for (packed, merged) in self.1.into_iter().zip([false, true]) {
            write(db, self.0, merged, packed).await?;
        }
        Ok(())
    }
}

async fn write(
    db: &mut PgConnection,
    at: Address,
    merged: bool,
    packed: PackedRollup,
) -> Result<()> {
    let (mut ids, mut offsets, mut metrics) = (Vec::new(), vec![0], Vec::new());
    for (id, bytes) in packed.metrics {
        metrics.extend(bytes);
        ids.push(id);
        offsets.push(i32::try_from(metrics.len()).map_err(anyhow::Error::from)?);
    }
    sqlx::query(
        "INSERT INTO rollups (organisation_id, block, level, bucket, merged,
                              core, metric_ids, metric_offsets, metrics)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
         ON CONFLICT (organisation_id, level, merged, bucket, block) DO UPDATE
         SET core = $6, metric_ids = $7, metric_offsets = $8, metrics = $9",
    )
    .bind(at.organisation_id)
    .bind(at.block)
    .bind(at.level)
    .bind(at.bucket)
    .bind(merged)
    .bind(packed.core)
    .bind(ids)
    .bind(offsets)
    .bind(metrics)
    .execute(db)
    .await?;
    Ok(())
}

/// Each row of the span with its bucket, oldest first, for some blocks or for all.
pub(super) fn read<'a>(
    db: &'a mut PgConnection,
    organisation: OrganisationId,
    span: Span,
    blocks: Option<Vec<i32>>,
    wanted: &Wanted,
) -> impl Stream<Item = Result<(i64, Rollup)>> + use<'a> {
    let ids: Vec<i32> = wanted.metrics.iter().map(|metric| metric.spec().id.into()).collect();
    // Sorted before their columns are fetched, the first rows are decoded while Postgres reads on.
    let rows = sqlx::query_as::<_, StoredRow>(
        "SELECT bucket, core, ARRAY(
             SELECT substring(metrics FROM metric_offsets[at] + 1
                                      FOR metric_offsets[at + 1] - metric_offsets[at])
             FROM unnest($6) WITH ORDINALITY AS wanted (id, place),
                  array_position(metric_ids, wanted.id) AS at
             ORDER BY place)
         FROM (SELECT * FROM rollups
               WHERE organisation_id = $1 AND level = $2 AND merged = $7
                 AND bucket >= $3 AND bucket < $4 AND (block = ANY($5) OR $5 IS NULL)
               ORDER BY bucket) AS sorted
         ORDER BY bucket",
    )
    .bind(organisation)
    .bind(span.level)
    .bind(span.window.from)
    .bind(span.window.to)
    .bind(blocks)
    .bind(ids.clone())
    .bind(wanted.merged)
    .fetch(db);
    // Decoding is about half of a query, and on another thread it overlaps the adding.
    let decode = {
        let wanted = wanted.clone();
        Arc::new(move |row: sqlx::Result<StoredRow>| -> Result<_> {
            let (bucket, core, columns) = row?;
            let metrics = ids.iter().zip(columns).filter_map(|(&id, bytes)| Some((id, bytes?)));
            Ok((bucket, PackedRollup { core, metrics: metrics.collect() }.unpack(&wanted)?))
        })
    };
    let decode_all = move |rows: Vec<_>| {
        let decode = Arc::clone(&decode);
        spawn_blocking(move || stream::iter(Vec::from_iter(rows.into_iter().map(&*decode))))
    };
    let together = if span.level == Level::SixHours { 1 } else { ROWS_DECODED_TOGETHER };
    rows.chunks(together).map(decode_all).buffered(2).err_into::<Error>().try_flatten()
}

/// Which rows to read.
pub struct Plan {
    pub window: Window,
    pub coarsest: Level,
    /// Quarter-hours that no row may straddle.
    pub cuts: Vec<i64>,
    /// `None` is all of them.
    pub blocks: Option<Vec<i32>>,
    pub wanted: Wanted,
}

/// The rows that add up to a window, oldest first, all from one snapshot.
pub struct Scan<'a> {
    snapshot: Transaction<'static, Postgres>,
    organisation: OrganisationId,
    plan: &'a Plan,
    spans: std::vec::IntoIter<Span>,
}

impl<'a> Scan<'a> {
    pub async fn begin(
        store: &Store,
        organisation: OrganisationId,
        plan: &'a Plan,
    ) -> Result<Self> {
        let mut snapshot = store.snapshot().await?;
        let unbuilt: Vec<(Level, i64)> = sqlx::query_as(
            "SELECT DISTINCT level, bucket FROM dirty WHERE organisation_id = $1 AND minutes = 0",
        )
        .bind(organisation)
        .fetch_all(&mut *snapshot)
        .await?;
        let spans = cover::cover(plan.window, plan.coarsest, &unbuilt, &plan.cuts).into_iter();
        Ok(Self { snapshot, organisation, plan, spans })
    }

    /// Of the next run of rows.
    pub fn next_level(&self) -> Option<Level> {
        self.spans.as_slice().first().map(|span| span.level)
    }

    /// The next run of rows, until none is left.
    pub fn next_rows(&mut self) -> Option<BoxStream<'_, Result<(i64, Rollup)>>> {
        let (span, Plan { blocks, wanted, .. }) = (self.spans.next()?, self.plan);
        Some(read(&mut self.snapshot, self.organisation, span, blocks.clone(), wanted).boxed())
    }
}
