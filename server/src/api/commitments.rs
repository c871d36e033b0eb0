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
use crate::cost::commitments::{self, Commitment, NewCommitment};

#[derive(Serialize, ToSchema)]
pub struct CommitmentList {
    /// Those that end last come first.
    commitments: Vec<Commitment>,
}

/// The organisation's commitments. The funnel and statements say how far each is used.
#[utoipa::path(get, path = "/api/v1/commitments", tag = "prices",
    responses((status = 200, description = "All of them", body = CommitmentList)))]
pub async fn list_commitments(
    State(app): State<App>,
    access: Access,
) -> Result<Json<CommitmentList>, Problem> {
    Ok(Json(CommitmentList {
        commitments: commitments::list(&app.store.pool, access.organisation).await?,
    }))
}

/// Add a commitment. It applies to history too. 409 if it overlaps another.
#[utoipa::path(post, path = "/api/v1/commitments", tag = "prices", request_body = NewCommitment,
    responses((status = 201, description = "In force", body = Commitment)))]
pub async fn create_commitment(
    State(app): State<App>,
    access: Access,
    JsonBody(new): JsonBody<NewCommitment>,
) -> Result<(StatusCode, Json<Commitment>), Problem> {
    let commitment = commitments::create(&app.store.pool, access.organisation, new).await?;
    app.audit(&access, "commitment.create", &commitment).await;
    Ok((StatusCode::CREATED, Json(commitment)))
}

/// Delete a commitment, as if it had never been made.
#[utoipa::path(delete, path = "/api/v1/commitments/{id}", tag = "prices", params(("id" = i64, Path)),
    responses((status = 204, description = "Deleted")))]
pub async fn delete_commitment(
    State(app): State<App>,
    access: Access,
    Id(id): Id,
) -> Result<StatusCode, Problem> {
    commitments::delete(&app.store.pool, access.organisation, id).await?;
    app.audit(&access, "commitment.delete", &json!({"id": id})).await;
    Ok(StatusCode::NO_CONTENT)
}
