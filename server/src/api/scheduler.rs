use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use gpuherd_protocol::scheduling::{PoolList, Settings};
use gpuherd_scheduler::PoolName;
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use super::Id;
use super::body::JsonBody;
use super::problem::Problem;
use super::selection::Asked;
use crate::accounts::Access;
use crate::allocations::demand::{self, Demand};
use crate::allocations::timeline::Timeline;
use crate::allocations::{Cordon, NewCordon, SettingsChange};
use crate::app::App;
use crate::fleet;

#[derive(Serialize, ToSchema)]
pub struct CordonList {
    cordons: Vec<Cordon>,
}

/// Each pool, with every team's quota, use, borrowing and lending in it.
#[utoipa::path(get, path = "/api/v1/pools", tag = "scheduler",
    responses((status = 200, description = "By cluster and model", body = PoolList)))]
pub async fn list_pools(State(app): State<App>, asked: Asked) -> Result<Json<PoolList>, Problem> {
    let pools = app.scheduler.read(asked.organisation, |state| Ok(state.pools())).await?;
    Ok(Json(PoolList { pools }))
}

/// The scheduler's settings.
#[utoipa::path(get, path = "/api/v1/scheduler/settings", tag = "scheduler",
    responses((status = 200, description = "All of them", body = Settings)))]
pub async fn get_scheduler_settings(
    State(app): State<App>,
    asked: Asked,
) -> Result<Json<Settings>, Problem> {
    Ok(Json(app.scheduler.read(asked.organisation, |state| Ok(state.settings())).await?))
}

/// Change the settings that are named.
#[utoipa::path(put, path = "/api/v1/scheduler/settings", tag = "scheduler", request_body = SettingsChange,
    responses((status = 200, description = "All of them, as they now are", body = Settings)))]
pub async fn change_scheduler_settings(
    State(app): State<App>,
    access: Access,
    JsonBody(change): JsonBody<SettingsChange>,
) -> Result<Json<Settings>, Problem> {
    let settings =
        app.scheduler.run(access.organisation, move |state| state.change_settings(change)).await?;
    app.audit(&access, "scheduler_settings.change", &settings).await;
    Ok(Json(settings))
}

/// The hosts and devices that take no new work.
#[utoipa::path(get, path = "/api/v1/cordons", tag = "scheduler",
    responses((status = 200, description = "Oldest first", body = CordonList)))]
pub async fn list_cordons(
    State(app): State<App>,
    asked: Asked,
) -> Result<Json<CordonList>, Problem> {
    let cordons = app.scheduler.read(asked.organisation, |state| Ok(state.cordons())).await?;
    Ok(Json(CordonList { cordons }))
}

/// Cordon or drain a host or a device. It replaces any cordon of just the same one.
#[utoipa::path(post, path = "/api/v1/cordons", tag = "scheduler", request_body = NewCordon,
    responses((status = 201, description = "In force", body = Cordon)))]
pub async fn create_cordon(
    State(app): State<App>,
    access: Access,
    JsonBody(new): JsonBody<NewCordon>,
) -> Result<(StatusCode, Json<Cordon>), Problem> {
    let cordon = app.scheduler.run(access.organisation, |state| state.cordon(new)).await?;
    app.audit(&access, "cordon.create", &cordon).await;
    Ok((StatusCode::CREATED, Json(cordon)))
}

/// Lift a cordon.
#[utoipa::path(delete, path = "/api/v1/cordons/{id}", tag = "scheduler", params(("id" = i64, Path)),
    responses((status = 204, description = "Lifted")))]
pub async fn delete_cordon(
    State(app): State<App>,
    access: Access,
    Id(id): Id,
) -> Result<StatusCode, Problem> {
    app.scheduler.run(access.organisation, move |state| state.uncordon(id)).await?;
    app.audit(&access, "cordon.lift", &json!({"id": id})).await;
    Ok(StatusCode::NO_CONTENT)
}

/// Demand against supply, and waiting time, over a window.
#[utoipa::path(get, path = "/api/v1/scheduler/demand", tag = "scheduler",
    params(("from" = Option<String>, Query, description = "By default a day before `to`"),
           ("to" = Option<String>, Query, description = "By default now"),
           ("cluster" = Option<String>, Query), ("model" = Option<String>, Query)),
    responses((status = 200, description = "The whole window, and each step", body = Demand)))]
pub async fn get_demand(State(app): State<App>, asked: Asked) -> Result<Json<Demand>, Problem> {
    let parameters = asked.only(&["from", "to", "cluster", "model"])?;
    let window = fleet::window(&app.store, parameters.time("from")?, parameters.time("to")?)?;
    let pools = ["cluster", "model"].map(|name| parameters.get(name));
    Ok(Json(demand::over(&app.store.pool, asked.organisation, window, pools, None).await?))
}

/// A pool's hosts, 50 at a time, with the allocations that have had their GPUs.
#[utoipa::path(get, path = "/api/v1/scheduler/timeline", tag = "scheduler",
    params(("from" = Option<String>, Query, description = "By default a day before `to`"),
           ("to" = Option<String>, Query, description = "By default now"),
           ("cluster" = Option<String>, Query, description = "Left out for hosts that have none"),
           ("model" = String, Query), ("cursor" = Option<String>, Query)),
    responses((status = 200, description = "One page", body = Timeline)))]
pub async fn get_timeline(State(app): State<App>, asked: Asked) -> Result<Json<Timeline>, Problem> {
    let parameters = asked.only(&["from", "to", "cluster", "model", "cursor"])?;
    let window = fleet::window(&app.store, parameters.time("from")?, parameters.time("to")?)?;
    let [cluster, model] =
        ["cluster", "model"].map(|name| parameters.get(name).unwrap_or_default().into());
    let (pool, skip) = (PoolName { cluster, model }, parameters.numbered_cursor()?);
    Ok(Json(app.scheduler.timeline(asked.organisation, pool, window, skip).await?))
}
