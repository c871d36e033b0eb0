//! What is kept of a node.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{self as core, Taint};

use super::names;
use super::resources::Resources;

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub uid: String,
    pub name: String,
    pub version: String,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub installed_gpus: u32,
    pub allocatable: Resources,
    /// Ready, and not cordoned by anybody else.
    pub is_open: bool,
    /// Why gpuherd has cordoned it.
    pub cordon: Option<String>,
}

impl Node {
    /// `None` without GPUs. One whose device plugin is restarting still lists the resource.
    pub fn new(
        core::Node { metadata, spec, status }: core::Node,
        gpu_resource: &str,
    ) -> Option<Self> {
        let (spec, status) = (spec.unwrap_or_default(), status?);
        status.capacity.as_ref()?.get(gpu_resource)?;
        let mut conditions = status.conditions.iter().flatten();
        let taints = spec.taints.unwrap_or_default();
        let reason = metadata.annotations.unwrap_or_default().remove(names::CORDON_REASON);
        Some(Self {
            uid: metadata.uid?,
            name: metadata.name?,
            version: metadata.resource_version?,
            labels: metadata.labels.unwrap_or_default(),
            installed_gpus: Resources::listed_in(status.capacity.as_ref(), gpu_resource).gpus,
            allocatable: Resources::listed_in(status.allocatable.as_ref(), gpu_resource),
            is_open: conditions.any(|own| own.type_ == "Ready" && own.status == "True")
                && spec.unschedulable != Some(true)
                && metadata.deletion_timestamp.is_none(),
            cordon: taints.iter().any(is_own).then(|| reason.unwrap_or_default()),
            taints,
        })
    }
}

pub fn is_own(taint: &Taint) -> bool {
    taint.key == names::TAINT
}
