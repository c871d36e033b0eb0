//! One push, and what its answer means for the batch.

use std::io::Read;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use chrono::{DateTime, Utc};
use gpuherd_client::Connection;
use gpuherd_protocol::enrolment::{ENROLMENT_PREFIX, Enrolment};
use gpuherd_protocol::{Batch, Cause, Problem, Receipt};
use reqwest::blocking::RequestBuilder;
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE, DATE, RETRY_AFTER};
use reqwest::{StatusCode, Url};
use tracing::info;

use super::enrolment::Enrolments;
use crate::spool;
use crate::state::State;

/// Receipts and problem documents are a few hundred bytes.
const REPLY_BYTES: u64 = 16 << 10;
/// Well beyond what a slow answer, and a `Date` in whole seconds, can account for.
const SKEW_SECONDS: i64 = 30;

pub enum Outcome {
    Delivered(Receipt),
    /// The batch is at fault, and sending it again will not help.
    Refused(String),
    /// The server broke, perhaps on this batch alone.
    Failed(String),
    /// Nothing would get through now: the network, the database, the load or the token.
    Unavailable {
        reason: String,
        retry_after: Option<Duration>,
    },
}

pub struct Client {
    http: reqwest::blocking::Client,
    url: Url,
    enrolment_url: Url,
    token: String,
    /// With an enrolment token.
    enrolments: Option<Mutex<Enrolments>>,
    seconds_ahead: Mutex<Option<i64>>,
}

impl Client {
    pub fn new(connection: &Connection, state: State) -> Result<Self> {
        let enrols = connection.token.starts_with(ENROLMENT_PREFIX);
        let builder = reqwest::blocking::ClientBuilder::from(connection.builder("gpuherd-agent")?);
        Ok(Self {
            http: builder
                .timeout(Duration::from_secs(60))
                .build()
                .context("cannot set up HTTPS")?,
            url: connection.url("ingest"),
            enrolment_url: connection.url("enrolments"),
            enrolments: enrols.then(|| Enrolments::load(state, &connection.token).into()),
            token: connection.token.clone(),
            seconds_ahead: Mutex::default(),
        })
    }

