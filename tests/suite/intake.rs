//! Pushes that share their statements must leave what they would have left alone.

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::join_all;
use gpuherd::accounts::{OrganisationId, organisations};
use gpuherd::gate::Slot;
use gpuherd::ingest::{self, Encoding, Intake};
use serde_json::{Value, json};

use crate::fixtures::{Lab, block_on, idle_batch};

/// 2026-03-01T01:00:00Z.
const START: i64 = 1_772_326_800;
const HOSTS: usize = 6;

/// Without the ids, which differ between organisations.
const STATE: &str = "SELECT concat(
    ARRAY(SELECT (key, last_sample_time, received_at, interval_seconds, last_long_sample_time, description, reported,
                  inventory, cardinality(device_ids), ARRAY(SELECT key FROM workloads WHERE id = ANY(workload_ids)),
                  ARRAY(SELECT (time, samples.interval_seconds) FROM samples WHERE host_id = hosts.id ORDER BY time))
          FROM hosts WHERE organisation_id = $1 ORDER BY key),
    ARRAY(SELECT (key, last_time) FROM workloads WHERE organisation_id = $1 ORDER BY key),
    ARRAY(SELECT (bucket, bit_or(minutes)) FROM dirty WHERE organisation_id = $1 GROUP BY bucket ORDER BY bucket))";

/// Now and then it repeats, comes late, has no GPU, or has changed.
fn push(rng: &mut Rng, host: usize, now: i64) -> Value {
    let mut batch = idle_batch(
        &format!("h{host}"),
        &[now - rng.choice([0, 0, 0, 0, 0, 0, 0, 0, 10, 70]).unwrap()],
    );
    let (sample, job) = (&mut batch["samples"][0], format!("job-{host}-{}", rng.u8(..12) / 11));
    sample["interval_seconds"] = rng.choice([10, 10, 10, 10, 10, 11, 90]).into();
    sample["devices"][0]["holders"][0]["workload"] = job.into();
    match rng.u8(..30) {
        0 => sample["devices"] = json!([]),
        1 => batch["host"]["tags"]["rack"] = "r2".into(),
        2 => batch["host"]["cpu_count"] = 8.into(),
        _ => {}
    }
    batch
}

#[test]
fn pushes_that_come_together_leave_the_same_rows_in_fewer_statements() {
    block_on(async {
        let (lab, intake, rng) =
            (Lab::open(START).await, Intake::default(), &mut Rng::with_seed(1));
        let (store, alone) = (&lab.store, lab.new_organisation().await);
        let home = organisations::get(&store.pool, lab.organisation).await.unwrap();
        let ask = async |sql: &'static str, organisation: OrganisationId| -> String {
            sqlx::query_scalar(sql).bind(organisation).fetch_one(&store.pool).await.unwrap()
        };
        // When a running workload's row is written depends on its host's id, in a cycle of 90.
        for organisation in [lab.organisation, alone] {
            for host in 0..HOSTS {
                let (key, slot) = (format!("h{host}"), &mut Slot::default());
                store.dictionary.host_place(organisation, &key, slot).await.unwrap();
            }
            sqlx::query("ALTER TABLE hosts ALTER id RESTART 91")
                .execute(&store.pool)
                .await
                .unwrap();
        }
        let mut now = START;
        for step in 0..40 {
            now += if step == 20 { 400 } else { 10 };
            lab.set_time(now);
            let batches = Vec::from_iter((0..HOSTS).map(|host| push(rng, host, now)));
            let with_others = async |batch: &Value| {
                let (batch, turn) = intake
                    .decode(&home, batch.to_string(), Encoding::from_header(None).unwrap())
                    .await
                    .unwrap();
                turn.accept(store, batch).await.unwrap()
            };
            for (batch, receipt) in
                batches.iter().zip(join_all(batches.iter().map(with_others)).await)
            {
                let batch = serde_json::from_value(batch.clone()).unwrap();
                assert_eq!(
                    json!(ingest::accept(store, alone, batch).await.unwrap()),
                    json!(receipt)
                );
            }
            assert_eq!(ask(STATE, lab.organisation).await, ask(STATE, alone).await, "step {step}");
        }
        let commits =
            "SELECT count(DISTINCT xmin::text)::text FROM samples WHERE organisation_id = $1";
        let [fewer, all] = [ask(commits, lab.organisation).await, ask(commits, alone).await]
            .map(|own| own.parse::<u32>().unwrap());
        assert!(fewer < all, "{fewer} commits for {all}");
        lab.close().await;
    });
}

#[test]
fn a_live_sample_passes_backlogs_that_fill_their_slots() {
    block_on(async {
        let (lab, intake) = (Lab::open(START).await, Intake::default());
        let home = organisations::get(&lab.store.pool, lab.organisation).await.unwrap();
        let decode = |batch: &Value| intake.decode(&home, batch.to_string(), Encoding::Identity);
        let (live, mut large) = (idle_batch("a", &[START]), idle_batch("b", &[START]));
        large["padding"] = " ".repeat(100_000).into();
        let at_work = join_all([&large; 4].map(decode)).await;
        let mut waiting = Box::pin(decode(&large));
        assert!(waiting.as_mut().now_or_never().is_none());
        let (batch, turn) = decode(&live).await.unwrap();
        assert_eq!(turn.accept(&lab.store, batch).await.unwrap().accepted_samples, 1);
        assert!(at_work.into_iter().all(|own| own.is_ok()) && waiting.await.is_ok());
        lab.close().await;
    });
}

#[test]
fn a_known_hosts_sample_passes_new_hosts_that_fill_their_slots() {
    block_on(async {
        let (lab, intake) = (Lab::open(START).await, Intake::default());
        let home = organisations::get(&lab.store.pool, lab.organisation).await.unwrap();
        let decode = async |time: i64| {
            let mut batch = idle_batch("a", &[time]);
            batch["samples"][0]["interval_seconds"] = 10.into();
            intake.decode(&home, batch.to_string(), Encoding::Identity).await.unwrap()
        };
        let push = async |time: i64| {
            let (batch, turn) = decode(time).await;
            turn.accept(&lab.store, batch).await.unwrap().accepted_samples
        };
        assert_eq!(push(START - 100).await, 1);
        let mut at_work = join_all([START; 4].map(decode)).await;
        for (_, turn) in &mut at_work {
            turn.slot.take().await.unwrap();
        }
        assert_eq!(push(START - 90).await, 1);
        drop(at_work);
        lab.close().await;
    });
}
