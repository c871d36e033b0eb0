use askama::Template;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect};

use crate::accounts::deletion;
use crate::accounts::organisations::{self, OrganisationChange};
use crate::accounts::sign_ins::Viewer;
use crate::app::App;
use crate::error::Result;
use crate::telemetry::{DAY, Window};
use crate::web::fields::Fields;
use crate::web::page::{PageResult, Submitted, render, render_refusal};
use crate::web::session::Admin;

pub const PATH: &str = "/settings/organisation";

#[derive(Template)]
#[template(path = "settings/organisation.html")]
struct OrganisationPage {
    viewer: Viewer,
    refusal: Option<String>,
}

pub async fn show(Admin(viewer): Admin) -> PageResult {
    render(&OrganisationPage { viewer, refusal: None })
}

fn conclude(viewer: Viewer, outcome: Result<()>, path: &str) -> PageResult {
    match outcome {
        Ok(()) => Ok(Redirect::to(path).into_response()),
        Err(error) => render_refusal(error, |why| OrganisationPage { viewer, refusal: Some(why) }),
    }
}

pub async fn save(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(form): Submitted<Fields>,
) -> PageResult {
    let change = OrganisationChange {
        name: Some(form.get("name").into()),
        hides_costs: Some(form.get("costs") == "admins"),
    };
    let saved = organisations::change(&app.store.pool, &viewer, change).await;
    conclude(viewer, saved.map(drop), PATH)
}

pub async fn export(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(form): Submitted<Fields>,
) -> PageResult {
    let samples = match form.get("samples") {
        "all" => Window { from: 0, to: i64::MAX },
        "day" => Window { from: app.store.clock.unix() - DAY, to: i64::MAX },
        _ => Window { from: 0, to: 0 },
    };
    Ok(crate::export::organisation::download(app, &viewer, samples).await?)
}

pub async fn delete(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(form): Submitted<Fields>,
) -> PageResult {
    let deleted =
        deletion::delete(&app.store.pool, &viewer, form.get("name"), app.store.clock.now()).await;
    conclude(viewer, deleted, "/")
}
