//! The fleet, price and description routes.

use gpuherd::clock::rfc3339;
use gpuherd::telemetry::HOUR;
use gpuherd_tests::Server;
use serde_json::{Value, json};

use crate::fixtures::{
    H100, INGEST, assert_figures, between, each, funnel_with, hour_from, idle_batch, past_hour,
};

const PRICES: &str = "/api/v1/prices";

fn names(table: &Value) -> Vec<Value> {
    each(&table["rows"], "name")
}

#[test]
fn a_price_beats_the_estimate_and_applies_to_history_from_its_hour() {
    let server = Server::start(&["serve"]);
    let start = past_hour() - HOUR;
    let two_hours = [hour_from(start), hour_from(start + HOUR)].concat();
    server.api.post(INGEST, &idle_batch("a", &two_hours)).json();
    let cost = || funnel_with(&server.api, "", 2.0)["cost"].clone();
    assert_figures(&cost(), &json!({"idle": 2.0 * 6.88, "estimated_gpu_hours": 2}));

    let set = |price: Value| server.api.post(PRICES, &price).json()["id"].clone();
    set(json!({"model": H100, "per_gpu_hour": 4.0}));
    assert_figures(&cost(), &json!({"idle": 8, "estimated_gpu_hours": 0}));
    let later = set(json!({"model": H100, "per_gpu_hour": 1.0, "from": rfc3339(start + HOUR)}));
    assert_figures(&cost(), &json!({"idle": 5}));
    set(json!({"model": H100, "tags": {"team": "vision"}, "per_gpu_hour": 99}));
    assert_figures(&cost(), &json!({"idle": 5}));
    assert_eq!(server.api.delete(&format!("{PRICES}/{later}")).status, 204);
    assert_figures(&cost(), &json!({"idle": 8}));

    for (price, words) in [
        (json!({"model": H100}), ["per_gpu_hour", "missing"]),
        (json!({"per_gpu_hour": -1}), ["per_gpu_hour", "negative"]),
        (json!({"per_gpu_hour": 1, "from": rfc3339(start + 60)}), ["from", "whole hours"]),
        (json!({"per_gpu_hour": 1, "modle": H100}), ["modle", "unknown field"]),
    ] {
        server.api.post(PRICES, &price).assert_problem(422, &words);
    }
}

#[test]
fn hours_with_no_price_are_not_free_and_silent_hours_stay_beside_the_funnel() {
    let server = Server::start(&["serve"]);
    let start = past_hour();
    let mut unknown_model = idle_batch("a", &hour_from(start));
    unknown_model["devices"][0]["model"] = "A prototype".into();
    server.api.post(INGEST, &unknown_model).json();
    let hour = between(start, start + HOUR);
    let funnel = funnel_with(&server.api, &hour, 1.0);
    assert_eq!(funnel["cost"]["total"], Value::Null);
    assert_eq!(funnel["cost"]["unpriced_gpu_hours"], 1.0);

    // Host b misses the middle half of the hour.
    let times = hour_from(start);
    server.api.post(INGEST, &idle_batch("b", &[&times[..3], &times[9..]].concat())).json();
    let funnel = funnel_with(&server.api, &hour, 1.5);
    assert_figures(&funnel["cost"], &json!({"total": 0.5 * 6.88, "unpriced_gpu_hours": 1}));
    assert_figures(
        &funnel["unreported"],
        &json!({"hosts": 1, "gpu_hours": 0.5, "cost": 0.5 * 6.88}),
    );
    assert_eq!(server.api.get("/api/v1/hosts").json()["hosts"][1]["presence"], "silent");

    // Its spool fills the gap.
    server.api.post(INGEST, &idle_batch("b", &times)).json();
    assert_eq!(funnel_with(&server.api, &hour, 2.0)["unreported"]["gpu_hours"], 0.0);
}

#[test]
fn tables_group_filter_and_page() {
    let server = Server::start(&["serve"]);
    for number in 0..120 {
        let mut batch = idle_batch(&format!("gpu-{number:03}"), &[past_hour()]);
        if number >= 100 {
            batch["host"]["tags"] = json!({});
            batch["workloads"][0]["tags"]["team"] = "speech".into();
        }
        server.api.post(INGEST, &batch).json();
    }
    funnel_with(&server.api, "", 10.0);
    funnel_with(&server.api, "tag=team:speech&tag=team:nobody", 20.0 / 12.0);
    funnel_with(&server.api, "tag=team:speech&tag=cluster:east", 0.0);
    let table = |query: &str| server.api.get(&format!("/api/v1/fleet?{query}")).json();

    assert_eq!(names(&table("by=cluster")), [json!("east"), Value::Null]);
    assert_eq!(names(&table("by=host&group=team")), ["speech", "vision"]);
    let first = table("by=device");
    assert_eq!((names(&first).len(), &first["row_count"]), (100, &json!(120)));
    assert_eq!(first["rows"][0]["metrics"]["power_watts"], 70.5);
    let second = table(&format!("by=device&cursor={}", first["next"].as_str().unwrap()));
    assert_eq!(names(&second), Vec::from_iter((100..120).map(|n| format!("GPU-gpu-{n}"))));
    assert_eq!(second["next"], Value::Null);

    for (query, words) in [
        ("by=rack", ["by", "group=TAG"]),
        ("tag=vision", ["tag", "key:value"]),
        ("tags=team:vision", ["tags", "not a parameter"]),
        ("metrics=watts", ["metrics", "power_watts"]),
        ("cursor=zz", ["cursor", "unchanged"]),
        ("from=today", ["from", "RFC 3339"]),
        ("from=2026-02-01T00:00:00Z&to=2026-01-01T00:00:00Z", ["from", "not before"]),
        ("from=2001-01-01T00:00:00Z", ["from", "shorten"]),
    ] {
        server.api.get(&format!("/api/v1/fleet?{query}")).assert_problem(400, &words);
    }
}

#[test]
fn the_document_is_whole_and_other_addresses_lead_to_it() {
    let server = Server::start(&["serve"]);
    let document = server.api.with_token(None).get("/api/v1/openapi.json").json();
    let text = document.to_string();
    for reference in text.split("#/components/schemas/").skip(1) {
        let name = reference.split('"').next().unwrap();
        assert!(document["components"]["schemas"][name].is_object(), "{name} is not described");
    }
    server.api.get("/api/v1/nothing").assert_problem(404, &["openapi.json"]);
    server.api.get(INGEST).assert_problem(405, &["GET"]);
}
