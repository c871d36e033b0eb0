//! Prometheus' HTTP API.
//!
//! It is asked for raw points, with a range selector in an instant query. A range query would repeat
//! each value for up to five minutes after its series had ended, and allows 11,000 points.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use gpuherd_client::{Connection, Trust};
use reqwest::header::LOCATION;
use reqwest::{StatusCode, Url};
use serde::Deserialize;

use super::series::{AllSeries, Labels, Point};
use crate::telemetry::Window;

/// About ten million points, or the labels of 100,000 GPUs.
const REPLY_BYTES: usize = 256 << 20;
/// For one host and page. Eight GPUs in seven slices each, scraped every 5 s, have half as many.
const MOST_POINTS: usize = 20_000_000;
/// Over Prometheus' own two minutes, so that it can say that a query took too long.
const PATIENCE: Duration = Duration::from_secs(150);

pub enum Credentials {
    None,
    Bearer(String),
    Basic { user: String, password: String },
}

pub struct Source {
    http: reqwest::Client,
    address: Connection,
    credentials: Credentials,
    /// The longest range that Prometheus has not found too much.
    longest_seconds: AtomicI64,
}

#[derive(Debug, thiserror::Error)]
pub enum Trouble {
    /// A shorter range may do.
    #[error("{0}")]
    TooMuch(String),
    /// The same question may do later.
    #[error("{0}")]
    Passing(String),
}

#[derive(Deserialize)]
struct Success<T> {
    data: T,
    #[serde(default)]
    warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Failure {
    error: String,
    #[serde(rename = "errorType")]
    kind: String,
}

#[derive(Deserialize)]
struct Matrix<'a> {
    #[serde(borrow)]
    result: Vec<RawSeries<'a>>,
}

#[derive(Deserialize)]
struct RawSeries<'a> {
    metric: Labels,
    #[serde(borrow, default)]
    values: Vec<(f64, &'a str)>,
}

impl Source {
    pub fn new(url: Url, trust: Trust, credentials: Credentials) -> Result<Self> {
        let address = Connection { server: url, token: String::new(), trust };
        let http = address.builder("gpuherd")?.timeout(PATIENCE).build()?;
        Ok(Self { http, address, credentials, longest_seconds: i64::MAX.into() })
    }

    /// It reads only the index, and so may also list series that lie just outside the window.
    pub async fn labels(&self, selector: &str, window: Window) -> Result<Vec<Labels>> {
        let [start, end] = [window.from, window.to].map(|time| time.to_string());
        let query = [("match[]", selector), ("start", &start), ("end", &end)];
        let body = self.get("series", &query).await.map_err(|error| match error.downcast_ref() {
            Some(Trouble::TooMuch(why)) => anyhow!("{why}; import in parts, with --selector"),
            _ => error,
        });
        self.data(&body?)
    }

