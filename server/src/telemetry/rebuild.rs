//! Keeps rollups equal to the samples. One rule serves open, ended and late buckets alike: under the
//! block's lock, delete a bucket's marks, then rebuild it whole. Rebuilding can be repeated safely,
//! where adding cannot, and a sample that commits meanwhile leaves a new mark.

use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use sqlx::{PgConnection, PgPool};
use tokio::task::spawn_blocking;
use tracing::warn;

use super::cover::Span;
use super::rollups::{self, Address, Rows};
use super::{HOUR, Level, RollupBuilder, Store, Wanted, Window, samples};
use crate::accounts::OrganisationId;
use crate::database::within;
use crate::error::{Error, Result};

/// A bucket is built this long after it ends, so that samples on their way need no second build.
const SETTLE_SECONDS: i64 = 60;
const BUCKETS_PER_PASS: i64 = 1_000;
/// Time that a pass gives to buckets that have ended, before it looks for new samples again.
const BACKLOG_BUDGET: Duration = Duration::from_secs(4);
/// Compaction has a block for moments at a time, and a pass that gave up on it would then pause for seconds.
const BUSY_RETRIES: u32 = 20;
const BUSY_PAUSE: Duration = Duration::from_millis(100);
/// A pass keeps the buckets that it has finished, so this must only be enough for the largest.
const LONGEST_PASS: Duration = Duration::from_secs(60);

pub async fn forever(store: &Store) {
    loop {
        let started = Instant::now();
        let pause = match within(LONGEST_PASS, pass(store)).await {
            Ok(Pass { backlog: true, .. }) => Duration::ZERO,
            // Few queries then meet a pass, and new data still shows within an agent's interval.
            Ok(Pass { waited, .. }) => (started.elapsed().saturating_sub(waited) * 100)
                .clamp(Duration::from_secs(1), Duration::from_secs(10)),
            Err(error) => {
                warn!("rollups are falling behind: {}", error.with_causes());
                Duration::from_secs(5)
            }
        };
        tokio::time::sleep(pause).await;
    }
}

/// Rebuilds until nothing is due, leaving buckets that another replica is working on.
pub async fn catch_up(store: &Store) -> Result<()> {
    while pass(store).await?.rebuilt > 0 {}
    Ok(())
}

#[derive(Default)]
struct Pass {
    rebuilt: usize,
    backlog: bool,
    /// For busy blocks.
    waited: Duration,
}

enum Outcome {
    Rebuilt,
    /// Another replica was quicker.
    Needless,
    /// Compaction or another replica has the block.
    Busy,
}

async fn pass(store: &Store) -> Result<Pass> {
    let now = store.clock.unix();
    // Newest first, so that a backlog never starves live data. Coarser rows come last, since
    // queries can do without them.
    let mut due: Vec<Address> = sqlx::query_as(
        "SELECT DISTINCT organisation_id, block, level, bucket FROM dirty
         WHERE minutes <> 0 OR bucket + level <= $1
         ORDER BY level, bucket DESC LIMIT $2",
    )
    .bind(now - SETTLE_SECONDS)
    .bind(BUCKETS_PER_PASS)
    .fetch_all(&store.pool)
    .await?;
    let mut pass = Pass::default();
    let mut backlog_since = None;
    let mut failure = None;
    'retries: for retry in 0..=BUSY_RETRIES {
        if retry > 0 {
            tokio::time::sleep(BUSY_PAUSE).await;
            pass.waited += BUSY_PAUSE;
        }
        let mut busy = Vec::<Address>::new();
        for address in due {
            if address.bucket + address.level.seconds() <= now - SETTLE_SECONDS
                && backlog_since.get_or_insert_with(Instant::now).elapsed() > BACKLOG_BUDGET
            {
                pass.backlog = true;
                break 'retries;
            }
            let block = |own: &Address| (own.organisation_id, own.block);
            if busy.iter().any(|own| block(own) == block(&address)) {
                busy.push(address);
                continue;
            }
            match rebuild(store, address).await {
                Ok(Outcome::Rebuilt) => pass.rebuilt += 1,
                Ok(Outcome::Needless) => {}
                Ok(Outcome::Busy) => busy.push(address),
                // One unreadable bucket must not hold up the others.
                Err(Error::Internal(error)) => {
                    failure = Some(error.context(format!("{address:?}")))
                }
                Err(error) => return Err(error),
            }
        }
        if busy.is_empty() {
            break;
        }
        due = busy;
    }
    pass.backlog |= pass.rebuilt as i64 == BUCKETS_PER_PASS;
    failure.map_or(Ok(pass), |error| Err(error.into()))
}

async fn rebuild(store: &Store, at: Address) -> Result<Outcome> {
    let mut db = store.pool.begin().await?;
    if !try_lock(&mut db, at).await? {
        return Ok(Outcome::Busy);
    }
    let Some(minutes) = take_marks(&mut db, at).await? else { return Ok(Outcome::Needless) };
    let window = Window { from: at.bucket, to: at.bucket + at.level.seconds() };
    let now = store.clock.unix();
    let ended = at.level != Level::Quarter || window.to <= now - SETTLE_SECONDS;
    let finer = match at.level {
        Level::SixHours => Some(Level::Hour),
        Level::Hour => Some(Level::Quarter),
        // An hour early, so that no query misses a minute at the edge of those that are kept.
        _ if window.to > store.retention.minutes_kept_from(now) - HOUR => {
            minutes_from_samples(store, &mut db, at, minutes).await?;
            (window.from >= store.retention.minutes_kept_from(now)).then_some(Level::Minute)
        }
        _ => None,
    };
    match finer {
        _ if !ended => {}
        Some(level) => from_finer(store, &mut db, at, Span { level, window }).await?,
        None => from_samples(store, &mut db, at, window).await?,
    }
    let parent =
        at.level.parent().map(|level| Address { level, bucket: level.floor(at.bucket), ..at });
    if let Some(next) = if ended { parent } else { Some(at) } {
        mark_unbuilt(&mut db, next).await?;
    }
    db.commit().await?;
    Ok(Outcome::Rebuilt)
}

