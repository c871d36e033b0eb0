//! From the cluster's objects to a report.

use std::collections::{BTreeSet, HashMap};

use gpuherd_protocol::clusters::{self, Ask, Job, JobState, Report, System, Unit};
use gpuherd_protocol::scheduling::Reason;

use super::constraints::Constraints;
use super::gang::{self, Gang};
use super::kueue::{Admissions, Workload};
use super::memory::Memory;
use super::node::Node;
use super::pod::{self, Pod};
use super::settings::Settings;
use crate::groups::{Group, Groups};
use crate::trim;

/// The cluster at one moment.
pub struct Scene<'a> {
    pub settings: &'a Settings,
    /// By name.
    pub nodes: Vec<&'a Node>,
    /// Oldest first.
    pub pods: Vec<&'a Pod>,
    pub workloads: Vec<&'a Workload>,
    /// Unix seconds.
    pub now: i64,
}

/// A gang, with why gpuherd was not asked about it.
pub type Surveyed<'a> = (Gang<'a>, Option<Reason>);

pub fn survey<'a>(
    scene: &Scene<'a>,
    memory: &Memory,
    instance: String,
) -> (Report, Vec<Surveyed<'a>>) {
    let (mut groups, mut units, mut gangs) = (Groups::default(), Vec::new(), Vec::new());
    for gang in gang::gather(&scene.pods, scene.settings, scene.now) {
        let unit = unit(scene, &gang, memory, &mut groups);
        gangs.push((gang, unit.as_ref().err().cloned()));
        units.extend(unit);
    }
    let mut nodes = nodes(scene);
    groups.list_on(&mut nodes);
    let jobs = jobs(scene, &mut groups);
    let report = Report {
        system: System::Kubernetes,
        instance,
        reclaims_idle: false,
        nodes,
        jobs,
        omitted_jobs: 0,
        units,
    };
    (report, gangs)
}

fn unit(scene: &Scene, gang: &Gang, memory: &Memory, groups: &mut Groups) -> Result<Unit, Reason> {
    let (pods, ask) = match gang.holding.is_empty() {
        true => {
            memory.refusal(&gang.key).cloned().map_or(Ok(()), Err)?;
            let pods = gang.starters()?;
            (pods, Some(ask(scene, pods, memory.shunned_by(gang.lineage()), groups)?))
        }
        false => (&gang.holding[..], None),
    };
    Ok(Unit {
        key: gang.key.clone(),
        name: gang.name.clone(),
        jobs: pods.iter().map(|pod| pod.id()).collect(),
        shielded_by: memory.shield(&gang.key).filter(|_| ask.is_none()).map(|own| own.why.clone()),
        ask,
    })
}

fn ask(
    scene: &Scene,
    pods: &[&Pod],
    shunned: &BTreeSet<String>,
    groups: &mut Groups,
) -> Result<Ask, Reason> {
    let mut constraints = Vec::from_iter(pods.iter().filter_map(|pod| pod.constraints.as_deref()));
    constraints.sort_unstable_by_key(|own| own.digest);
    constraints.dedup_by_key(|own| own.digest);
    let group = scene.group(&constraints, shunned, groups);
    let nodes = match pods.len() {
        1 => Vec::new(),
        _ => Vec::from_iter(group.nodes.iter().map(|&at| scene.nodes[at])),
    };
    let ask = gang::ask(pods, &nodes, scene.settings)?;
    match group.nodes.len() {
        able if able >= ask.nodes as usize => Ok(Ask { group: groups.name(&group)?, ..ask }),
        _ if !shunned.is_empty() => {
            let names = Vec::from_iter(shunned.iter().take(10).cloned()).join(", ");
            let why = format!(
                "Its last pods did not start on {names}, and too few other nodes can take it. It is tried there again within 10 minutes."
            );
            Err(Reason::new("backing_off", why))
        }
        able => {
            let (needed, gpus, all) = (ask.nodes, ask.gpus_per_node, scene.nodes.len());
            let why = format!(
                "It needs nodes with room for {gpus} GPUs: {needed} of them. Its tolerations, node selector and affinity allow {able} of the {all} that have GPUs."
            );
            Err(Reason::new("impossible", why))
        }
    }
}

