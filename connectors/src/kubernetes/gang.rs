//! Managed pods, in the sets that start together. A pod by itself is a gang of one.

use std::collections::BTreeMap;

use gpuherd_protocol::clusters::Ask;
use gpuherd_protocol::scheduling::{Class, Reason, Strength, Topology};

use super::names;
use super::node::Node;
use super::pod::{self, Phase, Pod};
use super::resources::Resources;
use super::settings::{Defaults, Settings};
use crate::pace;

/// A pod on a dead node terminates for ever. This long past its grace, its gang goes on without it.
const ABANDON_SECONDS: i64 = 60;
const MOST_PODS: u32 = 10_000;

#[derive(Default)]
pub struct Gang<'a> {
    pub key: String,
    pub name: String,
    /// Admitted, and not yet off their nodes.
    pub holding: Vec<&'a Pod>,
    /// Behind the gate, oldest first.
    pub gated: Vec<&'a Pod>,
    succeeded: Vec<&'a Pod>,
}

/// The pods must be oldest first, and so are the gangs.
pub fn gather<'a>(pods: &[&'a Pod], settings: &Settings, now: i64) -> Vec<Gang<'a>> {
    let (mut gangs, mut places) = (Vec::<Gang>::new(), BTreeMap::new());
    let managed = pods
        .iter()
        .filter(|pod| pod.resources.gpus > 0 && settings.managed.contains_key(&pod.namespace));
    for &pod in managed {
        let by_controller = pod.label(names::GANG_SIZE).and(pod.controller.as_deref());
        let (key, name) = match (pod.label(names::GANG), by_controller) {
            (Some(gang), _) => {
                (format!("gang-{}/{gang}", pod.namespace), format!("{}/{gang}", pod.namespace))
            }
            (None, Some(uid)) => (format!("controller-{uid}"), format!("{pod} and its gang")),
            (None, None) => (pod.id(), pod.to_string()),
        };
        let at = *places.entry(key.clone()).or_insert_with(|| {
            gangs.push(Gang { key, ..Gang::default() });
            gangs.len() - 1
        });
        let gang = &mut gangs[at];
        match pod.admission {
            _ if pod.phase == Phase::Succeeded => gang.succeeded.push(pod),
            _ if pod.gone_by.is_some_and(|time| now > time + ABANDON_SECONDS) => continue,
            Some(_) if pod.place().is_some() => gang.holding.push(pod),
            None if pod.is_gated() && !pod.is_terminating() && !pod.has_ended() => {
                gang.gated.push(pod)
            }
            _ => continue,
        }
        if gang.name.is_empty() && pod.phase != Phase::Succeeded {
            gang.name = name;
        }
    }
    gangs.retain(|gang| !gang.name.is_empty());
    gangs
}

impl<'a> Gang<'a> {
    /// The same for the pods that replace these.
    pub fn lineage(&self) -> &str {
        let first = self.holding.iter().chain(&self.gated).next();
        first
            .filter(|pod| pod.id() == self.key)
            .and_then(|pod| pod.controller.as_deref())
            .unwrap_or(&self.key)
    }

    /// Those that are admitted and have not been told to stop.
    pub fn active(&self) -> impl Iterator<Item = &'a Pod> {
        self.holding.iter().copied().filter(|pod| !pod.is_terminating())
    }

    pub fn lacks_pods(&self) -> bool {
        self.active()
            .next()
            .is_some_and(|pod| size(pod).is_ok_and(|size| self.active().count() < size))
    }

    /// The gated pods that would start together, once there are enough.
    pub fn starters(&self) -> Result<&[&'a Pod], Reason> {
        let Some(&first) = self.gated.first() else { return Ok(&[]) };
        let size = size(first)?;
        let is_sibling =
            |pod: &&&Pod| pod.controller.is_some() && pod.controller == first.controller;
        // The last pods of a Job cannot wait for those that have done their part.
        let done = self.succeeded.iter().filter(is_sibling).count() % size;
        if self.gated.len() + done < size {
            let why = format!(
                "Its gang has {} of its {size} pods, and starts only with all of them.",
                self.gated.len()
            );
            return Err(Reason::new("gang_incomplete", why));
        }
        let starters = &self.gated[..size.min(self.gated.len())];
        let mut gates = starters.iter().flat_map(|pod| &pod.gates);
        if let Some(gate) = gates.find(|&gate| gate != names::GATE) {
            return Err(Reason::new(
                "other_gate",
                format!("It is queued once the scheduling gate {gate} is off."),
            ));
        }
        let terms = |pod: &'a Pod| {
            let labels = [names::CLASS, names::PRIORITY, names::GANG_SIZE, names::TOPOLOGY];
            (
                pod.resources.gpus,
                labels.map(|key| pod.label(key)),
                pod::tags("", &pod.labels).remove("team"),
            )
        };
        match starters.iter().find(|pod| terms(pod) != terms(first)) {
            Some(odd) => Err(bad_label(format!(
                "The pods of a gang need the same number of GPUs and the same gpuherd.io labels, and {} differs from {}.",
                odd.name, first.name
            ))),
            None => Ok(starters),
        }
    }
}

