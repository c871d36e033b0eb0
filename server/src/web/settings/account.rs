use askama::Template;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect};

use crate::accounts::sign_ins::{Person, SignIn, Viewer};
use crate::accounts::users::{self, Credentials};
use crate::app::App;
use crate::error::Result;
use crate::web::link::Link;
use crate::web::page::{PageResult, RowForm, Submitted, render, render_refusal};
use crate::web::session::Browser;
use crate::web::{entry, format};

pub const PATH: &str = "/settings/account";

#[derive(Template)]
#[template(path = "settings/account.html")]
struct AccountPage {
    viewer: Viewer,
    sign_ins: Vec<SignIn>,
    may_found: bool,
    single_sign_on: Option<Link>,
    has_new_password: bool,
    refusal: Option<String>,
}

#[derive(serde::Deserialize)]
pub struct PasswordForm {
    current: String,
    new: String,
}

#[derive(serde::Deserialize)]
pub struct EndForm {
    /// Without it, all but this one.
    id: Option<i64>,
}

async fn page(app: &App, viewer: Viewer) -> Result<AccountPage> {
    Ok(AccountPage {
        sign_ins: viewer.person.sign_ins(&app.store.pool, app.store.clock.now()).await?,
        may_found: entry::may_found(app, &viewer.person),
        single_sign_on: entry::single_sign_on_link(app, PATH),
        has_new_password: false,
        refusal: None,
        viewer,
    })
}

pub async fn show(State(app): State<App>, viewer: Viewer) -> PageResult {
    render(&page(&app, viewer).await?)
}

pub async fn change_password(
    State(app): State<App>,
    viewer: Viewer,
    browser: Browser,
    Submitted(form): Submitted<PasswordForm>,
) -> PageResult {
    let (pool, email) = (&app.store.pool, &viewer.actor);
    let current = Credentials {
        email: email.clone(),
        password: form.current,
        address: browser.origin.address,
    };
    let changed = users::change_password(
        pool,
        current,
        form.new,
        viewer.person.sign_in,
        app.store.clock.now(),
    )
    .await;
    let page = page(&app, viewer).await?;
    match changed {
        Ok(()) => render(&AccountPage { has_new_password: true, ..page }),
        Err(error) => render_refusal(error, |why| AccountPage { refusal: Some(why), ..page }),
    }
}

pub async fn end_sign_ins(
    State(app): State<App>,
    person: Person,
    Submitted(form): Submitted<EndForm>,
) -> PageResult {
    person.end_others(&app.store.pool, form.id).await?;
    Ok(Redirect::to(PATH).into_response())
}

pub async fn switch(
    State(app): State<App>,
    person: Person,
    Submitted(row): Submitted<RowForm>,
) -> PageResult {
    person.switch(&app.store.pool, row.id).await?;
    Ok(Redirect::to("/").into_response())
}

/// Such as "Firefox on Linux". Each browser also names those that it is like, so order matters.
fn browser_name(sign_in: &SignIn) -> String {
    const BROWSERS: [(&str, &str); 4] =
        [("Edg", "Edge"), ("Firefox", "Firefox"), ("Chrome", "Chrome"), ("Safari", "Safari")];
    const SYSTEMS: [(&str, &str); 5] = [
        ("Android", "Android"),
        ("iPhone", "iOS"),
        ("Windows", "Windows"),
        ("Mac OS", "macOS"),
        ("Linux", "Linux"),
    ];
    let find = |names: &[(&str, &'static str)]| {
        names.iter().find(|own| sign_in.browser.contains(own.0)).map(|own| own.1)
    };
    match (find(&BROWSERS), find(&SYSTEMS)) {
        (Some(browser), Some(system)) => format!("{browser} on {system}"),
        (browser, _) => browser.unwrap_or("Another program").into(),
    }
}