/// The block's, until the transaction ends.
pub(super) async fn try_lock(db: &mut PgConnection, at: Address) -> Result<bool> {
    let query = sqlx::query_scalar("SELECT pg_try_advisory_xact_lock($1, $2)");
    Ok(query.bind(at.organisation_id).bind(at.block).fetch_one(db).await?)
}

/// Builds the marked minutes of a quarter-hour.
async fn minutes_from_samples(
    store: &Store,
    db: &mut PgConnection,
    at: Address,
    minutes: u16,
) -> Result<()> {
    if minutes == 0 {
        return Ok(());
    }
    let after = |minutes: u32| at.bucket + i64::from(minutes) * 60;
    let window = Window {
        from: after(minutes.trailing_zeros()),
        to: after(u16::BITS - minutes.leading_zeros()),
    };
    let mut open: Option<(Address, RollupBuilder)> = None;
    let mut built = Vec::new();
    {
        let mut samples =
            pin!(samples::read(db, at.organisation_id, at.block, None, window).await?);
        while let Some((entry, counted_seconds)) = samples.try_next().await? {
            let bucket = Level::Minute.bucket_of(entry.time);
            if let Some((address, minute)) = open.take_if(|(open, _)| open.bucket != bucket) {
                built.push(pack(store, address, minute).await?);
            }
            if minutes >> ((bucket - at.bucket) / 60) & 1 == 1 {
                let address = Address { level: Level::Minute, bucket, ..at };
                let (_, minute) = open.get_or_insert_with(|| (address, RollupBuilder::default()));
                minute.add_sample(&entry.sample, entry.interval_seconds, counted_seconds);
            }
        }
    }
    if let Some((address, minute)) = open {
        built.push(pack(store, address, minute).await?);
    }
    for rows in built {
        rows.write(db).await?;
    }
    Ok(())
}

async fn from_samples(
    store: &Store,
    db: &mut PgConnection,
    at: Address,
    window: Window,
) -> Result<()> {
    let mut builder = RollupBuilder::default();
    {
        let mut samples =
            pin!(samples::read(db, at.organisation_id, at.block, None, window).await?);
        while let Some((entry, counted_seconds)) = samples.try_next().await? {
            builder.add_sample(&entry.sample, entry.interval_seconds, counted_seconds);
        }
    }
    pack(store, at, builder).await?.write(db).await
}

async fn from_finer(store: &Store, db: &mut PgConnection, at: Address, span: Span) -> Result<()> {
    let mut builder = RollupBuilder::default();
    {
        let everything = Wanted::everything();
        let mut rows =
            rollups::read(db, at.organisation_id, &[span], Some(&[at.block]), &everything);
        while let Some(finer) = rows.try_next().await? {
            builder.add_rollup(&finer.rollup);
        }
    }
    pack(store, at, builder).await?.write(db).await
}

async fn pack(store: &Store, at: Address, builder: RollupBuilder) -> Result<Rows> {
    Rows::pack(store, at, spawn_blocking(|| builder.finish()).await?).await
}

/// The marked minutes as bits, or `None` if the bucket had no marks.
async fn take_marks(db: &mut PgConnection, at: Address) -> Result<Option<u16>> {
    let minutes: Option<i32> = sqlx::query_scalar(
        "WITH taken AS (
             DELETE FROM dirty
             WHERE organisation_id = $1 AND block = $2 AND level = $3 AND bucket = $4
             RETURNING minutes)
         SELECT bit_or(minutes) FROM taken",
    )
    .bind(at.organisation_id)
    .bind(at.block)
    .bind(at.level)
    .bind(at.bucket)
    .fetch_one(db)
    .await?;
    Ok(minutes.map(|minutes| minutes as u16))
}

async fn mark_unbuilt(db: &mut PgConnection, at: Address) -> Result<()> {
    sqlx::query(
        "INSERT INTO dirty (organisation_id, block, level, bucket, minutes)
         VALUES ($1, $2, $3, $4, 0)",
    )
    .bind(at.organisation_id)
    .bind(at.block)
    .bind(at.level)
    .bind(at.bucket)
    .execute(db)
    .await?;
    Ok(())
}

/// Whether some of the window's samples are in no rollup yet.
pub async fn is_pending(
    pool: &PgPool,
    organisation: OrganisationId,
    window: Window,
) -> Result<bool> {
    let query = sqlx::query_scalar(
        "SELECT EXISTS (SELECT FROM dirty WHERE organisation_id = $1 AND level = 900 AND bucket >= $2 AND bucket < $3)",
    );
    Ok(query.bind(organisation).bind(window.from).bind(window.to).fetch_one(pool).await?)
}
