//! Errors as RFC 9457 problem documents.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa::openapi::{Content, OpenApi, Ref, ResponseBuilder};

use super::document::operations;
use crate::error::Error;

const MEDIA_TYPE: &str = "application/problem+json";

pub struct Problem(pub Error);

#[derive(Serialize, ToSchema)]
#[schema(as = Problem)]
pub struct ProblemDocument {
    r#type: &'static str,
    title: &'static str,
    status: u16,
    /// Names the field and the fix.
    detail: String,
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        self.0.log();
        let status = self.0.status();
        let document = ProblemDocument {
            r#type: "about:blank",
            title: status.canonical_reason().unwrap_or_default(),
            status: status.as_u16(),
            detail: self.0.to_string(),
        };
        let challenge =
            (status == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        (status, challenge, self.0.retry_after(), [(CONTENT_TYPE, MEDIA_TYPE)], Json(document))
            .into_response()
    }
}

/// Says once, for every operation, what its errors look like.
pub fn describe(document: &mut OpenApi) {
    let response = ResponseBuilder::new()
        .description("A refusal or a failure. After 429 or 503, try again as Retry-After says.")
        .content(MEDIA_TYPE, Content::new(Some(Ref::from_schema_name("Problem"))))
        .build();
    for operation in operations(document) {
        operation.responses.responses.insert("default".into(), response.clone().into());
    }
}
