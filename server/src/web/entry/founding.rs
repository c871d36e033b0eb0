//! New organisations: the first, by its link, and others by sign-up or from an account.

use askama::Template;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect};

use super::EntryForm;
use crate::accounts::setup::{self, Founded};
use crate::accounts::sign_ins::{Person, Proof};
use crate::app::App;
use crate::error::{Error, Result};
use crate::web::link::Link;
use crate::web::page::{PageResult, render, render_refusal};
use crate::web::session::{Anonymous, Browser};

#[derive(Template)]
#[template(path = "entry/founding.html")]
struct FoundingPage {
    is_first: bool,
    form: EntryForm,
    refusal: Option<String>,
}

#[derive(Template)]
#[template(path = "entry/welcome.html")]
struct WelcomePage {
    email: String,
    may_found: bool,
    single_sign_on: Option<Link>,
}

/// For a name that was refused, on whichever page it was typed.
#[derive(Template)]
#[template(path = "entry/new_organisation.html")]
struct NewOrganisationPage {
    name: String,
    refusal: Option<String>,
}

pub fn may_found(app: &App, person: &Person) -> bool {
    person.user.is_some() && (app.open_sign_up || person.is_operator())
}

fn require(allowed: bool) -> Result<()> {
    let closed = "sign-up is closed on this server; ask an admin for an invitation";
    allowed.then_some(()).ok_or_else(|| Error::Forbidden(closed.into()))
}

async fn conclude(
    app: &App,
    browser: Browser,
    page: FoundingPage,
    outcome: Result<Founded>,
) -> PageResult {
    match outcome {
        Ok((organisation, user)) => {
            browser.sign_in(app, Proof::Password(user), Some(organisation), "/").await
        }
        Err(error) => render_refusal(error, |why| FoundingPage { refusal: Some(why), ..page }),
    }
}

pub(super) async fn show_setup(
    State(app): State<App>,
    Anonymous(form, _turn): Anonymous<EntryForm>,
) -> PageResult {
    let mut db = app.store.pool.acquire().await.map_err(Error::from)?;
    setup::check_link(&mut db, &form.key, app.store.clock.now()).await?;
    render(&FoundingPage { is_first: true, form, refusal: None })
}

pub(super) async fn complete_setup(
    State(app): State<App>,
    browser: Browser,
    Anonymous(form, _turn): Anonymous<EntryForm>,
) -> PageResult {
    let (admin, now) = (form.credentials(&browser), app.store.clock.now());
    let outcome = setup::complete(&app.store.pool, &form.key, &form.organisation, admin, now).await;
    conclude(&app, browser, FoundingPage { is_first: true, form, refusal: None }, outcome).await
}

pub async fn show_sign_up(State(app): State<App>) -> PageResult {
    require(app.open_sign_up)?;
    render(&FoundingPage { is_first: false, form: EntryForm::default(), refusal: None })
}

pub(super) async fn sign_up(
    State(app): State<App>,
    browser: Browser,
    Anonymous(form, _turn): Anonymous<EntryForm>,
) -> PageResult {
    require(app.open_sign_up)?;
    let (admin, now) = (form.credentials(&browser), app.store.clock.now());
    let outcome = setup::sign_up(&app.store.pool, &form.organisation, admin, now).await;
    conclude(&app, browser, FoundingPage { is_first: false, form, refusal: None }, outcome).await
}

/// For somebody who is in no organisation.
pub async fn welcome(State(app): State<App>, person: Person) -> PageResult {
    match person.user.as_ref().filter(|_| person.memberships.is_empty()) {
        Some(user) => render(&WelcomePage {
            email: user.email.clone(),
            may_found: may_found(&app, &person),
            single_sign_on: super::single_sign_on_link(&app, "/"),
        }),
        None => Ok(Redirect::to("/").into_response()),
    }
}

pub(super) async fn found(
    State(app): State<App>,
    person: Person,
    Anonymous(form, _turn): Anonymous<EntryForm>,
) -> PageResult {
    require(may_found(&app, &person))?;
    let (pool, user) = (&app.store.pool, person.user_id().unwrap_or_default());
    let db = pool.begin().await.map_err(Error::from)?;
    let name = form.organisation;
    match setup::found(db, &name, user, app.store.clock.now()).await {
        Ok(organisation) => {
            person.switch(pool, organisation.number().into()).await?;
            Ok(Redirect::to("/").into_response())
        }
        Err(error) => render_refusal(error, |why| NewOrganisationPage { name, refusal: Some(why) }),
    }
}
