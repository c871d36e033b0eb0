//! The advisor and profiles through the API. The model's own properties are tested in `scheduler/tests`.

use gpuherd_protocol::sharing::Resource;
use gpuherd_tests::{Api, Reply, Server, eventually};
use reqwest::Method;
use serde_json::{Value, json};

use crate::fixtures::{GIB, H100, INGEST, hour_from, idle_batch, number, past_hour};

pub const PROBE: &str = "/api/v1/sharing/profiles/probe";
pub const PREDICT: &str = "/api/v1/sharing/predict";
const PROFILES: &str = "/api/v1/sharing/profiles";

/// The second kernel takes three times as long as the first.
pub const EXPORT: &str = r#""ID","Kernel Name","gpu__time_duration.sum","lts__throughput.avg.pct_of_peak_sustained_elapsed"
"","","ns","%"
"0","copy","1,000","100.00"
"1","gemm","3,000","60.00"
"#;

/// It and the stressor slow each other twofold on one resource, if any, and not at all on the others.
pub fn probe(profile: &str, mode: &str, heavy: Option<Resource>) -> Value {
    let curve = |resource| {
        let slowdown = if heavy == Some(resource) { 2.0 } else { 1.0 };
        json!({"resource": resource, "points": [{"intensity_percent": 100, "slowdown": slowdown, "stressor_slowdown": slowdown}]})
    };
    json!({"profile": profile, "model": H100, "mode": mode, "curves": Resource::ALL.map(curve)})
}

fn upload(api: &Api, query: &str, text: &str) -> Reply {
    let path = format!("{PROFILES}/ncu?{query}");
    Reply::to(api.request(Method::PUT, &path).body(text.to_owned()))
}

fn question(each: &[(u32, u64)]) -> Value {
    let workload = |&(busy, gib): &(u32, u64)| json!({"graphics_activity_percent": busy, "dram_activity_percent": 10, "memory_used_bytes": gib * GIB});
    json!({"model": "Some GPU", "memory_total_bytes": 80 * GIB, "mode": "time_slice", "budget_percent": 20, "workloads": Vec::from_iter(each.iter().map(workload))})
}

#[test]
fn three_counters_get_a_verdict_on_any_model_and_bad_ones_are_refused_by_field() {
    let server = Server::start(&["serve"]);
    for (each, verdict, slowdown) in [
        (&[(100, 4)][..], "likely_safe", json!(1.0)),
        (&[(30, 4), (60, 4)], "likely_safe", json!(1.036)),
        (&[(50, 4), (60, 4)], "measure_first", json!(1.0885)),
        (&[(100, 4), (100, 4)], "do_not_share", json!(1.6294)),
        (&[(1, 41), (1, 40)], "do_not_share", Value::Null),
    ] {
        let advice = server.api.post(PREDICT, &question(each)).json();
        assert_eq!(
            (advice["verdict"].as_str().unwrap(), &advice["workloads"][0]["slowdown"]),
            (verdict, &slowdown),
            "{advice}"
        );
    }
    for (pointer, value, field) in [
        (
            "/workloads/1/graphics_activity_percent",
            json!(101),
            "workloads[1].graphics_activity_percent",
        ),
        ("/workloads/0/dram_activity_percent", json!(-1), "workloads[0].dram_activity_percent"),
        ("/workloads/0/memory_used_bytes", json!(-1), "workloads[0].memory_used_bytes"),
        ("/workloads/0", json!({"workload": 9}), "workloads[0].workload"),
        ("/workloads", json!([]), "workloads"),
        ("/memory_total_bytes", json!(0), "memory_total_bytes"),
        ("/budget_percent", json!(-5), "budget_percent"),
    ] {
        let mut asked = question(&[(1, 1), (1, 1)]);
        *asked.pointer_mut(pointer).unwrap() = value;
        server.api.post(PREDICT, &asked).assert_problem(422, &[field]);
    }
}

