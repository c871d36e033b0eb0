//! Plays the kubelets' part, since no container can run here: it starts pods that are bound, and lets go of
//! those that are deleted.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use chrono::Utc;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{Api, KubeApi};

#[derive(Default)]
pub struct Nodes {
    /// Pods on these never start.
    pub broken: BTreeSet<String>,
    /// Pods on these do not finish terminating.
    pub slow: BTreeSet<String>,
    /// Each pod as it was when it started, and when it was first seen to terminate.
    pub started: Vec<Value>,
    pub stopped: Vec<Value>,
}

pub struct Kubelets(Arc<Mutex<Nodes>>);

impl Kubelets {
    pub fn start(api: &KubeApi) -> Self {
        let (nodes, api) = (Arc::<Mutex<Nodes>>::default(), api.admin.clone());
        let alive = Arc::downgrade(&nodes);
        std::thread::spawn(move || {
            while let Some(nodes) = Weak::upgrade(&alive) {
                let pods = api
                    .request(Method::GET, "/api/v1/pods")
                    .send()
                    .and_then(|reply| reply.json::<Value>());
                for pod in pods.iter().filter_map(|list| list["items"].as_array()).flatten() {
                    tend(&api, &mut nodes.lock().expect("no panic under it"), pod);
                }
                drop(nodes);
                std::thread::sleep(Duration::from_millis(200));
            }
        });
        Self(nodes)
    }

    pub fn nodes(&self) -> MutexGuard<'_, Nodes> {
        self.0.lock().expect("no panic under it")
    }

    pub fn finish(api: &Api, pod: &Value) {
        assert!(set_phase(api, pod, "Succeeded"), "{pod}");
    }
}

fn tend(api: &Api, nodes: &mut Nodes, pod: &Value) {
    let Some(node) = pod["spec"]["nodeName"].as_str() else { return };
    let is_new =
        |seen: &[Value]| seen.iter().all(|own| own["metadata"]["uid"] != pod["metadata"]["uid"]);
    let phase = pod["status"]["phase"].as_str().unwrap_or_default();
    if pod["metadata"]["deletionTimestamp"].is_string() {
        if is_new(&nodes.stopped) {
            nodes.stopped.push(pod.clone());
        } else if !nodes.slow.contains(node) {
            _ = ["Succeeded", "Failed"].contains(&phase) || set_phase(api, pod, "Failed");
            _ = api.request(Method::DELETE, &format!("{}?gracePeriodSeconds=0", path(pod))).send();
        }
    } else if phase == "Pending"
        && !nodes.broken.contains(node)
        && is_new(&nodes.started)
        && set_phase(api, pod, "Running")
    {
        nodes.started.push(pod.clone());
    }
}

fn set_phase(api: &Api, pod: &Value, phase: &str) -> bool {
    let status = if phase == "Running" { "True" } else { "False" };
    let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": Utc::now().format("%FT%TZ").to_string()});
    let patch = api.request(Method::PATCH, &format!("{}/status", path(pod)));
    let patch = patch.header("content-type", "application/strategic-merge-patch+json");
    let sent =
        patch.body(json!({"status": {"phase": phase, "conditions": [ready]}}).to_string()).send();
    sent.is_ok_and(|reply| reply.status().is_success())
}

fn path(pod: &Value) -> String {
    let [namespace, name] =
        ["namespace", "name"].map(|key| pod["metadata"][key].as_str().unwrap_or_default());
    format!("/api/v1/namespaces/{namespace}/pods/{name}")
}
