//! Derived figures, graphs, filter counts, the map and CSV, against figures worked out by hand.

use gpuherd::clock::rfc3339;
use gpuherd::telemetry::HOUR;
use gpuherd_tests::Server;
use serde_json::{Value, json};

use crate::fixtures::{
    GIB, INGEST, assert_figures, between, funnel_with, hour_from, idle_batch, past_hour,
};
use crate::site::{Site, column};

#[test]
fn cores_memory_energy_and_carbon_follow_their_definitions() {
    let site = Site::start();
    let east = site.get("fleet/funnel", "tag=cluster:east&metrics=all");
    // SM 80, 80, 40 and 0%; 43, 40, 40 and 20 GiB; 500, 500, 300 and 100 W.
    let expected = json!({
        "core_utilization_percent": 50, "cores_used": 2_000, "core_limit": 4_000,
        "memory_utilization_percent": 100.0 * 143.0 / 320.0,
        "memory_used_total_bytes": 143 * GIB, "memory_limit_bytes": 320 * GIB,
        "energy_kwh": 1.4, "co2e_tonnes": 1.4 * 1.135 * 379.0 / 1e6,
        "usage_percent": 75, "average_idle_devices": 1, "effective_devices": 2, "idle_cost": 2,
    });
    assert_figures(&east["derived"], &expected);
    assert_eq!(east["estimated_metrics"], json!(["energy_kwh", "co2e_tonnes"]));
    assert_eq!(east["totals"]["xid_errors"], 1);
    assert_eq!(east["derived"].get("ecc_errors"), None);

    // The desk has no factor, so its carbon is unknown and the whole's is partial.
    let carbon = |query: &str| site.get("fleet/funnel", &format!("{query}&metrics=co2e_tonnes"));
    assert_eq!(carbon("host=desk")["derived"], json!({}));
    assert_eq!(carbon("")["partial_metrics"], json!(["co2e_tonnes"]));
    let set = |factor: Value| site.server.api.put("/api/v1/carbon-factors", &factor);
    set(json!({"region": "us-east-1", "pue": 3, "grams_per_kwh": 1})).json();
    set(json!({"region": "us-east-1", "pue": 2, "grams_per_kwh": 100})).json();
    assert_figures(
        &carbon("tag=cluster:east")["derived"],
        &json!({"co2e_tonnes": 1.4 * 200.0 / 1e6}),
    );
    set(json!({"pue": 0.5, "grams_per_kwh": 100})).assert_problem(422, &["pue", "1 to 5"]);

    let xids = site.get("xids", "host=east-2")["xids"].clone();
    assert_eq!(column(&xids, "/time"), json!([rfc3339(site.start + 2_100 - 7)]));
    assert_eq!(site.get("xids", "device=GPU-east-2-1")["xids"], json!([]));
}

#[test]
fn totals_are_averages_over_time_and_parts() {
    let site = Site::start();
    // Half of one GPU, whose SM activity is 60%.
    let speech = site.get("fleet/funnel", "tag=team:speech&metrics=cores_used,core_limit");
    assert_figures(&speech["derived"], &json!({"core_limit": 500, "cores_used": 300}));

    // One idle spot GPU at a time, replaced every five minutes.
    for (number, time) in hour_from(site.start).into_iter().enumerate() {
        let mut batch = idle_batch(&format!("spot-{number}"), &[time]);
        batch["host"]["tags"] = json!({"aws:autoscaling:group": "spot"});
        site.server.api.post(INGEST, &batch).json();
    }
    let spot = funnel_with(&site.server.api, "tag=aws_autoscaling_group:spot&metrics=all", 1.0);
    assert_figures(&spot["derived"], &json!({"total_devices": 12, "average_idle_devices": 1}));
}

#[test]
fn tables_sort_search_and_refuse_what_is_unknown() {
    let site = Site::start();
    let names = |query: &str| column(&site.get("fleet", query)["rows"], "/name");
    assert_eq!(names("sort=power_watts"), json!(["east-1", "west-1", "east-2", "desk"]));
    // What is unknown comes last in either direction.
    assert_eq!(names("sort=xid_errors&order=asc")[0], "east-2");
    let first = site.get("fleet", "sort=power_watts&order=asc&limit=3");
    let next = format!("sort=power_watts&order=asc&cursor={}", first["next"].as_str().unwrap());
    assert_eq!(names(&next), json!(["east-1"]));

    assert_eq!(names("q=EAST"), json!(["east-1", "east-2"]));
    assert_eq!(names("by=device&q=gpu-west-1-1"), json!(["GPU-west-1-1"]));
    assert_eq!(names("by=device&q=user-2+aws"), json!(["GPU-east-2-1"]));
    assert_eq!(names("untagged=cluster"), json!(["desk"]));
    assert_eq!(names("q=%00"), json!([]));
    let tags = site.server.api.get("/api/v1/tags?q=west").json();
    let suggested = ["west-1", "cluster:west", "region:us-west1", "GPU-west-1-0", "GPU-west-1-1"];
    assert_eq!(tags["suggestions"], json!(suggested));

    for (query, words) in [
        ("tag=taem:vision", ["tag", "\"taem\"", "team"]),
        ("group=rack", ["group", "\"rack\"", "cluster"]),
        ("sort=speed", ["sort", "\"speed\"", "idle_cost"]),
    ] {
        site.server.api.get(&format!("/api/v1/fleet?{query}")).assert_problem(400, &words);
    }
}

