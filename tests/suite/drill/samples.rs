//! Simulated agents, and the audit of what they and the real one sent.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use chrono::Utc;
use gpuherd::clock::rfc3339;
use gpuherd_tests::{Api, eventually};
use reqwest::Method;
use serde_json::Value;

use super::postgres::Postgres;
use super::traffic::{Tally, Traffic};
use crate::fixtures::{INGEST, close, funnel_with, number};
use crate::scheduler::free_host;

pub const GPUS_PER_HOST: usize = 8;
pub const INTERVAL_SECONDS: i64 = 2;

/// For each host's name, the times of its samples in order.
pub type Times = BTreeMap<String, Vec<i64>>;

/// Like the agent, it keeps each sample until it is acknowledged, so a retry repeats some and adds
/// others. Returns those that were.
pub fn report(traffic: &Traffic, name: &str, cluster: &str) -> Vec<i64> {
    let mut batch = free_host(name, GPUS_PER_HOST, 0);
    batch["host"]["tags"]["cluster"] = cluster.into();
    let mut sample = batch["samples"][0].take();
    sample["interval_seconds"] = INTERVAL_SECONDS.into();
    let (mut acknowledged, mut spool) = (Vec::new(), Vec::new());
    let mut next = Utc::now().timestamp();
    sleep(Duration::from_millis(fastrand::u64(..INTERVAL_SECONDS as u64 * 1_000)));
    while traffic.is_flowing() {
        let receipt = traffic.send(Tally::Pushed, |api| {
            while next <= Utc::now().timestamp() {
                spool.push(next);
                next += INTERVAL_SECONDS;
            }
            let at = |&time: &i64| {
                sample["time"] = rfc3339(time).into();
                sample.clone()
            };
            batch["samples"] = spool.iter().map(at).collect();
            api.request(Method::POST, INGEST).json(&batch)
        });
        let kept = number(&receipt["accepted_samples"]) + number(&receipt["duplicate_samples"]);
        assert_eq!(kept as usize, spool.len(), "{receipt}");
        acknowledged.append(&mut spool);
        sleep(Duration::from_secs(INTERVAL_SECONDS as u64));
    }
    acknowledged
}

/// The real agent's acknowledgements are its own, but its samples must leave no gap. Returns how many
/// samples there are.
pub fn audit(postgres: &Postgres, replicas: [&Api; 2], acknowledged: &Times) -> usize {
    let log: Vec<(String, Vec<i64>, i64, i64)> = postgres
        .query(
            "SELECT description ->> 'name', array_agg(time ORDER BY time),
                    sum(samples.interval_seconds), max(time) - min(time - samples.interval_seconds)
             FROM samples JOIN hosts ON id = host_id GROUP BY id",
        )
        .unwrap();
    assert_eq!(log.len(), acknowledged.len() + 1, "every host is in the log");
    let mut gpu_hours = BTreeMap::new();
    for (host, times, seconds, span_seconds) in &log {
        if let Some(acknowledged) = acknowledged.get(host) {
            assert_eq!(times, acknowledged, "the log differs from the receipts of {host}");
        }
        assert_eq!(seconds, span_seconds, "the samples of {host} have a gap or an overlap");
        gpu_hours.insert(host.as_str(), (*seconds * GPUS_PER_HOST as i64) as f64 / 3600.0);
    }
    for api in replicas {
        funnel_with(api, "", gpu_hours.values().sum());
        let table = api.get("/api/v1/fleet?by=host&metrics=none&limit=1000").json();
        let rows = table["rows"].as_array().unwrap();
        assert_eq!(rows.len(), gpu_hours.len());
        for row in rows {
            let expected = gpu_hours[row["name"].as_str().unwrap()];
            assert!(close(number(&row["gpu_hours"]["total"]), expected), "{expected} in {row}");
        }
    }
    log.iter().map(|(_, times, ..)| times.len()).sum()
}

/// Waits until this replica's funnel has as many GPU-hours as the log has now.
#[track_caller]
pub fn await_rollups(postgres: &Postgres, api: &Api) {
    let logged = postgres.query::<(i64,)>("SELECT sum(interval_seconds) FROM samples").unwrap();
    let gpu_hours = (logged[0].0 * GPUS_PER_HOST as i64) as f64 / 3600.0;
    let funnel = || api.get("/api/v1/fleet/funnel").text;
    let total =
        |text: &str| serde_json::from_str::<Value>(text).ok()?["gpu_hours"]["total"].as_f64();
    eventually(funnel, |text| total(text) >= Some(gpu_hours));
}
