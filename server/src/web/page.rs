//! What all pages share: rendering, forms and errors.

use askama::Template;
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Redirect, Response};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{format, turn};
use crate::accounts::organisations::Organisation;
use crate::accounts::sign_ins::Viewer;
use crate::app::App;
use crate::error::Error;
use crate::upload::Upload;

const FORM_BYTES: usize = 32 << 10;

pub type PageResult = Result<Response, PageError>;

pub struct PageError(pub Error);

#[derive(Template)]
#[template(path = "error.html")]
struct ErrorPage {
    title: &'static str,
    message: String,
}

pub fn render(page: &impl Template) -> PageResult {
    Ok(Html(page.render().map_err(|error| Error::Internal(error.into()))?).into_response())
}

/// Shows a form again with what was wrong, unless the fault is not the form's.
pub fn render_refusal<T: Template>(error: Error, form: impl FnOnce(String) -> T) -> PageResult {
    match error {
        Error::Invalid(_) | Error::Conflict(_) | Error::Unauthenticated(_) => {
            Ok((StatusCode::UNPROCESSABLE_ENTITY, render(&form(sentence(&error)))?).into_response())
        }
        Error::Limited { .. } => {
            Ok((error.status(), error.retry_after(), render(&form(sentence(&error)))?)
                .into_response())
        }
        other => Err(other.into()),
    }
}

pub fn not_found() -> PageError {
    PageError(Error::NotFound("there is no page at this address".into()))
}

/// An error begins with the API's name for its field, which a page spells as words.
pub fn sentence(error: &Error) -> String {
    let text = format!("{error}.");
    let is_a_name = |own: &str| own.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'_'));
    format::capitalised(&match text.split_once(": ").filter(|(field, _)| is_a_name(field)) {
        Some((field, rest)) => format!("{}: {rest}", field.replace('_', " ").replace("gpu", "GPU")),
        None => text,
    })
}

impl From<Error> for PageError {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for PageError {
    fn into_response(self) -> Response {
        self.0.log();
        let status = self.0.status();
        let title = match status {
            StatusCode::NOT_FOUND => "Not found",
            StatusCode::FORBIDDEN => "Not allowed",
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => {
                "Not available right now"
            }
            _ if status.is_client_error() => "That did not work",
            _ => "Something broke",
        };
        let page = ErrorPage { title, message: sentence(&self.0) };
        (status, self.0.retry_after(), Html(page.render().unwrap_or_else(|_| title.to_owned())))
            .into_response()
    }
}

/// A posted form, or the query of a link that fills one in.
pub struct Submitted<T>(pub T);

impl<T: DeserializeOwned> FromRequest<App> for Submitted<T> {
    type Rejection = PageError;

    async fn from_request(request: Request, _: &App) -> Result<Self, PageError> {
        let (head, body) = request.into_parts();
        let form = match head.method.is_safe() {
            true => serde_urlencoded::from_str(head.uri.query().unwrap_or_default()),
            false => {
                let sender = head.extensions.get::<Organisation>().map(|home| home.id);
                let form = Upload::new(body).receive(sender, FORM_BYTES).await?;
                turn::take(&head.extensions).await?;
                serde_urlencoded::from_bytes(form.as_ref())
            }
        };
        Ok(Self(form.map_err(|why| Error::Malformed(format!("the form cannot be read: {why}")))?))
    }
}

/// The form of a button that acts on one row.
#[derive(Deserialize)]
pub struct RowForm {
    pub id: i64,
}

impl RowForm {
    /// Puts what was done to the row in the audit log, and goes back to its list.
    pub async fn done(self, app: &App, viewer: &Viewer, action: &str, list: &str) -> PageResult {
        app.audit(viewer, action, &json!({"id": self.id})).await;
        Ok(Redirect::to(list).into_response())
    }
}

#[cfg(test)]
#[test]
fn only_a_leading_fields_name_is_spelled_as_words() {
    for (error, expected) in [
        ("per_gpu_hour: is too high", "Per GPU hour: is too high."),
        ("gpus_per_host: of my_team is 0", "GPUs per host: of my_team is 0."),
        ("team my_team: has no quota", "Team my_team: has no quota."),
    ] {
        assert_eq!(sentence(&Error::Invalid(error.into())), expected);
    }
}
