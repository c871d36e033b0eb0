use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::CONTENT_ENCODING;
use gpuherd_protocol::{Batch, Receipt, limits};
use tokio::task::spawn_blocking;

use super::auth::Reporter;
use super::body::Upload;
use super::problem::Problem;
use crate::app::App;
use crate::error::Error;
use crate::gate::Gate;
use crate::ingest::{self, Encoding};

/// Enough for commits to share a flush to disk. Each can hold an expanded body in memory.
static BATCHES: Gate = Gate::new(8, "batches");

/// Store one host's samples.
///
/// The body is JSON, plain or compressed with gzip or zstd, of at most 32 MiB both as sent and as
/// expanded. Samples may come in any order and may repeat. An agent's token is enough.
#[utoipa::path(post, path = "/api/v1/ingest", tag = "telemetry", request_body = Batch,
    responses((status = 200, description = "Committed", body = Receipt)))]
pub async fn ingest(
    State(app): State<App>,
    reporter: Result<Reporter, Problem>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Receipt>, Problem> {
    let upload = Upload::new(body);
    let Reporter(organisation) = reporter?;
    let encoding = Encoding::from_header(headers.get(CONTENT_ENCODING).map(|v| v.as_bytes()))?;
    let body = upload.receive(limits::BODY_BYTES).await?;
    let slot = BATCHES.enter().await?;
    // The slot goes with the work, which runs on even if its client leaves.
    let decoding = spawn_blocking(move || (ingest::decode(body.as_ref(), encoding), slot));
    let (batch, _slot) = decoding.await.map_err(Error::from)?;
    Ok(Json(ingest::accept(&app.store, organisation, batch?).await?))
}
