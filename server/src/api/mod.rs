//! The JSON edge. Handlers extract, authorise, call one domain function and serialise. Their
//! comments and attributes become the OpenAPI document.

mod allocations;
mod auth;
mod body;
mod budgets;
mod carbon;
mod clusters;
mod commitments;
mod costs;
mod destinations;
mod document;
mod events;
mod findings;
mod fleet;
mod health;
mod history;
mod hosts;
mod imports;
mod ingest;
mod mcp;
mod members;
mod metrics;
mod organisation;
mod policies;
mod prices;
mod problem;
mod scheduler;
mod selection;
mod sharing;
mod team_rules;
mod teams;
mod tokens;
mod what_ifs;
mod workloads;

use std::sync::LazyLock;

use axum::extract::{FromRequestParts, Path, Request};
use axum::http::request::Parts;
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Json, Router, http};
use serde_json::Value;
use tower_http::catch_panic::CatchPanicLayer;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};
use utoipa_axum::routes;

use self::auth::Terms;
use self::problem::{Problem, ProblemDocument};
use crate::accounts::Permission;
use crate::app::App;
use crate::error::Error;
use crate::gate;

const DOCUMENT_PATH: &str = "/api/v1/openapi.json";

#[derive(OpenApi)]
#[openapi(
    info(
        title = "gpuherd",
        description = "Times are RFC 3339. Errors are RFC 9457 problem documents. A token with the scope `admin` may call every route."
    ),
    components(schemas(ProblemDocument, crate::notify::Notice, crate::imports::FileOf))
)]
struct Api;

pub static DOCUMENT: LazyLock<Value> = LazyLock::new(|| {
    let mut document = routes().into_openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme(document::SCHEME, bearer);
    problem::describe(&mut document);
    let mut json = serde_json::json!(document);
    document::open_extended_schemas(&mut json["components"]["schemas"]);
    json
});

