//! The ways in and out.

mod founding;
mod invitation;
mod single_sign_on;

use askama::Template;
use axum::Router;
use axum::extract::State;
use axum::routing::{get, post};
use serde::Deserialize;

pub use self::founding::may_found;
use super::link::{Link, local_path};
use super::page::{PageResult, render, render_refusal};
use super::session::{Anonymous, Browser, SIGN_IN_PATH, WELCOME_PATH};
use crate::accounts::sign_ins::Proof;
use crate::accounts::users::{self, Credentials};
use crate::accounts::{setup, sign_ins};
use crate::app::App;
use crate::error::Error;

pub fn router() -> Router<App> {
    Router::new()
        .route(SIGN_IN_PATH, get(show_sign_in).post(sign_in))
        .route(single_sign_on::PATH, get(single_sign_on::begin))
        .route(single_sign_on::CALLBACK_PATH, get(single_sign_on::finish))
        .route("/sign-out", post(sign_out))
        .route("/setup", get(founding::show_setup).post(founding::complete_setup))
        .route("/sign-up", get(founding::show_sign_up).post(founding::sign_up))
        .route(WELCOME_PATH, get(founding::welcome))
        .route("/organisations", post(founding::found))
        .route("/invitation", get(invitation::show).post(invitation::accept))
        .route("/demo", get(enter_demo))
}

/// The fields of every form here.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct EntryForm {
    key: String,
    organisation: String,
    email: String,
    password: String,
    next: String,
}

impl EntryForm {
    fn credentials(&self, browser: &Browser) -> Credentials {
        Credentials {
            email: self.email.clone(),
            password: self.password.clone(),
            address: browser.origin.address,
        }
    }
}

#[derive(Template)]
#[template(path = "entry/sign_in.html")]
struct SignInPage {
    no_admin: bool,
    single_sign_on: Option<Link>,
    open_sign_up: bool,
    form: EntryForm,
    refusal: Option<String>,
}

impl SignInPage {
    fn new(app: &App, form: EntryForm) -> Self {
        let single_sign_on = single_sign_on_link(app, &form.next);
        Self {
            no_admin: false,
            single_sign_on,
            open_sign_up: app.open_sign_up,
            form,
            refusal: None,
        }
    }
}

/// If the server has it.
pub fn single_sign_on_link(app: &App, next: &str) -> Option<Link> {
    app.identity_provider
        .as_ref()
        .map(|_| Link::to(single_sign_on::PATH).and("next", local_path(next)))
}

async fn show_sign_in(
    State(app): State<App>,
    Anonymous(form, _turn): Anonymous<EntryForm>,
) -> PageResult {
    let no_admin = setup::waiting(&app.store.pool).await?.is_some();
    render(&SignInPage { no_admin, ..SignInPage::new(&app, form) })
}

async fn sign_in(
    State(app): State<App>,
    browser: Browser,
    Anonymous(form, _turn): Anonymous<EntryForm>,
) -> PageResult {
    match users::authenticate(&app.store.pool, form.credentials(&browser), app.store.clock.now())
        .await
    {
        Ok(user) => {
            browser.sign_in(&app, Proof::Password(user), None, local_path(&form.next)).await
        }
        Err(error) => render_refusal(error, |why| SignInPage {
            refusal: Some(why),
            ..SignInPage::new(&app, form)
        }),
    }
}

async fn sign_out(State(app): State<App>, browser: Browser) -> PageResult {
    browser.sign_out(&app).await
}

/// Each visit gets a sign-in of its own, so that signing out does not spoil the link.
async fn enter_demo(
    State(app): State<App>,
    browser: Browser,
    Anonymous(form, _turn): Anonymous<EntryForm>,
) -> PageResult {
    let pool = &app.store.pool;
    let visitor = sign_ins::person(pool, &form.key, app.store.clock.now())
        .await?
        .filter(|person| person.user.is_none());
    let expired = || {
        Error::Forbidden(
            "this link is expired or incomplete; restart the demo for a new one".into(),
        )
    };
    let viewer = visitor.ok_or_else(expired)?.viewer(pool).await?.ok_or_else(expired)?;
    browser.sign_in(&app, Proof::DemoLink, Some(viewer.organisation), "/").await
}
