//! Faults that the drill meets only by chance, each made to happen. These are quick, and run with the
//! other tests.

use std::time::Duration;

use futures_util::future::try_join_all;
use gpuherd::allocations::State;
use gpuherd::allocations::executor::Executor;
use gpuherd::database::{self, EmbeddedPostgres, within};
use gpuherd::ingest;
use gpuherd_tests::eventually;
use serde_json::json;
use sqlx::Connection;
use tokio::runtime::Runtime;

use super::postgres::link_to;
use crate::fixtures::{Lab, block_on};
use crate::scheduler::{free_host, request};

const START_MS: i64 = 1_772_344_800_000;

/// Allocation 1 runs, with a lease of ten seconds. Then every change to it also runs `statement`.
async fn lab_where_updates(statement: &str) -> (Lab, [Executor; 2]) {
    let lab = Lab::open(START_MS / 1_000).await;
    let batch = serde_json::from_value(free_host("a", 8, START_MS / 1_000)).unwrap();
    ingest::accept(&lab.store, lab.organisation, batch).await.unwrap();
    let mut replicas = [(); 2].map(|()| Executor::new(lab.store.pool.clone(), lab.organisation));
    let set_up = |state: &mut State| {
        state.put_team("guest".into(), serde_json::from_value(json!({})).unwrap())?;
        let job = request("guest", "elastic", 1, json!({"lease_seconds": 10}));
        state.submit(serde_json::from_value(job).unwrap(), None)
    };
    replicas[0].run(START_MS, set_up).await.unwrap();
    let trigger = format!(
        "CREATE FUNCTION fault() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {statement}; RETURN NEW; END';
         CREATE TRIGGER fault BEFORE UPDATE ON allocations FOR EACH ROW EXECUTE FUNCTION fault()"
    );
    sqlx::raw_sql(sqlx::AssertSqlSafe(trigger)).execute(&lab.store.pool).await.unwrap();
    (lab, replicas)
}

async fn lease_left_ms(replica: &mut Executor, now_ms: i64) -> i64 {
    let job = replica.run(now_ms, |state| Ok(state.allocation(1))).await.unwrap().unwrap();
    job.lease_expires_at.unwrap().timestamp_millis() - now_ms
}

#[test]
fn leases_stand_still_on_every_replica_while_a_full_disk_refuses_only_renewals() {
    block_on(async {
        let (lab, [mut asked, mut idle]) = lab_where_updates("RAISE disk_full").await;
        for second in 0..30 {
            let now_ms = START_MS + second * 1_000;
            // As seldom as `Retry-After` says.
            if second % 5 == 0 {
                let refusal = asked.run(now_ms, |state| state.renew(1)).await.unwrap_err();
                assert_eq!(refusal.status(), 503);
            }
            assert_eq!(lease_left_ms(&mut idle, now_ms).await, 10_000, "after {second} s");
        }
        assert_eq!(lease_left_ms(&mut idle, START_MS + 31_000).await, 8_000);
        lab.close().await;
    });
}

#[test]
fn waiting_for_the_database_within_a_pass_is_an_outage_too() {
    block_on(async {
        let (lab, [mut replica, _]) = lab_where_updates("PERFORM pg_sleep(3)").await;
        replica.run(START_MS, |state| state.renew(1)).await.unwrap();
        assert_eq!(lease_left_ms(&mut replica, START_MS + 6_000).await, 10_000);
        lab.close().await;
    });
}

#[test]
fn the_pool_replaces_connections_that_were_cut_while_in_use() {
    let (dir, runtime) = (tempfile::tempdir().unwrap(), Runtime::new().unwrap());
    let postgres = runtime.block_on(EmbeddedPostgres::start(dir.path())).unwrap();
    let (link, url) = link_to(dir.path());
    let pool = runtime.block_on(database::open(url.parse().unwrap())).unwrap();
    let take_all =
        || try_join_all((0..pool.options().get_max_connections()).map(|_| pool.acquire()));
    let has_all = || runtime.block_on(async { take_all().await.is_ok() });
    eventually(has_all, |&has| has);
    runtime.block_on(async {
        let in_use = take_all().await.unwrap();
        link.cut();
        for mut db in in_use {
            within(Duration::from_millis(10), db.ping()).await.unwrap_err();
        }
    });
    link.mend();
    eventually(has_all, |&has| has);
    runtime.block_on(postgres.stop());
}
