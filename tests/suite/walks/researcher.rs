//! A researcher knows only their user name.

use chrono::Utc;
use gpuherd::telemetry::HOUR;
use gpuherd_tests::{Server, eventually};
use serde_json::json;

use super::{assert_says, word};
use crate::access::member;
use crate::fixtures::{INGEST, hour_from, idle_batch};
use crate::scheduler::{ALLOCATIONS, ask, equip};

#[test]
fn one_search_says_why_a_job_waits_why_another_is_slow_and_leads_to_sharing() {
    let server = Server::start(&["serve"]);
    let api = &server.api;
    equip(api, 1, 8);
    let mut researcher = member(&server, api, "user-1@example.com", "member", &["owner"]);
    for (user, name) in [("user-2", "running"), ("user-1", "mine"), ("user-2", "theirs")] {
        ask(api, "owner", "reserved", 8, json!({"name": name, "tags": {"user": user}}));
    }
    let start = Utc::now().timestamp() / 300 * 300 - 4 * HOUR;
    let times = Vec::from_iter((0..4).flat_map(|hours| hour_from(start + hours * HOUR)));
    let mut starved = idle_batch("node", &times);
    starved["host"]["managed_by"] = "kubernetes".into();
    starved["devices"][0]["memory_total_bytes"] = json!(80_u64 << 30);
    starved["workloads"][0]["tags"]["user"] = "user-1".into();
    for sample in starved["samples"].as_array_mut().unwrap() {
        sample["metrics"] = json!({"cpu_total_percent": 99});
        sample["devices"][0]["metrics"] = json!({
            "graphics_activity_percent": 20, "dram_activity_percent": 5, "memory_used_bytes": 4_u64 << 30});
    }
    api.post(INGEST, &starved).json();

    let found =
        eventually(|| researcher.open("/workloads?q=user-1").text, |page| page.contains("train-0"));
    let waiting = api.get(&format!("{ALLOCATIONS}?q=user-1")).json()["allocations"].clone();
    assert_eq!((&waiting[0]["name"], &waiting[1]), (&json!("mine"), &json!(null)));
    assert_says(&found, &["mine", "Why it waits", "quota"]);
    assert!(!found.contains("theirs"));

    let number = api.get("/api/v1/workloads?q=train-0").json()["rows"][0]["number"].clone();
    let link = word(&found, &format!("/workloads/{number}"));
    let job = eventually(|| researcher.open(link).text, |page| page.contains("/recommendations/1"));
    assert_says(&job, &["CPU", "Could it share?"]);
    let advisor = word(&job, "/workloads/sharing?").replace("&#38;", "&");
    let advice = researcher.open(&format!("{advisor}&busy1=20&dram1=5&gib1=4")).text;
    assert_says(&advice, &["Likely safe"]);

    let mut light = idle_batch("other", &times);
    light["workloads"] = json!([{"id": "job-2", "kind": "pod", "name": "serve-0"}]);
    light["devices"][0]["memory_total_bytes"] = json!(80_u64 << 30);
    for sample in light["samples"].as_array_mut().unwrap() {
        sample["devices"][0]["holders"][0]["workload"] = "job-2".into();
        sample["devices"][0]["metrics"] = starved["samples"][0]["devices"][0]["metrics"].clone();
    }
    api.post(INGEST, &light).json();
    let advice =
        eventually(|| researcher.open(&advisor).text, |page| page.contains("It could share now"));
    let (_, partners) = advice.split_once("on one GPU with <a").unwrap();
    assert!(partners.split_once("</p>").unwrap().0.contains(">serve-0</a>, by time-slicing"));
    for stricter in ["critical0=on", "budget=1"] {
        let advice = researcher.open(&format!("{advisor}&{stricter}")).text;
        assert_says(&advice, &["Give one more workload"]);
    }
}
