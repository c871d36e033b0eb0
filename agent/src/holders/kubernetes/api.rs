//! The API server, asked about this node alone: its labels, its pods' metadata and its DRA devices.
//! A pod's spec can hold secrets, and is never asked for.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use gpuherd_client::{Trust, read_text};
use gpuherd_protocol::Tags;
use reqwest::blocking::Client;
use reqwest::header::ACCEPT;
use reqwest::{StatusCode, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::holders::labels::Labels;
use crate::holders::{ChosenLabels, PodName};
use crate::{fetch, host};

/// Labels can change, and a pod can be replaced by one of the same name.
const REFRESH: Duration = Duration::from_secs(60);
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
/// Newest first. DRA's was still a beta before Kubernetes 1.34.
const DRA_VERSIONS: [&str; 3] = ["v1", "v1beta2", "v1beta1"];

const NODE_TAGS: [(&str, &str); 3] = [
    ("node.kubernetes.io/instance-type", "instance_type"),
    ("topology.kubernetes.io/region", "region"),
    ("topology.kubernetes.io/zone", "zone"),
];
const SPOT_LABELS: [(&str, &str); 5] = [
    ("eks.amazonaws.com/capacityType", "spot"),
    ("karpenter.sh/capacity-type", "spot"),
    ("cloud.google.com/gke-spot", "true"),
    ("cloud.google.com/gke-preemptible", "true"),
    ("kubernetes.azure.com/scalesetpriority", "spot"),
];

#[derive(Deserialize)]
struct List<T> {
    items: Option<Vec<T>>,
}

#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: String,
    uid: String,
    labels: Labels,
    annotations: Annotations,
    owner_references: Vec<OwnerReference>,
}

#[derive(Default, Deserialize)]
struct Annotations {
    /// A static pod's cgroup has this, and not the uid of its copy in the API.
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror_of: Option<String>,
}

#[derive(Deserialize)]
struct OwnerReference {
    kind: String,
    name: String,
    #[serde(default)]
    controller: bool,
}

#[derive(Clone)]
pub struct Pod {
    pub name: PodName,
    pub uid: String,
    pub tags: Tags,
}

#[derive(Clone, Default)]
pub struct Directory {
    pub pods: Vec<Pod>,
    pub node_tags: Tags,
    /// By the DRA device's name.
    pub dra_uuids: BTreeMap<String, String>,
    /// What could not be refreshed, and why.
    pub failure: Option<String>,
}

/// Something on this node that the directory should have.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Named(PodName),
    Uid(String),
    DraDevice(String),
}

pub struct Api {
    server: Url,
    credentials_dir: PathBuf,
    node_name: String,
    labels: ChosenLabels,
    client: Option<Client>,
    directory: Arc<Directory>,
    asked: BTreeSet<Subject>,
    asked_at: Option<Instant>,
}

impl Api {
    pub fn new(
        server: Url,
        credentials_dir: PathBuf,
        node_name: String,
        labels: ChosenLabels,
    ) -> Self {
        let (directory, asked) = Default::default();
        Self {
            server,
            credentials_dir,
            node_name,
            labels,
            client: None,
            directory,
            asked,
            asked_at: None,
        }
    }

    /// Asks again when the node has something new, and otherwise once a minute.
    pub fn directory(&mut self, subjects: BTreeSet<Subject>) -> Arc<Directory> {
        let is_new = !subjects.is_subset(&self.asked) && self.directory.failure.is_none();
        if is_new || self.asked_at.is_none_or(|at| at.elapsed() >= REFRESH) {
            // What cannot be refreshed is kept, so that no pod changes its id in an outage.
            let mut fresh = Directory::clone(&self.directory);
            let uses_dra = subjects.iter().any(|own| matches!(own, Subject::DraDevice(_)));
            let outcomes = [
                self.pods().map(|pods| fresh.pods = pods).context("list pods"),
                self.node_tags().map(|tags| fresh.node_tags = tags).context("get its node"),
                match uses_dra {
                    true => self
                        .dra_uuids()
                        .map(|all| fresh.dra_uuids = all)
                        .context("list ResourceSlices"),
                    false => Ok(()),
                },
            ];
            fresh.failure =
                outcomes.into_iter().find_map(Result::err).map(|error| format!("{error:#}"));
            (self.directory, self.asked_at) = (Arc::new(fresh), Some(Instant::now()));
        }
        self.asked = subjects;
        Arc::clone(&self.directory)
    }

