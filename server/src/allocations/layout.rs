//! Numbers the pools, hosts and GPUs for the planner, and turns its parts back into names.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use gpuherd_scheduler::{
    GpuSet, Host, HostIndex, Job, Part, PoolName, Shape, Site, Status, WHOLE, millis,
};

use super::nodes::{self, ManagedNode};
use super::record::{Held, Record};
use super::request;
use super::terms::Terms;
use crate::telemetry::inventory::{Condition, Gpu, InventoriedHost, Slice, Standings};

pub struct Layout {
    pub site: Arc<Site>,
    /// For each host, by place.
    pub uuids: Vec<Vec<Arc<str>>>,
    /// Some allocation holds GPUs that are in no pool any more.
    pub has_strays: bool,
}

#[derive(Default)]
struct Builder {
    pools: BTreeMap<PoolName, Vec<HostIndex>>,
    hosts: Vec<Host>,
    uuids: Vec<Vec<Arc<str>>>,
    places: HashMap<Arc<str>, (HostIndex, usize)>,
    has_strays: bool,
    /// Connectors' hosts, each with how many of its slots cannot be used.
    unusable: Vec<(HostIndex, u32)>,
}

/// Whether each drains. A GPU's cordon goes with it to another host.
#[derive(Default)]
struct Cordons<'a> {
    by_host: HashMap<&'a str, bool>,
    by_uuid: HashMap<&'a str, bool>,
    /// On the host or on any of its GPUs.
    within_host: HashMap<&'a str, bool>,
}

/// What can be booked: a GPU, or one of its MIG slices.
struct Unit<'a> {
    gpu: &'a Gpu,
    uuid: &'a Arc<str>,
    profile: Option<&'a str>,
    /// Of one GPU's share of the CPUs and the memory. A GPU that has slices leaves its share to them.
    thousandths: u32,
    condition: Condition,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Present,
    Awaited,
    Silent,
}

impl Layout {
    /// With a job for each record that is live.
    pub fn new<'a>(
        terms: &Terms,
        (hosts, standings): (&HashMap<i64, InventoriedHost>, &Standings),
        records: impl Iterator<Item = &'a Record>,
    ) -> (Self, Vec<Job>) {
        let mut cordons = Cordons::default();
        for own in terms.cordons.values() {
            *cordons.within_host.entry(&own.host_id).or_default() |= own.drain;
            match &own.device {
                Some(uuid) => *cordons.by_uuid.entry(uuid).or_default() |= own.drain,
                None => *cordons.by_host.entry(&own.host_id).or_default() |= own.drain,
            }
        }
        let mut builder = Builder::default();
        let mut connected = HashSet::default();
        for (cluster, nodes) in &terms.clusters {
            nodes.iter().for_each(|node| builder.add_node(cluster, node, &cordons));
            connected.extend(nodes.iter().filter_map(|node| node.identity.agent.as_deref()));
        }
        // A GPU that has moved is listed by two hosts, and belongs to the one that reports.
        for (numbers, standing) in [
            (&standings.present, Standing::Present),
            (&standings.awaited, Standing::Awaited),
            (&standings.silent, Standing::Silent),
        ] {
            let hosts = numbers.iter().filter_map(|number| hosts.get(number));
            for host in hosts.filter(|host| !connected.contains(&*host.id)) {
                builder.add_host(host, standing, &cordons);
            }
        }
        let teams = HashMap::from_iter(terms.teams.keys().map(String::as_str).zip(0..));
        let job = |record: &Record| {
            let parts = record.progress.parts.iter().map(|held| builder.part(held)).collect();
            job(record, *teams.get(&*record.request.team)?, parts)
        };
        let jobs = Vec::from_iter(records.filter_map(job));
        builder.close_slots(&jobs);
        (builder.finish(terms), jobs)
    }

    pub fn held(&self, part: &Part) -> Held {
        let (host, uuids) = (&self.site.hosts[part.host], &self.uuids[part.host]);
        Held {
            host_id: Arc::clone(&host.id),
            host: Arc::clone(&host.name),
            pool: self.site.pools[host.pool].clone(),
            devices: part.gpus.places().map(|place| Arc::clone(&uuids[place])).collect(),
            release_by: part.release_by,
        }
    }
}

