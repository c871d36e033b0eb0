//! Clients that are slow, too large, too many, or generated from the OpenAPI document.

use std::io::{Read, Write};
use std::net::TcpStream;

use gpuherd::clock::rfc3339;
use gpuherd::telemetry::DAY;
use gpuherd_tests::{ADMIN_TOKEN, Receiver, Server, Visitor, eventually, python_tool, repository};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::access::another_organisation;
use crate::fixtures::{INGEST, TableLock, funnel_with, idle_batch, past_hour};
use crate::scheduler::{ask, equip};
use crate::site::Site;

fn send(server: &Server, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
    stream.set_read_timeout(Some(std::time::Duration::from_secs(120))).unwrap();
    // The server may have answered, and hung up, before the end.
    _ = stream.write_all(bytes);
    stream
}

fn head(path: &str, body_bytes: usize) -> String {
    format!(
        "POST {path} HTTP/1.1\r\nhost: a\r\nauthorization: Bearer {ADMIN_TOKEN}\r\ncontent-length: {body_bytes}\r\n\r\n"
    )
}

fn status(mut stream: &TcpStream) -> u16 {
    let mut line = [0; 12];
    stream.read_exact(&mut line).unwrap();
    str::from_utf8(&line[9..]).unwrap().parse().unwrap()
}

#[test]
fn slow_and_oversized_clients_are_answered_while_others_are_served() {
    let mut server = Server::start(&["serve"]);
    let mut admin = Visitor::first_admin(&mut server);
    let signed_in = format!("\r\ncookie: {}\r\n\r\n", admin.cookie);
    let requests = [
        ("GET /healthz HTTP/1.1\r\nhost: a\r\n".to_owned(), 408),
        (head(INGEST, 100) + "{", 408),
        (head("/api/v1/prices", 100), 408),
        (head("/sign-in", 100), 408),
        (head("/settings/tokens", 100).replace("\r\n\r\n", &signed_in), 408),
        (head(INGEST, 1 << 30), 413),
        (head("/api/v1/prices", 1 << 20), 413),
        (head("/sign-in", 1 << 20), 413),
    ];
    let clients = Vec::from_iter(
        requests
            .iter()
            .cycle()
            .take(350)
            .map(|(request, expected)| (send(&server, request.as_bytes()), request, *expected)),
    );
    server.api.post(INGEST, &idle_batch("a", &[past_hour()])).json();
    assert_eq!(admin.open("/fleet").status, 200);
    for (client, request, expected) in clients {
        assert_eq!(status(&client), expected, "{request}");
    }
    let endless = format!("GET /healthz HTTP/1.1\r\na: {}", "a".repeat((64 << 10) - 26));
    assert_eq!(status(&send(&server, endless.as_bytes())), 431);
    funnel_with(&server.api, "", 1.0 / 12.0);
}

#[test]
fn one_organisation_cannot_take_all_the_room_for_bodies() {
    let server = Server::start(&["serve"]);
    let (_, annex) = another_organisation(&server, "annex");
    let unfinished = head(INGEST, 30 << 20) + &" ".repeat(29 << 20);
    let hoarders = [(); 5].map(|()| send(&server, unfinished.as_bytes()));
    let mut large = idle_batch("a", &[past_hour()]);
    large["padding"] = " ".repeat(20 << 20).into();
    annex.post(INGEST, &large).json();
    let statuses = hoarders.each_ref().map(status);
    assert!(
        statuses.contains(&503) && statuses.iter().all(|status| [408, 503].contains(status)),
        "{statuses:?}"
    );
    eventually(|| server.api.post(INGEST, &large).status, |&status| status == 200);
}

#[test]
fn schemathesis_finds_no_failure_and_no_reply_outside_the_document() {
    let (mut site, dir, receiver) =
        (Site::start(), tempfile::tempdir().unwrap(), Receiver::start());
    site.server.process.stop(Signal::SIGTERM);
    site.server.add_arguments(&["--allow-destination", "127.0.0.1"]);
    site.server.start_again();
    // So that the replies have something in them.
    let api = &site.server.api;
    api.post("/api/v1/destinations", &json!({"name": "a", "kind": "webhook", "url": receiver.url}))
        .json();
    api.post("/api/v1/mutes", &json!({"tags": {"a": "b"}, "reason": "r"})).json();
    api.post("/api/v1/team-rules", &json!({"key": "user", "value": "user-2", "team": "t"})).json();
    api.put("/api/v1/carbon-factors", &json!({"pue": 1, "grams_per_kwh": 1})).json();
    let invite =
        |email| api.post("/api/v1/invitations", &json!({"email": email, "role": "member"})).json();
    Visitor::invited(
        &site.server,
        [invite("a@example.com"), invite("b@example.com")][1]["url"].as_str().unwrap(),
    );
    crate::browser::findings::with_findings(&site.server);
    equip(&site.server.api, 1, 8);
    ask(&site.server.api, "owner", "auto", 4, json!({"lease_seconds": 3_600}));
    let examples = std::env::var("GPUHERD_TEST_EXAMPLES").unwrap_or("12".into());
    let mut command = python_tool("schemathesis");
    command
        .current_dir(&dir)
        .arg("--config-file")
        .arg(repository().join("tests/schemathesis.toml"));
    command.args([
        "run",
        &format!("{}/api/v1/openapi.json", site.server.url),
        "--max-examples",
        &examples,
    ]);
    command.env("SCHEMATHESIS_HOOKS", repository().join("tests/schemathesis_hooks.py"));
    let output = command.env("TOKEN", ADMIN_TOKEN).env("RECEIVER", &receiver.url).output().unwrap();
    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(
        output.status.success()
            && site.server.api.get("/api/v1/audit?limit=40").json()["next"].is_string(),
        "{report}"
    );
    println!("{report}");
}

#[test]
fn a_query_ends_when_its_client_leaves_and_holds_up_no_push() {
    let server = Server::start(&["serve"]);
    server.api.post(INGEST, &idle_batch("a", &[past_hour()])).json();
    let waiting = || {
        let sql = "SELECT '' FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE '%FROM carbon_factors%'";
        server.select(sql).len()
    };
    let _lock = TableLock::take(&server, "LOCK carbon_factors");
    let request = format!(
        "GET /api/v1/fleet HTTP/1.1\r\nhost: a\r\nauthorization: Bearer {ADMIN_TOKEN}\r\n\r\n"
    );
    let clients = [(); 4].map(|()| send(&server, request.as_bytes()));
    eventually(waiting, |&count| count == 4);
    server.api.post(INGEST, &idle_batch("b", &[past_hour()])).json();
    let started = "SELECT '' FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND now() - query_start > '40 s'";
    drop(clients);
    // The deadline of a request would end them too, but later.
    eventually(|| (waiting(), server.select(started).len()), |own| own.0 == 0 || own.1 > 0);
    assert_eq!(waiting(), 0);
}

#[test]
fn a_window_with_too_many_rows_is_refused_before_any_is_read() {
    let server = Server::start(&["serve"]);
    server.api.post(INGEST, &idle_batch("a", &[past_hour()])).json();
    // None of them could be decoded.
    server.select(&format!(
        "INSERT INTO rollups SELECT 1, 21600, {} / 21600 * 21600, block, false, '', '{{}}', '{{}}', ''
         FROM generate_series(1, 25001) AS block",
        past_hour() - 5 * DAY
    ));
    let path = format!("/api/v1/fleet/funnel?from={}", rfc3339(past_hour() - 10 * DAY));
    server.api.get(&path).assert_problem(400, &["from", "too long for this many hosts"]);
    server.api.get(&format!("{path}&host=a")).json();
}
