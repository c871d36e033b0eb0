//! Pushes as the fleet's agents would: zstd-compressed JSON, over one HTTPS connection for each host.

use std::cell::RefCell;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use chrono::Utc;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use gpuherd::telemetry::Window;
use gpuherd_protocol::Receipt;
use gpuherd_protocol::limits::REUSED_CONNECTION;
use gpuherd_tests::Server;
use reqwest::{Certificate, Client};

use crate::fleet::{self, Fleet, INTERVAL_SECONDS};

/// So many that the server always has more waiting, and so few that it turns none away.
const BACKLOG_SENDERS: usize = 48;

/// Of connections, in a run. More means that the server is gone.
const MOST_BREAKS: usize = 2_000;

/// As the server says with a 503.
pub const RETRY_AFTER: Duration = Duration::from_secs(5);

/// These two are the agent's.
const SAMPLES_PER_PUSH: usize = 200;
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

thread_local! {
    static ZSTD: RefCell<zstd::bulk::Compressor<'static>> = RefCell::default();
}

pub fn last_tick() -> i64 {
    Utc::now().timestamp() / INTERVAL_SECONDS * INTERVAL_SECONDS
}

fn backoff(earlier_refusals: u32, jitter: &mut fastrand::Rng) -> Duration {
    let half = LONGEST_BACKOFF.min(Duration::from_secs(1 << earlier_refusals.min(8))) / 2;
    half.max(RETRY_AFTER) + half.mul_f64(jitter.f64())
}

pub struct Agents {
    clients: Vec<Client>,
    url: String,
    token: String,
    breaks: AtomicUsize,
    pub has_gaps: bool,
    /// Live hosts begin one after another over this time, and cover what they have missed with long samples.
    pub joining: Duration,
}

impl Agents {
    pub fn new(server: &Server, fleet: Fleet) -> Result<Self> {
        let authority = Certificate::from_pem(&std::fs::read(server.authority_file())?)?;
        let client = |_| {
            Client::builder()
                .pool_idle_timeout(REUSED_CONNECTION)
                .no_proxy()
                .tls_certs_only([authority.clone()])
                .build()
        };
        Ok(Self {
            clients: (0..fleet.hosts).map(client).collect::<Result<_, _>>()?,
            url: format!("{}/api/v1/ingest", server.url),
            token: server.new_agent_token(),
            breaks: AtomicUsize::new(0),
            has_gaps: false,
            joining: Duration::ZERO,
        })
    }

    /// One batch from each host, as quickly as the server takes them.
    pub async fn send_backlog(&self, window: Window, interval_seconds: i64) -> Result<()> {
        let pushes = stream::iter(0..self.clients.len() as u64)
            .map(|host| self.push(host, window, interval_seconds));
        pushes.buffer_unordered(BACKLOG_SENDERS).try_collect().await
    }

    pub async fn send_live(&self, window: Window) -> Result<()> {
        self.send_until(window.from, |time| time > window.to).await.map(drop)
    }

    /// All hosts stop at the same sample, whose time it returns with the pushes' lengths.
    pub async fn send_while(
        &self,
        from: i64,
        is_wanted: impl Fn() -> bool,
    ) -> Result<(i64, Vec<Duration>)> {
        let newest = AtomicI64::new(from);
        let is_past = |time| {
            if is_wanted() {
                newest.fetch_max(time, Ordering::Relaxed);
            }
            time > newest.load(Ordering::Relaxed)
        };
        let times = self.send_until(from, is_past).await?;
        Ok((newest.into_inner(), times))
    }

