//! Writes history straight into the rollups, with the production encoder. Ingesting a month of 10 s
//! samples would take half a day, and would leave rows of the same shape.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use gpuherd::accounts::{OrganisationId, organisations};
use gpuherd::clock::Clock;
use gpuherd::gate::Slot;
use gpuherd::telemetry::rollups::{Address, Rows};
use gpuherd::telemetry::{DAY, HOUR, Level, Retention, RollupBuilder, Store, Window};
use gpuherd::{database, ingest};
use sqlx::postgres::PgConnectOptions;
use sqlx::{Connection, PgConnection};

use crate::fleet::{self, Fleet};

/// A larger fleet has one day written, and copies of it before that.
const MOST_GPUS_IN_FULL: u64 = 20_000;
/// The rules read hours for this long. Older copies have only the coarsest rows, which are all that is read.
const FINE_SECONDS: i64 = 42 * HOUR;

async fn open(database_url: &str, sample_days: u16) -> Result<Store> {
    let options = database_url
        .parse::<PgConnectOptions>()?
        .options([("synchronous_commit", "off"), ("plan_cache_mode", "force_generic_plan")]);
    let retention = Retention { sample_days, ..Retention::default() };
    Ok(Store::open(database::open(options).await?, Clock::system(), retention).await?)
}

/// The window begins on a six-hour edge and ends on a quarter-hour.
pub async fn write(database_url: &str, fleet: Fleet, window: Window) -> Result<()> {
    let (store, is_large) = (open(database_url, 64).await?, fleet.gpus() > MOST_GPUS_IN_FULL);
    let organisation =
        organisations::ensure_first(&store.pool, false, None, store.clock.now()).await?;
    let mut blocks: BTreeMap<i32, Vec<u64>> = BTreeMap::new();
    for host in 0..fleet.hosts {
        let (place, ..) =
            ingest::prepare(&store, organisation, &fleet::batch(host, []), &mut Slot::default())
                .await?;
        blocks.entry(place.block).or_default().push(host);
    }
    let (store, end) = (Arc::new(store), window.to);
    let start = if is_large { Level::SixHours.floor(end - DAY) } else { window.from };
    let six_hours = (start..end).step_by(6 * HOUR as usize);
    let periods =
        six_hours.map(|from| (Level::Quarter, Window { from, to: end.min(from + 6 * HOUR) }));
    // Queries read minutes only for the last hour, and where a day's window begins.
    let last_hour = Window { from: end - HOUR, to: end };
    let minutes = (store.clock.unix() - end < HOUR).then_some((Level::Minute, last_hour));
    let jobs = periods.chain(minutes).flat_map(|(level, window)| {
        let uneven = window.to > end - 2 * DAY && !(is_large && level == Level::Minute);
        let writer = |(&block, hosts): (&i32, &Vec<u64>)| {
            let (store, hosts) = (Arc::clone(&store), hosts.clone());
            Writer { store, organisation, block, hosts, level, window, uneven }
        };
        Vec::from_iter(blocks.iter().map(writer))
    });
    let done = stream::iter(jobs).map(|writer| async { tokio::spawn(writer.write()).await? });
    done.buffer_unordered(3).try_collect::<()>().await?;
    for earlier in [DAY - HOUR, DAY - 2 * HOUR] {
        copy_rollups(&store, Level::Minute, last_hour, earlier).await?;
    }
    for level in [Level::Quarter, Level::Hour, Level::SixHours] {
        let oldest = if level == Level::SixHours {
            window.from
        } else {
            window.from.max(end - FINE_SECONDS)
        };
        for earlier in (1..).map(|days| days * DAY).take_while(|own| start + DAY - own > oldest) {
            copy_rollups(
                &store,
                level,
                Window { from: start.max(oldest + earlier), to: start + DAY },
                earlier,
            )
            .await?;
        }
    }
    let reported = sqlx::query("UPDATE hosts SET reported = int8multirange(int8range($1, $2))");
    reported.bind(window.from).bind(window.to).execute(&store.pool).await?;
    sqlx::raw_sql("ANALYZE; CHECKPOINT").execute(&store.pool).await?;
    store.pool.close().await;
    Ok(())
}

