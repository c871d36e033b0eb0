use askama::Template;
use axum::extract::State;

use crate::accounts::sign_ins::Viewer;
use crate::app::App;
use crate::status::{self, Status};
use crate::web::format;
use crate::web::page::{PageResult, render};
use crate::web::session::Admin;

pub const PATH: &str = "/settings/status";

/// New data should show in queries within this.
const TARGET_SECONDS: f64 = 30.0;

#[derive(Template)]
#[template(path = "settings/status.html")]
struct StatusPage {
    viewer: Viewer,
    status: Status,
}

pub async fn show(State(app): State<App>, Admin(viewer): Admin) -> PageResult {
    render(&StatusPage {
        status: status::of(&app.store, &viewer.home, app.own_database.as_deref()).await?,
        viewer,
    })
}

fn lag(seconds: &Option<f64>) -> String {
    seconds.map_or(format::ABSENT.into(), |seconds| format::duration(seconds.ceil() as i64))
}

fn is_behind(seconds: &Option<f64>) -> bool {
    seconds.is_some_and(|seconds| seconds > TARGET_SECONDS)
}

fn count(count: &i64) -> String {
    format::count(*count as f64)
}

fn bytes(bytes: &i64) -> String {
    format::quantity("B", *bytes as f64)
}

fn limit(most: &Option<i32>) -> String {
    most.map_or("None".into(), format::count)
}