    /// Each sample when it is due, with the hosts spread over the interval. Like an agent, a host that is late sends
    /// all that it has at once, and one that was turned away backs off, and then sends its newest sample first.
    /// Returns how long after it was due each push's oldest sample was answered.
    async fn send_until(&self, from: i64, is_past: impl Fn(i64) -> bool) -> Result<Vec<Duration>> {
        let (hosts, now_ms) = (self.clients.len() as i64, || Utc::now().timestamp_millis());
        let length = |ms: i64| Duration::from_millis(ms.max(0).cast_unsigned());
        let of_host = async |host: u64| -> Result<Vec<Duration>> {
            let mut next = self.join(host, from).await? + INTERVAL_SECONDS;
            let (mut waiting, mut times, mut refusals) = (Vec::new(), Vec::new(), 0);
            let (began_ms, mut jitter) = (now_ms(), fastrand::Rng::with_seed(host));
            let offset_ms = INTERVAL_SECONDS * 1_000 * host.cast_signed() / hosts;
            let due_ms = |end: i64| began_ms.max(end * 1_000 + offset_ms);
            while !waiting.is_empty() || !is_past(next) {
                if waiting.is_empty() {
                    tokio::time::sleep(length(due_ms(next) - now_ms())).await;
                }
                while waiting.is_empty() || due_ms(next) <= now_ms() && !is_past(next) {
                    waiting.push(next);
                    next += INTERVAL_SECONDS;
                }
                let most = if refusals > 0 { 1 } else { SAMPLES_PER_PUSH };
                let first = waiting.len().saturating_sub(most);
                let body =
                    self.body_of(host, waiting[first..].iter().copied(), INTERVAL_SECONDS)?;
                if self.try_push(host, body).await?.is_some() {
                    times.push(length(now_ms() - due_ms(waiting[first])));
                    waiting.truncate(first);
                    refusals = 0;
                } else {
                    tokio::time::sleep(backoff(refusals, &mut jitter)).await;
                    refusals += 1;
                }
            }
            Ok(times)
        };
        Ok(try_join_all((0..hosts.cast_unsigned()).map(of_host)).await?.concat())
    }

    /// Returns the end of the host's last sample.
    async fn join(&self, host: u64, mut from: i64) -> Result<i64> {
        if self.joining.is_zero() {
            return Ok(from);
        }
        tokio::time::sleep(self.joining.mul_f64(host as f64 / self.clients.len() as f64)).await;
        while let seconds @ 1.. = (last_tick() - from).min(60) {
            self.push(host, Window { from, to: from + seconds }, seconds).await?;
            from += seconds;
        }
        Ok(from)
    }

    pub fn body(&self, host: u64, window: Window, interval_seconds: i64) -> Result<Vec<u8>> {
        let ends = (window.from..=window.to).step_by(interval_seconds as usize).skip(1);
        self.body_of(host, ends, interval_seconds)
    }

    fn body_of(
        &self,
        host: u64,
        ends: impl Iterator<Item = i64>,
        interval_seconds: i64,
    ) -> Result<Vec<u8>> {
        let ends = ends.filter(|&end| !self.has_gaps || !fleet::is_silent(host, end));
        let batch = fleet::batch(host, ends.map(|end| (end, interval_seconds as u32)));
        let json = serde_json::to_vec(&batch)?;
        Ok(ZSTD.with_borrow_mut(|zstd| zstd.compress(&json))?)
    }

    async fn push(&self, host: u64, window: Window, interval_seconds: i64) -> Result<()> {
        let body = self.body(host, window, interval_seconds)?;
        while self.try_push(host, body.clone()).await?.is_none() {
            tokio::time::sleep(RETRY_AFTER).await;
        }
        Ok(())
    }

    /// `None` if the server is too busy. It may then also hang up on a new connection, and an agent tries again.
    pub async fn try_push(&self, host: u64, body: Vec<u8>) -> Result<Option<()>> {
        let request = self.clients[host as usize].post(&self.url).bearer_auth(&self.token);
        let response = match request.header("content-encoding", "zstd").body(body).send().await {
            Err(error) if self.breaks.fetch_add(1, Ordering::Relaxed) < MOST_BREAKS => {
                println!("  Host {host} tries again after: {:#}", anyhow::Error::from(error));
                return Ok(None);
            }
            response => response?,
        };
        if response.status() == 503 {
            response.bytes().await?;
            return Ok(None);
        }
        let receipt: Receipt = response.error_for_status()?.json().await?;
        ensure!(
            receipt.dropped_samples + receipt.duplicate_samples == 0,
            "not all kept: {receipt:?}"
        );
        Ok(Some(()))
    }
}
