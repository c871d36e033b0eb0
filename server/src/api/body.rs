//! Request bodies: small ones of JSON, and large ones that may be compressed.

use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, Request};
use axum::http::header::CONTENT_ENCODING;
use axum::http::{Extensions, HeaderMap};
use gpuherd_protocol::limits;
use serde::de::DeserializeOwned;

use super::problem::Problem;
use crate::accounts::organisations::Organisation;
use crate::accounts::tokens::Bearer;
use crate::app::App;
use crate::error::Result;
use crate::ingest::Encoding;
use crate::json;
use crate::upload::{Received, Upload};

const SMALL_BODY_BYTES: usize = 128 << 10;

pub async fn small(request: Request) -> Result<Received> {
    let (head, body) = request.into_parts();
    receive(&head.extensions, body).await
}

/// The same request, once its body has arrived.
pub async fn in_memory(request: Request) -> Result<Request> {
    let (head, body) = request.into_parts();
    let received = receive(&head.extensions, body).await?;
    Ok(Request::from_parts(head, Bytes::from_owner(received).into()))
}

async fn receive(extensions: &Extensions, body: Body) -> Result<Received> {
    let sender = extensions.get::<Bearer>().map(|bearer| bearer.home.id);
    Upload::new(body).receive(sender, SMALL_BODY_BYTES).await
}

/// A batch or a cluster's report, as it was sent. The demo takes neither.
pub async fn telemetry(
    home: &Organisation,
    headers: &HeaderMap,
    body: Body,
) -> Result<(Received, Encoding)> {
    // First, so that the sender of a body that is refused still reads why.
    let upload = Upload::new(body);
    home.check_real()?;
    let encoding = Encoding::from_header(headers.get(CONTENT_ENCODING).map(|own| own.as_bytes()))?;
    Ok((upload.receive(Some(home.id), limits::BODY_BYTES).await?, encoding))
}

pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned> FromRequest<App> for JsonBody<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &App) -> Result<Self, Problem> {
        Ok(Self(json::parse(small(request).await?.as_ref())?))
    }
}
