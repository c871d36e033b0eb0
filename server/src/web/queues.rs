//! The clusters that connectors report, and their jobs.

use askama::Template;
use axum::extract::{RawQuery, State};
use axum::response::{IntoResponse, Redirect};
use gpuherd_protocol::clusters::{JobState, System};
use serde::Deserialize;

use super::demand::{Gauge, gauges};
use super::format;
use super::link::{Choice, Link, SHARING, WORKLOADS};
use super::page::{PageResult, Submitted, render};
use super::session::Admin;
use crate::accounts::sign_ins::Viewer;
use crate::allocations::demand;
use crate::app::App;
use crate::clusters::queue::{self, ClusterJob, JobList, JobQuery};
use crate::clusters::registry::{self, Cluster, ClusterPool};
use crate::parameters::Parameters;

pub const PATH: &str = "/workloads/queues";
pub const TABS: [(&str, &str); 3] =
    [("On GPUs", WORKLOADS), ("Cluster queues", PATH), ("Sharing", SHARING)];
const ROWS: usize = 100;

#[derive(Template)]
#[template(path = "queue.html")]
struct QueuePage {
    viewer: Viewer,
    /// This page from its first jobs.
    link: Link,
    query: JobQuery,
    clusters: Vec<Cluster>,
    gauges: Vec<Gauge>,
    list: JobList,
}

#[derive(Deserialize)]
pub struct ClusterForm {
    id: String,
}

/// Its activity if an agent has seen it, or else its allocation.
pub fn path(job: &ClusterJob) -> Option<String> {
    let workload = job
        .workload
        .filter(|_| job.started_at.is_some())
        .map(|number| format!("{WORKLOADS}/{number}"));
    workload.or_else(|| job.allocation.as_ref().map(super::scheduler::allocation::path))
}

/// People know a Slurm job by its id, and a pod by its name.
pub fn shows_id(job: &ClusterJob, clusters: &[Cluster]) -> bool {
    clusters.iter().any(|own| own.name == job.cluster && own.system == System::Slurm)
}

pub async fn show(State(app): State<App>, viewer: Viewer, RawQuery(query): RawQuery) -> PageResult {
    let parameters = Parameters::parse(query.as_deref());
    let query = parameters.job_query(ROWS)?;
    let day = crate::fleet::window(&app.store, None, None)?;
    let (pools, source) = ([query.cluster.as_deref(), None], Some(demand::Source::Connector));
    let demand = demand::over(&app.store.pool, viewer.organisation, day, pools, source).await?;
    render(&QueuePage {
        gauges: gauges(&demand),
        clusters: registry::list(&app.store.pool, viewer.organisation, app.store.clock.unix())
            .await?,
        list: queue::list(&app.store, viewer.organisation, &query).await?,
        link: Link::here(PATH, &parameters).without(&["cursor"]),
        viewer,
        query,
    })
}

pub async fn delete(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(form): Submitted<ClusterForm>,
) -> PageResult {
    crate::clusters::remove(app.services(), &viewer, &form.id).await?;
    Ok(Redirect::to(PATH).into_response())
}

impl QueuePage {
    /// One with no GPUs still gets a row.
    fn pools(cluster: &Cluster) -> Vec<ClusterPool> {
        let none = || vec![ClusterPool { model: "No GPUs".into(), ..ClusterPool::default() }];
        if cluster.pools.is_empty() { none() } else { cluster.pools.clone() }
    }

    fn states(&self) -> [Choice; 4] {
        JobState::ALL.map(|own| {
            Choice::new(
                format::capitalised(own.name()),
                self.link.with("state", own.name()),
                own == self.query.state,
            )
        })
    }

    fn next_page(&self) -> Option<Link> {
        self.list.next.as_ref().map(|cursor| self.link.with("cursor", cursor))
    }
}
