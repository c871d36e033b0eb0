//! A platform engineer signs on, adds twenty hosts, and learns what a failed GPU did to its job.

use gpuherd_tests::{Agent, Receiver, Visitor, eventually};
use serde_json::{Value, json};

use super::{assert_says, word};
use crate::access::single_sign_on::Company;
use crate::fixtures::H100;
use crate::scheduler::ask;

#[test]
fn a_page_leads_from_the_alert_to_the_job_that_moved() {
    let (company, chat) =
        (Company::start(&["serve", "--allow-destination=127.0.0.1"]), Receiver::start());
    let (server, api) = (&company.server, &company.server.api);
    let mut engineer = Visitor::of(server);
    let claims = json!({"email": "user-1@example.com", "groups": ["platform"]});
    company.sign_on(&mut engineer, "1", &claims);

    let page = engineer.submit("/hosts/add", &[]).text;
    let hosts = Vec::from_iter((1..=20).map(|number| {
        let machine = Agent::new(&format!("gpus = [{{ serial = {number} }}]"));
        let name = format!("gpu-{number}");
        let flags = ["--host-name", &name, "--tag", "cluster=main", "--interval-seconds", "5"];
        (machine.run(&server.url, word(&page, "gph_enrol_"), &flags), machine, name)
    }));
    eventually(|| api.get("/api/v1/pools").json(), |now| now["pools"][0]["usable_gpus"] == 20);
    let destination =
        [("name", "On call"), ("kind", "slack"), ("to", &chat.url), ("severity", "critical")];
    assert!(engineer.submit("/settings/notifications", &destination).status < 400);

    let quotas = json!({"quotas": [{"cluster": "main", "model": H100, "gpus": 4}]});
    api.put("/api/v1/teams/vision", &quotas).json();
    let job = ask(api, "vision", "reserved", 1, json!({"grace_seconds": 1}));
    let host = |job: &Value| job["placement"][0]["host"].clone();
    let at = hosts.iter().position(|(.., name)| host(&job) == **name).unwrap();
    let (_, machine, name) = &hosts[at];
    let bus = 0x9b + at;
    machine.log(0.0, &format!("NVRM: Xid (PCI:0000:{bus:x}:00): 79, GPU has fallen off the bus."));
    let has_moved = |now: &Value| now["state"] == "running" && host(now) != host(&job);
    let moved = eventually(|| api.get("/api/v1/allocations/1").json(), has_moved);

    let said = || String::from_iter(chat.requests().into_iter().map(|own| own.body));
    let alert = eventually(said, |said| said.contains("Allocation 1 was on it"));
    let link = word(&alert.replace('\\', " "), "/recommendations/").to_owned();
    let finding = engineer.open(&link).text;
    assert_says(&finding, &[&format!("Xid 79 on GPU 0 on {name}"), "In force"]);
    let story = engineer.open(word(&finding, "/scheduler/allocations/")).text;
    assert_says(&story, &["hardware fault", "requeued", host(&moved).as_str().unwrap()]);
}
