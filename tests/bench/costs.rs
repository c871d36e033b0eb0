//! A month's statement, and a what-if. Both need only history, so no agent pushes.

use std::fmt::Write;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use chrono::Utc;
use gpuherd::clock::rfc3339;
use gpuherd::cost::calendar::{Month, span};
use gpuherd::telemetry::{DAY, Level, Window};
use gpuherd_tests::{Api, Reply, Server};
use reqwest::Method;
use serde_json::{Value, json};

use crate::fleet::Fleet;
use crate::{Flags, Report, history, usage};

const MOST_STATEMENT_MS: f64 = 3_000.0;
const MOST_WHAT_IF_SECONDS: f64 = 30.0;
const RUNS: usize = 10;
const JOBS: u32 = 100_000;
/// Its days end within the six-hour rows, which is the dearer case.
const ZONE: chrono_tz::Tz = chrono_tz::Europe::Berlin;

pub fn measure(flags: &Flags, report: &mut Report) -> Result<()> {
    let (server, fleet) = (Server::start(&["serve"]), Fleet::of(flags.gpus));
    println!("A what-if over {JOBS} generated jobs");
    what_if(&server.api, report)?;

    let month = Month::at(Utc::now().timestamp() - DAY, ZONE).previous();
    let window = span(&month.edges(ZONE));
    println!(
        "{} for {} simulated GPUs, written straight into rollups",
        month.label(),
        fleet.gpus()
    );
    let written =
        Window { from: Level::SixHours.floor(window.from), to: Level::SixHours.ceil(window.to) };
    let url = Server::database_url_in(server.data_dir());
    tokio::runtime::Runtime::new()?.block_on(history::write(&url, fleet, written))?;
    let api = &server.api;
    api.patch("/api/v1/costs/settings", &json!({"time_zone": ZONE, "unallocated": "use"})).json();
    api.post("/api/v1/prices", &json!({"per_gpu_hour": 3})).json();
    let path = |query: &str| format!("/api/v1/costs/statement?month={month}&{query}");
    let total = api.get(&path("")).json()["total"]["total"].as_f64();
    ensure!(
        total == Some(3.0 * (fleet.gpus() as i64 * window.seconds() / 3_600) as f64),
        "the total is {total:?}"
    );

    let time = |report: &mut Report, what: &str, query: &str| {
        let times = (0..RUNS).map(|_| timed(|| api.get(&path(query)))).collect::<Result<_>>()?;
        report.latency(what, times, Some(MOST_STATEMENT_MS));
        anyhow::Ok(())
    };
    time(report, "By team", "by=team")?;
    time(report, "By user", "by=user")?;
    for (cluster, share) in [(0, 2), (1, 20)] {
        let gpus = (fleet.gpus() / 10 * share / 10).max(1);
        let (tags, [from, to]) = (
            json!({"cluster": format!("cluster-{cluster}")}),
            [written.from, written.to].map(rfc3339),
        );
        api.post(
            "/api/v1/commitments",
            &json!({"tags": tags, "gpus": gpus, "per_gpu_hour": 2, "from": from, "to": to}),
        )
        .json();
    }
    time(report, "By team, with commitments", "by=team")?;
    time(report, "By user, with commitments", "by=user")?;
    let closing = timed(|| api.put(&format!("/api/v1/costs/closed-months/{month}"), &json!({})))?;
    report.line("Closing it", closing.as_secs_f64(), "s", None);
    time(report, "By team, closed", "by=team")?;
    time(report, "By user, closed", "by=user")?;
    report.line("Server's peak resident memory", usage::peak_megabytes(&server)?, "MB", None);
    if flags.stay_minutes > 0 {
        println!("It stays at {}", server.url);
        std::thread::sleep(Duration::from_secs(60 * flags.stay_minutes));
    }
    Ok(())
}

fn timed(ask: impl FnOnce() -> Reply) -> Result<Duration> {
    let (started, reply) = (Instant::now(), ask());
    ensure!(reply.status == 200, "{}", reply.text);
    Ok(started.elapsed())
}

/// Twenty teams of unequal size, each busy in its own weeks, fill about three quarters of 2,000 GPUs for 60 days.
fn what_if(api: &Api, report: &mut Report) -> Result<()> {
    let (mut rng, mut file) =
        (fastrand::Rng::with_seed(1), "job_id,team,submit_s,duration_s,gpus\n".to_owned());
    for job in 0..JOBS {
        let team = (20.0 * rng.f64() * rng.f64()) as i64;
        let day = if rng.bool() { rng.i64(0..60) } else { (7 * team + rng.i64(0..10)) % 60 };
        let submitted = day * DAY + rng.i64(0..DAY).midpoint(rng.i64(0..DAY));
        let (seconds, gpus) = (
            120.0 * 1_500_f64.powf(rng.f64()),
            [1, 1, 1, 1, 1, 1, 2, 2, 4, 4, 8, 16][rng.usize(..12)],
        );
        writeln!(file, "{job},team-{team},{submitted},{seconds:.0},{gpus}")?;
    }
    let import = timed(|| {
        Reply::to(api.request(Method::POST, "/api/v1/imports/trace?apply=true").body(file))
    })?;
    report.line("Importing them", import.as_secs_f64(), "s", None);
    let started = Instant::now();
    let question =
        json!({"trace": 1, "gpus": 2_000, "scenarios": [{"gpus": 2_400, "demand_percent": 120}]});
    let mut run: Value = api.post("/api/v1/what-ifs", &question).json();
    while run["outcome"].is_null() {
        ensure!(run["failure"].is_null(), "{}", run["failure"]);
        std::thread::sleep(Duration::from_millis(100));
        run = api.get("/api/v1/what-ifs/1").json();
    }
    report.line(
        "Three scenarios and the smallest fleet",
        started.elapsed().as_secs_f64(),
        "s",
        Some(MOST_WHAT_IF_SECONDS),
    );
    for own in run["outcome"]["scenarios"].as_array().into_iter().flatten() {
        println!(
            "    {}: {} GPUs, {}% used, {} min",
            own["name"], own["gpus"], own["utilization_percent"], own["mean_wait_minutes"]
        );
    }
    Ok(())
}
