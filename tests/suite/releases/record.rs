//! Writes a release's folder, from a small site that has one of everything.

use std::fs;
use std::path::Path;

use chrono::Utc;
use gpuherd::OPENAPI_DOCUMENT as DOCUMENT;
use gpuherd::telemetry::{HOUR, Level};
use gpuherd_tests::{Agent, Api, Receiver, Reply, Server, Visitor, eventually};
use nix::sys::signal::Signal;
use reqwest::Method;
use serde::Serialize;
use serde_json::{Value, json};

use super::stored::{Figures, SERVE};
use super::{BACKUP, BATCH, FIGURES, HELP, OPENAPI, PROMPT, SPOOL, copy_spool};
use crate::connectors::reports;
use crate::findings::{held, host, last_step};
use crate::fixtures::{INGEST, between, hour_from, idle_batch, import, months_ago};
use crate::help::PAGES;
use crate::scheduler::{ALLOCATIONS, ask, equip, free_host};
use crate::sharing::{PROBE, probe};
use crate::site::Site;
use crate::what_if::replayed;

/// Fields that follow the clock, or what the server does by itself once it runs.
const CHANGING: [&str; 15] = [
    "as_of",
    "ended_at",
    "evictions",
    "last_seen",
    "last_used_at",
    "lease_expires_at",
    "live",
    "outlook",
    "placement",
    "preemptible",
    "reason",
    "since",
    "state",
    "unreported",
    "version",
];

pub fn all(dir: &Path) {
    assert!(!dir.exists(), "{dir:?} is a release, and stays as it is; raise the version");
    fs::create_dir_all(dir).unwrap();
    let pages = PAGES.iter().map(|(command, page)| format!("{PROMPT}{command} --help\n{page}"));
    fs::write(dir.join(HELP), Vec::from_iter(pages).join("\n")).unwrap();
    write_json(&dir.join(OPENAPI), &*DOCUMENT);

    let server = Server::start(&[&SERVE[..], &["--allow-destination", "127.0.0.1"]].concat());
    let (mut site, receiver) = (Site::on(server), Receiver::start());
    Visitor::first_admin(&mut site.server);
    let (server, api) = (&site.server, &site.server.api);
    let routes = [settings(api, &receiver), month(api), work(api), telemetry(&site.hour)].concat();
    let agent_token = server.new_agent_token();
    eventually(|| server.select("SELECT '' FROM chunks"), |chunks| !chunks.is_empty());
    server.operate(&["backup", dir.join(BACKUP).to_str().unwrap()]).unwrap();

    let routes = [routes, from_agents(api, dir)].concat();
    let reply = |route: String| {
        let mut reply = api.get(&format!("/api/v1/{route}")).json();
        keep_what_lasts(&mut reply);
        (route, reply)
    };
    let (recorded_at, replies) = (Utc::now().timestamp(), routes.into_iter().map(reply).collect());
    write_json(&dir.join(FIGURES), &Figures { recorded_at, agent_token, replies });
}

fn write_json(path: &Path, value: &impl Serialize) {
    fs::write(path, serde_json::to_string_pretty(value).unwrap() + "\n").unwrap();
}

fn keep_what_lasts(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|name, _| !CHANGING.contains(&name.as_str()));
            fields.values_mut().for_each(keep_what_lasts);
        }
        Value::Array(items) => items.iter_mut().for_each(keep_what_lasts),
        _ => {}
    }
}

fn wait_until_rolled_up(api: &Api) {
    eventually(|| api.get("/api/v1/status").json(), |status| status["rollup_lag_seconds"] == 0.0);
}

/// Each of these functions returns the routes that show what it stored.
fn settings(api: &Api, receiver: &Receiver) -> Vec<String> {
    let (from, to) = ("2020-01-01T00:00:00Z", "2020-02-01T00:00:00Z");
    let posted = [
        ("prices", json!({"model": "Old", "owned": {"purchase_cost": 9_000, "life_years": 3}})),
        (
            "commitments",
            json!({"model": "Old", "gpus": 8, "per_gpu_hour": 1, "from": from, "to": to}),
        ),
        ("team-rules", json!({"key": "account", "value": "physics", "team": "science"})),
        ("mutes", json!({"tags": {"env": "test"}, "reason": "a test bed"})),
        ("destinations", json!({"name": "on call", "kind": "webhook", "url": receiver.url})),
        ("invitations", json!({"email": "viewer@example.com", "role": "viewer"})),
        ("tokens", json!({"name": "dashboard", "scopes": ["read"]})),
    ];
    for (route, body) in &posted {
        api.post(&format!("/api/v1/{route}"), body).json();
    }
    api.put("/api/v1/carbon-factors", &json!({"pue": 1.2, "grams_per_kwh": 100})).json();
    api.put("/api/v1/group-rules", &json!({"group": "staff", "role": "viewer"})).json();
    api.put("/api/v1/budgets/vision", &json!({"monthly": 50_000})).json();
    api.patch("/api/v1/costs/settings", &json!({"borrow_discount_percent": 25})).json();
    api.patch("/api/v1/policies", &json!({"bad_gpus": {"mode": "off"}})).json();
    api.put(PROBE, &probe("vision/train", "mps", None)).json();
    let jobs = "job_id,team,submit_s,duration_s,gpus\n1,vision,0,900,1";
    import(api, "trace?apply=true&name=jobs", jobs).json();
    let others = [
        "carbon-factors",
        "group-rules",
        "budgets",
        "costs/settings",
        "policies",
        "traces",
        "members",
    ];
    posted.iter().map(|(route, _)| *route).chain(others).map(Into::into).collect()
}

