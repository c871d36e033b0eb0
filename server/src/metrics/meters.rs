//! What this process counts.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::http::StatusCode;
use chrono::Utc;
use gpuherd_protocol::Receipt;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use sqlx::PgPool;

use super::Page;

const BUCKET_SECONDS: [f64; 8] = [0.005, 0.025, 0.1, 0.3, 1.0, 3.0, 10.0, f64::INFINITY];

pub struct Meters {
    started_at: i64,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    /// By route as the router has it, so that callers cannot make up more.
    routes: BTreeMap<String, Route>,
    /// Accepted, duplicate and dropped.
    samples: [usize; 3],
}

#[derive(Default)]
struct Route {
    statuses: BTreeMap<StatusCode, u64>,
    buckets: [u64; BUCKET_SECONDS.len()],
    seconds: f64,
}

impl Default for Meters {
    fn default() -> Self {
        Self { started_at: Utc::now().timestamp(), counts: Mutex::default() }
    }
}

impl Meters {
    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn count_request(&self, route: &str, status: StatusCode, took: Duration) {
        let (mut counts, seconds) = (self.counts(), took.as_secs_f64());
        let route = counts.routes.entry(route.to_owned()).or_default();
        *route.statuses.entry(status).or_default() += 1;
        route
            .buckets
            .iter_mut()
            .zip(BUCKET_SECONDS)
            .for_each(|(count, most)| *count += u64::from(seconds <= most));
        route.seconds += seconds;
    }

    pub fn count_samples(&self, receipt: &Receipt) {
        let new = [receipt.accepted_samples, receipt.duplicate_samples, receipt.dropped_samples];
        self.counts().samples.iter_mut().zip(new).for_each(|(count, new)| *count += new);
    }

    pub fn write(&self, page: &mut Page, pool: &PgPool) {
        page.gauge("gpuherd_build_info", "The server's version.")
            .add(&[("version", env!("CARGO_PKG_VERSION"))], 1);
        self.write_process(page);
        let mut connections =
            page.gauge("gpuherd_database_connections", "This replica's connections to Postgres.");
        let idle = pool.num_idle() as f64;
        connections.add(&[("state", "idle")], idle);
        connections.add(&[("state", "busy")], (f64::from(pool.size()) - idle).max(0.0));

        let counts = self.counts();
        let mut samples = page.family(
            "gpuherd_ingest_samples_total",
            "counter",
            "Hosts' samples, by what became of them.",
        );
        for (outcome, count) in ["accepted", "duplicate", "dropped"].into_iter().zip(counts.samples)
        {
            samples.add(&[("outcome", outcome)], count as f64);
        }
        let mut requests =
            page.family("gpuherd_http_requests_total", "counter", "Requests that were answered.");
        for (name, route) in &counts.routes {
            for (status, &count) in &route.statuses {
                requests.add(&[("route", name), ("code", status.as_str())], count as f64);
            }
        }
        let mut times = page.family(
            "gpuherd_http_request_duration_seconds",
            "histogram",
            "Until the answer began.",
        );
        for (name, route) in &counts.routes {
            for (most, count) in BUCKET_SECONDS.into_iter().zip(route.buckets) {
                let most = if most.is_finite() { most.to_string() } else { "+Inf".into() };
                times.add_part("_bucket", &[("route", name), ("le", &most)], count as f64);
            }
            times.add_part("_sum", &[("route", name)], route.seconds);
            times.add_part(
                "_count",
                &[("route", name)],
                route.statuses.values().sum::<u64>() as f64,
            );
        }
    }

    fn write_process(&self, page: &mut Page) {
        page.gauge("process_start_time_seconds", "Since 1970.").add(&[], self.started_at as f64);
        let used = getrusage(UsageWho::RUSAGE_SELF)
            .ok()
            .map(|usage| usage.user_time() + usage.system_time());
        page.family("process_cpu_seconds_total", "counter", "In user and system mode.")
            .add_known(&[], used.map(|time| time.num_microseconds() as f64 / 1e6));
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let kib = status.lines().find_map(|line| {
            line.strip_prefix("VmRSS:")?.trim_end_matches("kB").trim().parse().ok()
        });
        page.gauge("process_resident_memory_bytes", "In RAM now.")
            .add_known(&[], kib.map(|kib: f64| kib * 1_024.0));
    }
}