async fn copy_rollups(
    store: &Store,
    level: Level,
    window: Window,
    earlier_seconds: i64,
) -> Result<()> {
    let query = sqlx::query(
        "INSERT INTO rollups SELECT organisation_id, level, bucket - $4, block, merged, core, metric_ids, metric_offsets, metrics
         FROM rollups WHERE level = $1 AND bucket >= $2 AND bucket < $3",
    );
    query
        .bind(level)
        .bind(window.from)
        .bind(window.to)
        .bind(earlier_seconds)
        .execute(&store.pool)
        .await?;
    Ok(())
}

/// Copies the rollups and the workloads of a period into as many periods before it.
pub async fn repeat(database_url: &str, from: i64, seconds: i64, times: i64) -> Result<()> {
    const WORKLOADS: &str = "
        INSERT INTO workloads (organisation_id, digest, cluster, key, kind, name, tag_set_id, first_time, last_time, blocks)
        SELECT organisation_id, digest, cluster, key || $3, kind, name, tag_set_id, first_time - $3, last_time - $3, blocks
        FROM workloads WHERE first_time >= $1 AND first_time < $2";
    let store = open(database_url, ((times + 2) * seconds / DAY).try_into()?).await?;
    let window = Window { from, to: from + seconds };
    for earlier in (1..=times).map(|time| time * seconds) {
        for level in [Level::Quarter, Level::Hour, Level::SixHours] {
            copy_rollups(&store, level, window, earlier).await?;
        }
        sqlx::query(WORKLOADS)
            .bind(window.from)
            .bind(window.to)
            .bind(earlier)
            .execute(&store.pool)
            .await?;
    }
    gpuherd::telemetry::retention::apply(
        &open(database_url, Retention::default().sample_days).await?,
    )
    .await?;
    store.pool.close().await;
    Ok(())
}

/// One block's rows at one level, over up to six hours.
struct Writer {
    store: Arc<Store>,
    organisation: OrganisationId,
    block: i32,
    hosts: Vec<u64>,
    level: Level,
    window: Window,
    /// Two samples of uneven length for each bucket, so that its sums are as irregular as real ones.
    /// Older days are read at six hours, where the quarters' one sample each does the same.
    uneven: bool,
}

impl Writer {
    async fn write(self) -> Result<()> {
        let (Window { from, to }, seconds) = (self.window, self.level.seconds());
        let mut buckets: BTreeMap<i64, RollupBuilder> = BTreeMap::new();
        let mut rng = fastrand::Rng::with_seed(from.cast_unsigned());
        for &host in &self.hosts {
            let spans = (from..to).step_by(seconds as usize).flat_map(|bucket| {
                let first = if self.uneven { 10 * rng.i64(1..seconds / 10) } else { 0 };
                [(bucket + first, first as u32), (bucket + seconds, (seconds - first) as u32)]
            });
            let batch = fleet::batch(host, spans.filter(|&(_, length)| length > 0));
            for entry in
                ingest::prepare(&self.store, self.organisation, &batch, &mut Slot::default())
                    .await?
                    .1
            {
                let builder = buckets.entry(self.level.bucket_of(entry.time)).or_default();
                builder.add_sample(&entry.sample, entry.interval_seconds, entry.interval_seconds);
            }
        }
        let levels = std::iter::successors(Some(self.level), |level| level.parent());
        for level in levels {
            let mut coarser: BTreeMap<i64, RollupBuilder> = BTreeMap::new();
            for (bucket, builder) in
                buckets.into_iter().filter(|(at, _)| at + level.seconds() <= to)
            {
                let rollup = builder.finish();
                if let Some(parent) = level.parent() {
                    coarser.entry(parent.floor(bucket)).or_default().add_rollup(&rollup);
                }
                let (organisation_id, block) = (self.organisation, self.block);
                let at = Address { organisation_id, block, level, bucket };
                let rows = Rows::pack(&self.store, at, rollup).await?;
                rows.write(&mut *self.store.pool.acquire().await?).await?;
            }
            buckets = coarser;
        }
        Ok(())
    }
}

/// With its indexes.
pub async fn log_bytes(database_url: &str) -> Result<f64> {
    let size = "SELECT pg_total_relation_size('samples')::float8";
    Ok(sqlx::query_scalar(size).fetch_one(&mut PgConnection::connect(database_url).await?).await?)
}
