//! The bodies of every route but ingest.

use axum::extract::{FromRequest, Request};
use serde::de::DeserializeOwned;

use super::problem::Problem;
use crate::accounts::tokens::Bearer;
use crate::app::App;
use crate::error::Result;
use crate::json;
use crate::upload::{Received, Upload};

const SMALL_BODY_BYTES: usize = 128 << 10;

pub async fn small(request: Request) -> Result<Received> {
    let sender = request.extensions().get::<Bearer>().map(|bearer| bearer.home.id);
    Upload::new(request.into_body()).receive(sender, SMALL_BODY_BYTES).await
}

pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned> FromRequest<App> for JsonBody<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &App) -> Result<Self, Problem> {
        Ok(Self(json::parse(small(request).await?.as_ref())?))
    }
}
