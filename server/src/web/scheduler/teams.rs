use std::collections::BTreeMap;

use askama::Template;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect};
use gpuherd_protocol::scheduling::{Pool, Quota, Settings, Team};
use gpuherd_scheduler::PoolName;
use serde::Serialize;
use serde_json::json;

use super::{from_key, key, name, whole};
use crate::accounts::sign_ins::Viewer;
use crate::allocations::{SettingsChange, TeamTerms};
use crate::app::App;
use crate::error::{Error, Result};
use crate::web::format;
use crate::web::link::Link;
use crate::web::page::{PageResult, Submitted, render, render_refusal};
use crate::web::session::Admin;

pub const PATH: &str = "/scheduler/quotas";

/// A quota's fields are named for what they are and then for their pool.
type Fields = BTreeMap<String, String>;

#[derive(Template)]
#[template(path = "scheduler/quotas.html")]
struct QuotasPage {
    viewer: Viewer,
    teams: Vec<Team>,
    pools: Vec<Pool>,
    settings: Settings,
    fields: Fields,
    refusal: Option<String>,
}

async fn page(app: &App, viewer: Viewer, fields: Fields) -> Result<QuotasPage> {
    let read = app
        .scheduler
        .read(viewer.organisation, |state| Ok((state.teams(), state.pools(), state.settings())));
    let (teams, pools, settings) = read.await?;
    Ok(QuotasPage { viewer, teams, pools, settings, fields, refusal: None })
}

/// With `?name=`, the form holds that team.
pub async fn show(
    State(app): State<App>,
    viewer: Viewer,
    Submitted(asked): Submitted<Fields>,
) -> PageResult {
    let mut page = page(&app, viewer, Fields::new()).await?;
    if let Some(team) = page.teams.iter().find(|team| Some(&team.name) == asked.get("name")) {
        page.fields.extend([
            ("name".into(), team.name.clone()),
            ("weight".into(), team.weight.to_string()),
        ]);
        for pool in &page.pools {
            let Some(quota) = team.quotas.iter().find(|quota| name(pool).is_of(quota)) else {
                continue;
            };
            let own = [
                ("gpus", Some(quota.gpus)),
                ("borrow", quota.borrow_limit),
                ("lend", quota.lend_limit),
            ];
            let given = own
                .into_iter()
                .filter_map(|(what, gpus)| Some((field(what, pool), gpus?.to_string())));
            page.fields.extend(given);
        }
    }
    render(&page)
}

fn field(what: &str, pool: &Pool) -> String {
    format!("{what}-{}", key(pool))
}

fn text<'a>(fields: &'a Fields, name: &str) -> &'a str {
    fields.get(name).map_or("", |text| text.trim())
}

fn terms(fields: &Fields) -> Result<TeamTerms> {
    let mut quotas = Vec::new();
    for key in fields.keys().filter_map(|name| name.strip_prefix("gpus-")) {
        let Some(pool) = from_key(key) else { continue };
        let number = |what: &str| whole(&pool.to_string(), text(fields, &format!("{what}-{key}")));
        let (gpus, borrow_limit, lend_limit) =
            (number("gpus")?.unwrap_or(0), number("borrow")?, number("lend")?);
        if gpus > 0 || borrow_limit.is_some() {
            quotas.push(Quota {
                cluster: pool.cluster,
                model: pool.model,
                gpus,
                borrow_limit,
                lend_limit,
            });
        }
    }
    Ok(TeamTerms { quotas, weight: whole("weight", text(fields, "weight"))? })
}

async fn answer(
    app: &App,
    viewer: Viewer,
    fields: Fields,
    action: &str,
    outcome: Result<impl Serialize + Sync>,
) -> PageResult {
    let error = match outcome {
        Ok(detail) => {
            app.audit(&viewer, action, &detail).await;
            return Ok(Redirect::to(PATH).into_response());
        }
        // The form has no list to count in, and the rest names the pool.
        Err(Error::Invalid(why)) if why.starts_with("quotas[") => {
            Error::Invalid(why.split_once(": ").map_or(&*why, |(_, rest)| rest).to_owned())
        }
        Err(error) => error,
    };
    let page = page(app, viewer, fields).await?;
    render_refusal(error, |why| QuotasPage { refusal: Some(why), ..page })
}

pub async fn save(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(fields): Submitted<Fields>,
) -> PageResult {
    let (name, terms) = (text(&fields, "name").to_owned(), terms(&fields));
    let saved = app.scheduler.run(viewer.organisation, |state| state.put_team(name, terms?)).await;
    answer(&app, viewer, fields, "team.set", saved).await
}

pub async fn delete(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(fields): Submitted<Fields>,
) -> PageResult {
    let name = text(&fields, "id").to_owned();
    let detail = json!({"name": name});
    let deleted = app.scheduler.run(viewer.organisation, |state| state.delete_team(name)).await;
    answer(&app, viewer, Fields::new(), "team.delete", deleted.map(|()| detail)).await
}

pub async fn save_settings(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(change): Submitted<SettingsChange>,
) -> PageResult {
    let saved =
        app.scheduler.run(viewer.organisation, move |state| state.change_settings(change)).await;
    let typed = [
        ("min_runtime_seconds", change.min_runtime_seconds),
        ("max_grace_seconds", change.max_grace_seconds),
        ("hold_after_seconds", change.hold_after_seconds),
        ("max_evictions", change.max_evictions),
        ("usage_half_life_seconds", change.usage_half_life_seconds),
    ];
    let typed = Fields::from_iter(
        typed.into_iter().filter_map(|(name, number)| Some((name.to_owned(), number?.to_string()))),
    );
    answer(&app, viewer, typed, "scheduler_settings.change", saved).await
}

impl QuotasPage {
    /// What was typed, or else what is set.
    fn setting(&self, name: &str, set: impl std::fmt::Display) -> String {
        self.fields.get(name).cloned().unwrap_or_else(|| set.to_string())
    }

    fn edit_link(team: &Team) -> Link {
        Link::to(PATH).and("name", &team.name)
    }

    fn describe(quota: &Quota) -> String {
        let limits = [("borrows", quota.borrow_limit), ("lends", quota.lend_limit)];
        let limits =
            limits.into_iter().filter_map(|(verb, gpus)| Some(format!(", {verb} up to {}", gpus?)));
        let pool = PoolName::of(quota).to_string();
        format!(
            "{} × {}{}",
            quota.gpus,
            pool.trim_start_matches("NVIDIA "),
            String::from_iter(limits)
        )
    }
}
