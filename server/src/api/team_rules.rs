use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use super::Id;
use super::body::JsonBody;
use super::problem::Problem;
use crate::accounts::Access;
use crate::app::App;
use crate::fleet::{Fleet, Preview};
use crate::ownership::{self, NewRule, Rule};

#[derive(Serialize, ToSchema)]
#[schema(as = TeamRuleList)]
pub struct RuleList {
    rules: Vec<Rule>,
}

/// The rules that map a user, namespace or account to a team, in the order in which they are tried.
#[utoipa::path(get, path = "/api/v1/team-rules", tag = "teams",
    responses((status = 200, description = "All of them", body = RuleList)))]
pub async fn list_team_rules(
    State(app): State<App>,
    access: Access,
) -> Result<Json<RuleList>, Problem> {
    Ok(Json(RuleList { rules: ownership::list(&app.store.pool, access.organisation).await? }))
}

/// Make a rule. It applies to history too. A `team` tag beats it.
#[utoipa::path(post, path = "/api/v1/team-rules", tag = "teams", request_body = NewRule,
    responses((status = 201, description = "In force", body = Rule)))]
pub async fn create_team_rule(
    State(app): State<App>,
    access: Access,
    JsonBody(rule): JsonBody<NewRule>,
) -> Result<(StatusCode, Json<Rule>), Problem> {
    let rule = ownership::create(&app.store.pool, access.organisation, rule).await?;
    app.audit(&access, "team_rule.create", &rule).await;
    Ok((StatusCode::CREATED, Json(rule)))
}

/// What a rule would change in the last week. Nothing is stored.
#[utoipa::path(post, path = "/api/v1/team-rules/preview", tag = "teams", request_body = NewRule,
    responses((status = 200, description = "The teams that would change", body = Preview)))]
pub async fn preview_team_rule(
    State(app): State<App>,
    access: Access,
    JsonBody(rule): JsonBody<NewRule>,
) -> Result<Json<Preview>, Problem> {
    Ok(Json(Fleet::open(&app.store, access.audience()).await?.preview(rule).await?))
}

/// Delete a rule, as if it had never been made.
#[utoipa::path(delete, path = "/api/v1/team-rules/{id}", tag = "teams", params(("id" = i64, Path)),
    responses((status = 204, description = "Deleted")))]
pub async fn delete_team_rule(
    State(app): State<App>,
    access: Access,
    Id(id): Id,
) -> Result<StatusCode, Problem> {
    ownership::delete(&app.store.pool, access.organisation, id).await?;
    app.audit(&access, "team_rule.delete", &json!({"id": id})).await;
    Ok(StatusCode::NO_CONTENT)
}
