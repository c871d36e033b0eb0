//! Who held a GPU, as far as labels tell.

use std::collections::BTreeSet;

use gpuherd_protocol::dcgm::{Labels as _, Origin, Owner, PodName};
use gpuherd_protocol::{Tags, Workload, limits};

use super::series::{AllSeries, Labels};

/// In Kubernetes a scrape adds the exporter's own `pod`, which would hold every GPU that nobody does.
pub struct ExporterPods<'a>(BTreeSet<&'a str>);

impl<'a> ExporterPods<'a> {
    pub fn among(all: &'a AllSeries) -> Self {
        let pods = all.keys().filter_map(|labels| {
            let pod = labels.label(&["pod"])?;
            let is_exporter = labels.label(&["exported_pod", "pod_name"]).is_some()
                || labels.label(&["Hostname", "hostname"]) == Some(pod)
                || pod.contains("dcgm-exporter");
            is_exporter.then_some(pod)
        });
        Self(pods.collect())
    }

    pub fn origin(&self, labels: &Labels) -> Option<Origin> {
        let mut labels = labels.clone();
        if labels.get("pod").is_some_and(|pod| self.0.contains(pod)) {
            labels.0.retain(|name, _| name != "pod" && name != "namespace");
        }
        Origin::of(labels.get("__name__")?, &labels)
    }
}

/// With the id that an agent gives it, where the labels have enough for that.
pub fn workload(origin: &Origin) -> Option<Workload> {
    let (id, kind, name, namespace) = match origin.owner.as_ref()? {
        Owner::Pod(PodName { namespace, name }) => {
            let uid = origin.pod_uid.clone().unwrap_or_else(|| format!("{namespace}/{name}"));
            (format!("pod-{uid}"), "pod", name.clone(), namespace.as_str())
        }
        Owner::Job(number) => (number.clone(), "slurm_job", format!("job {number}"), ""),
    };
    let tag = (!namespace.is_empty()).then(|| ("namespace".to_owned(), limits::fitted(namespace)));
    Some(Workload {
        id: limits::fitted(&id),
        kind: kind.to_owned(),
        name: limits::fitted(&name),
        tags: Tags::from_iter(tag),
    })
}
