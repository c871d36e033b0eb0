//! The route of a connector.

use gpuherd_protocol::clusters::{Orders, Report};
use reqwest::Method;
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE};

use crate::scheduling::{Client, Error};

impl Client {
    pub async fn report(&self, cluster: &str, report: &Report) -> Result<Orders, Error> {
        let encode = || zstd::encode_all(&*serde_json::to_vec(report)?, 1);
        let body = encode()
            .map_err(|error| Error::Refused(format!("cannot encode the report: {error}")))?;
        let put = self.request_for(Method::PUT, "clusters", cluster);
        self.send(
            put.header(CONTENT_TYPE, "application/json")
                .header(CONTENT_ENCODING, "zstd")
                .body(body),
        )
        .await
    }
}
