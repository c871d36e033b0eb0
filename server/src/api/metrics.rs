use std::time::Duration;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use tokio::time::{Instant, timeout_at};
use tracing::warn;

use super::auth;
use super::problem::Problem;
use crate::accounts::tokens::Bearer;
use crate::accounts::{Permission, organisations, secret};
use crate::app::App;
use crate::metrics::{self, Page};

/// For Prometheus.
///
/// A token with `read` gets its organisation's funnel, cost and findings. The operator's metrics token, or
/// an admin's of the first organisation, gets that organisation's and the server's own. Only the metrics
/// token works while the database is away.
#[utoipa::path(get, path = "/metrics", tag = "service", security(("token" = ["read"])),
    responses((status = 200, description = "Prometheus' text format", body = String)))]
pub async fn scrape_metrics(
    State(app): State<App>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Problem> {
    let mut page = Page::default();
    if app.metrics_token_hash == Some(secret::hash(auth::secret(&headers)?)) {
        for_the_operator(&app, &mut page).await;
    } else {
        let Bearer { access, home, .. } = auth::admit(&app, &headers, &[Permission::Read]).await?;
        let _turn = home.limits.await_turn(home.id).await?;
        match home.is_operators() && access.is_admin() {
            true => for_the_operator(&app, &mut page).await,
            false => metrics::of_fleet(&mut page, &app.store, access.audience()).await?,
        }
    }
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page.finish()))
}

async fn for_the_operator(app: &App, page: &mut Page) {
    // Under Prometheus' usual time-out, since the rest matters most when the database hangs.
    const PATIENCE: Duration = Duration::from_secs(8);
    let store = &app.store;
    app.meters.write(page, &store.pool);
    let deadline = Instant::now() + PATIENCE;
    let storage =
        timeout_at(deadline, metrics::of_storage(page, store, app.own_database.as_deref()));
    let is_up = storage.await.is_ok_and(|read| read.is_ok());
    page.gauge("gpuherd_database_up", "Whether this scrape could read the database in time.")
        .add(&[], u8::from(is_up));
    let fleet = async {
        match organisations::operators(&store.pool).await? {
            Some(first) => metrics::of_fleet(page, store, first.id.admins()).await,
            None => Ok(()),
        }
    };
    if is_up {
        match timeout_at(deadline, fleet).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => warn!("a scrape lacks the fleet: {}", error.with_causes()),
            Err(_) => warn!("a scrape lacks the fleet, since other queries kept it waiting"),
        }
    }
}
