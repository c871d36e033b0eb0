//! Brings a cluster's allocations into line with its connector's report. An allocation is made for a unit that
//! asks, lasts while the unit is listed, and keeps its GPUs after notice until the unit asks again or is gone.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use gpuherd_protocol::clusters::{Ask, Job, Node, Report, Unit};
use gpuherd_protocol::scheduling::{Reason, Request, State as Stage};
use gpuherd_scheduler::{JobId, Phase};

use super::nodes::{Agents, Identity, ManagedNode};
use super::record::{Held, Record, Tie};
use super::state::State;
use super::teams::no_such_team;
use super::terms::Edited;
use crate::error::{Error, Result};
use crate::ownership::{RuleBook, TEAM};

/// What a report came to, before the plan.
#[derive(Default)]
pub(super) struct Reconciled {
    /// In the report's order.
    pub nodes: Vec<Identity>,
    /// By key: its allocation, or why it can have none.
    pub units: BTreeMap<String, Result<JobId, Reason>>,
}

/// A unit, with what the report says of its jobs.
struct Listed<'a> {
    unit: &'a Unit,
    jobs: Vec<&'a Job>,
    /// While it asks.
    request: Option<Request>,
}

impl State {
    pub(super) fn reconcile(
        &mut self,
        cluster: &str,
        report: &Report,
        rules: &RuleBook,
    ) -> Reconciled {
        let jobs = HashMap::from_iter(report.jobs.iter().map(|job| (&job.id, job)));
        let listed = Vec::from_iter(report.units.iter().map(|unit| {
            let jobs = Vec::from_iter(unit.jobs.iter().filter_map(|id| jobs.get(id).copied()));
            let request = unit
                .ask
                .as_ref()
                .zip(jobs.first())
                .map(|(ask, job)| self.request(cluster, unit, ask, job, rules));
            Listed { unit, jobs, request }
        }));
        let mut others = self.allocations_in(cluster);
        let cordoned = self.cordoned_nodes(cluster);
        let open = report
            .nodes
            .iter()
            .filter(|node| node.unusable_gpus < node.gpus && !cordoned.contains_key(&node.name));
        let open = HashMap::from_iter(open.map(|node| (&*node.name, node)));
        let kept = Vec::from_iter(listed.iter().map(|own| {
            let id = *others
                .get(&own.unit.key)
                .filter(|id| own.is_served_by(&self.records[id], &open))?;
            others.remove(&own.unit.key).and(Some(id))
        }));

        let booked = listed
            .iter()
            .zip(&kept)
            .filter(|(_, id)| id.is_some())
            .flat_map(|(own, _)| &own.unit.jobs);
        let nodes = self.set_nodes(cluster, report, &booked.collect());
        others
            .into_values()
            .for_each(|id| self.end(id, "Its job has ended, or no longer asks for this.".into()));
        let (mut units, mut last_refused) =
            (BTreeMap::new(), None::<(Option<&Ask>, String, Reason)>);
        for (own, id) in listed.iter().zip(kept) {
            let outcome = match (id, &own.request) {
                (Some(id), _) => Ok(self.keep_up(id, own, report.reclaims_idle)),
                (None, None) => continue,
                // The tasks of an array come one after another, and finding a misfit takes long.
                (None, Some(request)) => match &last_refused {
                    Some((ask, team, why))
                        if *ask == own.unit.ask.as_ref() && *team == request.team =>
                    {
                        Err(why.clone())
                    }
                    _ => self.ask(request.clone(), own.tie(report.reclaims_idle)).inspect_err(
                        |why| {
                            last_refused =
                                Some((own.unit.ask.as_ref(), request.team.clone(), why.clone()));
                        },
                    ),
                },
            };
            units.insert(own.unit.key.clone(), outcome);
        }
        // Work that is long past its notice sets no deadline of its own.
        self.needs_plan |= !units.is_empty();
        Reconciled { nodes, units }
    }

    /// Ends its allocations, and takes its nodes out of the pools.
    pub fn forget_cluster(&mut self, cluster: &str) {
        for id in self.allocations_in(cluster).into_values() {
            self.end(id, "Its cluster was removed from gpuherd.".into());
        }
        self.replace_nodes(cluster, Vec::new());
    }

