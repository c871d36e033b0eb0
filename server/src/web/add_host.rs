//! "Add a host", which is also what an empty fleet shows.

use askama::Template;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;

use super::page::{PageResult, render};
use super::session::Admin;
use crate::accounts::Permission;
use crate::accounts::sign_ins::Viewer;
use crate::accounts::tokens::{self, NewToken};
use crate::app::{App, Site};
use crate::error::Result;
use crate::telemetry::hosts::{self, Which};

pub const PATH: &str = "/hosts/add";

#[derive(Template)]
#[template(path = "add_host.html")]
struct AddHostPage {
    viewer: Viewer,
    command: String,
    has_token: bool,
    fleet_is_empty: bool,
    local_only: bool,
}

pub async fn fleet_is_empty(app: &App, viewer: &Viewer) -> Result<bool> {
    Ok(hosts::list(&app.store, viewer.organisation, Which::All, 0, 1).await?.is_empty())
}

pub async fn show(State(app): State<App>, viewer: Viewer, headers: HeaderMap) -> PageResult {
    page(&app, viewer, &headers, None).await
}

pub async fn create_token(
    State(app): State<App>,
    Admin(viewer): Admin,
    headers: HeaderMap,
) -> PageResult {
    viewer.home.check_real()?;
    let new = NewToken {
        name: "Made on Add a host".into(),
        scopes: vec![Permission::Enrol],
        ..NewToken::default()
    };
    let issued = tokens::create(&app.store.pool, &viewer, None, new, app.store.clock.now()).await?;
    page(&app, viewer, &headers, Some(&issued.secret)).await
}

/// Polled by the page. Once a host has reported, it sends the browser to the overview.
pub async fn await_first(State(app): State<App>, viewer: Viewer) -> PageResult {
    let redirect = (!fleet_is_empty(&app, &viewer).await?).then_some([("hx-redirect", "/")]);
    Ok((StatusCode::NO_CONTENT, redirect, ()).into_response())
}

async fn page(app: &App, viewer: Viewer, headers: &HeaderMap, token: Option<&str>) -> PageResult {
    render(&AddHostPage {
        command: command(&app.site, headers, token.unwrap_or("TOKEN")),
        has_token: token.is_some(),
        fleet_is_empty: fleet_is_empty(app, &viewer).await?,
        local_only: app.site.local_only,
        viewer,
    })
}

fn command(site: &Site, request: &HeaderMap, token: &str) -> String {
    let mut lines = vec![
        format!("GPUHERD_TOKEN={token} gpuherd-agent run"),
        format!("--server {}", shell_word(&site.url(request))),
    ];
    lines.extend(site.ca_fingerprint.as_ref().map(|hash| format!("--ca-fingerprint {hash}")));
    lines.push("--tag cluster=main".into());
    lines.join(" \\\n  ")
}

fn shell_word(text: &str) -> String {
    match text.chars().all(|c| c.is_ascii_alphanumeric() || ":/.-_".contains(c)) {
        true => text.to_owned(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_servers_address_stays_one_word_in_a_shell() {
        assert_eq!(shell_word("https://gpus.example:8443"), "https://gpus.example:8443");
        assert_eq!(shell_word("http://a;b'$(c)"), r"'http://a;b'\''$(c)'");
    }
}
