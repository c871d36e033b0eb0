use askama::Template;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect};
use gpuherd_protocol::scheduling::{Class, Pool, Request, Share, Team};
use serde::Deserialize;

use super::{allocation, from_key, whole};
use crate::accounts::sign_ins::Viewer;
use crate::allocations::DryRun;
use crate::app::App;
use crate::error::{Error, Result, require};
use crate::web::page::{PageResult, Submitted, render, render_refusal};
use crate::web::{fields, format};

pub const PATH: &str = "/scheduler/ask";
const MOST_HOURS: u32 = 21 * 24;
/// A browser does not renew, so the lease covers the time limit and this much waiting.
const WAITING_HOURS: u32 = 7 * 24;

#[derive(Template)]
#[template(path = "scheduler/ask.html")]
struct AskPage {
    viewer: Viewer,
    teams: Vec<Team>,
    pools: Vec<Pool>,
    form: AskForm,
    preview: Option<DryRun>,
    refusal: Option<String>,
}

#[derive(Deserialize)]
#[serde(default)]
pub struct AskForm {
    team: String,
    class: Class,
    pool: String,
    hosts: String,
    gpus_per_host: String,
    hours: String,
    name: String,
    fraction: String,
    memory_gib: String,
    budget_percent: String,
    latency_critical: String,
    /// Makes a second click harmless.
    key: String,
    /// Set by the button that asks. Without it, the form only previews.
    save: Option<String>,
}

impl Default for AskForm {
    fn default() -> Self {
        let (team, class, pool, name, key, save) = Default::default();
        let [hosts, gpus_per_host, hours] = ["1", "1", "4"].map(String::from);
        let (fraction, memory_gib, budget_percent, latency_critical) = Default::default();
        Self {
            team,
            class,
            pool,
            hosts,
            gpus_per_host,
            hours,
            name,
            fraction,
            memory_gib,
            budget_percent,
            latency_critical,
            key,
            save,
        }
    }
}

impl AskForm {
    fn share(&self) -> Result<Option<Share>> {
        let number = |field, text: &str| {
            Some(text.trim())
                .filter(|own| !own.is_empty())
                .map(|own| fields::number(field, own))
                .transpose()
        };
        let rest = Share {
            fraction: 0.0,
            memory_bytes: number("GPU memory", &self.memory_gib)?
                .map(|gib| (gib * f64::from(1 << 30)) as u64),
            budget_percent: whole("slowdown budget", &self.budget_percent)?,
            latency_critical: !self.latency_critical.is_empty(),
        };
        let fraction = number("fraction", &self.fraction)?;
        require!(
            fraction.is_some() || rest == Share::default(),
            "fraction: is empty; give one, or clear the fields beside it"
        );
        Ok(fraction.map(|fraction| Share { fraction, ..rest }))
    }

    fn request(&self, viewer: &Viewer) -> Result<Request> {
        viewer.teams.allows(&self.team)?;
        let hours = whole("hours", &self.hours)?.unwrap_or(0);
        require!((1..=MOST_HOURS).contains(&hours), "hours: is {hours}; use 1 to {MOST_HOURS}");
        let (cluster, model) = from_key(&self.pool).map(|pool| (pool.cluster, pool.model)).unzip();
        Ok(Request {
            team: self.team.clone(),
            class: self.class,
            hosts: whole("hosts", &self.hosts)?,
            gpus_per_host: whole("GPUs on each", &self.gpus_per_host)?.unwrap_or(0),
            share: self.share()?,
            time_limit_seconds: Some(hours * 3_600),
            lease_seconds: Some((hours + WAITING_HOURS) * 3_600),
            name: Some(self.name.trim().to_owned()).filter(|name| !name.is_empty()),
            tags: viewer
                .person
                .user
                .iter()
                .map(|user| ("user".to_owned(), user.email.clone()))
                .collect(),
            cluster,
            model,
            ..Request::default()
        })
    }
}

async fn page(app: &App, viewer: Viewer, form: AskForm) -> Result<AskPage> {
    let (mut teams, pools) =
        app.scheduler.read(viewer.organisation, |state| Ok((state.teams(), state.pools()))).await?;
    teams.retain(|team| viewer.acts_for(&team.name));
    let form = AskForm { key: format!("{:032x}", fastrand::u128(..)), ..form };
    Ok(AskPage { viewer, teams, pools, form, preview: None, refusal: None })
}

pub async fn show(State(app): State<App>, viewer: Viewer) -> PageResult {
    render(&page(&app, viewer, AskForm::default()).await?)
}

pub async fn submit(
    State(app): State<App>,
    viewer: Viewer,
    Submitted(form): Submitted<AskForm>,
) -> PageResult {
    let (scheduler, organisation) = (&app.scheduler, viewer.organisation);
    let previewed = match form.request(&viewer) {
        Ok(request) if form.save.is_some() => {
            let key = Some(form.key.clone()).filter(|key| key.len() == 32);
            match scheduler.submit(organisation, request, key).await {
                Ok(made) => return Ok(Redirect::to(&allocation::path(made.id)).into_response()),
                Err(error) => Err(error),
            }
        }
        Ok(request) => scheduler.dry_run(organisation, request).await,
        Err(error) => Err(error),
    };
    let page = page(&app, viewer, form).await?;
    match previewed {
        Ok(preview) => render(&AskPage { preview: Some(preview), ..page }),
        Err(error) => {
            let error = if let Error::Malformed(why) = error { Error::Invalid(why) } else { error };
            render_refusal(error, |why| AskPage { refusal: Some(why), ..page })
        }
    }
}
