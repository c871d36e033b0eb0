use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use gpuherd_protocol::Batch;
use gpuherd_protocol::history::{Coverage, CoverageQuestion, HistoryLimits, HistoryReceipt};
use tokio::task::spawn_blocking;

use super::body::{self, JsonBody};
use super::problem::Problem;
use crate::accounts::Access;
use crate::accounts::tokens::Bearer;
use crate::app::App;
use crate::error::Error;
use crate::gate::{Gate, Shares};
use crate::ingest::{self, history};

/// Apart from the agents' slots, so that an import never keeps them waiting.
static BATCHES: Gate = Gate::new(2, "batches of history");
static SHARES: Shares = Shares::new();

/// How old and how new imported samples may be.
#[utoipa::path(get, path = "/api/v1/history", tag = "telemetry",
    responses((status = 200, description = "As of now", body = HistoryLimits)))]
pub async fn get_history_limits(State(app): State<App>) -> Json<HistoryLimits> {
    Json(history::limits(&app.store))
}

/// When these GPUs are already known, so that an import can leave that time out.
#[utoipa::path(post, path = "/api/v1/history/coverage", tag = "telemetry", request_body = CoverageQuestion,
    responses((status = 200, description = "Cut to the window", body = Coverage)))]
pub async fn find_coverage(
    State(app): State<App>,
    access: Access,
    JsonBody(question): JsonBody<CoverageQuestion>,
) -> Result<Json<Coverage>, Problem> {
    Ok(Json(history::coverage(&app.store, access.organisation, question).await?))
}

/// Store one host's samples from another system.
///
/// The body is as for ingest, and its samples may not overlap. A GPU's time that is already known is
/// left out, whatever host had it. The host never counts as present or silent, and Xids are ignored.
#[utoipa::path(post, path = "/api/v1/history", tag = "telemetry", request_body = Batch,
    responses((status = 200, description = "Committed", body = HistoryReceipt)))]
pub async fn add_history(
    State(app): State<App>,
    Bearer { home, .. }: Bearer,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<HistoryReceipt>, Problem> {
    let (body, encoding) = body::telemetry(&home, &headers, body).await?;
    let share = SHARES.enter(home.id.number(), 1).await.ok_or_else(|| BATCHES.busy())?;
    let slot = (share, BATCHES.enter().await?);
    // The slot goes with the work, which runs on even if its client leaves.
    let decoding = spawn_blocking(move || (ingest::decode(body.as_ref(), encoding), slot));
    let (batch, _slot) = decoding.await.map_err(Error::from)?;
    Ok(Json(history::accept(&app.store, home.id, batch?).await?))
}
