use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use gpuherd_protocol::clusters::{JobState, Orders, Report};
use serde::Serialize;
use tokio::task::spawn_blocking;
use utoipa::ToSchema;

use super::Name;
use super::body;
use super::problem::Problem;
use super::selection::{self, Asked, Paging};
use crate::accounts::Access;
use crate::accounts::tokens::Bearer;
use crate::app::App;
use crate::clusters::queue::{self, JobList};
use crate::clusters::registry::{self, Cluster};
use crate::error::Error;
use crate::gate::{Gate, Shares};
use crate::{clusters, json};

/// Each holds a connection while the scheduler answers.
static REPORTS: Gate = Gate::new(3, "reports of clusters");
static SHARES: Shares = Shares::new();

#[derive(Serialize, ToSchema)]
pub struct ClusterList {
    clusters: Vec<Cluster>,
}

/// Report a cluster, and get the orders for it.
///
/// A connector sends this every few seconds. It is the whole state, so it is safe to repeat. The body is
/// JSON, plain or compressed with gzip or zstd, of at most 32 MiB, 20,000 nodes and 40,000 jobs.
#[utoipa::path(put, path = "/api/v1/clusters/{name}", tag = "clusters", request_body = Report,
    params(("name" = String, Path, description = "The `cluster` tag of its agents")),
    responses((status = 200, description = "Committed, and planned for", body = Orders)))]
pub async fn report_cluster(
    State(app): State<App>,
    Bearer { home, .. }: Bearer,
    Name(name): Name,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Orders>, Problem> {
    let (body, encoding) = body::telemetry(&home, &headers, body).await?;
    let slot = (
        SHARES.enter(home.id.number(), 2).await.ok_or_else(|| REPORTS.busy())?,
        REPORTS.enter().await?,
    );
    let decoding = spawn_blocking(move || {
        (encoding.expand(body.as_ref()).and_then(|own| json::parse(&own)), slot)
    });
    let (report, _slot) = decoding.await.map_err(Error::from)?;
    Ok(Json(
        clusters::accept(app.services(), home.id, &name, report?, app.store.clock.unix()).await?,
    ))
}

/// The clusters that connectors report, each as of its last report.
#[utoipa::path(get, path = "/api/v1/clusters", tag = "clusters",
    responses((status = 200, description = "By name", body = ClusterList)))]
pub async fn list_clusters(
    State(app): State<App>,
    access: Access,
) -> Result<Json<ClusterList>, Problem> {
    let clusters =
        registry::list(&app.store.pool, access.organisation, app.store.clock.unix()).await?;
    Ok(Json(ClusterList { clusters }))
}

/// Forget a cluster whose connector has been stopped.
///
/// Its allocations end and its nodes leave the pools. Nothing changes in the cluster itself.
#[utoipa::path(delete, path = "/api/v1/clusters/{name}", tag = "clusters", params(("name" = String, Path)),
    responses((status = 204, description = "Removed")))]
pub async fn remove_cluster(
    State(app): State<App>,
    access: Access,
    Name(name): Name,
) -> Result<StatusCode, Problem> {
    clusters::remove(app.services(), &access, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The pods and Slurm jobs that connectors report, with their waits.
#[utoipa::path(get, path = "/api/v1/jobs", tag = "clusters",
    params(Paging, ("state" = Option<JobState>, Query, description = "`waiting` by default"),
           ("cluster" = Option<String>, Query),
           ("q" = Option<String>, Query, description = "Text in its name or id, or the whole value of a tag")),
    responses((status = 200, description = "One page. Those that wait come longest first, and others latest first", body = JobList)))]
pub async fn list_jobs(State(app): State<App>, asked: Asked) -> Result<Json<JobList>, Problem> {
    let parameters = asked.only(&["state", "cluster", "q", "limit", "cursor"])?;
    let query = parameters.job_query(selection::limit(&parameters)?)?;
    Ok(Json(queue::list(&app.store, asked.organisation, &query).await?))
}
