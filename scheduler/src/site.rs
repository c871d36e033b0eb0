//! The hardware, the teams and the settings: what does not change while a planner lives.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use gpuherd_protocol::Tags;
use gpuherd_protocol::scheduling::{Quota, Settings, Team};
use gpuherd_protocol::sharing::Mode;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::gpus::{GpuSet, Resources};
use crate::quota::Sizes;

pub type HostIndex = usize;
pub type PoolIndex = usize;
pub type TeamIndex = usize;

/// The host tags that say what is close together, tightest first.
pub(crate) const LEVELS: [&str; 3] = ["rack", "block", "zone"];

/// In the model of a pool of slices, between the GPU's own and the slices' profile. The driver names them so too.
const MIG: &str = " MIG ";
/// The host tag that says `mps` where its operator runs that.
const SHARING_TAG: &str = "gpu_sharing";

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PoolName {
    pub cluster: String,
    pub model: String,
}

/// A host's GPUs of one model. A host with two models is here twice.
#[derive(Clone, Debug, Default)]
pub struct Host {
    pub id: Arc<str>,
    pub name: Arc<str>,
    pub pool: PoolIndex,
    pub tags: Arc<Tags>,
    pub installed: u32,
    /// Of those, the ones that are cut into MIG slices. Their CPUs and memory are in the slices' pools.
    pub sliced: u32,
    /// New work may start on these.
    pub usable: GpuSet,
    /// Work on these must move.
    pub draining: GpuSet,
    pub lost: GpuSet,
    pub nvlink_groups: Vec<GpuSet>,
    /// What is not reported does not constrain placement.
    pub milli_cpus: Option<u64>,
    pub memory_bytes: Option<u64>,
    /// Of each GPU.
    pub gpu_memory_bytes: Option<u64>,
    /// Where it is scheduled through a connector: the groups that it is in.
    pub groups: Option<BTreeSet<String>>,
}

#[derive(Debug)]
pub struct Site {
    pub settings: Settings,
    pub pools: Vec<PoolName>,
    pub hosts: Vec<Host>,
    pub teams: Vec<Team>,
    in_pool: Vec<Vec<HostIndex>>,
    /// Most passes need neither of these.
    named: OnceLock<FxHashMap<Arc<str>, Vec<HostIndex>>>,
    domains: OnceLock<Vec<[Vec<Vec<HostIndex>>; 3]>>,
}

impl PoolName {
    pub fn of(quota: &Quota) -> Self {
        Self { cluster: quota.cluster.clone(), model: quota.model.clone() }
    }

    pub fn of_slices(&self, profile: &str) -> Self {
        Self { cluster: self.cluster.clone(), model: format!("{}{MIG}{profile}", self.model) }
    }

    /// The GPUs' model and the slices' profile, if it is a pool of MIG slices.
    pub fn slices(&self) -> Option<(&str, &str)> {
        let (rest, profile) = self.model.rsplit_once(' ')?;
        Some((rest.strip_suffix(MIG.trim_end())?, profile))
    }

    pub fn is_of(&self, quota: &Quota) -> bool {
        self.cluster == quota.cluster && self.model == quota.model
    }
}

impl std::fmt::Display for PoolName {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.cluster.as_str() {
            "" => write!(f, "{}", self.model),
            cluster => write!(f, "{} in {cluster}", self.model),
        }
    }
}

impl Host {
    pub fn sharing_mode(&self) -> Mode {
        let is_mps = self.tags.get(SHARING_TAG).is_some_and(|value| value == Mode::Mps.name());
        if is_mps { Mode::Mps } else { Mode::TimeSlice }
    }

    pub(crate) fn holds(&self, resources: Resources) -> bool {
        self.milli_cpus.is_none_or(|own| resources.milli_cpus <= own)
            && self.memory_bytes.is_none_or(|own| resources.memory_bytes <= own)
    }

    /// How many GPUs' worth of the host this work takes, since each whole GPU comes with an equal
    /// share of the CPUs and the memory.
    pub(crate) fn footprint(&self, gpus: u32, resources: Resources) -> u32 {
        if resources.is_nothing() {
            return gpus;
        }
        let whole = self.installed.saturating_sub(self.sliced);
        let in_gpus = |used: u64, own: Option<u64>| {
            let share = own.map_or(0, |own| {
                (u128::from(used) * u128::from(whole)).div_ceil(own.max(1).into())
            });
            share.min(GpuSet::CAPACITY as u128 + 1) as u32
        };
        gpus.max(in_gpus(resources.milli_cpus, self.milli_cpus))
            .max(in_gpus(resources.memory_bytes, self.memory_bytes))
    }
}

impl Site {
    pub fn new(
        settings: Settings,
        pools: Vec<PoolName>,
        hosts: Vec<Host>,
        teams: Vec<Team>,
    ) -> Self {
        let mut in_pool = vec![Vec::new(); pools.len()];
        hosts.iter().enumerate().for_each(|(index, host)| in_pool[host.pool].push(index));
        let (named, domains) = Default::default();
        Self { settings, pools, hosts, teams, in_pool, named, domains }
    }

    pub fn team(&self, name: &str) -> Option<TeamIndex> {
        self.teams.iter().position(|team| team.name == name)
    }

    pub(crate) fn hosts_in(&self, pool: PoolIndex) -> &[HostIndex] {
        &self.in_pool[pool]
    }

    pub(crate) fn installed(&self, pool: PoolIndex) -> Sizes {
        self.hosts_in(pool).iter().map(|&host| self.hosts[host].installed).collect()
    }

    /// Those of the pool that have one of these names or ids.
    pub(crate) fn hosts_named(&self, pool: PoolIndex, names: &[String]) -> Vec<HostIndex> {
        let named = self.named.get_or_init(|| {
            let mut named = FxHashMap::<_, Vec<_>>::default();
            for (index, host) in self.hosts.iter().enumerate() {
                for name in [&host.id, &host.name] {
                    named.entry(Arc::clone(name)).or_default().push(index);
                }
            }
            named
        });
        let found = names.iter().filter_map(|name| named.get(name.as_str())).flatten().copied();
        let mut found = Vec::from_iter(found.filter(|&host| self.hosts[host].pool == pool));
        found.sort_unstable();
        found.dedup();
        found
    }

    /// The pool's racks, blocks or zones, each with its hosts in order. Two zones may each have a
    /// rack of one name, and a host without the tag is in none.
    pub(crate) fn domains(&self, pool: PoolIndex, level: usize) -> &[Vec<HostIndex>] {
        let of_level = |hosts: &[HostIndex], level: usize| {
            let mut domains = BTreeMap::<_, Vec<_>>::new();
            for &index in hosts {
                let tags = &self.hosts[index].tags;
                if tags.contains_key(LEVELS[level]) {
                    let path = Vec::from_iter(LEVELS[level..].iter().map(|&key| tags.get(key)));
                    domains.entry(path).or_default().push(index);
                }
            }
            Vec::from_iter(domains.into_values())
        };
        let of_pool = |hosts: &Vec<HostIndex>| std::array::from_fn(|level| of_level(hosts, level));
        &self.domains.get_or_init(|| self.in_pool.iter().map(of_pool).collect())[pool][level]
    }
}
