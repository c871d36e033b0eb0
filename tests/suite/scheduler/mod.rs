//! The scheduler as a service. The planner's own rules are tested in `scheduler/tests`.

mod command_line;
mod failures;
mod fractions;
mod funnel;
mod generated;
mod replicas;
mod routes;

use chrono::Utc;
use gpuherd::clock::rfc3339;
use gpuherd_tests::{Api, Server, eventually};
use serde_json::{Value, json};

use crate::fixtures::{H100, INGEST, each};

pub const ALLOCATIONS: &str = "/api/v1/allocations";
const SETTINGS: &str = "/api/v1/scheduler/settings";
const EVENTS: &str = "/api/v1/scheduler/events";

/// Idle GPUs, in one sample of 300 s so that the host stays present throughout a test.
pub fn free_host(name: &str, gpus: usize, time: i64) -> Value {
    let uuid = |index| format!("GPU-{name}-{index}");
    let device = |index| json!({"uuid": uuid(index), "index": index, "model": H100});
    let reading = |index| json!({"uuid": uuid(index), "metrics": {"graphics_activity_percent": 0}});
    json!({
        "host": {"id": format!("id-{name}"), "name": name, "tags": {"cluster": "east"}},
        "devices": Vec::from_iter((0..gpus).map(device)),
        "samples": [{"time": rfc3339(time), "interval_seconds": 300,
                     "devices": Vec::from_iter((0..gpus).map(reading))}],
    })
}

fn quota(gpus: u32) -> Value {
    json!({"quotas": [{"cluster": "east", "model": H100, "gpus": gpus}]})
}

/// Hosts `gpu-0`, `gpu-1`... of eight GPUs, the team `owner` with this quota, `guest` with none, and no
/// minimum runtime.
pub fn equip(api: &Api, hosts: usize, owned: u32) {
    for host in 0..hosts {
        api.post(INGEST, &free_host(&format!("gpu-{host}"), 8, Utc::now().timestamp() - 10)).json();
    }
    api.put("/api/v1/teams/owner", &quota(owned)).json();
    api.put("/api/v1/teams/guest", &json!({})).json();
    api.put(SETTINGS, &json!({"min_runtime_seconds": 0})).json();
}

fn start(hosts: usize, owned: u32) -> Server {
    let server = Server::start(&["serve"]);
    equip(&server.api, hosts, owned);
    server
}

pub fn request(team: &str, class: &str, gpus: u32, more: Value) -> Value {
    let mut request = json!({"team": team, "class": class, "gpus_per_host": gpus});
    request.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    request
}

#[track_caller]
pub fn ask(api: &Api, team: &str, class: &str, gpus: u32, more: Value) -> Value {
    api.post(ALLOCATIONS, &request(team, class, gpus, more)).json()
}

fn path(allocation: &Value) -> String {
    format!("{ALLOCATIONS}/{}", allocation["id"].as_str().unwrap())
}

#[track_caller]
fn now(api: &Api, allocation: &Value) -> Value {
    api.get(&path(allocation)).json()
}

#[track_caller]
fn once_in(api: &Api, allocation: &Value, state: &str) -> Value {
    eventually(|| now(api, allocation), |seen| seen["state"] == state)
}
