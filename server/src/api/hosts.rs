use axum::Json;
use axum::extract::State;
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use super::Name;
use super::body::JsonBody;
use super::problem::Problem;
use super::selection::{self, Asked, Paging};
use crate::accounts::Access;
use crate::app::App;
use crate::fleet;
use crate::installation::{self, Recommendation};
use crate::telemetry::hosts::{self, HostChange, HostStatus, Which};
use crate::telemetry::xids::{self, LoggedXid};

#[derive(Serialize, ToSchema)]
pub struct HostList {
    hosts: Vec<HostStatus>,
    /// Pass it back as `cursor` for the next page.
    next: Option<String>,
}

/// Every host that has reported, as it is now: its presence, its versions and its problems.
#[utoipa::path(get, path = "/api/v1/hosts", tag = "hosts",
    params(Paging, ("q" = Option<String>, Query, description = "Part of a name")),
    responses((status = 200, description = "One page, in the order first seen", body = HostList)))]
pub async fn list_hosts(State(app): State<App>, asked: Asked) -> Result<Json<HostList>, Problem> {
    let parameters = asked.only(&["limit", "cursor", "q"])?;
    let (limit, after) = (selection::limit(&parameters)?, parameters.numbered_cursor()? as i64);
    let which = parameters.get("q").map_or(Which::All, Which::Named);
    let (hosts, next) = hosts::page(&app.store, asked.organisation, which, after, limit).await?;
    Ok(Json(HostList { hosts, next }))
}

/// One host, as it is now.
#[utoipa::path(get, path = "/api/v1/hosts/{id}", tag = "hosts", params(("id" = String, Path)),
    responses((status = 200, description = "The host", body = HostStatus)))]
pub async fn get_host(
    State(app): State<App>,
    access: Access,
    Name(id): Name,
) -> Result<Json<HostStatus>, Problem> {
    Ok(Json(hosts::get(&app.store, access.organisation, &id).await?))
}

/// Mark a host as gone, ephemeral or personal, or undo that. It applies to history too.
#[utoipa::path(patch, path = "/api/v1/hosts/{id}", tag = "hosts", params(("id" = String, Path)),
    request_body = HostChange, responses((status = 200, description = "The host", body = HostStatus)))]
pub async fn change_host(
    State(app): State<App>,
    access: Access,
    Name(id): Name,
    JsonBody(change): JsonBody<HostChange>,
) -> Result<Json<HostStatus>, Problem> {
    let detail = json!({"id": id, "life": change.life, "gone": change.gone});
    let host = hosts::change(&app.store, access.organisation, &id, change).await?;
    app.audit(&access, "host.change", &detail).await;
    Ok(Json(host))
}

#[derive(Serialize, ToSchema)]
pub struct XidList {
    xids: Vec<LoggedXid>,
}

/// The newest faults that drivers logged in a window.
#[utoipa::path(get, path = "/api/v1/xids", tag = "hosts",
    params(
        ("from" = Option<String>, Query, format = DateTime, description = "By default a day before `to`"),
        ("to" = Option<String>, Query, format = DateTime, description = "By default now"),
        ("host" = Option<Vec<String>>, Query, description = "A host's id"),
        ("device" = Option<Vec<String>>, Query, description = "A device's UUID"),
        ("limit" = Option<u32>, Query, description = "100 by default, and never over 1,000"),
    ),
    responses((status = 200, description = "Newest first", body = XidList)))]
pub async fn list_xids(State(app): State<App>, asked: Asked) -> Result<Json<XidList>, Problem> {
    let parameters = asked.only(&["from", "to", "host", "device", "limit"])?;
    let window = fleet::window(&app.store, parameters.time("from")?, parameters.time("to")?)?;
    let (filter, limit) = (parameters.filter()?, selection::limit(&parameters)?);
    let xids =
        xids::list(&app.store, asked.organisation, window, (&filter.hosts, &filter.devices), limit);
    Ok(Json(XidList { xids: xids.await? }))
}

#[derive(Serialize, ToSchema)]
pub struct InstallationList {
    recommendations: Vec<Recommendation>,
}

/// What is wrong with the agents' installations, by cause, with the hosts affected.
#[utoipa::path(get, path = "/api/v1/installation", tag = "hosts",
    params(("limit" = Option<u32>, Query, description = "Hosts to list for each cause: 100 by default, and never over 1,000")),
    responses((status = 200, description = "The gravest first", body = InstallationList)))]
pub async fn list_installation(
    State(app): State<App>,
    asked: Asked,
) -> Result<Json<InstallationList>, Problem> {
    let limit = selection::limit(&asked.only(&["limit"])?)?;
    let recommendations =
        installation::recommendations(&app.store, asked.organisation, limit).await?;
    Ok(Json(InstallationList { recommendations }))
}
