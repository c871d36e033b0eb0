//! The same questions about the present, before and after the past has grown tenfold.

use std::time::{Duration, Instant};

use anyhow::Result;
use chrono::Utc;
use gpuherd::telemetry::DAY;
use gpuherd_tests::{Server, eventually};
use serde_json::json;

use crate::fleet::Fleet;
use crate::site::{
    DAY_PAGE, FACETS, FUNNEL, HOUR_PAGE, MONTH_PAGE, OVERVIEW, Query, RECOMMENDATIONS, Site,
    TEAM_PAGE, WORKLOADS,
};
use crate::usage::{self, Usage};
use crate::{Report, history, rules};

const GPUS: u64 = 1_000;
const DAYS: i64 = 30;
const TIMES: i64 = 10;
/// In the usual history.
const RESOLVED_FINDINGS: i64 = 10_000;
const ENDED_ALLOCATIONS: i64 = 100_000;
const LENGTH_OF_A_QUERY: Duration = Duration::from_secs(3);
/// A median may pass its earlier value by this factor and these milliseconds, for noise.
const NOISE: (f64, f64) = (1.3, 3.0);

const QUERIES: [Query; 12] = [
    HOUR_PAGE,
    DAY_PAGE,
    MONTH_PAGE,
    FUNNEL,
    TEAM_PAGE,
    FACETS,
    OVERVIEW,
    RECOMMENDATIONS,
    WORKLOADS,
    Query("Search in an hour's workloads", "/workloads?window=1h&q=job-1"),
    Query("Scheduler", "/scheduler"),
    Query("Allocations", "/api/v1/allocations"),
];

pub fn measure(report: &mut Report) -> Result<()> {
    let mut site = Site::start(Fleet::of(GPUS), DAYS)?;
    site.catch_up()?;
    site.server.api.put("/api/v1/teams/guest", &json!({})).json();
    ask_and_release(&site.server);
    eventually(
        || site.server.select("SELECT '' FROM findings WHERE opened_at IS NOT NULL LIMIT 1"),
        |own| !own.is_empty(),
    );
    add_ended(&site.server, 1);
    let before = round(&mut site, report)?;

    println!("With {TIMES} times the history, workloads, resolved findings and ended allocations");
    site.runtime.block_on(history::repeat(
        &site.database_url(),
        site.known.from,
        DAYS * DAY,
        TIMES - 1,
    ))?;
    add_ended(&site.server, TIMES - 1);
    let after = round(&mut site, report)?;
    for ((name, before), (_, after)) in before.into_iter().zip(after) {
        let most = ((before * NOISE.0 + NOISE.1) / before * 100.0).round() / 100.0;
        report.line(name, after / before, "times", Some(most));
    }
    Ok(())
}

/// The medians, by name.
fn round(site: &mut Site, report: &mut Report) -> Result<Vec<(&'static str, f64)>> {
    site.server.select("VACUUM ANALYZE");
    site.server.process.stop(nix::sys::signal::Signal::SIGTERM);
    site.server.start_again();
    for table in ["workloads", "findings", "allocations"] {
        let count =
            site.server.select(&format!("SELECT count(*)::text FROM {table}"))[0].parse()?;
        report.line(table, count, "rows", None);
    }
    site.catch_up()?;
    let measure = |site: &Site| {
        let before = Usage::of(&site.server)?;
        std::thread::sleep(Duration::from_secs(30));
        report.line(
            "CPU of both",
            Usage::of(&site.server)?.cores_since(&before).iter().sum(),
            "cores",
            None,
        );
        let mut medians = Vec::new();
        for query in QUERIES {
            medians.push((query.0, site.time(query, LENGTH_OF_A_QUERY, None, report)?));
        }
        let times = (0..100).map(|_| ask_and_release(&site.server)).collect();
        medians.push(("An allocation", report.latency("An allocation", times, None)));
        medians.push(("A pass of all rules", rules::measure_pass(&site.server, None, report)));
        Ok(medians)
    };
    let (medians, _) = site.while_pushing(measure)?;
    report.line("Server's peak resident memory", usage::peak_megabytes(&site.server)?, "MB", None);
    Ok(medians)
}

fn ask_and_release(server: &Server) -> Duration {
    let started = Instant::now();
    let made = server
        .api
        .post(
            "/api/v1/allocations",
            &json!({"team": "guest", "class": "elastic", "gpus_per_host": 1}),
        )
        .json();
    let time = started.elapsed();
    server
        .api
        .delete(&format!("/api/v1/allocations/{}", made["id"].as_str().unwrap_or_default()))
        .json();
    time
}

/// Copies of a real finding, and of a real allocation with three events and a booking. They ended over the last months,
/// and have ids below all others.
fn add_ended(server: &Server, months: i64) {
    let ago = |count| {
        format!(
            "to_timestamp({} - number * {} / {count})",
            Utc::now().timestamp() - 3 * DAY,
            DAYS * DAY
        )
    };
    let copy = |table: &str, pattern: &str, count: i64, changes: &str| {
        server.select(&format!(
            "INSERT INTO {table} OVERRIDING SYSTEM VALUE
             SELECT copy.* FROM (SELECT own FROM {table} AS own {pattern} LIMIT 1) AS first,
                  (SELECT least(min(id), 0) AS lowest FROM {table}) AS ids, generate_series(1, {}::bigint) AS number,
                  jsonb_populate_record(own, jsonb_build_object('id', lowest - number, {changes})) AS copy",
            count * months
        ))
    };
    let resolved = format!(
        "'resolved_at', {}, 'resolution', 'cleared', 'members', '[]'::jsonb",
        ago(RESOLVED_FINDINGS)
    );
    copy("findings", "WHERE opened_at IS NOT NULL", RESOLVED_FINDINGS, &resolved);
    copy(
        "allocations",
        "WHERE state = 'ended'",
        ENDED_ALLOCATIONS,
        &format!("'since', {}", ago(ENDED_ALLOCATIONS)),
    );
    let events =
        format!("'time', {}, 'allocation_id', lowest / 3 - number / 3", ago(3 * ENDED_ALLOCATIONS));
    copy("events", "WHERE allocation_id IS NOT NULL", 3 * ENDED_ALLOCATIONS, &events);
    server.select(&format!(
        "INSERT INTO bookings (organisation_id, host_key, uuid, allocation_id, preemptible, since, until)
         SELECT organisation_id, 'simulated-' || to_char(-id % {}, 'FM00000'), 'GPU-' || id, id, true, ended - 600, ended
         FROM allocations, extract(epoch FROM since) AS ended
         WHERE id < (SELECT least(min(allocation_id), 0) FROM bookings)",
        Fleet::of(GPUS).hosts
    ));
}
