use askama::Template;
use axum::extract::{Path, RawQuery, State};
use axum::response::{IntoResponse, Redirect, Response};
use serde_json::json;

use crate::accounts::sign_ins::Viewer;
use crate::app::App;
use crate::error::{Error, Result};
use crate::imports::{Preview, quotas};
use crate::parameters::Parameters;
use crate::web::fields::Fields;
use crate::web::format;
use crate::web::page::{self, PageResult, RowForm, Submitted, render, render_refusal, sentence};
use crate::web::session::Admin;
use crate::what_if::calculator::{self, Calculation};
use crate::what_if::pools::{self, KnownPool};
use crate::what_if::runs::{self, Run, RunState};
use crate::what_if::traces::{self, TraceEntry};
use crate::what_if::{Outcome, Question, ScenarioKind, ScenarioOutcome, ScenarioQuestion};

pub const PATH: &str = "/costs/what-if";

#[derive(Template)]
#[template(path = "costs/what_if.html")]
struct AskPage {
    viewer: Viewer,
    pools: Vec<KnownPool>,
    traces: Vec<TraceEntry>,
    runs: Vec<Run>,
    calculation: Calculation,
    form: Fields,
    refusal: Option<String>,
}

#[derive(Template)]
#[template(path = "costs/what_if_run.html")]
struct RunPage {
    viewer: Viewer,
    run: Run,
    /// For admins: what applying the suggested quotas would change, or why it cannot be done.
    quotas: Option<Result<Preview, String>>,
}

/// One figure of every scenario, as bars.
struct Panel {
    label: &'static str,
    class: &'static str,
    /// Each one's length from 0 to 100, and its text.
    bars: Vec<(f64, String)>,
}

async fn ask_page(app: &App, viewer: Viewer, form: Fields, query: Option<&str>) -> Result<AskPage> {
    let (pool, inputs) = (&app.store.pool, Parameters::parse(query).calculator_inputs()?);
    Ok(AskPage {
        pools: pools::list(pool, viewer.organisation).await?,
        traces: traces::list(pool, viewer.organisation).await?,
        runs: runs::list(pool, viewer.audience()).await?,
        calculation: calculator::calculate(&app.store, viewer.audience(), inputs).await?,
        viewer,
        form,
        refusal: None,
    })
}

pub async fn form(
    State(app): State<App>,
    viewer: Viewer,
    RawQuery(query): RawQuery,
    Submitted(form): Submitted<Fields>,
) -> PageResult {
    render(&ask_page(&app, viewer, form, query.as_deref()).await?)
}

/// As the form's `pool` has it.
fn pool_key(pool: &KnownPool) -> String {
    json!([pool.name.cluster, pool.name.model]).to_string()
}

fn question(form: &Fields) -> Result<Question> {
    let (usual, demand_percent) = (Question::default(), form.optional_whole("demand_percent")?);
    let count = |name: &str, text: &str| {
        text.parse::<u32>()
            .map_err(|_| Error::Invalid(format!("{name}: {text:?} is not a whole number of GPUs")))
    };
    let quotas =
        form.tags("quotas")?.into_iter().map(|(team, gpus)| Ok((team, count("quotas", &gpus)?)));
    let quotas = Some(quotas.collect::<Result<_>>()?).filter(|_| form.optional("quotas").is_some());
    let today = ScenarioQuestion { demand_percent, ..ScenarioQuestion::default() };
    let mut scenarios =
        Vec::from_iter(demand_percent.filter(|&percent| percent != 100).map(|_| today.clone()));
    for size in form.list("sizes") {
        scenarios.push(ScenarioQuestion { gpus: Some(count("sizes", &size)?), ..today.clone() });
    }
    scenarios.extend(quotas.is_some().then_some(ScenarioQuestion { quotas, ..today }));
    let (cluster, model) = serde_json::from_str::<(String, String)>(form.get("pool")).ok().unzip();
    Ok(Question {
        trace: form.get("source").parse().ok(),
        days: form.optional_whole("days")?.unwrap_or(usual.days),
        gpus: form.optional_whole("today")?,
        gpus_per_host: form.optional_whole("gpus_per_host")?,
        per_gpu_hour: form.optional_number("price")?,
        target_wait_minutes: form
            .optional_number("target_wait_minutes")?
            .unwrap_or(usual.target_wait_minutes),
        demand_percent: demand_percent.unwrap_or(usual.demand_percent),
        cluster,
        model,
        scenarios,
    })
}

pub async fn start(
    State(app): State<App>,
    viewer: Viewer,
    Submitted(form): Submitted<Fields>,
) -> PageResult {
    match async { runs::start(&app.store, &viewer, question(&form)?).await }.await {
        Ok(run) => Ok(to_run(run.id)),
        Err(error) => {
            let page = ask_page(&app, viewer, form, None).await?;
            render_refusal(error, |why| AskPage { refusal: Some(why), ..page })
        }
    }
}

fn to_run(id: i64) -> Response {
    Redirect::to(&format!("{PATH}/{id}")).into_response()
}

pub async fn show(State(app): State<App>, viewer: Viewer, Path(id): Path<String>) -> PageResult {
    let run =
        runs::get(&app.store.pool, viewer.audience(), id.parse().map_err(|_| page::not_found())?)
            .await?;
    let quotas =
        match viewer.is_admin() && run.outcome.as_ref().is_some_and(|own| own.model.is_some()) {
            true => Some(
                quotas::suggested(app.services(), &viewer, run.id, false)
                    .await
                    .map_err(|error| sentence(&error)),
            ),
            false => None,
        };
    render(&RunPage { viewer, run, quotas })
}