/// `None` once it has ended.
pub fn job(
    Record { id, request, progress, .. }: &Record,
    team: usize,
    parts: Vec<Part>,
) -> Option<Job> {
    let (reserved, since, evictions) = (progress.reserved, progress.since, progress.evictions);
    let tie = progress.tie.as_ref();
    let mut shape = Shape { group: tie.map(|tie| tie.group.clone()), ..request::shape(request) };
    shape.fraction.iter_mut().for_each(|own| own.profile = request::profile_name(*id, request));
    let new = Job::new(*id, team, Arc::new(shape), progress.submitted);
    Some(Job {
        priority: request.priority,
        grace: request.grace_seconds.map_or(new.grace, millis),
        time_limit: request.time_limit_seconds.map(millis),
        // A connector that is away must cost no job its GPUs.
        lease_until: tie.is_none().then_some(progress.lease_until),
        lingers: tie.is_some(),
        is_shielded: tie.is_some_and(|tie| tie.is_shielded),
        status: Status { phase: progress.phase?, reserved, since, evictions, parts },
        ..new
    })
}

impl<'a> Unit<'a> {
    fn all_of(gpu: &'a Gpu) -> impl Iterator<Item = Self> {
        let slices =
            gpu.slices.iter().map(move |Slice { uuid, profile, thousandths, condition }| Self {
                gpu,
                uuid,
                profile: Some(profile),
                thousandths: *thousandths,
                condition: *condition,
            });
        slices.chain([Self {
            gpu,
            uuid: &gpu.uuid,
            profile: None,
            thousandths: if gpu.slices.is_empty() { WHOLE } else { 0 },
            condition: gpu.condition,
        }])
    }

    fn kind(&self) -> (&'a str, Option<&'a str>) {
        (&self.gpu.model, self.profile)
    }
}

