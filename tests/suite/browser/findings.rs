//! Recommendations, on their own pages and on the others.

use gpuherd_tests::{Receiver, Server, eventually, key};
use serde_json::json;

use super::{first_admin, lines};
use crate::findings::{held, host, last_half_day, with_xid};
use crate::fixtures::INGEST;

const NAME: &str = "<img src=x onerror=alert(1)>";

/// A notebook with that name is idle on `gpu-01`, and `gpu-02` has just failed. Returns the former's page.
pub fn with_findings(server: &Server) -> String {
    let span = last_half_day();
    let mut idle = host("gpu-01", 2, span, |_, _| held("4242", 0));
    idle["workloads"][8]["name"] = NAME.into();
    let working = || held("pod-0", 90);
    let failed = host("gpu-02", 1, span, |_, time| {
        if time == span.1 { with_xid(working(), 79, time) } else { working() }
    });
    for mut batch in [idle, failed] {
        batch["host"]["tags"]["cluster"] = "north".into();
        server.api.post(INGEST, &batch).json();
    }
    let get = |path| server.api.get(path).json();
    eventually(|| get("/api/v1/actions"), |now| now["actions"] != json!([]));
    let found = eventually(
        || get("/api/v1/findings?rule=allocated_idle"),
        |now| now["findings"] != json!([]),
    );
    format!("/recommendations/{}", found["findings"][0]["id"])
}

#[test]
fn a_finding_shows_wherever_its_gpus_do_and_can_be_answered() {
    let mut server = Server::start(&["serve"]);
    server.api.post("/api/v1/prices", &json!({"per_gpu_hour": 2})).json();
    let (page, browser) = (with_findings(&server), first_admin(&mut server));
    let (idle, fault) = ("Held but idle", "Hardware fault");
    let workload =
        server.api.get("/api/v1/findings").json()["findings"][0]["subject"]["workload"].clone();
    for (path, selector, texts) in [
        ("/", "#recommendations li a strong", &[idle, fault][..]),
        ("/", "#recommendations .figure", &["$2,920.00", "$0.00"]),
        ("/fleet", "#recommendations li a strong", &[idle]),
        ("/fleet?view=performance", "#recommendations li a strong", &[fault]),
        ("/fleet?by=host&sort=name", "#rows a.badge", &[idle, fault]),
        ("/fleet?by=cluster", "#rows a.badge", &["Hardware fault +1"]),
        ("/fleet?panel=host:id-gpu-02", "#panel-findings li a strong", &[fault]),
        ("/fleet?panel=device:GPU-gpu-01-1", "#panel-findings li a strong", &[idle]),
        ("/fleet?panel=tag:team:vision", "#panel-findings li a strong", &[idle]),
        (&format!("/workloads/{workload}"), "#recommendations li a strong", &[idle]),
        (
            "/recommendations",
            "#findings h3",
            &[&format!("{idle}: {NAME}"), "Hardware fault: gpu-02"],
        ),
    ] {
        browser.open(path);
        browser.wait_for_texts(selector, texts);
    }
    browser.click("#findings a", idle);
    browser.wait_for_texts("#command", &["scancel 4242"]);
    assert_eq!(lines(&browser, "#evidence-0"), ["GPU 0", "GPU 1"]);
    browser.click("button", "Acknowledge");
    browser.wait_for_texts("h1 .badge", &["Warning", "Acknowledged"]);
    browser.click("button", "Snooze a week");
    browser.wait_for("document.querySelector('#quiet')");
    browser.click("a", "Mute…");
    browser.type_into("[name=reason]", &format!("A demo{}", key::ENTER));
    browser.wait_for_texts("#mutes .badge", &[&format!("workload:{NAME}")]);
    browser.open(&page);
    browser.wait_for("document.querySelector('#quiet').textContent.includes('A demo')");

    browser.open("/recommendations/actions");
    browser.click("button", "Lift the cordon");
    browser.wait_for_texts("#history .badge", &["Undone"]);
    assert_eq!(server.api.get("/api/v1/cordons").json()["cordons"], json!([]));
}

#[test]
fn rules_policies_and_destinations_are_set_in_forms() {
    let (mut server, receiver) =
        (Server::start(&["serve", "--allow-destination=127.0.0.1"]), Receiver::start());
    with_findings(&server);
    let browser = first_admin(&mut server);
    let fill = |name: &str, text: &str| {
        browser.wait_for(&format!("document.querySelector('[name={name}]')"));
        browser.run(
            "document.querySelector(arguments[0]).value = arguments[1]",
            json!([format!("[name={name}]"), text]),
        );
    };
    browser.open("/recommendations/rules");
    browser.click("a", "Held but idle");
    fill("hold", "1 d");
    browser.click("button", "Preview last week");
    browser.wait_for_texts("#preview header .muted", &["1 finding", "0 findings"]);
    browser.click("button", "Save");
    browser.wait_for_texts("th .badge", &["Changed"]);

    browser.open("/recommendations/actions");
    fill("exempt_tags", "env:prod, team:vision");
    browser.click("#idle-allocations button", "Save");
    let exempt =
        || server.api.get("/api/v1/policies").json()["idle_allocations"]["exempt_tags"].clone();
    eventually(exempt, |now| *now == json!(["env:prod", "team:vision"]));

    browser.open("/settings/notifications");
    fill("name", "On call");
    fill("to", &receiver.url);
    browser.click("button", "Add");
    browser.click("button", "Send a test");
    browser.wait_for_texts("#tested", &["On call took the test message."]);
    assert!(receiver.requests().iter().any(|own| own.body.contains("This destination works")));
}
