//! What-ifs on the real server. The replay's own cases are in `scheduler/tests`.

use std::fmt::Write;

use gpuherd::telemetry::HOUR;
use gpuherd_tests::{Api, Server, eventually};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::findings::{held, host, last_half_day};
use crate::fixtures::{H100, INGEST, assert_figures, funnel_with, import};
use crate::site::column;

const WHAT_IFS: &str = "/api/v1/what-ifs";

fn once(api: &Api, run: &Value, is_so: impl Fn(&Value) -> bool) -> Value {
    eventually(|| api.get(&format!("{WHAT_IFS}/{}", run["id"])).json(), is_so)
}

/// Once it is done or has failed.
pub fn replayed(api: &Api, question: &Value) -> Value {
    once(api, &api.post(WHAT_IFS, question).json(), |run| {
        run["state"] == "done" || run["state"] == "failed"
    })
}

/// Two hosts of four H100s at $4, for twelve hours. Speech has a host's worth of quota, and ran two pods of that
/// size in the first four hours. Vision has the other, and ran a job on one GPU in the last four.
pub fn two_teams(api: &Api) {
    let (start, end) = last_half_day();
    api.post("/api/v1/prices", &json!({"per_gpu_hour": 4})).json();
    for number in 0..2 {
        let gpu = |index, time| match (time - start - 1) / HOUR {
            ..4 => held(&format!("pod-{number}"), 90),
            7..11 if number + index == 0 => held("4242", 90),
            _ => json!({"metrics": {"graphics_activity_percent": 0}}),
        };
        api.post(INGEST, &host(&format!("gpu-{number}"), 4, (start, end), gpu)).json();
    }
    for team in ["speech", "vision"] {
        api.put(
            &format!("/api/v1/teams/{team}"),
            &json!({"quotas": [{"cluster": "east", "model": H100, "gpus": 4}]}),
        )
        .json();
    }
    funnel_with(api, "", 96.0);
}

#[test]
fn history_is_replayed_in_silos_shared_and_otherwise_and_its_quotas_apply_after_a_preview() {
    let Server { api, .. } = &Server::start(&["serve"]);
    api.post(WHAT_IFS, &json!({})).assert_problem(422, &["no host"]);
    two_teams(api);
    let scenarios = json!([{"gpus": 13, "demand_percent": 200}, {"name": "All to speech", "sharing": "silos", "quotas": {"speech": 8}}]);
    let run = replayed(api, &json!({"target_wait_minutes": 180, "scenarios": scenarios}));
    let (outcome, all) = (&run["outcome"], &run["outcome"]["scenarios"]);
    assert_eq!(
        column(all, "/kind"),
        json!(["silos", "shared", "suggested_quotas", "asked", "asked", "smallest_fleet"]),
        "{run}"
    );
    assert_eq!(column(all, "/gpus"), json!([8, 8, 8, 16, 8, 4]));
    assert_eq!(column(all, "/jobs"), json!([3, 3, 3, 6, 2, 3]));
    // In silos one of speech's pods waits four hours, and fills its host until the last submission.
    assert_figures(
        &all[0],
        &json!({"mean_wait_minutes": 80, "utilization_percent": 50, "yearly_cost": 8 * 4 * 8_760}),
    );
    assert_figures(&all[1], &json!({"mean_wait_minutes": 0, "utilization_percent": 57.1}));
    assert_eq!(
        (&all[0]["teams"][0]["team"], &all[0]["teams"][0]["mean_wait_minutes"]),
        (&json!("speech"), &json!(120.0))
    );
    assert_eq!((&all[4]["unfit_jobs"], &outcome["jobs_with_queue_times"]), (&json!(1), &json!(0)));
    assert!(
        outcome["assumptions"][0]
            .as_str()
            .unwrap()
            .starts_with("History has no queue times for 3 jobs")
    );

    let quotas = || column(&api.get("/api/v1/teams").json()["teams"], "/quotas/0/gpus");
    let apply = |query: &str| {
        api.post(&format!("{WHAT_IFS}/{}/quotas{query}", run["id"]), &json!({})).json()
    };
    assert_eq!((&apply("")["changes"][0]["after"], quotas()), (&json!("6 GPUs"), json!([4, 4])));
    assert_eq!((&apply("?apply=true")["applied"], quotas()), (&json!(true), json!([6, 2])));

    let failed = replayed(api, &json!({"scenarios": [{"quotas": {"speech": 9}}]}));
    assert!(
        failed["failure"]
            .as_str()
            .unwrap()
            .starts_with("scenarios[0].quotas: the quotas would come to 9"),
        "{failed}"
    );
    api.post(WHAT_IFS, &json!({"model": "A100"})).assert_problem(422, &["match no pool", H100]);
    api.post(WHAT_IFS, &json!({"demand_percent": 0})).assert_problem(422, &["demand_percent"]);

    let calculate = |query: &str| api.get(&format!("/api/v1/costs/calculator{query}")).json();
    assert_figures(
        &calculate(""),
        &json!({"gpus": 8, "per_gpu_hour": 4, "from_percent": 38, "to_percent": 85}),
    );
    assert_figures(
        &calculate("?gpus=100&from_percent=60"),
        &json!({"yearly_cost": 3_504_000, "yearly_recovered": 876_000}),
    );
}

#[test]
fn a_long_one_shows_progress_outlives_its_server_and_can_be_cancelled() {
    let mut server = Server::start(&["serve"]);
    let mut file = "job_id,team,submit_s,duration_s,gpus\n".to_owned();
    (0..30_000).for_each(|at| {
        writeln!(
            file,
            "{at},t{},{},{},{}",
            at % 7,
            at * 60,
            600 + at * 7_919 % 20_000,
            1 << (at % 4)
        )
        .unwrap()
    });
    import(&server.api, "trace?apply=true", file).json();
    let question =
        json!({"trace": 1, "gpus": 640, "scenarios": vec![json!({"demand_percent": 500}); 6]});
    let runs = [0; 3].map(|_| server.api.post(WHAT_IFS, &question).json());
    server.api.post(WHAT_IFS, &question).assert_problem(429, &["under way"]);
    let is_under_way = |run: &Value| run["state"] == "running" && run["progress_percent"] != 0;
    once(&server.api, &runs[0], is_under_way);
    for run in &runs[..2] {
        assert_eq!(
            server.api.delete(&format!("{WHAT_IFS}/{}", run["id"])).json()["state"],
            "cancelled"
        );
    }
    once(&server.api, &runs[2], is_under_way);

    assert!(server.process.stop(Signal::SIGTERM).success());
    server.start_again();
    server.select("UPDATE what_ifs SET alive_at = alive_at - interval '1 min' RETURNING ''");
    eventually(
        || server.select("SELECT attempts || state FROM what_ifs WHERE id = 3"),
        |seen| *seen == ["2running"],
    );
}
