use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use super::Id;
use super::body::JsonBody;
use super::problem::Problem;
use super::selection::{self, Asked, Paging};
use crate::accounts::Access;
use crate::app::App;
use crate::notify::destinations::{self, Destination, NewDestination};
use crate::notify::outbox::{self, Message, MessageList};

#[derive(Serialize, ToSchema)]
pub struct DestinationList {
    destinations: Vec<Destination>,
}

/// Where findings are sent.
#[utoipa::path(get, path = "/api/v1/destinations", tag = "notifications",
    responses((status = 200, description = "Oldest first", body = DestinationList)))]
pub async fn list_destinations(
    State(app): State<App>,
    access: Access,
) -> Result<Json<DestinationList>, Problem> {
    Ok(Json(DestinationList {
        destinations: destinations::list(&app.store, access.organisation).await?,
    }))
}

/// Add a destination. It is then told of the findings that are open, too.
#[utoipa::path(post, path = "/api/v1/destinations", tag = "notifications", request_body = NewDestination,
    responses((status = 201, description = "With a webhook's secret, this once", body = Destination)))]
pub async fn create_destination(
    State(app): State<App>,
    access: Access,
    JsonBody(new): JsonBody<NewDestination>,
) -> Result<(StatusCode, Json<Destination>), Problem> {
    let made = app.courier.add_destination(&app.store, access.organisation, new).await?;
    app.audit(&access, "destination.create", &made).await;
    Ok((StatusCode::CREATED, Json(made)))
}

/// Delete a destination, with its log and all that waits for it.
#[utoipa::path(delete, path = "/api/v1/destinations/{id}", tag = "notifications", params(("id" = i64, Path)),
    responses((status = 204, description = "Deleted")))]
pub async fn delete_destination(
    State(app): State<App>,
    access: Access,
    Id(id): Id,
) -> Result<StatusCode, Problem> {
    destinations::delete(&app.store, access.organisation, id).await?;
    app.audit(&access, "destination.delete", &json!({"id": id})).await;
    Ok(StatusCode::NO_CONTENT)
}

/// Send a test message now. For `owner` it goes to the server's own sender address.
#[utoipa::path(post, path = "/api/v1/destinations/{id}/test", tag = "notifications", params(("id" = i64, Path)),
    responses((status = 200, description = "Sent, or failed and why", body = Message)))]
pub async fn test_destination(
    State(app): State<App>,
    access: Access,
    Id(id): Id,
) -> Result<Json<Message>, Problem> {
    Ok(Json(app.courier.test(&app.store, access.organisation, id).await?))
}

/// The outbox, and the log of the last 30 days.
#[utoipa::path(get, path = "/api/v1/messages", tag = "notifications",
    params(Paging, ("destination" = Option<i64>, Query)),
    responses((status = 200, description = "One page", body = MessageList)))]
pub async fn list_messages(
    State(app): State<App>,
    asked: Asked,
) -> Result<Json<MessageList>, Problem> {
    let parameters = asked.only(&["destination", "limit", "cursor"])?;
    let (destination, before) = (parameters.number("destination")?, parameters.number("cursor")?);
    let limit = selection::limit(&parameters)?;
    Ok(Json(outbox::log(&app.store.pool, asked.organisation, destination, before, limit).await?))
}
