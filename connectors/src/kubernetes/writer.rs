//! Takes steps. Each write names the version or the uid that it was decided on, so one that has been
//! overtaken is refused.

use anyhow::{Context, Result};
use chrono::{SecondsFormat, Utc};
use gpuherd_protocol::clusters::Order;
use gpuherd_protocol::scheduling::Reason;
use k8s_openapi::api::core::v1::{self as core, Event, Taint};
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client};
use serde_json::{Value, json};
use tracing::{info, warn};

use super::memory::{Lesson, Shield};
use super::mirror::Mirror;
use super::names;
use super::node::{self, Node};
use super::pod::Pod;
use super::settings::Settings;
use super::steps::Step;

const EVENT_BYTES: usize = 1_024;

pub struct Writer<'a> {
    pub client: &'a Client,
    pub settings: &'a Settings,
    pub pods: &'a Mirror<Pod>,
    pub nodes: &'a Mirror<Node>,
}

impl Writer<'_> {
    /// Returns what it has learnt of a gang, with the gang's key.
    pub async fn take<'a>(&self, step: Step<'a>) -> Result<Option<(&'a str, Lesson)>> {
        let of_eviction =
            |shield: Option<Shield>| shield.map_or(Lesson::Unshielded, Lesson::Shielded);
        match step {
            Step::Cordon { node, reason } => self.cordon(node, reason).await?,
            Step::Ungate { pod } => _ = self.ungate(pod).await?,
            Step::Explain { pod, reason } => {
                if self.patch(pod, json!({"metadata": {"annotations": status(&reason)}})).await? {
                    self.announce(pod, &reason).await?;
                }
            }
            Step::Admit { gang, pod, node, order } => {
                if let Err(error) = self.admit(pod, node, order).await {
                    return match error.downcast_ref() {
                        Some(kube::Error::Api(own)) if matches!(own.code, 400 | 403 | 422) => {
                            warn!("{error:#}");
                            Ok(Some((gang, Lesson::Refused(own.message.clone()))))
                        }
                        _ => Err(error),
                    };
                }
            }
            Step::TestShield { gang, pods } => {
                return Ok(Some((gang, of_eviction(self.find_shield(&pods).await?))));
            }
            Step::Evict { gang, pods, grace_seconds, reason } => {
                return Ok(Some((
                    gang,
                    of_eviction(self.evict(&pods, grace_seconds, &reason).await?),
                )));
            }
        }
        Ok(None)
    }

    /// A taint of its own, since `spec.unschedulable` cannot say who set it.
    pub async fn cordon(&self, node: &Node, reason: Option<&str>) -> Result<()> {
        let own = reason.map(|_| Taint {
            key: names::TAINT.into(),
            effect: "NoSchedule".into(),
            ..Taint::default()
        });
        let taints =
            Vec::from_iter(node.taints.iter().filter(|taint| !node::is_own(taint)).chain(&own));
        let patch = Patch::Merge(json!({
            "metadata": {"resourceVersion": node.version, "annotations": {names::CORDON_REASON: reason}},
            "spec": {"taints": taints},
        }));
        let api = Api::<core::Node>::all(self.client.clone());
        let patched =
            unless_overtaken(api.patch(&node.name, &PatchParams::default(), &patch).await);
        if let Some(patched) = patched.with_context(|| format!("cannot taint {}", node.name))? {
            info!("{}: {}", node.name, reason.unwrap_or("the cordon is lifted"));
            Node::new(patched, &self.settings.gpu_resource)
                .into_iter()
                .for_each(|own| self.nodes.refresh(own));
        }
        Ok(())
    }

    /// In one write, so that it is never ungated and not pinned.
    async fn admit(&self, pod: &Pod, node: &str, order: &Order) -> Result<()> {
        let terms = pod.constraints.clone().unwrap_or_default().pinned_to(node);
        let mut annotations = status(&order.reason);
        annotations[names::ALLOCATION] = json!(order.allocation);
        annotations[names::NODE] = json!(node);
        annotations[names::ADMITTED_AT] = annotations[names::STATUS_AT].clone();
        let required =
            json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
        let spec =
            json!({"schedulingGates": other_gates(pod), "affinity": {"nodeAffinity": required}});
        if self.patch(pod, json!({"metadata": {"annotations": annotations}, "spec": spec})).await? {
            info!("{pod} is admitted to {node}");
        }
        Ok(())
    }

    /// False if the pod has changed meanwhile.
    pub async fn ungate(&self, pod: &Pod) -> Result<bool> {
        let gone = [names::NODE, names::STATUS, names::STATUS_CODE]
            .map(|key| (key.to_owned(), Value::Null));
        let metadata = json!({"annotations": Value::from_iter(gone)});
        self.patch(
            pod,
            json!({"metadata": metadata, "spec": {"schedulingGates": other_gates(pod)}}),
        )
        .await
    }

    async fn patch(&self, pod: &Pod, mut patch: Value) -> Result<bool> {
        patch["metadata"]["resourceVersion"] = json!(pod.version);
        let patched =
            self.api(pod).patch(&pod.name, &PatchParams::default(), &Patch::Merge(patch)).await;
        let patched = unless_overtaken(patched).with_context(|| format!("cannot change {pod}"))?;
        let Some(patched) = patched else { return Ok(false) };
        Pod::new(patched, self.settings).into_iter().for_each(|own| self.pods.refresh(own));
        Ok(true)
    }

    async fn find_shield(&self, pods: &[&Pod]) -> Result<Option<Shield>> {
        for pod in pods {
            if let Some(why) = self.ask_to_evict(pod, json!({"dryRun": ["All"]})).await? {
                return Ok(Some(Shield { why, is_partial: false }));
            }
        }
        Ok(None)
    }

    async fn evict(
        &self,
        pods: &[&Pod],
        grace_seconds: Option<u32>,
        reason: &Reason,
    ) -> Result<Option<Shield>> {
        if let Some(shield) = self.find_shield(pods).await? {
            return Ok(Some(shield));
        }
        for pod in pods {
            // No grace at all would delete the pod without waiting for its containers.
            let grace = grace_seconds.unwrap_or(u32::MAX).min(pod.grace_seconds).max(1);
            if let Some(why) = self.ask_to_evict(pod, json!({"gracePeriodSeconds": grace})).await? {
                return Ok(Some(Shield { why, is_partial: true }));
            }
            info!("{pod} is evicted: {}", reason.message);
            self.pods.refresh(Pod {
                gone_by: Some(Utc::now().timestamp() + i64::from(grace)),
                ..Pod::clone(pod)
            });
        }
        for pod in pods {
            self.announce(pod, reason).await?;
        }
        Ok(None)
    }

    /// Returns why it was refused. kube's own `evict` misnames the options, and the server ignores them.
    async fn ask_to_evict(&self, pod: &Pod, mut options: Value) -> Result<Option<String>> {
        options["preconditions"] = json!({"uid": pod.uid});
        let eviction = json!({
            "apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}, "deleteOptions": options,
        });
        let (api, parameters) = (self.api(pod), PostParams::default());
        match unless_overtaken(
            api.create_subresource::<_, Value>("eviction", &pod.name, &parameters, &eviction).await,
        ) {
            Ok(_) => Ok(None),
            Err(kube::Error::Api(refusal)) => {
                let causes = refusal.details.iter().flat_map(|own| &own.causes);
                let mut budgets = causes.filter(|own| own.reason == "DisruptionBudget");
                match budgets.next() {
                    Some(budget) => Ok(Some(budget.message.clone())),
                    // Two budgets that select one pod give a 500, and a policy's veto a 4xx.
                    None if refusal.code != 429 && refusal.code != 401 && refusal.code <= 500 => {
                        Ok(Some(refusal.message))
                    }
                    None => Err(kube::Error::Api(refusal))
                        .with_context(|| format!("cannot evict {pod}")),
                }
            }
            Err(error) => Err(error).with_context(|| format!("cannot evict {pod}")),
        }
    }

    /// `kubectl describe` shortens annotations, and shows events whole.
    async fn announce(&self, pod: &Pod, Reason { code, message }: &Reason) -> Result<()> {
        const WARNINGS: [&str; 10] = [
            "admission_refused",
            "bad_label",
            "unknown_team",
            "impossible",
            "rolled_back",
            "eviction_refused",
            "preempted",
            "drained",
            "idle",
            "idle_warning",
        ];
        let capitalised = |word: &str| word.get(..1).map(|first| first.to_uppercase() + &word[1..]);
        let event: Event = serde_json::from_value(json!({
            "metadata": {"generateName": "gpuherd-"},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid},
            "type": if WARNINGS.contains(&&**code) { "Warning" } else { "Normal" },
            "reason": String::from_iter(code.split('_').filter_map(capitalised)),
            "message": message[..message.floor_char_boundary(EVENT_BYTES)],
            "source": {"component": names::COMPONENT},
            "firstTimestamp": now(), "lastTimestamp": now(), "count": 1,
        }))?;
        let events = Api::namespaced(self.client.clone(), &pod.namespace);
        events
            .create(&PostParams::default(), &event)
            .await
            .with_context(|| format!("cannot add an event to {pod}"))?;
        Ok(())
    }

    fn api(&self, pod: &Pod) -> Api<core::Pod> {
        Api::namespaced(self.client.clone(), &pod.namespace)
    }
}

fn other_gates(pod: &Pod) -> Vec<Value> {
    pod.gates.iter().filter(|&gate| gate != names::GATE).map(|gate| json!({"name": gate})).collect()
}

fn status(reason: &Reason) -> Value {
    json!({names::STATUS: reason.message, names::STATUS_CODE: reason.code, names::STATUS_AT: now()})
}

fn now() -> String {
    Utc::now().to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// The next pass sees what became of it.
pub fn unless_overtaken<T>(outcome: kube::Result<T>) -> kube::Result<Option<T>> {
    match outcome {
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(None),
        other => other.map(Some),
    }
}