impl Builder {
    fn add_host(&mut self, host: &InventoriedHost, standing: Standing, cordons: &Cordons) {
        let (inventory, cluster) = (&host.inventory, host.tags.get("cluster"));
        let units = Vec::from_iter(inventory.gpus.iter().flat_map(Unit::all_of));
        for (model, profile) in BTreeSet::from_iter(units.iter().map(Unit::kind)) {
            let mut seen = HashSet::default();
            let is_own = |unit: &&Unit| {
                unit.kind() == (model, profile) && !self.places.contains_key(unit.uuid)
            };
            let own = units.iter().filter(is_own).filter(|unit| seen.insert(unit.uuid));
            let gpus = Vec::from_iter(own.take(GpuSet::CAPACITY));
            if gpus.is_empty() {
                continue;
            }
            let those = |is: &dyn Fn(&Unit) -> bool| {
                GpuSet::from_iter((0..gpus.len()).filter(|&at| is(gpus[at])))
            };
            let of_host = cordons.by_host.get(&*host.id);
            let drains = |unit: &Unit| of_host.max(cordons.by_uuid.get(&*unit.gpu.uuid)).copied();
            let is_ready =
                |unit: &Unit| standing == Standing::Present && unit.condition == Condition::Ready;
            let groups = HashSet::from_iter(gpus.iter().filter_map(|unit| unit.gpu.nvlink_group));
            let mut groups = Vec::from_iter(
                groups.into_iter().map(|group| those(&|unit| unit.gpu.nvlink_group == Some(group))),
            );
            groups.sort_unstable_by_key(|group| group.places().next());
            // Where a host is in two pools, each gets its share of the CPUs and the memory.
            let thousandths: u32 = gpus.iter().map(|unit| unit.thousandths).sum();
            let share = |all: u64| {
                (u128::from(all) * u128::from(thousandths)
                    / u128::from(WHOLE)
                    / inventory.gpus.len() as u128) as u64
            };
            let memory = gpus.iter().map(|unit| unit.gpu.memory_bytes).min().flatten();
            let entry = Host {
                id: Arc::clone(&host.id),
                name: Arc::clone(&host.name),
                pool: 0,
                tags: Arc::clone(&host.tags),
                installed: gpus.len() as u32,
                sliced: those(&|unit| unit.profile.is_none() && !unit.gpu.slices.is_empty()).len(),
                usable: those(&is_ready) - those(&|gpu| drains(gpu).is_some()),
                draining: those(&|gpu| drains(gpu) == Some(true)),
                lost: those(&|gpu| {
                    standing == Standing::Silent || gpu.condition == Condition::Missing
                }),
                nvlink_groups: groups,
                milli_cpus: inventory.cpu_count.map(|count| share(u64::from(count) * 1_000)),
                memory_bytes: inventory.memory_bytes.map(share),
                gpu_memory_bytes: memory.filter(|_| profile.is_none()),
                groups: None,
            };
            let pool =
                PoolName { cluster: cluster.cloned().unwrap_or_default(), model: model.into() };
            let pool = profile.map_or(pool.clone(), |profile| pool.of_slices(profile));
            let index =
                self.push(pool, entry, gpus.iter().map(|gpu| Arc::clone(gpu.uuid)).collect());
            self.places.extend(
                gpus.iter().enumerate().map(|(at, gpu)| (Arc::clone(gpu.uuid), (index, at))),
            );
        }
    }

    /// The cluster deals with a node that is down, so nothing on one is ever lost here.
    fn add_node(&mut self, cluster: &str, node: &ManagedNode, cordons: &Cordons) {
        let (id, count) =
            (nodes::host_id(cluster, &node.identity.name), node.gpus.min(GpuSet::CAPACITY as u32));
        let ids = [Some(&id), node.identity.agent.as_ref()].into_iter().flatten();
        let drains = ids.filter_map(|id| cordons.within_host.get(&**id)).max();
        let all_if = |holds: bool| GpuSet::first(if holds { count } else { 0 });
        let slots =
            Vec::from_iter((0..count).map(|place| Arc::<str>::from(nodes::slot(&id, place))));
        let host = Host {
            id: id.into(),
            name: node.identity.name.as_str().into(),
            tags: Arc::new(node.tags.clone()),
            installed: count,
            usable: all_if(drains.is_none()),
            draining: all_if(drains == Some(&true)),
            milli_cpus: node.milli_cpus,
            memory_bytes: node.memory_bytes,
            groups: Some(node.groups.clone()),
            ..Host::default()
        };
        let pool = PoolName { cluster: cluster.to_owned(), model: node.identity.model.clone() };
        let index = self.push(pool, host, slots.clone());
        self.places.extend(slots.into_iter().zip(0..).map(|(slot, at)| (slot, (index, at))));
        self.unusable.push((index, node.unusable_gpus.saturating_sub(node.gpus - count)));
    }

    /// Any slots will do, so those go first that no allocation has, and then those that are only claimed.
    fn close_slots(&mut self, jobs: &[Job]) {
        if self.unusable.iter().all(|&(_, count)| count == 0) {
            return;
        }
        let mut uses = vec![[GpuSet::default(); 2]; self.hosts.len()];
        for Job { status, .. } in jobs {
            status.parts.iter().for_each(|part| {
                uses[part.host][usize::from(status.phase.is_queued())] |= part.gpus
            });
        }
        for &(index, count) in &self.unusable {
            let ([held, claimed], usable) = (uses[index], &mut self.hosts[index].usable);
            let in_order = [*usable - held - claimed, claimed - held, held]
                .into_iter()
                .flat_map(GpuSet::places);
            *usable = *usable - in_order.take(count as usize).collect();
        }
    }

