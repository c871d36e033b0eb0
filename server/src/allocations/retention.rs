//! Bookings are kept for as long as a sample can need its stamp, and the rest as long as rollups.

use std::time::Duration;

use tracing::warn;

use crate::clock::from_unix;
use crate::database::within;
use crate::error::Result;
use crate::telemetry::{DAY, Store};

const PERIOD: Duration = Duration::from_secs(3_600);

pub async fn forever(store: &Store) {
    loop {
        tokio::time::sleep(PERIOD).await;
        if let Err(error) = within(PERIOD, apply(store)).await {
            warn!("the scheduler's old history was not removed: {}", error.with_causes());
        }
    }
}

pub async fn apply(store: &Store) -> Result<()> {
    let query = sqlx::query(
        "WITH bookings AS (DELETE FROM bookings WHERE until < $1),
              demand AS (DELETE FROM demand WHERE bucket < $2),
              loans AS (DELETE FROM loans WHERE bucket < $2),
              jobs AS (DELETE FROM cluster_jobs WHERE state = 'ended' AND ended_at < $2),
              events AS (DELETE FROM events WHERE time < $3)
         DELETE FROM allocations WHERE state = 'ended' AND since < $3",
    );
    let before = |seconds| store.clock.unix() - seconds - DAY;
    let (samples, rollups) = (store.retention.sample_seconds(), store.retention.rollup_seconds());
    let query = query.bind(before(samples)).bind(before(rollups)).bind(from_unix(before(rollups)));
    query.execute(&store.pool).await?;
    Ok(())
}
