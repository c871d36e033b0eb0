//! Numbers the pools, hosts and GPUs for the planner, and turns its parts back into names.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use gpuherd_scheduler::{GpuSet, Host, HostIndex, Job, Part, PoolName, Site, Status, millis};

use super::record::{Held, Record};
use super::request;
use super::terms::Terms;
use crate::telemetry::inventory::{Condition, Gpu, InventoriedHost, Standings};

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
}

/// Whether each drains. A GPU's cordon goes with it to another host.
#[derive(Default)]
struct Cordons<'a> {
    by_host: HashMap<&'a str, bool>,
    by_uuid: HashMap<&'a str, bool>,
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
            match &own.device {
                Some(uuid) => *cordons.by_uuid.entry(uuid).or_default() |= own.drain,
                None => *cordons.by_host.entry(&own.host_id).or_default() |= own.drain,
            }
        }
        let mut builder = Builder::default();
        // A GPU that has moved is listed by two hosts, and belongs to the one that reports.
        for (numbers, standing) in [
            (&standings.present, Standing::Present),
            (&standings.awaited, Standing::Awaited),
            (&standings.silent, Standing::Silent),
        ] {
            for host in numbers.iter().filter_map(|number| hosts.get(number)) {
                builder.add_host(host, standing, &cordons);
            }
        }
        let teams = HashMap::from_iter(terms.teams.keys().map(String::as_str).zip(0..));
        let job = |record: &Record| {
            let parts = record.progress.parts.iter().map(|held| builder.part(held)).collect();
            job(record, *teams.get(&*record.request.team)?, parts)
        };
        let jobs = records.filter_map(job).collect();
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
    let new = Job::new(*id, team, Arc::new(request::shape(request)), progress.submitted);
    Some(Job {
        priority: request.priority,
        grace: request.grace_seconds.map_or(new.grace, millis),
        time_limit: request.time_limit_seconds.map(millis),
        lease_until: Some(progress.lease_until),
        status: Status { phase: progress.phase?, reserved, since, evictions, parts },
        ..new
    })
}

impl Builder {
    fn add_host(&mut self, host: &InventoriedHost, standing: Standing, cordons: &Cordons) {
        let (inventory, cluster) = (&host.inventory, host.tags.get("cluster"));
        for model in BTreeSet::from_iter(inventory.gpus.iter().map(|gpu| &gpu.model)) {
            let is_own = |gpu: &&Gpu| gpu.model == *model && !self.places.contains_key(&gpu.uuid);
            let gpus = Vec::from_iter(inventory.gpus.iter().filter(is_own).take(GpuSet::CAPACITY));
            if gpus.is_empty() {
                continue;
            }
            let those = |is: &dyn Fn(&Gpu) -> bool| {
                GpuSet::from_iter((0..gpus.len()).filter(|&at| is(gpus[at])))
            };
            let of_host = cordons.by_host.get(&*host.id);
            let drains = |gpu: &Gpu| of_host.max(cordons.by_uuid.get(&*gpu.uuid)).copied();
            let is_ready =
                |gpu: &Gpu| standing == Standing::Present && gpu.condition == Condition::Ready;
            let groups = HashSet::from_iter(gpus.iter().filter_map(|gpu| gpu.nvlink_group));
            let mut groups = Vec::from_iter(
                groups.into_iter().map(|group| those(&|gpu| gpu.nvlink_group == Some(group))),
            );
            groups.sort_unstable_by_key(|group| group.places().next());
            // Where a host has two models, each gets its share of the CPUs and the memory.
            let share = |all: u64| {
                (u128::from(all) * gpus.len() as u128 / inventory.gpus.len() as u128) as u64
            };
            let entry = Host {
                id: Arc::clone(&host.id),
                name: Arc::clone(&host.name),
                pool: 0,
                tags: Arc::clone(&host.tags),
                installed: gpus.len() as u32,
                usable: those(&is_ready) - those(&|gpu| drains(gpu).is_some()),
                draining: those(&|gpu| drains(gpu) == Some(true)),
                lost: those(&|gpu| {
                    standing == Standing::Silent || gpu.condition == Condition::Missing
                }),
                nvlink_groups: groups,
                milli_cpus: inventory.cpu_count.map(|count| share(u64::from(count) * 1_000)),
                memory_bytes: inventory.memory_bytes.map(share),
            };
            let pool =
                PoolName { cluster: cluster.cloned().unwrap_or_default(), model: model.clone() };
            let index =
                self.push(pool, entry, gpus.iter().map(|gpu| Arc::clone(&gpu.uuid)).collect());
            self.places.extend(
                gpus.iter().enumerate().map(|(at, gpu)| (Arc::clone(&gpu.uuid), (index, at))),
            );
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
            self.hosts[host].usable = self.hosts[host].usable - GpuSet::from_iter([place]);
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
