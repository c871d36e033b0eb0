use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use super::Id;
use super::auth::Admin;
use super::body::JsonBody;
use super::problem::Problem;
use crate::accounts::tokens::{self, IssuedToken, NewToken, Token};
use crate::app::App;

#[derive(Serialize, ToSchema)]
pub struct TokenList {
    tokens: Vec<Token>,
}

/// The organisation's tokens, newest first and without their secrets.
#[utoipa::path(get, path = "/api/v1/tokens", tag = "tokens",
    responses((status = 200, description = "All of them", body = TokenList)))]
pub async fn list_tokens(
    State(app): State<App>,
    Admin(organisation): Admin,
) -> Result<Json<TokenList>, Problem> {
    Ok(Json(TokenList { tokens: tokens::list(&app.store.pool, organisation).await? }))
}

/// Make a token.
#[utoipa::path(post, path = "/api/v1/tokens", tag = "tokens", request_body = NewToken,
    responses((status = 201, description = "With its secret", body = IssuedToken)))]
pub async fn create_token(
    State(app): State<App>,
    Admin(organisation): Admin,
    JsonBody(new): JsonBody<NewToken>,
) -> Result<(StatusCode, Json<IssuedToken>), Problem> {
    let issued = tokens::create(&app.store.pool, organisation, new, app.store.clock.now()).await?;
    Ok((StatusCode::CREATED, Json(issued)))
}

/// Revoke a token. It stops working at once.
#[utoipa::path(delete, path = "/api/v1/tokens/{id}", tag = "tokens", params(("id" = i64, Path)),
    responses((status = 204, description = "Revoked")))]
pub async fn revoke_token(
    State(app): State<App>,
    Admin(organisation): Admin,
    Id(id): Id,
) -> Result<StatusCode, Problem> {
    tokens::revoke(&app.store.pool, organisation, id).await?;
    Ok(StatusCode::NO_CONTENT)
}
