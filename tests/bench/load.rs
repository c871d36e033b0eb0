//! Pushes as the fleet's agents would: zstd-compressed JSON, over one HTTPS connection for each host.

use std::time::{Duration, Instant};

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

/// Twice what the server decodes at once, so that it always has more waiting.
const BACKLOG_SENDERS: usize = 16;

pub struct Agents {
    clients: Vec<Client>,
    url: String,
    token: String,
    pub has_gaps: bool,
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
            has_gaps: false,
        })
    }

    /// One batch from each host, as quickly as the server takes them.
    pub async fn send_backlog(&self, window: Window) -> Result<()> {
        let pushes = stream::iter(0..self.clients.len()).map(|host| self.push(host, window));
        pushes.buffer_unordered(BACKLOG_SENDERS).try_collect::<Vec<_>>().await.map(drop)
    }

    /// Each sample when it is due, with the hosts spread over the interval. Returns how long each
    /// push took.
    pub async fn send_live(&self, window: Window) -> Result<Vec<Duration>> {
        let of_host = async |host: usize| -> Result<Vec<Duration>> {
            let offset_ms = INTERVAL_SECONDS * 1_000 * host as i64 / self.clients.len() as i64;
            let mut times = Vec::new();
            for from in (window.from..window.to).step_by(INTERVAL_SECONDS as usize) {
                let to = from + INTERVAL_SECONDS;
                let early_ms = to * 1_000 + offset_ms - Utc::now().timestamp_millis();
                tokio::time::sleep(Duration::from_millis(early_ms.max(0).cast_unsigned())).await;
                times.push(self.push(host, Window { from, to }).await?);
            }
            Ok(times)
        };
        Ok(try_join_all((0..self.clients.len()).map(of_host)).await?.concat())
    }

    async fn push(&self, host: usize, window: Window) -> Result<Duration> {
        let ends = (window.from..=window.to).step_by(INTERVAL_SECONDS as usize).skip(1);
        let ends = ends.filter(|&end| !self.has_gaps || !fleet::is_silent(host as u64, end));
        let batch = fleet::batch(host as u64, ends.map(|end| (end, INTERVAL_SECONDS as u32)));
        let body = zstd::bulk::compress(&serde_json::to_vec(&batch)?, 1)?;
        let request = self.clients[host].post(&self.url).bearer_auth(&self.token);
        let started = Instant::now();
        let response = request.header("content-encoding", "zstd").body(body).send().await?;
        let receipt: Receipt = response.error_for_status()?.json().await?;
        ensure!(receipt.accepted_samples == batch.samples.len(), "not all kept: {receipt:?}");
        Ok(started.elapsed())
    }
}
