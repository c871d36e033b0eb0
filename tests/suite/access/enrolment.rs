//! A token for each host.

use std::os::unix::fs::PermissionsExt;

use chrono::Utc;
use gpuherd_tests::{Agent, Server, eventually};
use serde_json::{Value, json};

use super::TOKENS;
use crate::fixtures::{INGEST, idle_batch};

const ENROLMENTS: &str = "/api/v1/enrolments";

fn enrolment_token(server: &Server) -> (String, String) {
    let made = server.api.post(TOKENS, &json!({"name": "rack", "scopes": ["enrol"]})).json();
    (made["secret"].as_str().unwrap().into(), format!("{TOKENS}/{}", made["id"]))
}

#[test]
fn a_stolen_host_cannot_write_as_another() {
    let server = Server::start(&["serve"]);
    let enroller = server.api.with_token(Some(&enrolment_token(&server).0));
    let enrol = |host: &str, secret: Value| {
        enroller.post(ENROLMENTS, &json!({"host_id": host, "host_name": host, "secret": secret}))
    };
    let [a, b] = ["a", "b"]
        .map(|host| server.api.with_token(enrol(host, Value::Null).json()["secret"].as_str()));
    let batch = |host| idle_batch(host, &[Utc::now().timestamp()]);
    b.post(INGEST, &batch("b")).json();

    a.post(INGEST, &batch("b")).assert_problem(403, &["host.id", "alone"]);
    let mut with_its_gpu = batch("b");
    with_its_gpu["host"]["id"] = "a".into();
    a.post(INGEST, &with_its_gpu).assert_problem(409, &["another host reports GPU-b"]);
    enrol("a", Value::Null).assert_problem(409, &["enrolled already"]);
    server.api.post(INGEST, &batch("plain")).json();
    enrol("plain", Value::Null).assert_problem(409, &["reports under another token"]);
    assert_eq!(
        [enroller.post(INGEST, &batch("b")).status, a.post(ENROLMENTS, &json!({})).status],
        [403, 403]
    );

    // A GPU can move, once its old host has gone quiet.
    server.select("UPDATE hosts SET received_at = received_at - 601 RETURNING ''");
    a.post(INGEST, &with_its_gpu).json();
    enrol("c", json!("short")).assert_problem(422, &["secret"]);
    let twice = [(); 2].map(|()| enrol("c", json!("c".repeat(32))).json()["id"].clone());
    assert_eq!(twice[0], twice[1]);
}

#[test]
fn the_agent_enrols_once_and_stays_out_when_it_is_revoked() {
    let (server, agent) = (Server::start(&["serve"]), Agent::new("gpus = [{}]"));
    let (first, path) = enrolment_token(&server);
    let doctor = |token: &str| {
        let output = agent
            .command("doctor")
            .args(["--server", &server.url])
            .env("GPUHERD_TOKEN", token)
            .output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    let enrolled = || server.api.get(ENROLMENTS).json()["tokens"].clone();
    assert!(doctor(&first).contains("accepts the token") && enrolled() == json!([]));
    agent.run(&server.url, &first, &[]).printed_after("the server is taking samples");
    assert_eq!(
        std::fs::metadata(agent.path("spool/tokens.json")).unwrap().permissions().mode() & 0o777,
        0o600
    );

    server.api.delete(&path);
    let mut running = agent.run(&server.url, &first, &[]);
    running.printed_after("the server is taking samples");
    let stolen = std::fs::read_to_string(agent.path("spool/tokens.json")).unwrap();
    assert_eq!(enrolled()[0]["name"], "gpu-01");
    server.api.delete(&format!("{TOKENS}/{}", enrolled()[0]["id"]));
    running.printed_after("was revoked");
    assert!(doctor(&first).contains("was revoked") && !agent.spooled().is_empty());
    drop(running);
    server.select("UPDATE hosts SET received_at = received_at - 601 RETURNING ''");

    let _running = agent.run(&server.url, &enrolment_token(&server).0, &[]);
    eventually(|| agent.spooled().len(), |&waiting| waiting == 0);
    let secret = stolen.split('"').find(|word| word.starts_with("gph_"));
    server.api.with_token(secret).post(INGEST, &json!({})).assert_problem(401, &["revoked"]);
}
