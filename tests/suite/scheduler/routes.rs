use std::io::{BufRead, BufReader};

use gpuherd_tests::Reply;
use reqwest::Method;

use super::*;

#[test]
fn a_loan_is_reclaimed_with_notice_and_every_step_is_in_the_history() {
    let server = start(1, 8);
    let api = &server.api;
    let loan = ask(api, "guest", "elastic", 8, json!({"grace_seconds": 9_999}));
    assert_eq!(
        (&loan["state"], &loan["preemptible"], &loan["grace_seconds"]),
        (&json!("running"), &json!(true), &json!(120))
    );
    assert_eq!(loan["placement"][0]["devices"][7], "GPU-gpu-0-7");

    let wanted = request("owner", "reserved", 4, json!({}));
    let preview = api.post(&format!("{ALLOCATIONS}/dry-run"), &wanted).json();
    assert_eq!(
        preview["evicts"],
        json!([{"id": loan["id"], "team": "guest", "gpus": 8, "shrinks": false}])
    );
    assert_eq!(
        (&preview["placement"][0]["host"], &now(api, &loan)["state"]),
        (&json!("gpu-0"), &json!("running"))
    );

    let (claim, notice) = std::thread::scope(|scope| {
        let poll = scope.spawn(|| {
            api.get(&format!("{}?after={}&wait_seconds=30", path(&loan), loan["version"])).json()
        });
        (api.post(ALLOCATIONS, &wanted).json(), poll.join().unwrap())
    });
    assert_eq!((&claim["reason"]["code"], &claim["placement"]), (&json!("reclaiming"), &json!([])));
    assert_eq!(notice["state"], "releasing");
    assert_eq!(notice["placement"][0]["release_by"], claim["estimated_start"]);

    api.post(&format!("{}/confirm?version=1", path(&loan)), &json!({}))
        .assert_problem(409, &["now 2"]);
    let requeued = api.post(&format!("{}/confirm", path(&loan)), &json!({})).json();
    assert_eq!((&requeued["state"], &requeued["queue_position"]), (&json!("queued"), &json!(1)));
    assert_eq!(now(api, &claim)["preemptible"], false);
    let pool = &api.get("/api/v1/pools").json()["pools"][0];
    assert_eq!([&pool["allocated_gpus"], &pool["free_gpus"], &pool["waiting_gpus"]], [4, 4, 8]);
    for _ in 0..2 {
        assert_eq!(api.delete(&path(&claim)).json()["state"], "ended");
    }
    api.post(&format!("{}/renew", path(&claim)), &json!({})).assert_problem(409, &["has ended"]);

    let history = api.get(&format!("{EVENTS}?allocation={}", loan["id"].as_str().unwrap())).json();
    assert_eq!(
        each(&history["events"], "kind"),
        ["submitted", "started", "notice", "requeued", "waiting", "started"]
    );
    let why = history["events"][2]["reason"]["message"].as_str().unwrap();
    assert!(why.contains("allocation 2 of owner, which is taking back its quota"), "{why}");
    assert_eq!(each(&api.get(ALLOCATIONS).json()["allocations"], "id"), ["1"]);
    let page = api.get(&format!("{ALLOCATIONS}?state=ended&state=running&limit=1")).json();
    assert_eq!((each(&page["allocations"], "id"), &page["next"]), (vec![json!("2")], &json!("2")));
    assert_eq!(api.get("/api/v1/scheduler/demand").json()["starts"], 3);
}

#[test]
fn the_event_stream_resumes_where_it_was_left() {
    let server = start(1, 8);
    let stream = server.api.request(Method::GET, EVENTS).header("accept", "text/event-stream");
    let lines = BufReader::new(stream.header("last-event-id", "2").send().unwrap()).lines();
    let mut data =
        lines.filter_map(|line| serde_json::from_str(line.unwrap().strip_prefix("data: ")?).ok());
    let mut next =
        || data.next().map(|event: Value| (event["id"].clone(), event["kind"].clone())).unwrap();
    assert_eq!(next(), (json!(3), json!("settings")));
    ask(&server.api, "owner", "auto", 1, json!({}));
    assert_eq!([next(), next()], [(json!(4), json!("submitted")), (json!(5), json!("started"))]);
    assert_eq!(
        server.api.get(&format!("{EVENTS}?after=5")).json(),
        json!({"events": [], "next": 5})
    );
}

#[test]
fn a_key_gives_one_allocation_even_after_it_has_ended() {
    let server = start(1, 8);
    let post = |team, gpus| {
        let post = server.api.request(Method::POST, ALLOCATIONS).header("idempotency-key", "k");
        Reply::to(post.json(&request(team, "auto", gpus, json!({}))))
    };
    let first = post("owner", 1).json();
    assert_eq!(post("owner", 1).json()["id"], first["id"]);
    server.api.delete(&path(&first));
    assert_eq!(post("owner", 1).json()["state"], "ended");
    post("owner", 2).assert_problem(409, &["Idempotency-Key", "another request"]);
    assert_eq!(post("guest", 1).json()["id"], "2");
}

