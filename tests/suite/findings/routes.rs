//! The API, on the real server with its own passes.

use gpuherd::clock::rfc3339;
use gpuherd::telemetry::HOUR;
use gpuherd_tests::{Server, eventually};
use serde_json::{Value, json};

use super::{held, host, last_half_day};
use crate::fixtures::INGEST;
use crate::site::column;

const FINDINGS: &str = "/api/v1/findings";

/// Twelve hours of history arrive at once: a Slurm job idle on one GPU, and a Job's eight pods on 64.
fn idle_fleet(ago: i64) -> (Server, Value) {
    let server = Server::start(&["serve"]);
    server.api.post("/api/v1/prices", &json!({"per_gpu_hour": 4})).json();
    let (from, to) = last_half_day();
    let span = (from - ago, to - ago);
    server.api.post(INGEST, &host("gpu-01", 1, span, |_, _| held("4242", 0))).json();
    for number in 0..8 {
        let pod = format!("pod-{number}");
        server
            .api
            .post(INGEST, &host(&format!("node-{number}"), 8, span, |_, _| held(&pod, 0)))
            .json();
    }
    let look = || server.api.get(&format!("{FINDINGS}?kind=provisioning")).json();
    let list = eventually(look, |now| now["monthly_saving"] == 65.0 * 2_920.0);
    (server, list)
}

#[test]
fn late_history_gives_one_line_for_each_cause_ranked_by_saving() {
    let (server, list) = idle_fleet(20 * HOUR);
    assert_eq!(column(&list["findings"], "/subject/name"), json!(["train (8 pods)", "notebook"]));
    assert_eq!((&list["next"], &list["findings"][0]["gpu_count"]), (&Value::Null, &json!(64)));
    let own = &list["findings"][1];
    let expected = json!({"rule": "allocated_idle", "severity": "warning", "hosts": ["gpu-01"], "monthly_saving": 2920.0,
        "command": "scancel 4242", "owner": {"team": "vision", "user": "user-1", "email": null}});
    expected.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(&own[name], value));

    let names = |query: &str| {
        column(
            &server.api.get(&format!("{FINDINGS}?rule=allocated_idle&{query}")).json()["findings"],
            "/subject/name",
        )
    };
    for query in [
        "tag=team:vision",
        "host=id-gpu-01",
        "device=GPU-gpu-01-0",
        "q=NOTEB",
        "untagged=namespace",
        "limit=1&cursor=1",
    ] {
        assert_eq!(names(query), json!(["notebook"]), "{query}");
    }
    assert_eq!(
        [names("severity=critical"), names("tag=team:vision&tag=cluster:west")],
        [json!([]), json!([])]
    );
    let graph = &server.api.get(&format!("{FINDINGS}/{}/evidence", own["id"])).json()["graphs"][0];
    assert!(graph["lines"][0]["values"].as_array().unwrap().contains(&json!(0.0)), "{graph}");
}

#[test]
fn a_finding_can_be_acknowledged_snoozed_muted_or_tuned_away() {
    let (Server { api, .. }, list) = &idle_fleet(0);
    let path = format!("{FINDINGS}/{}", list["findings"][1]["id"]);
    let count = |state: &str| api.get(&format!("{FINDINGS}?state={state}")).json()["count"].clone();
    assert!(api.patch(&path, &json!({"acknowledged": true})).json()["acknowledged_at"].is_string());
    assert_eq!(count("open"), 2);
    let snoozed = api.patch(&path, &json!({"snooze_seconds": 3_600})).json();
    assert!(
        snoozed["acknowledged_at"].is_string()
            && snoozed["state"] == "snoozed"
            && count("open") == 1
    );
    assert_eq!(api.patch(&path, &json!({"snooze_seconds": 0})).json()["state"], "open");

    let mute = api
        .post(
            "/api/v1/mutes",
            &json!({"rule": "allocated_idle", "tags": {"team": "vision"}, "reason": "A demo"}),
        )
        .json();
    assert_eq!(
        (&api.get(&path).json()["mute_reason"], count("muted")),
        (&json!("A demo"), json!(1))
    );
    assert_eq!(api.delete(&format!("/api/v1/mutes/{}", mute["id"])).status, 204);

    let longer = json!({"hold_seconds": 20 * HOUR});
    let preview = api.post("/api/v1/rules/allocated_idle/preview", &longer).json();
    assert_eq!(
        (&preview["current"]["count"], &preview["proposed"]["count"], count("open")),
        (&json!(2), &json!(0), json!(2))
    );
    assert_eq!(
        column(&preview["current"]["examples"], "/subject/name"),
        json!(["train (8 pods)", "notebook"])
    );
    assert_eq!(api.put("/api/v1/rules/allocated_idle", &longer).json()["changed"], true);
    eventually(|| api.get(&path).json(), |now| now["resolution"] == "withdrawn");
    api.patch(&path, &json!({"acknowledged": false})).assert_problem(409, &["resolved"]);
    api.put("/api/v1/rules/allocated_idle", &json!({})).json();
    eventually(|| count("open"), |now| *now == 2);

    for rule in column(&api.get("/api/v1/rules").json()["rules"], "/name").as_array().unwrap() {
        let preview = api
            .post(&format!("/api/v1/rules/{}/preview", rule.as_str().unwrap()), &json!({}))
            .json();
        assert_eq!(
            preview["proposed"]["count"],
            if rule == "allocated_idle" { 2 } else { 0 },
            "{rule}"
        );
    }
}

