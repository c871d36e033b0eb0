//! The same samples and the same questions on gpuherd, VictoriaMetrics and Prometheus, one system at a time.

mod feed;
mod peer;
mod questions;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use chrono::Utc;
use gpuherd::telemetry::{DAY, HOUR, Level, Window};
use gpuherd_tests::Server;
use serde_json::json;

use self::feed::{Rules, Write};
use self::peer::{Kind, Peer};
use self::questions::{Figures, PER_GPU_HOUR, Question};
use crate::fleet::{self, Fleet, GPUS_PER_HOST, INTERVAL_SECONDS};
use crate::load::Agents;
use crate::usage::Usage;
use crate::{Flags, Report};

/// Of one host's history, in a request.
const SLICE_SECONDS: i64 = 1_200;
/// In a peer's live request. Each of our agents sends its own.
const HOSTS_IN_A_WRITE: usize = 50;
const WARM_UP_SECONDS: i64 = 20;
const LEAST_RUNS: usize = 3;
const LENGTH_OF_A_QUESTION: Duration = Duration::from_secs(2);

/// What gpuherd did. Costs are for one GPU's sample.
struct Ours {
    /// For each question, with its time in milliseconds.
    answers: Vec<(Figures, f64)>,
    /// Measured with a day of history.
    bytes: Option<f64>,
    /// Measured with an hour.
    microseconds: Option<f64>,
}

pub fn measure(flags: &Flags, report: &mut Report) -> Result<()> {
    // Most windows end off the hour, and so need the finer rows at both edges.
    let to = Level::Hour.floor(Utc::now().timestamp() - 40 * 60) + 35 * 60;
    for (gpus, seconds) in [(flags.day_gpus, DAY), (flags.gpus, HOUR)] {
        let (fleet, window) = (Fleet::of(gpus), Window { from: to - seconds, to });
        println!("{} simulated GPUs for {} h: gpuherd", fleet.gpus(), seconds / HOUR);
        let ours = run_ours(fleet, window, flags, report)?;
        for kind in [Kind::VictoriaMetrics, Kind::Prometheus] {
            run_peer(kind, (fleet, window), flags, &ours, report)?;
        }
    }
    Ok(())
}

fn slices(window: Window) -> impl Iterator<Item = Window> {
    (window.from..window.to)
        .step_by(SLICE_SECONDS as usize)
        .map(|from| Window { from, to: from + SLICE_SECONDS })
}

fn gpu_samples(fleet: Fleet, window: Window) -> f64 {
    let ends = (window.from..=window.to).step_by(INTERVAL_SECONDS as usize).skip(1);
    let of_host = |host| ends.clone().filter(|&end| !fleet::is_silent(host, end)).count();
    ((0..fleet.hosts).map(of_host).sum::<usize>() as u64 * GPUS_PER_HOST) as f64
}

/// The warm-up, and the time that is measured.
fn live_windows(flags: &Flags) -> [Window; 2] {
    let from = Utc::now().timestamp() / INTERVAL_SECONDS * INTERVAL_SECONDS;
    let warm = from + WARM_UP_SECONDS;
    [
        Window { from, to: warm },
        Window { from: warm, to: warm + flags.seconds / INTERVAL_SECONDS * INTERVAL_SECONDS },
    ]
}

/// The median, in milliseconds.
fn time(mut ask: impl FnMut() -> Result<()>) -> Result<f64> {
    let (began, mut times) = (Instant::now(), Vec::new());
    while times.len() < LEAST_RUNS || began.elapsed() < LENGTH_OF_A_QUESTION {
        let started = Instant::now();
        ask()?;
        times.push(started.elapsed());
    }
    times.sort_unstable();
    Ok(times[times.len() / 2].as_secs_f64() * 1e3)
}

fn wait_until_compacted(server: &Server, window: Window) {
    let due = format!(
        "SELECT '' FROM dirty WHERE minutes <> 0 OR bucket + level < {0} UNION SELECT '' FROM samples WHERE time <= {0} LIMIT 1",
        Level::Hour.floor(window.to)
    );
    while !server.select(&due).is_empty() {
        std::thread::sleep(Duration::from_secs(2));
    }
}

fn number(server: &Server, sql: &str) -> Result<f64> {
    Ok(server.select(&format!("SELECT ({sql})::text"))[0].parse()?)
}

