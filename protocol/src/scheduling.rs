//! The bodies of the scheduling routes, for the server and for its clients.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::Tags;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Class {
    /// Runs within the team's quota and is never preempted for capacity. Beyond it, it waits.
    Reserved,
    /// Borrows any idle GPU, and may be preempted with notice.
    Elastic,
    /// Reserved while the quota lasts, elastic beyond it, and promoted when quota frees.
    #[default]
    Auto,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = AllocationState))]
#[serde(rename_all = "snake_case")]
pub enum State {
    Queued,
    Running,
    /// Told to stop. It holds its GPUs until it confirms or its grace ends.
    Releasing,
    Ended,
}

impl Class {
    pub const ALL: [Self; 3] = [Self::Auto, Self::Reserved, Self::Elastic];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|class| class.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Reserved => "reserved",
            Self::Elastic => "elastic",
            Self::Auto => "auto",
        }
    }
}

impl State {
    pub const ALL: [Self; 4] = [Self::Queued, Self::Running, Self::Releasing, Self::Ended];
    pub const LIVE: [Self; 3] = [Self::Queued, Self::Running, Self::Releasing];

    pub fn name(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Releasing => "releasing",
            Self::Ended => "ended",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Strength {
    /// Taken if it is free. Nothing waits or is evicted for it.
    Preferred,
    Required,
}

/// What an allocation's GPUs should have in common.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Topology {
    /// One NVLink group on each host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nvlink: Option<Strength>,
    /// One value of the hosts' `rack` tag.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rack: Option<Strength>,
    /// One value of the hosts' `block` tag.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block: Option<Strength>,
    /// One value of the hosts' `zone` tag.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<Strength>,
}

/// A part of one GPU. Asking for one accepts neighbours. It is a booking: nothing holds the work to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = GpuShare))]
#[serde(deny_unknown_fields)]
pub struct Share {
    /// From 0.001 to 0.999.
    pub fraction: f64,
    /// GPU memory. By default, that fraction of the GPU's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_bytes: Option<u64>,
    /// It gets only neighbours beside which it is likely to be within this slowdown. Without it, any will do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget_percent: Option<u32>,
    /// Counters alone are then never enough to give it a neighbour. It needs a budget.
    #[serde(default)]
    pub latency_critical: bool,
}

/// How fast an allocation's work is going, in any unit of its own.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Throughput {
    /// Since its last report.
    pub per_second: f64,
    /// The same with a GPU to itself. By default, what it has reported while it had one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub solo_per_second: Option<f64>,
}

/// What is asked for. All of its hosts start together, in one pool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = AllocationRequest))]
pub struct Request {
    pub team: String,
    pub class: Class,
    pub gpus_per_host: u32,
    /// For one GPU on one host: only this much of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share: Option<Share>,
    /// For one GPU on one host: an existing MIG slice in its place, such as `1g.10gb`, or `1g` for any memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mig_profile: Option<String>,
    /// 1 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hosts: Option<u32>,
    /// An elastic allocation starts on as few as this, and shrinks to it before it is evicted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_hosts: Option<u32>,
    /// An elastic allocation grows to this while GPUs are free.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_hosts: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus_per_host: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_bytes_per_host: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// Only on these hosts, by name or id.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub on_hosts: Vec<String>,
    /// Only on hosts that have all of these tags.
    #[serde(default, skip_serializing_if = "Tags::is_empty")]
    #[cfg_attr(feature = "openapi", schema(value_type = std::collections::BTreeMap<String, String>))]
    pub selector: Tags,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topology: Option<Topology>,
    /// Among the team's own work, from -1000 to 1000. Higher goes first, and may preempt lower.
    #[serde(default)]
    pub priority: i32,
    /// It ends unless it is renewed this often. 300 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease_seconds: Option<u32>,
    /// From notice until its GPUs are taken. The scheduler's maximum is the default and the cap.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grace_seconds: Option<u32>,
    /// It gets notice and ends after running this long. Stating it gives others an estimated start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_limit_seconds: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// For its time in the funnel, such as `user`. Its `team` tag is its team.
    #[serde(default, skip_serializing_if = "Tags::is_empty")]
    #[cfg_attr(feature = "openapi", schema(value_type = std::collections::BTreeMap<String, String>))]
    pub tags: Tags,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Allocation {
    pub id: String,
    /// Grows whenever its state, placement or notice changes. Pass it as `after` to wait for that.
    pub version: u64,
    pub state: State,
    pub preemptible: bool,
    /// Empty unless it holds GPUs.
    pub placement: Vec<Placement>,
    pub reason: Reason,
    /// As it was asked for, with the defaults filled in.
    #[serde(flatten)]
    pub request: Request,
    /// From 1, among its team's waiting allocations.
    pub queue_position: Option<usize>,
    /// Known while a reclaim is under way, or from the time limits of running work.
    pub estimated_start: Option<DateTime<Utc>>,
    /// How often it has been preempted.
    pub evictions: u32,
    pub submitted_at: DateTime<Utc>,
    /// When it entered its state. Notice does not change it.
    pub since: DateTime<Utc>,
    pub lease_expires_at: Option<DateTime<Utc>>,
    /// The other allocations on its GPU.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub neighbours: Vec<String>,
    /// Beside them, by its last report of throughput.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slowdown: Option<f64>,
    /// Where a connector made it: the ids of its pods or its Slurm job. It then has no lease, and ends with them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workloads: Vec<String>,
}

impl Allocation {
    /// What it holds, or else the least that it would start on.
    pub fn gpus(&self) -> u32 {
        let Request { min_hosts, hosts, gpus_per_host, .. } = self.request;
        match self.placement.len() as u32 {
            0 => min_hosts.or(hosts).unwrap_or(1).saturating_mul(gpus_per_host),
            held => held * gpus_per_host,
        }
    }

