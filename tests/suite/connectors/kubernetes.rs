use chrono::{DateTime, Utc};
use gpuherd_tests::{Running, Server, eventually};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::pods::{JOBS, PODS, Pods, job, spec};
use super::story::{self, Cluster};
use super::{allocations, await_a_pass, give_quotas, items, jobs, server_with_agents, text};

const WORKLOADS: &str = "/apis/kueue.x-k8s.io/v1beta2/namespaces/ml/workloads";

fn unix(time: &Value) -> i64 {
    text(time).parse::<DateTime<Utc>>().unwrap().timestamp()
}

fn with(mut object: Value, key: &str, value: Value) -> Value {
    object[key] = value;
    object
}

/// Kueue's kind with no controller, whose part the test plays.
fn add_kueue(pods: &Pods) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    pods.api.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", json!({
        "metadata": {"name": "workloads.kueue.x-k8s.io",
                     "annotations": {"api-approved.kubernetes.io": "unapproved, for a test"}},
        "spec": {"group": "kueue.x-k8s.io", "scope": "Namespaced", "names": {"plural": "workloads", "kind": "Workload"},
                 "versions": [{"name": "v1beta2", "served": true, "storage": true, "schema": schema}]}}));
    eventually(
        || {
            pods.api.admin.get("/apis").text.contains("kueue")
                && pods.api.admin.get(WORKLOADS).status == 200
        },
        |&is| is,
    );
}

#[test]
#[ignore = "needs Kubernetes' programs: make test-connectors"]
fn observing_writes_nothing_and_shows_the_clusters_own_waits() {
    let server = Server::start(&["serve"]);
    let (mut pods, api) = (Pods::install(&server, &[]), &server.api);
    add_kueue(&pods);
    let _connector = Running::start(&mut pods.command("run"));
    pods.submit("first", "guest", 3);
    pods.await_running("first", 3);
    let queued = pods.api.create(JOBS, {
        let mut job = job("queued", 1, json!({"team": "speech"}), spec(2));
        job["spec"]["suspend"] = true.into();
        job
    });
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "queued", "uid": queued["metadata"]["uid"]});
    let workload = pods.api.create(WORKLOADS, json!({
        "apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "Workload",
        "metadata": {"name": "job-queued", "ownerReferences": [owner]},
        "spec": {"podSets": [{"name": "main", "count": 1, "template": queued["spec"]["template"]}]}}));
    pods.add_pod("late", json!({"user": "user-1"}), spec(4));
    let waiting = eventually(
        || jobs(api, "waiting"),
        |all| {
            all.len() == 2
                && all
                    .iter()
                    .any(|own| text(&own["reason"]).contains("Insufficient nvidia.com/gpu"))
        },
    );
    assert!(
        waiting
            .iter()
            .any(|own| own["name"] == "queued" && own["team"] == "speech" && own["gpus"] == 2)
    );
    let pool = &api.get("/api/v1/clusters").json()["clusters"][0]["pools"][0];
    assert_eq!(
        ["supply_gpus", "running_gpus", "waiting_gpus"].map(|key| pool[key].as_u64().unwrap()),
        [12, 12, 6]
    );

    // Its watches break, and it has missed what follows by the time that it can list again.
    pods.api.restart();
    pods.finish("first");
    let admitted = json!({"type": "Admitted", "status": "True", "lastTransitionTime": Utc::now().format("%FT%TZ").to_string()});
    pods.api
        .patch(&format!("{WORKLOADS}/job-queued"), json!({"status": {"conditions": [admitted]}}));
    pods.api.patch(&format!("{JOBS}/queued"), json!({"spec": {"suspend": false}}));
    eventually(
        || ["waiting", "running", "ended"].map(|state| jobs(api, state).len()),
        |counts| *counts == [0, 2, 3],
    );
    let mut waited = 0;
    for shown in [jobs(api, "running"), jobs(api, "ended")].concat() {
        let pod = &pods.pods(text(&shown["name"]))[0];
        let bound = items(&pod["status"]["conditions"])
            .into_iter()
            .find(|own| own["type"] == "PodScheduled")
            .unwrap();
        let first = if shown["team"] == "speech" { &workload } else { pod };
        let wait =
            unix(&bound["lastTransitionTime"]) - unix(&first["metadata"]["creationTimestamp"]);
        assert_eq!(shown["wait_seconds"], wait, "{shown}");
        waited += wait;
    }
    let demand = api.get("/api/v1/scheduler/demand").json();
    assert!(waited > 0 && demand["starts"] == 5, "{demand}");
    assert!(
        (demand["mean_wait_minutes"].as_f64().unwrap() * 60.0 * 5.0 - waited as f64).abs() < 0.01,
        "{demand}"
    );
    assert_eq!((pods.api.writes_by_connectors(), allocations(api)), (vec![], vec![]));
}

