use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use super::Name;
use super::body::JsonBody;
use super::problem::Problem;
use super::selection::{self, Asked, Paging};
use crate::accounts::Access;
use crate::accounts::tokens::Bearer;
use crate::app::App;
use crate::billing::export::{self, FileKind};
use crate::billing::{Closed, Statement, StatementPage, closed, closing};
use crate::cost::calendar::Month;
use crate::cost::settings::{self, CostSettings, CostSettingsChange, Spread};
use crate::fleet::{Fleet, PriceGap};
use crate::parameters::STATEMENT;

/// Who spent what in a month, by any tag.
///
/// Its total is the funnel's cost, the unreported cost, the unused part of commitments, and any adjustments.
#[utoipa::path(get, path = "/api/v1/costs/statement", tag = "costs",
    params(
        ("month" = Option<String>, Query, description = "Such as `2026-11`, in the organisation's time zone. By default the present one"),
        ("by" = Option<String>, Query, description = "A tag's key. By default `team`"),
        ("unallocated" = Option<Spread>, Query, description = "By default as the settings have it"),
        ("per" = Option<String>, Query, description = "`month` (the default), or `day` for each line on each day"),
        ("day" = Option<String>, Query, description = "Only this day, such as `2026-11-03`"),
        ("format" = Option<String>, Query, description = "`json` (the default), or with every line `csv`, `xlsx` or `focus`"),
        Paging,
    ),
    responses((status = 200, description = "One page of lines", content(
        (StatementPage = "application/json"), (String = "text/csv"),
        (String = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet")))))]
pub async fn get_statement(
    State(app): State<App>,
    bearer: Bearer,
    asked: Asked,
) -> Result<Response, Problem> {
    asked.check_sees_costs()?;
    let parameters = asked.only(&[&STATEMENT[..], &["format", "limit", "cursor"]].concat())?;
    let ((query, per), skip, limit) = (
        parameters.statement_query()?,
        parameters.numbered_cursor()?,
        selection::limit(&parameters)?,
    );
    let is_json = parameters.get("format") == Some("json");
    let file = if is_json {
        None
    } else {
        parameters.choices("format", &FileKind::ALL, FileKind::name)?.pop()
    };
    let statement = Statement::of(&app.store, asked.organisation, query).await?;
    Ok(match file {
        Some(kind) => export::file(statement, &bearer.home, kind, per).await?.into_response(),
        None => Json(statement.page(per, skip, limit)).into_response(),
    })
}

#[derive(Serialize, ToSchema)]
pub struct ClosedMonths {
    /// Oldest first, such as `2026-11`.
    months: Vec<Month>,
}

/// The months that are closed.
#[utoipa::path(get, path = "/api/v1/costs/closed-months", tag = "costs",
    responses((status = 200, description = "All of them", body = ClosedMonths)))]
pub async fn list_closed_months(
    State(app): State<App>,
    access: Access,
) -> Result<Json<ClosedMonths>, Problem> {
    let all = closed::list(&app.store.pool, access.organisation).await?;
    Ok(Json(ClosedMonths { months: all.into_iter().map(|own| own.month).collect() }))
}

/// Close a month. Its statements stay as they are, and later corrections are adjustments in the next open month.
#[utoipa::path(put, path = "/api/v1/costs/closed-months/{month}", tag = "costs",
    params(("month" = String, Path, description = "Such as `2026-11`"),
           ("key" = Option<Vec<String>>, Query, description = "Up to ten tags to keep it by, beyond the usual ones")),
    responses((status = 200, description = "Closed", body = Closed)))]
pub async fn close_month(
    State(app): State<App>,
    asked: Asked,
    Name(month): Name,
) -> Result<Json<Closed>, Problem> {
    let keys = asked.only(&["key"])?.all("key").map(str::to_owned).collect();
    Ok(Json(closing::close(&app.store, &asked, month.parse()?, keys).await?))
}

/// Reopen the last closed month.
#[utoipa::path(delete, path = "/api/v1/costs/closed-months/{month}", tag = "costs", params(("month" = String, Path)),
    responses((status = 204, description = "Open again")))]
pub async fn reopen_month(
    State(app): State<App>,
    access: Access,
    Name(month): Name,
) -> Result<StatusCode, Problem> {
    closing::reopen(&app.store, &access, month.parse()?).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The currency, the time zone, and how statements share costs out.
#[utoipa::path(get, path = "/api/v1/costs/settings", tag = "costs",
    responses((status = 200, description = "In force", body = CostSettings)))]
pub async fn get_cost_settings(
    State(app): State<App>,
    access: Access,
) -> Result<Json<CostSettings>, Problem> {
    Ok(Json(settings::get(&app.store.pool, access.organisation).await?))
}

/// Change those settings. They apply to every month that is not closed.
#[utoipa::path(patch, path = "/api/v1/costs/settings", tag = "costs", request_body = CostSettingsChange,
    responses((status = 200, description = "As they are now", body = CostSettings)))]
pub async fn change_cost_settings(
    State(app): State<App>,
    access: Access,
    JsonBody(change): JsonBody<CostSettingsChange>,
) -> Result<Json<CostSettings>, Problem> {
    let settings = settings::change(&app.store.pool, access.organisation, change).await?;
    app.audit(&access, "cost_settings.change", &settings).await;
    Ok(Json(settings))
}

#[derive(Serialize, ToSchema)]
pub struct PriceGaps {
    /// The largest first.
    gaps: Vec<PriceGap>,
}

/// The hours that are unpriced, or at a built-in estimate.
#[utoipa::path(get, path = "/api/v1/costs/gaps", tag = "costs",
    params(("from" = Option<String>, Query, format = DateTime, description = "By default a day before `to`"),
           ("to" = Option<String>, Query, format = DateTime, description = "By default now")),
    responses((status = 200, description = "By model and provider", body = PriceGaps)))]
pub async fn list_price_gaps(
    State(app): State<App>,
    asked: Asked,
) -> Result<Json<PriceGaps>, Problem> {
    asked.check_sees_costs()?;
    asked.only(&["from", "to"])?;
    let window = asked.selection(&app.store, &[])?.window;
    Ok(Json(PriceGaps {
        gaps: Fleet::open(&app.store, asked.audience()).await?.price_gaps(window).await?,
    }))
}