impl Scene<'_> {
    fn group(
        &self,
        constraints: &[&Constraints],
        shunned: &BTreeSet<String>,
        groups: &mut Groups,
    ) -> Group {
        let allow = |node: &Node| {
            !shunned.contains(&node.name) && constraints.iter().all(|own| own.allow(node))
        };
        let digests = Vec::from_iter(constraints.iter().map(|own| own.digest));
        groups.of((digests, shunned), || {
            (0..self.nodes.len()).filter(|&at| allow(self.nodes[at])).collect()
        })
    }

    fn some_node_for(&self, constraints: &Constraints, groups: &mut Groups) -> Option<String> {
        let group = self.group(&[constraints], &BTreeSet::new(), groups);
        group.nodes.first().map(|&at| self.nodes[at].name.clone())
    }
}

fn nodes(Scene { settings, nodes, pods, .. }: &Scene) -> Vec<clusters::Node> {
    let mut taken = HashMap::<&str, [u64; 2]>::new();
    for pod in pods.iter().filter(|pod| pod.admission.is_none()) {
        let Some(place) = pod.place() else { continue };
        let [cpus, bytes] = taken.entry(place).or_default();
        *cpus = cpus.saturating_add(pod.resources.milli_cpus);
        *bytes = bytes.saturating_add(pod.resources.memory_bytes);
    }
    let managed = !settings.managed.is_empty();
    let node = |node: &&Node| {
        let label = |key: &str| node.labels.get(key).filter(|value| !value.is_empty());
        let [cpus, bytes] = taken.get(&*node.name).copied().unwrap_or_default();
        let usable = if node.is_open { node.allocatable.gpus } else { 0 };
        let levels = settings.topology_labels.iter();
        clusters::Node {
            name: node.name.clone(),
            hostname: label("kubernetes.io/hostname").filter(|&name| *name != node.name).cloned(),
            gpus: node.installed_gpus,
            unusable_gpus: node.installed_gpus.saturating_sub(usable),
            model: label("nvidia.com/gpu.product").cloned(),
            managed,
            milli_cpus: managed.then(|| node.allocatable.milli_cpus.saturating_sub(cpus)),
            memory_bytes: managed.then(|| node.allocatable.memory_bytes.saturating_sub(bytes)),
            tags: trim::tags(levels.map(|(level, key)| (&**level, label(key).map(String::as_str)))),
            groups: Vec::new(),
        }
    };
    nodes.iter().map(node).collect()
}

fn jobs(scene: &Scene, groups: &mut Groups) -> Vec<Job> {
    let (admissions, mut jobs) = (Admissions::new(scene.workloads.iter().copied()), Vec::new());
    for pod in scene.pods.iter().filter(|pod| pod.resources.gpus > 0) {
        let state = match pod.node {
            None if pod.has_ended() || pod.is_terminating() => continue,
            None => JobState::Waiting,
            Some(_) if pod.has_ended() => JobState::Ended,
            Some(_) => JobState::Running,
        };
        let told = Some(&pod.told.reason.message).filter(|text| pod.is_gated() && !text.is_empty());
        jobs.push(Job {
            id: pod.id(),
            workload: None,
            name: pod.name.clone(),
            state,
            gpus: pod.resources.gpus,
            nodes: pod.node.as_deref().or(pod.place()).map(str::to_owned).into_iter().collect(),
            could_use: pod.constraints.as_ref().and_then(|own| scene.some_node_for(own, groups)),
            tags: pod::tags(&pod.namespace, &pod.labels),
            reason: told.or(pod.obstacle.as_ref()).cloned(),
            submitted_at: pod.created_at,
            eligible_at: admissions.queued_at(pod),
            started_at: pod.bound_at,
            ended_at: pod.ended_at,
        });
    }
    for (job, constraints) in scene.workloads.iter().filter_map(|own| own.waiting.as_ref()) {
        jobs.push(Job { could_use: scene.some_node_for(constraints, groups), ..job.clone() });
    }
    jobs
}
