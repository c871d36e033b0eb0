//! Connecting to Postgres, and running one when none is given.

pub mod backup;
mod embedded;
mod location;
pub mod programs;
pub mod schema;
mod standby;
pub mod tables;

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sqlx::pool::PoolConnectionMetadata;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{Connection, Executor, PgConnection, PgPool};
use tracing::warn;

pub use self::embedded::EmbeddedPostgres;
pub use self::location::Location;
pub use self::standby::Standby;

/// Eight for ingest, eight for queries, and the rest for the scheduler, sign-ins and background work.
/// One more, outside the pool, listens for notifications.
const CONNECTIONS: u32 = 23;
/// To get a connection, or an answer that takes no work. After this a request gets 503, and the agent
/// keeps its data.
pub const ROUND_TRIP: Duration = Duration::from_secs(3);
/// Well under `idle_session_timeout`, since the pool looks only this often.
const IDLE_CONNECTION: Duration = Duration::from_secs(50);
/// A connection that was in use this recently is not tested, which would double the cost of most statements.
const FRESH_CONNECTION: Duration = Duration::from_millis(500);
/// Postgres is often started in the same moment as this server.
const STARTUP_PATIENCE: Duration = Duration::from_secs(30);

/// The planner's guesses for `unnest` start the JIT, which takes longer than the statements. Ingest and
/// rebuilds rely on each statement seeing what committed before it. The rest takes back the locks and
/// the connections of a replica that is frozen or cut off, and ends a statement whose connection was closed.
const SESSION: &str = "
    SET jit = off; SET default_transaction_isolation = 'read committed';
    SET idle_in_transaction_session_timeout = '20s'; SET idle_session_timeout = '2min';
    SET tcp_keepalives_idle = '10s'; SET tcp_keepalives_interval = '2s'; SET tcp_user_timeout = '20s';
    SET client_connection_check_interval = '1s'";

/// For a transaction that only holds a lock, which a replica that freezes must not keep.
pub const BEGIN_LEASE: &str = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '130s'";

/// For several statements whose answers must agree, such as a list and its totals.
pub const BEGIN_SNAPSHOT: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY";

/// For a snapshot of the partitioned tables. Planning for each of their partitions takes longer than most reads,
/// so it is done once, and must hold when an empty partition has filled.
pub const BEGIN_SCAN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY;
    SET LOCAL plan_cache_mode = force_generic_plan; SET LOCAL enable_seqscan = off";

/// Work at which replicas take turns. Rebuilds lock a pair of numbers, which cannot clash with these.
#[derive(Clone, Copy)]
pub enum Lock {
    Partitions = 1,
    FirstAccount = 2,
    Scheduler = 3,
    Rules = 4,
    Policies = 5,
    Backup = 6,
    /// Changes to prices, the currency and closed months, each of which checks the others.
    Costs = 7,
    WhatIfs = 8,
}

impl Lock {
    /// Until the transaction ends.
    pub async fn hold(self, db: &mut PgConnection) -> sqlx::Result<()> {
        self.hold_for(db, 0).await
    }

    /// One for each organisation, by its number.
    pub async fn hold_for(self, db: &mut PgConnection, organisation: i32) -> sqlx::Result<()> {
        let query = sqlx::query("SELECT pg_advisory_xact_lock($1)");
        query.bind(self.key(organisation)).execute(db).await.map(drop)
    }

    pub async fn hold_until_closed(self, db: &mut PgConnection) -> sqlx::Result<()> {
        sqlx::query("SELECT pg_advisory_lock($1)").bind(self.key(0)).execute(db).await.map(drop)
    }

    /// False if another has it.
    pub async fn try_for(self, db: &mut PgConnection, organisation: i32) -> sqlx::Result<bool> {
        let query = sqlx::query_scalar("SELECT pg_try_advisory_xact_lock($1)");
        query.bind(self.key(organisation)).fetch_one(db).await
    }

    fn key(self, organisation: i32) -> i64 {
        i64::from(organisation) << 32 | self as i64
    }
}

/// Waits for the database, and brings its schema up to date.
pub async fn open(options: PgConnectOptions) -> Result<PgPool> {
    let options = options.application_name("gpuherd");
    let mut db = first_connection(&options).await.context("cannot connect to PostgreSQL")?;
    let (version, encoding): (i32, String) = sqlx::query_as(
        "SELECT current_setting('server_version_num')::integer / 10000,
                current_setting('server_encoding')",
    )
    .fetch_one(&mut db)
    .await?;
    ensure!(
        version >= programs::OLDEST_VERSION,
        "PostgreSQL is version {version}; use 15 or later"
    );
    ensure!(encoding == "UTF8", "the database's encoding is {encoding}; create it with UTF8");
    db.execute(SESSION).await?;
    schema::migrate(&mut db).await?;
    db.close().await?;
    Ok(pool(options))
}

fn pool(options: PgConnectOptions) -> PgPool {
    let pool = PgPoolOptions::new()
        .max_connections(CONNECTIONS)
        .acquire_timeout(ROUND_TRIP)
        .idle_timeout(IDLE_CONNECTION)
        .after_connect(|db, _| Box::pin(async { db.execute(SESSION).await.map(drop) }))
        .test_before_acquire(false)
        .before_acquire(|db, PoolConnectionMetadata { idle_for, .. }| {
            Box::pin(async move { Ok(idle_for < FRESH_CONNECTION || db.ping().await.is_ok()) })
        })
        // The pool would wait without limit for the answer to a statement that was given up on. Closing the
        // connection cancels that.
        .after_release(|db, _| {
            Box::pin(async { within(ROUND_TRIP, db.ping()).await.map(|()| true) })
        });
    pool.connect_lazy_with(options.application_name("gpuherd"))
}

/// A connection that the network has dropped in silence never answers, and never fails. So all work
/// outside a request, which has a deadline of its own, needs a limit.
pub async fn within<T, E: From<sqlx::Error>>(
    limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    let outcome = tokio::time::timeout(limit, work).await;
    outcome.unwrap_or_else(|_| Err(sqlx::Error::Io(ErrorKind::TimedOut.into()).into()))
}

async fn first_connection(options: &PgConnectOptions) -> sqlx::Result<PgConnection> {
    const STARTING_UP: &str = "57P03";
    let started = Instant::now();
    let mut warned = false;
    loop {
        let error = match within(ROUND_TRIP, PgConnection::connect_with(options)).await {
            Ok(db) => return Ok(db),
            Err(error) => error,
        };
        let code = error.as_database_error().and_then(|error| error.code());
        let passing = matches!(error, sqlx::Error::Io(_)) || code.as_deref() == Some(STARTING_UP);
        if !passing || started.elapsed() > STARTUP_PATIENCE {
            return Err(error);
        }
        if !std::mem::replace(&mut warned, true) {
            warn!("waiting for PostgreSQL: {error}");
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

pub async fn ping(pool: &PgPool) -> sqlx::Result<()> {
    within(ROUND_TRIP, pool.acquire().await?.ping()).await
}

/// For rows that were fetched with one to spare. Returns the page's last, if there is another page.
pub fn cut_to_page<T>(rows: &mut Vec<T>, limit: usize) -> Option<&T> {
    let has_more = rows.len() > limit;
    rows.truncate(limit);
    rows.last().filter(|_| has_more)
}
