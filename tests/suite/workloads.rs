//! Workloads, the rules that give them teams, and what a host's silence means.

use chrono::Utc;
use gpuherd::clock::rfc3339;
use gpuherd::telemetry::{DAY, HOUR};
use gpuherd_tests::{Server, eventually};
use serde_json::{Value, json};

use crate::fixtures::{
    GIB, INGEST, assert_figures, between, funnel_with, hour_from, idle_batch, past_hour,
};
use crate::site::{Site, column};

const RULES: &str = "/api/v1/team-rules";

#[test]
fn each_workload_has_its_own_use_and_its_share_of_the_cost() {
    let site = Site::start();
    let list = |query: &str| site.get("workloads", query);
    let names = |query: &str| column(&list(query)["rows"], "/name");
    assert_eq!(list("")["row_count"], 5);
    assert_eq!(names("sort=total_cost&limit=2"), json!(["train", "notebook"]));
    assert_eq!(names("sort=total_cost&limit=1&cursor=1"), json!(["notebook"]));
    assert_eq!(names("sort=idle_cost")[0], "notebook");
    assert_eq!(names("sort=recent")[4], "sweep");
    assert_eq!(names("q=4242"), json!(["sweep"]));
    assert_eq!(names("q=USER-2&sort=gpu_hours"), json!(["notebook", "sweep"]));
    assert_eq!(names("q=user-2+physics"), json!(["sweep"]));
    assert_eq!(names("host=east-2&tag=team:vision"), json!(["train"]));

    let one = |name: &str| {
        let number = list(&format!("q={name}"))["rows"][0]["number"].clone();
        site.server.api.get(&format!("/api/v1/workloads/{number}")).json()
    };
    let train = one("train");
    assert_figures(
        &train["derived"],
        &json!({"total_devices": 3, "gpu_hours": 3, "total_cost": 6, "idle_percent": 0}),
    );
    assert_eq!(train["totals"]["workload_peak_memory_bytes"], 76 * GIB);
    assert_eq!((&train["team"], &train["cluster"]), (&json!("vision"), &json!("east")));

    // Sharers split the cost equally, and the GPU's 60% of SM activity by their own 60 to 20.
    let sharer = one("serve-b");
    assert_figures(
        &sharer["metrics"],
        &json!({"workload_sm_activity_percent": 15, "workload_memory_bytes": 10 * GIB}),
    );
    assert_figures(
        &sharer["derived"],
        &json!({"workload_core_utilization_percent": 15, "total_cost": 1}),
    );

    let sweep = one("sweep");
    assert_eq!(
        [&sweep["started_at"], &sweep["ended_at"]],
        [&rfc3339(site.start), &rfc3339(site.start + HOUR / 2)]
    );
    assert_eq!(sweep["metrics"], json!({}));
    site.server.api.get("/api/v1/workloads/999").assert_problem(404, &["search"]);
}

#[test]
fn a_search_finds_an_old_workload_and_an_end_is_dated_exactly() {
    let server = Server::start(&["serve"]);
    server.api.post(INGEST, &idle_batch("old", &[past_hour() - 20 * DAY])).json();
    let found =
        |query: &str| server.api.get(&format!("/api/v1/workloads?{query}")).json()["rows"].clone();
    eventually(|| found("q=train-0"), |rows| rows[0]["name"] == "train-0");
    assert_eq!(found(""), json!([]));

    let now = Utc::now().timestamp();
    let push = |time: i64, held: bool| {
        let mut batch = idle_batch("new", &[time]);
        batch["host"]["tags"]["cluster"] = "west".into();
        batch["samples"][0]["devices"][0]["holders"] =
            if held { json!([{"workload": "job"}]) } else { json!([]) };
        server.api.post(INGEST, &batch).json();
    };
    [50, 40, 30].into_iter().for_each(|ago| push(now - ago, true));
    let running = eventually(|| found(""), |rows| rows[0].is_object());
    assert_eq!(running[0]["ended_at"], Value::Null);
    push(now - 20, false);
    assert_eq!(found("")[0]["ended_at"], rfc3339(now - 30));
}