    fn pods(&mut self) -> Result<Vec<Pod>> {
        let list: Option<List<Object>> = self.get(&["api", "v1", "pods"], METADATA_LIST, true)?;
        let objects = list.context("it has no such route")?.items.unwrap_or_default();
        Ok(objects.into_iter().map(|object| pod(object.metadata, &self.labels)).collect())
    }

    fn node_tags(&mut self) -> Result<Tags> {
        let name = self.node_name.clone();
        let node: Option<Object> = self.get(&["api", "v1", "nodes", &name], METADATA, false)?;
        let node = node.with_context(|| format!("no node is named {name}; pass --node-name"))?;
        let label = |key: &str| node.metadata.labels.get(key).map_or("", String::as_str);
        let mut tags = Tags::new();
        NODE_TAGS.iter().for_each(|(key, tag)| host::tag(&mut tags, tag, label(key)));
        if SPOT_LABELS.iter().any(|(key, value)| label(key).eq_ignore_ascii_case(value)) {
            host::tag(&mut tags, "spot", "true");
        }
        Ok(tags)
    }

    fn dra_uuids(&mut self) -> Result<BTreeMap<String, String>> {
        for version in DRA_VERSIONS {
            let path = ["apis", "resource.k8s.io", version, "resourceslices"];
            let Some(list) =
                self.get::<List<serde_json::Value>>(&path, "application/json", true)?
            else {
                continue;
            };
            let slices = list.items.unwrap_or_default();
            let devices = slices.iter().filter_map(|slice| slice["spec"]["devices"].as_array());
            let named = |device: &serde_json::Value| {
                let attributes = &device.get("basic").unwrap_or(device)["attributes"];
                Some((
                    device["name"].as_str()?.into(),
                    attributes["uuid"]["string"].as_str()?.into(),
                ))
            };
            return Ok(devices.flatten().filter_map(named).collect());
        }
        Ok(BTreeMap::new())
    }

    /// `None` if there is no such thing.
    fn get<T: DeserializeOwned>(
        &mut self,
        path: &[&str],
        accept: &str,
        is_list: bool,
    ) -> Result<Option<T>> {
        let mut url = self.server.clone();
        url.path_segments_mut()
            .ok()
            .context("its address is not a URL")?
            .pop_if_empty()
            .extend(path);
        // Version 0 is answered from the server's cache, which is indexed by node.
        url.query_pairs_mut().append_pair("resourceVersion", "0");
        if is_list {
            url.query_pairs_mut()
                .append_pair("fieldSelector", &format!("spec.nodeName={}", self.node_name));
        }
        let trust = Trust::File(self.credentials_dir.join("ca.crt"));
        let client = match &self.client {
            Some(client) => client,
            None => self.client.insert(fetch::client(&url, &trust, |builder| builder)?),
        };
        // The kubelet replaces the token about once an hour.
        let token = read_text(&self.credentials_dir.join("token"))?;
        let reply = fetch::send(client.get(url).bearer_auth(token.trim()).header(ACCEPT, accept))?;
        if reply.status == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        ensure!(reply.status.is_success(), "it answered {}", reply.status);
        serde_json::from_slice(&reply.body).context("its answer cannot be read")
    }
}

fn pod(metadata: Metadata, chosen: &ChosenLabels) -> Pod {
    let Metadata { name, namespace, uid, labels, annotations, owner_references } = metadata;
    let mut tags = Tags::new();
    host::tag(&mut tags, "namespace", &namespace);
    if let Some(owner) =
        owner_references.iter().find(|owner| owner.controller && owner.kind != "Node")
    {
        // A Deployment names each ReplicaSet after itself and this hash.
        let hash = labels.get("pod-template-hash").filter(|_| owner.kind == "ReplicaSet");
        let deployment = hash.and_then(|hash| owner.name.strip_suffix(&format!("-{hash}")));
        host::tag(&mut tags, "owner_kind", deployment.map_or(&owner.kind, |_| "Deployment"));
        host::tag(&mut tags, "owner", deployment.unwrap_or(&owner.name));
    }
    chosen.add(&labels, &mut tags);
    Pod { name: PodName { namespace, name }, uid: annotations.mirror_of.unwrap_or(uid), tags }
}
