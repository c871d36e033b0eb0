//! What a connector that only observes would report of the simulated Kubernetes cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use gpuherd_protocol::clusters::{Job, JobState, Node, Report, System};
use tracing::warn;

use super::jobs::LONGEST_QUEUE;
use super::site::{self, EAST, SimulatedHost};
use crate::accounts::OrganisationId;
use crate::allocations::{Scheduler, demand};
use crate::clock::from_unix;
use crate::clusters::{self, registry};
use crate::error::Result;
use crate::telemetry::{DAY, HOUR, Store};

pub async fn report_forever(services: (&Store, &Scheduler), organisation: OrganisationId) {
    loop {
        if let Err(error) = catch_up(services, organisation).await {
            warn!("the simulated connector cannot report: {}", error.with_causes());
        }
        tokio::time::sleep(Duration::from_secs(10)).await;
    }
}

/// First for what it has missed of the last day, which gives the graphs of demand their history.
async fn catch_up(
    (store, scheduler): (&Store, &Scheduler),
    organisation: OrganisationId,
) -> Result<()> {
    let now = store.clock.unix();
    let known = registry::list(&store.pool, organisation, now).await?;
    let last = known.iter().find(|own| own.name == EAST).map(|own| own.reported_at.timestamp());
    let first = last.unwrap_or(0).max(now - DAY) + demand::BUCKET_SECONDS;
    for time in (first..now).step_by(demand::BUCKET_SECONDS as usize).chain([now]) {
        clusters::accept((store, scheduler), organisation, EAST, report(time), time).await?;
    }
    Ok(())
}

fn report(now: i64) -> Report {
    let hosts = Vec::from_iter(site::hosts().into_iter().filter(SimulatedHost::runs_pods));
    let node = |host: &SimulatedHost| Node {
        name: host.name.clone(),
        gpus: host.gpus().into(),
        ..Node::default()
    };
    Report {
        system: System::Kubernetes,
        instance: "simulated".into(),
        reclaims_idle: false,
        nodes: hosts.iter().map(node).collect(),
        jobs: hosts.iter().flat_map(|host| pods(host, now)).collect(),
        omitted_jobs: 0,
        units: Vec::new(),
    }
}

/// Those that run there, and those that will and have been submitted.
fn pods(host: &SimulatedHost, now: i64) -> impl Iterator<Item = Job> {
    let mut pods = BTreeMap::new();
    for time in (now..=now + LONGEST_QUEUE + HOUR).step_by(HOUR as usize) {
        for (job, workload) in host.jobs(time) {
            let submitted_at = job.started_at - job.queued_hours.unwrap_or(0).cast_signed() * HOUR;
            let runs = job.started_at <= now;
            if submitted_at > now {
                continue;
            }
            pods.entry(job.number).or_insert_with(|| Job {
                id: workload.id,
                name: workload.name,
                state: if runs { JobState::Running } else { JobState::Waiting },
                gpus: job.gpus.into(),
                nodes: Vec::from_iter(runs.then(|| host.name.clone())),
                could_use: (!runs).then(|| host.name.clone()),
                tags: workload.tags,
                reason: (!runs).then(|| "None of its team's nodes has enough free GPUs".into()),
                submitted_at: from_unix(submitted_at),
                started_at: runs.then(|| from_unix(job.started_at)),
                ..Job::default()
            });
        }
    }
    pods.into_values()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::telemetry::Window;

    #[test]
    fn what_runs_is_what_the_agents_see_and_llm_always_waits() {
        for now in (1_797_984_000..).step_by(7_190).take(24) {
            let (running, waiting): (Vec<_>, Vec<_>) =
                report(now).jobs.into_iter().partition(|job| job.state == JobState::Running);
            let hosts = site::hosts().into_iter().filter(SimulatedHost::runs_pods);
            let batches = hosts.map(|host| host.batch(Window { from: now - 10, to: now }, 10, &[]));
            let seen = batches.flat_map(|batch| batch.workloads).map(|workload| workload.id);
            assert_eq!(Vec::from_iter(running.into_iter().map(|job| job.id)), Vec::from_iter(seen));
            assert!(!waiting.is_empty() && waiting.iter().all(|job| job.tags["team"] == "llm"));
        }
    }
}
