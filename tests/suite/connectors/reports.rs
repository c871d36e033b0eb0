//! The server's side, through the route that connectors use.

use chrono::Utc;
use gpuherd::clock::rfc3339;
use gpuherd::telemetry::HOUR;
use gpuherd_tests::{Api, Server, eventually};
use serde_json::{Value, json};

use super::{allocations, items, jobs};
use crate::findings::{held, host, last_half_day, last_step};
use crate::fixtures::{H100, INGEST};
use crate::scheduler::{ALLOCATIONS, free_host};
use crate::what_if::replayed;

const EAST: &str = "/api/v1/clusters/east";

pub fn node(name: &str, gpus: u32) -> Value {
    json!({"name": name, "gpus": gpus, "managed": true, "groups": ["all"], "model": H100})
}

/// It runs, if it has nodes.
pub fn job(id: &str, team: &str, gpus: u32, nodes: &[&str]) -> Value {
    let submitted_at = last_step() - HOUR;
    let (state, started_at) = if nodes.is_empty() {
        ("waiting", None)
    } else {
        ("running", Some(rfc3339(submitted_at + 600)))
    };
    json!({"id": id, "name": id, "state": state, "gpus": gpus, "nodes": nodes, "tags": {"namespace": team},
           "submitted_at": rfc3339(submitted_at), "started_at": started_at})
}

fn unit(jobs: &[&Value]) -> Value {
    let ask = json!({"class": "auto", "nodes": jobs.len(), "gpus_per_node": jobs[0]["gpus"], "group": "all"});
    json!({"key": jobs[0]["id"], "name": "unit", "jobs": Vec::from_iter(jobs.iter().map(|job| &job["id"])),
           "ask": (jobs[0]["state"] == "waiting").then_some(ask)})
}

pub fn report(nodes: &[Value], jobs: &[&Value], units: &[Value]) -> Value {
    json!({"system": "kubernetes", "instance": "one", "nodes": nodes, "jobs": jobs, "units": units})
}

/// Each job is a unit.
fn orders(api: &Api, nodes: &[Value], jobs: &[&Value]) -> Value {
    api.put(EAST, &report(nodes, jobs, &Vec::from_iter(jobs.iter().map(|job| unit(&[job]))))).json()
        ["units"]
        .take()
}

fn server_for(nodes: &[Value], owned: u32) -> Server {
    let server = Server::start(&["serve"]);
    orders(&server.api, nodes, &[]);
    server
        .api
        .put(
            "/api/v1/scheduler/settings",
            &json!({"min_runtime_seconds": 0, "max_grace_seconds": 0}),
        )
        .json();
    server
        .api
        .put(
            "/api/v1/teams/owner",
            &json!({"quotas": [{"cluster": "east", "model": H100, "gpus": owned}]}),
        )
        .json();
    server.api.put("/api/v1/teams/guest", &json!({})).json();
    server
}

#[test]
fn gpus_are_given_out_only_when_the_cluster_says_that_they_are_free() {
    let nodes = [node("n1", 4)];
    let server = server_for(&nodes, 4);
    let api = &server.api;
    let [asks, runs] = [&[][..], &["n1"]].map(|on| job("loan", "guest", 4, on));
    let outsider = job("outsider", "guest", 1, &["n1"]);
    let beside = api.put(EAST, &report(&nodes, &[&asks, &outsider], &[unit(&[&asks])])).json();
    assert_eq!(beside["units"]["loan"]["action"], "wait");
    let first = orders(api, &nodes, &[&asks]);
    assert_eq!(
        (&first["loan"]["action"], &first["loan"]["nodes"]),
        (&json!("run"), &json!(["n1"]))
    );
    assert_eq!(orders(api, &nodes, &[&asks]), first, "a repeat changed something");
    assert_eq!(
        orders(api, &[node("n1", 0)], &[&runs])["loan"]["action"],
        "run",
        "a device plugin restarted"
    );

    let path = format!("{ALLOCATIONS}/{}", first["loan"]["allocation"].as_str().unwrap());
    api.delete(&path).assert_problem(409, &["east", "end that job there"]);
    api.post(&format!("{path}/confirm"), &json!({})).assert_problem(409, &["east"]);
    api.post(ALLOCATIONS, &json!({"team": "owner", "class": "auto", "gpus_per_host": 1}))
        .assert_problem(422, &["connector"]);

    let claim = job("claim", "owner", 4, &[]);
    let actions = |jobs: &[&Value]| {
        let orders = orders(api, &nodes, jobs);
        ["loan", "claim"].map(|key| orders[key]["action"].as_str().unwrap_or("none").to_owned())
    };
    for _ in 0..2 {
        assert_eq!(
            actions(&[&runs, &claim]),
            ["yield", "wait"],
            "its grace is over, and it has not left"
        );
    }
    assert_eq!(actions(&[&asks, &claim]), ["wait", "run"]);
    assert_eq!(api.get(&path).json()["evictions"], 1);
    // An administrator has started it out of turn, and it is left alone.
    assert_eq!(actions(&[&runs]), ["none", "none"]);
    assert_eq!(
        (allocations(api), &api.get("/api/v1/pools").json()["pools"][0]["usable_gpus"]),
        (vec![], &json!(0))
    );
}

