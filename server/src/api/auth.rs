//! Bearer tokens. The API never reads cookies, so another site cannot call it as a signed-in user.

use axum::extract::FromRequestParts;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;

use super::problem::Problem;
use crate::accounts::OrganisationId;
use crate::accounts::tokens::{self, Bearer, Kind};
use crate::allocations::Scope;
use crate::app::App;
use crate::error::{Error, Result};
use crate::parameters::Parameters;

/// A caller with an admin token.
pub struct Admin(pub OrganisationId);

/// A caller who may schedule: an admin, or a team for itself.
pub struct Member {
    pub organisation: OrganisationId,
    pub scope: Scope,
    parameters: Parameters,
}

/// A caller who may push telemetry.
pub struct Reporter(pub OrganisationId);

impl FromRequestParts<App> for Admin {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Problem> {
        match bearer(parts, app).await? {
            Bearer { kind: Kind::Admin, organisation, .. } => Ok(Self(organisation)),
            other => Err(wrong_kind(&other, "an admin token")),
        }
    }
}

impl FromRequestParts<App> for Member {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Problem> {
        let bearer = bearer(parts, app).await?;
        let scope = match (bearer.kind, &bearer.team) {
            (Kind::Admin, _) => Scope::All,
            (Kind::Team, Some(team)) => Scope::Team(team.clone()),
            _ => return Err(wrong_kind(&bearer, "a team's or an admin token")),
        };
        let parameters = Parameters::parse(parts.uri.query());
        Ok(Self { organisation: bearer.organisation, scope, parameters })
    }
}

impl Member {
    pub fn only(&self, known: &[&str]) -> Result<Parameters> {
        self.parameters.clone().only(&[known])
    }
}

fn wrong_kind(bearer: &Bearer, needed: &str) -> Problem {
    let limit = match bearer.kind {
        Kind::Team => "a team's token can only schedule",
        _ => "an agent's token can only ingest",
    };
    Problem(Error::Forbidden(format!("Authorization: {limit}; use {needed}")))
}

impl FromRequestParts<App> for Reporter {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Problem> {
        match bearer(parts, app).await? {
            team @ Bearer { kind: Kind::Team, .. } => Err(wrong_kind(&team, "an agent's token")),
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
