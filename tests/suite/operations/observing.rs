//! What the server tells of itself: metrics, its log, its status, and that it is stopping.

use std::process::Command;

use chrono::Utc;
use gpuherd_tests::{ADMIN_TOKEN, Reply, Server, Visitor, eventually};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use reqwest::Method;
use serde_json::{Value, json};

use crate::access::another_organisation;
use crate::fixtures::{INGEST, TableLock, idle_batch, past_hour};

const METRICS_TOKEN: &str = "a-token-for-prometheus-of-32-letters";

#[track_caller]
fn check_with_promtool(page: &str) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, page).unwrap();
    let output = Command::new("promtool")
        .args(["check", "metrics"])
        .stdin(file.reopen().unwrap())
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn metrics_give_the_funnel_its_cost_and_the_findings_and_outlast_the_database() {
    let mut database = Server::start(&["serve"]);
    let server = Server::start_on(
        Some(Server::database_url_in(database.data_dir())),
        &["serve", "--metrics-token", METRICS_TOKEN],
    );
    let (scraper, (_, annex)) =
        (server.api.with_token(Some(METRICS_TOKEN)), another_organisation(&server, "annex"));
    server.api.post("/api/v1/prices", &json!({"per_gpu_hour": 4})).json();
    let last = Utc::now().timestamp() / 300 * 300 + 300;
    let mut batch = idle_batch("a", &Vec::from_iter((0..150).map(|step| last - 300 * step)));
    batch["workloads"][0]["tags"]["team"] = "a \"b\"\\\n".into();
    server.api.post(INGEST, &batch).json();

    // One has an empty team, and the other none.
    for (host, tags) in [("b", json!({"team": ""})), ("c", json!({}))] {
        let mut batch = idle_batch(host, &[last - 600, last - 300, last]);
        (batch["host"]["tags"], batch["workloads"][0]["tags"]) = (json!({}), tags);
        server.api.post(INGEST, &batch).json();
    }

    let lines = [
        r#"gpuherd_team_state_gpus{team="",state="idle"} 2"#,
        r#"gpuherd_cluster_funnel_gpus{cluster="east",stage="allocated"} 1"#,
        r#"gpuherd_cluster_funnel_gpus{cluster="east",stage="active"} 0"#,
        r#"gpuherd_team_hourly_cost{team="a \"b\"\\\n",state="idle"} 4"#,
        r#"gpuherd_open_findings{rule="allocated_idle",kind="provisioning",severity="warning"} 1"#,
        r#"gpuherd_monthly_saving{rule="allocated_idle"} 2920"#,
        r#"gpuherd_http_requests_total{route="/api/v1/ingest",code="200"} 3"#,
        r#"gpuherd_ingest_samples_total{outcome="accepted"} 156"#,
        "gpuherd_database_up 1",
    ];
    check_with_promtool(&eventually(
        || scraper.get("/metrics").text,
        |page| lines.iter().all(|&line| page.lines().any(|own| own == line)),
    ));
    let theirs = annex.get("/metrics").text;
    check_with_promtool(&theirs);
    assert!(
        !theirs.contains("east")
            && !theirs.contains("gpuherd_http")
            && theirs.contains("gpuherd_open_findings{")
    );
    assert_eq!(scraper.get("/api/v1/hosts").status, 401);

    database.process.stop(Signal::SIGTERM);
    let page = scraper.get("/metrics").text;
    assert!(
        page.contains("gpuherd_database_up 0") && page.contains("gpuherd_http_requests_total{")
    );
    check_with_promtool(&page);
}

#[test]
fn each_line_of_the_log_is_json_with_its_requests_id_and_no_secret() {
    let mut server = Server::start(&["serve", "--log-format", "json"]);
    let key = server.process.printed_after("/setup?key=");
    Visitor::of(&server).open(&format!("/setup?key={key}"));
    let post = |id: &str| {
        Reply::to(
            server
                .api
                .request(Method::POST, "/api/v1/tokens")
                .header("x-request-id", id)
                .json(&json!({"name": "a\nb", "kind": "agent"})),
        )
    };
    let (named, renamed) = (post("from-the-proxy"), post("not \"plain\""));
    assert_eq!(
        (named.header("x-request-id"), renamed.header("x-request-id").len()),
        ("from-the-proxy", 16)
    );

    let output = server.process.output();
    let log = Vec::from_iter(output.lines().filter(|line| line.contains("INFO")));
    assert!(
        [&key, ADMIN_TOKEN, named.json()["secret"].as_str().unwrap()]
            .iter()
            .all(|secret| !log.concat().contains(secret))
    );
    let lines = Vec::from_iter(log.iter().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    let own =
        Vec::from_iter(lines.iter().filter(|line| line["span"]["request_id"] == "from-the-proxy"));
    assert_eq!(
        json!([own[0]["action"], own[1]["path"], own[1]["status"], own[1]["span"]["actor"]]),
        json!(["token.create", "/api/v1/tokens", 201, "token 1 (Bootstrap)"])
    );
}

#[test]
fn the_status_shows_late_samples_stuck_rollups_and_the_disk() {
    let server = Server::start(&["serve"]);
    let status = || server.api.get("/api/v1/status").json();
    assert_eq!(status()["ingest_lag_seconds"], Value::Null);
    let lock = TableLock::take(&server, "LOCK rollups IN EXCLUSIVE MODE");
    server.api.post(INGEST, &idle_batch("a", &[past_hour()])).json();
    let behind = eventually(status, |now| now["rollup_lag_seconds"].as_f64() > Some(2.0));
    assert!(
        behind["ingest_lag_seconds"].as_f64() >= Some(7_200.0) && behind["reporting_hosts"] == 1
    );
    let disk = &behind["server"]["disk"];
    assert!(
        disk["database_bytes"].as_i64() > disk["sample_bytes"].as_i64()
            && disk["free_bytes"].as_i64() > Some(0)
    );

    lock.release();
    server.api.post(INGEST, &idle_batch("a", &[Utc::now().timestamp() + 60])).json();
    eventually(status, |now| now["rollup_lag_seconds"] == 0.0 && now["ingest_lag_seconds"] == 0.0);
}

#[test]
fn a_stopping_server_is_not_ready_and_still_serves() {
    let mut server = Server::start(&["serve", "--drain-seconds", "8"]);
    kill(Pid::from_raw(server.process.id().cast_signed()), Signal::SIGTERM).unwrap();
    eventually(|| server.api.get("/readyz"), |reply| reply.status != 200)
        .assert_problem(503, &["stopping"]);
    server.api.post(INGEST, &idle_batch("a", &[past_hour()])).json();
    assert!(server.process.stop(Signal::SIGTERM).success());
}
