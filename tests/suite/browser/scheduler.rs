use gpuherd_tests::{Api, Server, key};
use serde_json::json;

use super::first_admin;
use crate::connectors::reports::{job, node, report};
use crate::scheduler::{ask, equip};

#[test]
fn quotas_requests_and_cordons_are_managed_from_the_pages() {
    let mut server = Server::start(&["serve"]);
    equip(&server.api, 2, 8);
    ask(
        &server.api,
        "guest",
        "elastic",
        8,
        json!({"hosts": 2, "name": "<b>loan</b>", "grace_seconds": 0}),
    );
    let browser = first_admin(&mut server);

    browser.open("/scheduler/quotas");
    browser.type_into("[name=name]", &format!("a team{0}{0}9{1}", key::TAB, key::ENTER));
    browser.wait_for(
        "document.querySelector('.notice')?.textContent.includes('would come to 17 GPUs')",
    );
    assert_eq!(browser.console_errors().len(), 1, "the refusal's status");
    browser.run("document.querySelector('[name^=gpus-]').value = 8", json!([]));
    browser.click("button", "Save team");
    browser.wait_for_texts("#teams tbody th", &["a team", "guest", "owner"]);

    browser.click("nav a", "Ask for GPUs");
    browser.click("button", "Preview");
    browser.wait_for(
        "document.querySelector('#preview')?.textContent.includes('of guest, with 16 GPUs')",
    );
    browser.click("button.primary", "Ask");
    browser.wait_for_texts("#reason .badge", &["Reserved"]);

    browser.click("nav a", "Scheduler");
    browser.wait_for_texts("#queue tbody th", &["1 <b>loan</b>"]);
    browser.wait_for(
        "document.querySelector('#queue .why').textContent.includes('has 15 of 16 free')",
    );
    assert_eq!(browser.value("document.querySelectorAll('.lanes rect').length"), 3);
    for (answer, running) in [(false, "2 allocation"), (true, "1 <b>loan</b>")] {
        browser.run("window.confirm = () => arguments[0]", json!([answer]));
        browser.click("#running button", "Release");
        browser.wait_for("!document.body.classList.contains('busy')");
        browser.wait_for_texts("#running tbody th", &[running]);
    }

    browser.click(".lanes a", "gpu-1");
    browser.click("button", "Drain");
    browser.wait_for_texts("tbody th", &["gpu-1"]);
    assert_eq!(server.api.get("/api/v1/allocations/1").json()["state"], "queued");
    browser.click("button", "Lift");
    browser.wait_for_texts("tbody th", &[]);

    browser.open("/?window=1h");
    browser.wait_for_texts("#gauges dfn", &["Demand against supply", "Wait time"]);
}

#[test]
fn a_cordon_shows_in_the_panels_of_what_it_covers() {
    let mut server = Server::start(&["serve"]);
    equip(&server.api, 3, 8);
    server.api.put("/api/v1/clusters/east", &report(&[node("gpu-2", 8)], &[], &[])).json();
    server.api.post("/api/v1/cordons", &json!({"host": "east/gpu-2", "drain": true})).json();
    let one_gpu = json!({"host": "gpu-0", "device": "GPU-gpu-0-3", "reason": "<b>fan</b>"});
    server.api.post("/api/v1/cordons", &one_gpu).json();
    server.api.post("/api/v1/cordons", &json!({"host": "gpu-1", "drain": true})).json();
    let browser = first_admin(&mut server);
    let of_gpu = "GPU 3 has a cordon, and takes no new allocations. Reason: <b>fan</b>";
    let of_host = "The whole host has a drain, and takes no new allocations.";
    for (panel, notices) in [
        ("host:id-gpu-0", &[of_gpu][..]),
        ("device:GPU-gpu-0-3", &[of_gpu]),
        ("device:GPU-gpu-0-4", &[]),
        ("host:id-gpu-1", &[of_host]),
        ("device:GPU-gpu-1-0", &[of_host]),
        ("host:id-gpu-2", &[of_host]),
    ] {
        browser.open(&format!("/fleet?panel={panel}"));
        browser.wait_for("document.querySelector('#panel-title')");
        browser.wait_for_texts("#panel .cordon", notices);
    }
}

pub fn report_a_cluster(api: &Api) {
    let mut waits = job("<b>tune</b>", "speech", 4, &[]);
    waits["reason"] = "0/1 nodes are available".into();
    api.put(
        "/api/v1/clusters/west",
        &report(&[node("n1", 8)], &[&waits, &job("train", "vision", 8, &["n1"])], &[]),
    )
    .json();
}

#[test]
fn a_clusters_queue_shows_with_no_agent() {
    let mut server = Server::start(&["serve"]);
    let browser = first_admin(&mut server);
    browser.open("/workloads/queues");
    browser.wait_for_texts("#connect h2", &["No connector reports yet"]);
    report_a_cluster(&server.api);

    browser.open("/workloads");
    browser.wait_for_texts("#waiting tbody th", &["<b>tune</b>"]);
    browser.click("a", "All that wait");
    browser.wait_for_texts("#jobs .why", &["0/1 nodes are available"]);
    browser.wait_for_texts("#gauges .figure", &["150%", "10 min"]);
    browser.click("nav a", "Running");
    browser.wait_for_texts("#jobs tbody th", &["train"]);
    browser.wait_for_texts("#jobs tbody .number", &["8", "10 min"]);
}
