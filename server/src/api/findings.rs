use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use super::body::JsonBody;
use super::problem::Problem;
use super::selection::{self, Asked, Narrowing, Paging};
use super::{Id, Name};
use crate::accounts::Access;
use crate::advisor::{self, RuleStatus};
use crate::app::App;
use crate::findings::list::{self, FindingList};
use crate::findings::mutes::{self, Mute, NewMute};
use crate::findings::preview::{self, RulePreview};
use crate::findings::tuning::{self, RuleView, Tuning};
use crate::findings::{Finding, FindingChange, Kind, Severity, Standing, evidence, rules};
use crate::fleet::Series;
use crate::parameters::FILTER;

#[derive(Serialize, ToSchema)]
pub struct MuteList {
    mutes: Vec<Mute>,
}

/// Findings, by what they would save. A filter passes those that touch any part that it passes.
#[utoipa::path(get, path = "/api/v1/findings", tag = "findings",
    params(Narrowing, Paging,
        ("state" = Option<Vec<Standing>>, Query, description = "By default `open`"),
        ("kind" = Option<Vec<Kind>>, Query), ("severity" = Option<Vec<Severity>>, Query),
        ("rule" = Option<Vec<String>>, Query)),
    responses((status = 200, description = "One page", body = FindingList)))]
pub async fn list_findings(
    State(app): State<App>,
    asked: Asked,
) -> Result<Json<FindingList>, Problem> {
    let parameters = asked
        .only(&[&FILTER[..], &["state", "kind", "severity", "rule", "limit", "cursor"]].concat())?;
    let query = parameters.finding_query(selection::limit(&parameters)?)?;
    Ok(Json(list::page(&app.store, asked.audience(), &query).await?))
}

/// One finding, open or resolved.
#[utoipa::path(get, path = "/api/v1/findings/{id}", tag = "findings", params(("id" = i64, Path)),
    responses((status = 200, description = "The finding", body = Finding)))]
pub async fn get_finding(
    State(app): State<App>,
    access: Access,
    Id(id): Id,
) -> Result<Json<Finding>, Problem> {
    Ok(Json(list::get(&app.store, access.audience(), id).await?))
}

/// Acknowledge or snooze a finding, or take that back.
///
/// A team can acknowledge its own. A snooze holds back the policies, so it takes an admin.
#[utoipa::path(patch, path = "/api/v1/findings/{id}", tag = "findings", params(("id" = i64, Path)),
    request_body = FindingChange, responses((status = 200, description = "As it is now", body = Finding)))]
pub async fn change_finding(
    State(app): State<App>,
    access: Access,
    Id(id): Id,
    JsonBody(change): JsonBody<FindingChange>,
) -> Result<Json<Finding>, Problem> {
    Ok(Json(list::change(&app.store, &access, id, change).await?))
}

/// The graphs behind a finding.
#[utoipa::path(get, path = "/api/v1/findings/{id}/evidence", tag = "findings", params(("id" = i64, Path)),
    responses((status = 200, description = "From a while before it began", body = Series)))]
pub async fn get_evidence(
    State(app): State<App>,
    access: Access,
    Id(id): Id,
) -> Result<Json<Series>, Problem> {
    let finding = list::get(&app.store, access.audience(), id).await?;
    let window = evidence::window(&app.store, &finding)?;
    Ok(Json(evidence::graphs(&app.store, access.audience(), &finding, window).await?))
}

/// Every rule with its thresholds, and how the last pass went.
#[utoipa::path(get, path = "/api/v1/rules", tag = "findings",
    responses((status = 200, description = "All of them", body = RuleStatus)))]
pub async fn list_finding_rules(
    State(app): State<App>,
    access: Access,
) -> Result<Json<RuleStatus>, Problem> {
    Ok(Json(advisor::status(&app.store, access.organisation).await?))
}

/// Set a rule's thresholds and hold times, or turn it off. `{}` brings back its defaults.
#[utoipa::path(put, path = "/api/v1/rules/{name}", tag = "findings", params(("name" = String, Path)),
    request_body = Tuning, responses((status = 200, description = "As the next pass will run it", body = RuleView)))]
pub async fn tune_finding_rule(
    State(app): State<App>,
    access: Access,
    Name(name): Name,
    JsonBody(tuning): JsonBody<Tuning>,
) -> Result<Json<RuleView>, Problem> {
    let rule =
        tuning::set(&app.store.pool, access.organisation, rules::find(&name)?, &tuning).await?;
    app.audit(&access, "rule.tune", &json!({"rule": name, "tuning": tuning})).await;
    Ok(Json(rule))
}

/// What a rule would have found in the last week, as it is set and with this change. Nothing is stored.
#[utoipa::path(post, path = "/api/v1/rules/{name}/preview", tag = "findings", params(("name" = String, Path)),
    request_body = Tuning, responses((status = 200, description = "On the hosts that are here now", body = RulePreview)))]
pub async fn preview_finding_rule(
    State(app): State<App>,
    access: Access,
    Name(name): Name,
    JsonBody(tuning): JsonBody<Tuning>,
) -> Result<Json<RulePreview>, Problem> {
    let (rule, pools) = (rules::find(&name)?, app.advisor().pools(access.organisation).await?);
    Ok(Json(preview::last_week(&app.store, access.organisation, &pools, rule, &tuning).await?))
}

/// The mutes in force.
#[utoipa::path(get, path = "/api/v1/mutes", tag = "findings",
    responses((status = 200, description = "Oldest first", body = MuteList)))]
pub async fn list_mutes(State(app): State<App>, access: Access) -> Result<Json<MuteList>, Problem> {
    Ok(Json(MuteList { mutes: mutes::list(&app.store, access.organisation).await? }))
}

/// Mute findings by tag. They are then neither sent nor acted on.
#[utoipa::path(post, path = "/api/v1/mutes", tag = "findings", request_body = NewMute,
    responses((status = 201, description = "In force", body = Mute)))]
pub async fn create_mute(
    State(app): State<App>,
    access: Access,
    JsonBody(mute): JsonBody<NewMute>,
) -> Result<(StatusCode, Json<Mute>), Problem> {
    let mute = mutes::create(&app.store, access.organisation, mute).await?;
    app.audit(&access, "mute.create", &mute).await;
    Ok((StatusCode::CREATED, Json(mute)))
}

/// End a mute.
#[utoipa::path(delete, path = "/api/v1/mutes/{id}", tag = "findings", params(("id" = i64, Path)),
    responses((status = 204, description = "Deleted")))]
pub async fn delete_mute(
    State(app): State<App>,
    access: Access,
    Id(id): Id,
) -> Result<StatusCode, Problem> {
    mutes::delete(&app.store, access.organisation, id).await?;
    app.audit(&access, "mute.delete", &json!({"id": id})).await;
    Ok(StatusCode::NO_CONTENT)
}
