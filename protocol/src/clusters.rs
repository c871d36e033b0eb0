//! What a connector says of its cluster, and what it is told to do. Each report is the whole state and
//! each reply the whole intent, so neither side needs to remember the last.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::Tags;
use crate::scheduling::{Class, Reason, Topology};

pub const MOST_NODES: usize = 20_000;
/// Also for units.
pub const MOST_JOBS: usize = 40_000;
/// For each node.
pub const MOST_GROUPS: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = ClusterSystem))]
#[serde(rename_all = "snake_case")]
pub enum System {
    Kubernetes,
    Slurm,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = ClusterReport))]
pub struct Report {
    pub system: System,
    /// Tells apart two clusters that were given one name.
    pub instance: String,
    /// The idle policy may warn and stop its units.
    #[serde(default)]
    pub reclaims_idle: bool,
    /// All that have GPUs. One that is no longer listed has been removed.
    pub nodes: Vec<Node>,
    /// All that ask for GPUs. One that is no longer listed has ended.
    pub jobs: Vec<Job>,
    /// How many more there are, which did not fit a report.
    #[serde(default)]
    pub omitted_jobs: u32,
    /// The work that gpuherd is to schedule. A connector that only observes has none.
    #[serde(default)]
    pub units: Vec<Unit>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = ClusterNode))]
pub struct Node {
    pub name: String,
    /// Another name under which its agent may report.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hostname: Option<String>,
    pub gpus: u32,
    /// Of those: all while it is down or somebody else has closed it to new work.
    #[serde(default)]
    pub unusable_gpus: u32,
    /// Its agent's word comes first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// Units may be placed on it.
    #[serde(default)]
    pub managed: bool,
    /// What other work leaves for units.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub milli_cpus: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_bytes: Option<u64>,
    /// `rack`, `block` and `zone`.
    #[serde(default, skip_serializing_if = "Tags::is_empty")]
    #[cfg_attr(feature = "openapi", schema(value_type = BTreeMap<String, String>))]
    pub tags: Tags,
    /// The groups that it is in. An ask names one, so that gpuherd need not know of taints or partitions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = ClusterJobState))]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    /// For GPUs.
    #[default]
    Waiting,
    /// On something else, such as another job or its owner's hold. It is no demand yet.
    Blocked,
    /// Until it has let go of its GPUs.
    Running,
    Ended,
}

/// A pod, a Slurm job or one task of an array, or a workload that Kueue has not yet admitted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = ReportedJob))]
pub struct Job {
    pub id: String,
    /// The id that agents give it, if that is another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload: Option<String>,
    pub name: String,
    pub state: JobState,
    pub gpus: u32,
    /// Where it runs or is about to, with an even share of its GPUs on each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<String>,
    /// While it waits: some node that could take it, which says what model it waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub could_use: Option<String>,
    /// Such as `team`, `user`, `namespace` and `account`.
    #[serde(default, skip_serializing_if = "Tags::is_empty")]
    #[cfg_attr(feature = "openapi", schema(value_type = BTreeMap<String, String>))]
    pub tags: Tags,
    /// Why it waits, in the cluster's words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// A job that is requeued has a new one, and each attempt is kept.
    pub submitted_at: DateTime<Utc>,
    /// When it ceased to be blocked, where the cluster knows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eligible_at: Option<DateTime<Utc>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<DateTime<Utc>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<DateTime<Utc>>,
}

/// Jobs that start and stop together, as one allocation. One that is no longer listed has ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = ClusterUnit))]
pub struct Unit {
    pub key: String,
    /// For people.
    pub name: String,
    /// Ids. The first one's tags give its team.
    pub jobs: Vec<String>,
    /// While none of it holds GPUs. After notice, this says that it has left.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ask: Option<Ask>,
    /// Why the cluster will not let it be stopped. Another victim is then chosen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shielded_by: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = ClusterAsk))]
pub struct Ask {
    pub class: Class,
    #[serde(default)]
    pub priority: i32,
    pub nodes: u32,
    pub gpus_per_node: u32,
    #[serde(default)]
    pub milli_cpus_per_node: u64,
    #[serde(default)]
    pub memory_bytes_per_node: u64,
    /// It can use the nodes that are in this.
    pub group: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topology: Option<Topology>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grace_seconds: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = ClusterOrders))]
pub struct Orders {
    /// By the unit's key. One that runs with no allocation has none, and is left alone.
    pub units: BTreeMap<String, Order>,
    /// The nodes that gpuherd has cordoned, each with the reason.
    pub cordons: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = ClusterAction))]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// It is queued or, with no allocation, cannot be as it stands.
    #[default]
    Wait,
    Run,
    /// Stop it, so that it can run again later.
    Yield,
    /// Stop it for good.
    End,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = ClusterOrder))]
pub struct Order {
    pub action: Action,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocation: Option<String>,
    /// Empty while it waits.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<String>,
    pub gpus_per_node: u32,
    /// For all of its stopping. Its GPUs are not given out until it is reported to have left.
    pub grace_seconds: u32,
    pub reason: Reason,
    /// The latest that a policy has had to say to its owner.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<Reason>,
}

impl System {
    pub fn name(self) -> &'static str {
        match self {
            Self::Kubernetes => "kubernetes",
            Self::Slurm => "slurm",
        }
    }
}

impl JobState {
    pub const ALL: [Self; 4] = [Self::Waiting, Self::Blocked, Self::Running, Self::Ended];

    pub fn name(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Blocked => "blocked",
            Self::Running => "running",
            Self::Ended => "ended",
        }
    }
}

impl Job {
    pub fn workload(&self) -> &str {
        self.workload.as_ref().unwrap_or(&self.id)
    }

    /// The nodes on which it takes GPUs now, each with how many.
    pub fn holdings(&self) -> impl Iterator<Item = (&str, u32)> {
        let each = self.gpus.div_ceil(self.nodes.len().max(1) as u32);
        let nodes = self.nodes.iter().filter(|_| self.state != JobState::Ended);
        nodes.map(move |node| (node.as_str(), each))
    }
}
