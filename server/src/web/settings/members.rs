use askama::Template;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Redirect};

use crate::accounts::invitations::{self, Invitation, IssuedInvitation, NewInvitation};
use crate::accounts::members::{self, MemberList, Standing};
use crate::accounts::sign_ins::Viewer;
use crate::app::App;
use crate::error::Result;
use crate::parameters::storable;
use crate::web::fields::Fields;
use crate::web::format;
use crate::web::link::Link;
use crate::web::page::{PageResult, RowForm, Submitted, render, render_refusal};
use crate::web::session::Admin;

pub const PATH: &str = "/settings/members";

/// The fields that say which members are listed.
const PLACE: [&str; 2] = ["q", "cursor"];

#[derive(Template)]
#[template(path = "settings/members.html")]
struct MembersPage {
    viewer: Viewer,
    list: MemberList,
    next: Option<Link>,
    invitations: Vec<Invitation>,
    form: Fields,
    issued: Option<IssuedInvitation>,
    refusal: Option<String>,
}

impl MembersPage {
    /// What was typed into a member's row, or with no member into the invitation. Otherwise what is set.
    fn typed(&self, member: Option<i64>, name: &str, set: &str) -> String {
        if self.form.id().ok() == member { self.form.or(name, set) } else { set.to_owned() }
    }

    /// This page of this search.
    fn here(&self) -> Link {
        self.form.link(PATH, &PLACE)
    }
}

async fn page(app: &App, viewer: Viewer, form: Fields) -> Result<MembersPage> {
    let (pool, [search, cursor]) = (&app.store.pool, PLACE.map(|name| storable(form.get(name))));
    let list = members::page(pool, viewer.organisation, &search, &cursor, 100).await?;
    Ok(MembersPage {
        next: list.next.as_ref().map(|cursor| form.link(PATH, &["q"]).and("cursor", cursor)),
        invitations: invitations::list(pool, viewer.organisation, app.store.clock.now()).await?,
        list,
        viewer,
        form,
        issued: None,
        refusal: None,
    })
}

pub async fn show(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(asked): Submitted<Fields>,
) -> PageResult {
    render(&page(&app, viewer, asked).await?)
}

pub async fn invite(
    State(app): State<App>,
    Admin(viewer): Admin,
    headers: HeaderMap,
    Submitted(form): Submitted<Fields>,
) -> PageResult {
    let Standing { role, teams } = super::standing(&form)?;
    let (new, url) =
        (NewInvitation { email: form.get("email").into(), role, teams }, app.site.url(&headers));
    match invitations::create(&app.store.pool, &viewer, new, &url, app.store.clock.now()).await {
        Ok(issued) => render(&MembersPage {
            issued: Some(issued),
            ..page(&app, viewer, Fields::default()).await?
        }),
        Err(error) => conclude(&app, viewer, form, Err(error)).await,
    }
}

async fn conclude(app: &App, viewer: Viewer, form: Fields, outcome: Result<()>) -> PageResult {
    let Err(error) = outcome else {
        return Ok(Redirect::to(&form.link(PATH, &PLACE).to_string()).into_response());
    };
    let page = page(app, viewer, form).await?;
    render_refusal(error, |why| MembersPage { refusal: Some(why), ..page })
}

pub async fn change(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(form): Submitted<Fields>,
) -> PageResult {
    let changed =
        members::change(&app.store.pool, &viewer, form.id()?, super::standing(&form)?).await;
    conclude(&app, viewer, form, changed.map(drop)).await
}

pub async fn remove(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(row): Submitted<RowForm>,
) -> PageResult {
    let removed = members::remove(&app.store.pool, &viewer, row.id).await;
    conclude(&app, viewer, Fields::default(), removed).await
}

pub async fn withdraw(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(row): Submitted<RowForm>,
) -> PageResult {
    invitations::withdraw(&app.store.pool, &viewer, row.id).await?;
    Ok(Redirect::to(PATH).into_response())
}
