//! The sign-in cookie.

use axum::extract::FromRequestParts;
use axum::http::HeaderMap;
use axum::http::header::{COOKIE, SET_COOKIE};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Redirect, Response};
use cookie::{Cookie, SameSite};

use super::page::PageError;
use crate::accounts::sign_ins::{self, Viewer};
use crate::app::App;

pub const SIGN_IN_PATH: &str = "/sign-in";

/// Browsers let no other host and no plain-HTTP page set a cookie with the `__Host-` prefix.
fn cookie_name(app: &App) -> &'static str {
    if app.site.https { "__Host-gpuherd" } else { "gpuherd" }
}

pub fn secret(app: &App, headers: &HeaderMap) -> Option<String> {
    let lines =
        headers.get_all(COOKIE).into_iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    let mut cookies = lines.flat_map(Cookie::split_parse).flatten();
    cookies.find(|cookie| cookie.name() == cookie_name(app)).map(|cookie| cookie.value().to_owned())
}

/// Goes to `path` with the cookie set to `secret`, or with it removed.
pub fn redirect_with(app: &App, secret: Option<String>, path: &str) -> Response {
    let seconds = if secret.is_some() { sign_ins::LIFE.num_seconds() } else { 0 };
    let cookie = Cookie::build((cookie_name(app), secret.unwrap_or_default()))
        .path("/")
        .http_only(true)
        .secure(app.site.https)
        .same_site(SameSite::Lax)
        .max_age(cookie::time::Duration::seconds(seconds));
    ([(SET_COOKIE, cookie.to_string())], Redirect::to(path)).into_response()
}

impl FromRequestParts<App> for Viewer {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Response> {
        let secret = secret(app, &parts.headers).unwrap_or_default();
        match sign_ins::viewer(&app.store.pool, &secret, app.store.clock.now()).await {
            Ok(Some(viewer)) => Ok(viewer),
            // htmx would follow a redirect and put the sign-in page inside the current one.
            Ok(None) if parts.headers.contains_key("hx-request") => {
                Err([("hx-refresh", "true")].into_response())
            }
            Ok(None) => {
                let here = parts.uri.path_and_query().filter(|_| parts.method.is_safe());
                let mut to = form_urlencoded::Serializer::for_suffix(
                    format!("{SIGN_IN_PATH}?"),
                    SIGN_IN_PATH.len() + 1,
                );
                to.extend_pairs(
                    here.map(|here| ("next", here.as_str())).filter(|pair| pair.1 != "/"),
                );
                Err(Redirect::to(to.finish().trim_end_matches('?')).into_response())
            }
            Err(error) => Err(PageError(error).into_response()),
        }
    }
}
