use askama::Template;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect};
use serde::Deserialize;

use crate::accounts::sign_ins::Viewer;
use crate::allocations::{Cordon, NewCordon};
use crate::app::App;
use crate::error::Result;
use crate::web::format;
use crate::web::page::{PageResult, RowForm, Submitted, render, render_refusal};
use crate::web::session::Admin;

pub const PATH: &str = "/scheduler/cordons";

#[derive(Template)]
#[template(path = "scheduler/cordons.html")]
struct CordonsPage {
    viewer: Viewer,
    cordons: Vec<Cordon>,
    form: CordonForm,
    refusal: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct CordonForm {
    host: String,
    device: String,
    reason: String,
    /// Set by the button that drains.
    drain: Option<String>,
}

async fn page(app: &App, viewer: Viewer, form: CordonForm) -> Result<CordonsPage> {
    let cordons = app.scheduler.read(viewer.organisation, |state| Ok(state.cordons())).await?;
    Ok(CordonsPage { viewer, cordons, form, refusal: None })
}

pub async fn show(
    State(app): State<App>,
    viewer: Viewer,
    Submitted(form): Submitted<CordonForm>,
) -> PageResult {
    render(&page(&app, viewer, form).await?)
}

pub async fn create(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(form): Submitted<CordonForm>,
) -> PageResult {
    let given = |text: &str| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
    let new = NewCordon {
        host: form.host.trim().to_owned(),
        device: given(&form.device),
        drain: form.drain.is_some(),
        reason: given(&form.reason),
    };
    match app.scheduler.run(viewer.organisation, |state| state.cordon(new)).await {
        Ok(made) => {
            app.audit(&viewer, "cordon.create", &made).await;
            Ok(Redirect::to(PATH).into_response())
        }
        Err(error) => {
            let page = page(&app, viewer, form).await?;
            render_refusal(error, |why| CordonsPage { refusal: Some(why), ..page })
        }
    }
}

pub async fn lift(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(row): Submitted<RowForm>,
) -> PageResult {
    app.scheduler.run(viewer.organisation, move |state| state.uncordon(row.id)).await?;
    row.done(&app, &viewer, "cordon.lift", PATH).await
}
