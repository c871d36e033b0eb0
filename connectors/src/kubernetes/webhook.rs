//! Puts new GPU pods behind the gate. It asks nobody, and it never refuses anything.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::extract::{DefaultBodyLimit, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use axum_server::tls_rustls::RustlsConfig;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Pod, PodSpec};
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::info;

use super::names;
use super::resources::Resources;
use super::settings::{Defaults, Settings};

/// The API server takes objects of up to 3 MiB.
const BODY_BYTES: usize = 4 << 20;

pub async fn serve(address: SocketAddr, tls_dir: &Path, settings: Arc<Settings>) -> Result<()> {
    let tls = RustlsConfig::from_pem_file(tls_dir.join("tls.crt"), tls_dir.join("tls.key")).await;
    let tls =
        tls.with_context(|| format!("cannot read tls.crt and tls.key in {}", tls_dir.display()))?;
    let listener = std::net::TcpListener::bind(address)
        .with_context(|| format!("cannot listen on {address}"))?;
    listener.set_nonblocking(true)?;
    info!("the webhook listens on {}", listener.local_addr()?);
    let routes = Router::new().route("/mutate", post(review)).route("/healthz", get(async || "ok"));
    let routes = routes.layer(DefaultBodyLimit::max(BODY_BYTES)).with_state(settings);
    Ok(axum_server::from_tcp_rustls(listener, tls)?.serve(routes.into_make_service()).await?)
}

async fn review(State(settings): State<Arc<Settings>>, Json(review): Json<Value>) -> Json<Value> {
    let request = &review["request"];
    let mut response = json!({"uid": request["uid"], "allowed": true});
    if let Some(changes) = changes(request, &settings).filter(|own| !own.is_empty()) {
        response["patchType"] = "JSONPatch".into();
        response["patch"] = BASE64_STANDARD.encode(json!(changes).to_string()).into();
    }
    Json(
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
    )
}

fn changes(request: &Value, settings: &Settings) -> Option<Vec<Value>> {
    let defaults = settings.managed.get(request["namespace"].as_str()?)?;
    let wants_gpus = |spec: &PodSpec| Resources::asked_by(spec, &settings.gpu_resource).gpus > 0;
    match (request["operation"].as_str()?, request["kind"]["kind"].as_str()?) {
        ("CREATE", "Pod") => {
            let pod = Pod::deserialize(&request["object"]).ok()?;
            wants_gpus(pod.spec.as_ref()?).then(|| for_pod(pod, defaults))?
        }
        ("CREATE", "Job") => {
            let spec = Job::deserialize(&request["object"]).ok()?.spec?;
            let pod = spec.template.spec.filter(wants_gpus)?;
            // Otherwise each eviction would count against the Job's backoffLimit.
            let rule = json!({"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]});
            let can_have_it =
                pod.restart_policy.as_deref() == Some("Never") && spec.pod_failure_policy.is_none();
            // That goes only with this replacement policy, and the other has been filled in as the default.
            let replace = add("/spec/podReplacementPolicy", json!("Failed"));
            can_have_it
                .then(|| vec![add("/spec/podFailurePolicy", json!({"rules": [rule]})), replace])
        }
        _ => None,
    }
}

/// A pod that names its node may have no gate, and a DaemonSet's belongs on its node.
fn for_pod(Pod { metadata, spec, .. }: Pod, defaults: &Defaults) -> Option<Vec<Value>> {
    let (spec, owners) = (spec?, metadata.owner_references.unwrap_or_default());
    if spec.node_name.is_some_and(|name| !name.is_empty())
        || owners.iter().any(|own| own.kind == "DaemonSet")
    {
        return None;
    }
    let mut gates =
        Vec::from_iter(spec.scheduling_gates.into_iter().flatten().map(|gate| gate.name));
    gates.retain(|gate| gate != names::GATE);
    gates.push(names::GATE.to_owned());
    let mut labels = metadata.labels.unwrap_or_default();
    let team = defaults.team.clone().filter(|_| !labels.contains_key("team"));
    let class = defaults.class.filter(|_| owners.iter().any(|own| own.controller == Some(true)));
    for (key, value) in
        [(names::TEAM, team), (names::CLASS, class.map(|own| own.name().to_owned()))]
    {
        value.into_iter().for_each(|value| _ = labels.entry(key.to_owned()).or_insert(value));
    }
    let gates = Value::from_iter(gates.iter().map(|name| json!({"name": name})));
    Some(vec![add("/spec/schedulingGates", gates), add("/metadata/labels", json!(labels))])
}

fn add(path: &str, value: Value) -> Value {
    json!({"op": "add", "path": path, "value": value})
}