#[test]
fn a_profile_has_only_time_alone_and_says_where_each_figure_came_from() {
    let (server, start) = (Server::start(&["serve"]), past_hour());
    let api = &server.api;
    let mut batch = idle_batch("h", &hour_from(start));
    batch["devices"][0]["memory_total_bytes"] = (80 * GIB).into();
    batch["workloads"]
        .as_array_mut()
        .unwrap()
        .push(json!({"id": "other", "kind": "pod", "name": "other"}));
    for (at, sample) in batch["samples"].as_array_mut().unwrap().iter_mut().enumerate() {
        let (gpu, is_shared) = (&mut sample["devices"][0], at >= 9);
        let busy = if is_shared { 100 } else { 80 };
        gpu["metrics"] = json!({"graphics_activity_percent": busy, "dram_activity_percent": 20, "memory_used_bytes": 8 * GIB});
        gpu["holders"]
            .as_array_mut()
            .unwrap()
            .extend(is_shared.then(|| json!({"workload": "other"})));
    }
    api.post(INGEST, &batch).json();
    let profile_of = |name: &str| {
        let look =
            || api.get(&format!("/api/v1/workloads?q={name}")).json()["rows"][0]["number"].clone();
        let number = eventually(look, Value::is_number);
        api.get(&format!("/api/v1/workloads/{number}/profiles")).json()["profiles"][0].clone()
    };
    let measured = |profile: Value| {
        let each = profile["pressures"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|own| own["source"] != "not_measured");
        json!(Vec::from_iter(each.map(|own| json!([
            own["resource"],
            own["source"],
            own["percent"]
        ]))))
    };
    let alone = eventually(|| profile_of("train"), |own| own["sources"]["live"].is_object());
    assert_eq!(number(&alone["sources"]["live"]["peak_memory_bytes"]), (8 * GIB) as f64);
    assert_eq!(measured(alone), json!([["memory_bandwidth", "live_counters", 20.0]]));
    assert_eq!(measured(profile_of("other")), json!([]));

    let query = format!("profile=vision/train-0&model={H100}");
    upload(api, &query, &EXPORT[..EXPORT.len() - 4]).assert_problem(422, &["cut off"]);
    upload(api, "profile=vision/train-0", EXPORT).assert_problem(422, &["model"]);
    let id = upload(api, &query, EXPORT).json()["id"].clone();
    let both = profile_of("train");
    assert_eq!(both["bottleneck"], "L2 cache is its bottleneck: its kernels use 70% of it.");
    assert_eq!(
        measured(both),
        json!([["l2_cache", "nsight_compute", 56.0], ["memory_bandwidth", "live_counters", 20.0]])
    );
    assert_eq!(api.delete(&format!("{PROFILES}/{id}")).status, 204);
    assert_eq!(api.get(PROFILES).json()["profiles"], json!([]));
}

#[test]
fn probes_tell_apart_what_counters_cannot() {
    let server = Server::start(&["serve"]);
    let api = &server.api;
    let advice = |names: [&str; 2]| {
        let mut asked = question(&[(20, 1), (20, 1)]);
        (asked["model"], asked["mode"]) = (H100.into(), "mps".into());
        (0..2).for_each(|at| asked["workloads"][at]["profile"] = names[at].into());
        let advice = api.post(PREDICT, &asked).json();
        json!([
            advice["verdict"],
            advice["workloads"][0]["evidence"],
            advice["workloads"][0]["contention"]
        ])
    };
    assert_eq!(advice(["a/cached"; 2]), json!(["measure_first", "counters", "memory_bandwidth"]));
    api.put(PROBE, &probe("a/cached", "mps", Some(Resource::L2Cache))).json();
    api.put(PROBE, &probe("a/light", "mps", None)).json();
    assert_eq!(advice(["a/cached"; 2]), json!(["do_not_share", "probes", "l2_cache"]));
    assert_eq!(advice(["a/cached", "a/light"]), json!(["likely_safe", "probes", "l2_cache"]));

    for (pointer, value, field) in [
        ("/curves/2/points/0/slowdown", json!(0), "curves[2].points[0].slowdown"),
        (
            "/curves/0/points/0/intensity_percent",
            json!(101),
            "curves[0].points[0].intensity_percent",
        ),
        ("/curves/1/resource", json!("block_scheduler"), "curves[1].resource"),
        ("/mode", json!("mig"), "mode"),
        ("/profile", json!("ownerless"), "profile"),
    ] {
        let mut bad = probe("a/cached", "mps", None);
        *bad.pointer_mut(pointer).unwrap() = value;
        api.put(PROBE, &bad).assert_problem(422, &[field]);
    }
    assert_eq!(advice(["a/cached"; 2])[0], "do_not_share");
}
