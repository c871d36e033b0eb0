//! The Costs pages.

mod budgets;
mod figures;
mod report;
mod statement;
mod what_if;

use axum::Router;
use axum::routing::{get, post};

use crate::accounts::sign_ins::Viewer;
use crate::app::App;

/// The label and the address of each that the viewer may open.
pub fn tabs(viewer: &Viewer) -> Vec<(&'static str, &'static str)> {
    let tabs = [
        ("Statement", statement::PATH, viewer.sees_costs()),
        ("Budgets", budgets::PATH, viewer.sees_costs()),
        ("What if", what_if::PATH, true),
        ("Prices", "/settings/prices", viewer.is_admin()),
    ];
    tabs.into_iter().filter(|tab| tab.2).map(|(label, path, _)| (label, path)).collect()
}

pub fn router() -> Router<App> {
    Router::new()
        .route(statement::PATH, get(statement::show))
        .route(statement::EXPORT_PATH, get(statement::export))
        .route("/costs/close", post(statement::close))
        .route("/costs/reopen", post(statement::reopen))
        .route(report::PATH, get(report::show))
        .route(budgets::PATH, get(budgets::show).post(budgets::save))
        .route("/costs/budgets/delete", post(budgets::delete))
        .route(what_if::PATH, get(what_if::form).post(what_if::start))
        .route("/costs/what-if/{id}", get(what_if::show))
        .route("/costs/what-if/cancel", post(what_if::cancel))
        .route("/costs/what-if/quotas", post(what_if::apply_quotas))
}
