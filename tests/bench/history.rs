//! Writes history straight into the rollups, with the production encoder. Ingesting a day of 10 s
//! samples would take most of an hour, and would leave rows of the same shape.

use std::collections::BTreeMap;

use anyhow::Result;
use gpuherd::accounts::{OrganisationId, organisations};
use gpuherd::clock::Clock;
use gpuherd::telemetry::rollups::{self, Address};
use gpuherd::telemetry::{DAY, HOUR, Level, Retention, RollupBuilder, Store, Window};
use gpuherd::{database, ingest};

use crate::fleet::{self, Fleet};

/// The window begins on a six-hour edge and ends on a quarter-hour.
pub async fn write(database_url: &str, fleet: Fleet, window: Window) -> Result<()> {
    let pool = database::open(database_url.parse()?).await?;
    let store = Store::open(pool, Clock::system(), Retention::default()).await?;
    let organisation = organisations::ensure_first(&store.pool, false, None, store.clock.now());
    let writer = Writer { organisation: organisation.await?, store, fleet };
    // Queries read minutes only where their window begins, which is a day before the run.
    let with_minutes = window.to - DAY..window.to - DAY + HOUR;

    let mut six_hours: BTreeMap<i32, RollupBuilder> = BTreeMap::new();
    for bucket in (window.from..window.to).step_by(900) {
        for (block, quarter) in writer.build(Level::Quarter, bucket).await? {
            let quarter = writer.write(block, Level::Quarter, bucket, quarter).await?;
            six_hours.entry(block).or_default().add_rollup(&quarter);
        }
        for minute in (bucket..bucket + 900).step_by(60).filter(|m| with_minutes.contains(m)) {
            for (block, builder) in writer.build(Level::Minute, minute).await? {
                writer.write(block, Level::Minute, minute, builder).await?;
            }
        }
        if Level::SixHours.floor(bucket + 900) == bucket + 900 {
            for (block, builder) in std::mem::take(&mut six_hours) {
                writer
                    .write(block, Level::SixHours, Level::SixHours.floor(bucket), builder)
                    .await?;
            }
        }
    }
    writer.store.pool.close().await;
    Ok(())
}

struct Writer {
    store: Store,
    organisation: OrganisationId,
    fleet: Fleet,
}

impl Writer {
    /// From two samples of uneven length for each host, so that the sums are as irregular as real ones.
    async fn build(&self, level: Level, bucket: i64) -> Result<BTreeMap<i32, RollupBuilder>> {
        let mut blocks: BTreeMap<i32, RollupBuilder> = BTreeMap::new();
        let mut rng = fastrand::Rng::with_seed(bucket.cast_unsigned());
        let seconds = level.seconds();
        for host in 0..self.fleet.hosts {
            let first = 10 * rng.i64(1..seconds / 10);
            let spans =
                [(bucket + first, first as u32), (bucket + seconds, (seconds - first) as u32)];
            let batch = fleet::batch(host, spans);
            let (place, entries, _) =
                ingest::prepare(&self.store, self.organisation, &batch).await?;
            for entry in entries {
                let builder = blocks.entry(place.block).or_default();
                builder.add_sample(&entry.sample, entry.interval_seconds, entry.interval_seconds);
            }
        }
        Ok(blocks)
    }

    async fn write(
        &self,
        block: i32,
        level: Level,
        bucket: i64,
        builder: RollupBuilder,
    ) -> Result<gpuherd::telemetry::Rollup> {
        let at = Address { organisation_id: self.organisation, block, level, bucket };
        let rollup = builder.finish();
        rollups::write(&mut *self.store.pool.acquire().await?, at, rollup.pack()?).await?;
        Ok(rollup)
    }
}
