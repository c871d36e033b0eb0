use askama::Template;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect};
use serde::Deserialize;

use crate::accounts::sign_ins::Viewer;
use crate::app::App;
use crate::cost::calendar::first_hour_of;
use crate::cost::settings;
use crate::error::Result;
use crate::fleet::{Fleet, Preview};
use crate::ownership::{self, NewRule, Rule, RuleKey};
use crate::web::fields::optional_date;
use crate::web::format;
use crate::web::page::{PageResult, RowForm, Submitted, render, render_refusal};
use crate::web::session::Admin;

pub const PATH: &str = "/settings/teams";

#[derive(Template)]
#[template(path = "settings/teams.html")]
struct TeamsPage {
    viewer: Viewer,
    rules: Vec<Rule>,
    form: RuleForm,
    preview: Option<Preview>,
    refusal: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RuleForm {
    key: Option<RuleKey>,
    value: String,
    team: String,
    from: String,
    /// Set by the button that makes the rule. Without it, the form only previews.
    save: Option<String>,
}

impl RuleForm {
    fn key(&self) -> RuleKey {
        self.key.unwrap_or(RuleKey::Namespace)
    }

    async fn rule(&self, app: &App, viewer: &Viewer) -> Result<NewRule> {
        let zone = settings::get(&app.store.pool, viewer.organisation).await?.time_zone;
        let from = optional_date("from", &self.from)?.map(|date| first_hour_of(date, zone));
        let [value, team] = [&self.value, &self.team].map(|text| text.trim().to_owned());
        Ok(NewRule { key: self.key(), value, team, from })
    }
}

async fn page(app: &App, viewer: Viewer, form: RuleForm) -> Result<TeamsPage> {
    let rules = ownership::list(&app.store.pool, viewer.organisation).await?;
    Ok(TeamsPage { viewer, rules, form, preview: None, refusal: None })
}

pub async fn show(State(app): State<App>, Admin(viewer): Admin) -> PageResult {
    render(&page(&app, viewer, RuleForm::default()).await?)
}

pub async fn submit(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(form): Submitted<RuleForm>,
) -> PageResult {
    let previewed = async {
        if form.save.is_some() {
            let made = ownership::create(
                &app.store.pool,
                viewer.organisation,
                form.rule(&app, &viewer).await?,
            )
            .await?;
            app.audit(&viewer, "team_rule.create", &made).await;
            return Ok(None);
        }
        Fleet::open(&app.store, viewer.audience())
            .await?
            .preview(form.rule(&app, &viewer).await?)
            .await
            .map(Some)
    };
    let previewed = previewed.await;
    let page = page(&app, viewer, form).await?;
    match previewed {
        Ok(None) => Ok(Redirect::to(PATH).into_response()),
        Ok(preview) => render(&TeamsPage { preview, ..page }),
        Err(error) => render_refusal(error, |why| TeamsPage { refusal: Some(why), ..page }),
    }
}

pub async fn delete(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(row): Submitted<RowForm>,
) -> PageResult {
    ownership::delete(&app.store.pool, viewer.organisation, row.id).await?;
    row.done(&app, &viewer, "team_rule.delete", PATH).await
}