#[test]
#[ignore = "needs Kubernetes' programs: make test-connectors"]
fn gpus_are_lent_and_reclaimed_gangs_start_whole_and_work_leaves_a_faulty_node() {
    let mut server = server_with_agents("kubernetes");
    let mut pods = Pods::managed(&server, &[]);
    story::tell(&mut pods, &mut server, false);
    assert!(!pods.api.writes_by_connectors().is_empty());
}

#[test]
#[ignore = "needs Kubernetes' programs: make test-connectors"]
fn killing_the_leader_or_the_server_changes_none_of_that() {
    let mut server = server_with_agents("kubernetes");
    story::tell(&mut Pods::managed(&server, &[]), &mut server, true);
}

#[test]
#[ignore = "needs Kubernetes' programs: make test-connectors"]
fn a_budget_turns_a_reclaim_to_another_victim_which_holds_its_gpus_until_it_is_gone() {
    let server = server_with_agents("kubernetes");
    let (pods, api) = (Pods::managed(&server, &[]), &server.api);
    give_quotas(api);
    let budgets = "/apis/policy/v1/namespaces/ml/poddisruptionbudgets";
    pods.api.create(budgets, json!({"metadata": {"name": "keep"}, "spec": {"minAvailable": 2, "selector": {"matchLabels": {"kept": "yes"}}}}));
    // The lowest priority goes first.
    for (name, labels) in [
        ("kept-1", json!({"kept": "yes"})),
        ("kept-2", json!({"kept": "yes"})),
        ("other", json!({"gpuherd.io/priority": "5"})),
    ] {
        pods.api.create(JOBS, job(name, 1, labels, spec(4)));
    }
    let [_, _, place] = ["kept-1", "kept-2", "other"].map(|name| pods.await_running(name, 1));
    pods.kubelets.nodes().slow.extend(place.clone());

    pods.submit("claim", "owner", 1);
    eventually(|| pods.has_had_notice("other"), |&has| has);
    for name in ["kept-1", "kept-2"] {
        pods.await_words(name, "The disruption budget keep needs 2 healthy pods");
    }
    await_a_pass(api);
    assert!(
        pods.pods("claim")[0]["spec"]["schedulingGates"].is_array(),
        "it was let onto GPUs that are still held"
    );
    pods.kubelets.nodes().slow.clear();
    assert_eq!(pods.await_running("claim", 1), place);
    let events = api.get("/api/v1/scheduler/events").json();
    assert_eq!(items(&events["events"]).iter().filter(|own| own["kind"] == "shielded").count(), 2);
    assert!(!pods.has_had_notice("kept-1") && !pods.has_had_notice("kept-2"));
}

#[test]
#[ignore = "needs Kubernetes' programs: make test-connectors"]
fn a_gang_keeps_to_a_rack_and_one_that_does_not_start_is_rolled_back_whole() {
    let server = server_with_agents("kubernetes");
    let pods = Pods::managed(&server, &[("GPUHERD_START_SECONDS", "10")]);
    give_quotas(&server.api);
    for (node, rack) in [("n1", "a"), ("n2", "b"), ("n3", "a")] {
        pods.api.patch(
            &format!("/api/v1/nodes/{node}"),
            json!({"metadata": {"labels": {"gpuherd.io/rack": rack}}}),
        );
    }
    await_a_pass(&server.api);
    pods.api.create(
        JOBS,
        job(
            "close",
            2,
            json!({"gpuherd.io/gang-size": "2", "gpuherd.io/topology": "rack"}),
            spec(4),
        ),
    );
    assert_eq!(pods.await_running("close", 2), ["n1", "n3"]);
    pods.finish("close");
    eventually(|| allocations(&server.api), Vec::is_empty);

    pods.kubelets.nodes().broken.insert("n1".into());
    pods.api.create(JOBS, job("gang", 4, json!({"gpuherd.io/gang-size": "4"}), spec(2)));
    assert_eq!(pods.await_running("gang", 2), ["n3", "n3"]);
    assert_eq!(pods.await_running("gang", 4), ["n2", "n2", "n3", "n3"]);
    assert_eq!((pods.kubelets.nodes().stopped.len(), allocations(&server.api).len()), (4, 1));
    assert!(
        pods.api
            .admin
            .get("/api/v1/namespaces/ml/events")
            .text
            .contains("did not start on n1 within 10 s")
    );
}

