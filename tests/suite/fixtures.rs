//! Small batches, and helpers that several groups of tests use.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use chrono::Utc;
use gpuherd::accounts::{OrganisationId, organisations};
use gpuherd::clock::{Clock, from_unix, rfc3339};
use gpuherd::cost::calendar::Month;
use gpuherd::database::{self, EmbeddedPostgres};
use gpuherd::telemetry::{HOUR, Retention, Store};
use gpuherd_tests::{Api, Reply, Server, eventually};
use reqwest::Method;
use serde_json::{Value, json};
use sqlx::{Connection, Executor, PgConnection};
use tempfile::TempDir;
use tokio::runtime::Runtime;

pub const H100: &str = "NVIDIA H100 80GB HBM3";
pub const INGEST: &str = "/api/v1/ingest";
pub const GIB: u64 = 1 << 30;

/// A whole hour that has ended.
pub fn past_hour() -> i64 {
    Utc::now().timestamp() / HOUR * HOUR - 2 * HOUR
}

/// One H100 that a job holds and does not use, for 300 s samples that end at these times.
pub fn idle_batch(host: &str, times: &[i64]) -> Value {
    let uuid = format!("GPU-{host}");
    let sample = |&time: &i64| {
        json!({"time": rfc3339(time), "interval_seconds": 300, "devices": [{
            "uuid": uuid, "holders": [{"workload": "job"}],
            "metrics": {"graphics_activity_percent": 0, "power_watts": 70.5}}]})
    };
    json!({
        "host": {"id": host, "name": host, "tags": {"cluster": "east", "provider": "aws"}},
        "devices": [{"uuid": uuid, "index": 0, "model": H100}],
        "workloads": [{"id": "job", "kind": "pod", "name": "train-0", "tags": {"team": "vision"}}],
        "samples": Vec::from_iter(times.iter().map(sample)),
    })
}

/// The ends of the twelve 300 s samples in the hour from `start`.
pub fn hour_from(start: i64) -> Vec<i64> {
    (1..=12).map(|step| start + 300 * step).collect()
}

pub fn between(from: i64, to: i64) -> String {
    format!("from={}&to={}", rfc3339(from), rfc3339(to))
}

/// In UTC.
pub fn months_ago(count: usize) -> Month {
    (0..count).fold(Month::of(Utc::now().date_naive()), |month, _| month.previous())
}

/// `kind` may have a query after it.
#[track_caller]
pub fn import(api: &Api, kind: &str, file: impl Into<Vec<u8>>) -> Reply {
    Reply::to(api.request(Method::POST, &format!("/api/v1/imports/{kind}")).body(file.into()))
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

/// One field of each item.
pub fn each(list: &Value, field: &str) -> Vec<Value> {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

pub fn close(a: f64, b: f64) -> bool {
    (a - b).abs() <= 1e-9 * a.abs().max(b.abs())
}

/// Checks each number in `expected` against the same field of `actual`.
#[track_caller]
pub fn assert_figures(actual: &Value, expected: &Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert!(close(number(&actual[name]), number(value)), "{name} is not {value} in {actual}");
    }
}

/// The funnel, once the rollups have caught up to this many GPU-hours.
#[track_caller]
pub fn funnel_with(api: &Api, query: &str, gpu_hours: f64) -> Value {
    eventually(
        || api.get(&format!("/api/v1/fleet/funnel?{query}")).json(),
        |funnel| close(number(&funnel["gpu_hours"]["total"]), gpu_hours),
    )
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

/// A transaction on a server's database that holds a table's lock.
pub struct TableLock {
    db: PgConnection,
    runtime: Runtime,
}

impl TableLock {
    pub fn take(server: &Server, statement: &'static str) -> Self {
        let (runtime, url) = (Runtime::new().unwrap(), Server::database_url_in(server.data_dir()));
        let mut db = runtime.block_on(PgConnection::connect(&url)).unwrap();
        for sql in ["BEGIN", statement] {
            runtime.block_on(db.execute(sql)).unwrap();
        }
        Self { db, runtime }
    }

    pub fn release(self) {
        self.runtime.block_on(self.db.close()).unwrap();
    }
}

/// The server's store in this process, on a real Postgres and a clock that the test sets.
pub struct Lab {
    pub store: Store,
    pub organisation: OrganisationId,
    now: Arc<AtomicI64>,
    postgres: EmbeddedPostgres,
    dir: TempDir,
}

impl Lab {
    pub async fn open(start: i64) -> Self {
        let dir = gpuherd_tests::data_dir();
        let postgres = EmbeddedPostgres::start(dir.path()).await.unwrap();
        let pool = database::open(postgres.connect_options()).await.unwrap();
        let now = Arc::new(AtomicI64::new(start));
        let seen = Arc::clone(&now);
        let clock = Clock::new(move || from_unix(seen.load(Ordering::Relaxed)));
        let store = Store::open(pool, clock, Retention::default()).await.unwrap();
        let organisation = organisations::ensure_first(&store.pool, false, None, from_unix(start));
        Self { organisation: organisation.await.unwrap(), store, now, postgres, dir }
    }

    pub fn database_url(&self) -> String {
        Server::database_url_in(self.dir.path())
    }

    pub fn set_time(&self, now: i64) {
        self.now.store(now, Ordering::Relaxed);
    }

    pub async fn new_organisation(&self) -> OrganisationId {
        let mut db = self.store.pool.acquire().await.unwrap();
        organisations::create(&mut db, "Another", self.store.clock.now()).await.unwrap()
    }

    pub async fn close(self) {
        self.store.pool.close().await;
        self.postgres.stop().await;
    }
}
