//! Kueue's workloads. Work that waits in Kueue has no pods yet, so only these show it.

use std::collections::{BTreeMap, HashMap};

use chrono::{DateTime, TimeDelta, Utc};
use gpuherd_protocol::clusters::{Job, JobState};
use k8s_openapi::api::core::v1::PodTemplateSpec;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use serde::Deserialize;

use super::constraints::Constraints;
use super::pod::{self, Pod};
use super::resources::Resources;

const GROUP: &str = "kueue.x-k8s.io";
/// A pod that is made later than this after admission replaces another, and did not wait in Kueue.
const FIRST_PODS: TimeDelta = TimeDelta::minutes(1);

#[derive(Clone, Debug)]
pub struct Workload {
    pub uid: String,
    pub version: String,
    namespace: String,
    name: String,
    owner: Option<String>,
    /// When it was made or last put back.
    queued_at: DateTime<Utc>,
    admitted_at: Option<DateTime<Utc>>,
    /// Until it is admitted.
    pub waiting: Option<(Job, Constraints)>,
}

#[derive(Deserialize)]
struct Body {
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    pod_sets: Vec<PodSet>,
    active: Option<bool>,
}

#[derive(Deserialize)]
struct PodSet {
    count: Option<u32>,
    template: PodTemplateSpec,
}

#[derive(Default, Deserialize)]
struct Status {
    #[serde(default)]
    conditions: Vec<Condition>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    message: Option<String>,
    last_transition_time: DateTime<Utc>,
}

/// In the version that the cluster prefers, if it has Kueue.
pub async fn resource(client: &kube::Client) -> kube::Result<Option<ApiResource>> {
    let group = client.list_api_groups().await?.groups.into_iter().find(|own| own.name == GROUP);
    let version = group.and_then(|own| own.preferred_version);
    Ok(version
        .map(|own| ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, &own.version, "Workload"))))
}

impl Workload {
    /// `None` for one of plain pods, which show for themselves.
    pub fn new(
        DynamicObject { metadata, data, .. }: DynamicObject,
        gpu_resource: &str,
    ) -> Option<Self> {
        let Body { spec, status } = serde_json::from_value(data).ok()?;
        let owner = metadata.owner_references.into_iter().flatten().next();
        let gpus_of = |set: &PodSet| {
            let each = set
                .template
                .spec
                .as_ref()
                .map_or(0, |own| Resources::asked_by(own, gpu_resource).gpus);
            each.saturating_mul(set.count.unwrap_or(1))
        };
        let largest =
            spec.pod_sets.iter().max_by_key(|set| gpus_of(set)).filter(|set| gpus_of(set) > 0)?;
        if owner.as_ref().is_some_and(|own| own.kind == "Pod") {
            return None;
        }
        let condition = |name: &str| status.conditions.iter().find(|own| own.r#type == name);
        let since = |name| {
            condition(name).filter(|own| own.status == "True").map(|own| own.last_transition_time)
        };
        let (uid, namespace, name) = (metadata.uid?, metadata.namespace?, metadata.name?);
        let queued_at = since("Requeued").unwrap_or(pod::time(&metadata.creation_timestamp?));
        let labels = largest.template.metadata.as_ref().and_then(|own| own.labels.as_ref());
        let job = Job {
            id: format!("workload-{uid}"),
            name: owner.as_ref().map_or(&name, |own| &own.name).clone(),
            state: if spec.active == Some(false) { JobState::Blocked } else { JobState::Waiting },
            gpus: spec.pod_sets.iter().map(gpus_of).fold(0, u32::saturating_add),
            tags: pod::tags(&namespace, labels.unwrap_or(&BTreeMap::new())),
            reason: condition("QuotaReserved").and_then(|own| own.message.clone()),
            submitted_at: queued_at,
            ..Job::default()
        };
        let (admitted_at, constraints) =
            (since("Admitted"), Constraints::of(largest.template.spec.as_ref()?));
        let waiting = admitted_at.or(since("Finished")).is_none().then_some((job, constraints));
        let (version, owner) = (metadata.resource_version?, owner.map(|own| own.uid));
        Some(Self { uid, version, namespace, name, owner, queued_at, admitted_at, waiting })
    }
}

/// Finds when pods really began to wait.
pub struct Admissions<'a> {
    by_owner: HashMap<&'a str, &'a Workload>,
    by_name: HashMap<(&'a str, &'a str), &'a Workload>,
}

impl<'a> Admissions<'a> {
    pub fn new(workloads: impl Iterator<Item = &'a Workload> + Clone) -> Self {
        Self {
            by_owner: workloads
                .clone()
                .filter_map(|own| Some((own.owner.as_deref()?, own)))
                .collect(),
            by_name: workloads.map(|own| ((&*own.namespace, &*own.name), own)).collect(),
        }
    }

    pub fn queued_at(&self, pod: &Pod) -> Option<DateTime<Utc>> {
        let named = pod
            .kueue_workload
            .as_deref()
            .and_then(|name| self.by_name.get(&(&*pod.namespace, name)));
        let workload = named.or_else(|| self.by_owner.get(pod.controller.as_deref()?))?;
        // The pod can be seen before the admission is.
        let is_first =
            workload.admitted_at.is_none_or(|time| (pod.created_at - time).abs() <= FIRST_PODS);
        is_first.then_some(workload.queued_at.min(pod.created_at))
    }
}