#[test]
#[ignore = "needs Kubernetes' programs: make test-connectors"]
fn bad_pods_are_told_why_and_block_nothing_and_nobody_is_trapped() {
    let mut server = server_with_agents("kubernetes");
    let mut pods = Pods::managed(&server, &[]);
    give_quotas(&server.api);
    let owner = || json!({"gpuherd.io/team": "owner"});
    let bad = [
        (
            "class",
            json!({"gpuherd.io/class": "spot"}),
            spec(1),
            "Make it auto, reserved or elastic",
        ),
        ("team", json!({"team": "nobody"}), spec(1), "there is no team \"nobody\""),
        ("size", owner(), spec(5), "no pool can fit 5 GPUs on one host"),
        (
            "selector",
            owner(),
            with(spec(1), "nodeSelector", json!({"disk": "tape"})),
            "allow 0 of the 3",
        ),
        (
            "lonely",
            json!({"gpuherd.io/gang": "pair", "gpuherd.io/gang-size": "2"}),
            spec(1),
            "has 1 of its 2 pods",
        ),
        ("bare", json!({}), spec(1), "Team guest has no quota"),
    ];
    bad.iter()
        .for_each(|(name, labels, spec, _)| _ = pods.add_pod(name, labels.clone(), spec.clone()));
    bad.iter().for_each(|(name, .., words)| pods.await_words(name, words));
    let ungated = |pod: Value| pod["spec"]["schedulingGates"].is_null();
    assert!(ungated(pods.add_pod("no-gpu", json!({}), spec(0))));
    assert!(ungated(pods.api.create(
        "/api/v1/namespaces/kube-system/pods?dryRun=All",
        json!({"metadata": {"name": "a"}, "spec": spec(1)})
    )));

    let policies = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic";
    let updates = json!({"resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods"]}]});
    let veto = json!({"expression": "object.metadata.name != 'vetoed' || !has(object.spec.affinity)", "message": "no pins"});
    pods.api.create(&format!("{policies}ies"), json!({"metadata": {"name": "veto"}, "spec": {"matchConstraints": updates, "validations": [veto]}}));
    pods.api.create(&format!("{policies}ybindings"), json!({"metadata": {"name": "veto"}, "spec": {"policyName": "veto", "validationActions": ["Deny"]}}));
    let mut forged = json!({"metadata": {"name": "forged"}, "spec": spec(9)});
    forged["metadata"]["annotations"] =
        json!({"gpuherd.io/node": "n3", "gpuherd.io/admitted-at": Utc::now()});
    pods.api.create("/api/v1/namespaces/default/pods", forged);
    await_a_pass(&server.api);
    await_a_pass(&server.api);
    pods.add_pod("vetoed", owner(), spec(4));
    pods.await_words("vetoed", "no pins");
    assert!(allocations(&server.api).iter().all(|own| own["state"] == "queued"));

    // Only n3 is left: n1 has a taint, and a pod that gpuherd does not manage has n2's CPUs.
    pods.api.patch(
        "/api/v1/nodes/n1",
        json!({"spec": {"taints": [{"key": "special", "effect": "NoSchedule"}]}}),
    );
    let mut hog = with(spec(0), "nodeName", json!("n2"));
    hog["containers"][0]["resources"]["limits"]["cpu"] = 64.into();
    pods.api.create(
        "/api/v1/namespaces/default/pods",
        json!({"metadata": {"name": "hog"}, "spec": hog}),
    );
    await_a_pass(&server.api);
    pods.add_pod("good", owner(), spec(4));
    assert_eq!(pods.await_running("good", 1), ["n3"]);

    pods.api.patch("/api/v1/nodes/n1", json!({"spec": {"unschedulable": true}}));
    let cordon =
        |node| server.api.post("/api/v1/cordons", &json!({"host": node, "reason": "fans"})).json();
    let ([first, _], path) = (["n1", "n2"].map(cordon), "/api/v1/nodes/n1");
    eventually(|| pods.closure("n1"), |why| why.as_deref() == Some("fans"));
    server.api.delete(&format!("/api/v1/cordons/{}", first["id"]));
    eventually(|| pods.closure("n1"), Option::is_none);
    let theirs =
        json!({"unschedulable": true, "taints": [{"key": "special", "effect": "NoSchedule"}]});
    assert_eq!(pods.api.admin.get(path).json()["spec"], theirs);

    server.process.stop(Signal::SIGTERM);
    let mut connector = pods.connector.take().unwrap();
    connector.printed_after("reporting to gpuherd fails");
    assert!(ungated(pods.api.create(
        "/api/v1/namespaces/default/pods?dryRun=All",
        json!({"metadata": {"name": "a"}, "spec": spec(1)})
    )));
    let released = pods.command("release").output().unwrap();
    assert!(
        String::from_utf8_lossy(&released.stdout).contains("Pods released: 7."),
        "{released:?}"
    );
    assert!(items(&pods.api.admin.get(PODS).json()["items"]).into_iter().all(ungated));
    assert_eq!((pods.closure("n2"), pods.nodes("good")), (None, vec!["n3".to_owned()]));
    assert!(connector.stop(Signal::SIGTERM).success());
    assert!(ungated(pods.add_pod("after", owner(), spec(1))));
}
