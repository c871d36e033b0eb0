use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use gpuherd_protocol::{Batch, Receipt};

use super::body;
use super::problem::Problem;
use crate::accounts::tokens::Bearer;
use crate::app::App;

/// Store one host's samples.
///
/// The body is JSON, plain or compressed with gzip or zstd, of at most 32 MiB both as sent and as
/// expanded. Samples may come in any order and may repeat.
#[utoipa::path(post, path = "/api/v1/ingest", tag = "telemetry", request_body = Batch,
    responses((status = 200, description = "Committed", body = Receipt)))]
pub async fn ingest_batch(
    State(app): State<App>,
    Bearer { home, host, .. }: Bearer,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Receipt>, Problem> {
    let (body, encoding) = body::telemetry(&home, &headers, body).await?;
    let ((batch, mut turn), store) = (app.intake.decode(&home, body, encoding).await?, &app.store);
    if let Some(host) = host {
        host.check(&store.pool, home.id, &batch, store.clock.unix(), &mut turn.slot).await?;
    }
    let receipt = turn.accept(store, batch).await?;
    app.meters.count_samples(&receipt);
    Ok(Json(receipt))
}
