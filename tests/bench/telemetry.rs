//! Ingest, memory and queries, on a generated fleet with a month of history.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use gpuherd_tests::{EMAIL, PASSWORD};

use crate::fleet::{Fleet, INTERVAL_SECONDS};
use crate::site::{
    DAY_PAGE, FACETS, FUNNEL, HOUR_PAGE, MONTH_PAGE, OVERVIEW, Query, RECOMMENDATIONS, Site,
    TEAM_PAGE, WORKLOADS,
};
use crate::usage::{self, Usage};
use crate::{Flags, Report, history, rules};

/// "Room to spare" on two cores: the server and Postgres together leave one of them free.
const MOST_CORES: f64 = 1.0;
const MOST_MEGABYTES: f64 = 300.0;
pub const MOST_LAG_SECONDS: f64 = 30.0;
const MOST_KILOBYTES: f64 = 300.0;
const MOST_HOUR_MS: f64 = 150.0;
const MOST_DAY_MS: f64 = 300.0;
const LENGTH_OF_A_QUERY: Duration = Duration::from_secs(15);
const VIEWERS: u32 = 20;
const REFRESH: Duration = Duration::from_secs(15);
/// A browser asks for the filter counts with every fourth.
const REFRESHES: u32 = 4;
/// As many as a server runs at once.
const LONG_QUERIES: usize = 4;

/// Each with its target at p95, in milliseconds.
const QUERIES: [(Query, Option<f64>); 12] = [
    (FUNNEL, Some(100.0)),
    (HOUR_PAGE, Some(MOST_HOUR_MS)),
    (DAY_PAGE, Some(MOST_DAY_MS)),
    (MONTH_PAGE, Some(2_000.0)),
    (TEAM_PAGE, Some(MOST_DAY_MS)),
    (FACETS, None),
    (Query("Map, 24 hours", "/fleet/map"), None),
    (Query("24-hour hosts, every metric", "/api/v1/fleet?by=host&sort=waste"), None),
    (OVERVIEW, None),
    (RECOMMENDATIONS, None),
    (WORKLOADS, None),
    (Query("Search for a user's workloads", "/workloads?q=user-4242"), None),
];

pub fn measure(flags: &Flags, report: &mut Report) -> Result<()> {
    let mut site = Site::start(Fleet::of(flags.gpus), 30)?;
    backlog(&mut site, report)?;
    println!("Live: every host pushes each {INTERVAL_SECONDS} s on a connection of its own");
    let ((), pushes) = site.while_pushing(|site| {
        sleep(Duration::from_secs(20));
        let before = Usage::of(&site.server)?;
        sleep(Duration::from_secs(flags.seconds.cast_unsigned()));
        let [own, postgres] = Usage::of(&site.server)?.cores_since(&before);
        report.line("Server CPU", own, "cores", None);
        report.line("Postgres CPU", postgres, "cores", None);
        report.line("Both", own + postgres, "cores", Some(MOST_CORES));

        println!("Queries, one at a time, while the pushes go on");
        for (query, most) in QUERIES {
            site.time(query, LENGTH_OF_A_QUERY, most, report)?;
        }
        println!("{VIEWERS} viewers, who refresh every {REFRESH:?}");
        for (page, facets, most) in [
            (HOUR_PAGE, Query(FACETS.0, "/fleet/facets?window=1h"), MOST_HOUR_MS),
            (DAY_PAGE, FACETS, MOST_DAY_MS),
        ] {
            report.latency(page.0, viewers(site, page, facets)?, Some(most));
        }
        println!("Rules, while the pushes go on");
        rules::measure_pass(&site.server, Some(rules::MOST_PASS_MS), report);
        rules::measure_cordon(&site.server, report);
        Ok(())
    })?;
    report.latency("Push", pushes, None);
    let peak = usage::peak_megabytes(&site.server)?;
    report.line("Server's peak resident memory", peak, "MB", Some(MOST_MEGABYTES));

    println!("{LONG_QUERIES} clients ask for 30 days without a pause");
    let (((), lag), pushes) = site.while_pushing(|site| site.with_lag(|| long_queries(site)))?;
    report.latency("Push", pushes, Some(5_000.0));
    report.line("Stored until it shows, at worst", lag, "s", Some(MOST_LAG_SECONDS));
    report.line("Server's peak resident memory", usage::peak_megabytes(&site.server)?, "MB", None);

    println!("At the end, with every GPU-second accounted for");
    site.wait_until_counted(site.known.from)?;
    report.line(
        "A first visit to the Fleet page",
        first_visit_bytes(&site) / 1e3,
        "KB",
        Some(MOST_KILOBYTES),
    );
    if flags.stay_minutes > 0 {
        println!("Sign in at {} as {EMAIL}, with the password {PASSWORD:?}", site.server.url);
        site.while_pushing(|_| {
            sleep(Duration::from_secs(60 * flags.stay_minutes));
            Ok(())
        })?;
    }
    Ok(())
}

fn backlog(site: &mut Site, report: &mut Report) -> Result<()> {
    println!("Backlog: every host sends its spool at once, over HTTPS");
    let (from, started) = (site.known.to, Instant::now());
    site.catch_up()?;
    site.wait_until_counted(from)?;
    let samples = (site.fleet.gpus() as i64 * (site.known.to - from) / INTERVAL_SECONDS) as f64;
    report.line(
        "GPU samples stored and rolled up",
        samples / started.elapsed().as_secs_f64(),
        "a second",
        None,
    );
    let bytes = site.runtime.block_on(history::log_bytes(&site.database_url()))?;
    report.line("Log on disk", bytes / samples, "B a sample", None);
    site.catch_up()
}

/// Each begins at a random moment.
fn viewers(site: &Site, page: Query, facets: Query) -> Result<Vec<Duration>> {
    let (started, mut rng) = (Instant::now(), fastrand::Rng::with_seed(1));
    let view = |viewer: u32, offset: Duration| {
        let refresh = |round: u32| {
            sleep((offset + REFRESH * round).saturating_sub(started.elapsed()));
            let time = site.time_once(page)?;
            (viewer % REFRESHES == round).then(|| site.time_once(facets)).transpose()?;
            Ok(time)
        };
        (0..REFRESHES).map(refresh).collect::<Result<Vec<_>>>()
    };
    std::thread::scope(|scope| {
        let start = |viewer| {
            let offset = REFRESH.mul_f64(rng.f64());
            scope.spawn(move || view(viewer, offset))
        };
        let all = Vec::from_iter((0..VIEWERS).map(start)).into_iter();
        Ok(all
            .map(|own| own.join().ok().context("a viewer panicked")?)
            .collect::<Result<Vec<_>>>()?
            .concat())
    })
}

fn long_queries(site: &Site) -> Result<()> {
    let end = Instant::now() + 2 * LENGTH_OF_A_QUERY;
    let ask = || {
        (0..)
            .take_while(|_| Instant::now() < end)
            .try_for_each(|_| site.time_once(MONTH_PAGE).map(drop))
    };
    std::thread::scope(|scope| {
        let all = [(); LONG_QUERIES].map(|()| scope.spawn(ask));
        all.into_iter().try_for_each(|own| own.join().ok().context("a client panicked")?)
    })
}

fn first_visit_bytes(site: &Site) -> f64 {
    let page = site.admin.clone().open(DAY_PAGE.1).text;
    let fetched = page.split('"').filter(|text| text.starts_with("/static/") || *text == FACETS.1);
    let paths = BTreeSet::from_iter(fetched.chain([DAY_PAGE.1]));
    paths.into_iter().map(|path| site.admin.compressed_bytes(path)).sum::<usize>() as f64
}
