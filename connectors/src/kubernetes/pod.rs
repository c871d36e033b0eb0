//! What is kept of a pod: a small part of what the API server sends.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use gpuherd_protocol::Tags;
use gpuherd_protocol::scheduling::Reason;
use k8s_openapi::api::core::v1::{self as core, PodStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::constraints::Constraints;
use super::names;
use super::resources::Resources;
use super::settings::Settings;
use crate::pace::Told;
use crate::trim;

const KUEUE_WORKLOAD: &str = "kueue.x-k8s.io/workload";

#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub version: String,
    pub resources: Resources,
    /// Once it is bound.
    pub node: Option<String>,
    pub phase: Phase,
    /// While it terminates: the end of its grace, in Unix seconds.
    pub gone_by: Option<i64>,
    pub created_at: DateTime<Utc>,
    pub bound_at: Option<DateTime<Utc>>,
    pub ended_at: Option<DateTime<Utc>>,
    /// Why kube-scheduler has found it no node.
    pub obstacle: Option<String>,
    /// Only those that gpuherd reads.
    pub labels: BTreeMap<String, String>,
    /// Its controller's uid.
    pub controller: Option<String>,
    pub kueue_workload: Option<String>,
    pub gates: Vec<String>,
    /// Until it is bound.
    pub constraints: Option<Box<Constraints>>,
    pub grace_seconds: u32,
    pub admission: Option<Admission>,
    pub told: Told,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
}

#[derive(Clone, Debug, Default)]
pub struct Admission {
    pub node: String,
    /// Unix seconds.
    pub at: i64,
}

pub fn time(time: &Time) -> DateTime<Utc> {
    DateTime::from_timestamp(time.0.as_second(), 0).unwrap_or_default()
}

pub fn tags(namespace: &str, labels: &BTreeMap<String, String>) -> Tags {
    let label = |key: &str| labels.get(key).map(String::as_str);
    let team = label(names::TEAM).or(label("team"));
    trim::tags([("namespace", Some(namespace)), ("team", team), ("user", label("user"))])
}

impl Pod {
    /// Of pods with no GPU, only those matter that take room from managed ones, or have the gate.
    pub fn new(
        core::Pod { metadata, spec, status }: core::Pod,
        settings: &Settings,
    ) -> Option<Self> {
        let (spec, status) = (spec?, status.unwrap_or_default());
        let mut pod = Self {
            uid: metadata.uid?,
            version: metadata.resource_version?,
            resources: Resources::asked_by(&spec, &settings.gpu_resource),
            node: spec.node_name.clone().filter(|name| !name.is_empty()),
            phase: match status.phase.as_deref() {
                Some("Running" | "Unknown") => Phase::Running,
                Some("Succeeded") => Phase::Succeeded,
                Some("Failed") => Phase::Failed,
                _ => Phase::Pending,
            },
            gates: spec.scheduling_gates.iter().flatten().map(|gate| gate.name.clone()).collect(),
            ..Self::default()
        };
        if pod.resources.gpus == 0 && !pod.is_gated() {
            let takes_room = pod.node.is_some() && !pod.has_ended();
            return (takes_room && !settings.managed.is_empty()).then_some(pod);
        }
        (pod.namespace, pod.name) = (metadata.namespace?, metadata.name?);
        pod.created_at = time(&metadata.creation_timestamp?);
        pod.gone_by = metadata.deletion_timestamp.map(|own| own.0.as_second());
        pod.labels = metadata.labels.unwrap_or_default();
        pod.labels
            .retain(|key, _| key.starts_with("gpuherd.io/") || key == "team" || key == "user");
        let mut owners = metadata.owner_references.into_iter().flatten();
        pod.controller = owners
            .find(|own| own.controller == Some(true))
            .map(|own| own.uid.chars().take(64).collect());
        pod.constraints = pod.node.is_none().then(|| Box::new(Constraints::of(&spec)));
        pod.grace_seconds =
            spec.termination_grace_period_seconds.unwrap_or(30).clamp(0, 1 << 20) as u32;
        pod.read_annotations(metadata.annotations.unwrap_or_default());
        pod.admission.take_if(|_| !settings.managed.contains_key(&pod.namespace));
        pod.read_status(&status);
        Some(pod)
    }

    fn read_annotations(&mut self, mut annotations: BTreeMap<String, String>) {
        let mut take = |key: &str| annotations.remove(key);
        let unix = |text: Option<String>| Some(text?.parse::<DateTime<Utc>>().ok()?.timestamp());
        // A gated pod that has these was copied from one that ran.
        let admission = take(names::NODE)
            .filter(|name| (1..=253).contains(&name.len()))
            .zip(unix(take(names::ADMITTED_AT)));
        self.admission =
            admission.filter(|_| !self.is_gated()).map(|(node, at)| Admission { node, at });
        let [code, message] =
            [names::STATUS_CODE, names::STATUS].map(|key| take(key).unwrap_or_default());
        self.told = Told {
            reason: Reason { code, message },
            at: unix(take(names::STATUS_AT)).unwrap_or(0),
        };
        self.kueue_workload = take(KUEUE_WORKLOAD);
    }

    fn read_status(&mut self, status: &PodStatus) {
        let conditions = || status.conditions.iter().flatten();
        let scheduled = conditions().find(|own| own.type_ == "PodScheduled");
        if self.node.is_none() {
            self.obstacle = scheduled.and_then(|own| own.message.clone());
        } else {
            let since = scheduled.filter(|own| own.status == "True");
            let since = since.and_then(|own| own.last_transition_time.as_ref());
            self.bound_at = Some(since.map_or(self.created_at, time));
        }
        if self.has_ended() {
            let containers = status.container_statuses.iter().flatten();
            let ends = containers
                .filter_map(|own| own.state.as_ref()?.terminated.as_ref()?.finished_at.as_ref());
            let changes = conditions().filter_map(|own| own.last_transition_time.as_ref());
            self.ended_at =
                ends.max().or(changes.max()).map(time).max(self.bound_at).or(Some(self.created_at));
        }
    }

    /// As agents name it.
    pub fn id(&self) -> String {
        format!("pod-{}", self.uid)
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed)
    }

    pub fn is_terminating(&self) -> bool {
        self.gone_by.is_some()
    }

    pub fn is_gated(&self) -> bool {
        self.gates.iter().any(|gate| gate == names::GATE)
    }

    /// Where it takes GPUs or is about to. A terminating pod still does.
    pub fn place(&self) -> Option<&str> {
        let pinned =
            self.admission.as_ref().filter(|_| !self.is_terminating()).map(|own| &*own.node);
        self.node.as_deref().or(pinned).filter(|_| !self.has_ended())
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }
}

impl std::fmt::Display for Pod {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}/{}", self.namespace, self.name)
    }
}
