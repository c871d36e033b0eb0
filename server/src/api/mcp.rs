use axum::extract::{Request, State};
use axum::response::Response;

use super::body;
use super::problem::{Problem, ProblemDocument};
use crate::accounts::tokens::Bearer;
use crate::app::App;
use crate::mcp;

/// The Model Context Protocol, over streamable HTTP with no sessions. Its tools only read, as the token may.
#[utoipa::path(post, path = "/api/v1/mcp", tag = "assistants",
    request_body(content = Object, description = "One JSON-RPC message"),
    responses((status = 200, description = "The JSON-RPC reply", body = Object), (status = 202, description = "A notification was taken"),
        (status = "4XX", description = "A refusal, by the protocol or before it", content((Object = "application/json"), (ProblemDocument = "application/problem+json")))))]
pub async fn call_mcp(
    State(app): State<App>,
    bearer: Bearer,
    request: Request,
) -> Result<Response, Problem> {
    Ok(mcp::serve(app, bearer, body::in_memory(request).await?).await?)
}
