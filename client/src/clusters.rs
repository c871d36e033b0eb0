//! The route of a connector.

use gpuherd_protocol::clusters::{Orders, Report};
use reqwest::Method;

use crate::transport::with_zstd_json;
use crate::{Client, Error};

impl Client {
    pub async fn report(&self, cluster: &str, report: &Report) -> Result<Orders, Error> {
        let encode = || zstd::encode_all(&*serde_json::to_vec(report)?, 1);
        let body = encode()
            .map_err(|error| Error::Refused(format!("cannot encode the report: {error}")))?;
        let put = self.request_for(Method::PUT, "clusters", cluster);
        self.send(with_zstd_json(put, body)).await
    }
}
