//! What is asked for, and how far it has got.

use std::sync::Arc;

use gpuherd_protocol::Tags;
use gpuherd_protocol::scheduling::{Class, Strength, Topology};
use serde::{Deserialize, Serialize};

use crate::Millis;
use crate::gpus::{GpuSet, Resources, WHOLE};
use crate::site::{Host, HostIndex, PoolName, TeamIndex};

pub type JobId = u64;

#[derive(Clone, Debug)]
pub struct Job {
    pub id: JobId,
    pub team: TeamIndex,
    pub shape: Arc<Shape>,
    pub priority: i32,
    /// Preemption does not change it, so a victim keeps its seniority.
    pub submitted: Millis,
    pub grace: Millis,
    pub time_limit: Option<Millis>,
    pub lease_until: Option<Millis>,
    /// After notice it keeps its GPUs until it confirms, however long that takes.
    pub lingers: bool,
    /// It cannot be evicted for now.
    pub is_shielded: bool,
    pub status: Status,
}

/// All that decides where a job fits. When one job does not, no other of its team and shape is tried.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape {
    pub class: Class,
    pub gpus_per_host: u32,
    pub min_hosts: u32,
    pub max_hosts: u32,
    /// On one further host, for a job whose size is no multiple of a host's.
    pub extra_gpus: u32,
    /// On each host.
    pub resources: Resources,
    pub cluster: Option<String>,
    pub model: Option<String>,
    pub on_hosts: Vec<String>,
    pub selector: Tags,
    pub topology: Topology,
    /// Of a connector's hosts. Without one, it runs on no connector's.
    pub group: Option<String>,
    /// Of its one GPU. Without it, it has its GPUs to itself.
    pub fraction: Option<Fraction>,
    /// It runs on MIG slices of this kind, such as `1g` or `1g.10gb`.
    pub mig_profile: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fraction {
    pub thousandths: u32,
    /// By default, as much of the GPU's as its fraction.
    pub memory_bytes: Option<u64>,
    /// Without one, any slowdown will do.
    pub budget_percent: Option<u32>,
    pub is_latency_critical: bool,
    /// The name under which it is in the [`Knowledge`](crate::Knowledge).
    pub profile: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    pub phase: Phase,
    /// Its parts lie within its team's quota, so it cannot be preempted.
    pub reserved: bool,
    /// When it last began to wait or to run.
    pub since: Millis,
    pub evictions: u32,
    pub parts: Vec<Part>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    #[default]
    Waiting,
    /// Its parts are held for it while the work on them leaves.
    Claiming(Right),
    /// Some parts may be under notice, if it is shrinking.
    Running,
    /// It will wait again.
    Yielding,
    /// It will end.
    Ending,
}

/// Why a job may evict others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Right {
    /// It fits its team's quota. Any borrower must go.
    Guarantee,
    /// It has waited long, and smaller jobs have passed it.
    Hold,
    /// Its own team borrows for less urgent work.
    Priority,
    /// It has waited long, and another team borrows more than its share.
    FairShare,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    pub host: HostIndex,
    pub gpus: GpuSet,
    /// Set by notice.
    pub release_by: Option<Millis>,
}

impl Shape {
    pub fn new(class: Class, hosts: u32, gpus_per_host: u32) -> Self {
        Self { class, gpus_per_host, min_hosts: hosts, max_hosts: hosts, ..Self::default() }
    }

    /// At its smallest.
    pub fn gpus(&self) -> u32 {
        self.min_hosts.saturating_mul(self.gpus_per_host).saturating_add(self.extra_gpus)
    }

    /// Of each of its GPUs.
    pub fn thousandths(&self) -> u32 {
        self.fraction.as_ref().map_or(WHOLE, |own| own.thousandths)
    }

    /// The GPUs on each host that it needs to start, largest first.
    pub fn part_sizes(&self) -> impl Iterator<Item = u32> + use<> {
        let extra = Some(self.extra_gpus).filter(|&gpus| gpus > 0);
        std::iter::repeat_n(self.gpus_per_host, self.min_hosts as usize).chain(extra)
    }

