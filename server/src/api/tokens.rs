use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use gpuherd_protocol::enrolment::Enrolment;

use super::Id;
use super::body::JsonBody;
use super::problem::Problem;
use super::selection::{self, Asked, Paging};
use crate::accounts::tokens::{self, Bearer, IssuedToken, NewToken, TokenList, TokenQuery};
use crate::accounts::{Access, enrolment};
use crate::app::App;

async fn list(app: &App, asked: &Asked, of_hosts: bool) -> Result<Json<TokenList>, Problem> {
    let parameters = asked.only(&["q", "limit", "cursor"])?;
    let query = TokenQuery {
        of_hosts,
        member: None,
        search: parameters.get("q").unwrap_or_default(),
        before: parameters.number("cursor")?,
        limit: selection::limit(&parameters)?,
    };
    Ok(Json(tokens::page(&app.store.pool, asked.organisation, query).await?))
}

/// The organisation's tokens, but for the hosts' own, and without their secrets.
#[utoipa::path(get, path = "/api/v1/tokens", tag = "tokens",
    params(Paging, ("q" = Option<String>, Query, description = "Part of a name")),
    responses((status = 200, description = "One page", body = TokenList)))]
pub async fn list_tokens(State(app): State<App>, asked: Asked) -> Result<Json<TokenList>, Problem> {
    list(&app, &asked, false).await
}

/// Make a token.
#[utoipa::path(post, path = "/api/v1/tokens", tag = "tokens", request_body = NewToken,
    responses((status = 201, description = "With its secret", body = IssuedToken)))]
pub async fn create_token(
    State(app): State<App>,
    access: Access,
    JsonBody(new): JsonBody<NewToken>,
) -> Result<(StatusCode, Json<IssuedToken>), Problem> {
    let issued = tokens::create(&app.store.pool, &access, None, new, app.store.clock.now()).await?;
    Ok((StatusCode::CREATED, Json(issued)))
}

/// Revoke a token, a host's own too. It stops working at once.
#[utoipa::path(delete, path = "/api/v1/tokens/{id}", tag = "tokens", params(("id" = i64, Path)),
    responses((status = 204, description = "Revoked")))]
pub async fn revoke_token(
    State(app): State<App>,
    access: Access,
    Id(id): Id,
) -> Result<StatusCode, Problem> {
    tokens::revoke(&app.store.pool, &access, None, id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The hosts' own tokens.
#[utoipa::path(get, path = "/api/v1/enrolments", tag = "tokens",
    params(Paging, ("q" = Option<String>, Query, description = "Part of a host's name")),
    responses((status = 200, description = "One page", body = TokenList)))]
pub async fn list_enrolments(
    State(app): State<App>,
    asked: Asked,
) -> Result<Json<TokenList>, Problem> {
    list(&app, &asked, true).await
}

/// Get a token that can report as one host and no other. 409 if the host has one.
#[utoipa::path(post, path = "/api/v1/enrolments", tag = "tokens", request_body = Enrolment,
    responses((status = 201, description = "With its secret", body = IssuedToken)))]
pub async fn enrol_host(
    State(app): State<App>,
    Bearer { access, home, .. }: Bearer,
    JsonBody(host): JsonBody<Enrolment>,
) -> Result<(StatusCode, Json<IssuedToken>), Problem> {
    home.check_real()?;
    let issued = enrolment::enrol(&app.store.pool, &access, host, app.store.clock.now()).await?;
    Ok((StatusCode::CREATED, Json(issued)))
}