#[test]
fn a_graph_has_the_top_ten_and_the_rest_and_shows_gaps() {
    let server = Server::start(&["serve"]);
    let start = past_hour();
    for number in 1..=13 {
        let mut batch = idle_batch(&format!("gpu-{number:02}"), &[start + 300, start + 900]);
        for sample in batch["samples"].as_array_mut().unwrap() {
            sample["devices"][0]["metrics"]["power_watts"] = (10 * number).into();
        }
        server.api.post(INGEST, &batch).json();
    }
    funnel_with(&server.api, "", 13.0 / 6.0);
    let window = between(start, start + 900);
    let series =
        |query: &str| server.api.get(&format!("/api/v1/fleet/series?{window}&{query}")).json();

    // The step follows the samples in the window, and not the hosts' pace now.
    for number in 1..=13 {
        let mut batch = idle_batch(&format!("gpu-{number:02}"), &[start + HOUR]);
        batch["samples"][0]["interval_seconds"] = 10.into();
        server.api.post(INGEST, &batch).json();
    }
    let by_host = series("by=host&metrics=power_watts,total_devices,idle_cost");
    assert_eq!(by_host["times"], json!([300, 600, 900].map(|end| rfc3339(start + end))));
    let lines = |graph: usize| &by_host["graphs"][graph]["lines"];
    assert_eq!(column(lines(0), "/label")[0], "gpu-13");
    assert_eq!(lines(0)[9]["values"], json!([40.0, null, 40.0]));
    assert_eq!((&lines(0)[10]["label"], &lines(0)[10]["rest"]), (&json!("3 others"), &json!(true)));
    assert_eq!(lines(0)[10]["values"], json!([20.0, null, 20.0]));
    assert_eq!(lines(1)[10]["values"], json!([3.0, null, 3.0]));
    assert_eq!(lines(2)[0]["values"], json!([6.88, null, 6.88]), "money is for each hour");
    server.api.get("/api/v1/fleet/series").assert_problem(400, &["metrics"]);

    // One device's graph goes down to single samples, whatever their spacing.
    let mut batch = idle_batch("fine", &[start + 10, start + 17, start + 50]);
    for (sample, watts) in batch["samples"].as_array_mut().unwrap().iter_mut().zip([71, 72, 73]) {
        sample["interval_seconds"] = 10.into();
        sample["devices"][0]["metrics"]["power_watts"] = watts.into();
    }
    server.api.post(INGEST, &batch).json();
    let singles = series("device=GPU-fine&metrics=power_watts");
    assert_eq!(singles["step_seconds"], Value::Null);
    assert_eq!(singles["times"], json!([10, 17, 40, 50].map(|end| rfc3339(start + end))));
    assert_eq!(singles["graphs"][0]["lines"][0]["values"], json!([71.0, 72.0, null, 73.0]));

    let year = between(start - 396 * 24 * HOUR, start + HOUR);
    let year = server.api.get(&format!("/api/v1/fleet/series?{year}&metrics=gpu_hours")).json();
    assert_eq!(year["step_seconds"], 24 * HOUR);
}

#[test]
fn a_young_fleets_hourly_cost_is_not_thinned_by_the_time_before_it() {
    let server = Server::start(&["serve"]);
    server.api.post(INGEST, &idle_batch("a", &[past_hour() + 600])).json();
    funnel_with(&server.api, "", 1.0 / 12.0);
    let series = server.api.get("/api/v1/fleet/series?metrics=total_cost").json();
    let values = series["graphs"][0]["lines"][0]["values"].as_array().unwrap().iter();
    assert_eq!(Vec::from_iter(values.filter_map(Value::as_f64)), [6.88]);
}

#[test]
fn each_quick_filter_counts_under_the_other_filters_and_the_map_has_every_gpu() {
    let site = Site::start();
    let facets = site.get("fleet/facets", "tag=cluster:east&tag=team:speech")["facets"].clone();
    let values = |key: &str| {
        facets.as_array().unwrap().iter().find(|f| f["key"] == key).unwrap()["values"].clone()
    };
    let value = |value: &str, devices: u32, chosen: bool| json!({"value": value, "devices": devices, "chosen": chosen});
    assert_eq!(values("team"), json!([value("vision", 3, false), value("speech", 0, true)]));
    assert_eq!(values("cluster"), json!([value("west", 1, false), value("east", 0, true)]));
    assert_eq!(values("provider"), json!([]));

    let clusters = site.get("fleet/map", "metric=sm_activity_percent")["clusters"].clone();
    assert_eq!(column(&clusters, "/name"), json!(["east", "west", null]));
    assert_eq!(column(&clusters[0]["hosts"][1]["devices"], "/state"), json!(["active", "idle"]));
    assert_eq!(column(&clusters[0]["hosts"][1]["devices"], "/value"), json!([40.0, 0.0]));
}

#[test]
fn csv_has_every_row_and_names_stay_text() {
    let server = Server::start(&["serve"]);
    for name in (0..120).map(|number| format!("gpu-{number}")).chain(["=cmd|\"x\",1".into()]) {
        server.api.post(INGEST, &idle_batch(&name, &[past_hour()])).json();
    }
    funnel_with(&server.api, "", 121.0 / 12.0);
    let reply = server
        .api
        .get("/api/v1/fleet?format=csv&metrics=power_watts,sm_activity_percent,idle_cost");
    assert_eq!(reply.header("content-type"), "text/csv; charset=utf-8");
    let lines = Vec::from_iter(reply.text.trim_start_matches('\u{feff}').lines());
    assert_eq!(lines.len(), 122);
    assert_eq!(
        lines[0],
        "host,host_id,cluster,models,power_watts,sm_activity_percent,idle_cost,estimated,partial"
    );
    let name = r#""'=cmd|""x"",1""#;
    assert!(
        lines[1].starts_with(&format!("{name},{name},east,NVIDIA H100 80GB HBM3,70.5,,0.573")),
        "{}",
        lines[1]
    );
    assert!(lines[1].ends_with(",idle_cost,"));
}
