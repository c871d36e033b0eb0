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
    /// The name and costs, when they were refused.
    form: Fields,
    refusal: Option<String>,
}

impl OrganisationPage {
    fn hides_costs(&self) -> bool {
        self.form.optional("costs").map_or(self.viewer.home.hides_costs, |own| own == "admins")
    }
}

pub async fn show(Admin(viewer): Admin) -> PageResult {
    render(&OrganisationPage { viewer, form: Fields::default(), refusal: None })
}

fn conclude(viewer: Viewer, form: Fields, outcome: Result<()>, path: &str) -> PageResult {
    match outcome {
        Ok(()) => Ok(Redirect::to(path).into_response()),
        Err(error) => {
            render_refusal(error, |why| OrganisationPage { viewer, form, refusal: Some(why) })
        }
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
    conclude(viewer, form, saved.map(drop), PATH)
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
    conclude(viewer, Fields::default(), deleted, "/")
}