    /// Every point with `from < time <= to`, in as many queries as Prometheus' limits call for.
    pub async fn points(&self, selector: &str, window: Window) -> Result<AllSeries> {
        let (mut all, mut from) = (AllSeries::new(), window.from);
        while from < window.to {
            let seconds = self.longest_seconds.load(Ordering::Relaxed).min(window.to - from);
            let (query, to) = (format!("{selector}[{seconds}s]"), from + seconds);
            match self.get("query", &[("query", &query), ("time", &to.to_string())]).await {
                Ok(body) => {
                    add(&mut all, self.data(&body)?, from)?;
                    from = to;
                }
                Err(error) if matches!(error.downcast_ref(), Some(Trouble::TooMuch(_))) => {
                    ensure!(
                        seconds > 1,
                        "{error}, even for one second of one host; raise its --query.max-samples"
                    );
                    self.longest_seconds.fetch_min(seconds / 2, Ordering::Relaxed);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(all)
    }

    async fn get(&self, route: &str, query: &[(&str, &str)]) -> Result<Vec<u8>> {
        let mut url = self.address.url(route);
        url.query_pairs_mut().extend_pairs(query);
        let request = self.http.get(url);
        let request = match &self.credentials {
            Credentials::None => request,
            Credentials::Bearer(token) => request.bearer_auth(token),
            Credentials::Basic { user, password } => request.basic_auth(user, Some(password)),
        };
        let mut response = request.send().await.map_err(|error| self.unreachable(error))?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.unreachable(error))? {
            body.extend_from_slice(&chunk);
            if body.len() > REPLY_BYTES {
                let why = format!("Prometheus' reply is over {} MiB", REPLY_BYTES >> 20);
                bail!(Trouble::TooMuch(why));
            }
        }
        if response.status().is_success() {
            return Ok(body);
        }
        let location = response.headers().get(LOCATION).and_then(|value| value.to_str().ok());
        Err(self.refusal(response.status(), location, &body))
    }

    fn data<'a, T: Deserialize<'a>>(&self, body: &'a [u8]) -> Result<T> {
        let Success { data, warnings } = serde_json::from_slice(body)
            .ok()
            .with_context(|| self.foreign("with something else"))?;
        // What is imported stands, so half an answer would stay half for good.
        if let Some(warning) = warnings.first() {
            bail!(Trouble::Passing(format!(
                "Prometheus warns that its answer may be partial ({warning}); put that right"
            )));
        }
        Ok(data)
    }

    fn unreachable(&self, error: reqwest::Error) -> anyhow::Error {
        let (url, error) = (&self.address.server, anyhow::Error::from(error.without_url()));
        let why = format!("cannot reach Prometheus at {url}: {}", error.root_cause());
        match why.contains("certificate") {
            true => anyhow!("{why}; for a private authority, pass --prometheus-ca-file"),
            false => Trouble::Passing(format!("{why}; check --url, and that it runs")).into(),
        }
    }

    fn refusal(&self, status: StatusCode, location: Option<&str>, body: &[u8]) -> anyhow::Error {
        let url = &self.address.server;
        match (status.as_u16(), serde_json::from_slice::<Failure>(body).ok()) {
            (401 | 403, _) => anyhow!(
                "Prometheus at {url} answered {status}; check --prometheus-token-file, or \
                 --prometheus-user and --prometheus-password-file"
            ),
            (400, Some(Failure { error, .. })) if error.contains("parse error") => anyhow!(
                "Prometheus cannot read the query ({error}); write --selector like 'cluster=\"east\"'"
            ),
            // Thanos and Mimir have other limits, and other words for them.
            (code, Some(Failure { error, kind })) if code == 422 || kind == "timeout" => {
                Trouble::TooMuch(format!("Prometheus refuses the query ({error})")).into()
            }
            (429 | 500.., failure) => {
                let why = failure.map(|own| format!(" ({})", own.error)).unwrap_or_default();
                Trouble::Passing(format!("Prometheus at {url} answered {status}{why}")).into()
            }
            (_, Some(Failure { error, .. })) => anyhow!("Prometheus refuses the query: {error}"),
            (_, None) => {
                let place = location.and_then(|to| to.split('?').next());
                let place = place.map(|to| format!(", pointing to {to}")).unwrap_or_default();
                anyhow!(self.foreign(&format!("{status}{place}")))
            }
        }
    }

    fn foreign(&self, answer: &str) -> String {
        format!(
            "{} is not Prometheus' API: it answered {answer}; give --url the part of its address \
             before /api/v1, such as http://prometheus:9090",
            self.address.server
        )
    }
}

/// Prometheus 2 includes a point at the very start of a range, and Prometheus 3 does not.
fn add(all: &mut AllSeries, matrix: Matrix, after: i64) -> Result<()> {
    for RawSeries { metric, values } in matrix.result {
        let points = values.into_iter().map(|(time, value)| Point {
            time_ms: (time * 1e3).round() as i64,
            value: value.parse().unwrap_or(f64::NAN),
        });
        all.entry(metric).or_default().extend(points.filter(|own| own.time_ms > after * 1_000));
    }
    ensure!(
        all.values().map(Vec::len).sum::<usize>() <= MOST_POINTS,
        "one host has over {MOST_POINTS} points in a few hours; leave out copies with --selector"
    );
    Ok(())
}
