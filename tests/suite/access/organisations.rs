//! Sign-up, export and deletion.

use std::collections::BTreeSet;
use std::time::Duration;

use gpuherd::database::tables;
use gpuherd_tests::{EMAIL, PASSWORD, Server, Visitor, eventually};
use reqwest::Method;
use serde_json::{Value, json};

use super::{TOKENS, another_organisation, member};
use crate::fixtures::{INGEST, TableLock, between, funnel_with, hour_from, idle_batch, past_hour};
use crate::scheduler::{ask, equip};
use crate::site::Site;

#[test]
fn open_sign_up_gives_an_organisation_and_no_say_over_the_first() {
    let mut server = Server::start(&["serve", "--open-sign-up"]);
    let (mut visitor, sign_up) = (Visitor::of(&server), |password| {
        [("organisation", "Annex"), ("email", "a@example.com"), ("password", password)]
    });
    assert_eq!(visitor.submit("/sign-up", &sign_up(PASSWORD)).status, 303);
    assert!(
        Visitor::of(&server)
            .submit("/sign-up", &sign_up("a guess at the password"))
            .text
            .contains("has an account")
    );
    let status = visitor.open("/settings/status").text;
    assert!(status.contains("Annex") && !status.contains("PostgreSQL"));
    let more = (0..9).take_while(|_| {
        visitor.submit("/organisations", &[("organisation", "More")]).status == 303
    });
    assert_eq!(more.count(), 4);
    assert!(Visitor::first_admin(&mut server).open("/settings/status").text.contains("PostgreSQL"));
}

#[test]
fn an_export_has_readable_data_and_no_secret() {
    let site = Site::start();
    let api = &site.server.api;
    site.server.select(
        r#"INSERT INTO destinations (organisation_id, settings, secret, created_at, digested_to) VALUES (1,
           '{"name": "hook", "kind": "webhook", "url": "http://127.0.0.1:9/private-path"}', 'signing-key', now(), 0) RETURNING ''"#,
    );
    member(&site.server, api, "user-1@example.com", "viewer", &[]);
    let text = api.get("/api/v1/organisation/export").text;
    for hidden in ["signing-key", "private-path", "secret", "argon2"] {
        assert!(!text.contains(hidden), "{hidden}");
    }
    let lines =
        Vec::from_iter(text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    let of = |kind: &'static str| lines.iter().filter(move |line| line["type"] == kind);
    assert_eq!(lines.last().unwrap()["type"], "end");
    assert_eq!(
        ["samples", "hosts", "devices", "workloads", "prices"].map(|kind| of(kind).count()),
        [48, 4, 8, 5, 1]
    );
    assert_eq!(of("members").next().unwrap()["email"], "user-1@example.com");
    for kind in ["device_days", "team_days"] {
        assert_eq!(of(kind).map(|day| day["cost"]["total"].as_f64().unwrap()).sum::<f64>(), 16.0);
    }
    let device = of("devices").find(|device| device["uuid"] == "GPU-east-1-1").unwrap();
    let mut readings = of("samples").flat_map(|sample| sample["devices"].as_array().unwrap());
    let reading = readings.find(|own| own["device_id"] == device["id"]).unwrap();
    assert_eq!(
        (&reading["metrics"]["power_watts"], &reading["parts"][0]["state"]),
        (&json!(500.0), &json!("active"))
    );
}

#[test]
fn an_export_ends_when_its_token_is_revoked() {
    let server = Server::start(&["serve"]);
    let made = server.api.post(TOKENS, &json!({"name": "export", "kind": "admin"})).json();
    let lock = TableLock::take(&server, "LOCK TABLE prices");
    let reader = server.api.with_token(made["secret"].as_str());
    let export = reader.request(Method::GET, "/api/v1/organisation/export").send().unwrap();
    assert_eq!(export.status(), 200);
    server.api.delete(&format!("{TOKENS}/{}", made["id"]));
    // For so long an export trusts its last look at the token.
    std::thread::sleep(Duration::from_secs(5));
    lock.release();
    assert!(export.text().is_err_and(|why| !why.is_timeout()));
}

#[test]
fn a_deleted_organisation_leaves_nothing_and_takes_nothing_else() {
    let mut server = Server::start(&["serve"]);
    let mut operator = Visitor::first_admin(&mut server);
    let (mut admin, annex) = another_organisation(&server, "annex");
    let mut in_both = member(&server, &annex, EMAIL, "viewer", &[]);
    let start = past_hour();
    let hour = between(start, start + 3_600);
    for api in [&server.api, &annex] {
        api.post(INGEST, &idle_batch("a", &hour_from(start))).json();
        equip(api, 1, 8);
        ask(api, "owner", "auto", 8, json!({}));
        funnel_with(api, &hour, 1.0);
    }
    annex.delete("/api/v1/organisation?name=Annex").assert_problem(422, &["name"]);
    assert_eq!(annex.delete("/api/v1/organisation?name=annex").status, 202);
    annex.get("/api/v1/hosts").assert_problem(401, &["revoked"]);
    assert_eq!(
        [&mut admin, &mut in_both, &mut operator]
            .map(|visitor| visitor.open("/settings/members").status),
        [303, 200, 200]
    );
    assert_eq!(server.select("SELECT email FROM users"), [EMAIL]);

    let left = tables::of_tenants()
        .map(|table| format!("SELECT '{table}' FROM {table} WHERE organisation_id = 2"));
    let left = Vec::from_iter(left).join(" UNION ");
    eventually(|| server.select(&left), Vec::is_empty);
    server.select(
        "UPDATE organisations SET deleted_at = deleted_at - interval '1 hour' RETURNING ''",
    );
    eventually(|| server.select("SELECT name FROM organisations"), |names| names == &["Lab"]);
    assert_eq!(server.select(&left), [""; 0]);
    funnel_with(&server.api, &hour, 1.0);
    assert_eq!(server.api.get("/api/v1/allocations/1").json()["state"], "running");

    // Backups, exports and deletion all go by this list.
    let found = |more: &str| {
        let sql = format!(
            "SELECT relname::text FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'p') AND NOT relispartition AND relname <> '_sqlx_migrations' {more}"
        );
        BTreeSet::from_iter(server.select(&sql))
    };
    assert_eq!(found(""), tables::all().map(String::from).collect());
    let tenants = found(
        "AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = pg_class.oid AND attname = 'organisation_id')",
    );
    assert_eq!(tenants, tables::of_tenants().map(String::from).collect());
    let place = |name: &str| tables::all().position(|table| table == name);
    for link in server.select("SELECT concat(conrelid::regclass, ' ', confrelid::regclass) FROM pg_constraint WHERE contype = 'f'") {
        assert!(link.split_once(' ').is_some_and(|(from, to)| place(to) < place(from)), "{link}");
    }
}
