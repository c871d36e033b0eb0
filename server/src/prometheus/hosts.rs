//! Which hosts Prometheus' series describe, and how to ask for one of them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use gpuherd_protocol::dcgm::{self, Labels as _, Origin, PREFIX};
use gpuherd_protocol::{Host, Tags, limits};

use super::series::Labels;

/// The exporter's own, in both spellings, and then those that a scrape adds.
const HOST_LABELS: [&str; 5] = ["Hostname", "hostname", "node", "kubernetes_node", "instance"];
/// A GPU with none of these has nothing to show. Listing all fields would take ten times as much.
pub const TELLING_FIELDS: [&str; 4] =
    ["DEV_GPU_UTIL", "PROF_GR_ENGINE_ACTIVE", "DEV_FB_USED", "DEV_POWER_USAGE"];

/// The user's choice of series, names and tags.
#[derive(Default)]
pub struct Naming {
    /// PromQL's label matchers, without braces.
    pub selector: Option<String>,
    pub host_label: Option<String>,
    /// These beat tags from labels.
    pub tags: Tags,
    /// Each tag's key, with the label that has its value.
    pub tag_labels: BTreeMap<String, String>,
}

#[derive(Clone, Debug)]
pub struct Target {
    pub host: Host,
    pub uuids: BTreeSet<String>,
    /// For all of its readings, and no other host's.
    pub selector: String,
}

impl Naming {
    pub fn selector_of_all(&self) -> String {
        self.selector(TELLING_FIELDS.into_iter(), [])
    }

    pub fn targets(&self, series: &[Labels]) -> Result<Vec<Target>> {
        let name_labels = match &self.host_label {
            Some(label) => vec![label.as_str()],
            None => HOST_LABELS.into(),
        };
        let mut targets = BTreeMap::<_, Target>::new();
        for labels in series {
            let name = labels.get("__name__").unwrap_or_default();
            let Some(Origin { uuid, .. }) = Origin::of(name, labels) else { continue };
            let value = |label| labels.get(label).unwrap_or_default();
            let Some(at) = name_labels.iter().position(|label| !value(label).is_empty()) else {
                bail!(
                    "a series of {uuid} has no label {}; name the host's label with --host-label, \
                     or leave the series out with --selector",
                    name_labels.join(" or ")
                );
            };
            let deciding = name_labels[..=at]
                .iter()
                .copied()
                .chain(self.tag_labels.values().map(|own| &**own));
            let matchers = Vec::from_iter(deciding.map(|label| (label, value(label))));
            // By the name's label first: of two scrapers' copies, the better named is imported.
            let target = targets.entry((at, matchers.clone())).or_insert_with(|| Target {
                host: self.host(value(name_labels[at]), labels),
                uuids: BTreeSet::new(),
                selector: self.selector(dcgm::fields(), matchers),
            });
            target.uuids.insert(uuid);
            ensure!(
                target.uuids.len() <= limits::DEVICES,
                "the host {:?} has over {} GPUs, so {} does not tell hosts apart; name a label \
                 that does with --host-label",
                target.host.name,
                limits::DEVICES,
                name_labels[at]
            );
        }
        Ok(targets.into_values().collect())
    }

    fn host(&self, name: &str, labels: &Labels) -> Host {
        let tag = |(key, label): (&String, &String)| {
            Some((key.clone(), limits::fitted(labels.label(&[label])?)))
        };
        let tags = Tags::from_iter(self.tag_labels.iter().filter_map(tag).chain(self.tags.clone()));
        // Names repeat between clusters, and whatever else the user tells hosts apart by.
        let places =
            tags.iter().filter(|(key, _)| *key == "cluster" || self.tag_labels.contains_key(*key));
        let id = String::from_iter(places.map(|(_, value)| format!("{value}/"))) + name;
        Host { id: limits::fitted(&id), name: limits::fitted(name), tags, ..Host::default() }
    }

    fn selector<'a>(
        &self,
        fields: impl Iterator<Item = &'static str>,
        matchers: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> String {
        let names = Vec::from_iter(fields.map(|field| format!("{PREFIX}{field}"))).join("|");
        // JSON's escapes are among PromQL's.
        let equal = |(label, value)| format!(",{label}={}", serde_json::Value::from(value));
        let matchers = String::from_iter(matchers.into_iter().map(equal));
        let chosen = self.selector.as_ref().map(|own| format!(",{own}")).unwrap_or_default();
        format!("{{__name__=~\"{names}\"{matchers}{chosen}}}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn series(uuid: &str, more: &[(&str, &str)]) -> Labels {
        let all = [("__name__", "DCGM_FI_DEV_GPU_UTIL"), ("UUID", uuid)].into_iter();
        Labels(all.chain(more.iter().copied()).map(|(a, b)| (a.into(), b.into())).collect())
    }

    #[test]
    fn each_host_is_named_by_its_best_label_and_selected_alone() {
        let naming = Naming {
            selector: Some("job=\"gpus\"".into()),
            tag_labels: [("cluster".into(), "site".into())].into(),
            ..Naming::default()
        };
        let all = [
            series("a", &[("instance", "10.0.0.1:9400")]),
            series("b", &[("Hostname", "gpu\"1"), ("site", "east"), ("instance", "x")]),
            series("c", &[("Hostname", "gpu\"1"), ("site", "west")]),
            series("d", &[("hostname", "new")]),
            series("e", &[("hostname", "new")]),
            series("", &[("hostname", "a switch")]),
        ];
        let targets = naming.targets(&all).unwrap();
        let ids = Vec::from_iter(targets.iter().map(|own| (&*own.host.id, own.uuids.len())));
        assert_eq!(ids, [("east/gpu\"1", 1), ("west/gpu\"1", 1), ("new", 2), ("10.0.0.1:9400", 1)]);
        assert!(targets[0].selector.ends_with(r#"",Hostname="gpu\"1",site="east",job="gpus"}"#));
        assert!(
            targets[2].selector.ends_with(r#"",Hostname="",hostname="new",site="",job="gpus"}"#)
        );
    }

    #[test]
    fn a_label_that_is_missing_or_names_no_single_host_is_refused() {
        let alike = Vec::from_iter((0..300).map(|gpu| series(&gpu.to_string(), &[("node", "n")])));
        for all in [alike, vec![series("a", &[])]] {
            let error = Naming::default().targets(&all).unwrap_err();
            assert!(error.to_string().contains("--host-label"), "{error}");
        }
    }
}