    fn push(&mut self, pool: PoolName, host: Host, uuids: Vec<Arc<str>>) -> HostIndex {
        self.pools.entry(pool).or_default().push(self.hosts.len());
        self.hosts.push(host);
        self.uuids.push(uuids);
        self.hosts.len() - 1
    }

    /// A part whose GPUs are not all where they were gets a host of its own, on which they are lost.
    /// Those that are still in a pool stay out of use there until it has let go of them.
    fn part(&mut self, held: &Held) -> Part {
        let found =
            Vec::from_iter(held.devices.iter().filter_map(|uuid| self.places.get(uuid).copied()));
        let release_by = held.release_by;
        if let Some(&(host, _)) = found.first()
            && self.hosts[host].id == held.host_id
            && found.iter().filter(|place| place.0 == host).count() == held.devices.len()
        {
            return Part {
                host,
                gpus: found.into_iter().map(|place| place.1).collect(),
                release_by,
            };
        }
        for (host, place) in found {
            self.hosts[host].usable = self.hosts[host].usable - GpuSet::only(place);
        }
        self.has_strays = true;
        let gpus = GpuSet::first(held.devices.len() as u32);
        let (id, name) = (Arc::clone(&held.host_id), Arc::clone(&held.host));
        let stray = Host { id, name, lost: gpus, ..Host::default() };
        Part { host: self.push(held.pool.clone(), stray, held.devices.clone()), gpus, release_by }
    }

    fn finish(mut self, terms: &Terms) -> Layout {
        // A pool that has lost all of its hosts still shows its shortfall.
        for quota in
            terms.teams.values().flat_map(|team| &team.quotas).filter(|quota| quota.gpus > 0)
        {
            self.pools.entry(PoolName::of(quota)).or_default();
        }
        for (pool, hosts) in self.pools.values().enumerate() {
            hosts.iter().for_each(|&host| self.hosts[host].pool = pool);
        }
        let (pools, teams) =
            (self.pools.into_keys().collect(), terms.teams.values().cloned().collect());
        let site = Arc::new(Site::new(terms.settings, pools, self.hosts, teams));
        Layout { site, uuids: self.uuids, has_strays: self.has_strays }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::telemetry::inventory::Inventory;

    fn gpu(index: u16, slices: u32) -> Gpu {
        let slice = |at: u32| Slice {
            uuid: format!("MIG-{index}-{at}").into(),
            profile: "2g.12gb".into(),
            thousandths: WHOLE / slices,
            condition: Condition::Ready,
        };
        Gpu {
            uuid: format!("GPU-{index}").into(),
            index,
            model: "A30".into(),
            nvlink_group: None,
            wiring: Default::default(),
            recovery_action: None,
            condition: if slices == 0 { Condition::Ready } else { Condition::Taken },
            memory_bytes: None,
            slices: (0..slices).map(slice).collect(),
        }
    }

    #[test]
    fn a_partly_sliced_host_offers_its_cpus_and_memory_once() {
        let gpus = vec![gpu(0, 2), gpu(1, 0), gpu(2, 0), gpu(3, 0)];
        let inventory = Inventory { gpus, cpu_count: Some(64), memory_bytes: Some(400) };
        let host =
            InventoriedHost { id: "a".into(), name: "a".into(), tags: Arc::default(), inventory };
        let mut builder = Builder::default();
        builder.add_host(&host, Standing::Present, &Cordons::default());
        let offer = |own: &Host| (own.installed, own.sliced, own.milli_cpus, own.memory_bytes);
        assert_eq!(
            Vec::from_iter(builder.hosts.iter().map(offer)),
            [(4, 1, Some(48_000), Some(300)), (2, 0, Some(16_000), Some(100))]
        );
    }
}
