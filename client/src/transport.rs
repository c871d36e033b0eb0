//! One request to the API, and what its reply means.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE, DATE};
use reqwest::{Method, RequestBuilder};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::connection::Connection;

/// A page of a thousand large gangs is under it.
const REPLY_BYTES: usize = 256 << 20;
pub(crate) const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// gpuherd itself said no, and asking again will not help.
    #[error("{0}")]
    Refused(String),
    /// What answered is not gpuherd, or is not trusted.
    #[error("{0}")]
    Foreign(String),
    #[error("{0}")]
    Unavailable(String),
}

#[derive(Clone)]
pub struct Client {
    pub(crate) http: reqwest::Client,
    pub(crate) connection: Arc<Connection>,
    server_ahead_ms: Arc<AtomicI64>,
}

impl Client {
    pub fn new(connection: Connection) -> anyhow::Result<Self> {
        let http = connection.builder("gpuherd")?.build()?;
        Ok(Self { http, connection: Arc::new(connection), server_ahead_ms: Arc::default() })
    }

    /// This host's time, corrected if the last reply showed it to be off.
    pub fn server_time(&self) -> DateTime<Utc> {
        Utc::now() + TimeDelta::milliseconds(self.server_ahead_ms.load(Ordering::Relaxed))
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, self.connection.url(path)).timeout(PATIENCE)
    }

    /// For one of a collection, whose name may be any text.
    pub(crate) fn request_for(
        &self,
        method: Method,
        collection: &str,
        name: &str,
    ) -> RequestBuilder {
        let mut url = self.connection.url(collection);
        url.path_segments_mut().iter_mut().for_each(|path| _ = path.push(name));
        self.http.request(method, url).timeout(2 * PATIENCE)
    }

    pub(crate) async fn send<T: DeserializeOwned>(
        &self,
        request: RequestBuilder,
    ) -> Result<T, Error> {
        let unreachable = |error: reqwest::Error| {
            let why = Connection::unreachable(&error.into());
            if why.contains("certificate") { Error::Foreign(why) } else { Error::Unavailable(why) }
        };
        let sent = request.bearer_auth(&self.connection.token).send();
        let mut response = sent.await.map_err(unreachable)?;
        let date = response.headers().get(DATE).and_then(|date| date.to_str().ok());
        if let Some(date) = date.and_then(|date| DateTime::parse_from_rfc2822(date).ok()) {
            // The header has whole seconds and took time to come, so a small difference is none.
            let ahead = (date.to_utc() - Utc::now()).num_milliseconds() + 500;
            self.server_ahead_ms
                .store(if ahead.abs() > 1_000 { ahead } else { 0 }, Ordering::Relaxed);
        }
        let (status, mut body) = (response.status(), Vec::new());
        while body.len() <= REPLY_BYTES
            && let Some(chunk) = response.chunk().await.map_err(unreachable)?
        {
            body.extend_from_slice(&chunk);
        }
        if status.is_success() {
            let foreign = |error| Error::Foreign(format!("the reply is not gpuherd's: {error}"));
            return serde_json::from_slice(&body).map_err(foreign);
        }
        let problem: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        let why = problem["detail"]
            .as_str()
            .map_or(format!("the server answered {status}"), str::to_owned);
        match status.as_u16() {
            408 | 429 | 500.. => Err(Error::Unavailable(why)),
            _ if problem["detail"].is_string() => Err(Error::Refused(why)),
            _ => Err(Error::Foreign(why)),
        }
    }
}

pub(crate) fn with_json(request: RequestBuilder, body: &impl Serialize) -> RequestBuilder {
    request.header(CONTENT_TYPE, "application/json").body(serde_json::json!(body).to_string())
}

pub(crate) fn with_zstd_json(request: RequestBuilder, body: Vec<u8>) -> RequestBuilder {
    request.header(CONTENT_TYPE, "application/json").header(CONTENT_ENCODING, "zstd").body(body)
}
