//! Statements, commitments, closed months and budgets.

mod budgets;
mod by_hand;
mod closing;
mod properties;
mod routes;

use gpuherd::billing::{Charges, Per, Statement, StatementQuery};
use gpuherd::clock::rfc3339;
use gpuherd::cost::settings::{self, Spread};
use gpuherd::cost::{commitments, prices};
use gpuherd::fleet::{Fleet, Funnel, Question};
use gpuherd::money::Cents;
use gpuherd::telemetry::hosts::{self, HostChange};
use gpuherd::telemetry::{Window, rebuild, retention};
use gpuherd::{ingest, ownership};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::fixtures::Lab;

const STEP: i64 = 300;

fn parse<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn unix(time: &str) -> i64 {
    chrono::DateTime::parse_from_rfc3339(time).unwrap().timestamp()
}

/// One GPU at 100 W. Each holder is its own tags, as in `team:a,user:b`.
fn gpu(holders: &[&str], is_active: bool) -> Value {
    let holders = Vec::from_iter(holders.iter().map(|tags| json!({"workload": tags})));
    json!({"holders": holders, "metrics": {"graphics_activity_percent": 50 * u8::from(is_active), "power_watts": 100}})
}

fn tags(text: &str) -> Value {
    text.split(',').filter_map(|pair| pair.split_once(':')).collect()
}

impl Lab {
    /// A host with the tags `own`, whose `model` is that of its GPUs. `gpus` gives them for each sample's end.
    async fn report(
        &self,
        (name, own): (&str, &str),
        (from, to): (i64, i64),
        gpus: impl Fn(i64) -> Vec<Value>,
    ) {
        let (mut own, uuid) = (tags(own), |index| format!("GPU-{name}-{index}"));
        let model = own.as_object_mut().unwrap().remove("model");
        let mut workloads = std::collections::BTreeSet::new();
        let samples = Vec::from_iter((from..=to).step_by(STEP as usize).skip(1).map(|time| {
            let mut devices = gpus(time);
            for (index, device) in devices.iter_mut().enumerate() {
                device["uuid"] = uuid(index).into();
                workloads.extend(
                    device["holders"]
                        .as_array()
                        .unwrap()
                        .iter()
                        .map(|own| own["workload"].as_str().unwrap().to_owned()),
                );
            }
            json!({"time": rfc3339(time), "interval_seconds": STEP, "devices": devices})
        }));
        let batch = json!({
            "host": {"id": name, "name": name, "tags": own},
            "devices": Vec::from_iter((0..gpus(to).len()).map(|index| json!({"uuid": uuid(index), "index": index, "model": model}))),
            "workloads": Vec::from_iter(workloads.iter().map(|id| json!({"id": id, "kind": "pod", "name": id, "tags": tags(id)}))),
            "samples": samples,
        });
        let receipt = ingest::accept(&self.store, self.organisation, parse(batch)).await.unwrap();
        assert_eq!(receipt.accepted_samples, samples.len());
    }

    async fn retire(&self, host: &str) {
        hosts::change(
            &self.store,
            self.organisation,
            host,
            HostChange { gone: Some(true), life: None },
        )
        .await
        .unwrap();
    }

    /// With all samples so far added up.
    async fn go_to(&self, time: i64) {
        rebuild::catch_up(&self.store).await.unwrap();
        self.set_time(time);
        rebuild::catch_up(&self.store).await.unwrap();
        retention::apply(&self.store).await.unwrap();
    }

    async fn set(&self, change: Value) {
        settings::change(&self.store.pool, self.organisation, parse(change)).await.unwrap();
    }

    async fn price(&self, price: Value) -> i64 {
        prices::create(&self.store.pool, self.organisation, parse(price), self.store.clock.now())
            .await
            .unwrap()
            .id
    }

    async fn commit(&self, commitment: Value) {
        commitments::create(&self.store.pool, self.organisation, parse(commitment)).await.unwrap();
    }

    async fn rule(&self, rule: Value) {
        ownership::create(&self.store.pool, self.organisation, parse(rule)).await.unwrap();
    }

    async fn statement(&self, month: &str, by: &str, unallocated: Option<Spread>) -> Statement {
        let query =
            StatementQuery { month: Some(month.parse().unwrap()), by: by.into(), unallocated };
        Statement::of(&self.store, self.organisation, query).await.unwrap()
    }

    async fn funnel(&self, window: Window) -> Funnel {
        let fleet = Fleet::open(&self.store, self.organisation.admins()).await.unwrap();
        fleet.funnel(&fleet.answer(window, Question::default()).await.unwrap()).await.unwrap()
    }
}

/// Each line's label and one of its amounts, and then the total's, as in `a 1, b 2, Total 3`.
fn amounts(statement: &Statement, per: Per, of: fn(&Charges) -> Cents) -> String {
    let (lines, total) = statement.lines(per);
    let each = lines.iter().map(|line| (&*line.label, &line.charges)).chain([("Total", &total)]);
    Vec::from_iter(each.map(|(label, own)| format!("{label} {}", of(own).amount()))).join(", ")
}

fn totals(statement: &Statement) -> String {
    amounts(statement, Per::Month, |own| own.total)
}
