//! The `rollups` table.

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use rustc_hash::FxHashMap;
use sqlx::{PgConnection, Postgres, Transaction};
use tokio::task::spawn_blocking;

use super::cover::{self, Span};
use super::{DAY, Level, PackedRollup, Rollup, Store, Wanted, Window};
use crate::accounts::OrganisationId;
use crate::error::{Error, Result};

/// Of six hours, which are 400 days of 30,000 GPUs. More would not be read within a request's deadline.
const MOST_ROWS: i64 = 25_000;

/// The level, the bucket, the core, and each wanted metric if the row has it.
type StoredRow = (Level, i64, Vec<u8>, Vec<Option<Vec<u8>>>);

/// One block's row.
pub struct Bucket {
    pub window: Window,
    pub rollup: Rollup,
}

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
            stand_ins.insert(id, *first_of_kind.entry(entry.kind()).or_insert(id));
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

/// The spans' rows, oldest first, for some blocks or for all.
pub(super) fn read<'a>(
    db: &'a mut PgConnection,
    organisation: OrganisationId,
    spans: &[Span],
    blocks: Option<&[i32]>,
    wanted: &'a Wanted,
) -> BoxStream<'a, Result<Bucket>> {
    let ids: Vec<i32> = wanted.metrics.iter().map(|metric| metric.spec().id.into()).collect();
    // Sorted before their columns are fetched, the first rows are decoded while Postgres reads on.
    let rows = sqlx::query_as::<_, StoredRow>(
        "SELECT level, bucket, core, ARRAY(
             SELECT substring(metrics FROM metric_offsets[at] + 1
                                      FOR metric_offsets[at + 1] - metric_offsets[at])
             FROM unnest($6) WITH ORDINALITY AS wanted (id, place),
                  array_position(metric_ids, wanted.id) AS at
             ORDER BY place)
         FROM (SELECT own.* FROM unnest($2::integer[], $3::bigint[], $4::bigint[]) AS span (seconds, since, until),
               LATERAL (SELECT * FROM rollups
                        WHERE organisation_id = $1 AND level = seconds AND merged = $7
                          AND bucket >= since AND bucket < until AND (block = ANY($5) OR $5 IS NULL)
                        OFFSET 0) AS own
               ORDER BY bucket) AS sorted
         ORDER BY bucket",
    )
    .bind(organisation)
    .bind(Vec::from_iter(spans.iter().map(|span| span.level as i32)))
    .bind(Vec::from_iter(spans.iter().map(|span| span.window.from)))
    .bind(Vec::from_iter(spans.iter().map(|span| span.window.to)))
    .bind(blocks.map(<[_]>::to_vec))
    .bind(ids.clone())
    .bind(wanted.merged)
    .fetch(db);
    let decode = move |row: sqlx::Result<StoredRow>| {
        let (level, from, core, columns) = row?;
        let metrics = ids.iter().zip(columns).filter_map(|(&id, bytes)| Some((id, bytes?)));
        let rollup = PackedRollup { core, metrics: metrics.collect() }.unpack(wanted)?;
        Ok(Bucket { window: Window { from, to: from + level.seconds() }, rollup })
    };
    // A row takes milliseconds at most. Yielding between rows ends a query when its client leaves.
    let in_turn = async |bucket| {
        tokio::task::yield_now().await;
        Ok(bucket)
    };
    rows.map(decode).and_then(in_turn).boxed()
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
    spans: Vec<Span>,
}

impl Plan {
    /// Refuses at once what would only be given up on later.
    pub async fn check_size(&self, store: &Store, organisation: OrganisationId) -> Result<()> {
        if self.window.seconds() <= 7 * DAY {
            return Ok(());
        }
        let query = sqlx::query_scalar(
            "SELECT EXISTS (SELECT FROM rollups
                            WHERE organisation_id = $1 AND level = 21600 AND NOT merged AND bucket >= $2 AND bucket < $3
                              AND (block = ANY($4) OR $4 IS NULL) OFFSET $5)",
        );
        let query = query.bind(organisation).bind(self.window.from).bind(self.window.to);
        match query.bind(&self.blocks).bind(MOST_ROWS).fetch_one(&store.pool).await? {
            true => Err(Error::Malformed(
                "from: makes the window too long for this many hosts; shorten it, or name some hosts".into(),
            )),
            false => Ok(()),
        }
    }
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
        let spans = cover::cover(plan.window, plan.coarsest, &unbuilt, &plan.cuts);
        Ok(Self { snapshot, organisation, plan, spans })
    }

    pub fn rows(&mut self) -> BoxStream<'_, Result<Bucket>> {
        let Plan { blocks, wanted, .. } = self.plan;
        read(&mut self.snapshot, self.organisation, &self.spans, blocks.as_deref(), wanted)
    }
}
