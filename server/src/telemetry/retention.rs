//! Makes partitions ahead of time and drops them when they are old.

use std::sync::atomic::Ordering;
use std::time::Duration;

use chrono::NaiveDate;
use sqlx::{AssertSqlSafe, PgConnection, Postgres, Transaction};
use tracing::{info, warn};

use super::{DAY, HOUR, Level, Store, Window};
use crate::clock::from_unix;
use crate::database::{Lock, within};
use crate::error::{Error, Result};

/// A sample that is just of age when sent is still taken when it arrives.
pub(super) const LEEWAY: i64 = 600;
/// Data outlives its retention by this, so that nothing in flight finds its partition gone.
const MARGIN: i64 = DAY;
/// A long backup blocks new partitions, so there are some to spare.
const AHEAD: i64 = 7 * DAY;
const LONGEST_PASS: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub sample_days: u16,
    /// At least `sample_days`.
    pub rollup_days: u16,
}

impl Default for Retention {
    fn default() -> Self {
        Self { sample_days: 30, rollup_days: 400 }
    }
}

impl Retention {
    pub fn sample_seconds(self) -> i64 {
        i64::from(self.sample_days) * DAY
    }

    pub fn rollup_seconds(self) -> i64 {
        i64::from(self.rollup_days) * DAY
    }

    pub fn minutes_kept_from(self, now: i64) -> i64 {
        Level::Quarter.floor(now - 2 * DAY)
    }
}

/// One run of partitions: the chunks, or a level of rollups.
#[derive(Clone, Copy)]
struct Series {
    prefix: &'static str,
    level: Option<Level>,
    width: i64,
    written_from: i64,
    kept_from: i64,
}

fn series(retention: Retention, now: i64) -> [Series; 5] {
    let samples = now - retention.sample_seconds();
    let rollups = now - retention.rollup_seconds();
    let minutes = retention.minutes_kept_from(now);
    [
        ("chunks", None, DAY, samples, samples),
        ("rollups_1m", Some(Level::Minute), DAY, minutes, minutes),
        ("rollups_15m", Some(Level::Quarter), 28 * DAY, samples, rollups),
        ("rollups_1h", Some(Level::Hour), 28 * DAY, samples, rollups),
        ("rollups_6h", Some(Level::SixHours), 28 * DAY, samples, rollups),
    ]
    .map(|(prefix, level, width, written_from, kept_from)| Series {
        prefix,
        level,
        width,
        written_from: written_from - MARGIN,
        kept_from: kept_from - MARGIN,
    })
}

impl Series {
    fn name(&self, start: i64) -> String {
        format!("{}_{}", self.prefix, from_unix(start).format("%Y%m%d"))
    }

    fn start_of(&self, name: &str) -> Option<i64> {
        let date = name.strip_prefix(self.prefix)?.strip_prefix('_')?;
        Some(
            NaiveDate::parse_from_str(date, "%Y%m%d")
                .ok()?
                .and_hms_opt(0, 0, 0)?
                .and_utc()
                .timestamp(),
        )
    }

    fn definition(&self, start: i64) -> String {
        let (name, end) = (self.name(start), start + self.width);
        let bounds = match self.level.map(Level::seconds) {
            None => format!("chunks FOR VALUES FROM ({start}) TO ({end})"),
            Some(level) => {
                format!("rollups FOR VALUES FROM ({level}, {start}) TO ({level}, {end})")
            }
        };
        format!("CREATE TABLE {name} PARTITION OF {bounds}")
    }
}

pub async fn forever(store: &Store) {
    loop {
        tokio::time::sleep(Duration::from_secs(60)).await;
        if let Err(error) = within(LONGEST_PASS, apply(store)).await {
            warn!("partitions were not maintained: {}", error.with_causes());
        }
    }
}

pub async fn apply(store: &Store) -> Result<()> {
    create_partitions(store).await?;
    drop_partitions(store).await?;
    super::xids::forget_before(store, store.clock.unix() - store.retention.rollup_seconds()).await
}

pub(super) async fn create_partitions(store: &Store) -> Result<()> {
    let now = store.clock.unix();
    let (mut db, existing) = begin(store).await?;
    let is_free = has_no_backup(&mut db).await?;
    for series in series(store.retention, now).into_iter().filter(|_| is_free) {
        let first = series.written_from - series.written_from.rem_euclid(series.width);
        for start in (first..now + AHEAD).step_by(series.width as usize) {
            if !existing.contains(&series.name(start)) {
                sqlx::raw_sql(AssertSqlSafe(series.definition(start))).execute(&mut *db).await?;
            }
        }
    }
    let floor = sqlx::query_scalar("SELECT dropped_before FROM log_floor").fetch_one(&mut *db);
    store.log_dropped_before.store(floor.await?, Ordering::Relaxed);
    Ok(db.commit().await?)
}

