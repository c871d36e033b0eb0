use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use super::problem::Problem;
use super::selection::{self, Asked, Paging, Selection};
use crate::accounts::tokens::Bearer;
use crate::app::App;
use crate::download::Download;
use crate::export::hours::{self, Format};
use crate::fleet::{
    self, Facet, Fleet, Funnel, Grouping, Map, Measure, Page, Question, Series, Table,
};
use crate::parameters::not_one_of;
use crate::telemetry::tags;

const DEFAULT_LINES: usize = 10;
const MOST_GRAPHS: usize = 8;

/// The funnel: total, allocated, active and effective, with cost.
#[utoipa::path(get, path = "/api/v1/fleet/funnel", tag = "fleet",
    params(Selection, ("metrics" = Option<String>, Query, description = "Names with commas between, or `all`. By default none")),
    responses((status = 200, description = "The funnel", body = Funnel)))]
pub async fn get_fleet_funnel(
    State(app): State<App>,
    asked: Asked,
) -> Result<Json<Funnel>, Problem> {
    let Selection { window, filter, parameters } = asked.selection(&app.store, &["metrics"])?;
    let measures = parameters.measures()?.unwrap_or_default();
    let fleet = Fleet::open(&app.store, asked.audience()).await?;
    let answer =
        fleet.answer(window, Question { filter, grouping: Grouping::Whole, measures }).await?;
    Ok(Json(fleet.funnel(&answer).await?))
}

/// The funnel's figures and metrics for each cluster, host, device or value of a tag.
#[utoipa::path(get, path = "/api/v1/fleet", tag = "fleet",
    params(
        Selection, Paging,
        ("by" = Option<String>, Query, description = "`cluster`, `host` (the default) or `device`"),
        ("group" = Option<String>, Query, description = "A tag's key. Rows are then its values, whatever `by` says"),
        ("metrics" = Option<String>, Query, description = "Names with commas between, or `none`. By default all; fewer are quicker"),
        ("sort" = Option<String>, Query, description = "`name` (the default), or any metric"),
        ("order" = Option<String>, Query, description = "`asc` or `desc`. By default names ascend and metrics descend"),
        ("format" = Option<String>, Query, description = "`json` (the default), or `csv`, which has every row"),
    ),
    responses((status = 200, description = "One page of rows", content((Table = "application/json"), (String = "text/csv")))))]
pub async fn get_fleet_table(State(app): State<App>, asked: Asked) -> Result<Response, Problem> {
    let own = ["by", "group", "metrics", "sort", "order", "limit", "cursor", "format"];
    let Selection { window, filter, parameters } = asked.selection(&app.store, &own)?;
    let (order, limit) = (parameters.order(None)?, selection::limit(&parameters)?);
    let grouping = parameters.grouping()?.unwrap_or(Grouping::Host);
    let mut measures = parameters.measures()?.unwrap_or_else(|| Measure::all().collect());
    measures.extend(order.by.filter(|by| !measures.contains(by)));
    let as_csv = match parameters.get("format") {
        None | Some("json") => false,
        Some("csv") => true,
        Some(_) => return Err(not_one_of("format", "json or csv").into()),
    };
    let fleet = Fleet::open(&app.store, asked.audience()).await?;
    let answer = fleet.answer(window, Question { filter, grouping, measures }).await?;
    if as_csv {
        return Ok(Download::csv("gpuherd-fleet", answer.csv(order)?).into_response());
    }
    let cursor = parameters.get("cursor").map(str::to_owned);
    Ok(Json(answer.table(&Page { order, limit, cursor })?).into_response())
}

/// The same table for each hour, as a file.
///
/// It has a row for each hour of UTC and each group that had time in it, and is sent while it is read.
#[utoipa::path(get, path = "/api/v1/fleet/hours", tag = "fleet",
    params(
        Selection,
        ("by" = Option<String>, Query, description = "`cluster`, `host` or `device` (the default)"),
        ("group" = Option<String>, Query, description = "A tag's key. Rows are then its values, whatever `by` says"),
        ("metrics" = Option<String>, Query, description = "Names with commas between. By default all"),
        ("format" = Option<String>, Query, description = "`csv` (the default) or `parquet`"),
    ),
    responses((status = 200, description = "Oldest first", content((String = "text/csv"), (String = "application/vnd.apache.parquet")))))]
pub async fn export_hours(State(app): State<App>, asked: Asked) -> Result<Response, Problem> {
    let Selection { window, filter, parameters } =
        asked.selection(&app.store, &["by", "group", "metrics", "format"])?;
    let grouping = parameters.grouping()?.unwrap_or(Grouping::Device);
    let measures = parameters.measures()?.unwrap_or_else(|| Measure::all().collect());
    let format = match parameters.get("format") {
        None | Some("csv") => Format::Csv,
        Some("parquet") => Format::Parquet,
        Some(_) => return Err(not_one_of("format", "csv or parquet").into()),
    };
    Ok(hours::download(app, &asked, window, Question { filter, grouping, measures }, format)
        .await?)
}

