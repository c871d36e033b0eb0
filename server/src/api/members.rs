use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use serde::Serialize;
use utoipa::ToSchema;

use super::Id;
use super::body::JsonBody;
use super::problem::Problem;
use super::selection::{self, Asked, Paging};
use crate::accounts::Access;
use crate::accounts::groups::{self, GroupRule, NewGroupRule};
use crate::accounts::invitations::{self, Invitation, IssuedInvitation, NewInvitation};
use crate::accounts::members::{self, Member, MemberList, Standing};
use crate::app::App;

#[derive(Serialize, ToSchema)]
pub struct InvitationList {
    invitations: Vec<Invitation>,
}

#[derive(Serialize, ToSchema)]
pub struct GroupRuleList {
    rules: Vec<GroupRule>,
}

/// The members, by address.
#[utoipa::path(get, path = "/api/v1/members", tag = "members",
    params(Paging, ("q" = Option<String>, Query, description = "Part of an address")),
    responses((status = 200, description = "One page", body = MemberList)))]
pub async fn list_members(
    State(app): State<App>,
    asked: Asked,
) -> Result<Json<MemberList>, Problem> {
    let parameters = asked.only(&["q", "limit", "cursor"])?;
    let [search, cursor] = ["q", "cursor"].map(|name| parameters.get(name).unwrap_or_default());
    let limit = selection::limit(&parameters)?;
    Ok(Json(members::page(&app.store.pool, asked.organisation, search, cursor, limit).await?))
}

/// Set a member's role and teams. 409 for the last admin, and where groups decide.
#[utoipa::path(put, path = "/api/v1/members/{id}", tag = "members", params(("id" = i64, Path)),
    request_body = Standing, responses((status = 200, description = "In force", body = Member)))]
pub async fn change_member(
    State(app): State<App>,
    access: Access,
    Id(id): Id,
    JsonBody(standing): JsonBody<Standing>,
) -> Result<Json<Member>, Problem> {
    Ok(Json(members::change(&app.store.pool, &access, id, standing).await?))
}

/// Remove a member, with their personal tokens. 409 for the last admin.
#[utoipa::path(delete, path = "/api/v1/members/{id}", tag = "members", params(("id" = i64, Path)),
    responses((status = 204, description = "Removed")))]
pub async fn remove_member(
    State(app): State<App>,
    access: Access,
    Id(id): Id,
) -> Result<StatusCode, Problem> {
    members::remove(&app.store.pool, &access, id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The invitations that are open.
#[utoipa::path(get, path = "/api/v1/invitations", tag = "members",
    responses((status = 200, description = "Newest first", body = InvitationList)))]
pub async fn list_invitations(
    State(app): State<App>,
    access: Access,
) -> Result<Json<InvitationList>, Problem> {
    let invitations =
        invitations::list(&app.store.pool, access.organisation, app.store.clock.now());
    Ok(Json(InvitationList { invitations: invitations.await? }))
}

/// Make a link that lets one address join, once, within a week.
#[utoipa::path(post, path = "/api/v1/invitations", tag = "members", request_body = NewInvitation,
    responses((status = 201, description = "With its link", body = IssuedInvitation)))]
pub async fn create_invitation(
    State(app): State<App>,
    access: Access,
    headers: HeaderMap,
    JsonBody(new): JsonBody<NewInvitation>,
) -> Result<(StatusCode, Json<IssuedInvitation>), Problem> {
    let (url, now) = (app.site.url(&headers), app.store.clock.now());
    Ok((
        StatusCode::CREATED,
        Json(invitations::create(&app.store.pool, &access, new, &url, now).await?),
    ))
}

/// Withdraw an invitation.
#[utoipa::path(delete, path = "/api/v1/invitations/{id}", tag = "members", params(("id" = i64, Path)),
    responses((status = 204, description = "Withdrawn")))]
pub async fn withdraw_invitation(
    State(app): State<App>,
    access: Access,
    Id(id): Id,
) -> Result<StatusCode, Problem> {
    invitations::withdraw(&app.store.pool, &access, id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The roles and teams that the identity provider's groups get.
#[utoipa::path(get, path = "/api/v1/group-rules", tag = "members",
    responses((status = 200, description = "By group", body = GroupRuleList)))]
pub async fn list_group_rules(
    State(app): State<App>,
    access: Access,
) -> Result<Json<GroupRuleList>, Problem> {
    Ok(Json(GroupRuleList { rules: groups::rules(&app.store.pool, access.organisation).await? }))
}

/// Set what a group gets, from each person's next single sign-on.
#[utoipa::path(put, path = "/api/v1/group-rules", tag = "members", request_body = NewGroupRule,
    responses((status = 200, description = "As it is stored", body = GroupRule)))]
pub async fn set_group_rule(
    State(app): State<App>,
    access: Access,
    JsonBody(rule): JsonBody<NewGroupRule>,
) -> Result<Json<GroupRule>, Problem> {
    Ok(Json(groups::set_rule(&app.store.pool, &access, rule).await?))
}

/// Delete a group's rule.
#[utoipa::path(delete, path = "/api/v1/group-rules/{id}", tag = "members", params(("id" = i64, Path)),
    responses((status = 204, description = "Deleted")))]
pub async fn delete_group_rule(
    State(app): State<App>,
    access: Access,
    Id(id): Id,
) -> Result<StatusCode, Problem> {
    groups::delete_rule(&app.store.pool, &access, id).await?;
    Ok(StatusCode::NO_CONTENT)
}
