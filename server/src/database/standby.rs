//! A streaming replica for heavy reads. It is used only once it has all that the primary had when the read
//! was asked for, so no answer depends on where it came from.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use sqlx::postgres::PgConnectOptions;
use sqlx::{PgPool, Postgres, Transaction};
use tracing::warn;

use super::{BEGIN_SCAN, within};
use crate::error::{Error, Result};

/// For it to catch up.
const PATIENCE: Duration = Duration::from_millis(100);
const POLL: Duration = Duration::from_millis(5);
const LONGEST_TRY: Duration = Duration::from_secs(1);
/// After it has failed, or has been behind.
const REST: Duration = Duration::from_secs(10);

pub struct Standby {
    pool: PgPool,
    failed_at: Mutex<Option<Instant>>,
}

impl Standby {
    pub fn new(options: PgConnectOptions) -> Self {
        Self { pool: super::pool(options), failed_at: Mutex::default() }
    }

    /// `None` if the read must go to the primary.
    pub async fn snapshot(&self, primary: &PgPool) -> Option<Transaction<'static, Postgres>> {
        let failed_at = || self.failed_at.lock().unwrap_or_else(PoisonError::into_inner);
        if failed_at().is_some_and(|time| time.elapsed() < REST) {
            return None;
        }
        let begun = within(LONGEST_TRY, self.begin(primary)).await;
        if let Err(error) = &begun {
            warn!("reads go to the primary, and not to its standby: {}", error.with_causes());
            *failed_at() = Some(Instant::now());
        }
        begun.ok()
    }

    async fn begin(&self, primary: &PgPool) -> Result<Transaction<'static, Postgres>> {
        let query = sqlx::query_as(
            "SELECT system_identifier, pg_current_wal_flush_lsn()::text FROM pg_control_system()",
        );
        let (system, position): (i64, String) = query.fetch_one(primary).await?;
        let (mut db, started) = (self.pool.acquire().await?, Instant::now());
        loop {
            let query = sqlx::query_scalar(
                "SELECT CASE WHEN system_identifier = $1 AND pg_is_in_recovery()
                              AND current_setting('hot_standby_feedback') = 'on'
                             THEN pg_last_wal_replay_lsn() >= $2::pg_lsn END FROM pg_control_system()",
            );
            let why = match query.bind(system).bind(&position).fetch_one(&mut *db).await? {
                Some(true) => {
                    return Ok(
                        Transaction::begin(db, Some(sqlx::SqlStr::from_static(BEGIN_SCAN))).await?
                    );
                }
                Some(false) if started.elapsed() < PATIENCE => {
                    tokio::time::sleep(POLL).await;
                    continue;
                }
                Some(false) => "it is behind",
                None => "it does not follow this primary, or lacks hot_standby_feedback = on",
            };
            return Err(Error::Conflict(why.into()));
        }
    }
}
