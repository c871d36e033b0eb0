use axum::Json;
use axum::extract::{RawQuery, State};
use gpuherd_protocol::Metric;
use serde::Serialize;
use utoipa::openapi::path::{Parameter, ParameterBuilder, ParameterIn};
use utoipa::openapi::{KnownFormat, ObjectBuilder, RefOr, Required, Schema, SchemaFormat, Type};
use utoipa::{IntoParams, PartialSchema, ToSchema};

use super::auth::Admin;
use super::problem::Problem;
use crate::app::App;
use crate::error::{Error, Result};
use crate::fleet::{self, Funnel, Grouping, Order, Page, Selection, Table, TableQuery};
use crate::parameters::Parameters;
use crate::telemetry::hosts::{self, HostStatus, Which};

const DEFAULT_ROWS: usize = 100;
const MOST_ROWS: usize = 1_000;

/// The funnel: total, allocated, active and effective, with cost.
#[utoipa::path(get, path = "/api/v1/fleet/funnel", tag = "fleet", params(SelectionParameters),
    responses((status = 200, description = "The funnel", body = Funnel)))]
pub async fn funnel(
    State(app): State<App>,
    Admin(organisation): Admin,
    RawQuery(query): RawQuery,
) -> Result<Json<Funnel>, Problem> {
    let parameters = Parameters::parse(query.as_deref()).only(&["from", "to", "tag"])?;
    Ok(Json(fleet::funnel(&app.store, organisation, &selection(&app, &parameters)?).await?))
}

/// The funnel's figures and mean metrics for each cluster, host, device or value of a tag.
#[utoipa::path(get, path = "/api/v1/fleet", tag = "fleet",
    params(
        SelectionParameters,
        ("by" = Option<String>, Query, description = "`cluster`, `host` (the default) or `device`"),
        ("group" = Option<String>, Query, description = "A tag's key. Rows are then its values, whatever `by` says"),
        ("metrics" = Option<String>, Query, description = "Names with commas between, or `none`. By default all; fewer are quicker"),
        ("sort" = Option<String>, Query, description = "`name` (the default), or `waste`, largest first"),
        ("limit" = Option<u32>, Query, description = "Rows on a page: 100 by default, and never over 1,000"),
        ("cursor" = Option<String>, Query, description = "The `next` of the page before"),
    ),
    responses((status = 200, description = "One page of rows", body = Table)))]
pub async fn table(
    State(app): State<App>,
    Admin(organisation): Admin,
    RawQuery(query): RawQuery,
) -> Result<Json<Table>, Problem> {
    let known = ["from", "to", "tag", "by", "group", "metrics", "sort", "limit", "cursor"];
    let parameters = Parameters::parse(query.as_deref()).only(&known)?;
    let (selection, query) = (selection(&app, &parameters)?, table_query(&parameters)?);
    Ok(Json(fleet::table(&app.store, organisation, &selection, &query).await?))
}

#[derive(Serialize, ToSchema)]
pub struct HostList {
    hosts: Vec<HostStatus>,
    /// Pass it back as `cursor` for the next page.
    next: Option<String>,
}

/// Every host that has reported, as it is now: present or silent, its versions and its problems.
#[utoipa::path(get, path = "/api/v1/hosts", tag = "fleet",
    params(
        ("limit" = Option<u32>, Query, description = "Hosts on a page: 100 by default, and never over 1,000"),
        ("cursor" = Option<String>, Query, description = "The `next` of the page before"),
    ),
    responses((status = 200, description = "One page, in the order first seen", body = HostList)))]
pub async fn list_hosts(
    State(app): State<App>,
    Admin(organisation): Admin,
    RawQuery(query): RawQuery,
) -> Result<Json<HostList>, Problem> {
    let parameters = Parameters::parse(query.as_deref()).only(&["limit", "cursor"])?;
    let limit = limit(&parameters)?;
    let after = parameters.get("cursor").map_or(Ok(0), str::parse);
    let after = after.map_err(|_| not_one_of("cursor", "a reply's next, unchanged"))?;
    let mut hosts = hosts::list(&app.store, organisation, Which::All, after, limit + 1).await?;
    let more = hosts.len() > limit;
    hosts.truncate(limit);
    let next = hosts.last().filter(|_| more).map(|host| host.number.to_string());
    Ok(Json(HostList { hosts, next }))
}

fn selection(app: &App, parameters: &Parameters) -> Result<Selection> {
    let window = fleet::window(&app.store, parameters.time("from")?, parameters.time("to")?)?;
    Ok(Selection { window, filter: parameters.filter()? })
}

fn table_query(parameters: &Parameters) -> Result<TableQuery> {
    let by = match parameters.get("by") {
        Some("cluster") => Grouping::Tag("cluster".into()),
        Some("host") | None => Grouping::Host,
        Some("device") => Grouping::Device,
        Some(_) => return Err(not_one_of("by", "cluster, host or device, or group=TAG")),
    };
    let order = match parameters.get("sort") {
        Some("name") | None => Order::Name,
        Some("waste") => Order::Waste,
        Some(_) => return Err(not_one_of("sort", "name or waste")),
    };
    let cursor = parameters.get("cursor").map(str::to_owned);
    Ok(TableQuery {
        grouping: parameters.get("group").map_or(by, |key| Grouping::Tag(key.into())),
        metrics: metrics(parameters.get("metrics"))?,
        page: Page { order, limit: limit(parameters)?, cursor },
    })
}

fn metrics(list: Option<&str>) -> Result<Vec<Metric>> {
    let names: Vec<&str> = match list {
        None => return Ok(Metric::ALL.to_vec()),
        Some("none") => Vec::new(),
        Some(list) => list.split(',').map(str::trim).collect(),
    };
    if let Some(name) = names.iter().find(|name| Metric::from_name(name).is_none()) {
        let all = Vec::from_iter(Metric::ALL.iter().map(|metric| metric.name())).join(", ");
        return Err(Error::Malformed(format!("metrics: {name:?} is not a metric; use {all}")));
    }
    Ok(Metric::ALL.iter().copied().filter(|metric| names.contains(&metric.name())).collect())
}

fn limit(parameters: &Parameters) -> Result<usize> {
    match parameters.get("limit").map(str::parse::<usize>) {
        None => Ok(DEFAULT_ROWS),
        Some(Ok(limit @ 1..)) => Ok(limit.min(MOST_ROWS)),
        Some(_) => Err(not_one_of("limit", "a whole number from 1 to 1000")),
    }
}

fn not_one_of(name: &str, choices: &str) -> Error {
    Error::Malformed(format!("{name}: is not understood; use {choices}"))
}

/// Describes what [`selection`] reads.
struct SelectionParameters;

impl IntoParams for SelectionParameters {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let format = Some(SchemaFormat::KnownFormat(KnownFormat::DateTime));
        let time: RefOr<Schema> =
            ObjectBuilder::new().schema_type(Type::String).format(format).into();
        let parameters = [
            (
                "from",
                time.clone(),
                "By default a day before `to`. Whole hours are exact; other times may snap",
            ),
            ("to", time, "By default now"),
            (
                "tag",
                Vec::<String>::schema(),
                "`key:value`. The same key is OR, and different keys are AND",
            ),
        ];
        let parameter = |(name, schema, description): (&str, _, &str)| {
            let builder = ParameterBuilder::new().name(name).parameter_in(ParameterIn::Query);
            builder
                .required(Required::False)
                .schema(Some(schema))
                .description(Some(description))
                .build()
        };
        parameters.map(parameter).into()
    }
}
