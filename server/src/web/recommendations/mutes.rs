use askama::Template;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect};
use chrono::TimeDelta;

use crate::accounts::sign_ins::Viewer;
use crate::app::App;
use crate::error::Result;
use crate::findings::mutes::{self, Mute, NewMute};
use crate::findings::rules;
use crate::web::fields::Fields;
use crate::web::format;
use crate::web::page::{PageResult, RowForm, Submitted, render, render_refusal};
use crate::web::session::Admin;

pub const PATH: &str = "/recommendations/mutes";

#[derive(Template)]
#[template(path = "recommendations/mutes.html")]
struct MutesPage {
    viewer: Viewer,
    mutes: Vec<Mute>,
    form: Fields,
    refusal: Option<String>,
}

async fn page(app: &App, viewer: Viewer, form: Fields) -> Result<MutesPage> {
    Ok(MutesPage {
        mutes: mutes::list(&app.store, viewer.organisation).await?,
        viewer,
        form,
        refusal: None,
    })
}

pub async fn show(
    State(app): State<App>,
    viewer: Viewer,
    Submitted(form): Submitted<Fields>,
) -> PageResult {
    render(&page(&app, viewer, form).await?)
}

pub async fn create(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(form): Submitted<Fields>,
) -> PageResult {
    let created = async {
        let until = form
            .optional_seconds("for")?
            .map(|seconds| app.store.clock.now() + TimeDelta::seconds(seconds.into()));
        let new = NewMute {
            rule: form.optional("rule"),
            tags: form.tags("tags")?,
            reason: form.get("reason").into(),
            until,
        };
        let made = mutes::create(&app.store, viewer.organisation, new).await?;
        app.audit(&viewer, "mute.create", &made).await;
        Ok(())
    };
    let Err(error) = created.await else { return Ok(Redirect::to(PATH).into_response()) };
    let page = page(&app, viewer, form).await?;
    render_refusal(error, |why| MutesPage { refusal: Some(why), ..page })
}

pub async fn delete(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(row): Submitted<RowForm>,
) -> PageResult {
    mutes::delete(&app.store, viewer.organisation, row.id).await?;
    row.done(&app, &viewer, "mute.delete", PATH).await
}

fn title(rule: Option<&str>) -> &str {
    rule.map_or("Every rule", |name| rules::find(name).map_or(name, |rule| rule.title))
}
