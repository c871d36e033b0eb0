//! Ingest, memory and queries, on a generated fleet with a month of history.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use chrono::Utc;
use gpuherd::clock::rfc3339;
use gpuherd::telemetry::{DAY, Level, Window};
use gpuherd_tests::{EMAIL, PASSWORD, Server, Visitor, eventually};

use crate::fleet::{Fleet, GPUS_PER_HOST, INTERVAL_SECONDS};
use crate::load::Agents;
use crate::usage::{self, Usage};
use crate::{Flags, Report, history, rules};

/// "Room to spare" on two cores: the server and Postgres together leave one of them free.
const MOST_CORES: f64 = 1.0;
const MOST_MEGABYTES: f64 = 300.0;
const MOST_LAG_SECONDS: f64 = 30.0;
const MOST_KILOBYTES: f64 = 300.0;
const FLEET_PAGE: &str = "/fleet?by=host";
const RUNS_OF_A_QUERY: usize = 40;
/// At least, so that a quick query meets its share of the background work too.
const LENGTH_OF_A_QUERY: Duration = Duration::from_secs(20);

/// Each with its target at p95, in milliseconds.
const QUERIES: [(&str, &str, Option<f64>); 11] = [
    ("24-hour funnel", "/api/v1/fleet/funnel", Some(100.0)),
    ("Fleet page, 1 hour", "/fleet?by=host&window=1h", Some(150.0)),
    ("Fleet page, 24 hours", FLEET_PAGE, Some(300.0)),
    ("Fleet page, 30 days", "/fleet?by=host&window=30d", Some(2_000.0)),
    ("Fleet page by team, 24 hours", "/fleet?group=team", Some(300.0)),
    ("Filter counts, 24 hours", "/fleet/facets", None),
    ("Map, 24 hours", "/fleet/map", None),
    ("24-hour hosts, every metric", "/api/v1/fleet?by=host&sort=waste", None),
    ("Overview, 24 hours", "/", None),
    ("Recommendations", "/recommendations", None),
    ("Search for a user's workloads", "/workloads?q=user-4242", None),
];

