//! Bearer tokens. The API never reads cookies, so another site cannot call it as a signed-in user.

use axum::Extension;
use axum::extract::{FromRequestParts, Request, State};
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::Response;

use super::body;
use super::problem::Problem;
use crate::accounts::tokens::{self, Bearer};
use crate::accounts::{Access, Permission, secret};
use crate::app::{App, LOOKUPS};
use crate::error::{Error, Result};
use crate::upload::Upload;
use crate::{aside, requests};

/// What a group of routes asks of its callers.
#[derive(Clone, Copy)]
pub struct Terms {
    /// The token needs one of them.
    pub any_of: &'static [Permission],
    /// It counts against `concurrent_queries`. Pushes and the scheduler have queues of their own.
    pub is_query: bool,
}

pub async fn guard(
    State(terms): State<Terms>,
    Extension(app): Extension<App>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let bearer = match admit(&app, request.headers(), terms.any_of).await {
        Ok(bearer) => bearer,
        Err(error) => {
            drop(Upload::new(request.into_body()));
            return Err(error.into());
        }
    };
    let (organisation, limits) = (bearer.home.id, bearer.home.limits);
    request.extensions_mut().insert(bearer);
    if !terms.is_query {
        return Ok(next.run(request).await);
    }
    // First, so that a slow body holds no turn.
    let request = body::in_memory(request).await?;
    let _turn = limits.await_turn(organisation).await?;
    Ok(aside::run(next.run(request)).await)
}

pub fn secret(headers: &HeaderMap) -> Result<&str> {
    let header = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    let parts = header.and_then(|value| value.split_once(' '));
    let (_, secret) =
        parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).ok_or_else(|| {
            Error::Unauthenticated(
                "Authorization: is missing or not a bearer token; send `Bearer TOKEN`".into(),
            )
        })?;
    Ok(secret.trim())
}

pub async fn admit(app: &App, headers: &HeaderMap, any_of: &[Permission]) -> Result<Bearer> {
    let secret = secret(headers)?;
    app.rates.precheck(secret)?;
    let others = if any_of == [Permission::Ingest] { &app.agents } else { &app.callers };
    let (pool, clock) = (app.store.pool.clone(), app.store.clock.clone());
    let look_up = move |hashes| tokens::bearers(pool.clone(), hashes, clock.now());
    let bearer = match others.join(0, secret::hash(secret), look_up).await.flatten() {
        Some(bearer) => bearer,
        // Alone, it learns why.
        None => {
            let _slot = LOOKUPS.enter().await?;
            tokens::bearer(&app.store.pool, secret, app.store.clock.now()).await?
        }
    };
    requests::note_caller(&bearer.access);
    app.rates.count(&bearer.home, &bearer.access, secret)?;
    if !any_of.iter().any(|&scope| bearer.access.may(scope)) {
        let names = |scopes: &[Permission]| Vec::from_iter(scopes.iter().map(|scope| scope.name()));
        return Err(Error::Forbidden(format!(
            "Authorization: this route needs the scope {}, and the token has only [{}]; make one in Settings, Tokens",
            names(any_of).join(" or "),
            names(&bearer.access.permissions).join(", ")
        )));
    }
    Ok(bearer)
}

impl FromRequestParts<App> for Bearer {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self, Problem> {
        let bearer = parts.extensions.get().cloned();
        bearer.ok_or_else(|| Problem(anyhow::anyhow!("a route has no guard").into()))
    }
}

impl FromRequestParts<App> for Access {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Problem> {
        Ok(Bearer::from_request_parts(parts, app).await?.access)
    }
}
