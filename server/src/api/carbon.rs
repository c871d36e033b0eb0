use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use super::Id;
use super::body::JsonBody;
use super::problem::Problem;
use crate::accounts::Access;
use crate::app::App;
use crate::cost::carbon::{self, Factor};

#[derive(Serialize, ToSchema)]
#[schema(as = CarbonFactorList)]
pub struct FactorList {
    /// The organisation's own.
    factors: Vec<Factor>,
    built_in: Vec<Factor>,
}

/// The PUE and grid intensity behind the CO2e estimate.
#[utoipa::path(get, path = "/api/v1/carbon-factors", tag = "carbon",
    responses((status = 200, description = "All of them", body = FactorList)))]
pub async fn list_carbon_factors(
    State(app): State<App>,
    access: Access,
) -> Result<Json<FactorList>, Problem> {
    let factors = carbon::list(&app.store.pool, access.organisation).await?;
    Ok(Json(FactorList { factors, built_in: carbon::built_in() }))
}

/// Set the factor for a provider and region. It applies to history too, and beats a built-in one.
#[utoipa::path(put, path = "/api/v1/carbon-factors", tag = "carbon", request_body = Factor,
    responses((status = 200, description = "In force", body = Factor)))]
pub async fn set_carbon_factor(
    State(app): State<App>,
    access: Access,
    JsonBody(factor): JsonBody<Factor>,
) -> Result<Json<Factor>, Problem> {
    let factor = carbon::set(&app.store.pool, access.organisation, factor).await?;
    app.audit(&access, "carbon_factor.set", &factor).await;
    Ok(Json(factor))
}

/// Delete a factor.
#[utoipa::path(delete, path = "/api/v1/carbon-factors/{id}", tag = "carbon", params(("id" = i64, Path)),
    responses((status = 204, description = "Deleted")))]
pub async fn delete_carbon_factor(
    State(app): State<App>,
    access: Access,
    Id(id): Id,
) -> Result<StatusCode, Problem> {
    carbon::delete(&app.store.pool, access.organisation, id).await?;
    app.audit(&access, "carbon_factor.delete", &json!({"id": id})).await;
    Ok(StatusCode::NO_CONTENT)
}
