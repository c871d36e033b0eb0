//! A Kubernetes control plane with three GPU nodes, and the connector as the chart installs it.

use std::collections::BTreeMap;
use std::process::Command;

use gpuherd_tests::{KubeApi, Kubelets, Program, Running, Server, eventually};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::story::Cluster;
use super::{GPUS_PER_NODE, NODES, connect_token, items, text};
use crate::helm;

pub const PODS: &str = "/api/v1/namespaces/ml/pods";
pub const JOBS: &str = "/apis/batch/v1/namespaces/ml/jobs";
const DEPLOYMENT: &str = "/apis/apps/v1/namespaces/gpus/deployments/gpuherd-connector";
const WEBHOOK: &str =
    "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/gpuherd-connector.gpus";

pub struct Pods {
    pub connector: Option<Running>,
    pub kubelets: Kubelets,
    pub api: KubeApi,
    pub variables: BTreeMap<String, String>,
    _root: TempDir,
}

pub fn spec(gpus: usize) -> Value {
    json!({"restartPolicy": "Never", "terminationGracePeriodSeconds": 20, "containers": [{
        "name": "main", "image": "none", "resources": {"limits": {"nvidia.com/gpu": gpus, "cpu": 1}}}]})
}

/// It would fail at its first lost pod.
pub fn job(name: &str, pods: usize, labels: Value, spec: Value) -> Value {
    json!({"metadata": {"name": name}, "spec": {
        "parallelism": pods, "completions": pods, "backoffLimit": 0,
        "template": {"metadata": {"labels": labels}, "spec": spec}}})
}

impl Pods {
    /// The connector is not started yet.
    pub fn install(server: &Server, values: &[&str]) -> Self {
        let (mut api, root) = (KubeApi::start(), TempDir::new().unwrap());
        api.start_controllers();
        api.create("/api/v1/namespaces", json!({"metadata": {"name": "ml"}}));
        NODES.iter().for_each(|name| api.add_node(name, GPUS_PER_NODE));
        let own = format!(
            "server.enabled=false,agent.enabled=false,agent.tags.cluster=east,connector.enabled=true,\
             connector.image=gpuherd-connector,connector.server={},connector.token={}",
            server.url,
            connect_token(&server.api)
        );
        helm::install(&api, &[&[&*own], values].concat()).unwrap();
        let mut variables = helm::prepare(&api, &helm::pod_of(&api, DEPLOYMENT), root.path());
        api.use_account("gpus", "gpuherd-connector");
        variables.insert("KUBECONFIG".into(), api.kubeconfig("gpus", None).display().to_string());
        variables.insert("GPUHERD_INTERVAL_SECONDS".into(), "1".into());
        variables
            .entry("GPUHERD_WEBHOOK_LISTEN".into())
            .and_modify(|own| *own = "127.0.0.1:0".into());
        Self { connector: None, kubelets: Kubelets::start(&api), api, variables, _root: root }
    }

    pub fn managed(server: &Server, variables: &[(&str, &str)]) -> Self {
        let mut pods = Self::install(server, &["connector.manage.ml.team=guest"]);
        pods.variables.extend(variables.iter().map(|&(name, value)| (name.into(), value.into())));
        let outside = json!({"spec": {"type": "ExternalName", "externalName": "localhost", "clusterIP": "", "selector": null}});
        pods.api.patch("/api/v1/namespaces/gpus/services/gpuherd-connector", outside);
        pods.start_connector();
        pods
    }

    pub fn command(&self, verb: &str) -> Command {
        let mut command = Program::Connector.command();
        command.args(["kubernetes", verb]).envs(&self.variables);
        command
    }

    /// Sends the API server to this replica, as the Service would.
    pub fn route_webhook_to(&self, connector: &mut Running) {
        let port: u16 = connector.printed_after("listens on 127.0.0.1:").parse().unwrap();
        let mut hooks = self.api.admin.get(WEBHOOK).json()["webhooks"].take();
        hooks[0]["clientConfig"]["service"]["port"] = port.into();
        self.api.patch(WEBHOOK, json!({"webhooks": hooks}));
        let probe = json!({"metadata": {"name": "probe"}, "spec": spec(1)});
        eventually(
            || self.api.create(&format!("{PODS}?dryRun=All"), probe.clone()),
            |pod| pod["spec"]["schedulingGates"].is_array(),
        );
    }

