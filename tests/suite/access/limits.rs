//! What one organisation may take.

use chrono::{Timelike, Utc};
use gpuherd_tests::{Server, eventually};
use serde_json::json;

use super::another_organisation;
use crate::fixtures::{INGEST, TableLock, idle_batch, past_hour};

#[test]
fn each_refusal_names_its_limit_and_touches_no_other_organisation() {
    let server = Server::start(&["serve"]);
    let (mut admin, annex) = another_organisation(&server, "annex");
    let limits =
        |api: &gpuherd_tests::Api| api.get("/api/v1/organisation").json()["limits"].clone();
    assert!(
        limits(&server.api)["hosts"].is_null()
            && limits(&server.api)["requests_per_second"].is_null()
    );
    assert_eq!(limits(&annex)["hosts"], 1_000);
    let set = |flags: &str| {
        server.operate(&Vec::from_iter(format!("organisations set 2 {flags}").split(' '))).unwrap()
    };
    let batch = |host: &str, user: &str| {
        let mut batch = idle_batch(host, &[past_hour()]);
        batch["workloads"][0]["tags"]["user"] = user.into();
        batch
    };

    // The count of new tags begins again at midnight.
    let left_today = 86_400 - Utc::now().num_seconds_from_midnight();
    if left_today < 30 {
        std::thread::sleep(std::time::Duration::from_secs(left_today.into()));
    }
    set("--hosts 2 --new-tags-per-day 6");
    for (host, user) in [("a", "one"), ("b", "two"), ("a", "two")] {
        annex.post(INGEST, &batch(host, user)).json();
    }
    let refused = annex.post(INGEST, &batch("c", "one"));
    refused.assert_problem(429, &["hosts:", "limit of 2"]);
    assert_eq!(refused.header("retry-after"), "60");
    annex
        .post(INGEST, &batch("a", "three"))
        .assert_problem(429, &["new_tags_per_day:", "limit of 6"]);
    server.api.post(INGEST, &batch("c", "three")).json();
    let status = annex.get("/api/v1/status").json();
    assert_eq!(
        json!([status["hosts_in_a_day"], status["new_tags_today"], status["server"]]),
        json!([2, 6, null])
    );
    // A day later there is room again.
    server.select("WITH hosts AS (UPDATE hosts SET received_at = 1) UPDATE organisations SET tag_day = 1 RETURNING ''");
    annex.post(INGEST, &batch("c", "three")).json();

    set("--requests-per-second 1");
    let refused = eventually(|| annex.get("/api/v1/metrics"), |reply| reply.status != 200);
    refused.assert_problem(429, &["requests_per_second:", "limit of 1"]);
    assert!(
        eventually(|| admin.open("/hosts/add"), |page| page.status == 429)
            .text
            .contains("limit of 1")
    );
    (0..50).for_each(|_| _ = limits(&server.api));
    set("--requests-per-second none");
    eventually(|| annex.get("/api/v1/metrics").status, |&status| status == 200);
    (0..50).for_each(|_| _ = limits(&annex));
}

#[test]
fn one_organisations_stuck_queries_leave_room_for_anothers() {
    let server = Server::start(&["serve"]);
    let (_, annex) = another_organisation(&server, "annex");
    annex.post(INGEST, &idle_batch("a", &[past_hour()])).json();
    // Only a query with an unusual tag reads this table, and only the annex asks one.
    let lock = TableLock::take(&server, "LOCK tags");
    let (sender, replies) = std::sync::mpsc::channel();
    std::thread::scope(|scope| {
        for _ in 0..110 {
            scope.spawn(|| sender.send(annex.get("/api/v1/fleet/funnel?tag=rack:1")).unwrap());
        }
        replies.recv().unwrap().assert_problem(429, &["concurrent_queries:", "limit of 3"]);
        server.api.get("/api/v1/fleet/funnel").json();
        lock.release();
    });
    annex.get("/api/v1/fleet/funnel").json();
}