/// Graphs over time: one line for the whole selection, or for each of the largest groups and one for
/// the rest.
///
/// The step follows from the window. For one host or device over an hour or less, each point is one
/// sample.
#[utoipa::path(get, path = "/api/v1/fleet/series", tag = "fleet",
    params(
        Selection,
        ("metrics" = String, Query, description = "One to eight names with commas between. The first ranks the lines"),
        ("by" = Option<String>, Query, description = "`cluster`, `host`, `device` or `workload`"),
        ("group" = Option<String>, Query, description = "A tag's key"),
        ("lines" = Option<u32>, Query, description = "Groups with a line of their own: 10 by default, and never over 1,000"),
    ),
    responses((status = 200, description = "One graph for each metric", body = Series)))]
pub async fn get_fleet_series(
    State(app): State<App>,
    asked: Asked,
) -> Result<Json<Series>, Problem> {
    let own = ["metrics", "by", "group", "lines"];
    let Selection { window, filter, parameters } = asked.selection(&app.store, &own)?;
    let measures = parameters.measures()?.filter(|list| (1..=MOST_GRAPHS).contains(&list.len()));
    let measures = measures.ok_or_else(|| not_one_of("metrics", "one to eight metrics' names"))?;
    let lines = selection::count(&parameters, "lines", DEFAULT_LINES)?;
    let grouping = match parameters.get("by") {
        Some("workload") => Some(Grouping::Workload),
        _ => parameters.grouping()?,
    };
    let fleet = Fleet::open(&app.store, asked.audience()).await?;
    let Some(grouping) = grouping else {
        return Ok(Json(fleet.trend(window, &filter, &measures).await?));
    };
    let answer = fleet.answer(window, Question::new(&filter, grouping, &measures[..1])).await?;
    Ok(Json(fleet.series(&answer, &measures, lines).await?))
}

#[derive(Serialize, ToSchema)]
pub struct FacetList {
    facets: Vec<Facet>,
}

/// The quick filters' values, with the GPUs that each would give.
#[utoipa::path(get, path = "/api/v1/fleet/facets", tag = "fleet", params(Selection),
    responses((status = 200, description = "All eight", body = FacetList)))]
pub async fn get_fleet_facets(
    State(app): State<App>,
    asked: Asked,
) -> Result<Json<FacetList>, Problem> {
    let Selection { window, filter, .. } = asked.selection(&app.store, &[])?;
    let fleet = Fleet::open(&app.store, asked.audience()).await?;
    Ok(Json(FacetList { facets: fleet.facets(window, &filter).await? }))
}

/// Every GPU by cluster and host, with its main state and one metric.
#[utoipa::path(get, path = "/api/v1/fleet/map", tag = "fleet",
    params(Selection, ("metric" = Option<String>, Query, description = "A metric's name")),
    responses((status = 200, description = "Up to 20,000 GPUs", body = Map)))]
pub async fn get_fleet_map(State(app): State<App>, asked: Asked) -> Result<Json<Map>, Problem> {
    let Selection { window, filter, parameters } = asked.selection(&app.store, &["metric"])?;
    let measure = parameters.measure("metric")?;
    Ok(Json(Fleet::open(&app.store, asked.audience()).await?.map(window, &filter, measure).await?))
}

#[derive(Serialize, ToSchema)]
pub struct TagList {
    /// What can be grouped by.
    keys: Vec<String>,
    /// Host names, `key:value` tags and UUIDs with `q` in them.
    suggestions: Vec<String>,
}

/// The tags' keys, and suggestions for a search.
#[utoipa::path(get, path = "/api/v1/tags", tag = "fleet",
    params(("q" = Option<String>, Query, description = "What has been typed so far")),
    responses((status = 200, description = "Both", body = TagList)))]
pub async fn list_tags(State(app): State<App>, asked: Asked) -> Result<Json<TagList>, Problem> {
    let parameters = asked.only(&["q"])?;
    let text = parameters.get("q").unwrap_or_default();
    Ok(Json(TagList {
        keys: fleet::tag_keys(&app.store, asked.organisation).await?,
        suggestions: tags::suggest(&app.store, asked.organisation, text).await?,
    }))
}

#[derive(Serialize, ToSchema)]
pub struct MetricList {
    metrics: Vec<MetricDescription>,
}

#[derive(Serialize, ToSchema)]
pub struct MetricDescription {
    name: &'static str,
    label: &'static str,
    unit: &'static str,
    meaning: &'static str,
}

/// Everything that `metrics`, `metric` and `sort` can name.
#[utoipa::path(get, path = "/api/v1/metrics", tag = "fleet",
    responses((status = 200, description = "All of them", body = MetricList)))]
pub async fn list_metrics(bearer: Bearer) -> Json<MetricList> {
    let describe = |measure: Measure| MetricDescription {
        name: measure.name(),
        label: measure.label(),
        unit: measure.unit_in(bearer.home.currency),
        meaning: measure.meaning(),
    };
    Json(MetricList { metrics: Measure::all().map(describe).collect() })
}
