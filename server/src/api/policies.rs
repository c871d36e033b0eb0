use axum::Json;
use axum::extract::State;
use serde_json::Value;

use super::Id;
use super::body::JsonBody;
use super::problem::Problem;
use super::selection::{self, Asked, Paging};
use crate::accounts::Access;
use crate::app::App;
use crate::policies::actions::{self, Action, ActionList, ActionQuery};
use crate::policies::recoveries::{self, Recovered};
use crate::policies::{self, Policies};

/// What gpuherd may do by itself.
#[utoipa::path(get, path = "/api/v1/policies", tag = "policies",
    responses((status = 200, description = "Both policies", body = Policies)))]
pub async fn get_policies(
    State(app): State<App>,
    access: Access,
) -> Result<Json<Policies>, Problem> {
    Ok(Json(policies::load(&app.store.pool, access.organisation).await?))
}

/// Change a policy. What is left out stays as it is.
#[utoipa::path(patch, path = "/api/v1/policies", tag = "policies", request_body = Policies,
    responses((status = 200, description = "Both policies", body = Policies)))]
pub async fn change_policies(
    State(app): State<App>,
    access: Access,
    JsonBody(change): JsonBody<Value>,
) -> Result<Json<Policies>, Problem> {
    let policies = policies::change(&app.store.pool, access.organisation, change).await?;
    app.audit(&access, "policies.change", &policies).await;
    Ok(Json(policies))
}

/// What the policies did, or in a dry run would have done.
#[utoipa::path(get, path = "/api/v1/actions", tag = "policies",
    params(Paging, ("finding" = Option<i64>, Query), ("allocation" = Option<u64>, Query)),
    responses((status = 200, description = "One page", body = ActionList)))]
pub async fn list_actions(
    State(app): State<App>,
    asked: Asked,
) -> Result<Json<ActionList>, Problem> {
    let parameters = asked.only(&["finding", "allocation", "limit", "cursor"])?;
    let query = ActionQuery {
        finding: parameters.number("finding")?,
        allocation: parameters.number("allocation")?.map(i64::cast_unsigned),
        before: parameters.number("cursor")?,
        limit: selection::limit(&parameters)?,
    };
    Ok(Json(actions::page(&app.store.pool, asked.organisation, query).await?))
}

/// Undo an action. This is also how a repeat offender is cleared.
#[utoipa::path(post, path = "/api/v1/actions/{id}/undo", tag = "policies", params(("id" = i64, Path)),
    responses((status = 200, description = "The action, undone", body = Action)))]
pub async fn undo_action(
    State(app): State<App>,
    access: Access,
    Id(id): Id,
) -> Result<Json<Action>, Problem> {
    let action = policies::undo(app.services(), access.organisation, id).await?;
    app.audit(&access, "action.undo", &action).await;
    Ok(Json(action))
}

/// Answer an idle warning, so that the allocation is left alone for a while.
#[utoipa::path(post, path = "/api/v1/allocations/{id}/extend", tag = "allocations", params(("id" = String, Path)),
    responses((status = 200, description = "The extension", body = Action)))]
pub async fn extend_allocation(
    State(app): State<App>,
    asked: Asked,
    Id(id): Id,
) -> Result<Json<Action>, Problem> {
    Ok(Json(app.extend(&asked, id.cast_unsigned()).await?))
}

/// The work that freed GPUs did in the day after an idle or stalled holder left them.
#[utoipa::path(get, path = "/api/v1/recovered", tag = "policies",
    responses((status = 200, description = "Over the last 30 days", body = Recovered)))]
pub async fn get_recovered(
    State(app): State<App>,
    access: Access,
) -> Result<Json<Recovered>, Problem> {
    Ok(Json(recoveries::summary(&app.store, access.audience()).await?))
}
