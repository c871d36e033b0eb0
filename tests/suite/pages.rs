//! What the pages say.

use gpuherd_tests::{Server, Visitor, eventually};
use serde_json::json;

use crate::fixtures::{H100, INGEST, funnel_with, hour_from, idle_batch, past_hour};

#[test]
fn an_empty_fleet_gives_a_command_and_moves_on_when_the_host_reports() {
    let mut server = Server::start(&["serve", "--tls-generate"]);
    let mut admin = Visitor::first_admin(&mut server);
    assert!(admin.open("/").text.contains("Add a host"));
    assert_eq!(admin.open("/hosts/first").header("hx-redirect"), "");

    let page = admin.submit("/hosts/add", &[]).text;
    assert!(page.contains(&format!("--server {}", server.url)));
    assert!(page.contains(&server.process.printed_after("--ca-fingerprint ")));
    let token = page.split("GPUHERD_TOKEN=").nth(1).unwrap().split(' ').next().unwrap();
    let batch = idle_batch("gpu-01", &hour_from(past_hour()));
    let host = json!({"host_id": "gpu-01", "host_name": "gpu-01"});
    let own = server.api.with_token(Some(token)).post("/api/v1/enrolments", &host).json();
    server.api.with_token(own["secret"].as_str()).post(INGEST, &batch).json();
    assert_eq!(admin.open("/hosts/first").header("hx-redirect"), "/");

    funnel_with(&server.api, "", 1.0);
    let page = admin.open("/").text;
    assert!(page.contains("$6.88") && page.contains("gpu-01") && page.contains("built-in prices"));
    assert!(!page.contains("Simulated"));
    admin.submit("/settings/prices", &[("model", H100), ("per_gpu_hour", "4.25")]);
    let page = admin.open("/").text;
    assert!(page.contains("$4.25") && !page.contains("built-in prices"));
    assert!(admin.open("/?window=15m").text.contains("No GPU reported in this time frame"));
    assert!(admin.open("/fleet?window=15m").text.contains("unreported"));
    for (path, status, words) in [
        ("/?window=soon", 400, "use 15m"),
        ("/fleet?graph=speed", 400, "is not a metric"),
        ("/fleet?group=rack", 400, "no host or workload has a tag"),
        ("/fleet?from=2026-02-01T00:00:00Z&to=2026-01-01T00:00:00Z", 400, "make it earlier"),
        ("/fleet?from=2001-01-01T00:00:00Z", 400, "shorten it"),
        ("/fleet?cursor=stale", 400, "Cursor"),
        ("/fleet?panel=host:sold", 200, "search for its name"),
        ("/workloads/999", 404, "search for it"),
    ] {
        let reply = admin.open(path);
        assert!(reply.status == status && reply.text.contains(words), "{path}: {reply:?}");
    }
}

#[test]
fn a_small_form_that_is_refused_keeps_what_was_typed() {
    let mut server = Server::start(&["serve"]);
    let mut admin = Visitor::first_admin(&mut server);
    server.api.post(INGEST, &idle_batch("gpu-01", &hour_from(past_hour()))).json();
    let prices =
        eventually(|| admin.open("/settings/prices").text, |page| page.contains("\"gap\""));
    let gap = prices.split("name=\"gap\" value=\"").nth(1).unwrap().split('"').next().unwrap();
    let id = server.api.get("/api/v1/members").json()["members"][0]["id"].to_string();
    let long = "n".repeat(2_000);
    for (path, others, typed) in [
        ("/organisations", &[][..], ("organisation", &*long)),
        ("/settings/members/change", &[("id", &*id), ("role", "member")], ("teams", "vision")),
        (
            "/settings/prices",
            &[("form", "gap"), ("gap", gap), ("model", H100)],
            ("per_gpu_hour", "1e30"),
        ),
    ] {
        let reply = admin.submit(path, &[others, &[typed]].concat());
        let shown = reply.text.matches(&format!("value=\"{}\"", typed.1)).count();
        assert_eq!((reply.status, shown), (422, 1), "{path}");
    }
    let in_a_search = [("id", &*id), ("role", "admin"), ("q", "adm")];
    let saved = admin.submit("/settings/members/change", &in_a_search);
    assert_eq!(saved.header("location"), "/settings/members?q=adm");
}

#[test]
fn names_and_tags_stay_text() {
    const MARKUP: &str = r#""'><script>alert(1)</script>"#;
    let mut server = Server::start(&["serve"]);
    let mut admin = Visitor::first_admin(&mut server);
    let mut batch = idle_batch(MARKUP, &[past_hour()]);
    batch["host"]["tags"]["cluster"] = MARKUP.into();
    batch["devices"][0]["model"] = MARKUP.into();
    server.api.post(INGEST, &batch).json();
    admin.submit("/settings/tokens", &[("name", MARKUP), ("ingest", "on")]);
    admin.submit("/settings/prices", &[("model", MARKUP), ("per_gpu_hour", "12")]);
    eventually(|| admin.open("/").text, |page| page.contains("$1.00"));

    let filtered = "/?tag=cluster:%22%27%3E%3Cscript%3Ealert(1)%3C/script%3E";
    for path in ["/", filtered, "/settings/prices", "/settings/tokens"] {
        let page = admin.open(path).text;
        assert!(page.contains("alert(1)") && !page.contains("<script>alert"), "{path}");
    }
}