    /// The same in words, where it may be less than a GPU.
    pub fn size(&self) -> String {
        match &self.request {
            Request { share: Some(share), .. } => share.fraction.to_string(),
            Request { mig_profile: Some(profile), .. } => format!("MIG {profile}"),
            _ => self.gpus().to_string(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Placement {
    /// Its name.
    pub host: String,
    pub host_id: String,
    /// UUIDs. Empty on a connector's host, where the cluster picks them.
    pub devices: Vec<String>,
    /// These devices are under notice, and will be taken at this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release_by: Option<DateTime<Utc>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Reason {
    /// For programs.
    pub code: String,
    /// For people.
    pub message: String,
}

impl Reason {
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Self { code: code.to_owned(), message: message.into() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct AllocationList {
    pub allocations: Vec<Allocation>,
    /// Pass it back as `cursor` for the next page.
    pub next: Option<String>,
}

/// A team's terms in one pool.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Quota {
    /// Empty for hosts with no `cluster` tag.
    #[serde(default)]
    pub cluster: String,
    pub model: String,
    pub gpus: u32,
    /// The most GPUs that its preemptible work may hold here. No limit by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub borrow_limit: Option<u32>,
    /// The most of its idle quota that others may borrow. No limit by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lend_limit: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Team {
    pub name: String,
    /// Its share of the GPUs that quotas leave idle, relative to other teams'.
    pub weight: u32,
    pub quotas: Vec<Quota>,
    /// While its budget is spent: the most GPUs that its preemptible work may hold in each pool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget_borrow_limit: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct TeamList {
    pub teams: Vec<Team>,
}

/// The GPUs of one model in one cluster, now.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Pool {
    pub cluster: String,
    pub model: String,
    pub hosts: u32,
    /// All that are installed.
    pub gpus: u32,
    /// Reporting, not cordoned, and not held by work from outside the scheduler.
    pub usable_gpus: u32,
    pub allocated_gpus: u32,
    /// Usable, and neither allocated nor held for a waiting allocation.
    pub free_gpus: u32,
    pub quota_gpus: u32,
    /// By how much the quotas, and reserved work beyond them, exceed what the pool can give.
    pub shortfall_gpus: u32,
    /// Asked for by waiting allocations. One that could use several pools counts in the first.
    pub waiting_gpus: u32,
    /// Those with a quota or with work here.
    pub teams: Vec<TeamUse>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct TeamUse {
    pub team: String,
    pub quota_gpus: u32,
    /// Held by work that cannot be preempted.
    pub reserved_gpus: u32,
    /// Held by work that can be preempted.
    pub borrowed_gpus: u32,
    /// Of `borrowed_gpus`, what its fractions have not booked.
    #[serde(default)]
    pub borrowed_unbooked_gpus: f64,
    /// Its part of what other teams borrow, in proportion to its idle quota.
    pub lent_gpus: f64,
    pub waiting_gpus: u32,
    /// A decaying average of `borrowed_gpus`, which counts against it when GPUs are scarce.
    pub recently_borrowed_gpus: f64,
}

impl TeamUse {
    /// What its preemptible work has booked, in GPUs.
    pub fn booked_on_loan(&self) -> f64 {
        f64::from(self.borrowed_gpus) - self.borrowed_unbooked_gpus
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct PoolList {
    pub pools: Vec<Pool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = SchedulerSettings))]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Preemptible work gets no notice until it has run this long.
    pub min_runtime_seconds: u32,
    pub max_grace_seconds: u32,
    /// After waiting this long, work may evict smaller work that passed it, and the work of teams
    /// that are above their fair share.
    pub hold_after_seconds: u32,
    /// After this many, only the guarantee can preempt an allocation again.
    pub max_evictions: u32,
    /// How quickly a team's past borrowing stops counting against it.
    pub usage_half_life_seconds: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            min_runtime_seconds: 300,
            max_grace_seconds: 120,
            // With the reclaim time, this stays under the half hour that Overview takes as a target.
            hold_after_seconds: 900,
            max_evictions: 3,
            usage_half_life_seconds: 24 * 3_600,
        }
    }
}

impl Settings {
    /// Within this, a reserved request that fits its quota starts.
    pub fn reclaim_seconds(&self) -> u32 {
        self.min_runtime_seconds + self.max_grace_seconds
    }
}
