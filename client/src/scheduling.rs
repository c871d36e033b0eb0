//! The scheduling routes.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use gpuherd_protocol::scheduling::{Allocation, AllocationList, PoolList, Request, TeamList};
use reqwest::header::{CONTENT_TYPE, DATE};
use reqwest::{Method, RequestBuilder};
use serde::de::DeserializeOwned;

use crate::connection::Connection;

/// A page of a thousand large gangs is under it.
const REPLY_BYTES: usize = 256 << 20;
const PATIENCE: Duration = Duration::from_secs(15);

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
    http: reqwest::Client,
    connection: Arc<Connection>,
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

    /// Sending it again with the same key makes no second allocation.
    pub async fn submit(&self, request: &Request, key: &str) -> Result<Allocation, Error> {
        let post = self.request(Method::POST, "allocations").header("Idempotency-Key", key);
        let body = serde_json::json!(request).to_string();
        self.send(post.header(CONTENT_TYPE, "application/json").body(body)).await
    }

    /// Answers once its version is past `after`, or else when the time is up.
    pub async fn watch(&self, id: u64, after: u64, wait: Duration) -> Result<Allocation, Error> {
        let path = format!("allocations/{id}?after={after}&wait_seconds={}", wait.as_secs());
        self.send(self.request(Method::GET, &path).timeout(wait + PATIENCE)).await
    }

    pub async fn renew(&self, id: u64) -> Result<Allocation, Error> {
        self.send(self.request(Method::POST, &format!("allocations/{id}/renew"))).await
    }

    pub async fn confirm(&self, id: u64) -> Result<Allocation, Error> {
        self.send(self.request(Method::POST, &format!("allocations/{id}/confirm"))).await
    }

    pub async fn release(&self, id: u64) -> Result<Allocation, Error> {
        self.send(self.request(Method::DELETE, &format!("allocations/{id}"))).await
    }

    /// Posts a file to a route under `/api/v1`.
    pub async fn upload<T: DeserializeOwned>(
        &self,
        route: &str,
        file: Vec<u8>,
    ) -> Result<T, Error> {
        let post =
            self.request(Method::POST, route).header(CONTENT_TYPE, "application/octet-stream");
        self.send(post.timeout(4 * PATIENCE).body(file)).await
    }

    /// Every page of them, newest first.
    pub async fn live(&self, team: Option<&str>) -> Result<Vec<Allocation>, Error> {
        let (mut all, mut cursor) = (Vec::new(), None::<String>);
        loop {
            let mut url = self.connection.url("allocations?limit=1000");
            let given = [("team", team), ("cursor", cursor.as_deref())].into_iter();
            url.query_pairs_mut()
                .extend_pairs(given.filter_map(|(name, value)| Some((name, value?))));
            let page: AllocationList = self.send(self.http.get(url).timeout(PATIENCE)).await?;
            all.extend(page.allocations);
            cursor = page.next;
            if cursor.is_none() {
                return Ok(all);
            }
        }
    }

    pub async fn teams(&self) -> Result<TeamList, Error> {
        self.send(self.request(Method::GET, "teams")).await
    }

    pub async fn pools(&self) -> Result<PoolList, Error> {
        self.send(self.request(Method::GET, "pools")).await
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
