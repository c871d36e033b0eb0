//! The ways in and out: first setup, sign-in, the demo's link and sign-out.

use askama::Template;
use axum::extract::{RawQuery, State};
use axum::http::HeaderMap;
use serde::Deserialize;

use super::link::local_path;
use super::page::{PageResult, Submitted, render, render_refusal};
use super::session;
use crate::accounts::setup::{self, FirstAdmin};
use crate::accounts::sign_ins;
use crate::app::App;
use crate::error::Error;
use crate::parameters::Parameters;

#[derive(Default, Template)]
#[template(path = "sign_in.html")]
struct SignInPage {
    no_admin: bool,
    email: String,
    next: String,
    refusal: Option<String>,
}

#[derive(Default, Template)]
#[template(path = "setup.html")]
struct SetupPage {
    key: String,
    organisation: String,
    email: String,
    refusal: Option<String>,
}

#[derive(Deserialize)]
pub struct Credentials {
    email: String,
    password: String,
    #[serde(default)]
    next: String,
}

fn parameter(query: Option<String>, name: &str) -> String {
    Parameters::parse(query.as_deref()).get(name).unwrap_or_default().to_owned()
}

pub async fn show_sign_in(State(app): State<App>, RawQuery(query): RawQuery) -> PageResult {
    let no_admin = setup::is_needed(&app.store.pool).await?;
    render(&SignInPage { no_admin, next: parameter(query, "next"), ..SignInPage::default() })
}

pub async fn sign_in(
    State(app): State<App>,
    Submitted(form): Submitted<Credentials>,
) -> PageResult {
    let Credentials { email, password, next } = form;
    match sign_ins::with_password(&app.store.pool, &email, password, app.store.clock.now()).await {
        Ok(secret) => Ok(session::redirect_with(&app, Some(secret), local_path(&next))),
        Err(error) => render_refusal(error, |why| SignInPage {
            no_admin: false,
            email,
            next,
            refusal: Some(why),
        }),
    }
}

pub async fn sign_out(State(app): State<App>, headers: HeaderMap) -> PageResult {
    sign_ins::end(&app.store.pool, &session::secret(&app, &headers).unwrap_or_default()).await?;
    Ok(session::redirect_with(&app, None, session::SIGN_IN_PATH))
}

pub async fn show_setup(State(app): State<App>, RawQuery(query): RawQuery) -> PageResult {
    let key = parameter(query, "key");
    setup::check_link(&app.store.pool, &key, app.store.clock.now()).await?;
    render(&SetupPage { key, ..SetupPage::default() })
}

pub async fn complete_setup(
    State(app): State<App>,
    Submitted(admin): Submitted<FirstAdmin>,
) -> PageResult {
    let (key, organisation, email) =
        (admin.key.clone(), admin.organisation.clone(), admin.email.clone());
    match setup::complete(&app.store.pool, admin, app.store.clock.now()).await {
        Ok(secret) => Ok(session::redirect_with(&app, Some(secret), "/")),
        Err(error) => {
            render_refusal(error, |why| SetupPage { key, organisation, email, refusal: Some(why) })
        }
    }
}

/// Each visit gets a sign-in of its own, so that signing out does not spoil the link.
pub async fn enter_demo(State(app): State<App>, RawQuery(query): RawQuery) -> PageResult {
    let (pool, now) = (&app.store.pool, app.store.clock.now());
    let viewer = sign_ins::viewer(pool, &parameter(query, "key"), now).await?;
    let viewer = viewer.filter(|viewer| viewer.simulated).ok_or_else(|| {
        Error::Forbidden(
            "this link is expired or incomplete; restart the demo for a new one".into(),
        )
    })?;
    let secret = sign_ins::start(pool, viewer.organisation, None, now).await?;
    Ok(session::redirect_with(&app, Some(secret), "/"))
}
