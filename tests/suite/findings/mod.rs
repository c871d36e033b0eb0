//! Findings, policies and notifications. Each rule's own cases are beside the rule.

mod delivery;
mod lifecycle;
mod policies;
mod routes;
mod sharing;
mod week;

use chrono::Utc;
use gpuherd::advisor::{self, Advisor};
use gpuherd::allocations::Scheduler;
use gpuherd::clock::rfc3339;
use gpuherd::findings::list::{self, FindingQuery};
use gpuherd::findings::{Finding, FindingChange, Standing};
use gpuherd::fleet::Filter;
use gpuherd::telemetry::{HOUR, rebuild, retention};
use gpuherd::{ingest, notify};
use serde_json::{Value, json};

use crate::fixtures::{H100, Lab};

const STEP: i64 = 300;
const SITE: &str = "https://gpuherd.example";

/// The end of a sample that has just passed.
pub fn last_step() -> i64 {
    Utc::now().timestamp() / STEP * STEP
}

/// The twelve hours up to [`last_step`], in which an idle GPU becomes a finding.
pub fn last_half_day() -> (i64, i64) {
    let end = last_step();
    (end - 12 * HOUR, end)
}

/// H100s in the cluster `east`, each as `gpu` gives it for an index and a time. Null is no reading.
/// A holder named `pod-N` belongs to the Job `train`.
pub fn host(
    name: &str,
    gpus: usize,
    (from, to): (i64, i64),
    gpu: impl Fn(usize, i64) -> Value,
) -> Value {
    let uuid = |index| format!("GPU-{name}-{index}");
    let sample = |time| {
        let reading = |index| {
            let mut own = Some(gpu(index, time)).filter(|own| !own.is_null())?;
            own["uuid"] = uuid(index).into();
            Some(own)
        };
        json!({"time": rfc3339(time), "interval_seconds": STEP, "devices": Vec::from_iter((0..gpus).filter_map(reading))})
    };
    let pod = |number| {
        let tags =
            json!({"team": "speech", "namespace": "asr", "owner_kind": "Job", "owner": "train"});
        json!({"id": format!("pod-{number}"), "kind": "pod", "name": format!("train-{number}"), "tags": tags})
    };
    let job = json!({"id": "4242", "kind": "slurm_job", "name": "notebook", "tags": {"team": "vision", "user": "user-1"}});
    json!({
        "host": {"id": format!("id-{name}"), "name": name, "tags": {"cluster": "east"}},
        "devices": Vec::from_iter((0..gpus).map(|index| json!({"uuid": uuid(index), "index": index, "model": H100}))),
        "workloads": Vec::from_iter((0..8).map(pod).chain([job])),
        "samples": Vec::from_iter((from..=to).step_by(STEP as usize).skip(1).map(sample)),
    })
}

pub fn held(by: &str, graphics: u32) -> Value {
    json!({"holders": [{"workload": by}], "metrics": {"graphics_activity_percent": graphics}})
}

fn free() -> Value {
    json!({"metrics": {"graphics_activity_percent": 0}})
}

pub fn with_xid(mut gpu: Value, code: u16, time: i64) -> Value {
    gpu["xids"] = json!([{"time": rfc3339(time - 1), "code": code}]);
    gpu
}

/// The service in this process, on a clock that starts now. The scheduler keeps the real time, and takes
/// samples from the future as fresh.
struct Ward {
    lab: Lab,
    scheduler: Scheduler,
    courier: notify::Courier,
}

impl Ward {
    async fn open() -> Self {
        Self::with(notify::Delivery::default()).await
    }

    async fn with(delivery: notify::Delivery) -> Self {
        let lab = Lab::open(last_step()).await;
        let courier = notify::Courier::new(&delivery, SITE.into()).unwrap();
        let price = serde_json::from_value(json!({"per_gpu_hour": 4})).unwrap();
        gpuherd::cost::prices::create(&lab.store.pool, lab.organisation, price, Utc::now())
            .await
            .unwrap();
        Self { scheduler: Scheduler::new(lab.store.pool.clone()), lab, courier }
    }

    fn now(&self) -> i64 {
        self.lab.store.clock.unix()
    }

    /// Returns the time that has passed.
    async fn wait(&self, seconds: i64) -> (i64, i64) {
        let from = self.now();
        self.lab.set_time(from + seconds);
        if from / (12 * HOUR) != self.now() / (12 * HOUR) {
            retention::apply(&self.lab.store).await.unwrap();
        }
        (from, self.now())
    }

    async fn push(&self, batch: Value) {
        let batch = serde_json::from_value(batch).unwrap();
        ingest::accept(&self.lab.store, self.lab.organisation, batch).await.unwrap();
    }

    /// As if passes had run all the while.
    async fn pass(&self) -> Vec<Finding> {
        let forget =
            sqlx::query("UPDATE advisors SET last_pass = last_pass #- '{report,finished_at}'");
        forget.execute(&self.lab.store.pool).await.unwrap();
        self.pass_after_outage().await
    }

    /// Returns the open findings.
    async fn pass_after_outage(&self) -> Vec<Finding> {
        let Lab { store, organisation, .. } = &self.lab;
        rebuild::catch_up(store).await.unwrap();
        Advisor { store, scheduler: &self.scheduler, site_url: SITE }
            .pass(*organisation)
            .await
            .unwrap();
        let status = advisor::status(store, *organisation).await.unwrap();
        assert_eq!(status.last_pass.problems, [""; 0]);
        assert!(status.rules.iter().all(|rule| rule.failure.is_none()), "{status:?}");
        self.findings(&[Standing::Open]).await
    }

    /// The host `gpu-01` reports for so long, and then the rules run.
    async fn play(
        &self,
        seconds: i64,
        gpus: usize,
        gpu: impl Fn(usize, i64) -> Value,
    ) -> Vec<Finding> {
        self.push(host("gpu-01", gpus, self.wait(seconds).await, gpu)).await;
        self.pass().await
    }

    async fn snooze(&self, finding: i64) {
        let snooze = FindingChange { snooze_seconds: Some(86_400), ..FindingChange::default() };
        list::change(
            &self.lab.store,
            &gpuherd::accounts::Access::outside(self.lab.organisation, "a test"),
            finding,
            snooze,
        )
        .await
        .unwrap();
    }

    async fn findings(&self, states: &[Standing]) -> Vec<Finding> {
        let query =
            FindingQuery { states: states.into(), ..FindingQuery::open(&Filter::default(), 1_000) };
        list::page(&self.lab.store, self.lab.organisation.admins(), &query).await.unwrap().findings
    }
}

fn rules(findings: &[Finding]) -> Vec<&str> {
    findings.iter().map(|finding| &*finding.rule).collect()
}
