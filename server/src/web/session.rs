//! Cookies, and who is behind a request. A handler says whom it is for by taking a [`Person`], a
//! [`Viewer`] or an [`Admin`].

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::header::{COOKIE, SET_COOKIE, USER_AGENT};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use chrono::TimeDelta;
use cookie::{Cookie, SameSite};
use serde::de::DeserializeOwned;
use tokio::sync::SemaphorePermit;

use super::link::Link;
use super::page::{PageError, PageResult, Submitted};
use super::turn;
use crate::accounts::OrganisationId;
use crate::accounts::sign_ins::{self, Origin, Person, Proof, Viewer};
use crate::app::{App, LOOKUPS};
use crate::error::{Error, Result};
use crate::gate::Gate;
use crate::parameters::Parameters;
use crate::requests;

pub const SIGN_IN_PATH: &str = "/sign-in";
pub const WELCOME_PATH: &str = "/welcome";
pub const SIGN_IN_COOKIE: &str = "gpuherd";

pub struct Admin(pub Viewer);

/// A form from somebody who need not be signed in. Anybody can send them, so only a few are at work at once.
pub struct Anonymous<T>(pub T, pub SemaphorePermit<'static>);

impl<T: DeserializeOwned + Send> FromRequest<App> for Anonymous<T> {
    type Rejection = PageError;

    async fn from_request(request: Request, app: &App) -> Result<Self, PageError> {
        static STRANGERS: Gate = Gate::new(4, "sign-ins");
        let Submitted(form) = Submitted::from_request(request, app).await?;
        Ok(Self(form, STRANGERS.enter().await?))
    }
}

/// Browsers let no other host and no plain-HTTP page set a cookie with the `__Host-` prefix.
fn full_name(app: &App, name: &str) -> String {
    format!("{}{name}", if app.site.https { "__Host-" } else { "" })
}

/// Empty if there is none.
pub fn cookie(app: &App, headers: &HeaderMap, name: &str) -> String {
    let lines =
        headers.get_all(COOKIE).into_iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    let (mut cookies, name) = (lines.flat_map(Cookie::split_parse).flatten(), full_name(app, name));
    cookies
        .find(|cookie| cookie.name() == name)
        .map(|cookie| cookie.value().to_owned())
        .unwrap_or_default()
}

/// With no life, it removes the cookie.
pub fn set_cookie(
    app: &App,
    name: &str,
    value: String,
    life: TimeDelta,
) -> AppendHeaders<[(HeaderName, String); 1]> {
    let cookie = Cookie::build((full_name(app, name), value))
        .path("/")
        .http_only(true)
        .secure(app.site.https)
        .same_site(SameSite::Lax)
        .max_age(cookie::time::Duration::seconds(life.num_seconds()));
    AppendHeaders([(SET_COOKIE, cookie.to_string())])
}

/// The browser behind a request, whether or not it is signed in.
pub struct Browser {
    pub origin: Origin,
    secret: String,
}

impl Browser {
    pub async fn person(&self, app: &App) -> Result<Option<Person>> {
        if self.secret.is_empty() {
            return Ok(None);
        }
        let _slot = LOOKUPS.enter().await?;
        sign_ins::person(&app.store.pool, &self.secret, app.store.clock.now()).await
    }

    /// It replaces any sign-in that the browser had, and goes to `path`.
    pub async fn sign_in(
        &self,
        app: &App,
        proof: Proof,
        chosen: Option<OrganisationId>,
        path: &str,
    ) -> PageResult {
        let secret =
            sign_ins::start(&app.store.pool, &proof, chosen, &self.origin, app.store.clock.now())
                .await?;
        sign_ins::end(&app.store.pool, &self.secret).await?;
        Ok((set_cookie(app, SIGN_IN_COOKIE, secret, proof.life()), Redirect::to(path))
            .into_response())
    }

    pub async fn sign_out(&self, app: &App) -> PageResult {
        sign_ins::end(&app.store.pool, &self.secret).await?;
        let removal = set_cookie(app, SIGN_IN_COOKIE, String::new(), TimeDelta::zero());
        Ok((removal, Redirect::to(SIGN_IN_PATH)).into_response())
    }

    fn of(parts: &Parts, app: &App) -> Self {
        let browser = parts
            .headers
            .get(USER_AGENT)
            .and_then(|name| name.to_str().ok())
            .unwrap_or_default()
            .to_owned();
        let origin =
            Origin { address: app.site.client(&parts.headers, &parts.extensions), browser };
        Self { origin, secret: cookie(app, &parts.headers, SIGN_IN_COOKIE) }
    }
}

impl FromRequestParts<App> for Browser {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Self::Rejection> {
        Ok(Self::of(parts, app))
    }
}

fn refuse(error: Error) -> Response {
    PageError(error).into_response()
}

fn send_to(parts: &Parts, link: &Link) -> Response {
    // htmx would follow a redirect and put that page inside the current one.
    match parts.headers.contains_key("hx-request") {
        true => [("hx-refresh", "true")].into_response(),
        false => Redirect::to(&link.to_string()).into_response(),
    }
}

impl FromRequestParts<App> for Person {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Response> {
        Browser::of(parts, app).person(app).await.map_err(refuse)?.ok_or_else(|| {
            let here =
                parts.uri.path_and_query().filter(|here| parts.method.is_safe() && *here != "/");
            send_to(
                parts,
                &here.iter().fold(Link::to(SIGN_IN_PATH), |link, here| link.and("next", here)),
            )
        })
    }
}

impl FromRequestParts<App> for Viewer {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Response> {
        let secret = cookie(app, &parts.headers, SIGN_IN_COOKIE);
        app.rates.precheck(&secret).map_err(refuse)?;
        let viewer = Person::from_request_parts(parts, app).await?.viewer(&app.store.pool).await;
        let viewer =
            viewer.map_err(refuse)?.ok_or_else(|| send_to(parts, &Link::to(WELCOME_PATH)))?;
        requests::note_caller(&viewer);
        app.rates.count(&viewer.home, &viewer, &secret).map_err(refuse)?;
        parts.extensions.insert(viewer.home.clone());
        // A form takes its turn once it has arrived, so that a slow one holds none.
        if parts.method.is_safe() {
            turn::take(&parts.extensions).await.map_err(refuse)?;
        }
        // app.js adds it to each form, since tabs share the cookie.
        let meant = Parameters::parse(parts.uri.query()).number("organisation").ok().flatten();
        if !parts.method.is_safe()
            && meant.is_some_and(|meant| meant != i64::from(viewer.organisation.number()))
        {
            let why = "that form was for another organisation than the one that you are now in; open its page again";
            return Err(refuse(Error::Conflict(why.into())));
        }
        Ok(viewer)
    }
}

impl FromRequestParts<App> for Admin {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Response> {
        let viewer = Viewer::from_request_parts(parts, app).await?;
        if !viewer.is_admin() {
            let why = format!(
                "this is for admins, and you are a {} here; ask one of them",
                viewer.role.name()
            );
            return Err(refuse(Error::Forbidden(why)));
        }
        Ok(Self(viewer))
    }
}
