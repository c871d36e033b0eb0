//! A server with history, and a fleet that goes on pushing to it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use chrono::Utc;
use gpuherd::clock::rfc3339;
use gpuherd::telemetry::{DAY, Level, Window};
use gpuherd_tests::{Server, Visitor};
use tokio::runtime::Runtime;

use crate::fleet::{Fleet, INTERVAL_SECONDS};
use crate::load::{Agents, last_tick};
use crate::{Report, history};

pub const HOUR_PAGE: Query = Query("Fleet page, 1 hour", "/fleet?by=host&window=1h");
pub const DAY_PAGE: Query = Query("Fleet page, 24 hours", "/fleet?by=host");
pub const MONTH_PAGE: Query = Query("Fleet page, 30 days", "/fleet?by=host&window=30d");
pub const TEAM_PAGE: Query = Query("Fleet page by team, 24 hours", "/fleet?group=team");
pub const FUNNEL: Query = Query("24-hour funnel", "/api/v1/fleet/funnel");
pub const FACETS: Query = Query("Filter counts, 24 hours", "/fleet/facets");
pub const OVERVIEW: Query = Query("Overview, 24 hours", "/");
pub const RECOMMENDATIONS: Query = Query("Recommendations", "/recommendations");
pub const WORKLOADS: Query = Query("Workloads, 1 hour", "/workloads?window=1h");

const LEAST_RUNS: usize = 20;
const LONGEST_CATCH_UP: Duration = Duration::from_secs(900);

/// Its name and its path.
#[derive(Clone, Copy)]
pub struct Query(pub &'static str, pub &'static str);

pub struct Site {
    pub server: Server,
    pub admin: Visitor,
    pub fleet: Fleet,
    pub agents: Agents,
    pub runtime: Runtime,
    /// All that has been written or sent.
    pub known: Window,
}

impl Site {
    /// Its history ends a quarter-hour before the last one to end, so that closing one is part of the run.
    pub fn start(fleet: Fleet, days: i64) -> Result<Self> {
        let cores = std::thread::available_parallelism()?;
        println!(
            "{} simulated GPUs on {} hosts, with {days} days of history; {cores} cores",
            fleet.gpus(),
            fleet.hosts
        );
        let (runtime, mut server) = (Runtime::new()?, Server::start(&["serve", "--tls-generate"]));
        let (admin, agents) = (Visitor::first_admin(&mut server), Agents::new(&server, fleet)?);
        let to = Level::Quarter.floor(Utc::now().timestamp() - 60) - 900;
        let known = Window { from: Level::SixHours.floor(to - days * DAY), to };
        let site = Self { server, admin, fleet, agents, runtime, known };
        if days > 0 {
            site.runtime.block_on(history::write(&site.database_url(), fleet, known))?;
        }
        Ok(site)
    }

    pub fn database_url(&self) -> String {
        Server::database_url_in(self.server.data_dir())
    }

    /// Samples of this length, as quickly as the server takes them. False if none was due.
    pub fn send_backlog(&mut self, interval_seconds: i64) -> Result<bool> {
        let from = self.known.to;
        let to = from + (last_tick() - from) / interval_seconds * interval_seconds;
        if to > from {
            self.runtime
                .block_on(self.agents.send_backlog(Window { from, to }, interval_seconds))?;
        }
        self.known.to = to;
        Ok(to > from)
    }

    pub fn catch_up(&mut self) -> Result<()> {
        while self.send_backlog(INTERVAL_SECONDS)? {}
        Ok(())
    }

    /// Also returns how long after it was due each push was answered.
    pub fn while_pushing<T>(
        &mut self,
        work: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<(T, Vec<Duration>)> {
        let (is_working, site) = (AtomicBool::new(true), &*self);
        let (done, (to, times)) = std::thread::scope(|scope| {
            let pushes = scope.spawn(|| {
                let is_wanted = || is_working.load(Ordering::Relaxed);
                site.runtime.block_on(site.agents.send_while(site.known.to, is_wanted))
            });
            let done = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(site)));
            is_working.store(false, Ordering::Relaxed);
            let pushed = pushes.join().ok().context("the pushes panicked")??;
            anyhow::Ok((done.ok().context("a measurement panicked")??, pushed))
        })?;
        self.known.to = to;
        Ok((done, times))
    }

    pub fn time_once(&self, Query(name, path): Query) -> Result<Duration> {
        let started = Instant::now();
        let reply = match path.starts_with("/api/") {
            true => self.server.api.get(path),
            false => self.admin.clone().open(path),
        };
        anyhow::ensure!(reply.status == 200, "{name} was answered {}", reply.status);
        Ok(started.elapsed())
    }

    /// One run after another, for at least this long, so that a quick query meets its share of the background
    /// work too. Returns the median.
    pub fn time(
        &self,
        query: Query,
        length: Duration,
        most_p95: Option<f64>,
        report: &mut Report,
    ) -> Result<f64> {
        let end = Instant::now() + length;
        let runs = (0..).take_while(|&run| run < LEAST_RUNS || Instant::now() < end);
        Ok(report.latency(
            query.0,
            runs.map(|_| self.time_once(query)).collect::<Result<_>>()?,
            most_p95,
        ))
    }

    /// Until the funnel has every GPU-second since then.
    pub fn wait_until_counted(&self, from: i64) -> Result<()> {
        let path = format!("/api/v1/fleet/funnel?tag=provider:aws&from={}", rfc3339(from));
        let (expected, started) =
            ((self.fleet.gpus() as i64 * (self.known.to - from)) as f64, Instant::now());
        loop {
            std::thread::sleep(Duration::from_millis(500));
            if self.rollup_lag_seconds() == 0.0 {
                let seen = self.server.api.get(&path).json()["gpu_hours"]["total"].as_f64();
                let seen = seen.map(|hours| (hours * 3600.0).round());
                anyhow::ensure!(
                    seen == Some(expected),
                    "the funnel has {seen:?} of {expected} GPU-seconds"
                );
                return Ok(());
            }
            anyhow::ensure!(started.elapsed() < LONGEST_CATCH_UP, "the rollups do not catch up");
        }
    }

    pub fn rollup_lag_seconds(&self) -> f64 {
        self.server.api.get("/api/v1/status").json()["rollup_lag_seconds"]
            .as_f64()
            .unwrap_or(f64::MAX)
    }

    /// Also returns the longest that a stored sample waited to show, from a look every second.
    pub fn with_lag<T>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<(T, f64)>
    where
        T: Send,
    {
        std::thread::scope(|scope| {
            let (work, mut longest) = (scope.spawn(work), 0.0_f64);
            while !work.is_finished() {
                longest = longest.max(self.rollup_lag_seconds());
                std::thread::sleep(Duration::from_secs(1));
            }
            Ok((work.join().ok().context("a measurement panicked")??, longest))
        })
    }
}
