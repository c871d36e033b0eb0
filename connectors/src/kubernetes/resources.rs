//! What a pod takes of a node, as kube-scheduler counts it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, PodSpec, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

pub type Amounts = BTreeMap<String, Quantity>;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Resources {
    pub gpus: u32,
    pub milli_cpus: u64,
    pub memory_bytes: u64,
}

impl Resources {
    pub fn asked_by(spec: &PodSpec, gpu_resource: &str) -> Self {
        Self::of(gpu_resource, |name| asked(spec, name))
    }

    pub fn listed_in(amounts: Option<&Amounts>, gpu_resource: &str) -> Self {
        Self::of(gpu_resource, |name| amount(amounts, name).unwrap_or(0.0))
    }

    fn of(gpu_resource: &str, amount: impl Fn(&str) -> f64) -> Self {
        Self {
            gpus: amount(gpu_resource).ceil() as u32,
            milli_cpus: (amount("cpu") * 1e3).round() as u64,
            memory_bytes: amount("memory").round() as u64,
        }
    }
}

/// Init containers run one at a time, beside the sidecars that came before them.
fn asked(spec: &PodSpec, name: &str) -> f64 {
    let of = |container: &Container| requested(container.resources.as_ref(), name).unwrap_or(0.0);
    let (mut sidecars, mut peak) = (0.0, 0.0_f64);
    for container in spec.init_containers.iter().flatten() {
        match container.restart_policy.as_deref() {
            Some("Always") => sidecars += of(container),
            _ => peak = peak.max(sidecars + of(container)),
        }
    }
    let containers = peak.max(sidecars + spec.containers.iter().map(of).sum::<f64>());
    let whole_pod = amount(spec.resources.as_ref().and_then(|own| own.requests.as_ref()), name);
    whole_pod.unwrap_or(containers) + amount(spec.overhead.as_ref(), name).unwrap_or(0.0)
}

/// A limit stands for a request that is left out.
fn requested(resources: Option<&ResourceRequirements>, name: &str) -> Option<f64> {
    amount(resources?.requests.as_ref(), name).or_else(|| amount(resources?.limits.as_ref(), name))
}

fn amount(amounts: Option<&Amounts>, name: &str) -> Option<f64> {
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    let text = &amounts?.get(name)?.0;
    let (number, suffix) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let power = |units: &[&str]| units.iter().position(|&unit| unit == suffix).map(|at| at as i32);
    let decimal = power(&DECIMAL).map(|at| 1e3_f64.powi(at - 3));
    let factor = decimal.or_else(|| power(&BINARY).map(|at| 1024_f64.powi(at + 1)))?;
    Some(number.parse::<f64>().ok()? * factor)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn sidecars_add_up_and_init_containers_take_turns() {
        let with = |requests| json!({"name": "c", "resources": {"requests": requests}});
        let mut sidecar = with(json!({"cpu": "250m", "memory": "1e3"}));
        sidecar["restartPolicy"] = "Always".into();
        let spec = json!({
            "initContainers": [sidecar, with(json!({"cpu": "4", "memory": "1k"}))],
            "containers": [
                with(json!({"cpu": "1.5", "memory": "1Gi"})),
                {"name": "c", "resources": {"limits": {"nvidia.com/gpu": "2", "memory": "1M"}}},
            ],
            "overhead": {"cpu": "100m"},
        });
        assert_eq!(
            Resources::asked_by(&serde_json::from_value(spec).unwrap(), "nvidia.com/gpu"),
            Resources { gpus: 2, milli_cpus: 4_350, memory_bytes: (1 << 30) + 1_001_000 }
        );
    }
}
