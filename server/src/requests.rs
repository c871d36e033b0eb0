//! What happens around every request: its id, its line in the log, and its count.

use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tracing::field::Empty;
use tracing::{Instrument, Span, info, info_span};

use crate::accounts::Access;
use crate::accounts::rates::Pace;
use crate::app::App;

const ID_HEADER: &str = "x-request-id";
/// These succeed many times a second, and are only counted.
const ROUTINE: [&str; 7] = [
    "/api/v1/ingest",
    "/api/v1/allocations/{id}/renew",
    "/api/v1/clusters/{name}",
    "/healthz",
    "/readyz",
    "/metrics",
    "/static/{name}",
];

/// A flood of refusals must not fill the disk with their lines.
static REFUSALS: LazyLock<Mutex<Pace>> =
    LazyLock::new(|| Mutex::new(Pace::new(10, Instant::now())));

pub async fn observe(State(app): State<App>, request: Request, next: Next) -> Response {
    let is_plain = |id: &&str| {
        (1..=64).contains(&id.len())
            && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    let given = request.headers().get(ID_HEADER).and_then(|id| id.to_str().ok()).filter(is_plain);
    let id = given.map_or_else(|| format!("{:016x}", fastrand::u64(..)), str::to_owned);
    let span = info_span!("request", request_id = id, organisation = Empty, actor = Empty);
    let changes = !request.method().is_safe();
    let answering = answer(app, request, next).instrument(span);
    let mut response = match changes {
        // It runs on if its client leaves, which could otherwise part a change from its audit entry.
        true => tokio::spawn(answering)
            .await
            .unwrap_or_else(|_| StatusCode::SERVICE_UNAVAILABLE.into_response()),
        false => answering.await,
    };
    response.headers_mut().extend(
        HeaderValue::from_str(&id)
            .ok()
            .map(|id| (axum::http::HeaderName::from_static(ID_HEADER), id)),
    );
    response
}

async fn answer(app: App, request: Request, next: Next) -> Response {
    let (started, method, uri) = (Instant::now(), request.method().clone(), request.uri().clone());
    let (matched, address) = (
        request.extensions().get::<MatchedPath>().cloned(),
        app.site.client(request.headers(), request.extensions()),
    );
    let response = next.run(request).await;
    let (route, status) =
        (matched.as_ref().map_or("other", MatchedPath::as_str), response.status());
    app.meters.count_request(route, status, started.elapsed());
    let is_logged = match status.as_u16() {
        ..400 => !ROUTINE.contains(&route) || method == Method::DELETE,
        500 => true,
        _ => REFUSALS.lock().unwrap_or_else(PoisonError::into_inner).take(Instant::now()),
    };
    if is_logged {
        // Never the query, where links have their keys.
        let path = &uri.path()[..uri.path().floor_char_boundary(200)];
        let ms = started.elapsed().as_millis() as u64;
        info!(%method, path, status = status.as_u16(), ms, %address, "answered");
    }
    response
}

pub fn note_caller(access: &Access) {
    Span::current()
        .record("organisation", access.organisation.number())
        .record("actor", &access.actor);
}
