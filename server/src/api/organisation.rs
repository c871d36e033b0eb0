use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;

use super::body::JsonBody;
use super::problem::Problem;
use super::selection::{self, Asked, Paging};
use crate::accounts::audit::{self, AuditLog};
use crate::accounts::organisations::{self, Organisation, OrganisationChange};
use crate::accounts::tokens::Bearer;
use crate::accounts::{Access, deletion};
use crate::app::App;
use crate::export;
use crate::status::{self, Status};
use crate::telemetry::Window;

/// The token's organisation, with its limits.
#[utoipa::path(get, path = "/api/v1/organisation", tag = "organisation",
    responses((status = 200, description = "The organisation", body = Organisation)))]
pub async fn get_organisation(bearer: Bearer) -> Json<Organisation> {
    Json(bearer.home)
}

/// Rename it, or hide costs from all but admins.
#[utoipa::path(patch, path = "/api/v1/organisation", tag = "organisation", request_body = OrganisationChange,
    responses((status = 200, description = "As it is now", body = Organisation)))]
pub async fn change_organisation(
    State(app): State<App>,
    access: Access,
    JsonBody(change): JsonBody<OrganisationChange>,
) -> Result<Json<Organisation>, Problem> {
    Ok(Json(organisations::change(&app.store.pool, &access, change).await?))
}

/// Delete it for good, with all of its data and the accounts of those who are in no other.
#[utoipa::path(delete, path = "/api/v1/organisation", tag = "organisation",
    params(("name" = String, Query, description = "Its name, to show that you mean it")),
    responses((status = 202, description = "Everybody is shut out, and its data is being removed")))]
pub async fn delete_organisation(
    State(app): State<App>,
    asked: Asked,
) -> Result<StatusCode, Problem> {
    let parameters = asked.only(&["name"])?;
    let name = parameters.get("name").unwrap_or_default();
    deletion::delete(&app.store.pool, &asked, name, app.store.clock.now()).await?;
    Ok(StatusCode::ACCEPTED)
}

/// All of its data but its secrets, as one JSON object on each line. A whole export ends with the type `end`.
#[utoipa::path(get, path = "/api/v1/organisation/export", tag = "organisation",
    params(("from" = Option<String>, Query, format = DateTime, description = "Only samples after this"),
           ("to" = Option<String>, Query, format = DateTime, description = "Only samples up to this")),
    responses((status = 200, description = "A stream", body = String, content_type = "application/jsonl")))]
pub async fn export_organisation(
    State(app): State<App>,
    asked: Asked,
) -> Result<Response, Problem> {
    let parameters = asked.only(&["from", "to"])?;
    let edge =
        |name, open| parameters.time(name).map(|time| time.map_or(open, |time| time.timestamp()));
    Ok(export::organisation::download(
        app,
        &asked,
        Window { from: edge("from", 0)?, to: edge("to", i64::MAX)? },
    )
    .await?)
}

/// Who changed what.
#[utoipa::path(get, path = "/api/v1/audit", tag = "organisation",
    params(Paging, ("q" = Option<String>, Query, description = "Part of an actor, an action or a detail")),
    responses((status = 200, description = "One page", body = AuditLog)))]
pub async fn list_audit_entries(
    State(app): State<App>,
    asked: Asked,
) -> Result<Json<AuditLog>, Problem> {
    let parameters = asked.only(&["q", "limit", "cursor"])?;
    let (search, before) = (parameters.get("q").unwrap_or_default(), parameters.number("cursor")?);
    let limit = selection::limit(&parameters)?;
    Ok(Json(audit::page(&app.store.pool, asked.organisation, search, before, limit).await?))
}

/// How far behind ingest and the rollups are. For the first organisation, the disk and the server too.
#[utoipa::path(get, path = "/api/v1/status", tag = "organisation",
    responses((status = 200, description = "As of now", body = Status)))]
pub async fn get_status(State(app): State<App>, bearer: Bearer) -> Result<Json<Status>, Problem> {
    Ok(Json(status::of(&app.store, &bearer.home, app.own_database.as_deref()).await?))
}
