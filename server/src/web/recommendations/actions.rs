use askama::Template;
use axum::extract::{RawQuery, State};
use axum::response::{IntoResponse, Redirect};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::accounts::sign_ins::Viewer;
use crate::app::App;
use crate::error::Result;
use crate::parameters::Parameters;
use crate::policies::actions::{self, ActionList, ActionQuery};
use crate::policies::{self, Mode, Policies};
use crate::web::fields::{self, Fields};
use crate::web::format;
use crate::web::link::local_path;
use crate::web::page::{PageResult, Submitted, render, render_refusal};
use crate::web::session::Admin;

pub const PATH: &str = "/recommendations/actions";

#[derive(Template)]
#[template(path = "recommendations/actions.html")]
struct ActionsPage {
    viewer: Viewer,
    policies: Policies,
    history: ActionList,
    /// What was sent, when it was refused.
    form: Fields,
    refusal: Option<String>,
}

#[derive(Deserialize)]
pub struct UndoForm {
    id: i64,
    back: Option<String>,
}

async fn page(app: &App, viewer: Viewer, before: Option<i64>) -> Result<ActionsPage> {
    let (pool, query) =
        (&app.store.pool, ActionQuery { before, limit: 50, ..ActionQuery::default() });
    let (policies, history) = (
        policies::load(pool, viewer.organisation).await?,
        actions::page(pool, viewer.organisation, query).await?,
    );
    Ok(ActionsPage { viewer, policies, history, form: Fields::default(), refusal: None })
}

pub async fn show(State(app): State<App>, viewer: Viewer, RawQuery(query): RawQuery) -> PageResult {
    render(&page(&app, viewer, Parameters::parse(query.as_deref()).number("cursor")?).await?)
}

pub async fn save_policy(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(form): Submitted<Fields>,
) -> PageResult {
    let saved = async {
        let policies =
            policies::change(&app.store.pool, viewer.organisation, change(&form)?).await?;
        app.audit(&viewer, "policies.change", &policies).await;
        Ok(())
    };
    let Err(error) = saved.await else { return Ok(Redirect::to(PATH).into_response()) };
    let page = page(&app, viewer, None).await?;
    render_refusal(error, |why| ActionsPage { form, refusal: Some(why), ..page })
}

fn change(form: &Fields) -> Result<Value> {
    Ok(match form.get("policy") {
        "bad_gpus" => json!({"bad_gpus": {
            "mode": form.get("mode"),
            "clean_seconds": form.seconds("clean")?,
            "repeat_faults": form.whole("repeat_faults")?,
            "breaker_percent": form.whole("breaker_percent")?,
        }}),
        _ => json!({"idle_allocations": {
            "mode": form.get("mode"),
            "elastic_wait_seconds": form.seconds("elastic_wait")?,
            "reserved_wait_seconds": form.seconds("reserved_wait")?,
            "extension_seconds": form.seconds("extension")?,
            "exempt_tags": form.list("exempt_tags"),
        }}),
    })
}

pub async fn undo(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(UndoForm { id, back }): Submitted<UndoForm>,
) -> PageResult {
    let action = policies::undo(app.services(), viewer.organisation, id).await?;
    app.audit(&viewer, "action.undo", &action).await;
    Ok(Redirect::to(local_path(back.as_deref().unwrap_or(PATH))).into_response())
}

impl ActionsPage {
    /// Both policies' forms have a `mode`.
    fn shown_mode<'a>(&'a self, policy: &str, set: &'a str) -> &'a str {
        if self.form.get("policy") == policy { self.form.get("mode") } else { set }
    }
}

fn label(mode: &Mode) -> &'static str {
    match mode {
        Mode::Off => "Off",
        Mode::DryRun => "Dry run",
        Mode::On => "On",
    }
}
