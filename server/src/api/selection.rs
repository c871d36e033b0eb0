//! The parameters that many routes share.

use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use utoipa::openapi::path::{Parameter, ParameterBuilder, ParameterIn};
use utoipa::openapi::{KnownFormat, ObjectBuilder, RefOr, Required, Schema, SchemaFormat, Type};
use utoipa::{IntoParams, PartialSchema};

use super::problem::Problem;
use crate::accounts::Access;
use crate::allocations::LONGEST_WAIT_SECONDS;
use crate::app::App;
use crate::error::Result;
use crate::fleet::{self, Filter};
use crate::parameters::{FILTER, Parameters, not_one_of};
use crate::telemetry::{Store, Window};

const DEFAULT_ROWS: usize = 100;
const MOST_ROWS: usize = 1_000;

/// A caller's question, before its parameters are checked.
pub struct Asked {
    access: Access,
    parameters: Parameters,
}

/// Which parts of the fleet, and when.
pub struct Selection {
    pub window: Window,
    pub filter: Filter,
    pub parameters: Parameters,
}

impl FromRequestParts<App> for Asked {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Problem> {
        let access = Access::from_request_parts(parts, app).await?;
        Ok(Self { access, parameters: Parameters::parse(parts.uri.query()) })
    }
}

impl std::ops::Deref for Asked {
    type Target = Access;

    fn deref(&self) -> &Access {
        &self.access
    }
}

impl Asked {
    pub fn only(&self, known: &[&str]) -> Result<Parameters> {
        self.parameters.clone().only(&[known])
    }

    /// `more` are the route's own parameters.
    pub fn selection(&self, store: &Store, more: &[&str]) -> Result<Selection> {
        let parameters = self.parameters.clone().only(&[&["from", "to"], &FILTER, more])?;
        let window = fleet::window(store, parameters.time("from")?, parameters.time("to")?)?;
        Ok(Selection { window, filter: parameters.filter()?, parameters })
    }
}

pub fn limit(parameters: &Parameters) -> Result<usize> {
    count(parameters, "limit", DEFAULT_ROWS)
}

/// From `wait_seconds`.
pub fn patience(parameters: &Parameters) -> Result<Duration> {
    let seconds = parameters.number("wait_seconds")?.unwrap_or(0).cast_unsigned();
    Ok(Duration::from_secs(seconds.min(LONGEST_WAIT_SECONDS)))
}

pub fn count(parameters: &Parameters, name: &str, default: usize) -> Result<usize> {
    match parameters.get(name).map(str::parse::<usize>) {
        None => Ok(default),
        Some(Ok(count @ 1..)) => Ok(count.min(MOST_ROWS)),
        Some(_) => Err(not_one_of(name, "a whole number from 1 to 1000")),
    }
}

fn describe(parameters: Vec<(&str, RefOr<Schema>, &str)>) -> Vec<Parameter> {
    let parameter = |(name, schema, description): (&str, _, &str)| {
        let builder = ParameterBuilder::new().name(name).parameter_in(ParameterIn::Query);
        builder
            .required(Required::False)
            .schema(Some(schema))
            .description(Some(description))
            .build()
    };
    parameters.into_iter().map(parameter).collect()
}

impl IntoParams for Selection {
    fn into_params(place: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let format = Some(SchemaFormat::KnownFormat(KnownFormat::DateTime));
        let time: RefOr<Schema> =
            ObjectBuilder::new().schema_type(Type::String).format(format).into();
        let edges = describe(vec![
            ("from", time.clone(), "By default a day before `to`. Whole hours are exact"),
            ("to", time, "By default now"),
        ]);
        [edges, Narrowing::into_params(place)].concat()
    }
}

/// Describes the filters.
pub struct Narrowing;

impl IntoParams for Narrowing {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let texts = Vec::<String>::schema;
        describe(vec![
            ("tag", texts(), "`key:value`. The same key is OR, and different keys are AND"),
            ("untagged", texts(), "A key. Parts without that tag match too"),
            ("q", String::schema(), "Words that must each be in a name, an id or a tag"),
            ("host", texts(), "A host's id"),
            ("device", texts(), "A device's UUID"),
            ("workload", Vec::<i64>::schema(), "A workload's number"),
        ])
    }
}

/// Describes `limit` and `cursor`.
pub struct Paging;

impl IntoParams for Paging {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        describe(vec![
            ("limit", u32::schema(), "Rows on a page: 100 by default, and never over 1,000"),
            ("cursor", String::schema(), "The `next` of the page before"),
        ])
    }
}