#[test]
fn bad_input_is_refused_with_its_figures_and_changes_nothing() {
    let server = start(2, 5);
    let api = &server.api;
    api.put("/api/v1/teams/guest", &quota(5)).json();
    let before = api.get(EVENTS).json();
    for (status, more, words) in [
        (422, json!({"gpus_per_host": 9}), "2 hosts with up to 8 GPUs each"),
        (422, json!({"hosts": u32::MAX}), "4294967295 hosts"),
        (422, json!({"model": "T4"}), "there are NVIDIA H100 80GB HBM3 in east"),
        (422, json!({"on_hosts": ["gpu-9"]}), "no pool has a host named \"gpu-9\""),
        (400, json!({"team": "nobody"}), "use one of guest, owner"),
        (400, json!({"team": "a\0"}), "NUL"),
        (400, json!({"class": "spot"}), "class"),
        (400, json!({"gpus_per_host": 0}), "gpus_per_host: is 0"),
        (400, json!({"gpus_per_host": -1}), "gpus_per_host"),
        (400, json!({"lease_seconds": 0}), "lease_seconds: is 0"),
        (400, json!({"cpus_per_host": 1e300}), "cpus_per_host"),
        (400, json!({"hosts": 1, "min_hosts": 2}), "are 2, 1 and 1"),
        (400, json!({"max_hosts": 2}), "use class elastic"),
        (400, json!({"on_host": "gpu-0"}), "on_host: is not a field"),
    ] {
        api.post(ALLOCATIONS, &request("owner", "auto", 1, more)).assert_problem(status, &[words]);
    }
    for (route, body, words) in [
        ("teams/third", quota(5), "(3 of 5 GPUs) do not pack"),
        ("teams/third", quota(u32::MAX), "4294967305 GPUs"),
        (
            "teams/third",
            json!({"quotas": [{"model": H100, "gpus": 1}]}),
            "no pool has that cluster",
        ),
        ("teams/third", json!({"weight": 0}), "weight: is 0"),
        (
            "scheduler/settings",
            json!({"min_runtime_seconds": 1, "max_grace_seconds": 1_000_000}),
            "use 0 to 86400",
        ),
    ] {
        api.put(&format!("/api/v1/{route}"), &body).assert_problem(422, &[words]);
    }
    api.post("/api/v1/cordons", &json!({"host": "gpu-0", "device": "x"}))
        .assert_problem(422, &["device"]);
    api.get(&format!("{ALLOCATIONS}/7")).assert_problem(404, &["no allocation 7"]);
    assert_eq!(api.get(EVENTS).json(), before);
    assert_eq!(api.get(SETTINGS).json()["min_runtime_seconds"], 0);
    assert_eq!(ask(api, "owner", "reserved", 8, json!({}))["reason"]["code"], "over_quota");
}

#[test]
fn a_teams_token_reaches_only_its_own_allocations() {
    let server = start(1, 8);
    let token = |team| {
        server.api.post("/api/v1/tokens", &json!({"name": "t", "kind": "team", "team": team}))
    };
    token("nobody").assert_problem(422, &["team"]);
    let guest = server.api.with_token(token("guest").json()["secret"].as_str());
    let (theirs, own) = (
        ask(&server.api, "owner", "auto", 1, json!({})),
        ask(&guest, "guest", "auto", 1, json!({})),
    );
    for reply in [
        guest.post(ALLOCATIONS, &request("owner", "auto", 1, json!({}))),
        guest.get(&path(&theirs)),
        guest.delete(&path(&theirs)),
        guest.get(&format!("{EVENTS}?team=owner")),
    ] {
        reply.assert_problem(403, &["limited to [\"guest\"]"]);
    }
    for reply in [
        guest.put("/api/v1/teams/guest", &quota(0)),
        guest.get("/api/v1/fleet"),
        guest.post(INGEST, &json!({})),
    ] {
        reply.assert_problem(403, &["has only [schedule]"]);
    }
    assert_eq!(each(&guest.get(ALLOCATIONS).json()["allocations"], "id"), [own["id"].clone()]);
    assert_eq!(each(&guest.get(EVENTS).json()["events"], "team"), ["guest"; 3]);
    assert_eq!(now(&server.api, &theirs)["state"], "running");

    server.api.delete("/api/v1/teams/guest").assert_problem(409, &["1 live allocation"]);
    guest.delete(&path(&own)).json();
    assert_eq!(server.api.delete("/api/v1/teams/guest").status, 204);
    guest.get(ALLOCATIONS).assert_problem(401, &["revoked"]);
}

#[test]
fn a_cordon_keeps_work_off_a_drain_moves_it_and_a_smaller_quota_stops_nothing() {
    let server = start(2, 8);
    let api = &server.api;
    let cordon =
        api.post("/api/v1/cordons", &json!({"host": "gpu-0", "device": "GPU-gpu-0-0"})).json();
    let job = ask(api, "owner", "reserved", 8, json!({"grace_seconds": 0}));
    assert_eq!(job["placement"][0]["host"], "gpu-1");
    api.post("/api/v1/cordons", &json!({"host": "gpu-1", "drain": true})).json();
    assert_eq!(now(api, &job)["reason"]["code"], "shortfall");
    assert_eq!(api.get("/api/v1/pools").json()["pools"][0]["shortfall_gpus"], 1);
    assert_eq!(api.delete(&format!("/api/v1/cordons/{}", cordon["id"])).status, 204);
    api.put("/api/v1/teams/owner", &quota(0)).json();
    let moved = now(api, &job);
    assert_eq!(
        (&moved["state"], &moved["placement"][0]["host"]),
        (&json!("running"), &json!("gpu-0"))
    );
}