pub fn measure(flags: &Flags, report: &mut Report) -> Result<()> {
    let fleet = Fleet { hosts: flags.gpus.div_ceil(GPUS_PER_HOST) };
    let cores = std::thread::available_parallelism()?;
    println!("{} simulated GPUs on {} hosts; {cores} cores", fleet.gpus(), fleet.hosts);
    let runtime = tokio::runtime::Runtime::new()?;
    let mut server = Server::start(&["serve", "--tls-generate"]);
    let mut admin = Visitor::first_admin(&mut server);
    let agents = Agents::new(&server, fleet)?;

    // One whole quarter-hour goes through ingest, so that closing it is part of the run.
    let logged_from = Level::Quarter.floor(Utc::now().timestamp() - 60) - 900;
    let began = Level::SixHours.floor(logged_from - 30 * DAY);
    println!("History, written straight into rollups with the production encoder");
    let url = Server::database_url_in(server.data_dir());
    runtime.block_on(history::write(&url, fleet, Window { from: began, to: logged_from }))?;

    println!("Backlog: every host sends its spool at once, over HTTPS");
    let (mut sent_until, started) = (last_tick(), Instant::now());
    runtime.block_on(agents.send_backlog(Window { from: logged_from, to: sent_until }))?;
    wait_until_counted(&server, fleet, Window { from: logged_from, to: sent_until });
    let gpu_samples_until =
        |time| (fleet.gpus() as i64 * (time - logged_from) / INTERVAL_SECONDS) as f64;
    let rate = gpu_samples_until(sent_until) / started.elapsed().as_secs_f64();
    report.line("GPU samples stored and rolled up", rate, "a second", None);
    while sent_until < last_tick() {
        let from = std::mem::replace(&mut sent_until, last_tick());
        runtime.block_on(agents.send_backlog(Window { from, to: sent_until }))?;
    }

    report.line(
        "Log on disk",
        runtime.block_on(history::log_bytes(&url))? / gpu_samples_until(sent_until),
        "B a sample",
        None,
    );

    println!("Live: every host pushes each {INTERVAL_SECONDS} s on a connection of its own");
    let seconds = (flags.seconds / INTERVAL_SECONDS).max(1) * INTERVAL_SECONDS;
    let phase = |number: i64| {
        let from = sent_until + number * seconds;
        Window { from, to: from + seconds }
    };
    // The first round only falls into step with the clock.
    runtime.block_on(agents.send_live(phase(0)))?;
    let before = Usage::of(&server)?;
    report.latency("Push", runtime.block_on(agents.send_live(phase(1)))?, None);
    let [own, postgres] = Usage::of(&server)?.cores_since(&before);
    report.line("Server CPU", own, "cores", None);
    report.line("Postgres CPU", postgres, "cores", None);
    report.line("Both", own + postgres, "cores", Some(MOST_CORES));

    println!("Queries, one at a time, while the pushes go on");
    let (mut sent, mut push_times) = (phase(1), Vec::new());
    let querying = AtomicBool::new(true);
    std::thread::scope(|scope| {
        let pushes = scope.spawn(|| {
            while querying.load(Ordering::Relaxed) {
                sent = Window { from: sent.to, to: sent.to + seconds };
                push_times.extend(runtime.block_on(agents.send_live(sent))?);
            }
            anyhow::Ok(())
        });
        for (what, path, most) in QUERIES {
            let mut ask = || match path.starts_with("/api/") {
                true => server.api.get(path),
                false => admin.open(path),
            };
            let timed = |_| {
                let started = Instant::now();
                (ask().status == 200).then(|| started.elapsed())
            };
            let end = Instant::now() + LENGTH_OF_A_QUERY;
            let runs = (0..).take_while(|&run| run < RUNS_OF_A_QUERY || Instant::now() < end);
            match runs.map(timed).collect() {
                Some(times) => report.latency(what, times, most),
                None => report.line(&format!("{what}: refusals"), 1.0, "or more", Some(0.0)),
            }
        }
        println!("Rules, while the pushes go on");
        rules::measure(&server, report);
        querying.store(false, Ordering::Relaxed);
        pushes.join().ok().context("the pushes panicked")?
    })?;
    let pushed = Instant::now();
    report.latency("Push", push_times, None);

    println!("At the end, with every GPU-second accounted for");
    wait_until_counted(&server, fleet, Window { from: began, to: sent.to });
    let lag = pushed.elapsed().as_secs_f64();
    report.line("Last push until it shows", lag, "s", Some(MOST_LAG_SECONDS));
    let page = admin.open(FLEET_PAGE).text;
    let fetched =
        page.split('"').filter(|text| text.starts_with("/static/") || *text == "/fleet/facets");
    let paths = BTreeSet::from_iter(fetched.chain([FLEET_PAGE]));
    let bytes: usize = paths.into_iter().map(|path| admin.compressed_bytes(path)).sum();
    report.line("A first visit to the Fleet page", bytes as f64 / 1e3, "KB", Some(MOST_KILOBYTES));
    let peak = usage::peak_megabytes(&server)?;
    report.line("Server's peak resident memory", peak, "MB", Some(MOST_MEGABYTES));
    if flags.stay_minutes > 0 {
        println!("Sign in at {} as {EMAIL}, with the password {PASSWORD:?}", server.url);
        let staying = Window { from: sent.to, to: sent.to + 60 * flags.stay_minutes };
        runtime.block_on(agents.send_live(staying))?;
    }
    Ok(())
}

fn last_tick() -> i64 {
    Utc::now().timestamp() / INTERVAL_SECONDS * INTERVAL_SECONDS
}

fn wait_until_counted(server: &Server, fleet: Fleet, window: Window) {
    let path = format!("/api/v1/fleet/funnel?tag=provider:aws&from={}", rfc3339(window.from));
    let expected = (fleet.gpus() as i64 * (window.to - window.from)) as f64;
    let gpu_seconds = || {
        std::thread::sleep(Duration::from_millis(250));
        server.api.get(&path).json()["gpu_hours"]["total"].as_f64().map(|hours| hours * 3600.0)
    };
    eventually(gpu_seconds, |seen| seen.map(f64::round) == Some(expected));
}