    /// Of this host's clock over the server's, once the server has answered.
    pub fn seconds_ahead(&self) -> Option<i64> {
        *self.seconds_ahead.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn clock_problem(&self) -> Option<Problem> {
        let seconds = self.seconds_ahead().filter(|seconds| seconds.abs() > SKEW_SECONDS)?;
        Some(Cause::ClockSkew.problem(format!(
            "the clock is about {} s {} the server's, so samples land at the wrong time, and from 10 \
             minutes ahead are refused; run an NTP client, such as chrony, on both",
            seconds.abs(),
            if seconds > 0 { "ahead of" } else { "behind" }
        )))
    }

    fn compare_clocks(&self, date: &str) {
        let Ok(there) = DateTime::parse_from_rfc2822(date) else { return };
        let ahead = Utc::now().timestamp() - there.timestamp();
        let mut known = self.seconds_ahead.lock().unwrap_or_else(PoisonError::into_inner);
        // Small changes are ignored, so that the message stays the same.
        *known = known.filter(|known| (known - ahead).abs() < SKEW_SECONDS / 3).or(Some(ahead));
    }

    pub fn send(&self, batch: &Batch) -> Outcome {
        self.push(batch).unwrap_or_else(|error| Outcome::Unavailable {
            reason: Connection::unreachable(&error),
            retry_after: None,
        })
    }

    fn push(&self, batch: &Batch) -> Result<Outcome> {
        let Some(enrolments) = &self.enrolments else {
            return Ok(self.ingest(batch, &self.token)?.1);
        };
        let (mut enrolments, host) =
            (enrolments.lock().unwrap_or_else(PoisonError::into_inner), &batch.host);
        if let Some(secret) = enrolments.secret(&host.id) {
            match self.ingest(batch, &secret)? {
                (StatusCode::UNAUTHORIZED, _) => {}
                (_, outcome) => return Ok(outcome),
            }
        }
        let held_back = |reason: String| Ok(Outcome::Unavailable { reason, retry_after: None });
        if enrolments.has_used_this_one(&host.id) {
            return held_back(
                "this host's token was revoked; give the agent a new enrolment token".into(),
            );
        }
        if !enrolments.can_be_kept() {
            // Only the running agent enrols. A request that names no host shows whether the token would do.
            return match self.enrol(&Enrolment {
                host_id: String::new(),
                host_name: String::new(),
                secret: None,
            })? {
                (StatusCode::UNPROCESSABLE_ENTITY, _) => Ok(Outcome::Delivered(Receipt::default())),
                (_, outcome) => Ok(outcome),
            };
        }
        let secret = match enrolments.offer(&host.id) {
            Ok(secret) => secret,
            Err(error) => return held_back(format!("{error:#}")),
        };
        let asked = Enrolment {
            host_id: host.id.clone(),
            host_name: host.name.clone(),
            secret: Some(secret.clone()),
        };
        match self.enrol(&asked)?.1 {
            Outcome::Delivered(_) => enrolments.confirm(&host.id, secret.clone()),
            // The samples are not at fault.
            Outcome::Refused(reason) | Outcome::Failed(reason) => return held_back(reason),
            unavailable => return Ok(unavailable),
        }
        info!("this host is enrolled, and has a token of its own");
        Ok(self.ingest(batch, &secret)?.1)
    }

    fn enrol(&self, enrolment: &Enrolment) -> Result<(StatusCode, Outcome)> {
        let request = self.http.post(self.enrolment_url.clone()).bearer_auth(&self.token);
        self.exchange(request.body(serde_json::to_vec(enrolment)?))
    }

    fn ingest(&self, batch: &Batch, token: &str) -> Result<(StatusCode, Outcome)> {
        let request =
            self.http.post(self.url.clone()).bearer_auth(token).header(CONTENT_ENCODING, "zstd");
        self.exchange(request.body(spool::pack(batch)?))
    }

    fn exchange(&self, request: RequestBuilder) -> Result<(StatusCode, Outcome)> {
        let response = request.header(CONTENT_TYPE, "application/json").send()?;
        let status = response.status();
        if let Some(date) = response.headers().get(DATE).and_then(|date| date.to_str().ok()) {
            self.compare_clocks(date);
        }
        let retry_after = (response.headers().get(RETRY_AFTER))
            .and_then(|value| parse_retry_after(value.to_str().ok()?, Utc::now()));
        let mut body = Vec::new();
        response.take(REPLY_BYTES).read_to_end(&mut body)?;
        Ok((status, interpret(status, retry_after, &body)))
    }
}

fn interpret(status: StatusCode, retry_after: Option<Duration>, body: &[u8]) -> Outcome {
    if status.is_success() {
        return Outcome::Delivered(serde_json::from_slice(body).unwrap_or_default());
    }
    let problem: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
    let detail = problem["detail"].as_str();
    let reason = format!("the server answered {status}: {}", detail.unwrap_or("no detail"));
    match status.as_u16() {
        413 | 422 => Outcome::Refused(reason),
        // A bare 400 is more likely a proxy's, such as for plain HTTP on an HTTPS port.
        400 if detail.is_some() => Outcome::Refused(reason),
        400 | 500 if retry_after.is_none() => Outcome::Failed(reason),
        _ => Outcome::Unavailable { reason, retry_after },
    }
}

fn parse_retry_after(value: &str, now: DateTime<Utc>) -> Option<Duration> {
    let from_date = || (DateTime::parse_from_rfc2822(value).ok()?.to_utc() - now).to_std().ok();
    value.trim().parse().ok().map(Duration::from_secs).or_else(from_date)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fault_in_the_batch_gives_it_up() {
        let refused = |status, body: &str| {
            let outcome = interpret(StatusCode::from_u16(status).unwrap(), None, body.as_bytes());
            matches!(outcome, Outcome::Refused(_))
        };
        let problem = r#"{"detail": "why"}"#;
        assert!([400, 413, 422].iter().all(|&status| refused(status, problem)));
        for status in [302, 401, 403, 404, 408, 415, 429, 500, 502, 503] {
            assert!(!refused(status, problem), "{status}");
        }
        assert!(!refused(400, "<html>"));
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = "2026-12-25T10:00:00Z".parse().unwrap();
        let seconds = |value| parse_retry_after(value, now).map(|wait| wait.as_secs());
        assert_eq!(seconds("7"), Some(7));
        assert_eq!(seconds("Fri, 25 Dec 2026 10:01:30 GMT"), Some(90));
        assert_eq!(seconds("soon"), None);
    }
}
