//! Prometheus or VictoriaMetrics on loopback, with their defaults but for limits that would refuse a query.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gpuherd_tests::{Running, eventually, free_port};
use reqwest::blocking::{Client, RequestBuilder};
use serde_json::Value;
use tempfile::TempDir;

use super::feed::Write;
use crate::usage;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    VictoriaMetrics,
    Prometheus,
}

pub struct Peer {
    process: Running,
    pub version: String,
    kind: Kind,
    url: String,
    client: Client,
    dir: TempDir,
}

impl Peer {
    pub fn start(kind: Kind) -> Result<Self> {
        let (dir, address) = (TempDir::new()?, format!("127.0.0.1:{}", free_port()));
        std::fs::write(dir.path().join("prometheus.yml"), "")?;
        let (program, flags) = match kind {
            Kind::VictoriaMetrics => (
                "victoria-metrics",
                "-storageDataPath=data -search.maxQueryDuration=10m -search.maxUniqueTimeseries=9000000 -search.disableCache -httpListenAddr",
            ),
            Kind::Prometheus => (
                "prometheus",
                "--config.file=prometheus.yml --storage.tsdb.path=data --web.enable-remote-write-receiver --web.enable-admin-api --query.timeout=10m --web.listen-address",
            ),
        };
        let said = Command::new("dpkg-query").args(["--show", program]).output();
        let version = said.map_or_else(
            |_| String::new(),
            |own| String::from_utf8_lossy(&own.stdout).trim().into(),
        );
        let process = Running::start(
            Command::new(program).args(flags.split(' ')).arg(&address).current_dir(&dir),
        );
        let client = Client::builder().no_proxy().timeout(Duration::from_secs(600)).build()?;
        let peer = Self { process, version, kind, url: format!("http://{address}"), client, dir };
        eventually(|| peer.get("/api/v1/labels", &[]).is_ok(), |&is_ready| is_ready);
        Ok(peer)
    }

    pub fn write(&self, write: &Write) -> Result<()> {
        let body = snap::raw::Encoder::new().compress_vec(&write.bytes)?;
        send(
            self.client
                .post(format!("{}/api/v1/write", self.url))
                .header("content-encoding", "snappy")
                .body(body),
        )
        .map(drop)
    }

    pub fn get(&self, path: &str, parameters: &[(&str, String)]) -> Result<String> {
        send(
            self.client
                .get(reqwest::Url::parse_with_params(&format!("{}{path}", self.url), parameters)?),
        )
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        usage::cpu_seconds_of(self.process.id())
    }

    /// So that no query is timed beside a compaction.
    pub fn wait_until_idle(&self) -> Result<()> {
        loop {
            let before = self.cpu_seconds()?;
            std::thread::sleep(Duration::from_secs(2));
            if self.cpu_seconds()? - before < 0.1 {
                return Ok(());
            }
        }
    }

    /// Has it compact all that it holds, and returns the bytes that this then takes.
    pub fn settle(&self) -> Result<u64> {
        let data = self.dir.path().join("data");
        self.wait_until_idle()?;
        match self.kind {
            Kind::VictoriaMetrics => {
                self.get("/internal/force_flush", &[])?;
                self.get("/internal/force_merge", &[])?;
                let is_merging = |line: &str| {
                    line.starts_with("vm_active_force_merges") && !line.ends_with(" 0")
                };
                std::thread::sleep(Duration::from_secs(3));
                eventually(
                    || self.get("/metrics", &[]).is_ok_and(|all| !all.lines().any(is_merging)),
                    |&done| done,
                );
                Ok(bytes_in(&data.join("data"))? + bytes_in(&data.join("indexdb"))?)
            }
            Kind::Prometheus => {
                let made =
                    send(self.client.post(format!("{}/api/v1/admin/tsdb/snapshot", self.url)))?;
                let made: Value = serde_json::from_str(&made)?;
                bytes_in(
                    &data
                        .join("snapshots")
                        .join(made["data"]["name"].as_str().context("no snapshot")?),
                )
            }
        }
    }
}

fn send(request: RequestBuilder) -> Result<String> {
    let reply = request.send()?;
    let (status, text) = (reply.status(), reply.text()?);
    ensure!(status.is_success(), "{status}: {text}");
    Ok(text)
}

fn bytes_in(path: &Path) -> Result<u64> {
    match path.is_dir() {
        true => std::fs::read_dir(path)?.map(|entry| bytes_in(&entry?.path())).sum(),
        false => Ok(path.metadata()?.len()),
    }
}
