use askama::Template;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect};
use chrono::{DateTime, TimeDelta, Utc};

use crate::accounts::Permission;
use crate::accounts::sign_ins::Viewer;
use crate::accounts::tokens::{
    self, IssuedToken, LONGEST_PERSONAL_DAYS, NewToken, TokenList, TokenQuery,
};
use crate::app::App;
use crate::error::Result;
use crate::parameters::storable;
use crate::web::fields::Fields;
use crate::web::format;
use crate::web::link::{Choice, Link, local_path};
use crate::web::page::{PageResult, Submitted, render, render_refusal};

pub const PATH: &str = "/settings/tokens";

#[derive(Template)]
#[template(path = "settings/tokens.html")]
struct TokensPage {
    viewer: Viewer,
    now: DateTime<Utc>,
    list: TokenList,
    of_hosts: bool,
    here: Link,
    teams: Vec<String>,
    form: Fields,
    issued: Option<IssuedToken>,
    refusal: Option<String>,
}

/// An admin's tokens are the organisation's, and anybody else's are their own.
fn owner(viewer: &Viewer) -> Option<i64> {
    viewer.member.filter(|_| !viewer.is_admin())
}

async fn page(app: &App, viewer: Viewer, form: Fields) -> Result<TokensPage> {
    let (of_hosts, search) = (form.get("show") == "hosts", storable(form.get("q")));
    let query = TokenQuery {
        of_hosts,
        member: owner(&viewer),
        search: &search,
        before: form.get("cursor").parse().ok(),
        limit: 100,
    };
    let teams = app.scheduler.read(viewer.organisation, |state| Ok(state.teams())).await?;
    Ok(TokensPage {
        now: app.store.clock.now(),
        list: tokens::page(&app.store.pool, viewer.organisation, query).await?,
        here: form.link(PATH, &["show", "q"]),
        teams: teams
            .into_iter()
            .map(|team| team.name)
            .filter(|team| viewer.acts_for(team))
            .collect(),
        viewer,
        of_hosts,
        form,
        issued: None,
        refusal: None,
    })
}

pub async fn show(
    State(app): State<App>,
    viewer: Viewer,
    Submitted(asked): Submitted<Fields>,
) -> PageResult {
    render(&page(&app, viewer, asked).await?)
}

pub async fn create(
    State(app): State<App>,
    viewer: Viewer,
    Submitted(form): Submitted<Fields>,
) -> PageResult {
    let (now, days) = (app.store.clock.now(), form.optional_whole("days")?);
    let new = NewToken {
        name: form.get("name").into(),
        scopes: Permission::ALL
            .into_iter()
            .filter(|scope| form.optional(scope.name()).is_some())
            .collect(),
        kind: None,
        team: form.optional("team"),
        expires_at: days.map(|days| now + TimeDelta::days(days.min(36_500).into())),
    };
    match tokens::create(&app.store.pool, &viewer, owner(&viewer), new, now).await {
        Ok(issued) => render(&TokensPage {
            issued: Some(issued),
            ..page(&app, viewer, Fields::default()).await?
        }),
        Err(error) => {
            let page = page(&app, viewer, form).await?;
            render_refusal(error, |why| TokensPage { refusal: Some(why), ..page })
        }
    }
}

pub async fn revoke(
    State(app): State<App>,
    viewer: Viewer,
    Submitted(form): Submitted<Fields>,
) -> PageResult {
    tokens::revoke(&app.store.pool, &viewer, owner(&viewer), form.id()?).await?;
    Ok(Redirect::to(local_path(&form.or("back", PATH))).into_response())
}

fn meaning(scope: &Permission) -> &'static str {
    match scope {
        Permission::Read => "The fleet, workloads, findings, the scheduler and /metrics",
        Permission::Costs => "With read: amounts of money, even where only admins see them",
        Permission::Schedule => "Asking for GPUs and managing allocations, as gpuherd run does",
        Permission::Ingest => "Pushing telemetry as any host",
        Permission::Enrol => {
            "For agents, which exchange it for a token of their own host. It goes alone"
        }
        Permission::Connect => {
            "For a connector: reporting a Kubernetes or Slurm cluster, and scheduling there"
        }
        Permission::Admin => "Every route",
    }
}

impl TokensPage {
    fn lives(&self) -> Vec<(String, String)> {
        let days = [7, 30, LONGEST_PERSONAL_DAYS, 365]
            .into_iter()
            .filter(|&days| self.viewer.is_admin() || days <= LONGEST_PERSONAL_DAYS);
        let never = self.viewer.is_admin().then(|| (String::new(), "Never".to_owned()));
        never
            .into_iter()
            .chain(days.rev().map(|days| (days.to_string(), format!("In {days} days"))))
            .collect()
    }

    fn kinds(&self) -> [Choice; 2] {
        [
            Choice::new("Made here", Link::to(PATH), !self.of_hosts),
            Choice::new("Hosts' own", Link::to(PATH).and("show", "hosts"), self.of_hosts),
        ]
    }

    fn next(&self) -> Option<Link> {
        self.list.next.as_ref().map(|cursor| self.here.with("cursor", cursor))
    }

    fn has_expired(&self, token: &tokens::Token) -> bool {
        token.expires_at.is_some_and(|end| end <= self.now)
    }
}