async fn drop_partitions(store: &Store) -> Result<()> {
    let now = store.clock.unix();
    let (mut db, existing) = begin(store).await?;
    if !has_no_backup(&mut db).await? {
        return Ok(());
    }
    let mut old = Vec::new();
    for series in series(store.retention, now) {
        let starts = existing.iter().filter_map(|name| series.start_of(name));
        old.extend(
            starts
                .filter(|start| start + series.width <= series.kept_from)
                .map(|start| (series, start)),
        );
    }
    if old.is_empty() {
        return Ok(());
    }
    // First, so that a late sample either has its mark by now or will see the new floor.
    sqlx::query("SELECT FROM log_floor FOR UPDATE").execute(&mut *db).await?;
    let oldest_mark: Option<i64> =
        sqlx::query_scalar("SELECT min(bucket) FROM dirty").fetch_one(&mut *db).await?;
    old.retain(|(series, start)| {
        oldest_mark.is_none_or(|bucket| start + series.width <= bucket - HOUR)
    });
    let days = || old.iter().filter(|(series, _)| series.level.is_none());
    if let Some(end) = days().map(|(_, start)| start + DAY).max() {
        empty_log(&mut db, end).await?;
    }
    for (series, start) in days() {
        raise_log_floor(&mut db, &series.name(*start), start + DAY).await?;
        super::history::seal(&mut db, *start, start + DAY).await?;
    }
    for name in old.iter().map(|(series, start)| series.name(*start)) {
        sqlx::raw_sql(AssertSqlSafe(format!("DROP TABLE {name}"))).execute(&mut *db).await?;
        info!("dropping {name}, which is past retention");
    }
    Ok(db.commit().await?)
}

/// Of what was never compacted.
async fn empty_log(db: &mut PgConnection, until: i64) -> Result<()> {
    let query = sqlx::query(
        "WITH gone AS (DELETE FROM samples WHERE time <= $1 RETURNING block, time)
         UPDATE log_floor SET dropped_before = greatest(
             dropped_before, (SELECT (max(time) + $2 - 1) / $2 * $2 FROM gone WHERE block >= 0))",
    );
    Ok(query.bind(until).bind(DAY).execute(db).await.map(drop)?)
}

/// Only for a partition with agents' samples, so that a clock that jumps far ahead and back does not
/// close the future.
async fn raise_log_floor(db: &mut PgConnection, partition: &str, end: i64) -> Result<()> {
    let statement = format!(
        "UPDATE log_floor SET dropped_before = greatest(dropped_before, {end})
         WHERE EXISTS (SELECT FROM {partition} WHERE block >= 0)"
    );
    sqlx::raw_sql(AssertSqlSafe(statement)).execute(db).await?;
    Ok(())
}

/// Keeps the window's neighbours until the transaction ends. Another replica may just have dropped them,
/// and the sender's next try is then told so.
pub(super) async fn hold_floor(store: &Store, db: &mut PgConnection, window: Window) -> Result<()> {
    let floor =
        sqlx::query_scalar("SELECT dropped_before FROM log_floor FOR SHARE").fetch_one(db).await?;
    store.log_dropped_before.store(floor, Ordering::Relaxed);
    match window.from < floor {
        true => Err(Error::Busy(
            "samples: some have just passed their retention; send them again".into(),
        )),
        false => Ok(()),
    }
}

/// A backup holds the tables, so a CREATE or a DROP would only keep ingest waiting behind it.
async fn has_no_backup(db: &mut PgConnection) -> sqlx::Result<bool> {
    Lock::Backup.try_for(db, 0).await
}

/// Takes turns with other replicas, and lists the partitions.
async fn begin(store: &Store) -> Result<(Transaction<'static, Postgres>, Vec<String>)> {
    let mut db = store.pool.begin().await?;
    Lock::Partitions.hold(&mut db).await?;
    // Ingest queues behind a waiting CREATE or DROP, so it gives up quickly and tries later.
    sqlx::query("SET LOCAL lock_timeout = '2s'").execute(&mut *db).await?;
    let existing = sqlx::query_scalar(
        "SELECT relname::text FROM pg_inherits JOIN pg_class ON oid = inhrelid
         WHERE inhparent IN ('chunks'::regclass, 'rollups'::regclass)",
    )
    .fetch_all(&mut *db)
    .await?;
    Ok((db, existing))
}