/// Of the tables whose names begin so, with their indexes.
fn bytes_of(server: &Server, prefix: &str) -> Result<f64> {
    number(
        server,
        &format!(
            "SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relkind = 'r' AND reltuples <> 0 AND relname LIKE '{prefix}%'"
        ),
    )
}

/// Every sample of 30 days goes through ingest.
pub fn measure_month(report: &mut Report) -> Result<()> {
    let (fleet, to) = (Fleet { hosts: 1 }, Level::Hour.floor(Utc::now().timestamp() - 1_200));
    println!("{} simulated GPUs for 30 days", fleet.gpus());
    let (runtime, server) =
        (tokio::runtime::Runtime::new()?, Server::start(&["serve", "--tls-generate"]));
    let (agents, window) =
        (Agents::new(&server, fleet)?, Window { from: to + 2 * HOUR - 30 * DAY, to });
    let database = || number(&server, "SELECT pg_database_size(current_database())");
    report.line("The empty database", database()? / 1e6, "MB", None);
    for from in (window.from..window.to).step_by(2 * HOUR as usize) {
        runtime.block_on(
            agents.send_backlog(Window { from, to: from + 2 * HOUR }, INTERVAL_SECONDS),
        )?;
    }
    wait_until_compacted(&server, window);
    // The log held the month for a moment, where in service it holds an hour.
    server.select("VACUUM FULL samples, dirty");
    server.select("VACUUM ANALYZE");
    for table in ["chunks", "rollups_1m", "rollups_15m", "rollups_1h", "rollups_6h"] {
        report.line(table, bytes_of(&server, table)? / 1e6, "MB", None);
    }
    report.line("The whole database", database()? / 1e6, "MB", None);
    Ok(())
}

fn run_ours(fleet: Fleet, window: Window, flags: &Flags, report: &mut Report) -> Result<Ours> {
    let (runtime, server) =
        (tokio::runtime::Runtime::new()?, Server::start(&["serve", "--tls-generate"]));
    let mut agents = Agents::new(&server, fleet)?;
    agents.has_gaps = true;
    server.api.post("/api/v1/prices", &json!({"per_gpu_hour": PER_GPU_HOUR})).json();
    let before = Usage::of(&server)?;
    slices(window)
        .try_for_each(|slice| runtime.block_on(agents.send_backlog(slice, INTERVAL_SECONDS)))?;
    wait_until_compacted(&server, window);
    let loading = Usage::of(&server)?.seconds_since(&before) * 1e6 / gpu_samples(fleet, window);
    report.line("CPU to load, roll up and compact", loading, "µs a sample", None);

    let mut ours = Ours { answers: Vec::new(), bytes: None, microseconds: None };
    for question in Question::ALL {
        let path = question.path(window);
        let figures = question.read(&server.api.get(&path).json())?;
        let milliseconds =
            time(|| (server.api.get(&path).status == 200).then_some(()).context("it was refused"))?;
        report.line(&format!("{question:?}"), milliseconds, "ms", None);
        ours.answers.push((figures, milliseconds));
    }
    if window.seconds() == DAY {
        let size = |prefix| bytes_of(&server, prefix);
        server.select("ANALYZE");
        let bytes = *ours.bytes.insert(
            size("chunks")?
                / number(&server, "SELECT sum(sample_count) FROM chunks")?
                / GPUS_PER_HOST as f64,
        );
        report.line("Chunks, with their indexes", bytes, "B a sample", None);
        for level in ["rollups_1m", "rollups_15m", "rollups_1h", "rollups_6h"] {
            report.line(level, size(level)? / gpu_samples(fleet, window), "B a sample", None);
        }
    } else {
        let [warm_up, live] = live_windows(flags);
        runtime.block_on(agents.send_live(warm_up))?;
        let before = Usage::of(&server)?;
        runtime.block_on(agents.send_live(live))?;
        let live = Usage::of(&server)?.seconds_since(&before) * 1e6 / gpu_samples(fleet, live);
        report.line(
            "CPU for live pushes, with Postgres and rules",
            *ours.microseconds.insert(live),
            "µs a sample",
            None,
        );
    }
    Ok(ours)
}

