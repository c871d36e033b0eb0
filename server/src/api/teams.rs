use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use gpuherd_protocol::scheduling::{Team, TeamList};
use serde_json::json;

use super::Name;
use super::body::JsonBody;
use super::problem::Problem;
use super::selection::Asked;
use crate::accounts::Access;
use crate::allocations::TeamTerms;
use crate::app::App;

/// The teams that can ask for GPUs, by name.
#[utoipa::path(get, path = "/api/v1/teams", tag = "teams",
    responses((status = 200, description = "All of them", body = TeamList)))]
pub async fn list_teams(State(app): State<App>, asked: Asked) -> Result<Json<TeamList>, Problem> {
    let teams = app.scheduler.read(asked.organisation, |state| Ok(state.teams())).await?;
    Ok(Json(TeamList { teams }))
}

/// One team.
#[utoipa::path(get, path = "/api/v1/teams/{name}", tag = "teams", params(("name" = String, Path)),
    responses((status = 200, description = "The team", body = Team)))]
pub async fn get_team(
    State(app): State<App>,
    asked: Asked,
    Name(name): Name,
) -> Result<Json<Team>, Problem> {
    Ok(Json(app.scheduler.read(asked.organisation, move |state| state.team(&name)).await?))
}

/// Make a team, or replace its quotas and its weight.
///
/// All quotas in a pool must pack into its hosts. A smaller quota never stops running work.
#[utoipa::path(put, path = "/api/v1/teams/{name}", tag = "teams", params(("name" = String, Path)),
    request_body = TeamTerms, responses((status = 200, description = "In force", body = Team)))]
pub async fn set_team(
    State(app): State<App>,
    access: Access,
    Name(name): Name,
    JsonBody(terms): JsonBody<TeamTerms>,
) -> Result<Json<Team>, Problem> {
    let team = app.scheduler.run(access.organisation, |state| state.put_team(name, terms)).await?;
    app.audit(&access, "team.set", &team).await;
    Ok(Json(team))
}

/// Delete a team and its tokens. 409 while it has live allocations.
#[utoipa::path(delete, path = "/api/v1/teams/{name}", tag = "teams", params(("name" = String, Path)),
    responses((status = 204, description = "Deleted")))]
pub async fn delete_team(
    State(app): State<App>,
    access: Access,
    Name(name): Name,
) -> Result<StatusCode, Problem> {
    let detail = json!({"name": name});
    app.scheduler.run(access.organisation, |state| state.delete_team(name)).await?;
    app.audit(&access, "team.delete", &detail).await;
    Ok(StatusCode::NO_CONTENT)
}