    /// Those of a Job, or the one with this name.
    pub fn pods(&self, name: &str) -> Vec<Value> {
        items(&self.api.admin.get(PODS).json()["items"])
            .into_iter()
            .filter(|pod| is_of(pod, name))
            .collect()
    }

    pub fn add_pod(&self, name: &str, labels: Value, spec: Value) -> Value {
        self.api.create(PODS, json!({"metadata": {"name": name, "labels": labels}, "spec": spec}))
    }
}

fn is_of(pod: &Value, name: &str) -> bool {
    pod["metadata"]["labels"]["job-name"] == name || pod["metadata"]["name"] == name
}

impl Cluster for Pods {
    /// The namespace's default team is `guest`.
    fn submit(&self, name: &str, team: &str, nodes: usize) {
        let mut labels = if team == "guest" { json!({}) } else { json!({"gpuherd.io/team": team}) };
        if nodes > 1 {
            labels["gpuherd.io/gang-size"] = nodes.to_string().into();
        }
        self.api.create(JOBS, job(name, nodes, labels, spec(GPUS_PER_NODE)));
    }

    fn nodes(&self, name: &str) -> Vec<String> {
        let runs = |pod: &&Value| {
            pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null()
        };
        let mut nodes = Vec::from_iter(
            self.pods(name)
                .iter()
                .filter(runs)
                .map(|pod| text(&pod["spec"]["nodeName"]).to_owned()),
        );
        nodes.sort();
        nodes
    }

    fn starts(&self, name: &str) -> usize {
        let size = self.api.admin.get(&format!("{JOBS}/{name}")).json()["spec"]["parallelism"]
            .as_u64()
            .unwrap();
        self.kubelets
            .nodes()
            .started
            .iter()
            .filter(|pod| is_of(pod, name))
            .count()
            .div_ceil(size as usize)
    }

    fn has_had_notice(&self, name: &str) -> bool {
        let stopped = self.kubelets.nodes().stopped.clone();
        stopped.iter().filter(|pod| is_of(pod, name)).any(|pod| {
            assert_eq!(pod["metadata"]["deletionGracePeriodSeconds"], 20);
            items(&pod["status"]["conditions"])
                .iter()
                .any(|own| own["reason"] == "EvictionByEvictionAPI")
        })
    }

    fn explanation(&self, name: &str) -> String {
        let names = Vec::from_iter(
            self.pods(name).iter().map(|pod| text(&pod["metadata"]["name"]).to_owned()),
        );
        let described = names.iter().map(|name| {
            self.api.kubectl().args(["describe", "--namespace=ml", "pod", name]).output().unwrap()
        });
        described.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).collect()
    }

    fn finish(&self, name: &str) {
        for pod in self.pods(name).iter().filter(|pod| pod["status"]["phase"] == "Running") {
            Kubelets::finish(&self.api.admin, pod);
        }
    }

    fn closure(&self, node: &str) -> Option<String> {
        let node = self.api.admin.get(&format!("/api/v1/nodes/{node}")).json();
        let is_tainted =
            items(&node["spec"]["taints"]).iter().any(|own| own["key"] == "gpuherd.io/cordoned");
        is_tainted
            .then(|| text(&node["metadata"]["annotations"]["gpuherd.io/cordon-reason"]).to_owned())
    }

    /// Another replica goes on serving the webhook, and takes over when the lease has run out.
    fn kill_connector(&mut self) {
        let mut standby = Running::start(&mut self.command("run"));
        self.route_webhook_to(&mut standby);
        assert!(!standby.output().contains("leads"), "there are two leaders");
        self.connector.replace(standby).unwrap().stop(Signal::SIGKILL);
    }

    fn start_connector(&mut self) {
        if self.connector.is_none() {
            let mut connector = Running::start(&mut self.command("run"));
            self.route_webhook_to(&mut connector);
            self.connector = Some(connector);
        }
    }
}
