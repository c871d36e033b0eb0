//! Where an invitation's link leads. Opening it changes nothing, since mail scanners open every link.

use askama::Template;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect};

use super::{EntryForm, single_sign_on_link};
use crate::accounts::invitations::{self, Offer};
use crate::accounts::sign_ins::{self, Person};
use crate::app::App;
use crate::error::Result;
use crate::web::link::Link;
use crate::web::page::{PageResult, Submitted, render, render_refusal};
use crate::web::session::Browser;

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
    Submitted(form): Submitted<EntryForm>,
) -> PageResult {
    render(&page(&app, &browser, &form.key).await?)
}

pub(super) async fn accept(
    State(app): State<App>,
    browser: Browser,
    Submitted(form): Submitted<EntryForm>,
) -> PageResult {
    let (pool, page) = (&app.store.pool, page(&app, &browser, &form.key).await?);
    let (organisation, user) =
        (page.offer.organisation, page.invited.as_ref().and_then(|person| person.user.as_ref()));
    let accepted =
        page.offer.accept(pool, user, form.credentials(&browser), app.store.clock.now()).await;
    match (accepted, &page.invited) {
        (Ok(user), None) => {
            browser.sign_in(&app, (Some(user), Some(organisation)), sign_ins::LIFE, "/").await
        }
        (Ok(_), Some(person)) => {
            person.switch(pool, organisation.number().into()).await?;
            Ok(Redirect::to("/").into_response())
        }
        (Err(error), _) => {
            render_refusal(error, |why| InvitationPage { refusal: Some(why), ..page })
        }
    }
}
