//! Where the scheduler and the telemetry meet.

use super::*;
use crate::fixtures::{assert_figures, funnel_with};

#[test]
fn an_allocation_holds_its_gpus_in_the_funnel_and_absorbs_their_processes() {
    let server = start(1, 8);
    let api = &server.api;
    api.post("/api/v1/prices", &json!({"model": H100, "per_gpu_hour": 12.0})).json();
    ask(
        api,
        "owner",
        "reserved",
        3,
        json!({"name": "train", "tags": {"user": "u1", "team": "other"}}),
    );
    let mut batch = free_host("gpu-0", 8, Utc::now().timestamp() + 300);
    batch["workloads"] =
        json!([{"id": "p", "kind": "process", "name": "python", "tags": {"team": "other"}}]);
    for gpu in [0, 7] {
        let reading = &mut batch["samples"][0]["devices"][gpu];
        (reading["holders"], reading["metrics"]) =
            (json!([{"workload": "p"}]), json!({"graphics_activity_percent": 90}));
    }
    api.post(INGEST, &batch).json();

    let to = rfc3339(Utc::now().timestamp() + 600);
    let funnel = funnel_with(api, &format!("tag=team:owner&tag=user:u1&to={to}"), 3.0 / 12.0);
    assert_figures(&funnel["cost"], &json!({"active": 1, "idle": 2}));
    let workloads = api.get(&format!("/api/v1/workloads?to={to}&tag=team:owner")).json();
    assert_eq!(
        (each(&workloads["rows"], "kind"), each(&workloads["rows"], "name")),
        (vec![json!("allocation")], vec![json!("train")])
    );

    // The process on the last GPU is nobody's allocation.
    let next = ask(api, "guest", "elastic", 5, json!({}));
    assert!(next["reason"]["message"].as_str().unwrap().ends_with("outside the scheduler: 1 GPU."));
    assert_eq!(
        ask(api, "guest", "elastic", 4, json!({}))["placement"][0]["devices"][3],
        "GPU-gpu-0-6"
    );
    let timeline =
        api.get("/api/v1/scheduler/timeline?cluster=east&model=NVIDIA+H100+80GB+HBM3").json();
    assert_eq!(
        each(&timeline["hosts"][0]["spans"], "gpus"),
        [json!([0, 1, 2]), json!([3, 4, 5, 6])]
    );
}

#[test]
fn pools_form_from_what_hosts_report() {
    let server = Server::start(&["serve"]);
    let (api, time) = (&server.api, Utc::now().timestamp());
    let mut mixed = free_host("mixed", 6, time);
    (mixed["host"]["cpu_count"], mixed["devices"][5]["model"]) = (json!(60), json!("T4"));
    mixed["samples"][0]["devices"][0]["slices"] = json!([{"id": "1", "share": 1}]);
    for (gpu, group) in [(1, 0), (2, 1), (3, 0), (4, 1)] {
        mixed["devices"][gpu]["nvlink_group"] = group.into();
    }
    let mut managed = free_host("managed", 8, time);
    managed["host"]["managed_by"] = "slurm".into();
    for batch in [mixed, managed, free_host("desk", 2, time), free_host("silent", 4, time - 3_600)]
    {
        api.post(INGEST, &batch).json();
    }
    api.patch("/api/v1/hosts/id-desk", &json!({"life": "personal"})).json();
    let pools = api.get("/api/v1/pools").json();
    assert_eq!(["gpus", "usable_gpus"].map(|field| each(&pools["pools"], field)), [[9, 1], [4, 1]]);

    api.put("/api/v1/teams/a", &json!({})).json();
    let linked =
        ask(api, "a", "auto", 2, json!({"topology": {"nvlink": "required"}, "cpus_per_host": 45}));
    assert_eq!(linked["placement"][0]["devices"], json!(["GPU-mixed-1", "GPU-mixed-3"]));
    assert_eq!(
        ask(api, "a", "auto", 2, json!({"cpus_per_host": 6}))["reason"]["code"],
        "constraints"
    );
}
