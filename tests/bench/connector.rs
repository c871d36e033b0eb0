//! The Kubernetes connector on a real API server, with no kube-scheduler: gated pods until all are ungated.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use gpuherd_tests::{ADMIN_TOKEN, KubeApi, Program, Running, Server, eventually};
use serde_json::{Value, json};

use crate::{Report, usage};

const NODES: usize = 500;
const GPUS_PER_NODE: usize = 10;
const PODS: usize = NODES * GPUS_PER_NODE;
const TEAMS: usize = 10;
const LEAST_RATE: f64 = 100.0;
const MOST_MEGABYTES: f64 = 150.0;
/// As many as the connector has writes under way.
const WRITERS: usize = 16;
const PATH: &str = "/api/v1/namespaces/ml/pods";

pub fn measure(report: &mut Report) -> Result<()> {
    println!("The Kubernetes connector: {PODS} pods on {NODES} simulated nodes");
    let (server, kube) = (Server::start(&["serve"]), KubeApi::start());
    kube.create("/api/v1/namespaces", json!({"metadata": {"name": "ml"}}));
    in_parallel(NODES, |at| kube.add_node(&format!("node-{at}"), GPUS_PER_NODE));
    in_parallel(PODS, |at| _ = kube.create(PATH, pod(at)));
    let plain = in_parallel(PODS, |at| {
        kube.patch(&format!("{PATH}/pod-{at}"), json!({"metadata": {"labels": {"seen": "yes"}}}))
    });
    report.line(
        "The API server's own rate of patches",
        PODS as f64 / plain.as_secs_f64(),
        "a second",
        None,
    );
    for team in 0..TEAMS {
        server.api.put(&format!("/api/v1/teams/team-{team}"), &json!({})).json();
    }

    let mut command = Program::Connector.command();
    command.args(["kubernetes", "run", "--cluster=east", "--manage=ml", "--server", &server.url]);
    command
        .env("GPUHERD_TOKEN", ADMIN_TOKEN)
        .env("KUBECONFIG", kube.kubeconfig("default", Some("admin-token")));
    let (started, connector) = (Instant::now(), Running::start(&mut command));
    eventually(|| connector.output().matches("is admitted").count(), |&count| count >= PODS);
    let rate = PODS as f64 / started.elapsed().as_secs_f64();
    report.rate("Admitted, from the connector's start", rate, LEAST_RATE);

    let before = usage::Usage::of(&server)?;
    std::thread::sleep(Duration::from_secs(20));
    let [own, postgres] = usage::Usage::of(&server)?.cores_since(&before);
    report.line("Server and PostgreSQL afterwards", own + postgres, "cores", None);
    report.line(
        "Connector's peak resident memory",
        usage::peak_megabytes_of(connector.id())?,
        "MB",
        Some(MOST_MEGABYTES),
    );

    let (list, mut on_nodes) =
        (kube.admin.get(PATH).json(), std::collections::HashMap::<_, usize>::new());
    for pod in list["items"].as_array().into_iter().flatten() {
        ensure!(
            pod["spec"]["schedulingGates"].is_null(),
            "{} is still gated",
            pod["metadata"]["name"]
        );
        *on_nodes.entry(pod["metadata"]["annotations"]["gpuherd.io/node"].as_str()).or_default() +=
            1;
    }
    ensure!(
        on_nodes.len() == NODES && on_nodes.values().all(|&pods| pods == GPUS_PER_NODE),
        "a node is overbooked"
    );
    Ok(())
}

/// With as many variables as a training job's usually has.
fn pod(at: usize) -> Value {
    let variables = Vec::from_iter(
        (0..20)
            .map(|n| json!({"name": format!("SETTING_{n}"), "value": "a value of a usual length"})),
    );
    json!({
        "metadata": {"name": format!("pod-{at}"),
                     "labels": {"gpuherd.io/team": format!("team-{}", at % TEAMS), "gpuherd.io/class": "elastic"}},
        "spec": {"schedulingGates": [{"name": "gpuherd.io/admission"}], "containers": [{
            "name": "main", "image": "none", "env": variables,
            "resources": {"limits": {"nvidia.com/gpu": 1, "cpu": 4, "memory": "32Gi"}}}]},
    })
}

fn in_parallel(count: usize, work: impl Fn(usize) + Sync) -> Duration {
    let (started, work) = (Instant::now(), &work);
    std::thread::scope(|scope| {
        (0..WRITERS).for_each(|first| {
            _ = scope.spawn(move || (first..count).step_by(WRITERS).for_each(work))
        });
    });
    started.elapsed()
}
