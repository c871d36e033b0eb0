//! The JSON edge. Handlers extract, authorise, call one domain function and serialise. Their
//! comments and attributes become the OpenAPI document.

mod allocations;
mod auth;
mod body;
mod carbon;
mod destinations;
mod events;
mod findings;
mod fleet;
mod health;
mod hosts;
mod ingest;
mod policies;
mod prices;
mod problem;
mod scheduler;
mod selection;
mod team_rules;
mod teams;
mod tokens;
mod workloads;

use axum::extract::{FromRequestParts, Path, Request};
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use axum::{Router, http};
use tower_http::catch_panic::CatchPanicLayer;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use self::problem::{Problem, ProblemDocument};
use crate::app::App;
use crate::error::Error;
use crate::gate;

const DOCUMENT_PATH: &str = "/api/v1/openapi.json";

#[derive(OpenApi)]
#[openapi(
    info(title = "gpuherd", description = "Times are RFC 3339. Errors are RFC 9457 problem documents."),
    security(("token" = [])),
    paths(openapi_document),
    components(schemas(ProblemDocument, crate::notify::Notice)),
)]
struct Api;

pub fn router() -> Router<App> {
    let (router, mut document) = OpenApiRouter::with_openapi(Api::openapi())
        .routes(routes!(health::alive))
        .routes(routes!(health::ready))
        .routes(routes!(ingest::ingest))
        .routes(routes!(fleet::funnel))
        .routes(routes!(fleet::table))
        .routes(routes!(fleet::series))
        .routes(routes!(fleet::facets))
        .routes(routes!(fleet::map))
        .routes(routes!(fleet::list_tags))
        .routes(routes!(fleet::list_metrics))
        .routes(routes!(workloads::list_workloads))
        .routes(routes!(workloads::get_workload))
        .routes(routes!(hosts::list_hosts))
        .routes(routes!(hosts::get_host, hosts::change_host))
        .routes(routes!(hosts::list_xids))
        .routes(routes!(hosts::list_installation))
        .routes(routes!(team_rules::list_rules, team_rules::create_rule))
        .routes(routes!(team_rules::preview_rule))
        .routes(routes!(team_rules::delete_rule))
        .routes(routes!(carbon::list_factors, carbon::set_factor))
        .routes(routes!(carbon::delete_factor))
        .routes(routes!(prices::list_prices, prices::create_price))
        .routes(routes!(prices::delete_price))
        .routes(routes!(allocations::list_allocations, allocations::create_allocation))
        .routes(routes!(allocations::dry_run))
        .routes(routes!(allocations::get_allocation, allocations::release_allocation))
        .routes(routes!(allocations::renew_allocation))
        .routes(routes!(allocations::confirm_allocation))
        .routes(routes!(teams::list_teams))
        .routes(routes!(teams::get_team, teams::put_team, teams::delete_team))
        .routes(routes!(scheduler::list_pools))
        .routes(routes!(scheduler::get_settings, scheduler::change_settings))
        .routes(routes!(scheduler::list_cordons, scheduler::create_cordon))
        .routes(routes!(scheduler::delete_cordon))
        .routes(routes!(scheduler::get_demand))
        .routes(routes!(scheduler::get_timeline))
        .routes(routes!(events::list_events))
        .routes(routes!(findings::list_findings))
        .routes(routes!(findings::get_finding, findings::change_finding))
        .routes(routes!(findings::get_evidence))
        .routes(routes!(findings::list_finding_rules))
        .routes(routes!(findings::tune_rule))
        .routes(routes!(findings::preview_tuning))
        .routes(routes!(findings::list_mutes, findings::create_mute))
        .routes(routes!(findings::delete_mute))
        .routes(routes!(policies::get_policies, policies::change_policies))
        .routes(routes!(policies::list_actions))
        .routes(routes!(policies::undo_action))
        .routes(routes!(policies::extend_allocation))
        .routes(routes!(policies::get_recovered))
        .routes(routes!(destinations::list_destinations, destinations::create_destination))
        .routes(routes!(destinations::delete_destination))
        .routes(routes!(destinations::test_destination))
        .routes(routes!(destinations::list_messages))
        .routes(routes!(tokens::list_tokens, tokens::create_token))
        .routes(routes!(tokens::revoke_token))
        .split_for_parts();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
    problem::describe(&mut document);
    let json = serde_json::json!(document).to_string();
    router
        .route(DOCUMENT_PATH, get(|| openapi_document(json)))
        .method_not_allowed_fallback(wrong_method)
        .route("/api/{*rest}", any(no_such_route))
        .layer(from_fn(deadline))
        .layer(CatchPanicLayer::custom(|_| {
            Problem(anyhow::anyhow!("a handler panicked").into()).into_response()
        }))
}

/// This document.
#[utoipa::path(get, path = DOCUMENT_PATH, tag = "service", security(()),
    responses((status = 200, description = "OpenAPI 3.1", body = Object)))]
async fn openapi_document(json: String) -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/json")], json)
}

async fn no_such_route(uri: http::Uri) -> Problem {
    Problem(Error::NotFound(format!("{}: is not a route; see {DOCUMENT_PATH}", uri.path())))
}

async fn wrong_method(method: http::Method) -> Problem {
    Problem(Error::WrongMethod(format!("{method}: is not allowed here; see {DOCUMENT_PATH}")))
}

async fn deadline(request: Request, next: Next) -> Result<Response, Problem> {
    Ok(gate::with_deadline(next.run(request)).await?)
}

/// The `{id}` in a path.
struct Id(i64);

impl FromRequestParts<App> for Id {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Problem> {
        let id = Path::from_request_parts(parts, app).await;
        let not_an_id = |_| Error::NotFound("id: is not a number; list the ids first".into());
        Ok(Self(id.map_err(not_an_id)?.0))
    }
}

/// The text in a path that names something.
struct Name(String);

impl FromRequestParts<App> for Name {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Problem> {
        let name = Path::<String>::from_request_parts(parts, app).await.ok();
        let name = name.map(|Path(name)| name).filter(|name| !name.contains('\0'));
        Ok(Self(
            name.ok_or_else(|| Error::NotFound("the path is not text; encode it as UTF-8".into()))?,
        ))
    }
}
