use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use super::Id;
use super::body::JsonBody;
use super::problem::Problem;
use super::selection::Asked;
use crate::accounts::Access;
use crate::app::App;
use crate::imports::{Preview, quotas};
use crate::parameters::CALCULATOR;
use crate::what_if::Question;
use crate::what_if::calculator::{self, Calculation};
use crate::what_if::runs::{self, Run};
use crate::what_if::traces::{self, TraceEntry};

/// Replay a pool's history, or a trace, through the planner. It runs in the background, and changes nothing.
#[utoipa::path(post, path = "/api/v1/what-ifs", tag = "what-if", request_body = Question,
    responses((status = 202, description = "Queued. Read it until it is done", body = Run)))]
pub async fn start_what_if(
    State(app): State<App>,
    access: Access,
    JsonBody(question): JsonBody<Question>,
) -> Result<(StatusCode, Json<Run>), Problem> {
    Ok((StatusCode::ACCEPTED, Json(runs::start(&app.store, &access, question).await?)))
}

#[derive(Serialize, ToSchema)]
pub struct WhatIfList {
    /// The last 50, newest first.
    what_ifs: Vec<Run>,
}

/// What has been asked, without the outcomes.
#[utoipa::path(get, path = "/api/v1/what-ifs", tag = "what-if",
    responses((status = 200, description = "All of them", body = WhatIfList)))]
pub async fn list_what_ifs(
    State(app): State<App>,
    access: Access,
) -> Result<Json<WhatIfList>, Problem> {
    Ok(Json(WhatIfList { what_ifs: runs::list(&app.store.pool, access.audience()).await? }))
}

/// One what-if, with its progress or its outcome.
#[utoipa::path(get, path = "/api/v1/what-ifs/{id}", tag = "what-if", params(("id" = i64, Path)),
    responses((status = 200, description = "As of now", body = Run)))]
pub async fn get_what_if(
    State(app): State<App>,
    access: Access,
    Id(id): Id,
) -> Result<Json<Run>, Problem> {
    Ok(Json(runs::get(&app.store.pool, access.audience(), id).await?))
}

/// Cancel a what-if of your own, or as an admin anybody's.
#[utoipa::path(delete, path = "/api/v1/what-ifs/{id}", tag = "what-if", params(("id" = i64, Path)),
    responses((status = 200, description = "Cancelled, unless it had finished", body = Run)))]
pub async fn cancel_what_if(
    State(app): State<App>,
    access: Access,
    Id(id): Id,
) -> Result<Json<Run>, Problem> {
    Ok(Json(runs::cancel(&app.store.pool, &access, id).await?))
}

/// Preview the quotas that a what-if suggests, or apply them all at once.
#[utoipa::path(post, path = "/api/v1/what-ifs/{id}/quotas", tag = "what-if",
    params(("id" = i64, Path), ("apply" = Option<bool>, Query, description = "Without it nothing changes")),
    responses((status = 200, description = "The changes", body = Preview)))]
pub async fn apply_suggested_quotas(
    State(app): State<App>,
    asked: Asked,
    Id(id): Id,
) -> Result<Json<Preview>, Problem> {
    let apply = asked.only(&["apply"])?.is_on("apply")?;
    Ok(Json(quotas::suggested(app.services(), &asked, id, apply).await?))
}

/// What a fleet costs in a year, and what using more of it recovers. What is left out comes from the last 30 days.
#[utoipa::path(get, path = "/api/v1/costs/calculator", tag = "what-if",
    params(("gpus" = Option<f64>, Query), ("per_gpu_hour" = Option<f64>, Query),
           ("from_percent" = Option<f64>, Query, description = "The share of their time that GPUs are active"),
           ("to_percent" = Option<f64>, Query, description = "The share that is aimed at")),
    responses((status = 200, description = "With what it was worked out from", body = Calculation)))]
pub async fn calculate_fleet_cost(
    State(app): State<App>,
    asked: Asked,
) -> Result<Json<Calculation>, Problem> {
    let inputs = asked.only(&CALCULATOR)?.calculator_inputs()?;
    Ok(Json(calculator::calculate(&app.store, asked.audience(), inputs).await?))
}

#[derive(Serialize, ToSchema)]
pub struct TraceList {
    /// Newest first.
    traces: Vec<TraceEntry>,
}

/// The traces of jobs that have been imported.
#[utoipa::path(get, path = "/api/v1/traces", tag = "what-if",
    responses((status = 200, description = "All of them", body = TraceList)))]
pub async fn list_traces(
    State(app): State<App>,
    access: Access,
) -> Result<Json<TraceList>, Problem> {
    Ok(Json(TraceList { traces: traces::list(&app.store.pool, access.organisation).await? }))
}

/// Delete a trace. What-ifs that are done keep their outcomes.
#[utoipa::path(delete, path = "/api/v1/traces/{id}", tag = "what-if", params(("id" = i64, Path)),
    responses((status = 204, description = "Deleted")))]
pub async fn delete_trace(
    State(app): State<App>,
    access: Access,
    Id(id): Id,
) -> Result<StatusCode, Problem> {
    traces::delete(&app.store.pool, access.organisation, id).await?;
    app.audit(&access, "trace.delete", &json!({"id": id})).await;
    Ok(StatusCode::NO_CONTENT)
}