/// Every route is in a group, which says what scope its token needs.
fn routes() -> OpenApiRouter<App> {
    use Permission::{Admin, Connect, Enrol, Ingest, Read, Schedule};
    let open = [
        routes!(health::check_alive),
        routes!(health::check_ready),
        routes!(get_openapi_document),
        routes!(metrics::scrape_metrics),
    ];
    let reading = [
        routes!(fleet::get_fleet_funnel),
        routes!(fleet::get_fleet_table),
        routes!(fleet::export_hours),
        routes!(fleet::get_fleet_series),
        routes!(fleet::get_fleet_facets),
        routes!(fleet::get_fleet_map),
        routes!(fleet::list_tags),
        routes!(fleet::list_metrics),
        routes!(workloads::list_workloads),
        routes!(workloads::get_workload),
        routes!(sharing::list_workload_profiles),
        routes!(sharing::list_profiles),
        routes!(sharing::list_proposals),
        routes!(sharing::predict_slowdown),
        routes!(clusters::list_clusters),
        routes!(clusters::list_jobs),
        routes!(hosts::list_hosts),
        routes!(hosts::get_host),
        routes!(hosts::list_xids),
        routes!(hosts::list_installation),
        routes!(scheduler::get_demand),
        routes!(scheduler::get_timeline),
        routes!(findings::list_findings),
        routes!(findings::get_finding),
        routes!(findings::get_evidence),
        routes!(findings::list_finding_rules),
        routes!(findings::list_mutes),
        routes!(policies::get_policies),
        routes!(policies::list_actions),
        routes!(policies::get_recovered),
        routes!(costs::get_statement),
        routes!(costs::list_closed_months),
        routes!(costs::get_cost_settings),
        routes!(costs::list_price_gaps),
        routes!(budgets::list_budgets),
        routes!(what_ifs::list_what_ifs, what_ifs::start_what_if),
        routes!(what_ifs::get_what_if, what_ifs::cancel_what_if),
        routes!(what_ifs::calculate_fleet_cost),
        routes!(what_ifs::list_traces),
    ];
    let watching_the_scheduler = [
        routes!(allocations::list_allocations),
        routes!(allocations::get_allocation),
        routes!(teams::list_teams),
        routes!(teams::get_team),
        routes!(scheduler::list_pools),
        routes!(scheduler::get_scheduler_settings),
        routes!(scheduler::list_cordons),
        routes!(events::list_events),
    ];
    let scheduling = [
        routes!(allocations::create_allocation),
        routes!(allocations::release_allocation),
        routes!(allocations::renew_allocation),
        routes!(allocations::confirm_allocation),
        routes!(allocations::report_throughput),
        routes!(sharing::set_ncu_profile),
    ];
    let for_a_team = [
        routes!(allocations::preview_allocation),
        routes!(policies::extend_allocation),
        routes!(findings::change_finding),
        routes!(sharing::set_probe_profile),
        routes!(sharing::delete_profile),
    ];
    let [queries, queued] = [true, false].map(|is_query| move |any_of| Terms { any_of, is_query });
    let administering = [
        routes!(history::get_history_limits),
        routes!(history::find_coverage),
        routes!(hosts::change_host),
        routes!(clusters::remove_cluster),
        routes!(team_rules::list_team_rules, team_rules::create_team_rule),
        routes!(team_rules::preview_team_rule),
        routes!(team_rules::delete_team_rule),
        routes!(carbon::list_carbon_factors, carbon::set_carbon_factor),
        routes!(carbon::delete_carbon_factor),
        routes!(prices::list_prices, prices::create_price),
        routes!(prices::delete_price),
        routes!(commitments::list_commitments, commitments::create_commitment),
        routes!(commitments::delete_commitment),
        routes!(costs::change_cost_settings),
        routes!(costs::close_month, costs::reopen_month),
        routes!(budgets::set_budget, budgets::delete_budget),
        routes!(what_ifs::apply_suggested_quotas),
        routes!(what_ifs::delete_trace),
        routes!(teams::set_team, teams::delete_team),
        routes!(scheduler::change_scheduler_settings),
        routes!(scheduler::create_cordon),
        routes!(scheduler::delete_cordon),
        routes!(findings::tune_finding_rule),
        routes!(findings::preview_finding_rule),
        routes!(findings::create_mute),
        routes!(findings::delete_mute),
        routes!(policies::change_policies),
        routes!(policies::undo_action),
        routes!(destinations::list_destinations, destinations::create_destination),
        routes!(destinations::delete_destination),
        routes!(destinations::test_destination),
        routes!(destinations::list_messages),
        routes!(tokens::list_tokens, tokens::create_token),
        routes!(tokens::revoke_token),
        routes!(tokens::list_enrolments),
        routes!(members::list_members),
        routes!(members::change_member, members::remove_member),
        routes!(members::list_invitations, members::create_invitation),
        routes!(members::withdraw_invitation),
        routes!(members::list_group_rules, members::set_group_rule),
        routes!(members::delete_group_rule),
        routes!(
            organisation::get_organisation,
            organisation::change_organisation,
            organisation::delete_organisation
        ),
        routes!(organisation::export_organisation),
        routes!(organisation::list_audit_entries),
        routes!(organisation::get_status),
    ];
    (open.into_iter().fold(OpenApiRouter::with_openapi(Api::openapi()), OpenApiRouter::routes))
        .merge(needing(queued(&[Ingest]), [routes!(ingest::ingest_batch)]))
        .merge(needing(queued(&[Admin]), [routes!(history::add_history)]))
        .merge(needing(queued(&[Connect]), [routes!(clusters::report_cluster)]))
        .merge(needing(queries(&[Enrol]), [routes!(tokens::enrol_host)]))
        .merge(needing(queries(&[Read]), reading))
        .merge(needing(queued(&[Read]), [routes!(mcp::call_mcp)]))
        .merge(needing(queued(&[Read, Schedule]), watching_the_scheduler))
        .merge(needing(queued(&[Schedule]), scheduling))
        .merge(needing(queries(&[Schedule]), for_a_team))
        .merge(needing(queries(&[Admin]), administering))
        .merge(needing(queued(&[Admin]), [routes!(imports::import_file)]))
}

fn needing(
    terms: Terms,
    routes: impl IntoIterator<Item = UtoipaMethodRouter<App>>,
) -> OpenApiRouter<App> {
    let guarded = |(schemas, paths, handlers): UtoipaMethodRouter<App>| {
        (schemas, paths, handlers.route_layer(from_fn_with_state(terms, auth::guard)))
    };
    let mut router =
        routes.into_iter().map(guarded).fold(OpenApiRouter::new(), OpenApiRouter::routes);
    document::require(router.get_openapi_mut(), terms.any_of);
    router
}

pub fn router() -> Router<App> {
    Router::from(routes())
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
async fn get_openapi_document() -> Json<&'static Value> {
    Json(&DOCUMENT)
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
