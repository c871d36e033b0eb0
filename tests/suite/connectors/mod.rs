//! The connectors, beside real control planes. `story` is what each must do, and their own files add the rest.

mod kubernetes;
mod pods;
pub mod reports;
mod slurm;
mod story;

use chrono::Utc;
use gpuherd_tests::{Api, Server, eventually};
use serde_json::{Value, json};

use crate::fixtures::{H100, INGEST};
use crate::scheduler::free_host;

const NODES: [&str; 3] = ["n1", "n2", "n3"];
const GPUS_PER_NODE: usize = 4;
const RECLAIM_SECONDS: u64 = 2 + 40;

/// With an agent on each node, the team `owner` with every GPU as its quota, and `guest` with none.
fn server_with_agents(system: &str) -> Server {
    let server = Server::start(&["serve"]);
    for node in NODES {
        let mut batch = free_host(node, GPUS_PER_NODE, Utc::now().timestamp() - 1);
        batch["host"]["managed_by"] = system.into();
        server.api.post(INGEST, &batch).json();
    }
    server
}

/// Once the connector has made the pool.
fn give_quotas(api: &Api) {
    let gpus = NODES.len() * GPUS_PER_NODE;
    eventually(|| api.get("/api/v1/pools").json()["pools"][0]["gpus"].clone(), |own| *own == gpus);
    api.put(
        "/api/v1/scheduler/settings",
        &json!({"min_runtime_seconds": 2, "max_grace_seconds": 40}),
    )
    .json();
    api.put(
        "/api/v1/teams/owner",
        &json!({"quotas": [{"cluster": "east", "model": H100, "gpus": gpus}]}),
    )
    .json();
    api.put("/api/v1/teams/guest", &json!({})).json();
}

fn connect_token(api: &Api) -> String {
    let issued = api.post("/api/v1/tokens", &json!({"name": "connector", "scopes": ["connect"]}));
    text(&issued.json()["secret"]).to_owned()
}

fn jobs(api: &Api, state: &str) -> Vec<Value> {
    items(&api.get(&format!("/api/v1/jobs?state={state}")).json()["jobs"])
}

fn allocations(api: &Api) -> Vec<Value> {
    items(&api.get("/api/v1/allocations").json()["allocations"])
}

fn items(list: &Value) -> Vec<Value> {
    list.as_array().cloned().unwrap_or_default()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Returns once the connector has made at least one whole pass.
fn await_a_pass(api: &Api) {
    for _ in 0..2 {
        let look = || api.get("/api/v1/clusters").json()["clusters"][0]["reported_at"].clone();
        let before = look();
        eventually(look, |now| *now != before);
    }
}