    /// Each workload that the idle policy may stop, by its cluster and its id, with its allocation.
    pub fn reclaimable(&self) -> impl Iterator<Item = ((String, String), JobId)> {
        let tied = self
            .records
            .values()
            .filter_map(|record| Some((record, record.progress.tie.as_ref()?)));
        tied.filter(|(_, tie)| tie.reclaims_idle).flat_map(|(record, tie)| {
            let cluster = record.request.cluster.clone().unwrap_or_default();
            tie.workloads.iter().map(move |id| ((cluster.clone(), id.clone()), record.id))
        })
    }

    /// The live ones, by key.
    fn allocations_in(&self, cluster: &str) -> BTreeMap<String, JobId> {
        let is_here = |record: &&Record| {
            record.request.cluster.as_deref() == Some(cluster) && record.state() != Stage::Ended
        };
        let keyed = |record: &Record| Some((record.progress.tie.as_ref()?.key.clone(), record.id));
        self.records.values().filter(is_here).filter_map(keyed).collect()
    }

    /// Its team is its own tag, else by the team rules, else the one that is named as its namespace or account.
    fn request(
        &self,
        cluster: &str,
        unit: &Unit,
        ask: &Ask,
        job: &Job,
        rules: &RuleBook,
    ) -> Request {
        let mut tags = rules.apply(&job.tags, self.head.alive_at / 1_000).into_owned();
        let namesake = || tags.get("namespace").or(tags.get("account")).cloned();
        let team = tags.get(TEAM).cloned().or_else(namesake).unwrap_or_default();
        tags.remove(TEAM);
        Request {
            team,
            class: ask.class,
            gpus_per_host: ask.gpus_per_node,
            hosts: Some(ask.nodes),
            cpus_per_host: (ask.milli_cpus_per_node > 0)
                .then(|| ask.milli_cpus_per_node as f64 / 1e3),
            memory_bytes_per_host: Some(ask.memory_bytes_per_node).filter(|&bytes| bytes > 0),
            cluster: Some(cluster.to_owned()),
            topology: ask.topology,
            priority: ask.priority,
            grace_seconds: ask.grace_seconds,
            name: Some(unit.name.clone()),
            tags,
            ..Request::default()
        }
    }

    fn ask(&mut self, request: Request, tie: Tie) -> Result<JobId, Reason> {
        if request.team.is_empty() {
            let why = "It has no team. Give it an account, or add a team rule for it in gpuherd's settings.";
            return Err(Reason::new("unknown_team", why));
        }
        if !self.terms.teams.contains_key(&request.team) {
            let why = no_such_team(&request.team, self.terms.teams.values());
            return Err(Reason::new("unknown_team", format!("In gpuherd {why}.")));
        }
        self.enqueue(request, None, Some(tie)).map_err(|error| match error {
            Error::Conflict(why) => Reason::new("queue_full", format!("In gpuherd {why}.")),
            other => Reason::new("impossible", format!("It cannot run: {other}.")),
        })
    }

    fn keep_up(&mut self, id: JobId, listed: &Listed, reclaims_idle: bool) -> JobId {
        let (Some(old), mut new) = (&self.records[&id].progress.tie, listed.tie(reclaims_idle))
        else {
            return id;
        };
        new.group.clone_from(&old.group);
        new.note = old.note.clone().filter(|_| listed.request.is_none());
        let is_news = new.is_shielded != old.is_shielded;
        if new != *old
            && let Some(record) = self.edit(id)
        {
            record.progress.tie = Some(new);
        }
        if is_news {
            self.shield(id, listed.unit.shielded_by.as_deref());
        }
        if listed.request.is_some() && self.records[&id].state() == Stage::Releasing {
            self.tell(|planner| planner.confirm(id));
        }
        id
    }

    /// A preemption that the cluster refuses is taken back, and its claimant looks for other victims.
    fn shield(&mut self, id: JobId, by: Option<&str>) {
        let Some(Record { progress, .. }) = self.edit(id) else { return };
        let reason = by
            .map_or(Reason::new("unshielded", "Its cluster would now let it be evicted."), |why| {
                Reason::new("shielded", format!("Its cluster refuses to evict it: {why}"))
            });
        progress.version += 1;
        if by.is_some()
            && progress.phase == Some(Phase::Yielding)
            && progress.reason.code == "preempted"
        {
            (progress.phase, progress.evictions) =
                (Some(Phase::Running), progress.evictions.saturating_sub(1));
            progress.parts.iter_mut().for_each(|part| part.release_by = None);
        }
        if progress.phase == Some(Phase::Running) {
            progress.reason = reason.clone();
        }
        self.log(&reason.code.clone(), None, Some(id), reason);
        self.rebuild();
    }

