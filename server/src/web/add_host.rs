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
    ways: [Way; 5],
    has_token: bool,
    fleet_is_empty: bool,
    local_only: bool,
}

/// Of installing the agent.
struct Way {
    id: &'static str,
    title: &'static str,
    /// What builds it.
    before: &'static str,
    command: String,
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
        ways: ways(&app.site, headers, token.unwrap_or("TOKEN")),
        has_token: token.is_some(),
        fleet_is_empty: fleet_is_empty(app, &viewer).await?,
        local_only: app.site.local_only,
        viewer,
    })
}

fn ways(site: &Site, request: &HeaderMap, token: &str) -> [Way; 5] {
    let (url, fingerprint) = (shell_word(&site.url(request)), site.ca_fingerprint.as_deref());
    let lines =
        |lines: &[Option<String>]| Vec::from_iter(lines.iter().flatten().cloned()).join(" \\\n  ");
    let (given, trust) = (
        |text: &str| Some(text.to_owned()),
        |before: &str| fingerprint.map(|hash| format!("{before}{hash}")),
    );
    let way = |id, title, before, command: &[Option<String>]| Way {
        id,
        title,
        before,
        command: lines(command),
    };
    [
        way(
            "command",
            "The program alone",
            "cargo install --locked --git REPOSITORY gpuherd-agent",
            &[
                Some(format!("GPUHERD_TOKEN={token} gpuherd-agent run")),
                Some(format!("--server {url}")),
                trust("--ca-fingerprint "),
                given("--tag cluster=main"),
            ],
        ),
        way(
            "debian",
            "Debian or Ubuntu, as a service",
            "make deb",
            &[
                Some(format!("sudo GPUHERD_SERVER={url} GPUHERD_TOKEN={token}")),
                trust("GPUHERD_CA_FINGERPRINT="),
                given("GPUHERD_TAGS=cluster=main apt install ./gpuherd-agent_*.deb"),
            ],
        ),
        way(
            "docker",
            "Docker",
            "docker build --target agent --tag gpuherd-agent .",
            &[
                given(
                    "docker run --detach --name gpuherd-agent --restart always --gpus all --pid host",
                ),
                given("--network host --volume gpuherd-agent:/var/lib/gpuherd-agent"),
                Some(format!("--env GPUHERD_SERVER={url} --env GPUHERD_TOKEN={token}")),
                trust("--env GPUHERD_CA_FINGERPRINT="),
                given("--env GPUHERD_TAGS=cluster=main gpuherd-agent"),
            ],
        ),
        way(
            "compose",
            "Docker Compose, on the server's own machine",
            "docker compose --profile gpu build",
            &[
                Some(format!("GPUHERD_TOKEN={token}")),
                given("docker compose --profile gpu up --detach"),
            ],
        ),
        way(
            "helm",
            "Kubernetes, with Helm",
            "docker build --target agent --tag IMAGE . && docker push IMAGE",
            &[
                given(
                    "helm install gpuherd-agent deploy/helm --namespace gpuherd --create-namespace",
                ),
                Some(format!(
                    "--set server.enabled=false --set agent.image=IMAGE --set agent.server={url}"
                )),
                trust("--set agent.caFingerprint="),
                Some(format!("--set agent.token={token}")),
            ],
        ),
    ]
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