fn run_peer(
    kind: Kind,
    (fleet, window): (Fleet, Window),
    flags: &Flags,
    ours: &Ours,
    report: &mut Report,
) -> Result<()> {
    let (peer, is_day) = (Peer::start(kind)?, window.seconds() == DAY);
    println!("{kind:?}: {}", peer.version);
    let mut rules = Rules::new(window.from, if is_day { HOUR } else { 300 });
    for slice in slices(window) {
        for host in 0..fleet.hosts {
            let mut write = Write::default();
            write.add_host(host, slice, Some(&mut rules));
            peer.write(&write)?;
        }
        peer.write(&rules.take(slice.to))?;
    }
    let bytes = peer.settle()? as f64 / gpu_samples(fleet, window);
    peer.wait_until_idle()?;
    report.line(
        "CPU to load and compact",
        peer.cpu_seconds()? * 1e6 / gpu_samples(fleet, window),
        "µs a sample",
        None,
    );

    for (question, (figures, our_time)) in Question::ALL.into_iter().zip(&ours.answers) {
        for has_rules in
            [false, true].into_iter().filter(|&own| !own || question != Question::DeviceHour)
        {
            let (queries, mut theirs) = (question.queries(window, has_rules), Figures::new());
            for query in &queries {
                query.read(&peer.get(query.path, &query.parameters)?, &mut theirs)?;
            }
            question.check(figures, theirs)?;
            let milliseconds = time(|| ask_two_at_a_time(&peer, &queries))?;
            let least = match (has_rules, kind, is_day) {
                (true, ..) => 1.0,
                (_, Kind::VictoriaMetrics, false) => 10.0,
                (_, Kind::VictoriaMetrics, true) | (_, Kind::Prometheus, false) => 20.0,
                (_, Kind::Prometheus, true) => 100.0,
            };
            let what = format!(
                "{question:?}, {}: {milliseconds:.1} ms",
                if has_rules { "rules" } else { "raw" }
            );
            report.at_least(
                &what,
                milliseconds / our_time,
                "times ours",
                (question == Question::HostTable).then_some(least),
            );
        }
    }
    if let Some(own) = ours.bytes {
        let most = if kind == Kind::Prometheus { 0.5 } else { 1.3 };
        report.line(
            &format!("Our disk, over its {bytes:.1} B a sample"),
            own / bytes,
            "times",
            Some(most),
        );
    }
    if let Some(own) = ours.microseconds {
        let [warm_up, live] = live_windows(flags);
        write_live(&peer, fleet, warm_up)?;
        let before = peer.cpu_seconds()?;
        write_live(&peer, fleet, live)?;
        let theirs = (peer.cpu_seconds()? - before) * 1e6 / gpu_samples(fleet, live);
        report.line(
            &format!("Our live CPU, over its {theirs:.0} µs a sample"),
            own / theirs,
            "times",
            Some(1.0),
        );
    }
    Ok(())
}

/// There are two cores.
fn ask_two_at_a_time(peer: &Peer, queries: &[questions::Query]) -> Result<()> {
    let next = AtomicUsize::new(0);
    let ask = || {
        let mut left = std::iter::from_fn(|| queries.get(next.fetch_add(1, Ordering::Relaxed)));
        left.try_for_each(|query| peer.get(query.path, &query.parameters).map(drop))
    };
    std::thread::scope(|scope| {
        let other = (queries.len() > 1).then(|| scope.spawn(ask));
        ask().and(other.map_or(Ok(()), |own| own.join().ok().context("a query panicked")?))
    })
}

/// Each sample when it is due, with the hosts spread over the interval.
fn write_live(peer: &Peer, fleet: Fleet, window: Window) -> Result<()> {
    let hosts = Vec::from_iter(0..fleet.hosts);
    for from in (window.from..window.to).step_by(INTERVAL_SECONDS as usize) {
        for some in hosts.chunks(HOSTS_IN_A_WRITE) {
            let (to, mut write) = (from + INTERVAL_SECONDS, Write::default());
            some.iter().for_each(|&host| write.add_host(host, Window { from, to }, None));
            let due_ms =
                to * 1_000 + INTERVAL_SECONDS * 1_000 * some[0] as i64 / fleet.hosts as i64;
            std::thread::sleep(Duration::from_millis(
                (due_ms - Utc::now().timestamp_millis()).max(0).cast_unsigned(),
            ));
            peer.write(&write)?;
        }
    }
    Ok(())
}
