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
use crate::accounts::tokens::Bearer;
use crate::app::App;
use crate::cost::estimates::{self, Estimate};
use crate::cost::prices::{self, NewPrice, Price};
use crate::money::Currency;

#[derive(Serialize, ToSchema)]
pub struct PriceList {
    currency: Currency,
    /// The organisation's own, newest first.
    prices: Vec<Price>,
    /// In US dollars, whatever the currency.
    estimates: Vec<Estimate>,
}

/// The organisation's prices, and the built-in estimates behind them.
#[utoipa::path(get, path = "/api/v1/prices", tag = "prices",
    responses((status = 200, description = "All of them", body = PriceList)))]
pub async fn list_prices(
    State(app): State<App>,
    bearer: Bearer,
) -> Result<Json<PriceList>, Problem> {
    let prices = prices::list(&app.store.pool, bearer.home.id).await?;
    Ok(Json(PriceList { currency: bearer.home.currency, prices, estimates: estimates::all() }))
}

/// Set a price. It applies to history too, and beats any built-in estimate.
#[utoipa::path(post, path = "/api/v1/prices", tag = "prices", request_body = NewPrice,
    responses((status = 201, description = "In force", body = Price)))]
pub async fn create_price(
    State(app): State<App>,
    access: Access,
    JsonBody(price): JsonBody<NewPrice>,
) -> Result<(StatusCode, Json<Price>), Problem> {
    let price =
        prices::create(&app.store.pool, access.organisation, price, app.store.clock.now()).await?;
    app.audit(&access, "price.create", &price).await;
    Ok((StatusCode::CREATED, Json(price)))
}

/// Delete a price, as if it had never been set.
#[utoipa::path(delete, path = "/api/v1/prices/{id}", tag = "prices", params(("id" = i64, Path)),
    responses((status = 204, description = "Deleted")))]
pub async fn delete_price(
    State(app): State<App>,
    access: Access,
    Id(id): Id,
) -> Result<StatusCode, Problem> {
    prices::delete(&app.store.pool, access.organisation, id).await?;
    app.audit(&access, "price.delete", &json!({"id": id})).await;
    Ok(StatusCode::NO_CONTENT)
}
