//! Files, through the API and the command line. The reader's own cases are in `sheet/tests`.

use std::io::Write;

use gpuherd_tests::{ADMIN_TOKEN, Program, Server};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::fixtures::{H100, INGEST, funnel_with, hour_from, idle_batch, import, past_hour};
use crate::scheduler::equip;
use crate::site::column;

const SACCT: &str = "\
JobID|Account|User|Partition|Submit|Start|End|State|AllocTRES
1|ml-a|u1|gpu|2026-03-02T08:00:00|2026-03-02T08:00:00|2026-03-02T12:00:00|COMPLETED|cpu=8,gres/gpu=8
1.batch|ml-a|||2026-03-02T08:00:00|2026-03-02T08:00:00|2026-03-02T12:00:00|COMPLETED|cpu=8,gres/gpu=8
2|ml-a|u1|gpu|2026-03-02T08:00:00|2026-03-02T12:00:00|2026-03-02T16:00:00|FAILED|cpu=8,gres/gpu=8
3|chem|u2|gpu|2026-03-02T20:00:00|2026-03-02T20:00:00|2026-03-03T04:00:00|TIMEOUT|cpu=8,gres/gpu=8
4|chem|u2|cpu|2026-03-02T21:00:00|2026-03-02T21:00:00|2026-03-02T22:00:00|COMPLETED|cpu=8
";

fn counts(preview: &Value) -> [u64; 3] {
    ["added", "changed", "unchanged"].map(|name| preview[name].as_u64().unwrap())
}

/// With an hour of one idle H100.
fn with_history() -> Server {
    let (server, mut batch) =
        (Server::start(&["serve"]), idle_batch("gpu-01", &hour_from(past_hour())));
    batch["workloads"][0]["tags"] = json!({"namespace": "ml-vision"});
    server.api.post(INGEST, &batch).json();
    funnel_with(&server.api, "", 1.0);
    server
}

#[test]
fn prices_are_previewed_applied_whole_and_safe_to_repeat() {
    let Server { api, .. } = &with_history();
    let prices = || api.get("/api/v1/prices").json()["prices"].clone();
    let file = "GPU prices\r\n\r\nModel;Provider;Price;From;To;Committed GPUs\r\nH100;aws;$4,50;;;\r\nB200;;9;01.01.2031;31.12.2031;16\r\n";
    let preview = import(api, "prices", file).json();
    assert_eq!(
        (counts(&preview), &preview["applied"], prices()),
        ([2, 0, 0], &json!(false), json!([]))
    );
    assert_eq!(
        preview["changes"][0],
        json!({"row": 4, "subject": format!("{H100}, provider:aws"), "before": null, "after": "$4.50 an hour"})
    );

    import(api, "prices?apply=true", file).json();
    assert_eq!(api.get("/api/v1/fleet/funnel").json()["cost"]["total"], 4.5);
    assert_eq!(
        api.get("/api/v1/commitments").json()["commitments"][0]["to"],
        "2032-01-01T00:00:00Z"
    );
    assert_eq!(counts(&import(api, "prices?apply=true", file).json()), [0, 0, 2]);

    let before = prices();
    for (rows, words) in [
        ("B200,1,2031-06-01,2031-06-30,8", ["row 3", "overlaps"]),
        ("L4,-1,,,", ["row 3", "negative"]),
        ("L4,€1,,,", ["row 3", "USD"]),
        (&format!("{H100},8,,,"), ["row 3", "row 2"]),
    ] {
        import(
            api,
            "prices?apply=true",
            format!("model,price,from,to,committed_gpus\nH100,7,,,\n{rows}"),
        )
        .assert_problem(422, &words);
    }
    assert_eq!(prices(), before);

    let mut book = rust_xlsxwriter::Workbook::new();
    let sheet = book.add_worksheet();
    sheet
        .write_row(1, 0, ["Model", "Provider", "Per GPU hour"])
        .unwrap()
        .write_row(2, 0, ["H100", "aws"])
        .unwrap()
        .write(2, 2, 5.25)
        .unwrap();
    assert_eq!(
        counts(&import(api, "prices?apply=true", book.save_to_buffer().unwrap()).json()),
        [0, 1, 0]
    );
    assert_eq!(column(&prices(), "/per_gpu_hour"), json!([5.25]));

    import(api, "prices", vec![b'x'; 5 << 20]).assert_problem(413, &["4 MiB"]);
    import(api, "team-rules", format!("user,team\n{}", "u,t\n".repeat(20_001)))
        .assert_problem(413, &["rows"]);
    import(api, "budgets", "").assert_problem(404, &["host-tags"]);
}