#[test]
fn bad_settings_are_refused_with_their_reason() {
    let Server { api, .. } = &Server::start(&["serve"]);
    for (rule, tuning, words) in [
        (
            "stalled",
            json!({"thresholds": {"busy_percent": 101}}),
            ["thresholds.busy_percent", "0 to 100"],
        ),
        ("stalled", json!({"thresholds": {"busy": 1}}), ["thresholds.busy", "busy_percent"]),
        ("stalled", json!({"hold_seconds": 5}), ["hold_seconds", "a minute"]),
        ("stalled", json!({"hold": 60}), ["hold", "unknown field"]),
        ("xid_hardware", json!({"hold_seconds": 60}), ["hold_seconds", "at once"]),
    ] {
        api.put(&format!("/api/v1/rules/{rule}"), &tuning).assert_problem(422, &words);
        api.post(&format!("/api/v1/rules/{rule}/preview"), &tuning).assert_problem(422, &words);
    }
    api.put("/api/v1/rules/idle", &json!({})).assert_problem(404, &["allocated_idle"]);
    api.get("/api/v1/findings?state=closed").assert_problem(400, &["state", "resolved"]);
    for (change, words) in [
        (json!({"bad_gpus": {"mode": "yes"}}), ["bad_gpus.mode", "dry_run"]),
        (json!({"bad_gpus": {"breaker_percent": 0}}), ["breaker_percent", "1 to 100"]),
        (json!({"idle_allocations": {"exempt_tags": ["prod"]}}), ["exempt_tags", "key:value"]),
        (json!({"idle": {}}), ["idle", "unknown field"]),
        (json!([]), ["body", "object"]),
    ] {
        api.patch("/api/v1/policies", &change).assert_problem(422, &words);
    }
    let policies = api.get("/api/v1/policies").json();
    assert_eq!(
        [&policies["bad_gpus"]["mode"], &policies["idle_allocations"]["mode"]],
        ["on", "dry_run"]
    );
    for (mute, words) in [
        (json!({"tags": {}, "reason": "a"}), ["tags", "empty"]),
        (json!({"tags": {"a": "b"}, "reason": " "}), ["reason", "empty"]),
        (json!({"tags": {"a": "b"}, "reason": "a", "rule": "idle"}), ["rule", "allocated_idle"]),
        (json!({"tags": {"a": "b"}, "reason": "a", "until": rfc3339(0)}), ["until", "passed"]),
    ] {
        api.post("/api/v1/mutes", &mute).assert_problem(422, &words);
    }
    for (mut destination, words) in [
        (json!({"kind": "slack"}), ["url", "https://"]),
        (json!({"kind": "webhook", "url": "file:///tmp/a"}), ["url", "https://"]),
        (
            json!({"kind": "email", "addresses": ["a@example.com\r\nBcc: b@example.com"]}),
            ["addresses", "not an address"],
        ),
        (json!({"kind": "email", "addresses": ["a@example.com"]}), ["kind", "--smtp-url"]),
        (json!({"kind": "owner", "digest": true}), ["digest", "leave it out"]),
    ] {
        destination["name"] = "a".into();
        api.post("/api/v1/destinations", &destination).assert_problem(422, &words);
    }
}
