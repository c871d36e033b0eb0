use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use gpuherd_protocol::scheduling::{Team, TeamList};

use super::Name;
use super::auth::{Admin, Member};
use super::body::JsonBody;
use super::problem::Problem;
use crate::allocations::TeamTerms;
use crate::app::App;

/// The teams that can ask for GPUs, by name.
#[utoipa::path(get, path = "/api/v1/teams", tag = "teams",
    responses((status = 200, description = "All of them", body = TeamList)))]
pub async fn list_teams(State(app): State<App>, member: Member) -> Result<Json<TeamList>, Problem> {
    let teams = app.scheduler.read(member.organisation, |state| Ok(state.teams())).await?;
    Ok(Json(TeamList { teams }))
}

/// One team.
#[utoipa::path(get, path = "/api/v1/teams/{name}", tag = "teams", params(("name" = String, Path)),
    responses((status = 200, description = "The team", body = Team)))]
pub async fn get_team(
    State(app): State<App>,
    member: Member,
    Name(name): Name,
) -> Result<Json<Team>, Problem> {
    Ok(Json(app.scheduler.read(member.organisation, move |state| state.team(&name)).await?))
}

/// Make a team, or replace its quotas and its weight.
///
/// All quotas in a pool must pack into its hosts. A smaller quota never stops running work.
#[utoipa::path(put, path = "/api/v1/teams/{name}", tag = "teams", params(("name" = String, Path)),
    request_body = TeamTerms, responses((status = 200, description = "In force", body = Team)))]
pub async fn put_team(
    State(app): State<App>,
    Admin(organisation): Admin,
    Name(name): Name,
    JsonBody(terms): JsonBody<TeamTerms>,
) -> Result<Json<Team>, Problem> {
    Ok(Json(app.scheduler.run(organisation, |state| state.put_team(name, terms)).await?))
}

/// Delete a team and its tokens. 409 while it has live allocations.
#[utoipa::path(delete, path = "/api/v1/teams/{name}", tag = "teams", params(("name" = String, Path)),
    responses((status = 204, description = "Deleted")))]
pub async fn delete_team(
    State(app): State<App>,
    Admin(organisation): Admin,
    Name(name): Name,
) -> Result<StatusCode, Problem> {
    app.scheduler.run(organisation, |state| state.delete_team(name)).await?;
    Ok(StatusCode::NO_CONTENT)
}