pub async fn cancel(
    State(app): State<App>,
    viewer: Viewer,
    Submitted(row): Submitted<RowForm>,
) -> PageResult {
    Ok(to_run(runs::cancel(&app.store.pool, &viewer, row.id).await?.id))
}

pub async fn apply_quotas(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(row): Submitted<RowForm>,
) -> PageResult {
    quotas::suggested(app.services(), &viewer, row.id, true).await?;
    Ok(to_run(row.id))
}

fn subject(question: &Question) -> String {
    let pool = question.model.as_ref().map(|model| {
        match question.cluster.as_deref().unwrap_or_default() {
            "" => model.clone(),
            cluster => format!("{model} in {cluster}"),
        }
    });
    match (question.trace, pool) {
        (None, pool) => format!(
            "{}, {}",
            pool.unwrap_or_default(),
            format::counted(f64::from(question.days), "day")
        ),
        (Some(_), Some(pool)) => format!("A trace on {pool}"),
        (Some(_), None) => {
            format!("A trace on {}", format::counted(f64::from(question.gpus.unwrap_or(0)), "GPU"))
        }
    }
}

fn wait(minutes: &Option<f64>) -> String {
    minutes.map_or(format::ABSENT.into(), |minutes| match minutes {
        ..1.0 => if minutes == 0.0 { "0 min" } else { "<1 min" }.to_owned(),
        _ => format::duration(minutes.round() as i64 * 60),
    })
}

fn share(percent: &Option<f64>) -> String {
    percent.map_or(format::ABSENT.into(), format::percent)
}

fn yearly(amount: Option<f64>, outcome: &Outcome) -> String {
    let mark = if outcome.price_estimated { "~" } else { "" };
    amount.map_or(format::ABSENT.into(), |amount| {
        format!("{mark}{}", format::rough_money(amount, outcome.currency))
    })
}

/// The answer in a sentence or two.
fn verdict(outcome: &Outcome, question: &Question) -> String {
    let target = wait(&Some(question.target_wait_minutes));
    let [Some(silos), Some(shared), Some(smallest)] =
        [ScenarioKind::Silos, ScenarioKind::Shared, ScenarioKind::SmallestFleet]
            .map(|kind| outcome.scenario(kind))
    else {
        return format!("No fleet keeps the mean wait to {target}.");
    };
    let (today, needed) = (shared.figures.gpus, smallest.figures.gpus);
    let change = match needed.abs_diff(today) {
        0 => "just what there is".to_owned(),
        gpus => format!(
            "{} {} than today{}",
            format::count(gpus),
            if needed > today { "more" } else { "fewer" },
            price_beside(smallest, shared, outcome)
        ),
    };
    let demand = (smallest.demand_percent != 100)
        .then(|| format!(" at {}% of today's demand", smallest.demand_percent));
    format!(
        "Shared, a mean wait of {target}{} takes {}: {change}. On today's GPUs, jobs wait {} in silos and {} shared.",
        demand.unwrap_or_default(),
        format::counted(f64::from(needed), "GPU"),
        wait(&silos.figures.mean_wait_minutes),
        wait(&shared.figures.mean_wait_minutes),
    )
}

/// What each other size that was asked about would bring.
fn other_sizes(outcome: &Outcome) -> Vec<String> {
    let Some(shared) = outcome.scenario(ScenarioKind::Shared) else { return Vec::new() };
    let is_resized = |own: &&ScenarioOutcome| {
        own.kind == ScenarioKind::Asked && own.figures.gpus != shared.figures.gpus
    };
    let sentence = |own: &ScenarioOutcome| {
        let (mean, price) =
            (wait(&own.figures.mean_wait_minutes), price_beside(own, shared, outcome));
        format!("{}: jobs wait {mean}{price}.", own.name)
    };
    outcome.scenarios.iter().filter(is_resized).map(sentence).collect()
}

fn price_beside(other: &ScenarioOutcome, today: &ScenarioOutcome, outcome: &Outcome) -> String {
    let Some((then, now)) = other.yearly_cost.zip(today.yearly_cost) else { return String::new() };
    let direction = if then > now { "more" } else { "less once no commitment binds them" };
    format!(", for {} a year {direction}", yearly(Some((then - now).abs()), outcome))
}

fn panels(outcome: &Outcome) -> Vec<Panel> {
    let panel = |label,
                 class,
                 least: f64,
                 value: fn(&ScenarioOutcome) -> Option<f64>,
                 text: &dyn Fn(&Option<f64>) -> String| {
        let values = Vec::from_iter(outcome.scenarios.iter().map(value));
        let most = values.iter().flatten().copied().reduce(f64::max)?.max(least);
        Some(Panel {
            label,
            class,
            bars: values.iter().map(|own| (100.0 * own.unwrap_or(0.0) / most, text(own))).collect(),
        })
    };
    let panels = [
        panel("Utilization", "active", 100.0, |own| own.figures.utilization_percent, &share),
        panel("Mean wait", "idle", 1.0, |own| own.figures.mean_wait_minutes, &wait),
        panel("Yearly cost", "unallocated", 1.0, |own| own.yearly_cost, &|amount| {
            yearly(*amount, outcome)
        }),
    ];
    panels.into_iter().flatten().collect()
}
