use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::CONTENT_ENCODING;
use gpuherd_protocol::{Batch, Receipt, limits};
use tokio::task::spawn_blocking;

use super::problem::Problem;
use crate::accounts::tokens::Bearer;
use crate::app::App;
use crate::error::Error;
use crate::gate::{Gate, Shares};
use crate::ingest::{self, Encoding};
use crate::upload::Upload;

/// Enough for commits to share a flush to disk. Each can hold an expanded body in memory.
const AT_ONCE: usize = 8;

static BATCHES: Gate = Gate::new(AT_ONCE, "batches");
static SHARES: Shares = Shares::new();

/// Store one host's samples.
///
/// The body is JSON, plain or compressed with gzip or zstd, of at most 32 MiB both as sent and as
/// expanded. Samples may come in any order and may repeat.
#[utoipa::path(post, path = "/api/v1/ingest", tag = "telemetry", request_body = Batch,
    responses((status = 200, description = "Committed", body = Receipt)))]
pub async fn ingest(
    State(app): State<App>,
    Bearer { home, host, .. }: Bearer,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Receipt>, Problem> {
    let upload = Upload::new(body);
    home.check_real()?;
    let encoding = Encoding::from_header(headers.get(CONTENT_ENCODING).map(|v| v.as_bytes()))?;
    let body = upload.receive(Some(home.id), limits::BODY_BYTES).await?;
    let share =
        SHARES.enter(home.id.number(), if home.is_first { AT_ONCE } else { AT_ONCE / 2 }).await;
    let slot = (share.ok_or_else(|| BATCHES.busy())?, BATCHES.enter().await?);
    // The slot goes with the work, which runs on even if its client leaves.
    let decoding = spawn_blocking(move || (ingest::decode(body.as_ref(), encoding), slot));
    let (batch, _slot) = decoding.await.map_err(Error::from)?;
    let (batch, store) = (batch?, &app.store);
    if let Some(host) = host {
        host.check(&store.pool, home.id, &batch, store.clock.unix()).await?;
    }
    let receipt = ingest::accept(store, home.id, batch).await?;
    app.meters.count_samples(&receipt);
    Ok(Json(receipt))
}
