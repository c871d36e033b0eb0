//! From gpuherd's orders to what is done in the cluster. Each step can be cut off and taken again.

use std::collections::{BTreeMap, HashSet};

use gpuherd_protocol::clusters::{Action, Order, Orders};
use gpuherd_protocol::scheduling::Reason;

use super::gang::Gang;
use super::memory::Memory;
use super::node::Node;
use super::pod::{Phase, Pod};
use super::survey::{Scene, Surveyed};
use crate::pace::{self, MOST_EXPLAINED_IN_A_PASS};

/// So that a flood of starts delays no notice. A gang is never split for it.
const MOST_ADMITTED_IN_A_PASS: usize = 500;
/// Events are dropped after an hour.
const REPEAT_SECONDS: i64 = 2_700;

#[derive(Debug)]
pub enum Step<'a> {
    /// With no reason, the cordon comes off.
    Cordon {
        node: &'a Node,
        reason: Option<&'a str>,
    },
    /// None is evicted unless it seems that all can be.
    Evict {
        gang: &'a str,
        pods: Vec<&'a Pod>,
        grace_seconds: Option<u32>,
        reason: Reason,
    },
    /// Asks whether they could be evicted by now.
    TestShield {
        gang: &'a str,
        pods: Vec<&'a Pod>,
    },
    Admit {
        gang: &'a str,
        pod: &'a Pod,
        node: &'a str,
        order: &'a Order,
    },
    /// It has the gate and asks for no GPU.
    Ungate {
        pod: &'a Pod,
    },
    Explain {
        pod: &'a Pod,
        reason: Reason,
    },
}

struct Planner<'a, 'm> {
    scene: &'a Scene<'a>,
    memory: &'m mut Memory,
    stops: Vec<Step<'a>>,
    starts: Vec<Step<'a>>,
    words: Vec<(&'a Pod, Reason)>,
}

/// The most urgent first.
pub fn plan<'a>(
    scene: &'a Scene,
    gangs: &'a [Surveyed],
    orders: &'a Orders,
    memory: &mut Memory,
) -> Vec<Step<'a>> {
    if scene.settings.managed.is_empty() {
        return Vec::new();
    }
    let mut planner =
        Planner { scene, memory, stops: Vec::new(), starts: Vec::new(), words: Vec::new() };
    for (gang, problem) in gangs {
        match (problem, orders.units.get(&gang.key)) {
            (Some(problem), _) => planner.explain(&gang.gated, problem),
            (None, order) => planner.follow(gang, order),
        }
    }
    let Planner { stops, starts, mut words, .. } = planner;
    let cordons = scene.nodes.iter().filter_map(|&node| {
        let reason = orders.cordons.get(&node.name).map(String::as_str);
        (node.cordon.as_deref() != reason).then_some(Step::Cordon { node, reason })
    });
    let strays = scene.pods.iter().filter(|pod| {
        pod.resources.gpus == 0
            && pod.is_gated()
            && scene.settings.managed.contains_key(&pod.namespace)
    });
    words.sort_by_key(|(pod, reason)| (pod.told.reason.code == reason.code, pod.told.at));
    let words = words.into_iter().take(MOST_EXPLAINED_IN_A_PASS);
    (cordons.chain(stops).chain(starts))
        .chain(strays.map(|pod| Step::Ungate { pod }))
        .chain(words.map(|(pod, reason)| Step::Explain { pod, reason }))
        .collect()
}