    pub(crate) fn least_parts(&self) -> usize {
        self.min_hosts as usize + usize::from(self.extra_gpus > 0)
    }

    /// Whether room in a quota is all that it needs.
    pub fn is_guaranteed(&self) -> bool {
        self.on_hosts.is_empty()
            && self.selector.is_empty()
            && self.level(Strength::Required).is_none()
            && self.topology.nvlink != Some(Strength::Required)
    }

    pub(crate) fn allows_pool(&self, pool: &PoolName) -> bool {
        let is_named = |name: &str| self.model.as_ref().is_none_or(|model| model == name);
        self.cluster.as_ref().is_none_or(|cluster| *cluster == pool.cluster)
            && match (&self.mig_profile, pool.slices()) {
                (None, None) => is_named(&pool.model),
                (None, Some(_)) => {
                    (self.model.is_some() || self.group.is_some()) && is_named(&pool.model)
                }
                (Some(_), None) => false,
                (Some(asked), Some((model, profile))) => {
                    (is_named(model) || is_named(&pool.model))
                        && (profile == asked || profile.split('.').next() == Some(asked))
                }
            }
    }

    pub(crate) fn allows_host(&self, host: &Host) -> bool {
        let named = |name: &String| **name == *host.name || **name == *host.id;
        let is_in_group = match (&self.group, &host.groups) {
            (Some(group), Some(groups)) => groups.contains(group),
            (group, groups) => group.is_none() && groups.is_none(),
        };
        let gpu_memory = self.fraction.as_ref().and_then(|own| own.memory_bytes);
        is_in_group
            && gpu_memory.zip(host.gpu_memory_bytes).is_none_or(|(needs, has)| needs <= has)
            && (self.on_hosts.is_empty() || self.on_hosts.iter().any(named))
            && self.selector.iter().all(|(key, value)| host.tags.get(key) == Some(value))
    }

    /// The tightest of rack, block and zone that is asked for at least this strongly.
    pub(crate) fn level(&self, least: Strength) -> Option<usize> {
        let Topology { rack, block, zone, .. } = self.topology;
        [rack, block, zone].into_iter().position(|asked| asked >= Some(least))
    }
}

impl Fraction {
    /// `None` if it does not mind. Latency-critical work always does.
    pub fn most_slowdown(&self) -> Option<f64> {
        let percent = self.budget_percent.or(self.is_latency_critical.then_some(0))?;
        Some(1.0 + f64::from(percent) / 100.0)
    }
}

impl Phase {
    pub fn is_queued(self) -> bool {
        matches!(self, Self::Waiting | Self::Claiming(_))
    }
}

impl Job {
    /// A job that has just arrived, with no lease, no time limit and the longest grace.
    pub fn new(id: JobId, team: TeamIndex, shape: Arc<Shape>, now: Millis) -> Self {
        Self {
            id,
            team,
            shape,
            priority: 0,
            submitted: now,
            grace: Millis::MAX,
            time_limit: None,
            lease_until: None,
            lingers: false,
            is_shielded: false,
            status: Status { since: now, ..Status::default() },
        }
    }

    /// Held or claimed.
    pub fn gpus(&self) -> u32 {
        self.status.parts.iter().map(|part| part.gpus.len()).sum()
    }

    pub(crate) fn time_is_up_at(&self) -> Option<Millis> {
        let limit = self.time_limit.filter(|_| self.status.phase == Phase::Running)?;
        Some(self.status.since + limit)
    }

    /// When something next happens to it by itself.
    pub(crate) fn deadline(&self) -> Option<Millis> {
        let lease = self.lease_until.filter(|_| self.status.phase != Phase::Ending);
        let notices = self.status.parts.iter().filter_map(|part| part.release_by);
        notices.filter(|_| !self.lingers).chain(lease).chain(self.time_is_up_at()).min()
    }
}
