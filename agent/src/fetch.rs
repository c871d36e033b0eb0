//! HTTP requests to programs on or near this host, with a limit on their time and on their size.

use std::io::Read;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use gpuherd_client::Trust;
use reqwest::blocking::{Client, ClientBuilder, RequestBuilder};
use reqwest::header::HeaderMap;
use reqwest::{StatusCode, Url};

const TIMEOUT: Duration = Duration::from_secs(10);
/// Many times what a full node's pods, or every DCGM field of sixteen GPUs, come to.
const BODY_BYTES: u64 = 8 << 20;

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

/// It follows no redirect and uses no proxy, so it reaches only the address that it was given.
pub fn client(
    url: &Url,
    trust: &Trust,
    adjust: impl FnOnce(reqwest::ClientBuilder) -> reqwest::ClientBuilder,
) -> Result<Client> {
    let builder = reqwest::ClientBuilder::new()
        .user_agent(concat!("gpuherd-agent/", env!("CARGO_PKG_VERSION")))
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none());
    Ok(ClientBuilder::from(adjust(trust.apply(builder, url)?)).build()?)
}

/// An error is its first cause alone, which is short and has no password from the URL.
pub fn send(request: RequestBuilder) -> Result<Reply> {
    let brief = |error: anyhow::Error| anyhow!("{}", error.root_cause());
    let response =
        request.timeout(TIMEOUT).send().map_err(|error| brief(error.without_url().into()))?;
    let (status, headers, mut body) = (response.status(), response.headers().clone(), Vec::new());
    response.take(BODY_BYTES + 1).read_to_end(&mut body).map_err(|error| brief(error.into()))?;
    ensure!(body.len() as u64 <= BODY_BYTES, "its answer is over {} MiB", BODY_BYTES >> 20);
    Ok(Reply { status, headers, body })
}
