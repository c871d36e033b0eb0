use axum::Json;
use axum::body::Body;
use axum::extract::State;

use super::Name;
use super::problem::Problem;
use super::selection::Asked;
use crate::app::App;
use crate::imports::{self, FileOf, Preview};
use crate::parameters::IMPORT;
use crate::upload::Upload;

/// Preview a CSV or XLSX file, or apply it, all or nothing. The body is the file itself.
#[utoipa::path(post, path = "/api/v1/imports/{kind}", tag = "imports",
    params(
        ("kind" = FileOf, Path),
        ("apply" = Option<bool>, Query, description = "Without it nothing changes"),
        ("name" = Option<String>, Query, description = "A trace's name. It replaces any trace of that name"),
        ("team_from" = Option<String>, Query, description = "For sacct's output: `account` (the default), `user` or `partition`"),
    ),
    request_body(content = String, content_type = "application/octet-stream"),
    responses((status = 200, description = "The changes", body = Preview)))]
pub async fn import_file(
    State(app): State<App>,
    asked: Asked,
    Name(kind): Name,
    body: Body,
) -> Result<Json<Preview>, Problem> {
    let upload = Upload::new(body);
    let request = asked.only(&IMPORT)?.import_request(&kind)?;
    let file = upload.receive(Some(asked.organisation), request.kind.limits().bytes).await?;
    Ok(Json(imports::run(app.services(), &asked, request, file).await?))
}
