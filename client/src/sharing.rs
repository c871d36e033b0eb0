//! The route for what the probe measured.

use gpuherd_protocol::sharing::ProbeUpload;
use reqwest::Method;
use serde_json::{Map, Value};

use crate::transport::with_json;
use crate::{Client, Error};

impl Client {
    pub async fn upload_probe(&self, upload: &ProbeUpload) -> Result<(), Error> {
        let put = self.request(Method::PUT, "sharing/profiles/probe");
        self.send::<Map<String, Value>>(with_json(put, upload)).await.map(drop)
    }
}
