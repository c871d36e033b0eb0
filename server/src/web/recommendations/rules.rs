use askama::Template;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Redirect};
use serde_json::json;

use crate::accounts::sign_ins::Viewer;
use crate::advisor::{self, RuleStatus};
use crate::app::App;
use crate::error::Result;
use crate::findings::preview::{self, RulePreview};
use crate::findings::tuning::{self, RuleView, Tuning};
use crate::findings::{Kind, Rule, rules};
use crate::web::fields::{self, Fields};
use crate::web::format;
use crate::web::page::{self, PageResult, Submitted, render, render_refusal};
use crate::web::session::Admin;

pub const PATH: &str = "/recommendations/rules";

#[derive(Template)]
#[template(path = "recommendations/rules.html")]
struct RulesPage {
    viewer: Viewer,
    status: RuleStatus,
}

#[derive(Template)]
#[template(path = "recommendations/rule.html")]
struct RulePage {
    viewer: Viewer,
    rule: RuleView,
    form: Fields,
    preview: Option<RulePreview>,
    refusal: Option<String>,
}

pub fn troubles(status: &RuleStatus) -> impl Iterator<Item = String> {
    let failed = status.rules.iter().filter_map(|rule| {
        Some(format!(
            "The rule “{}” failed, so its findings stand still: {}.",
            rule.title,
            rule.failure.as_ref()?
        ))
    });
    let left_out = status.last_pass.left_out;
    let full = (left_out > 0).then(|| format!("There are too many findings to keep, and {left_out} are left out. Raise a threshold, or turn a rule off."));
    status.last_pass.problems.iter().cloned().chain(failed).chain(full)
}

pub async fn list(State(app): State<App>, viewer: Viewer) -> PageResult {
    render(&RulesPage { status: advisor::status(&app.store, viewer.organisation).await?, viewer })
}

async fn page(
    app: &App,
    viewer: Viewer,
    name: &str,
    form: Fields,
) -> Result<RulePage, page::PageError> {
    let all = advisor::status(&app.store, viewer.organisation).await?.rules;
    let rule = all.into_iter().find(|rule| rule.name == name).ok_or_else(page::not_found)?;
    Ok(RulePage { viewer, rule, form, preview: None, refusal: None })
}

pub async fn show(State(app): State<App>, viewer: Viewer, Path(name): Path<String>) -> PageResult {
    render(&page(&app, viewer, &name, Fields::default()).await?)
}

pub async fn submit(
    State(app): State<App>,
    Admin(viewer): Admin,
    Path(name): Path<String>,
    Submitted(form): Submitted<Fields>,
) -> PageResult {
    let (rule, organisation) = (rules::find(&name)?, viewer.organisation);
    let previewed = async {
        let tuning =
            if form.get("do") == "reset" { Tuning::default() } else { tuning(rule, &form)? };
        if form.get("do") != "preview" {
            tuning::set(&app.store.pool, organisation, rule, &tuning).await?;
            app.audit(&viewer, "rule.tune", &json!({"rule": name, "tuning": tuning})).await;
            return Ok(None);
        }
        let pools = app.advisor().pools(organisation).await?;
        preview::last_week(&app.store, organisation, &pools, rule, &tuning).await.map(Some)
    };
    let previewed = previewed.await;
    let page = page(&app, viewer, &name, form).await?;
    match previewed {
        Ok(None) => Ok(Redirect::to(PATH).into_response()),
        Ok(preview) => render(&RulePage { preview, ..page }),
        Err(error) => render_refusal(error, |why| RulePage { refusal: Some(why), ..page }),
    }
}

/// What equals its default is left out, so that it follows a later release's.
fn tuning(rule: &Rule, form: &Fields) -> Result<Tuning> {
    let mut tuning = Tuning {
        enabled: (form.get("enabled") == "false").then_some(false),
        hold_seconds: form.optional_seconds("hold")?.filter(|&own| Some(own) != rule.hold_seconds),
        clear_seconds: form.optional_seconds("clear")?.filter(|&own| own != rule.clear_seconds),
        ..Tuning::default()
    };
    for own in rule.thresholds.iter().filter(|own| !form.get(own.name).is_empty()) {
        let value = fields::number(own.name, form.get(own.name))?;
        tuning
            .thresholds
            .extend((value as f32 != own.default).then(|| (own.name.to_owned(), value)));
    }
    Ok(tuning)
}
