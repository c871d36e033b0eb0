//! The telemetry store: a log of accepted samples, the chunks that it is compacted into, and rollups.

pub mod assigned;
mod cache;
mod chunk;
pub mod compaction;
mod cover;
pub mod coverage;
mod dictionary;
pub mod history;
pub mod hosts;
pub mod inventory;
mod level;
pub mod log;
mod packing;
pub mod rebuild;
pub mod retention;
mod rollup;
pub mod rollups;
mod sample;
pub mod samples;
pub mod steady;
pub mod tags;
pub mod workloads;
pub mod xid_codes;
pub mod xids;

use std::sync::atomic::{AtomicI64, Ordering};

use sqlx::{PgPool, Postgres, Transaction};

pub use self::dictionary::{DeviceEntry, Dictionary, Digest, HostPlace, NewDevice, NewWorkload};
pub use self::level::{DAY, HOUR, Level, Window};
pub use self::packing::{PackedRollup, Wanted};
pub use self::retention::Retention;
pub use self::rollup::{Column, MetricColumns, Rollup, RollupBuilder, SM_STEPS, Time};
pub use self::sample::{Entry, Part, Reading, State, StoredDevice, StoredSample, WHOLE};
use crate::clock::Clock;
use crate::database::{BEGIN_SCAN, Standby};
use crate::error::Result;

/// A host is silent after three intervals, and never sooner than this.
pub const SILENT_AFTER_SECONDS: i64 = 120;
/// For an ephemeral host.
const GONE_AFTER_SECONDS: i64 = 900;

pub struct Store {
    pub pool: PgPool,
    pub standby: Option<Standby>,
    pub clock: Clock,
    pub retention: Retention,
    pub dictionary: Dictionary,
    log_dropped_before: AtomicI64,
}

impl Store {
    /// Makes the partitions that today's samples need.
    pub async fn open(pool: PgPool, clock: Clock, retention: Retention) -> Result<Self> {
        let dictionary = Dictionary::new(pool.clone(), clock.clone());
        let store = Self {
            pool,
            standby: None,
            clock,
            retention,
            dictionary,
            log_dropped_before: 0.into(),
        };
        retention::create_partitions(&store).await?;
        Ok(store)
    }

    /// For a long read. It has all that was committed before.
    async fn snapshot(&self) -> Result<Transaction<'static, Postgres>> {
        if let Some(standby) = &self.standby
            && let Some(snapshot) = standby.snapshot(&self.pool).await
        {
            return Ok(snapshot);
        }
        Ok(self.pool.begin_with(BEGIN_SCAN).await?)
    }

    /// Samples before this are past retention.
    pub fn oldest_kept(&self) -> i64 {
        self.clock.unix() - self.retention.sample_seconds() - retention::LEEWAY
    }

    /// From an agent. After the retention is raised, this is later than [`Self::oldest_kept`].
    pub fn oldest_accepted(&self) -> i64 {
        self.oldest_kept().max(self.log_dropped_before.load(Ordering::Relaxed) + HOUR)
    }
}