#[test]
fn a_backlog_that_follows_the_live_sample_is_part_of_a_workloads_life() {
    let server = Server::start(&["serve"]);
    let start = past_hour();
    for ends in [&[600][..], &[420, 480, 540], &[360]] {
        let mut batch = idle_batch("a", &Vec::from_iter(ends.iter().map(|end| start + end)));
        batch["samples"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(|s| s["interval_seconds"] = 60.into());
        server.api.post(INGEST, &batch).json();
    }
    funnel_with(&server.api, "", 5.0 / 60.0);
    let number = server.api.get("/api/v1/workloads?q=job").json()["rows"][0]["number"].clone();
    let workload = server.api.get(&format!("/api/v1/workloads/{number}")).json();
    assert_figures(&workload["gpu_hours"], &json!({"total": 5.0 / 60.0}));
}

#[test]
fn a_rule_about_a_hosts_user_does_not_reach_another_users_work() {
    let server = Server::start(&["serve"]);
    server.api.post(RULES, &json!({"key": "user", "value": "user-1", "team": "vision"})).json();
    for (host, tags) in [("a", json!({"user": "user-2"})), ("b", json!({"namespace": "any"}))] {
        let mut batch = idle_batch(host, &hour_from(past_hour()));
        (batch["host"]["tags"], batch["workloads"][0]["tags"]) = (json!({"user": "user-1"}), tags);
        server.api.post(INGEST, &batch).json();
    }
    funnel_with(&server.api, "", 2.0);
    let names = |query: &str| {
        column(&server.api.get(&format!("/api/v1/fleet?{query}")).json()["rows"], "/name")
    };
    assert_eq!([names("tag=team:vision"), names("untagged=team")], [json!(["b"]), json!(["a"])]);
    assert_eq!(names("group=team"), json!(["vision", null]));
}

#[test]
fn a_rule_gives_history_a_team_after_a_preview_and_a_tag_beats_it() {
    let site = Site::start();
    let api = &site.server.api;
    let teams = || {
        let rows = site.get("fleet", "group=team")["rows"].clone();
        (column(&rows, "/name"), column(&rows, "/gpu_hours/total"))
    };
    let before = (json!(["speech", "vision", null]), json!([0.5, 3.5, 4.0]));
    assert_eq!(teams(), before);

    let rule = json!({"key": "namespace", "value": "*", "team": "research"});
    let preview = api.post(&format!("{RULES}/preview"), &rule).json()["teams"].clone();
    assert_eq!(column(&preview, "/team"), json!([null, "research"]));
    assert_eq!(column(&preview, "/after/cost"), json!([6.0, 2.0]));
    assert_eq!(teams(), before);

    let id = api.post(RULES, &rule).json()["id"].clone();
    assert_eq!(
        teams(),
        (json!(["research", "speech", "vision", null]), json!([1.0, 0.5, 3.5, 3.0]))
    );
    assert_eq!(site.get("fleet/funnel", "tag=team:research")["cost"]["idle"], 2.0);
    assert_eq!(site.get("workloads", "q=notebook")["rows"][0]["team"], "research");
    assert_eq!(api.delete(&format!("{RULES}/{id}")).status, 204);
    assert_eq!(teams(), before);
    api.post(RULES, &json!({"key": "user", "value": "a*b", "team": "x"}))
        .assert_problem(422, &["value", "at the end"]);
    api.post(RULES, &json!({"key": "rack", "value": "a", "team": "x"}))
        .assert_problem(422, &["key", "namespace"]);
}

#[test]
fn a_rule_starts_at_its_date_and_yields_to_the_hosts_own_team() {
    let server = Server::start(&["serve"]);
    let start = past_hour() - HOUR;
    for (host, tags) in [("shared", json!({})), ("owned", json!({"team": "infra"}))] {
        let mut batch = idle_batch(host, &[hour_from(start), hour_from(start + HOUR)].concat());
        (batch["host"]["tags"], batch["workloads"][0]["tags"]) = (tags, json!({"user": "user-1"}));
        server.api.post(INGEST, &batch).json();
    }
    for (team, from) in [("later", Some(rfc3339(start + HOUR))), ("earlier", None)] {
        server
            .api
            .post(RULES, &json!({"key": "user", "value": "user-1", "team": team, "from": from}))
            .json();
    }
    for (team, gpu_hours) in [("infra", 2.0), ("earlier", 1.0), ("later", 1.0)] {
        funnel_with(&server.api, &format!("tag=team:{team}"), gpu_hours);
    }
}

#[test]
fn gone_ephemeral_and_personal_hosts_change_what_silence_costs() {
    let server = Server::start(&["serve"]);
    let start = past_hour() - HOUR;
    server.api.post("/api/v1/prices", &json!({"per_gpu_hour": 2})).json();
    server.api.post(INGEST, &idle_batch("a", &hour_from(start))).json();
    let window = between(start, start + 2 * HOUR);
    let funnel = || funnel_with(&server.api, &format!("{window}&metrics=headline_waste"), 1.0);
    let change = |change: Value| {
        let host = server.api.patch("/api/v1/hosts/a", &change).json();
        (host["presence"].clone(), funnel()["unreported"]["gpu_hours"].clone())
    };
    assert_eq!(change(json!({})), (json!("silent"), json!(1.0)));
    assert_eq!(change(json!({"life": "ephemeral"})), (json!("gone"), json!(0.25)));
    assert_eq!(change(json!({"life": "personal"})), (json!("silent"), json!(0.0)));
    assert_figures(&funnel()["cost"], &json!({"waste": 2, "personal_waste": 2}));
    assert_eq!(funnel()["derived"]["headline_waste"], 0.0);
    assert_eq!(change(json!({"life": "permanent", "gone": true})), (json!("gone"), json!(0.0)));
    assert_eq!(change(json!({"gone": false})), (json!("silent"), json!(1.0)));

    // One that was gone comes back by reporting, and its time away stays excused.
    change(json!({"gone": true}));
    server.api.post(INGEST, &idle_batch("a", &[Utc::now().timestamp()])).json();
    assert_eq!(change(json!({})), (json!("present"), json!(0.0)));

    let mut spot = idle_batch("spot", &[start]);
    spot["host"]["ephemeral"] = true.into();
    server.api.post(INGEST, &spot).json();
    assert_eq!(server.api.get("/api/v1/hosts/spot").json()["presence"], "gone");
    server.api.get("/api/v1/hosts/none").assert_problem(404, &["host"]);
}