#[test]
fn team_mappings_and_host_tags_reach_history_prices_and_the_hosts_list() {
    let Server { api, .. } = &with_history();
    import(api, "team-rules?apply=true", "Namespace,Team\nml-*,ml\nml-vision,wrong").json();
    assert_eq!(
        counts(
            &import(api, "team-rules?apply=true", "namespace,team\nml-*,ml\nml-vision,vision")
                .json()
        ),
        [0, 1, 1]
    );
    funnel_with(api, "tag=team:vision", 1.0);

    let preview = import(
        api,
        "host-tags?apply=true",
        "Host,Cost Center,provider,cluster\ngpu-01,4711,gcp,x\ngpu-99,4712,,",
    )
    .json();
    let notes = preview["notes"].to_string();
    assert!(
        ["another provider", "cluster is ignored", "gpu-99"]
            .iter()
            .all(|word| notes.contains(word)),
        "{notes}"
    );
    api.post("/api/v1/prices", &json!({"tags": {"cost_center": "4711"}, "per_gpu_hour": 3})).json();
    assert_eq!(
        funnel_with(api, "tag=cost_center:4711&tag=provider:aws&tag=cluster:east", 1.0)["cost"]["total"],
        3.0
    );
    assert_eq!(api.get("/api/v1/hosts/gpu-01").json()["tags"]["cost_center"], "4711");
    import(api, "host-tags?apply=true", "host,cost_center,rack\ngpu-01,,r1").json();
    funnel_with(api, "untagged=cost_center&tag=rack:r1", 1.0);
}

#[test]
fn quotas_move_between_teams_at_once_or_not_at_all() {
    let Server { api, .. } = &Server::start(&["serve"]);
    equip(api, 2, 16);
    let quotas = || column(&api.get("/api/v1/teams").json()["teams"], "/quotas/0/gpus");
    import(api, "quotas?apply=true", "team,gpus\nnew,4\nguest,8\nowner,8")
        .assert_problem(422, &["row 3", "20 GPUs"]);
    import(api, "quotas?apply=true", "team,model,gpus\nguest,A100,1")
        .assert_problem(422, &["row 2", H100]);
    let file = "team,model,gpus,lend_limit\nguest,h100,8,\nnew,H100,4,2\nowner,H100,4,";
    assert_eq!(counts(&import(api, "quotas", file).json()), [2, 1, 0]);
    assert_eq!(api.get("/api/v1/teams/owner").json()["quotas"][0]["gpus"], 16);
    import(api, "quotas?apply=true", file).json();
    assert_eq!(quotas(), json!([8, 4, 4]));

    import(api, "host-tags?apply=true", "host,rack\ngpu-1,r1").json();
    let placed =
        crate::scheduler::ask(api, "guest", "elastic", 1, json!({"selector": {"rack": "r1"}}));
    assert_eq!(placed["placement"][0]["host"], "gpu-1");
}

#[test]
fn sacct_answers_what_if_with_no_server_and_loads_into_one() {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(SACCT.as_bytes()).unwrap();
    let mut simulate = Program::Server.command();
    simulate
        .args(["simulate", "--gpus", "16", "--target-wait-minutes", "90", "--json", "--jobs"])
        .arg(file.path());
    let result: Value = serde_json::from_slice(&simulate.output().unwrap().stdout).unwrap();
    let figures =
        ["/static/mean_wait_minutes", "/shared/mean_wait_minutes", "/smallest_fleet/gpus"];
    assert_eq!(
        figures.map(|path| result.pointer(path).and_then(Value::as_f64)),
        [80.0, 0.0, 8.0].map(Some)
    );

    let server = Server::start(&["serve"]);
    import(&server.api, "team-rules?apply=true", "account,team\nml-*,vision").json();
    let run = |more: &[&str]| {
        let mut command = Program::Server.command();
        command
            .args(["import", "trace", "--name", "march", "--server", &server.url])
            .arg(file.path())
            .args(more);
        String::from_utf8(command.env("GPUHERD_TOKEN", ADMIN_TOKEN).output().unwrap().stdout)
            .unwrap()
    };
    let traces = || server.api.get("/api/v1/traces").json()["traces"].clone();
    let preview = run(&[]);
    assert!(
        preview.contains("3 jobs of 2 teams")
            && preview.contains("--apply")
            && traces() == json!([]),
        "{preview}"
    );
    assert!(run(&["--apply"]).contains("Applied"));
    assert_eq!(traces()[0]["observed_wait_minutes"], 80.0);
    let outcome = &crate::what_if::replayed(
        &server.api,
        &json!({"trace": traces()[0]["id"], "gpus": 16}),
    )["outcome"];
    assert_eq!(
        outcome["suggested_quotas"],
        json!([{"team": "chem", "gpus": 8}, {"team": "vision", "gpus": 8}])
    );
    assert_eq!(
        (&outcome["scenarios"][0]["mean_wait_minutes"], &outcome["scenarios"][0]["yearly_cost"]),
        (&json!(80.0), &Value::Null)
    );
}
