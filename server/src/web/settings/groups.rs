use askama::Template;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect};

use crate::accounts::groups::{self, GroupRule, NewGroupRule};
use crate::accounts::members::Standing;
use crate::accounts::sign_ins::Viewer;
use crate::app::App;
use crate::error::Result;
use crate::web::fields::Fields;
use crate::web::format;
use crate::web::page::{PageResult, RowForm, Submitted, render, render_refusal};
use crate::web::session::Admin;

pub const PATH: &str = "/settings/groups";

#[derive(Template)]
#[template(path = "settings/groups.html")]
struct GroupsPage {
    viewer: Viewer,
    has_provider: bool,
    rules: Vec<GroupRule>,
    form: Fields,
    refusal: Option<String>,
}

async fn page(app: &App, viewer: Viewer, form: Fields) -> Result<GroupsPage> {
    let rules = groups::rules(&app.store.pool, viewer.organisation).await?;
    Ok(GroupsPage {
        viewer,
        has_provider: app.identity_provider.is_some(),
        rules,
        form,
        refusal: None,
    })
}

pub async fn show(State(app): State<App>, Admin(viewer): Admin) -> PageResult {
    render(&page(&app, viewer, Fields::default()).await?)
}

pub async fn set(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(form): Submitted<Fields>,
) -> PageResult {
    let Standing { role, teams } = super::standing(&form)?;
    let rule = NewGroupRule { group: form.get("group").into(), role, teams };
    let Err(error) = groups::set_rule(&app.store.pool, &viewer, rule).await else {
        return Ok(Redirect::to(PATH).into_response());
    };
    let page = page(&app, viewer, form).await?;
    render_refusal(error, |why| GroupsPage { refusal: Some(why), ..page })
}

pub async fn delete(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(row): Submitted<RowForm>,
) -> PageResult {
    groups::delete_rule(&app.store.pool, &viewer, row.id).await?;
    Ok(Redirect::to(PATH).into_response())
}
