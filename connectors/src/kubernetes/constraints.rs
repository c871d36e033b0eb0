//! Which nodes a pod may use: its tolerations, its node selector and its required node affinity.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    NodeSelectorRequirement, NodeSelectorTerm, PodSpec, Taint, Toleration,
};
use serde_json::json;

use super::node::{self, Node};
use crate::groups::digest;

/// They come and go with a node's state, which is reported as such.
const PASSING_TAINTS: [&str; 3] = [
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/unschedulable",
];

#[derive(Clone, Debug, Default)]
pub struct Constraints {
    pub digest: u64,
    /// It may not share a node with others of its gang.
    pub is_solitary: bool,
    tolerations: Vec<Toleration>,
    selector: BTreeMap<String, String>,
    /// Any one will do.
    terms: Vec<NodeSelectorTerm>,
}

impl Constraints {
    pub fn of(spec: &PodSpec) -> Self {
        let affinity = spec.affinity.clone().unwrap_or_default();
        let required = affinity
            .node_affinity
            .and_then(|own| own.required_during_scheduling_ignored_during_execution);
        let shuns = affinity
            .pod_anti_affinity
            .and_then(|own| own.required_during_scheduling_ignored_during_execution);
        let mut ports = spec.containers.iter().flat_map(|own| own.ports.iter().flatten());
        let (tolerations, selector, terms) = (
            spec.tolerations.clone().unwrap_or_default(),
            spec.node_selector.clone().unwrap_or_default(),
            required.map(|own| own.node_selector_terms).unwrap_or_default(),
        );
        Self {
            digest: digest(json!([tolerations, selector, terms]).to_string()),
            is_solitary: shuns.is_some_and(|terms| !terms.is_empty())
                || ports.any(|port| port.host_port.is_some()),
            tolerations,
            selector,
            terms,
        }
    }

    pub fn allow(&self, node: &Node) -> bool {
        let bars = |taint: &Taint| {
            taint.effect != "PreferNoSchedule"
                && !node::is_own(taint)
                && !PASSING_TAINTS.contains(&&*taint.key)
                && !self.tolerations.iter().any(|own| tolerates(own, taint))
        };
        !node.taints.iter().any(bars)
            && self.selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
            && (self.terms.is_empty() || self.terms.iter().any(|term| selects(term, node)))
    }

    /// Its terms, narrowed to one node. By name, since the hostname label can differ from that.
    pub fn pinned_to(&self, node: &str) -> Vec<NodeSelectorTerm> {
        let mut terms = self.terms.clone();
        terms.resize(terms.len().max(1), NodeSelectorTerm::default());
        // An empty term of its own selects nothing, and must stay so.
        let is_empty = |term: &NodeSelectorTerm| {
            [&term.match_expressions, &term.match_fields]
                .iter()
                .all(|own| own.iter().all(Vec::is_empty))
        };
        for term in terms.iter_mut().filter(|term| self.terms.is_empty() || !is_empty(term)) {
            term.match_fields.get_or_insert_default().push(NodeSelectorRequirement {
                key: "metadata.name".into(),
                operator: "In".into(),
                values: Some(vec![node.to_owned()]),
            });
        }
        terms
    }
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let covers = |own: &Option<String>, theirs: &str| {
        own.as_deref().is_none_or(|own| own.is_empty() || own == theirs)
    };
    let [own, theirs] =
        [&toleration.value, &taint.value].map(|value| value.as_deref().unwrap_or(""));
    covers(&toleration.effect, &taint.effect)
        && covers(&toleration.key, &taint.key)
        && match toleration.operator.as_deref() {
            Some("Exists") => true,
            Some(operator @ ("Gt" | "Lt")) => compares(theirs, operator, own),
            _ => own == theirs,
        }
}

/// An empty term selects nothing.
fn selects(term: &NodeSelectorTerm, node: &Node) -> bool {
    let labels =
        term.match_expressions.iter().flatten().map(|own| (own, node.labels.get(&own.key)));
    let fields = term.match_fields.iter().flatten().map(|own| (own, Some(&node.name)));
    let mut all = labels.chain(fields).peekable();
    all.peek().is_some() && all.all(|(requirement, value)| meets(requirement, value))
}

fn meets(requirement: &NodeSelectorRequirement, value: Option<&String>) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let is_listed = value.is_some_and(|value| values.contains(value));
    match &*requirement.operator {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        operator => value.zip(values.first()).is_some_and(|(a, b)| compares(a, operator, b)),
    }
}

fn compares(left: &str, operator: &str, right: &str) -> bool {
    match (left.parse::<i64>(), operator, right.parse::<i64>()) {
        (Ok(left), "Gt", Ok(right)) => left > right,
        (Ok(left), "Lt", Ok(right)) => left < right,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn constraints(mut spec: Value) -> Constraints {
        spec["containers"] = json!([]);
        Constraints::of(&serde_json::from_value(spec).unwrap())
    }

    fn requiring(terms: Value) -> Constraints {
        let required =
            json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
        constraints(json!({"affinity": {"nodeAffinity": required}}))
    }

    fn node(name: &str, taints: Value) -> Node {
        let labels = [("memory".to_owned(), "80".to_owned())].into();
        Node {
            name: name.into(),
            labels,
            taints: serde_json::from_value(taints).unwrap(),
            ..Node::default()
        }
    }

    #[test]
    fn a_taint_bars_only_the_pods_that_do_not_tolerate_it() {
        let tainted = node("a", json!([{"key": "gpu", "value": "big", "effect": "NoSchedule"}]));
        let allows = |own| constraints(json!({"tolerations": [own]})).allow(&tainted);
        assert!(allows(json!({"operator": "Exists"})));
        assert!(allows(json!({"key": "gpu", "value": "big"})));
        assert!(!allows(json!({"key": "gpu", "value": "small"})));
        assert!(!allows(json!({"key": "gpu", "operator": "Exists", "effect": "NoExecute"})));
        let mild = json!([{"key": "x", "effect": "PreferNoSchedule"}, {"key": "gpuherd.io/cordoned", "effect": "NoSchedule"}]);
        assert!(constraints(json!({})).allow(&node("a", mild)));
    }

    #[test]
    fn any_term_will_do_and_a_pin_narrows_each() {
        let term = |operator, value| json!({"matchExpressions": [{"key": "memory", "operator": operator, "values": [value]}]});
        let [a, b] = ["a", "b"].map(|name| node(name, json!([])));
        assert!(!requiring(json!([term("Lt", "80"), term("NotIn", "80"), {}])).allow(&a));
        assert!(!constraints(json!({"nodeSelector": {"memory": "40"}})).allow(&a));
        let either = requiring(json!([term("Gt", "40"), term("In", "80"), {}]));
        assert_eq!(either.pinned_to("b")[2], NodeSelectorTerm::default());
        assert!(either.allow(&a) && either.allow(&b));
        for own in [either, constraints(json!({}))] {
            let pinned = requiring(json!(own.pinned_to("b")));
            assert!(!pinned.allow(&a) && pinned.allow(&b));
        }
    }
}
