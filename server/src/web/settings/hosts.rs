use askama::Template;
use axum::extract::{RawQuery, State};
use axum::response::{IntoResponse, Redirect};
use serde::Deserialize;
use serde_json::json;

use crate::accounts::sign_ins::Viewer;
use crate::app::App;
use crate::parameters::{Parameters, storable};
use crate::telemetry::hosts::{self, HostChange, HostStatus, Life, Presence, Which};
use crate::web::format;
use crate::web::link::{Choice, Link, local_path};
use crate::web::page::{PageResult, Submitted, render};
use crate::web::session::Admin;

pub const PATH: &str = "/settings/hosts";
const ROWS: usize = 100;

#[derive(Template)]
#[template(path = "settings/hosts.html")]
struct HostsPage {
    viewer: Viewer,
    here: Link,
    search: String,
    choices: [Choice; 2],
    hosts: Vec<HostStatus>,
    next: Option<Link>,
}

#[derive(Deserialize)]
pub struct HostForm {
    id: String,
    life: Option<Life>,
    gone: Option<bool>,
    #[serde(default)]
    back: String,
}

pub async fn show(
    State(app): State<App>,
    Admin(viewer): Admin,
    RawQuery(query): RawQuery,
) -> PageResult {
    let parameters = Parameters::parse(query.as_deref());
    let search = parameters.get("q").unwrap_or_default().trim();
    let which = match parameters.get("show") {
        _ if !search.is_empty() => Which::Named(search),
        Some("troubled") => Which::Troubled,
        _ => Which::All,
    };
    let after = parameters.numbered_cursor()? as i64;
    let (hosts, next) = hosts::page(&app.store, viewer.organisation, which, after, ROWS).await?;
    let choices = [
        Choice::new("All", Link::to(PATH), which == Which::All),
        Choice::new(
            "Need attention",
            Link::to(PATH).and("show", "troubled"),
            which == Which::Troubled,
        ),
    ];
    let here = Link::here(PATH, &parameters);
    let next = next.map(|cursor| here.with("cursor", cursor));
    render(&HostsPage { viewer, here, search: search.to_owned(), choices, hosts, next })
}

pub async fn change(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(form): Submitted<HostForm>,
) -> PageResult {
    let change = HostChange { life: form.life, gone: form.gone };
    hosts::change(&app.store, viewer.organisation, &storable(&form.id), change).await?;
    app.audit(
        &viewer,
        "host.change",
        &json!({"id": form.id, "life": form.life, "gone": form.gone}),
    )
    .await;
    Ok(Redirect::to(local_path(&form.back)).into_response())
}
