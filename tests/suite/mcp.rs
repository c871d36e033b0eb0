//! The endpoint for AI assistants, through the official Python client.

use gpuherd_tests::{ADMIN_TOKEN, Server, eventually, python_tool, repository};
use serde_json::{Value, json};

use crate::findings::{held, host, last_half_day};
use crate::fixtures::INGEST;
use crate::scheduler::ask;
use crate::what_if::two_teams;

/// The tools, and each call's result.
fn converse(server: &Server, token: &str, mode: &str, calls: Value) -> (Vec<Value>, Vec<Value>) {
    let mut client = python_tool("python");
    client.arg(repository().join("tests/mcp-client")).args([
        &format!("{}/api/v1/mcp", server.url),
        &calls.to_string(),
        mode,
    ]);
    let output = client.env("TOKEN", token).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let reply: Value = serde_json::from_slice(&output.stdout).unwrap();
    ["tools", "results"].map(|name| reply[name].as_array().unwrap().clone()).into()
}

#[test]
fn an_assistant_gets_small_answers_with_links_and_only_what_its_token_may_see() {
    let server = Server::start(&["serve"]);
    let api = &server.api;
    two_teams(api);
    let mut idle = host("desk", 1, last_half_day(), |_, _| held("4242", 0));
    idle["host"]["tags"]["cluster"] = "west".into();
    api.post(INGEST, &idle).json();
    let found = eventually(
        || api.get("/api/v1/findings?rule=allocated_idle").json(),
        |now| now["monthly_saving"] == 2_920.0,
    );
    api.put("/api/v1/budgets/vision", &json!({"monthly": 1e6})).json();
    let waiting = [0; 2].map(|_| ask(api, "vision", "reserved", 4, json!({})));
    let (workload, month) =
        (&found["findings"][0]["workloads"][0], api.get("/api/v1/costs/statement").json());
    let calls = json!([
        ["fleet", {"by": "team", "tags": ["cluster:east"]}], ["findings", {"tags": ["host:desk"]}], ["costs", {}], ["budgets", {}],
        ["workloads", {"search": "4242"}], ["diagnose_workload", {"number": workload}], ["why_waiting", {}], ["what_if", {"gpus": 16}],
        ["fleet", {"by": "taem"}], ["costs", {"colour": 1}],
    ]);

    let (tools, results) = converse(&server, ADMIN_TOKEN, "auto", calls.clone());
    assert_eq!(tools.len(), 8);
    assert!(tools.iter().all(|tool| tool["annotations"]["readOnlyHint"] == true));
    let reply = |at: usize, path: &str| {
        results[at]["structuredContent"]
            .pointer(path)
            .cloned()
            .unwrap_or_else(|| panic!("{}", results[at]))
    };
    assert_eq!(
        [
            reply(0, "/all/gpu_hours"),
            reply(0, "/all/waste_cost"),
            reply(1, "/findings/0/saving_per_month")
        ],
        [96.0, 240.0, 2_920.0]
    );
    assert_eq!(
        (reply(2, "/month"), reply(3, "/budgets/0/monthly"), reply(4, "/count")),
        (month["month"].clone(), json!(1e6), json!(2))
    );
    assert_eq!(reply(5, "/findings/0/title"), found["findings"][0]["title"]);
    assert_eq!(reply(6, "/allocations/0/reason"), waiting[1]["reason"]["message"]);
    assert_eq!(reply(7, "/outcome/scenarios/0/figures/mean_wait_minutes"), 80.0);
    let mut admin = gpuherd_tests::Visitor::of(&server);
    for (at, result) in results[..8].iter().enumerate() {
        assert!(result["content"][0]["text"].as_str().unwrap().len() < 4_000, "{result}");
        let link = reply(at, "/link");
        assert_eq!(
            admin.open(link.as_str().unwrap().strip_prefix(&server.url).unwrap()).status,
            303,
            "it asks to sign in, and is no 404"
        );
    }
    for (result, word) in results[8..].iter().zip(["taem", "colour"]) {
        assert!(
            result["isError"] == true
                && result["content"][0]["text"].as_str().unwrap().contains(word),
            "{result}"
        );
    }

    api.patch("/api/v1/organisation", &json!({"hides_costs": true})).json();
    let token =
        api.post("/api/v1/tokens", &json!({"name": "assistant", "scopes": ["read"]})).json();
    let (_, results) = converse(&server, token["secret"].as_str().unwrap(), "legacy", calls);
    assert_eq!(Vec::from_iter((0..8).filter(|&at| results[at]["isError"] == true)), [2, 3]);
    let amounts = [
        "0/structuredContent/all/cost",
        "1/structuredContent/saving_per_month",
        "7/structuredContent/outcome/scenarios/0/cost_per_year",
    ];
    assert!(
        amounts
            .iter()
            .all(|path| json!(results).pointer(&format!("/{path}")) == Some(&Value::Null)),
        "{results:?}"
    );
    api.with_token(None).post("/api/v1/mcp", &json!({})).assert_problem(401, &["Bearer"]);
}