fn month(api: &Api) -> Vec<String> {
    let month = months_ago(1);
    let noon = month.edges(chrono_tz::UTC)[14] + 12 * HOUR;
    let mut batch = idle_batch("returned", &hour_from(noon));
    batch["host"]["tags"]["spot"] = "true".into();
    api.post(INGEST, &batch).json();
    let close = || api.put(&format!("/api/v1/costs/closed-months/{month}"), &json!({}));
    eventually(close, |reply| reply.status != 409).json();
    vec!["costs/closed-months".into(), format!("costs/statement?month={month}&by=team")]
}

fn work(api: &Api) -> Vec<String> {
    let half_day = (last_step() - 12 * HOUR, last_step());
    api.post(INGEST, &host("forgotten", 1, half_day, |_, _| held("4242", 0))).json();
    let look = || api.get("/api/v1/findings?rule=allocated_idle").json()["findings"][0].clone();
    let finding = eventually(look, Value::is_object)["id"].clone();
    api.patch(&format!("/api/v1/findings/{finding}"), &json!({"acknowledged": true})).json();

    equip(api, 2, 8);
    ask(api, "owner", "reserved", 8, json!({"name": "train", "lease_seconds": 86_400}));
    ask(api, "guest", "elastic", 2, json!({"name": "sweep"}));
    api.delete(&format!("{ALLOCATIONS}/2")).json();
    api.post("/api/v1/cordons", &json!({"host": "id-forgotten", "reason": "a new fan"})).json();
    let report = reports::report(&[], &[&reports::job("7", "vision", 1, &[])], &[]);
    api.put("/api/v1/clusters/north", &report).json();
    let what_if = replayed(api, &json!({}))["id"].clone();
    let routes = [
        "allocations/1",
        "allocations/2",
        "cordons",
        "scheduler/settings",
        "scheduler/events?after=0&limit=3",
    ];
    let made = [format!("findings/{finding}"), format!("what-ifs/{what_if}")];
    routes.into_iter().map(Into::into).chain(made).collect()
}

fn telemetry(hour: &str) -> Vec<String> {
    let routes = [
        "fleet/funnel?",
        "fleet?by=device&",
        "fleet?group=team&",
        "fleet/series?metrics=power_watts,memory_used_bytes&device=GPU-east-1-0&",
        "workloads?sort=total_cost&tag=user:user-1&",
        "xids?",
    ];
    routes.map(|route| format!("{route}{hour}")).into()
}

/// The spool and the batch are not in the backup, and so their figures come only from reading them.
fn from_agents(api: &Api, dir: &Path) -> Vec<String> {
    let from = Level::Minute.floor(Utc::now().timestamp() - 1);
    let [spooling, sending] = ["mixed"; 2].map(Agent::in_scenario);
    let mut running = spooling.run_offline(&["--host-id", "spooled", "--tag", "cluster=spooled"]);
    eventually(|| spooling.spooled().len(), |&waiting| waiting >= 3);
    running.stop(Signal::SIGTERM);
    copy_spool(&spooling.path("spool"), &dir.join(SPOOL));
    for body in spooling.spooled_bytes() {
        let request = api.request(Method::POST, INGEST).header("content-encoding", "zstd");
        Reply::to(request.body(body)).json();
    }
    let batch = sending.once(&["--host-id", "sent", "--tag", "cluster=sent"]);
    write_json(&dir.join(BATCH), &batch);
    api.post(INGEST, &json!(batch)).json();

    let to = Level::Minute.ceil(Utc::now().timestamp() + 1);
    eventually(|| Utc::now().timestamp(), |&now| now > to);
    // Averages end with the fleet's last sample, which must be past the window now as it will be later.
    api.post(INGEST, &free_host("later", 1, to + 1)).json();
    wait_until_rolled_up(api);
    let route = |cluster| format!("fleet?by=device&tag=cluster:{cluster}&{}", between(from, to));
    ["spooled", "sent"].map(route).into()
}
