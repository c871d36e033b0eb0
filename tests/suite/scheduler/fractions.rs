//! Parts of a GPU, and MIG slices.

use super::*;
use crate::fixtures::{GIB, assert_figures, funnel_with};
use crate::sharing::{PREDICT, PROBE, probe};

/// One GPU, which is the quota of `owner`.
fn one_gpu() -> Server {
    let server = Server::start(&["serve"]);
    server.api.post(INGEST, &sized(Utc::now().timestamp() - 10)).json();
    equip(&server.api, 0, 1);
    server
}

fn sized(time: i64) -> Value {
    let mut batch = free_host("gpu-0", 1, time);
    batch["devices"][0]["memory_total_bytes"] = (80 * GIB).into();
    batch
}

#[test]
fn a_broken_budget_moves_the_borrower_and_the_pair_is_remembered() {
    let mut server = one_gpu();
    let api = &server.api;
    let half = |name| json!({"name": name, "share": {"fraction": 0.5, "budget_percent": 20}});
    let report = |own: &Value, per_second| {
        api.post(&format!("{}/throughput", path(own)), &json!({"per_second": per_second}))
    };
    let owner = ask(api, "owner", "reserved", 1, half("serve"));
    report(&owner, 5).json();
    report(&owner, 100).json();
    report(&owner, -1).assert_problem(422, &["per_second"]);
    let guest = ask(api, "guest", "elastic", 1, half("train"));
    assert_eq!(guest["reason"]["code"], "measure_first");

    for name in ["owner/serve", "guest/train"] {
        api.put(PROBE, &probe(name, "time_slice", None)).json();
    }
    assert_eq!(once_in(api, &guest, "running")["neighbours"], json!([owner["id"]]));
    // The first spans the change, and one slow report could be a checkpoint.
    for per_second in [10, 95, 10, 95, 50] {
        report(&owner, per_second).json();
    }
    assert_eq!(
        (&now(api, &guest)["state"], &now(api, &owner)["slowdown"]),
        (&json!("running"), &json!(2.0))
    );
    report(&owner, 50).json();
    assert_eq!(once_in(api, &guest, "releasing")["reason"]["code"], "interference");
    api.post(&format!("{}/confirm", path(&guest)), &json!({})).json();

    server.process.stop(nix::sys::signal::Signal::SIGKILL);
    server.start_again();
    let api = &server.api;
    assert_eq!(once_in(api, &guest, "queued")["reason"]["code"], "interference");
    assert_eq!(now(api, &owner)["state"], "running");
    let pair = json!({"model": H100, "workloads": [{"profile": "owner/serve"}, {"profile": "guest/train"}]});
    let own = &api.post(PREDICT, &pair).json()["workloads"][0];
    assert_eq!(json!([own["evidence"], own["slowdown"]]), json!(["observed", 2.0]));
}

#[test]
fn fractions_split_their_gpus_cost_and_bad_ones_are_refused_by_field() {
    let server = one_gpu();
    let api = &server.api;
    api.post("/api/v1/prices", &json!({"model": H100, "per_gpu_hour": 48.0})).json();
    ask(api, "owner", "reserved", 1, json!({"share": {"fraction": 0.75}}));
    ask(api, "guest", "elastic", 1, json!({"share": {"fraction": 0.25}}));
    api.post(INGEST, &sized(Utc::now().timestamp() + 300)).json();
    let to = rfc3339(Utc::now().timestamp() + 600);
    for (team, share) in [("owner", 0.75), ("guest", 0.25)] {
        let funnel = funnel_with(api, &format!("tag=team:{team}&to={to}"), share / 12.0);
        assert_figures(&funnel["cost"], &json!({"idle": 4.0 * share}));
    }
    for (gpus, more, status, words) in [
        (1, json!({"share": {"fraction": 1}}), 400, "share.fraction"),
        (
            1,
            json!({"share": {"fraction": 0.5, "budget_percent": 1_001}}),
            400,
            "share.budget_percent",
        ),
        (
            1,
            json!({"share": {"fraction": 0.5, "latency_critical": true}}),
            400,
            "share.budget_percent",
        ),
        (2, json!({"share": {"fraction": 0.5}}), 400, "1 GPU on 1 host"),
        (1, json!({"share": {"fraction": 0.5, "memory_bytes": 81 * GIB}}), 422, "80 GiB on a GPU"),
        (1, json!({"mig_profile": "1g.10gb"}), 422, "no host reports a MIG slice"),
    ] {
        api.post(ALLOCATIONS, &request("guest", "elastic", gpus, more))
            .assert_problem(status, &[words]);
    }
}

#[test]
fn an_existing_slice_is_booked_by_its_profile_and_holds_its_part_of_the_card() {
    let server = Server::start(&["serve"]);
    let api = &server.api;
    let sliced = |time| {
        let slice = |id: &str, profile: &str, sevenths: f64| json!({"id": id, "uuid": format!("MIG-{id}"), "profile": profile, "share": sevenths / 7.0, "metrics": {"graphics_activity_percent": 0}});
        let mut batch = free_host("gpu-0", 2, time);
        batch["samples"][0]["devices"][0]["slices"] =
            json!([slice("a", "3g.40gb", 3.0), slice("b", "1g.10gb", 1.0)]);
        batch
    };
    api.post(INGEST, &sliced(Utc::now().timestamp() - 10)).json();
    equip(api, 0, 0);
    let given =
        |team, more| ask(api, team, "elastic", 1, more)["placement"][0]["devices"][0].clone();
    assert_eq!([(); 2].map(|()| given("guest", json!({}))), [json!("GPU-gpu-0-1"), Value::Null]);
    assert_eq!(
        [(); 2].map(|()| given("guest", json!({"mig_profile": "1g"}))),
        [json!("MIG-b"), Value::Null]
    );
    assert_eq!(given("owner", json!({"mig_profile": "3g.40gb"})), "MIG-a");
    api.post(INGEST, &sliced(Utc::now().timestamp() + 300)).json();
    funnel_with(
        api,
        &format!("tag=team:owner&to={}", rfc3339(Utc::now().timestamp() + 600)),
        3.0 / 7.0 / 12.0,
    );
}

#[test]
fn the_form_asks_for_a_fraction() {
    let mut server = one_gpu();
    let mut admin = gpuherd_tests::Visitor::first_admin(&mut server);
    let mut submit = |fraction| {
        let fixed = [
            ("team", "owner"),
            ("class", "reserved"),
            ("memory_gib", "10"),
            ("budget_percent", "20"),
        ];
        admin.submit(
            "/scheduler/ask",
            &[&fixed[..], &[("fraction", fraction), ("save", "yes")]].concat(),
        )
    };
    assert!(submit("").text.to_lowercase().contains("fraction: is empty"));
    assert_eq!(submit("0.25").status, 303);
    let made = &server.api.get(ALLOCATIONS).json()["allocations"][0];
    assert_eq!(made["state"], "running");
    assert_figures(
        &made["share"],
        &json!({"fraction": 0.25, "memory_bytes": 10 * GIB, "budget_percent": 20}),
    );
}
