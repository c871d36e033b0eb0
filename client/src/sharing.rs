//! The route for what the probe measured.

use gpuherd_protocol::sharing::ProbeUpload;
use reqwest::Method;
use reqwest::header::CONTENT_TYPE;
use serde_json::{Map, Value};

use crate::{Client, Error};

impl Client {
    pub async fn upload_probe(&self, upload: &ProbeUpload) -> Result<(), Error> {
        let put = self.request(Method::PUT, "sharing/profiles/probe");
        let body = serde_json::json!(upload).to_string();
        let put = put.header(CONTENT_TYPE, "application/json").body(body);
        self.send::<Map<String, Value>>(put).await.map(drop)
    }
}
