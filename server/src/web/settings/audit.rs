use askama::Template;
use axum::extract::{RawQuery, State};
use serde_json::Value;

use crate::accounts::audit::{self, Entry};
use crate::accounts::sign_ins::Viewer;
use crate::app::App;
use crate::parameters::Parameters;
use crate::web::format;
use crate::web::link::Link;
use crate::web::page::{PageResult, render};
use crate::web::session::Admin;

pub const PATH: &str = "/settings/audit";

#[derive(Template)]
#[template(path = "settings/audit.html")]
struct AuditPage {
    viewer: Viewer,
    search: String,
    entries: Vec<Entry>,
    next: Option<Link>,
}

pub async fn show(
    State(app): State<App>,
    Admin(viewer): Admin,
    RawQuery(query): RawQuery,
) -> PageResult {
    let parameters = Parameters::parse(query.as_deref());
    let search = parameters.get("q").unwrap_or_default().trim().to_owned();
    let log = audit::page(
        &app.store.pool,
        viewer.organisation,
        &search,
        parameters.number("cursor")?,
        100,
    )
    .await?;
    let next = log.next.map(|cursor| Link::here(PATH, &parameters).with("cursor", cursor));
    render(&AuditPage { viewer, search, entries: log.entries, next })
}

/// Without what is empty, or what the row says anyway.
fn fields(entry: &Entry) -> Vec<(String, String)> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let all = entry
        .detail
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, _)| !name.starts_with("created_"));
    let all = all.map(|(name, value)| match value {
        Value::Array(items) => {
            (name.replace('_', " "), Vec::from_iter(items.iter().map(text)).join(", "))
        }
        one => (name.replace('_', " "), text(one)),
    });
    all.filter(|(_, text)| !["", "null", "{}"].contains(&text.as_str())).collect()
}
