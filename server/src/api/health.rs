use std::sync::atomic::Ordering;

use axum::extract::State;

use super::problem::Problem;
use crate::app::App;
use crate::database;
use crate::error::Error;

/// Whether the process answers.
#[utoipa::path(get, path = "/healthz", tag = "service", security(()),
    responses((status = 200, description = "It does", body = String)))]
pub async fn check_alive() -> &'static str {
    "ok\n"
}

/// Whether the database answers too, and the server is not about to stop.
#[utoipa::path(get, path = "/readyz", tag = "service", security(()),
    responses((status = 200, description = "It does", body = String)))]
pub async fn check_ready(State(app): State<App>) -> Result<&'static str, Problem> {
    if app.is_stopping.load(Ordering::Relaxed) {
        return Err(Error::Busy("this server is stopping; use another replica".into()).into());
    }
    database::ping(&app.store.pool).await.map_err(Error::DatabaseAway)?;
    Ok("ok\n")
}
