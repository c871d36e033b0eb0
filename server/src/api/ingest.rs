use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::CONTENT_ENCODING;
use gpuherd_protocol::{Batch, Receipt, limits};

use super::problem::Problem;
use crate::accounts::tokens::Bearer;
use crate::app::App;
use crate::ingest::Encoding;
use crate::upload::Upload;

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
    let upload = Upload::new(body);
    home.check_real()?;
    let encoding = Encoding::from_header(headers.get(CONTENT_ENCODING).map(|v| v.as_bytes()))?;
    let body = upload.receive(Some(home.id), limits::BODY_BYTES).await?;
    let ((batch, mut turn), store) = (app.intake.decode(&home, body, encoding).await?, &app.store);
    if let Some(host) = host {
        host.check(&store.pool, home.id, &batch, store.clock.unix(), &mut turn.slot).await?;
    }
    let receipt = turn.accept(store, batch).await?;
    app.meters.count_samples(&receipt);
    Ok(Json(receipt))
}
