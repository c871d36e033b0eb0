use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use super::Name;
use super::body::JsonBody;
use super::problem::Problem;
use crate::accounts::Access;
use crate::accounts::tokens::Bearer;
use crate::app::App;
use crate::billing::outlook;
use crate::cost::budgets::{self, Budget, BudgetTerms};
use crate::money::Currency;

#[derive(Serialize, ToSchema)]
pub struct BudgetList {
    currency: Currency,
    /// By team.
    budgets: Vec<Budget>,
}

/// The teams' budgets, with this month's spending and forecast as of now.
#[utoipa::path(get, path = "/api/v1/budgets", tag = "costs",
    responses((status = 200, description = "All of them", body = BudgetList)))]
pub async fn list_budgets(
    State(app): State<App>,
    Bearer { access, home, .. }: Bearer,
) -> Result<Json<BudgetList>, Problem> {
    access.check_sees_costs()?;
    Ok(Json(BudgetList {
        currency: home.currency,
        budgets: outlook::review(&app.store, home.id).await?,
    }))
}

/// Give a team a monthly budget. Findings and limits on its borrowing follow within half a minute.
#[utoipa::path(put, path = "/api/v1/budgets/{team}", tag = "costs", params(("team" = String, Path)),
    request_body = BudgetTerms, responses((status = 200, description = "In force", body = Budget)))]
pub async fn set_budget(
    State(app): State<App>,
    access: Access,
    Name(team): Name,
    JsonBody(terms): JsonBody<BudgetTerms>,
) -> Result<Json<Budget>, Problem> {
    let budget = budgets::set(&app.store.pool, access.organisation, team, terms).await?;
    app.audit(&access, "budget.set", &budget).await;
    Ok(Json(budget))
}

/// Delete a team's budget, and any limit that it has put on its borrowing.
#[utoipa::path(delete, path = "/api/v1/budgets/{team}", tag = "costs", params(("team" = String, Path)),
    responses((status = 204, description = "Deleted")))]
pub async fn delete_budget(
    State(app): State<App>,
    access: Access,
    Name(team): Name,
) -> Result<StatusCode, Problem> {
    budgets::delete(&app.store.pool, access.organisation, &team).await?;
    app.audit(&access, "budget.delete", &json!({"team": team})).await;
    Ok(StatusCode::NO_CONTENT)
}
