//! A scheduler's author has only the OpenAPI document.

use std::fs;

use gpuherd_tests::{python_tool, repository};

use super::*;

const STORY: &str = "\
guest create_allocation running
guest renew_allocation running
owner create_allocation queued
guest get_allocation releasing
guest confirm_allocation 409
guest confirm_allocation queued
owner get_allocation running
owner release_allocation ended
guest get_allocation running
guest release_allocation ended
";

#[test]
fn a_generated_client_asks_waits_renews_yields_and_releases() {
    let (server, dir) = (start(1, 8), tempfile::tempdir().unwrap());
    fs::write(dir.path().join("api.json"), server.api.get("/api/v1/openapi.json").text).unwrap();
    fs::write(dir.path().join("settings.yaml"), "post_hooks: []").unwrap();
    let mut generator = python_tool("openapi-python-client");
    let flags = "generate --path api.json --config settings.yaml --meta none --output-path herd";
    let output = generator.current_dir(&dir).args(flags.split(' ')).output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success(), "{said}");
    // It has no type for a stream of JSON lines.
    let mut skipped =
        said.lines().filter(|line| line.starts_with("WARN") || line.starts_with("Unable"));
    assert!(skipped.all(|line| line.contains("/organisation/export")), "{said}");

    let mut client = python_tool("python");
    client.arg(repository().join("tests/generated-client")).arg(&server.url);
    for team in ["guest", "owner"] {
        let token = json!({"name": team, "kind": "team", "team": team});
        let token = server.api.post("/api/v1/tokens", &token).json();
        client.env(team.to_uppercase(), token["secret"].as_str().unwrap());
    }
    let output = client.env("PYTHONPATH", dir.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(String::from_utf8_lossy(&output.stdout), STORY);
}