impl<'a> Planner<'a, '_> {
    fn follow(&mut self, gang: &'a Gang, order: Option<&'a Order>) {
        match order {
            None => self.watch_start(gang),
            Some(order) if order.action == Action::Wait => self.explain(&gang.gated, &order.reason),
            Some(order) if order.action == Action::Run => self.run(gang, order),
            Some(order) => {
                let overhead = pace::overhead_seconds(self.scene.settings.interval_seconds);
                let grace = pace::own_grace_seconds(order.grace_seconds, overhead);
                self.evict(gang, gang.active().collect(), Some(grace), order.reason.clone());
            }
        }
        if let Some(shield) = self.memory.shield(&gang.key) {
            let reason = Reason::new(
                "eviction_refused",
                format!("gpuherd needs its GPUs, and cannot evict it: {}", shield.why),
            );
            self.explain(&gang.holding, &reason);
        } else if let Some(note) =
            order.filter(|own| own.action == Action::Run).and_then(|own| own.note.as_ref())
        {
            let untold = gang.active().filter(|pod| pod.told.reason != *note);
            self.words.extend(untold.map(|pod| (pod, note.clone())));
        }
    }

    fn run(&mut self, gang: &'a Gang, order: &'a Order) {
        let refusal = self.memory.refusal(&gang.key).cloned();
        let places = if refusal.is_some() { Vec::new() } else { places(gang, order) };
        let beyond = || {
            Reason::new(
                "gang_full",
                "Its gang has all the pods that it can have. It takes the place of one that ends.",
            )
        };
        let placed = HashSet::<&str>::from_iter(places.iter().map(|(pod, _)| &*pod.uid));
        let spare =
            Vec::from_iter(gang.gated.iter().copied().filter(|pod| !placed.contains(&*pod.uid)));
        if !spare.is_empty() {
            self.explain(&spare, &refusal.unwrap_or_else(beyond));
        }
        if let Some((pod, node)) = places.iter().find(|(pod, node)| !self.can_take(node, pod)) {
            let why = format!(
                "{node} can no longer take {}, so its gang starts again elsewhere.",
                pod.name
            );
            self.evict(gang, gang.active().collect(), None, Reason::new("rolled_back", why));
        } else if places.is_empty() {
            self.watch_start(gang);
        } else if self.starts.len() < MOST_ADMITTED_IN_A_PASS {
            self.starts.extend(places.into_iter().map(|(pod, node)| Step::Admit {
                gang: &gang.key,
                pod,
                node,
                order,
            }));
        }
        if self.memory.shield(&gang.key).is_some_and(|own| !own.is_partial)
            && self.memory.may_try_to_evict(&gang.key, self.scene.now)
            && !self.is_evicting(gang)
        {
            self.stops.push(Step::TestShield { gang: &gang.key, pods: gang.active().collect() });
        }
    }

    fn can_take(&self, name: &str, pod: &Pod) -> bool {
        let nodes = &self.scene.nodes;
        let node = nodes.binary_search_by_key(&name, |node| &node.name).ok().map(|at| nodes[at]);
        node.is_some_and(|node| {
            node.is_open
                && node.cordon.is_none()
                && pod.constraints.iter().all(|own| own.allow(node))
        })
    }

    /// A lone pod that has its node may take as long as it likes to pull its image.
    fn watch_start(&mut self, gang: &'a Gang) {
        let (now, seconds) = (self.scene.now, i64::from(self.scene.settings.start_seconds));
        let is_alone = gang.holding.len() == 1;
        let is_overdue =
            |pod: &Pod| pod.admission.as_ref().is_some_and(|own| (now - own.at).abs() >= seconds);
        let is_stuck = |pod: &&Pod| {
            pod.phase == Phase::Pending && (!is_alone || pod.node.is_none()) && is_overdue(pod)
        };
        let (stuck, started): (Vec<_>, Vec<_>) = gang.active().partition(is_stuck);
        let is_broken = started.iter().all(|pod| is_overdue(pod))
            && gang.gated.first().is_some_and(|pod| now - pod.created_at.timestamp() >= seconds)
            && gang.lacks_pods();
        let why = match stuck.first() {
            Some(pod) => {
                let obstacle =
                    pod.obstacle.as_ref().map(|why| format!(" {why}")).unwrap_or_default();
                format!(
                    "{} did not start on {} within {seconds} s.{obstacle}",
                    pod.name,
                    pod.place().unwrap_or_default()
                )
            }
            None if is_broken => format!("Its gang could not be made whole within {seconds} s."),
            None => return,
        };
        self.memory.shun(
            gang.lineage(),
            stuck.iter().filter_map(|pod| pod.place()).map(str::to_owned),
            now,
        );
        // The stuck ones go last, so that a rollback that is cut off is still due.
        self.evict(gang, [started, stuck].concat(), None, Reason::new("rolled_back", why));
    }

    fn evict(
        &mut self,
        gang: &'a Gang,
        pods: Vec<&'a Pod>,
        grace_seconds: Option<u32>,
        reason: Reason,
    ) {
        if !pods.is_empty() && self.memory.may_try_to_evict(&gang.key, self.scene.now) {
            self.stops.push(Step::Evict { gang: &gang.key, pods, grace_seconds, reason });
        }
    }

    fn is_evicting(&self, gang: &Gang) -> bool {
        matches!(self.stops.last(), Some(Step::Evict { gang: key, .. }) if *key == gang.key)
    }

    fn explain(&mut self, pods: &[&'a Pod], reason: &Reason) {
        let now = self.scene.now;
        let is_due = |pod: &&&Pod| {
            pod.told.is_outdated_by(reason, now) || now - pod.told.at >= REPEAT_SECONDS
        };
        self.words.extend(pods.iter().filter(is_due).map(|&pod| (pod, reason.clone())));
    }
}

/// A node for each gated pod that the allocation has room for. That also completes a gang whose admission
/// was cut off, and replaces a pod that failed. Nothing joins a gang that is all on its way out.
fn places<'a>(gang: &Gang<'a>, order: &'a Order) -> Vec<(&'a Pod, &'a str)> {
    if gang.gated.is_empty() || !gang.holding.is_empty() && gang.active().next().is_none() {
        return Vec::new();
    }
    let mut room =
        BTreeMap::from_iter(order.nodes.iter().map(|node| (&**node, order.gpus_per_node)));
    for pod in &gang.holding {
        if let Some(gpus) = pod.place().and_then(|node| room.get_mut(node)) {
            *gpus = gpus.saturating_sub(pod.resources.gpus);
        }
    }
    let place = |&pod: &&'a Pod| {
        let (&node, gpus) = room.iter_mut().find(|(_, gpus)| **gpus >= pod.resources.gpus)?;
        *gpus -= pod.resources.gpus;
        Some((pod, node))
    };
    gang.gated.iter().filter(|pod| pod.gates.len() == 1).filter_map(place).collect()
}