/// For pods that start together, on some of these nodes. The group is left to the caller.
pub fn ask(pods: &[&Pod], nodes: &[&Node], settings: &Settings) -> Result<Ask, Reason> {
    let Some(&first) = pods.first() else { return Ok(Ask::default()) };
    let most = |of: fn(&Pod) -> u64| pods.iter().map(|pod| of(pod)).max().unwrap_or(0);
    let each = Resources {
        gpus: first.resources.gpus,
        milli_cpus: most(|pod| pod.resources.milli_cpus),
        memory_bytes: most(|pod| pod.resources.memory_bytes),
    };
    let is_solitary =
        pods.iter().any(|pod| pod.constraints.as_ref().is_some_and(|own| own.is_solitary));
    let per_node = if is_solitary { 1 } else { pods_per_node(pods.len() as u32, each, nodes) };
    let grace = most(|pod| pod.grace_seconds.into()) as u32;
    let priority = first.label(names::PRIORITY).map(|text| {
        priority(text).ok_or_else(|| {
            not_like(
                names::PRIORITY,
                text,
                "a number from 0 to 1000, or from minus-1 to minus-1000",
            )
        })
    });
    Ok(Ask {
        class: class(first, settings.managed.get(&first.namespace))?,
        priority: priority.transpose()?.unwrap_or(0),
        nodes: pods.len() as u32 / per_node,
        gpus_per_node: each.gpus.saturating_mul(per_node),
        milli_cpus_per_node: each.milli_cpus.saturating_mul(per_node.into()),
        memory_bytes_per_node: each.memory_bytes.saturating_mul(per_node.into()),
        group: String::new(),
        topology: topology(first)?.filter(|_| pods.len() as u32 > per_node),
        grace_seconds: Some(grace + pace::overhead_seconds(settings.interval_seconds)),
    })
}

/// As many as fit and divide the gang evenly, since an allocation takes the same from each host.
fn pods_per_node(pods: u32, each: Resources, nodes: &[&Node]) -> u32 {
    let fitting = |count: u32| {
        let fits = |one: u64, all: u64| one.saturating_mul(count.into()) <= all;
        let roomy = nodes.iter().filter(|node| {
            fits(each.gpus.into(), node.installed_gpus.into())
                && fits(each.milli_cpus, node.allocatable.milli_cpus)
                && fits(each.memory_bytes, node.allocatable.memory_bytes)
        });
        roomy.count() as u32 >= pods / count
    };
    (2..=pods.min(64))
        .rev()
        .find(|&count| pods.is_multiple_of(count) && fitting(count))
        .unwrap_or(1)
}

fn size(pod: &Pod) -> Result<usize, Reason> {
    match (pod.label(names::GANG_SIZE), pod.label(names::GANG)) {
        (None, None) => Ok(1),
        (None, Some(_)) => Err(bad_label(format!(
            "It has the label {}, and needs {} too.",
            names::GANG,
            names::GANG_SIZE
        ))),
        (Some(_), None) if pod.controller.is_none() => Err(bad_label(format!(
            "With no controller, it needs the label {} to name its gang.",
            names::GANG
        ))),
        (Some(text), _) => (text.parse().ok().filter(|size| (1..=MOST_PODS).contains(size)))
            .map(|size| size as usize)
            .ok_or_else(|| {
                not_like(names::GANG_SIZE, text, &format!("a number from 1 to {MOST_PODS}"))
            }),
    }
}

/// Nothing brings back a pod that has no controller, so it borrows only if its own label says so.
fn class(pod: &Pod, defaults: Option<&Defaults>) -> Result<Class, Reason> {
    match pod.label(names::CLASS) {
        Some(text) => Class::named(text)
            .ok_or_else(|| not_like(names::CLASS, text, "auto, reserved or elastic")),
        None if pod.controller.is_none() => Ok(Class::Reserved),
        None => Ok(defaults.and_then(|own| own.class).unwrap_or_default()),
    }
}

/// A label's value cannot begin with a minus sign.
fn priority(text: &str) -> Option<i32> {
    let (sign, digits) = text.strip_prefix("minus-").map_or((1, text), |digits| (-1, digits));
    digits.parse::<u16>().ok().filter(|&size| size <= 1_000).map(|size| sign * i32::from(size))
}

/// Without the label, a gang is kept close together if that is free.
fn topology(pod: &Pod) -> Result<Option<Topology>, Reason> {
    let (required, none) = (Some(Strength::Required), Topology::default());
    Ok(Some(match pod.label(names::TOPOLOGY) {
        None => Topology { rack: Some(Strength::Preferred), ..none },
        Some("rack") => Topology { rack: required, ..none },
        Some("block") => Topology { block: required, ..none },
        Some("zone") => Topology { zone: required, ..none },
        Some(text) => return Err(not_like(names::TOPOLOGY, text, "rack, block or zone")),
    }))
}

fn not_like(label: &str, value: &str, expected: &str) -> Reason {
    bad_label(format!("The label {label} is {value:?}. Make it {expected}."))
}

fn bad_label(why: String) -> Reason {
    Reason::new("bad_label", why)
}