    /// `booked` are the jobs that have an allocation. Any other that holds GPUs makes those unusable.
    fn set_nodes(
        &mut self,
        cluster: &str,
        report: &Report,
        booked: &HashSet<&String>,
    ) -> Vec<Identity> {
        let mut taken = HashMap::<&str, u32>::default();
        for (node, gpus) in
            report.jobs.iter().filter(|job| !booked.contains(&job.id)).flat_map(Job::holdings)
        {
            taken.entry(node).and_modify(|sum| *sum = sum.saturating_add(gpus)).or_insert(gpus);
        }
        let here = self
            .records
            .values()
            .filter(|record| record.request.cluster.as_deref() == Some(cluster));
        let in_use = HashSet::from_iter(here.flat_map(Record::held).map(|held| &*held.host));
        let before = self.terms.clusters.get(cluster).into_iter().flatten();
        let before = HashMap::from_iter(before.map(|node| (&*node.identity.name, node.gpus)));
        let agents = Agents::in_cluster(&self.hosts, cluster);
        let identities = Vec::from_iter(report.nodes.iter().map(|node| agents.identify(node)));
        let managed = |(node, identity): (&Node, &Identity)| {
            // A device plugin that restarts lists no GPUs for a moment, and running work must not lose its own.
            let had = before
                .get(&*node.name)
                .copied()
                .filter(|_| node.gpus == 0 || in_use.contains(&*node.name));
            let gpus = node.gpus.max(had.unwrap_or(0));
            let usable = node.gpus.saturating_sub(node.unusable_gpus);
            let mut tags = agents.of(node).map(|host| (*host.tags).clone()).unwrap_or_default();
            tags.extend(node.tags.clone());
            ManagedNode {
                identity: identity.clone(),
                gpus,
                unusable_gpus: gpus
                    - usable.saturating_sub(taken.get(&*node.name).copied().unwrap_or(0)),
                milli_cpus: node.milli_cpus,
                memory_bytes: node.memory_bytes,
                tags,
                groups: node.groups.iter().cloned().collect(),
            }
        };
        let nodes = report
            .nodes
            .iter()
            .zip(&identities)
            .filter(|(node, _)| node.managed)
            .map(managed)
            .collect();
        self.replace_nodes(cluster, nodes);
        identities
    }

    fn replace_nodes(&mut self, cluster: &str, nodes: Vec<ManagedNode>) {
        if self.terms.clusters.get(cluster).map_or(&[][..], Vec::as_slice) == nodes {
            return;
        }
        self.rebuild();
        self.changes.terms.insert(Edited::Cluster(cluster.to_owned()));
        match nodes.is_empty() {
            true => self.terms.clusters.remove(cluster),
            false => self.terms.clusters.insert(cluster.to_owned(), nodes),
        };
    }
}

impl Listed<'_> {
    /// One that asks must still ask for the same, and be able to start where it was put. One that has
    /// started must be there.
    fn is_served_by(&self, record: &Record, open: &HashMap<&str, &Node>) -> bool {
        let (Some(request), Some(ask)) = (&self.request, &self.unit.ask) else {
            let hosts = HashSet::from_iter(record.held().iter().map(|held| &*held.host));
            let mut holdings = self.jobs.iter().flat_map(|job| job.holdings());
            return !hosts.is_empty() && holdings.all(|(node, _)| hosts.contains(node));
        };
        let terms = |own: &Request| Request { name: None, tags: BTreeMap::new(), ..own.clone() };
        let can_take = |held: &Held| {
            open.get(&*held.host).is_some_and(|node| node.groups.contains(&ask.group))
        };
        (record.state() != Stage::Running || record.held().iter().all(can_take))
            && record.progress.tie.as_ref().is_some_and(|tie| tie.group == ask.group)
            && terms(request) == terms(&record.request)
    }

    fn tie(&self, reclaims_idle: bool) -> Tie {
        Tie {
            key: self.unit.key.clone(),
            group: self.unit.ask.as_ref().map(|ask| ask.group.clone()).unwrap_or_default(),
            workloads: self.jobs.iter().map(|job| job.workload().to_owned()).collect(),
            is_shielded: self.unit.shielded_by.is_some(),
            reclaims_idle,
            note: None,
        }
    }
}
