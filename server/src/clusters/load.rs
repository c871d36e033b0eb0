//! Supply, demand and waits in each of a cluster's pools, by the cluster's own account.

use std::collections::BTreeMap;

use foldhash::HashMap;
use gpuherd_protocol::clusters::{Job, JobState, Orders, Report};
use gpuherd_scheduler::PoolName;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::allocations::demand::{self, Tally};
use crate::allocations::nodes::{Identity, UNKNOWN_MODEL};

/// A cluster's GPUs of one model, in its last report.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ClusterPool {
    pub model: String,
    pub nodes: u32,
    /// Of those, the ones that gpuherd schedules.
    pub managed_nodes: u32,
    /// Of those, the ones that an agent reports from.
    pub nodes_with_agents: u32,
    pub gpus: u64,
    /// On its largest node.
    pub gpus_per_node: u32,
    /// In use, or free on a node that is open.
    pub supply_gpus: u64,
    pub running_gpus: u64,
    pub waiting_gpus: u64,
    pub waiting_jobs: u32,
}

pub struct Start {
    pub model: String,
    pub time: i64,
    pub waited_seconds: i64,
}

/// By node.
pub struct Models<'a> {
    nodes: HashMap<&'a str, &'a Identity>,
    /// For a job that no node could take.
    commonest: &'a str,
}

impl<'a> Models<'a> {
    pub fn new(nodes: &'a [Identity]) -> Self {
        let mut counts = BTreeMap::<&str, usize>::new();
        nodes.iter().for_each(|node| *counts.entry(&node.model).or_default() += 1);
        let commonest = counts
            .into_iter()
            .max_by_key(|&(_, count)| count)
            .map_or(UNKNOWN_MODEL, |(model, _)| model);
        Self { nodes: nodes.iter().map(|node| (&*node.name, node)).collect(), commonest }
    }

    pub fn of(&self, job: &Job) -> &'a str {
        let mut nodes = job.nodes.iter().chain(&job.could_use);
        nodes.find_map(|name| self.nodes.get(&**name)).map_or(self.commonest, |node| &node.model)
    }
}

/// By model.
pub fn of_pools(report: &Report, orders: &Orders, models: &Models) -> Vec<ClusterPool> {
    let (mut pools, mut held) =
        (BTreeMap::<&str, ClusterPool>::new(), HashMap::<&str, u64>::default());
    for job in &report.jobs {
        match job.state {
            JobState::Running => {
                pools.entry(models.of(job)).or_default().running_gpus += u64::from(job.gpus);
                job.holdings()
                    .for_each(|(node, gpus)| *held.entry(node).or_default() += u64::from(gpus));
            }
            JobState::Waiting => {
                let pool = pools.entry(models.of(job)).or_default();
                (pool.waiting_gpus, pool.waiting_jobs) =
                    (pool.waiting_gpus + u64::from(job.gpus), pool.waiting_jobs + 1);
            }
            JobState::Blocked | JobState::Ended => {}
        }
    }
    for node in &report.nodes {
        let Some(Identity { model, agent, .. }) = models.nodes.get(&*node.name) else { continue };
        let open = if orders.cordons.contains_key(&node.name) {
            0
        } else {
            node.gpus.saturating_sub(node.unusable_gpus)
        };
        let (pool, held) =
            (pools.entry(model).or_default(), held.get(&*node.name).copied().unwrap_or(0));
        pool.nodes += 1;
        pool.managed_nodes += u32::from(node.managed);
        pool.nodes_with_agents += u32::from(agent.is_some());
        pool.gpus += u64::from(node.gpus);
        pool.gpus_per_node = pool.gpus_per_node.max(node.gpus);
        pool.supply_gpus += held.clamp(open.into(), node.gpus.into());
    }
    pools.into_iter().map(|(model, pool)| ClusterPool { model: model.to_owned(), ..pool }).collect()
}

pub fn sample(cluster: &str, pools: &[ClusterPool], tallies: &mut BTreeMap<PoolName, Tally>) {
    for pool in pools {
        let tally = tallies
            .entry(PoolName { cluster: cluster.to_owned(), model: pool.model.clone() })
            .or_default();
        tally.samples += 1;
        tally.supply_gpus += pool.supply_gpus.cast_signed();
        tally.demand_gpus += (pool.running_gpus + pool.waiting_gpus).cast_signed();
    }
}

/// By the bucket in which each started. A first report can have jobs of any age, and only its last day counts.
pub fn of_starts(
    cluster: &str,
    starts: Vec<Start>,
    now: i64,
) -> BTreeMap<i64, BTreeMap<PoolName, Tally>> {
    let mut buckets = BTreeMap::<_, BTreeMap<_, Tally>>::new();
    for Start { model, time, waited_seconds } in
        starts.into_iter().filter(|own| own.time > now - crate::telemetry::DAY)
    {
        let pools = buckets.entry(demand::bucket(time.min(now))).or_default();
        let tally = pools.entry(PoolName { cluster: cluster.to_owned(), model }).or_default();
        (tally.starts, tally.waited_ms) =
            (tally.starts + 1, tally.waited_ms + waited_seconds * 1_000);
    }
    buckets
}
