//! Where an invitation's link leads. Opening it changes nothing, since mail scanners open every link.

use askama::Template;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect};

use super::{EntryForm, single_sign_on_link};
use crate::accounts::invitations::{self, Offer};
use crate::accounts::sign_ins::{Person, Proof};
use crate::app::App;
use crate::error::Result;
use crate::web::link::Link;
use crate::web::page::{PageResult, render, render_refusal};
use crate::web::session::{Anonymous, Browser};

#[derive(Template)]
#[template(path = "entry/invitation.html")]
struct InvitationPage {
    key: String,
    offer: Offer,
    /// If they are signed in with the invited address.
    invited: Option<Person>,
    single_sign_on: Option<Link>,
    refusal: Option<String>,
}

async fn page(app: &App, browser: &Browser, key: &str) -> Result<InvitationPage> {
    let offer = invitations::offer(&app.store.pool, key, app.store.clock.now()).await?;
    let invited = browser
        .person(app)
        .await?
        .filter(|person| person.user.as_ref().is_some_and(|user| offer.is_for(user)));
    let single_sign_on =
        single_sign_on_link(app, &Link::to("/invitation").and("key", key).to_string());
    Ok(InvitationPage { key: key.to_owned(), offer, invited, single_sign_on, refusal: None })
}

pub(super) async fn show(
    State(app): State<App>,
    browser: Browser,
    Anonymous(form, _turn): Anonymous<EntryForm>,
) -> PageResult {
    render(&page(&app, &browser, &form.key).await?)
}

pub(super) async fn accept(
    State(app): State<App>,
    browser: Browser,
    Anonymous(form, _turn): Anonymous<EntryForm>,
) -> PageResult {
    let (pool, page) = (&app.store.pool, page(&app, &browser, &form.key).await?);
    let Offer { organisation, .. } = page.offer;
    if let Some((person, user)) =
        page.invited.as_ref().and_then(|person| Some((person, person.user.as_ref()?)))
    {
        page.offer.accept_as(pool, user).await?;
        person.switch(pool, organisation.number().into()).await?;
        return Ok(Redirect::to("/").into_response());
    }
    match page
        .offer
        .accept_with_password(pool, form.credentials(&browser), app.store.clock.now())
        .await
    {
        Ok(user) => browser.sign_in(&app, Proof::Password(user), Some(organisation), "/").await,
        Err(error) => render_refusal(error, |why| InvitationPage { refusal: Some(why), ..page }),
    }
}
