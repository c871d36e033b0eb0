//! Bearer tokens. The API never reads cookies, so another site cannot call it as a signed-in user.

use axum::extract::FromRequestParts;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;

use super::problem::Problem;
use crate::accounts::OrganisationId;
use crate::accounts::tokens::{self, Bearer, Kind};
use crate::app::App;
use crate::error::{Error, Result};

/// A caller with an admin token.
pub struct Admin(pub OrganisationId);

/// A caller who may push telemetry.
pub struct Reporter(pub OrganisationId);

impl FromRequestParts<App> for Admin {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Problem> {
        match bearer(parts, app).await? {
            Bearer { kind: Kind::Admin, organisation, .. } => Ok(Self(organisation)),
            Bearer { kind: Kind::Agent, .. } => Err(Problem(Error::Forbidden(
                "Authorization: an agent's token can only ingest; use an admin token".into(),
            ))),
        }
    }
}

impl FromRequestParts<App> for Reporter {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Problem> {
        match bearer(parts, app).await? {
            Bearer { simulated: false, organisation, .. } => Ok(Self(organisation)),
            Bearer { simulated: true, .. } => Err(Problem(Error::Forbidden(
                "Authorization: this token is the demo's, whose simulated fleet takes no real \
                 data; run `gpuherd serve` and use a token from there"
                    .into(),
            ))),
        }
    }
}

async fn bearer(parts: &Parts, app: &App) -> Result<Bearer> {
    let refuse = |why| Error::Unauthenticated(format!("Authorization: {why}"));
    let header = parts.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    let (_, secret) = (header.and_then(|value| value.split_once(' ')))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .ok_or_else(|| refuse("is missing or not a bearer token; send `Bearer TOKEN`"))?;
    let bearer = tokens::bearer(&app.store.pool, secret.trim()).await?;
    bearer.ok_or_else(|| refuse("the token is unknown or revoked; make one in Settings, Tokens"))
}
