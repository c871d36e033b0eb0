//! What is kept as time passes.

use std::time::Duration;

use gpuherd::clock::from_unix;
use gpuherd::fleet::{self, Fleet, Question};
use gpuherd::ingest;
use gpuherd::telemetry::{DAY, HOUR, Retention, Store, Window, compaction, rebuild, retention};
use gpuherd_protocol::Receipt;
use gpuherd_tests::STORED_SAMPLES;

use crate::fixtures::{Lab, block_on, hour_from, idle_batch};

/// 2026-03-01T01:00:00Z.
const START: i64 = 1_772_326_800;

async fn send(store: &Store, lab: &Lab, host: &str) -> Receipt {
    let batch = serde_json::from_value(idle_batch(host, &hour_from(START))).unwrap();
    ingest::accept(store, lab.organisation, batch).await.unwrap()
}

/// The GPU-hours of the first hour, and the samples that are stored, as they are after so many days.
async fn after_days(lab: &Lab, days: i64) -> (f64, i64) {
    lab.set_time(START + days * DAY);
    retention::apply(&lab.store).await.unwrap();
    rebuild::catch_up(&lab.store).await.unwrap();
    compaction::catch_up(&lab.store).await.unwrap();
    let edges = [START, START + HOUR].map(|time| Some(from_unix(time)));
    let window = fleet::window(&lab.store, edges[0], edges[1]).unwrap();
    let fleet = Fleet::open(&lab.store, lab.organisation.admins()).await.unwrap();
    let figures = fleet.answer(window, Question::default()).await.unwrap().figures();
    let samples = sqlx::query_scalar(STORED_SAMPLES).fetch_one(&lab.store.pool);
    (figures.gpu_hours.total, samples.await.unwrap())
}

#[test]
fn samples_last_30_days_and_rollups_400() {
    block_on(async {
        let lab = Lab::open(START + HOUR).await;
        send(&lab.store, &lab, "a").await;
        assert_eq!(after_days(&lab, 1).await, (1.0, 12));
        assert_eq!(after_days(&lab, 30).await, (1.0, 12));
        assert_eq!(send(&lab.store, &lab, "a").await.duplicate_samples, 12);
        assert_eq!(send(&lab.store, &lab, "late").await.accepted_samples, 12);
        assert_eq!(after_days(&lab, 30).await, (2.0, 24));
        let longer = Retention { sample_days: 60, ..Retention::default() };
        let other =
            Store::open(lab.store.pool.clone(), lab.store.clock.clone(), longer).await.unwrap();
        assert_eq!(after_days(&lab, 33).await, (2.0, 0));

        // A rebuild from this sample alone would wipe out its neighbours' hours.
        let later = serde_json::from_value(idle_batch("later", &[START + HOUR])).unwrap();
        assert_eq!(
            ingest::accept(&other, lab.organisation, later).await.unwrap_err().status(),
            503
        );
        assert_eq!(send(&other, &lab, "later").await.dropped_samples, 12);

        assert_eq!(after_days(&lab, 400).await, (2.0, 0));
        assert_eq!(after_days(&lab, 430).await, (0.0, 0));
        lab.close().await;
    });
}

#[test]
fn samples_are_not_dropped_before_they_are_rolled_up() {
    block_on(async {
        let lab = Lab::open(START + HOUR).await;
        send(&lab.store, &lab, "a").await;
        assert_eq!(after_days(&lab, 90).await, (1.0, 12));
        assert_eq!(after_days(&lab, 91).await, (1.0, 0));
        lab.close().await;
    });
}

#[test]
fn a_rebuild_waits_for_a_block_that_compaction_has_for_a_moment() {
    block_on(async {
        let lab = Lab::open(START + DAY).await;
        send(&lab.store, &lab, "a").await;
        let mut compaction = lab.store.pool.begin().await.unwrap();
        let lock = sqlx::query("SELECT pg_advisory_xact_lock(organisation_id, block) FROM hosts");
        lock.execute(&mut *compaction).await.unwrap();
        let finish = async {
            tokio::time::sleep(Duration::from_millis(300)).await;
            compaction.commit().await.unwrap();
        };
        tokio::join!(rebuild::catch_up(&lab.store), finish).0.unwrap();
        let hour = Window { from: START, to: START + HOUR };
        assert!(!rebuild::is_pending(&lab.store.pool, lab.organisation, hour).await.unwrap());
        lab.close().await;
    });
}