#[test]
fn a_bad_report_is_named_and_a_removed_node_or_cluster_leaves_nothing_behind() {
    let nodes = [node("n1", 4), node("n2.example.com", 4)];
    let server = server_for(&nodes, 4);
    let (api, asks) = (&server.api, job("a", "owner", 4, &[]));
    api.put(EAST, &report(&nodes, &[&asks, &asks], &[]))
        .assert_problem(422, &["jobs[1]", "repeats"]);
    api.put(EAST, &report(&nodes, &[], &[unit(&[&asks])])).assert_problem(422, &["units[0].jobs"]);
    let mut twin = report(&[], &[], &[]);
    twin["instance"] = "two".into();
    api.put(EAST, &twin).assert_problem(409, &["another cluster"]);

    let mut batch = free_host("n2", 4, Utc::now().timestamp() - 30);
    batch["samples"][0]["interval_seconds"] = 10.into();
    api.post(INGEST, &batch).json();
    let first = orders(api, &nodes, &[&asks])["a"]["nodes"][0].take();
    let closed = nodes.clone().map(|mut node| {
        node["unusable_gpus"] = if node["name"] == first { 4 } else { 0 }.into();
        node
    });
    let moved = orders(api, &closed, &[&asks])["a"]["nodes"][0].take();
    assert!(moved.is_string() && moved != first, "it is still sent to a node that has closed");
    assert_eq!(
        api.get("/api/v1/pools").json()["pools"][0]["gpus"],
        8,
        "its agent's host was counted too"
    );
    orders(api, &nodes[..1], &[&asks]);
    assert_eq!(api.get("/api/v1/hosts/id-n2").json()["presence"], "gone");

    assert_eq!(api.delete(EAST).status, 204);
    assert_eq!((allocations(api), jobs(api, "waiting")), (vec![], vec![]));
    assert_eq!(api.get("/api/v1/pools").json()["pools"][0]["gpus"], 0);
}

#[test]
fn reports_alone_fill_demand_waits_and_a_what_if() {
    let server = Server::start(&["serve"]);
    let (api, nodes) = (&server.api, [json!({"name": "n1", "gpus": 8})]);
    let (runs, waits) = (job("a", "vision", 8, &["n1"]), job("b", "speech", 4, &[]));
    for _ in 0..2 {
        api.put(EAST, &report(&nodes, &[&runs, &waits], &[])).json();
    }
    let demand = api.get("/api/v1/scheduler/demand").json();
    assert_eq!(
        ["supply_gpus", "demand_gpus", "starts", "mean_wait_minutes"]
            .map(|key| demand[key].as_f64().unwrap()),
        [8.0, 12.0, 1.0, 10.0]
    );
    api.put(EAST, &report(&nodes, &[&job("b", "speech", 4, &["n1"])], &[])).json();
    assert_eq!(["waiting", "running", "ended"].map(|state| jobs(api, state).len()), [0, 1, 1]);
    assert_eq!(api.get("/api/v1/jobs?state=ended&q=SPEECH").json()["jobs"], json!([]));
    assert_eq!(
        api.get("/api/v1/jobs?state=ended&q=vision&cluster=east").json()["jobs"][0]["wait_seconds"],
        600
    );

    let outcome = replayed(api, &json!({}))["outcome"].take();
    assert_eq!(
        (&outcome["jobs"], &outcome["jobs_with_queue_times"]),
        (&json!(2), &json!(2)),
        "{outcome}"
    );
    assert_eq!(outcome["scenarios"][1]["gpus"], 8);
}

#[test]
fn an_idle_gang_is_warned_and_stopped_only_where_the_operator_allows_it() {
    let nodes = [node("n1", 1), node("n2", 1)];
    let server = server_for(&nodes, 2);
    let api = &server.api;
    api.patch("/api/v1/policies", &json!({"idle_allocations": {"mode": "on"}})).json();
    let order = |on: [&[&str]; 2], reclaims_idle: bool| {
        let [a, b] = [0, 1].map(|at| job(&format!("pod-{at}"), "owner", 1, on[at]));
        let mut report = report(&nodes, &[&a, &b], &[unit(&[&a, &b])]);
        report["reclaims_idle"] = reclaims_idle.into();
        api.put(EAST, &report).json()["units"]["pod-0"].take()
    };
    order([&[], &[]], false);
    for (at, name) in ["n1", "n2"].into_iter().enumerate() {
        api.post(INGEST, &host(name, 1, last_half_day(), |_, _| held(&format!("pod-{at}"), 0)))
            .json();
    }
    let running = |reclaims_idle| order([&["n1"], &["n2"]], reclaims_idle);
    running(false);
    eventually(
        || items(&api.get("/api/v1/findings?rule=allocated_idle").json()["findings"]),
        |all| all.iter().any(|own| own["gpu_count"] == 2),
    );
    assert!(running(false)["note"].is_null());

    eventually(|| running(true), |order| order["note"]["code"] == "idle_warning");
    server.select("UPDATE actions SET until = now() - interval '1 s' RETURNING ''");
    eventually(
        || running(true),
        |order| order["action"] == "end" && order["reason"]["code"] == "idle",
    );
}
